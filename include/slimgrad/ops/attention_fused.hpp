#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <span>
#include <vector>

#include "slimgrad/ops/attention_op.hpp"

namespace slimgrad::detail {

/// The CPU's native kernel for attention. It hands out chunks of queries, which the back end runs in one pass each.
/// A unit is one key head of one sequence, and its items are the chunks of its query heads.
template <std::same_as<float> T>
class FusedAttention final : public NativeKernel {
 public:
  explicit FusedAttention(const Attention<T, Cpu>& op)
      : op_(op),
        plan_(op.partition()),
        units_(plan_.result[0] * plan_.key_heads),
        items_(plan_.group * ceil_div(plan_.result[1], Chunk::most_queries)),
        workers_(plan_.cost() > 1e6 ? Backend<Cpu>::slab_limits().workers : 1),
        sharers_(static_cast<int>(std::clamp<Index>(plan_.keys / 64, 1, workers_))) {
    // In backward a unit has one worker. Those left over after whole rounds are shared, if that is faster.
    const Index left = units_ % workers_;
    if (units_ < Index{8} * workers_ && 2 * left <= sharers_) shared_units_ = left;
    workers_ = std::max(shared_units_ > 0 ? sharers_ : 1, static_cast<int>(std::min<Index>(workers_, units_ * items_)));
  }

  /// With few queries most lanes would be idle.
  static bool suits(const Attention<T, Cpu>& op) {
    const AttentionPartition& plan = op.partition();
    const AdjustScore& adjustment = plan.tiling.adjustment;
    if (plan.form.bias > 0 && (op.inputs[plan.form.bias].node->follows_parameter || adjustment.softcap > 0))
      return false;
    return plan.result[1] >= 16 && plan.result.elements() > 0 && plan.keys > 0 && plan.tiling.dropout == 0 &&
           adjustment.scale >= 1e-6 && forced_tile_length() == 0;
  }

  /// It has each worker's part, the segments' labels, and in backward the sums of keys and values, and of sinks.
  [[nodiscard]] std::size_t workspace_bytes(bool backward) const override {
    const Index sums = summers() * sums_scratch() + (plan_.form.sinks > 0 ? units_ * items_ + plan_.result[2] : 0);
    return (workers_ * worker_scratch(backward) + labels_scratch() + (backward ? sums : 0)) * sizeof(T);
  }

  [[nodiscard]] bool differentiates(int input) const override { return input == 0 || input != plan_.form.bias; }

  void forward(const Call& call) const override {
    op_.check_mask(call);
    const Pass pass = open(call, false);
    std::atomic<Index> next = 0;
    Backend<Cpu>::run_workers(workers_, [&](int worker) {
      for (Index i = next++; i < units_ * items_; i = next++) {
        Range seen[Chunk::most_queries];
        T sink = 0;
        attend(chunk_of(pass, worker, i, seen, sink));
      }
    });
  }

  void backward(const Call& call) const override {
    Pass pass = open(call, true);
    for (int i = 0; i < 3; ++i) pass.gradients[i] = ready_to_add<T, Cpu>(call.input_gradient<T>(i));
    const Target<T> sinks = plan_.form.sinks > 0 ? call.input_gradient<T>(plan_.form.sinks) : Target<T>();
    if (sinks) {
      pass.of_sinks = pass.labels + labels_scratch() + summers() * sums_scratch();
      std::fill_n(pass.of_sinks, units_ * items_ + plan_.result[2], T{0});
    }
    const bool apart = op_.gradients_are_apart(call);
    const Index whole = apart ? units_ - shared_units_ : units_;
    std::atomic<Index> next = 0;
    Backend<Cpu>::run_workers(apart ? summers() : 1, [&](int worker) {
      for (Index unit = next++; unit < whole; unit = next++) differentiate(pass, worker, unit, 1);
    });
    for (Index unit = whole; unit < units_; ++unit) differentiate(pass, 0, unit, sharers_);
    if (!sinks) return;
    T* const totals = pass.of_sinks + units_ * items_;
    for (Index i = 0; i < units_ * items_; ++i) totals[item_at(i).head] += pass.of_sinks[i];
    copy<T, Cpu>(sinks.view.shape(), Region<T>(totals, sinks.view.shape()), sinks);
  }

 private:
  using Chunk = cpu::AttentionChunk;

  struct Pass {
    const Call& call;
    bool backward;
    T* labels;
    std::vector<SegmentIndex> segments;
    Region<T> gradients[3]{};
    T* of_sinks = nullptr;  // A term for each item.
  };

  struct Item {
    Index sequence;
    Index head;
    Range rows;
  };

  void attend(const Chunk& chunk) const {
    plan_.type == Type::Bfloat16 ? Backend<Cpu>::attend<bfloat16>(chunk) : Backend<Cpu>::attend<T>(chunk);
  }

  /// Items are numbered unit by unit. The last queries come first, since they may see the most keys.
  [[nodiscard]] Item item_at(Index number) const {
    const Index unit = number / items_;
    const Index first = (items_ - 1 - number % items_) / plan_.group * Chunk::most_queries;
    return {unit / plan_.key_heads,
            unit % plan_.key_heads * plan_.group + number % plan_.group,
            {first, std::min(plan_.result[1], first + Chunk::most_queries)}};
  }

  /// How many units may be in backward at once.
  [[nodiscard]] int summers() const { return static_cast<int>(std::clamp<Index>(units_ - shared_units_, 1, workers_)); }

  /// In low precision, a unit's gradients of keys and values are summed in scratch.
  [[nodiscard]] Index sums_scratch() const {
    return is_low_precision(plan_.type) ? round_up(plan_.keys * (plan_.head_size + plan_.result[3]), 16) : 0;
  }

  [[nodiscard]] Index labels_scratch() const {
    return plan_.form.has_segments ? round_up(plan_.result[0] * plan_.keys, 16) : 0;
  }

  /// The workers that share a unit each have a term of the gradient of a chunk's queries.
  [[nodiscard]] Index term_scratch(bool backward) const {
    return backward && shared_units_ > 0 ? Chunk::most_queries * plan_.head_size : 0;
  }

  [[nodiscard]] Index worker_scratch(bool backward) const {
    const Index blocks = ceil_div(std::min(plan_.result[1], Chunk::most_queries), Chunk::block_queries);
    return term_scratch(backward) + (plan_.form.bias > 0 ? Chunk::bias_scratch() : 0) +
           Chunk::key_scratch(plan_.head_size, plan_.result[3], backward) +
           blocks * Chunk::query_scratch(plan_.head_size, plan_.result[3], backward);
  }

  [[nodiscard]] T* scratch_of(const Call& call, int worker, bool backward) const {
    return static_cast<T*>(call.scratch) + worker * worker_scratch(backward);
  }

  [[nodiscard]] Pass open(const Call& call, bool backward) const {
    T* const labels = scratch_of(call, workers_, backward);
    return {call, backward, labels, op_.index_segments(call, labels)};
  }

  /// [batch, time, heads, size] -> [time, size]
  template <class U>
  static Region<U> head_of(const Region<U>& whole, Index sequence, Index head, Range time) {
    if (!whole) return whole;
    Layout own(Shape(time.end - time.begin, whole.shape()[3]));
    own.strides = {whole.stride(1), whole.stride(3)};
    own.offset = sequence * whole.stride(0) + time.begin * whole.stride(1) + head * whole.stride(2);
    return {whole.data(), own};
  }

  template <class U>
  [[nodiscard]] Region<U> keys_of(const Region<U>& whole, Index unit) const {
    return head_of(whole, unit / plan_.key_heads, unit % plan_.key_heads, {0, plan_.keys});
  }

  /// Runs a unit on `count` workers from `first_worker`.
  void differentiate(const Pass& pass, int first_worker, Index unit, int count) const {
    T* const room = pass.labels + labels_scratch() + first_worker * sums_scratch();
    std::fill_n(room, sums_scratch(), T{0});
    Region<T> sums[3];
    for (const int i : {1, 2}) {
      sums[i] = keys_of(pass.gradients[i], unit);
      if (sums[i] && sums_scratch() > 0) sums[i] = {room + (i - 1) * plan_.keys * plan_.head_size, sums[i].shape()};
    }
    for (Index number = unit * items_; number < (unit + 1) * items_; ++number)
      differentiate_item(pass, first_worker, number, count, sums[1], sums[2]);
    for (const int i : {1, 2}) {
      if (sums_scratch() > 0 && sums[i])
        copy<T, Cpu>(sums[i].shape(), sums[i], {keys_of(pass.gradients[i], unit), Write::Add});
    }
  }

  /// Several workers take a range of the keys each.
  void differentiate_item(const Pass& pass, int first_worker, Index number, int count, const Region<T>& of_k,
                          const Region<T>& of_v) const {
    const Item item = item_at(number);
    const Region<T> of_q = head_of(pass.gradients[0], item.sequence, item.head, item.rows);
    const auto term = [&](int worker) { return Region<T>(scratch_of(pass.call, worker, true), of_q.shape()); };
    Backend<Cpu>::run_workers(count, [&](int part) {
      Range seen[Chunk::most_queries];
      T sink = 0;
      Chunk chunk = chunk_of(pass, first_worker + part, number, seen, sink);
      if (count > 1) keep_part(std::span(seen, chunk.seen.size()), part, count);
      chunk.incoming = head_of(Region<const T>(pass.call.template output_gradient<T>().data(), plan_.result),
                               item.sequence, item.head, item.rows);
      chunk.of_q = count > 1 && of_q ? ready_to_add<T, Cpu>(term(part)) : of_q;
      chunk.of_k = of_k;
      chunk.of_v = of_v;
      chunk.of_sink = part == 0 && pass.of_sinks != nullptr ? pass.of_sinks + number : nullptr;
      attend(chunk);
    });
    if (count == 1 || !of_q) return;
    for (int part = 1; part < count; ++part) copy<T, Cpu>(of_q.shape(), term(part), {term(0), Write::Add});
    copy<T, Cpu>(of_q.shape(), term(0), {of_q, Write::Add});
  }

  /// Narrows each range to one part of what all of them cover.
  static void keep_part(std::span<Range> seen, int part, int parts) {
    Range all;
    for (const Range each : seen) all = Chunk::hull(all, each);
    const Range own = even_part(std::max<Index>(0, all.end - all.begin), 1, part, parts);
    for (Range& each : seen)
      each = {std::max(each.begin, all.begin + own.begin), std::min(each.end, all.begin + own.end)};
  }

  /// The keys that the query at that place among the keys may see.
  [[nodiscard]] Range seen_from(const Pass& pass, Index sequence, Index place) const {
    const Range own =
        pass.segments.empty() ? Range{0, plan_.keys} : pass.segments[sequence].seen_from({place, place + 1});
    return {std::max(own.begin, place - plan_.tiling.behind()), std::min(own.end, place + 1 + plan_.tiling.ahead())};
  }

  [[nodiscard]] Region<const T> labels_of(const Pass& pass, Index sequence) const {
    if (plan_.form.has_segments) return {pass.labels + sequence * plan_.keys, Shape(plan_.keys, 1)};
    if (plan_.form.labels == 0) return {};
    return transposed(head_of(pass.call.template input<T>(plan_.form.labels), sequence, 0, {0, 1}));
  }

  /// [batch, heads, time, keys], with 1 where it broadcasts -> [queries, keys]
  [[nodiscard]] Region<const T> bias_of(const Call& call, const Item& item) const {
    if (plan_.form.bias == 0) return {};
    const Region<const T> whole = call.input<T>(plan_.form.bias);
    const auto stride = [&](int axis) { return whole.layout().broadcast_stride(axis, 4); };
    Layout own(Shape(item.rows.end - item.rows.begin, plan_.keys));
    own.strides = {stride(2), stride(3)};
    own.offset = item.sequence * stride(0) + item.head * stride(1) + item.rows.begin * stride(2);
    return {whole.data(), own};
  }

  /// The chunk points to `seen` and `sink`, which this fills.
  [[nodiscard]] Chunk chunk_of(const Pass& pass, int worker, Index number, Range* seen, T& sink) const {
    const Call& call = pass.call;
    const Item item = item_at(number);
    const Index time = plan_.result[1];
    const Index count = item.rows.end - item.rows.begin;
    const Index place = item.rows.begin + plan_.keys - time;
    for (Index i = 0; i < count; ++i) seen[i] = seen_from(pass, item.sequence, place + i);
    if (plan_.form.sinks > 0) {
      const Region<const T> sinks = call.input<T>(plan_.form.sinks);
      sink = sinks.data().get(item.head * sinks.stride(1));
    }
    const auto own = [&](const auto& whole) { return head_of(whole, item.sequence, item.head, item.rows); };
    T* const maxima = (call.output<T>().data() + plan_.statistics_at()).as() +
                      (item.sequence * plan_.result[2] + item.head) * time + item.rows.begin;
    return {.q = own(call.input<T>(0)),
            .k = keys_of(call.input<T>(1), number / items_),
            .v = keys_of(call.input<T>(2), number / items_),
            .result = own(Region<T>(call.output<T>().data(), plan_.result)),
            .maxima = maxima,
            .inverse_totals = maxima + plan_.rows(),
            .seen = std::span(seen, count),
            .labels = labels_of(pass, item.sequence),
            .query_labels = plan_.form.has_segments ? pass.labels + item.sequence * plan_.keys + place : nullptr,
            .bias = bias_of(call, item),
            .sink = plan_.form.sinks > 0 ? &sink : nullptr,
            .scale = static_cast<T>(plan_.tiling.adjustment.scale),
            .softcap = static_cast<T>(plan_.tiling.adjustment.softcap),
            .scratch = scratch_of(call, worker, pass.backward) + term_scratch(pass.backward)};
  }

  const Attention<T, Cpu>& op_;
  const AttentionPartition& plan_;
  Index units_;
  Index items_;  // Of each unit.
  int workers_;
  int sharers_;  // Of a unit that is shared.
  Index shared_units_ = 0;
};

}  // namespace slimgrad::detail
