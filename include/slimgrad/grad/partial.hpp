#pragma once

// Gradients that another op's own kernels compute.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "slimgrad/grad/formula.hpp"

namespace slimgrad::detail {

/// An op that runs the kernels of another, its lender. The lender's slots are its inputs, and then the gradient of its
/// result. The inputs of this op are the slots that it reads, and perhaps the lender's result.
class Delegate : public Op {
 public:
  static constexpr int lender_result = -1;

  const std::vector<int> slots;  // Of each input.

  [[nodiscard]] const Op& lender() const { return static_cast<const Op&>(*lender_); }
  [[nodiscard]] const std::shared_ptr<Node>& shared_lender() const { return lender_; }
  [[nodiscard]] int last_slot() const { return static_cast<int>(lender().inputs.size()); }

 protected:
  Delegate(const std::shared_ptr<Node>& lender, Type element, const Shape& shape, const Traits& declared,
           std::vector<Edge>&& operands, std::vector<int> positions)
      : Op(element, shape, declared, std::move(operands)), slots(std::move(positions)) {
    lender_ = lender;
    lender->is_lender = true;
  }

  /// The lender's operands, with the values that `call` has. The last is its result, which has the gradient.
  [[nodiscard]] List<Operand> operands_of(const Call& call) const {
    List<Operand> all;
    for (const Edge& input : lender().inputs) all.push_back({input.node->type, &input.layout});
    all.push_back({lender().type, &lender().layout});
    for (int i = 0; i < std::ssize(slots); ++i) {
      const Operand& given = call.inputs[i];
      if (slots[i] == lender_result) {
        all[last_slot()].value = given.value;
      } else {
        put(all, slots[i], given.value, given.layout);
      }
    }
    return all;
  }

  void put(List<Operand>& all, int slot, void* data, const Layout* view) const {
    (slot == last_slot() ? all[slot].gradient : all[slot].value) = data;
    (slot == last_slot() ? all[slot].gradient_layout : all[slot].layout) = view;
  }

  static void ask_for(Operand& operand, void* gradient, const Layout* view, Write write) {
    operand.gradient = gradient;
    operand.gradient_layout = view;
    operand.write = write;
  }

  [[nodiscard]] Call call_with(const List<Operand>& all, void* scratch, Checks* checks = nullptr) const {
    return {.inputs = {all.begin(), all.end() - 1}, .result = all[last_slot()], .scratch = scratch, .checks = checks};
  }

  static std::size_t aligned(std::size_t bytes) { return round_up(static_cast<Index>(bytes), 256); }
};

/// The gradients of some inputs of any op, one after another. They cannot be differentiated.
class Pullback final : public Delegate {
 public:
  struct Part {
    int input;
    Layout place;
  };

  Pullback(const std::shared_ptr<Node>& op, Type element, Index elements, std::vector<Part> parts,
           std::vector<Edge>&& operands, std::vector<int> positions)
      : Delegate(op, element, Shape(elements), describe(static_cast<const Op&>(*op), parts), std::move(operands),
                 std::move(positions)),
        parts_(std::move(parts)) {}

  void forward(const Call& call) const override {
    List<Operand> all = operands_of(call);
    for (const Part& part : parts_) ask_for(all[part.input], call.result.value, &part.place, Write::Assign);
    lender().run_backward(call_with(all, call.scratch));
  }

  [[nodiscard]] Needs needs(int input) const override { return {inputs[input].node->type != Type::Int64}; }

 private:
  static Traits describe(const Op& lender, const std::vector<Part>& parts) {
    InputSet wanted = 0;
    for (const Part& part : parts) wanted |= input_bit(part.input);
    return {.name = lender.traits.name,
            .cost = 2 * lender.traits.cost,
            .form = Form::Final,
            .forward_scratch = lender.backward_scratch_for(wanted)};
  }

  std::vector<Part> parts_;
};

/// If an op is linear in each of its real inputs, then sum(result * gradient) is linear in each of its slots. This is
/// the derivative of that sum for one slot: the op's own result for the last, and otherwise a gradient. The derivatives
/// of a Partial are therefore Partials of the same lender.
template <std::floating_point T, Device D>
class Partial final : public Delegate {
 public:
  const int slot;
  const Layout place;  // Its result, as the lender sees it.

  /// `values` has every slot but `wanted`, whose entry is not used. The lender must be able to read them: each is of
  /// its type, and the last is dense. Returns the view `place`.
  static Edge make(const std::shared_ptr<Node>& lender, int wanted, const std::vector<Edge>& values) {
    std::vector<Edge> operands;
    std::vector<int> positions;
    for (int each = 0; each < std::ssize(values); ++each) {
      if (each == wanted) continue;
      operands.push_back(values[each]);
      positions.push_back(each);
    }
    const bool is_result = wanted == std::ssize(lender->inputs);
    const Layout view = is_result ? lender->layout : compacted(lender->inputs[wanted].layout);
    const Type stored = is_result ? lender->type : lender->inputs[wanted].node->type;
    return make_edge<Partial>(lender, wanted, stored, view, std::move(operands), std::move(positions)).viewed(view);
  }

  Partial(const std::shared_ptr<Node>& op, int wanted, Type element, const Layout& view, std::vector<Edge>&& operands,
          std::vector<int> positions)
      : Delegate(op, element, in_memory_order(view).shape, describe(static_cast<const Op&>(*op), wanted),
                 std::move(operands), std::move(positions)),
        slot(wanted),
        place(view) {}

  void forward(const Call& call) const override { compute(operands_of(call), slot, call.result, &place, call); }

  [[nodiscard]] Needs needs(int input) const override {
    if (slots[input] != last_slot() && !lender().needs(slots[input]).differentiable) return no_gradient;
    return {.inputs = ~input_bit(input)};
  }

  void backward(const Call& call) const override {
    for (int i = 0; i < std::ssize(slots); ++i) {
      const Operand& wanted = call.inputs[i];
      if (wanted.gradient == nullptr) continue;
      List<Operand> all = operands_of(call);
      put(all, slot, call.result.gradient, &place);
      if (slots[i] != last_slot()) {
        const Layout* const view = wanted.gradient_layout != nullptr ? wanted.gradient_layout : wanted.layout;
        compute(std::move(all), slots[i], {.value = wanted.gradient, .write = wanted.write}, view, call);
        continue;
      }
      // An op's forward can only assign, and only to a buffer of its own.
      void* const room = static_cast<char*>(call.scratch) + lender_scratch(lender());
      compute(std::move(all), slots[i], {.value = room}, nullptr, call);
      copy<T, D>(lender().shape(), lender().template region<T>(room, lender().layout), call.input_gradient<T>(i));
    }
  }

 private:
  static std::size_t lender_scratch(const Op& lender) {
    return aligned(std::max(
        {lender.traits.forward_scratch, lender.traits.backward_scratch, lender.backward_scratch_for(all_inputs)}));
  }

  static Traits describe(const Op& lender, int wanted) {
    const bool is_result = wanted == std::ssize(lender.inputs);
    return {
        .name = lender.traits.name,
        .cost = lender.traits.cost,
        .cheap = lender.traits.cheap,
        .separate_gradients = true,
        .form = Form::Partial,
        .forward_scratch = is_result ? lender.traits.forward_scratch : lender.backward_scratch_for(input_bit(wanted)),
        .backward_scratch = lender_scratch(lender) + (is_result ? 0 : lender.bytes())};
  }

  /// Writes the derivative for the slot `wanted` to the value of `to`.
  void compute(List<Operand> all, int wanted, const Operand& to, const Layout* view, const Call& call) const {
    if (wanted == last_slot()) {
      all[wanted].value = to.value;
      return lender().run_forward(call_with(all, call.scratch, call.checks));
    }
    ask_for(all[wanted], to.value, view, to.write);
    lender().run_backward(call_with(all, call.scratch, call.checks));
  }
};

}  // namespace slimgrad::detail
