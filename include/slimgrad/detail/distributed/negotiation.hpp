#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "slimgrad/detail/distributed/parameter_table.hpp"

namespace slimgrad::detail {

/// Throws unless every rank has the same required parameters as rank 0. All ranks find the same mismatch.
template <Device D>
void check_required(const std::vector<ParameterInfos>& ranks, const ParameterTable<D>& table, bool are_listed) {
  const auto required = [](const ParameterInfos& infos, std::size_t i) {
    return i < infos.size() && infos[i].is_required ? &infos[i] : nullptr;
  };
  for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
    for (std::size_t i = 0; required(ranks[0], i) || required(ranks[rank], i); ++i) {
      const ParameterInfo* first = required(ranks[0], i);
      const ParameterInfo* other = required(ranks[rank], i);
      const bool is_named =
          first && other && first->name == other->name &&
          (are_listed || first->known_as == other->known_as || first->known_as == 0 || other->known_as == 0);
      if (is_named && first->signature == other->signature) continue;
      fail<ValueError>(
          "DataParallel: ranks 0 and ", rank, " differ at their parameter number ", i,
          required(table.infos, i) ? join({", which here has shape ", table.entries[i].parameter->shape()}) : "",
          is_named || are_listed ? "; its shape, type, rule, optimizer state and being trainable must be the same on "
                                   "all, and so must a LoRA layer's alpha"
                                 : "",
          are_listed ? "" : "; if ranks use different parameters, list them all with sg::group");
    }
  }
}

/// Exchanges this rank's parameter table with the others, and returns the order that all will follow.
template <Device D>
ReductionOrder negotiate(const ParameterTable<D>& table, const ShardedPolicy<D>& policy) {
  enum Number : std::uint8_t { TableDigest, ParameterCount, Older, Newer, HasNames };
  const bool needs_names = policy.listed.empty() && !table.infos.empty() && table.infos[0].is_required;
  const ParameterId::Place place = needs_names ? table.entries[0].parameter->id.place() : ParameterId::Place();
  const bool has_names = !needs_names || table.infos[0].known_as != 0;
  ProcessGroup& group = policy.group;
  const std::vector<ProcessGroup::ControlMessage> messages =
      group.all_gather({.kind = ProcessGroup::MessageKind::Plan,
                        .numbers = {table.digest(), table.infos.size(), static_cast<std::uint64_t>(place.older),
                                    static_cast<std::uint64_t>(place.newer), has_names ? 1U : 0U},
                        .real = policy.max_norm.value_or(0)});
  const auto all_have = [&](Number number) {
    return std::all_of(messages.begin(), messages.end(),
                       [&](const auto& message) { return message.numbers[number] == messages[0].numbers[number]; });
  };
  std::size_t most = 0;
  for (const ProcessGroup::ControlMessage& message : messages) {
    most = std::max<std::size_t>(most, message.numbers[ParameterCount]);
    if (message.real == messages[0].real) continue;
    fail<ValueError>("DataParallel: clip_norm is ", messages[0].real, " on rank 0 and ", message.real, " on rank ",
                     &message - messages.data(), " (0 for none) but must be the same on all");
  }
  std::vector<ParameterInfos> ranks{table.infos};
  if (!all_have(TableDigest)) {
    ParameterInfos own = table.infos;
    own.resize(most);
    ParameterInfos all(most * group.size);
    group.all_gather(own.data(), most * sizeof(ParameterInfo), all.data());
    ranks.clear();
    for (int rank = 0; rank < group.size; ++rank)
      ranks.emplace_back(all.data() + rank * most, all.data() + rank * most + messages[rank].numbers[ParameterCount]);
    check_required(ranks, table, !policy.listed.empty());
  }
  // An unlisted parameter's name is its distance from the first parameter in order of construction. A rank may hold
  // extra parameters of its own, made either before the first or after it.
  if (!(has_names && all_have(HasNames)) && !all_have(Older) && !all_have(Newer))
    fail<ValueError>("DataParallel: the ranks use different parameters; list them all with sg::group");
  return ReductionOrder(ranks);
}

}  // namespace slimgrad::detail
