#pragma once

// Derives what all ranks will do in a step from what each has planned. It is a pure function of their ParameterInfos.

#include <algorithm>
#include <cstdint>
#include <list>
#include <span>
#include <unordered_map>
#include <vector>

namespace slimgrad::detail {

/// What one rank reports about one parameter. It has no padding, since it is sent as bytes.
struct ParameterInfo {
  std::int64_t name = 0;
  std::uint64_t signature = 0;  // A digest of what must be equal: shape, type, rule and state.
  std::uint64_t slabs = 0;      // A digest of how its gradient is cut, or 0 if that comes whole.
  std::uint64_t edits = 0;
  std::uint64_t known_as = 0;  // The name that an earlier step gave it, or 0.
  std::int32_t turn = -1;      // The order in which the step finishes with it, or -1 if the step does not use it.
  bool is_required = false;    // All ranks must have it. The others are frozen, or are running statistics.
  bool has_gradient = false;
  bool moves = false;       // It is a running statistic that the step changes.
  bool may_differ = false;  // Its value may differ from the other ranks'.
};

using ParameterInfos = std::vector<ParameterInfo>;

/// What all ranks will do in a step. Parameters are identified by `ParameterInfo::name`.
struct ReductionOrder {
  struct Start {
    std::int64_t name;
    std::uint64_t edits;
    bool was_known;  // Whether every rank knows it from an earlier step.
  };

  std::vector<Start> broadcast;        // These first take rank 0's value.
  std::vector<std::int64_t> order;     // Those that have a gradient on any rank, in the order in which they are sent.
  std::vector<std::int64_t> averaged;  // Statistics that all ranks have, and that change on any.
  std::vector<std::int64_t> whole;     // If there are any, plan again without slabs for them.

  /// The required parameters must be the same on all ranks.
  explicit ReductionOrder(std::span<const ParameterInfos> ranks) {
    for (const ParameterInfos& infos : ranks) {
      for (const ParameterInfo& info : infos) tally(info);
    }
    for (const ParameterInfo& info : ranks[0]) {
      const Tally& all = tallies_.at(info.name);
      if (all.alike != std::ssize(ranks)) continue;
      if (all.may_differ) broadcast.push_back({info.name, info.edits, all.known});
      if (all.moves) averaged.push_back(info.name);
    }
    merge_orders(ranks);
    for (const ParameterInfos& infos : ranks) refuse_slabs(infos);
  }

 private:
  struct Tally {
    ParameterInfo first;
    int alike = 0;
    bool has_gradient = false;
    bool may_differ = false;
    bool moves = false;
    bool known = true;
    bool same_slabs = true;
  };

  void tally(const ParameterInfo& info) {
    Tally& all = tallies_.try_emplace(info.name, Tally{info}).first->second;
    all.alike += info.signature == all.first.signature ? 1 : 0;
    all.has_gradient = all.has_gradient || info.has_gradient;
    all.known = all.known && info.known_as != 0;
    all.may_differ = all.may_differ || info.may_differ;
    all.moves = all.moves || info.moves;
    all.same_slabs = all.same_slabs && info.slabs == all.first.slabs;
  }

  /// Starts from rank 0's order. A parameter that it lacks goes after its predecessor on the first rank that has it.
  void merge_orders(std::span<const ParameterInfos> ranks) {
    std::list<std::int64_t> merged;
    std::unordered_map<std::int64_t, std::list<std::int64_t>::iterator> placed;
    for (ParameterInfos infos : ranks) {
      std::erase_if(infos,
                    [&](const ParameterInfo& info) { return info.turn < 0 || !tallies_.at(info.name).has_gradient; });
      std::sort(infos.begin(), infos.end(),
                [](const ParameterInfo& a, const ParameterInfo& b) { return a.turn < b.turn; });
      auto next = merged.begin();
      for (const ParameterInfo& info : infos) {
        if (!placed.contains(info.name)) placed[info.name] = merged.insert(next, info.name);
        next = std::next(placed[info.name]);
      }
    }
    order.assign(merged.begin(), merged.end());
  }

  /// A whole gradient can wait for its turn. Slabs cannot, and they must be cut alike on all ranks.
  void refuse_slabs(const ParameterInfos& infos) {
    std::unordered_map<std::int64_t, const ParameterInfo*> named;
    for (const ParameterInfo& info : infos) named[info.name] = &info;
    std::int32_t latest = -1;
    for (const std::int64_t name : order) {
      const ParameterInfo& info = *named.at(name);
      if (!tallies_.at(name).same_slabs || (info.slabs != 0 && info.turn < latest)) whole.push_back(name);
      latest = std::max(latest, info.turn);
    }
  }

  std::unordered_map<std::int64_t, Tally> tallies_;
};

}  // namespace slimgrad::detail
