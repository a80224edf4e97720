#pragma once

#include <algorithm>
#include <cstddef>

#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/detail/plan/graph.hpp"

// How many workers run a chain's slabs, and where each slab lies in a worker's scratch.

namespace slimgrad::detail {

class SlabLayout {
 public:
  /// `inputs` are the chain's. Its members, operands and slab width must be set.
  [[gnu::cold]] static void arrange(Graph& graph, Chain& chain, std::span<const Link> inputs,
                                    const SlabLimits& limits) {
    SlabLayout layout(graph, chain, inputs, limits);
    chain.workers = layout.count_workers();
    layout.arrange_forward();
    layout.arrange_backward();
  }

 private:
  SlabLayout(Graph& graph, Chain& chain, std::span<const Link> inputs, const SlabLimits& limits)
      : graph_(graph),
        chain_(chain),
        inputs_(inputs),
        limits_(limits),
        members_(graph.members.begin() + chain.first_member),
        last_(chain.member_count - 1) {}

  [[nodiscard]] std::span<ChainOperand> operands(int m) const {
    return {graph_.operands.begin() + members_[m].first_operand, static_cast<std::size_t>(members_[m].operand_count)};
  }

  [[nodiscard]] std::size_t per_slab(std::size_t whole) const { return ceil_div(whole, chain_.width) * chain_.slab; }

  [[nodiscard]] Type type_of(const ChainOperand& operand) const { return graph_.type_of(inputs_[operand.input]); }
  [[nodiscard]] std::size_t whole_bytes(const ChainOperand& operand) const {
    return bytes_of(type_of(operand), operand.layout->shape.elements());
  }

  static std::size_t partial_bytes(const Shape& shape, Type type) { return shape.elements() * size_of(computed(type)); }
  [[nodiscard]] std::size_t partial_result() const {
    return chain_.only_input < 0 && chain_.folds(last_)
               ? partial_bytes(members_[last_].op->shape(), members_[last_].op->type)
               : 0;
  }

  /// An embedding sums a low-precision slab's rows in float.
  [[nodiscard]] std::size_t lookup_scratch(const ChainOperand& table) const {
    return is_low_precision(type_of(table)) ? per_slab(partial_bytes(table.layout->shape, type_of(table))) : 0;
  }

  std::size_t take(std::size_t bytes) { return std::exchange(used_, used_ + round_up(bytes, limits_.alignment)); }

  /// Each worker needs its own partial sums, so several are used only for a chain whose slabs fit in a core's cache.
  /// Otherwise slabs run in turn, and each kernel uses the threads.
  [[gnu::cold]] [[nodiscard]] int count_workers() const {
    if (chain_.only_input < 0 && last_ == 0) return 1;
    std::size_t copies = partial_result();
    for (int m = 0; m <= last_; ++m) {
      if (m < last_) copies = std::max(copies, per_slab(members_[m].op->bytes()));
      for (const ChainOperand& operand : operands(m)) {
        if (operand.member >= 0 || !operand.gradient) continue;
        if (operand.streamed) copies = std::max(copies, per_slab(whole_bytes(operand)));
        if (operand.sums_gradient()) copies = std::max(copies, partial_bytes(operand.layout->shape, type_of(operand)));
        // Two views of one gradient could overlap in different slabs.
        const auto writes_same = [&](const Link& link) {
          return link.gradient && link.from == inputs_[operand.input].from;
        };
        if (operand.axis != uncut && std::count_if(inputs_.begin(), inputs_.end(), writes_same) > 1) return 1;
      }
    }
    const bool even = divides_evenly(chain_.width, chain_.slab, limits_);
    return even && copies <= static_cast<std::size_t>(2 * limits_.bytes) ? limits_.workers : 1;
  }

  [[gnu::cold]] void arrange_forward() {
    std::size_t op_scratch = 0;
    for (int m = 0; m <= last_; ++m) {
      const Traits& traits = members_[m].op->traits;
      std::size_t most = std::max(traits.forward_scratch, traits.backward_scratch);
      if (traits.looks_up_rows && chain_.folds(m)) most = std::min(most, lookup_scratch(operands(m)[0]));
      op_scratch = std::max(op_scratch, chain_.cut_of(m) == Cut::Result ? per_slab(most) : most);
      if (m < last_) members_[m].value_at = take(per_slab(members_[m].op->bytes()));
    }
    chain_.op_scratch_at = take(op_scratch);
    chain_.partial_at = used_;
    const bool has_sums = Chain::has_partial_sum(chain_.workers - 1, members_[last_].op->type);
    chain_.traits.forward_scratch =
        chain_.selection_bytes +
        chain_.workers * (used_ + (has_sums ? round_up(partial_result(), limits_.alignment) : 0));
  }

  [[gnu::cold]] void arrange_backward() {
    InputSet opened = 0;
    for (int m = last_; m >= 0; --m) {
      for (ChainOperand& operand : operands(m)) {
        if (!operand.gradient) continue;
        if (operand.member >= 0) {
          open_gradient(m, operand, opened);
        } else if (operand.streamed) {
          operand.gradient_at = take(per_slab(whole_bytes(operand)));
          const UpdateIntent& intent = graph_.vertices[inputs_[operand.input].from].intent;
          operand.update_at = take(per_slab(intent.scratch_bytes) + intent.window_bytes);
          if (operand.input == chain_.deferred) chain_.lookup_at = take(lookup_scratch(operand));
        } else if (operand.sums_gradient() && Chain::has_partial_sum(chain_.workers - 1, type_of(operand))) {
          operand.gradient_at = take(partial_bytes(operand.layout->shape, type_of(operand)));
        }
      }
    }
    chain_.traits.backward_scratch = chain_.selection_bytes + chain_.workers * used_;
  }

  /// The first writer of a member's gradient assigns it, in place over its own gradient if the op allows that.
  [[gnu::cold]] void open_gradient(int m, ChainOperand& operand, InputSet& opened) {
    operand.write = Write::Add;
    if ((std::exchange(opened, opened | input_bit(operand.member)) & input_bit(operand.member)) != 0) return;
    const std::span<ChainOperand> all = operands(m);
    const auto rivals = [&](const ChainOperand& other) { return other.gradient && other.member == operand.member; };
    Member& from = members_[operand.member];
    operand.zeroes = std::count_if(all.begin(), all.end(), rivals) > 1 ||
                     operand.layout->shape.elements() != from.op->shape().elements();
    if (!operand.zeroes) operand.write = Write::Assign;
    const bool taken = std::any_of(all.data(), &operand,
                                   [](const ChainOperand& other) { return other.gradient && other.member >= 0; });
    const bool in_place = m < last_ && !operand.zeroes && operand.layout->is_dense() && !taken &&
                          from.op->bytes() == members_[m].op->bytes() &&
                          (members_[m].op->traits.in_place & input_bit(static_cast<int>(&operand - all.data()))) != 0;
    from.gradient_at = in_place ? members_[m].gradient_at : take(per_slab(from.op->bytes()));
  }

  Graph& graph_;
  Chain& chain_;
  std::span<const Link> inputs_;
  const SlabLimits& limits_;
  Member* members_;
  int last_;
  std::size_t used_ = 0;
};

}  // namespace slimgrad::detail
