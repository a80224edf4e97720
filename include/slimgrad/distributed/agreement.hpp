#pragma once

// From what each rank means to do in a step, to what all of them will do. It is a pure function of the claims.

#include <algorithm>
#include <cstdint>
#include <list>
#include <span>
#include <unordered_map>
#include <vector>

namespace slimgrad::detail {

/// What one rank says of one parameter. It has no padding, since it travels as bytes.
struct Claim {
  std::int64_t name = 0;
  std::uint64_t signature = 0;  // Of what must be equal: shape, type, rule and state.
  std::uint64_t slabs = 0;      // A digest of how its gradient is cut, or 0 if that comes whole.
  std::uint64_t edits = 0;
  std::uint64_t known_as = 0;  // The name that an earlier step gave it, or 0.
  std::int32_t turn = -1;      // When the step has done with it, or -1 if it has no part in the step.
  bool is_member = false;      // All ranks must claim it. The others are frozen, or statistics.
  bool has_gradient = false;
  bool moves = false;   // It is a statistic that the step changes.
  bool unsure = false;  // Its value may not be the other ranks'.
};

using Claims = std::vector<Claim>;

/// Parameters are given by name.
struct Agreement {
  struct Start {
    std::int64_t name;
    std::uint64_t edits;
    bool was_known;  // To every rank, from an earlier step.
  };

  std::vector<Start> broadcast;        // These first take rank 0's value.
  std::vector<std::int64_t> order;     // Those that have a gradient on any rank, in the order in which they travel.
  std::vector<std::int64_t> averaged;  // Statistics that all ranks have, and that move on any.
  std::vector<std::int64_t> whole;     // If there are any, plan again without slabs for them.

  /// The members must be the same on all ranks.
  explicit Agreement(std::span<const Claims> ranks) {
    for (const Claims& claims : ranks) {
      for (const Claim& claim : claims) tally(claim);
    }
    for (const Claim& claim : ranks[0]) {
      const Tally& all = tallies_.at(claim.name);
      if (all.alike != std::ssize(ranks)) continue;
      if (all.unsure) broadcast.push_back({claim.name, claim.edits, all.known});
      if (all.moves) averaged.push_back(claim.name);
    }
    merge_orders(ranks);
    for (const Claims& claims : ranks) refuse_slabs(claims);
  }

 private:
  struct Tally {
    Claim first;
    int alike = 0;
    bool has_gradient = false;
    bool unsure = false;
    bool moves = false;
    bool known = true;
    bool same_slabs = true;
  };

  void tally(const Claim& claim) {
    Tally& all = tallies_.try_emplace(claim.name, Tally{claim}).first->second;
    all.alike += claim.signature == all.first.signature ? 1 : 0;
    all.has_gradient = all.has_gradient || claim.has_gradient;
    all.known = all.known && claim.known_as != 0;
    all.unsure = all.unsure || claim.unsure;
    all.moves = all.moves || claim.moves;
    all.same_slabs = all.same_slabs && claim.slabs == all.first.slabs;
  }

  /// Rank 0's order. What it lacks goes after whatever comes before it on the first rank that has it.
  void merge_orders(std::span<const Claims> ranks) {
    std::list<std::int64_t> merged;
    std::unordered_map<std::int64_t, std::list<std::int64_t>::iterator> placed;
    for (Claims claims : ranks) {
      std::erase_if(claims,
                    [&](const Claim& claim) { return claim.turn < 0 || !tallies_.at(claim.name).has_gradient; });
      std::sort(claims.begin(), claims.end(), [](const Claim& a, const Claim& b) { return a.turn < b.turn; });
      auto next = merged.begin();
      for (const Claim& claim : claims) {
        if (!placed.contains(claim.name)) placed[claim.name] = merged.insert(next, claim.name);
        next = std::next(placed[claim.name]);
      }
    }
    order.assign(merged.begin(), merged.end());
  }

  /// A whole gradient can wait for its turn. Slabs cannot, and they must be cut alike on all ranks.
  void refuse_slabs(const Claims& claims) {
    std::unordered_map<std::int64_t, const Claim*> named;
    for (const Claim& claim : claims) named[claim.name] = &claim;
    std::int32_t latest = -1;
    for (const std::int64_t name : order) {
      const Claim& claim = *named.at(name);
      if (!tallies_.at(name).same_slabs || (claim.slabs != 0 && claim.turn < latest)) whole.push_back(name);
      latest = std::max(latest, claim.turn);
    }
  }

  std::unordered_map<std::int64_t, Tally> tallies_;
};

}  // namespace slimgrad::detail
