#pragma once

#include <cstddef>

#include "slimgrad/detail/graph/op.hpp"

// A chain is a fused group of ops that runs one slab of columns at a time, so that its wide intermediates never exist
// whole. This file describes one; find_chains.hpp finds them, group_chains.hpp builds them, and exec/slab_runner.hpp
// runs them.

namespace slimgrad::detail {

/// A chain has at most this many members, and this many inputs.
inline constexpr int max_chain_size = 32;

/// One input of a member: another member's slab, or one of the chain's own inputs.
struct ChainOperand {
  int member = -1;
  int input = -1;
  int axis = uncut;
  const Layout* layout = nullptr;  // Of the whole operand, not of one slab.
  bool gradient = false;
  Needs needs{};
  bool streamed = false;        // Its gradient goes to the update policy slab by slab.
  Write write = Write::Assign;  // How it writes the gradient of `member`.
  bool zeroes = false;          // That gradient must be zeroed first.
  std::size_t gradient_at = 0;  // In a worker's scratch: the streamed slab, or an uncut gradient's partial sum,
  std::size_t update_at = 0;    // and the scratch of the streamed slab's update.
  Uncut parts = Uncut::Summed;
  // If the chain selects rows and this input has some, where those are gathered, and where their gradient is made.
  bool has_rows = false;
  bool spreads_in_place = false;  // That gradient is made at the start of the input's own.
  std::size_t rows_at = 0;
  std::size_t row_gradient_at = 0;

  /// Whether every slab adds to its gradient.
  [[nodiscard]] bool sums_gradient() const { return gradient && axis == uncut && parts == Uncut::Summed; }
};

/// One op of a chain. The fields that end in `_at` are offsets in a worker's scratch.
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
  Cut last_cut = Cut::Terms;  // All the other members use Cut::Result, and so may a chain of one op.
  int only_input = -1;        // If set, this is one op, which runs in slabs only to stream that input's gradient.
  /// An input whose weight is also an embedding's table. Its gradient waits for the embedding's turn, when the chain
  /// runs backward a second time and the embedding's share is added to each slab.
  int deferred = -1;
  Index width = 0;
  Index slab = 0;
  int workers = 1;  // Each takes a run of slabs, and has its own scratch.

  std::size_t op_scratch_at = 0;
  std::size_t partial_at = 0;  // In forward, where a worker keeps its partial sum of the result.
  std::size_t lookup_at = 0;   // In backward, the scratch of those embeddings.
  /// Whether it leaves out the rows that its last member skips. The scratch for that comes after the workers'.
  bool selects_rows = false;
  std::size_t selection_bytes = 0;
  std::size_t row_ids_at = 0;
  std::size_t selected_result_at = 0;

  Traits traits{};  // Its scratch covers all workers.

  [[nodiscard]] std::size_t worker_scratch(bool backward) const {
    return ((backward ? traits.backward_scratch : traits.forward_scratch) - selection_bytes) / workers;
  }

  [[nodiscard]] Cut cut_of(int member) const { return member + 1 == member_count ? last_cut : Cut::Result; }

  [[nodiscard]] bool folds(int member) const { return cut_of(member) == Cut::Terms; }

  /// Whether a worker accumulates its slabs in a partial sum in its scratch. Worker 0 adds straight into the result,
  /// unless that is in low precision.
  [[nodiscard]] static bool has_partial_sum(int worker, Type type) { return worker > 0 || is_low_precision(type); }
};

/// The members that a chain has to run, and the inputs that it has to read, for some part of its work.
struct ChainWork {
  InputSet members = 0;
  double cost = 0;
  Needs needs{};
};

}  // namespace slimgrad::detail
