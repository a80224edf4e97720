#pragma once

#include <cstddef>

#include "slimgrad/detail/graph/op.hpp"

// A chain is a group of ops that runs a slab of columns at a time, so that its wide values never exist whole.
// This is its description; find_chains.hpp makes one and slab_runner.hpp runs one.

namespace slimgrad::detail {

/// A chain has at most this many members, and this many inputs.
inline constexpr int max_chain_size = 32;

/// One input of a member: another member's slab, or one of the chain's own inputs.
struct ChainOperand {
  int member = -1;
  int input = -1;
  int axis = uncut;
  const Layout* layout = nullptr;  // Of the whole.
  bool gradient = false;
  Needs needs{};
  bool streamed = false;        // Its gradient goes to the update policy slab by slab.
  Write write = Write::Assign;  // Into the other member's gradient.
  bool zeroes = false;          // That gradient must be zeroed first.
  std::size_t gradient_at = 0;  // In a worker's scratch: the streamed slab, or its share of an uncut gradient,
  std::size_t update_at = 0;    // and the scratch of the streamed slab's update.
};

struct Member {
  Op* op = nullptr;
  int first_operand = 0;
  int operand_count = 0;
  int intermediate = -1;  // The chain's input that holds this member's whole value, if the save policy stores it.
  std::size_t value_at = 0;
  std::size_t gradient_at = 0;
};

/// The last member's result is the chain's.
struct Chain {
  int first_member = 0;
  int member_count = 0;
  Cut last_cut = Cut::Terms;  // Every other member is cut by its result.
  int only_input = -1;        // If set, this is one op, which runs in slabs only to stream that input's gradient.
  Index width = 0;
  Index slab = 0;
  int workers = 1;  // Each takes a run of slabs, and has its own scratch.

  std::size_t op_scratch_at = 0;
  std::size_t partial_at = 0;  // In forward, a worker's share of the result.
  Traits traits{};             // Its scratch covers all workers.

  [[nodiscard]] bool folds(int member) const { return member + 1 == member_count && last_cut == Cut::Terms; }

  /// Whether a worker keeps its share of what slabs add up to in its scratch. The first needs none, unless the type is
  /// too narrow for a running sum.
  [[nodiscard]] static bool has_partial_sum(int worker, Type type) { return worker > 0 || is_low_precision(type); }

  /// Every slab adds to the gradient of an input that is not cut.
  [[nodiscard]] bool sums_gradient(int member, const ChainOperand& operand) const {
    return operand.gradient && operand.axis == uncut && !folds(member);
  }
};

/// What a chain has to run and to read for some purpose, as sets of members and of inputs.
struct ChainWork {
  InputSet members = 0;
  double cost = 0;
  Needs needs{};
};

}  // namespace slimgrad::detail
