#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/ops/attention_partition.hpp"

namespace slimgrad::detail {

/// Inputs: q, k, v and those of its AttentionForm, where the bias and the sinks have four axes. Its value is the dense
/// result, followed by each row's two softmax statistics, from which backward recomputes the weights. Low-precision
/// operands are upcast a unit at a time.
template <Real T, Device D>
class Attention : public Op {
 public:
  Attention(const AttentionPartition& plan, std::vector<Edge> operands)
      : Op(plan.type, plan.value_shape(),
           {.name = "attention",
            .cost = plan.cost(),
            .forward_scratch = plan.scratch(false) * sizeof(T),
            .backward_scratch = plan.scratch(true) * sizeof(T)},
           std::move(operands)),
        plan_(plan) {}

  void reject_values() const override {
    fail<ValueError>(
        "attention: the mask has a value that is negative or NaN, but must be 1 for a key that counts and 0 for ",
        "padding. For a mask that is added to the scores, such as one of 0 and -1e9, pass mask == 0");
  }

  void forward(const Call& call) const override {
    check_mask(call);
    for_each_unit(call, {plan_.workers}, false,
                  [&](AttentionTiles<T, D>& tiles, const AttentionViews<T>& views, Unit& unit) {
                    tiles.forward();
                    if (is_low_precision(type))
                      copy<T, D>(views.result.shape(), views.result, part(result_of(call), unit));
                  });
  }

  [[nodiscard]] Needs needs(int input) const override {
    return {input < 3 || input != form().labels, all_inputs, true};
  }

  void backward(const Call& call) const override {
    Region<T> wholes[3];
    for (int i = 0; i < 3; ++i) wholes[i] = ready_to_add<T, D>(call.input_gradient<T>(i));
    const Region<const T> incoming(call.output_gradient<T>().data(), plan_.result);
    const Target<T> bias = form().bias > 0 ? call.input_gradient<T>(form().bias) : Target<T>();
    const Target<T> sinks = form().sinks > 0 ? call.input_gradient<T>(form().sinks) : Target<T>();
    const auto zeroed_sums = [&](const Target<T>& to, Index at) {
      return ready_to_add<T, D>(Region<T>(static_cast<T*>(call.scratch) + at, to.view.shape()));
    };
    const Region<T> sink_sums = sinks ? zeroed_sums(sinks, plan_.sums_at(true)) : Region<T>();
    const Region<T> bias_sums = bias && plan_.bias_sums > 0 ? zeroed_sums(bias, plan_.scratch(true) - plan_.bias_sums)
                                                            : ready_to_add<T, D>(bias);
    for_each_unit(call, order_for(call, bias, sinks), true,
                  [&](AttentionTiles<T, D>& tiles, const AttentionViews<T>& /*views*/, Unit& unit) {
                    View<T> sums[3];
                    for (int i = 0; i < 3; ++i) {
                      if (wholes[i]) sums[i] = upcast(wholes[i], unit, T{0});
                    }
                    tiles.backward({upcast(incoming, unit), sums[0], sums[1], sums[2], by_head(bias_sums, unit),
                                    by_head(sink_sums, unit)});
                    for (int i = 0; i < 3 && is_low_precision(type); ++i) {
                      if (wholes[i]) copy<T, D>(sums[i].shape(), sums[i], {part(wholes[i], unit), Write::Add});
                    }
                  });
    if (sinks) copy<T, D>(sink_sums.shape(), sink_sums, sinks);
    if (bias && plan_.bias_sums > 0) copy<T, D>(bias_sums.shape(), bias_sums, bias);
  }

  [[nodiscard]] const AttentionPartition& partition() const { return plan_; }

  void check_mask(const Call& call) const {
    if (form().labels > 0 && !form().has_segments && call.checks != nullptr && plan_.rows() > 0) {
      const Region<const T> mask = call.input<T>(form().labels);
      map<T, D>(CheckMask{call.checks->expect_values(*this)}, mask.shape(), {mask},
                {call.scratch_piece<T>(0, Shape())});
    }
  }

  /// Reads the segments on the host, and uploads their labels to `room`.
  [[nodiscard]] std::vector<SegmentIndex> index_segments(const Call& call, T* room) const {
    std::vector<SegmentIndex> sequences;
    if (!form().has_segments) return sequences;
    const std::vector<std::int64_t> ids = ids_on_host<D>(call.ids(form().labels));
    std::vector<T> labels;
    labels.reserve(ids.size());
    for (Index row = 0; row < plan_.result[0]; ++row) {
      const SegmentIndex& index = sequences.emplace_back(std::span(ids).subspan(row * plan_.keys, plan_.keys));
      for (Index i = 0; i < plan_.keys; ++i) labels.push_back(static_cast<T>(index.label(i)));
    }
    Backend<D>::upload(labels.data(), room, labels.size() * sizeof(T));
    return sequences;
  }

  /// Whether different units never write one element of the gradients of q, k and v.
  static bool gradients_are_apart(const Call& call) {
    return gradients_disjoint(call, 0, 1) && gradients_disjoint(call, 0, 2) && gradients_disjoint(call, 1, 2);
  }

 private:
  /// How the units are given to the workers. Units that add to the same elements go to one worker.
  struct Order {
    int workers;
    bool by_heads = false;  // The sequences of some heads are consecutive. Otherwise the heads of a sequence are.
    bool in_runs = false;   // Those stay together.
  };

  [[nodiscard]] const AttentionForm& form() const { return plan_.form; }

  [[nodiscard]] Order order_for(const Call& call, const Target<T>& bias, const Target<T>& sinks) const {
    bool apart = gradients_are_apart(call);
    for (int i = 0; bias && i < 3; ++i) apart = apart && call.inputs[i].gradient != call.inputs[form().bias].gradient;
    const bool over_batch = plan_.result[0] > 1 && (sinks || (bias && bias.view.shape()[0] == 1));
    const bool over_heads = plan_.unit_heads < plan_.key_heads && bias && bias.view.shape()[1] == 1;
    return {apart && !(over_batch && over_heads) ? plan_.workers : 1, over_batch, over_batch || over_heads};
  }

  struct Unit {
    Index sequence;
    Index first_head;
    Index heads;
    T* room;  // What is left of its worker's scratch.
  };

  /// A unit's part of an operand: [batch, time, heads, size] -> [key heads, query heads of each, time, size]
  [[nodiscard]] Layout part(const Layout& whole, const Unit& unit) const {
    const Index group = whole.shape[2] / plan_.key_heads;
    Layout own(Shape(unit.heads, group, whole.shape[1], whole.shape[3]));
    own.strides = {group * whole.strides[2], whole.strides[2], whole.strides[1], whole.strides[3]};
    own.offset = unit.sequence * whole.strides[0] + unit.first_head * own.strides[0];
    return own;
  }

  template <class U>
  [[nodiscard]] Region<U> part(const Region<U>& whole, const Unit& unit) const {
    return {whole.data(), part(whole.layout(), unit)};
  }

  [[nodiscard]] Region<T> result_of(const Call& call) const { return {call.output<T>().data(), plan_.result}; }

  /// The unit's part with elements of type T. In low precision that is a temporary in scratch, which holds a copy of
  /// the part, or `start` in every element if that is given. Otherwise it is the part itself.
  template <class U>
  View<U> upcast(const Region<U>& whole, Unit& unit, std::optional<T> start = std::nullopt) const {
    const Region<U> own = part(whole, unit);
    if (!is_low_precision(type)) return stored_as<T>(own);
    const View<T> stand_in(std::exchange(unit.room, unit.room + own.size()), own.shape());
    copy<T, D>(own.shape(), start ? Source<T>(*start) : Source<T>(own), stand_in);
    return stand_in;
  }

  /// A unit's part of what broadcasts to the scores: [batch, heads, time, keys] -> [key heads, query heads of each,
  /// time, keys]
  template <class U>
  [[nodiscard]] Region<U> by_head(const Region<U>& whole, const Unit& unit) const {
    if (!whole) return whole;
    Layout own = whole.layout();
    const bool has_heads = own.shape[1] > 1;
    own.offset =
        unit.sequence * own.broadcast_stride(0, 4) + unit.first_head * plan_.group * own.broadcast_stride(1, 4);
    own.shape[0] = has_heads ? unit.heads : 1;
    own.shape[1] = has_heads ? plan_.group : 1;
    own.strides[0] = plan_.group * own.strides[1];
    return {whole.data(), own};
  }

  [[nodiscard]] static Region<const T> optional_input(const Call& call, int input) {
    return input > 0 ? call.input<T>(input) : Region<const T>();
  }

  /// Whether different units never write one element of two gradients, as for slices of one projection.
  static bool gradients_disjoint(const Call& call, int first, int second) {
    if (call.inputs[first].gradient == nullptr || call.inputs[first].gradient != call.inputs[second].gradient)
      return true;
    const Layout* a = call.inputs[first].layout;
    const Layout* b = call.inputs[second].layout;
    if (b->offset < a->offset) std::swap(a, b);
    const auto end = [](const Layout* x) {
      return x->offset + (x->shape[2] - 1) * x->strides[2] + (x->shape[3] - 1) * x->strides[3] + 1;
    };
    const Index step = a->strides[1];
    return *a == *b || (step > 0 && step == b->strides[1] && a->strides[0] % step == 0 && b->strides[0] % step == 0 &&
                        end(a) <= b->offset && end(b) <= a->offset + step);
  }

  template <std::invocable<AttentionTiles<T, D>&, const AttentionViews<T>&, Unit&> Visit>
  void for_each_unit(const Call& call, Order order, bool backward, Visit visit) const {
    if (plan_.rows() == 0) return;
    T* const scratch = static_cast<T*>(call.scratch);
    std::vector<T> positions(plan_.position_count());
    std::iota(positions.begin(), positions.end(), T{0});
    Backend<D>::upload(positions.data(), scratch, positions.size() * sizeof(T));

    T* const first_statistic = (call.output<T>().data() + plan_.statistics_at()).as();
    const auto statistics = [&](int which) {
      const Layout by_head = Layout(Shape(plan_.result[0], plan_.result[2], plan_.result[1], 1)).transposed(1, 2);
      return Region<T>(first_statistic + which * plan_.rows(), by_head);
    };
    const Layout noise = Layout(Shape(plan_.result[0], plan_.result[2], plan_.result[1], plan_.keys)).transposed(1, 2);
    T* const label_room = scratch + plan_.labels_at(backward);
    const std::vector<SegmentIndex> segments = index_segments(call, label_room);
    const Region<const T> labels = form().has_segments
                                       ? Region<const T>(label_room, Shape(plan_.result[0], 1, 1, plan_.keys))
                                       : optional_input(call, form().labels);
    const Index run = order.by_heads ? plan_.result[0] : plan_.units() / plan_.result[0];
    Tiling{plan_.units(), 1, order.workers, order.in_runs ? run : 1}.for_each<D>([&](const WorkTile& tile) {
      const Index row = order.by_heads ? tile.first % run : tile.first / run;
      const Index first_head = (order.by_heads ? tile.first / run : tile.first % run) * plan_.unit_heads;
      T* const own = scratch + plan_.position_count() + tile.worker * plan_.worker_scratch(backward);
      T* const copies = own + plan_.tiling.scratch(plan_.unit_heads * plan_.group, backward);
      Unit unit{row, first_head, std::min(plan_.unit_heads, plan_.key_heads - first_head),
                copies + plan_.padding_scratch()};
      const AttentionViews<T> views{upcast(call.input<T>(0), unit),
                                    upcast(call.input<T>(1), unit),
                                    upcast(call.input<T>(2), unit),
                                    upcast(result_of(call), unit, backward ? std::nullopt : std::optional<T>(0)),
                                    stored_as<T>(part(statistics(0), unit)),
                                    stored_as<T>(part(statistics(1), unit)),
                                    part(noise, unit),
                                    by_head(labels, unit),
                                    segments.empty() ? nullptr : &segments[row],
                                    by_head(optional_input(call, form().bias), unit),
                                    by_head(optional_input(call, form().sinks), unit)};
      AttentionTiles<T, D> tiles(plan_.tiling, views, scratch, own, copies);
      visit(tiles, views, unit);
    });
  }

  AttentionPartition plan_;
};

}  // namespace slimgrad::detail
