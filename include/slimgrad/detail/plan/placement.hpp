#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "slimgrad/detail/plan/fingerprint.hpp"
#include "slimgrad/detail/plan/keep.hpp"
#include "slimgrad/detail/plan/schedule.hpp"

namespace slimgrad::detail {

/// Asks each op's save policy (its tag's, or else the one given) whether to keep, recompute or offload its value.
class Placer final : Estimator {
 public:
  /// `live` is what is allocated before the step.
  static void place(Graph& graph, const SaveTag& untagged, bool clipping, const Usage& live) {
    const SaveTag keep{.policy = {},
                       .place = [](const void*, std::span<save::Value> values, Estimator*) { place_to_keep(values); },
                       .equal = [](const void*, const void*) { return true; },
                       .device = untagged.device};
    const auto ask_all = [&](const SaveTag& policy) {
      return Placer(graph, policy, clipping, live).ask_all(policy, keep);
    };
    if (!ask_all(untagged) || !untagged.at_most_keep) return;
    // Under Keep the regions would be placed differently, so that step has to be planned in full.
    const std::size_t own = StepSchedules(graph, clipping).highest_peak().growth;
    try {
      ask_all(keep);
      if (StepSchedules(graph, clipping).highest_peak().growth < own) return;
    } catch (const OutOfMemory& error) {
      if (!error.smallest_budget) throw;  // Otherwise a region's Budget does not fit beside Keep.
    }
    ask_all(untagged);
  }

 private:
  /// Returns whether any op has a tag.
  bool ask_all(const SaveTag& untagged, const SaveTag& keep) {
    int untagged_end = 0;
    while (untagged_end < order_.size() && entries_[order_[untagged_end]].tag == nullptr) ++untagged_end;
    if (untagged_end < order_.size()) {
      for_each_region(untagged_end, [&](const SaveTag& tag, int first, int end) { ask(tag, first, end, false); });
      // A region is recomputed in the way that suits Keep around it, so that every step's policy finds it the same.
      ask(keep, 0, untagged_end, false);
      for_each_region(untagged_end, [&](const SaveTag& tag, int first, int end) {
        if (tag.at_most_keep) ask(tag, first, end, true);
      });
      ask(untagged, 0, untagged_end, false);
      for_each_region(untagged_end, [&](const SaveTag& tag, int first, int end) {
        if (tag.estimates && !tag.at_most_keep) ask(tag, first, end, true);
      });
    }
    // The step's own policy goes last, even if no op is left to it, so that a Budget sees the final answer.
    if (untagged.estimates || untagged_end == order_.size()) ask(untagged, 0, untagged_end, untagged.estimates);
    return has_tags_;
  }

  [[gnu::cold]] void for_each_region(int start, FunctionRef<void(const SaveTag&, int first, int end)> visit) {
    for (int first = start, end = start; first < order_.size(); first = end) {
      const SaveTag& tag = *entries_[order_[first]].tag;
      while (end < order_.size() && entries_[order_[end]].tag == &tag) ++end;
      visit(tag, first, end);
    }
  }

  struct Entry {
    const SaveTag* tag = nullptr;
    int position = 0;  // Its index among the values of its tag.
    bool needed = false;
    bool exported = false;
  };

  Placer(Graph& graph, const SaveTag& untagged, bool clipping, const Usage& live)
      : graph_(graph),
        device_(untagged.device),
        clipping_(clipping),
        live_(live),
        entries_(graph.size()),
        operands_(graph.links.size()) {
    graph.stores.clear();
    bool tagged = false;
    for (int v = 0; v < graph.size(); ++v) {
      graph.for_each_backward_read(v, -1, [this](int read) { entries_[read].needed = true; });
      if (graph.vertices[v].resident) continue;
      const SaveTag* tag = graph.vertices[v].op().save_tag.get();
      has_tags_ = has_tags_ || tag != nullptr;
      graph.vertices[v].place = save::Place::Keep;
      graph.vertices[v].tier = 0;
      entries_[v].tag = tag && tag->is_like(untagged) ? nullptr : tag;
      for (const Link& link : graph.inputs(v)) {
        entries_[link.from].exported |=
            entries_[link.from].tag != entries_[v].tag && !graph.vertices[link.from].intermediate;
      }
      tagged = tagged || entries_[v].tag != nullptr;
      order_.push_back(v);
    }
    if (!tagged) return;
    // Tags go in the order in which they were made, so that nothing depends on addresses.
    const auto by_tag = [this](int a, int b) {
      return entries_[a].tag == entries_[b].tag ? a < b : serial(entries_[a].tag) < serial(entries_[b].tag);
    };
    heap_sort(order_, by_tag);
  }

  static std::uint64_t serial(const SaveTag* tag) { return tag ? tag->serial : 0; }

  [[gnu::noinline]] void ask(const SaveTag& policy, int first, int end, bool estimating) {
    first_ = first;
    values_.clear();
    int* next_operand = operands_.begin();
    for (int i = first_; i < end; ++i) {
      const int v = order_[i];
      const int* start = next_operand;
      for (const Link& link : graph_.inputs(v)) {
        if (graph_.vertices[link.from].resident || graph_.vertices[link.from].intermediate) continue;
        const Entry& from = entries_[link.from];
        if (from.tag == entries_[v].tag) *next_operand++ = from.position;
        if (from.tag != entries_[v].tag && !from.needed) *next_operand++ = save::Value::foreign;
      }
      const Vertex& vertex = graph_.vertices[v];
      const Traits& traits = graph_.traits(v);
      entries_[v].position = values_.size();
      values_.push_back({traits.name,
                         vertex.bytes,
                         traits.cost,
                         traits.cheap,
                         entries_[v].needed,
                         vertex.intermediate,
                         entries_[v].exported,
                         {start, next_operand}});
    }
    store_ = policy.open_store && *policy.device == *device_ ? store_of(policy) : -1;
    policy.place(policy.policy.get(), {values_.begin(), values_.end()}, estimating ? this : nullptr);
    record();
  }

  int store_of(const SaveTag& policy) {
    const auto store =
        static_cast<int>(std::find(graph_.stores.begin(), graph_.stores.end(), &policy) - graph_.stores.begin());
    if (store == graph_.stores.size()) graph_.stores.push_back(&policy);
    return store;
  }

  void record() {
    for (int i = 0; i < values_.size(); ++i) {
      Vertex& vertex = graph_.vertices[order_[first_ + i]];
      vertex.place = values_[i].place == save::Place::Store && store_ < 0 ? save::Place::Keep : values_[i].place;
      vertex.tier = values_[i].tier;
      vertex.store = store_;
      if (vertex.intermediate && !values_[i].needed) vertex.place = save::Place::Recompute;
    }
  }

  Estimate estimate() override {
    record();
    const StepSchedules schedules(graph_, clipping_);
    return {live_.total + schedules.highest_peak().growth, schedules.real.cost, schedules.real.stored_bytes};
  }

  [[nodiscard]] std::uint64_t fingerprint() const override {
    Digest digest = fingerprint_of(graph_).add(clipping_, has_store(), is_region(), resident_bytes());
    for (int i = 0; i < values_.size(); ++i)
      digest.add(order_[first_ + i], values_[i].exported).add(values_[i].operands);
    return digest.value;
  }

  [[nodiscard]] bool is_region() const override { return !values_.empty() && entries_[order_[first_]].tag != nullptr; }
  [[nodiscard]] bool has_store() const override { return store_ >= 0; }

  [[nodiscard]] const Usage& live() const override { return live_; }

  [[nodiscard]] std::size_t resident_bytes() const override {
    std::size_t bytes = 0;
    for (const Vertex& vertex : graph_.vertices) {
      if (vertex.resident && !(vertex.is_parameter() && vertex.parameter().is_remote())) bytes += vertex.bytes;
    }
    return bytes;
  }

  Graph& graph_;
  const DeviceInfo* device_;
  bool clipping_;
  bool has_tags_ = false;
  Usage live_;
  List<Entry> entries_;
  List<int> operands_;
  List<int> order_;  // The computed vertices, tag by tag.
  int first_ = 0;    // Where the tag that is being asked starts.
  int store_ = -1;
  List<save::Value> values_;
};

}  // namespace slimgrad::detail
