#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "slimgrad/distributed/roster.hpp"

namespace slimgrad::detail {

/// Throws unless every rank's members are rank 0's. All ranks find the same fault.
template <Device D>
void check_members(const std::vector<Claims>& ranks, const Roster<D>& roster, bool are_listed) {
  const auto member = [](const Claims& claims, std::size_t i) {
    return i < claims.size() && claims[i].is_member ? &claims[i] : nullptr;
  };
  for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
    for (std::size_t i = 0; member(ranks[0], i) || member(ranks[rank], i); ++i) {
      const Claim* first = member(ranks[0], i);
      const Claim* other = member(ranks[rank], i);
      const bool is_named =
          first && other && first->name == other->name &&
          (are_listed || first->known_as == other->known_as || first->known_as == 0 || other->known_as == 0);
      if (is_named && first->signature == other->signature) continue;
      fail<ValueError>(
          "DataParallel: ranks 0 and ", rank, " differ at their parameter number ", i,
          member(roster.claims, i) ? join({", which here has shape ", roster.entries[i].slot->shape()}) : "",
          is_named || are_listed
              ? "; its shape, type, rule, optimizer state and being trainable must be the same on all"
              : "",
          are_listed ? "" : "; if ranks use different parameters, list them all with sg::group");
    }
  }
}

/// Tells the other ranks of this one's step, and returns what all will do.
template <Device D>
Agreement negotiate(const Roster<D>& roster, const InnerPolicy<D>& policy) {
  enum Number : std::uint8_t { ClaimsDigest, ClaimCount, Older, Newer, HasNames };
  const bool needs_names = policy.listed.empty() && !roster.claims.empty() && roster.claims[0].is_member;
  const Birth::Place place = needs_names ? roster.entries[0].slot->birth.place() : Birth::Place();
  const bool has_names = !needs_names || roster.claims[0].known_as != 0;
  Team& team = policy.team;
  const std::vector<Team::Word> words =
      team.meet({.occasion = Team::Occasion::Plan,
                 .numbers = {roster.digest(), roster.claims.size(), static_cast<std::uint64_t>(place.older),
                             static_cast<std::uint64_t>(place.newer), has_names ? 1U : 0U},
                 .real = policy.max_norm.value_or(0)});
  const auto all_have = [&](Number number) {
    return std::all_of(words.begin(), words.end(),
                       [&](const auto& word) { return word.numbers[number] == words[0].numbers[number]; });
  };
  std::size_t most = 0;
  for (const Team::Word& word : words) {
    most = std::max<std::size_t>(most, word.numbers[ClaimCount]);
    if (word.real == words[0].real) continue;
    fail<ValueError>("DataParallel: clip_norm is ", words[0].real, " on rank 0 and ", word.real, " on rank ",
                     &word - words.data(), " (0 for none) but must be the same on all");
  }
  std::vector<Claims> ranks{roster.claims};
  if (!all_have(ClaimsDigest)) {
    Claims own = roster.claims;
    own.resize(most);
    Claims all(most * team.size);
    team.all_gather(own.data(), most * sizeof(Claim), all.data());
    ranks.clear();
    for (int rank = 0; rank < team.size; ++rank)
      ranks.emplace_back(all.data() + rank * most, all.data() + rank * most + words[rank].numbers[ClaimCount]);
    check_members(ranks, roster, !policy.listed.empty());
  }
  // Names count from the first parameter. A rank may hold others of its own, made either before that or after it.
  if (!(has_names && all_have(HasNames)) && !all_have(Older) && !all_have(Newer))
    fail<ValueError>("DataParallel: the ranks use different parameters; list them all with sg::group");
  return Agreement(ranks);
}

}  // namespace slimgrad::detail
