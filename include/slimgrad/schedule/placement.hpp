#pragma once

#include <cstddef>
#include <cstdint>

#include "slimgrad/schedule/schedule.hpp"

namespace slimgrad::detail {

/// Asks each op's save policy (its tag's, or else the one given) where its value waits.
class Placer final : Estimator {
 public:
  /// `live` is what is allocated before the step.
  static void place(Graph& graph, const SaveTag& untagged, bool clipping, std::size_t live) {
    Placer placer(graph, untagged, clipping, live);
    // Policies that ask for estimates go last, so that the others' answers count in them.
    for (const bool estimating : {false, true}) {
      for (placer.first_ = 0; placer.first_ < placer.order_.size();) {
        const SaveTag* tag = placer.entries_[placer.order_[placer.first_]].tag;
        int end = placer.first_;
        while (end < placer.order_.size() && placer.entries_[placer.order_[end]].tag == tag) ++end;
        if (const SaveTag& policy = tag ? *tag : untagged; policy.estimates == estimating) placer.ask(policy, end);
        placer.first_ = end;
      }
    }
  }

 private:
  struct Entry {
    const SaveTag* tag = nullptr;
    int position = 0;  // Among the values of its tag.
    bool needed = false;
    bool exported = false;
  };

  Placer(Graph& graph, const SaveTag& untagged, bool clipping, std::size_t live)
      : graph_(graph), clipping_(clipping), live_(live), entries_(graph.size()), operands_(graph.links.size()) {
    bool tagged = false;
    for (int v = 0; v < graph.size(); ++v) {
      graph.for_each_backward_read(v, -1, [this](int read) { entries_[read].needed = true; });
      if (graph.vertices[v].resident) continue;
      const SaveTag* tag = graph.vertices[v].op().save_tag.get();
      entries_[v].tag = tag && tag->stateless && tag->place == untagged.place ? nullptr : tag;
      for (const Link& link : graph.inputs(v)) {
        entries_[link.from].exported |=
            entries_[link.from].tag != entries_[v].tag && !graph.vertices[link.from].passenger;
      }
      tagged = tagged || entries_[v].tag != nullptr;
      order_.push_back(v);
    }
    if (untagged.open_store) graph.stores.push_back(&untagged);
    if (!tagged) return;
    // Tags go in the order in which they were made, so that nothing depends on addresses.
    const auto by_tag = [this](int a, int b) {
      return entries_[a].tag == entries_[b].tag ? a < b : serial(entries_[a].tag) < serial(entries_[b].tag);
    };
    heap_sort(order_, by_tag);
  }

  static std::uint64_t serial(const SaveTag* tag) { return tag ? tag->serial : 0; }

  void ask(const SaveTag& policy, int end) {
    values_.clear();
    int* next_operand = operands_.begin();
    for (int i = first_; i < end; ++i) {
      const int v = order_[i];
      const int* start = next_operand;
      for (const Link& link : graph_.inputs(v)) {
        if (graph_.vertices[link.from].resident || graph_.vertices[link.from].passenger) continue;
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
                         vertex.passenger,
                         entries_[v].exported,
                         {start, next_operand}});
    }
    const bool own_store = policy.open_store && entries_[order_[first_]].tag;
    if (own_store) graph_.stores.push_back(&policy);
    store_ = own_store ? graph_.stores.size() - 1 : policy.open_store ? 0 : -1;
    policy.place(policy.policy.get(), {values_.begin(), values_.end()}, *this);
    record();
  }

  void record() {
    for (int i = 0; i < values_.size(); ++i) {
      Vertex& vertex = graph_.vertices[order_[first_ + i]];
      vertex.place = values_[i].place == save::Place::Store && store_ < 0 ? save::Place::Keep : values_[i].place;
      vertex.tier = values_[i].tier;
      vertex.store = store_;
      if (vertex.passenger && !values_[i].needed) vertex.place = save::Place::Recompute;
    }
  }

  Estimate estimate() override {
    record();
    const StepSchedules schedules(graph_, clipping_);
    return {live_ + schedules.tallest().growth, schedules.real.cost};
  }

  Graph& graph_;
  bool clipping_;
  std::size_t live_;
  List<Entry> entries_;
  List<int> operands_;
  List<int> order_;  // The computed vertices, tag by tag.
  int first_ = 0;    // Where the tag that is being asked starts.
  int store_ = -1;
  List<save::Value> values_;
};

}  // namespace slimgrad::detail
