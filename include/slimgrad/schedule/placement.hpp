#pragma once

#include <functional>

#include "slimgrad/schedule/graph.hpp"

namespace slimgrad::detail {

/// Asks each op's save policy (its tag's, or else `untagged`) where its value waits.
inline void place_values(Graph& graph, const SaveTag& untagged) {
  struct Entry {
    const SaveTag* tag = nullptr;
    int position = 0;  // Among the values of its tag.
    bool needed = false;
  };
  List<Entry> entries(graph.size());
  List<int> order;
  bool tagged = false;
  for (int v = 0; v < graph.size(); ++v) {
    graph.for_each_backward_read(v, -1, [&](int read) { entries[read].needed = true; });
    if (graph.vertices[v].resident) continue;
    entries[v].tag = graph.vertices[v].op().save_tag.get();
    tagged = tagged || entries[v].tag != nullptr;
    order.push_back(v);
  }
  if (tagged) {
    const auto by_tag = [&](int a, int b) {
      return entries[a].tag == entries[b].tag ? a < b : std::less<>()(entries[a].tag, entries[b].tag);
    };
    heap_sort(order, by_tag);
  }

  List<save::Value> values;
  List<int> operands(graph.links.size());
  int* next_operand = operands.begin();
  for (const int* first = order.begin(); first != order.end(); values.clear()) {
    const SaveTag* tag = entries[*first].tag;
    for (const int* v = first; v != order.end() && entries[*v].tag == tag; ++v) {
      const int* start = next_operand;
      for (const Link& link : graph.inputs(*v)) {
        if (graph.vertices[link.from].resident) continue;
        *next_operand++ = entries[link.from].tag == tag ? entries[link.from].position : save::Value::foreign;
      }
      const Vertex& vertex = graph.vertices[*v];
      const Traits& traits = vertex.op().traits;
      entries[*v].position = values.size();
      values.push_back(
          {traits.name, vertex.bytes, traits.cost, traits.cheap, entries[*v].needed, {start, next_operand}});
    }
    const SaveTag& policy = tag ? *tag : untagged;
    policy.place(policy.policy.get(), {values.begin(), values.end()});
    for (const save::Value& value : values) graph.vertices[*first++].place = value.place;
  }
}

}  // namespace slimgrad::detail
