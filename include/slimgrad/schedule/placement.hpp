#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "slimgrad/schedule/graph.hpp"

namespace slimgrad::detail {

/// Asks each op's save policy (its tag's, or else `untagged`) where its value waits.
inline void place_values(Graph& graph, const SaveTag& untagged) {
  struct Entry {
    const SaveTag* tag = nullptr;
    int position = 0;  // Among the values of its tag.
    bool needed = false;
  };
  std::vector<Entry> entries(graph.size());
  std::vector<int> order;
  order.reserve(graph.size());
  bool tagged = false;
  for (int v = 0; v < graph.size(); ++v) {
    graph.for_each_backward_read(v, -1, [&](int read) { entries[read].needed = true; });
    if (graph.vertices[v].resident) continue;
    entries[v].tag = graph.vertices[v].op().save_tag.get();
    tagged = tagged || entries[v].tag != nullptr;
    order.push_back(v);
  }
  if (tagged) {
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return std::less<>()(entries[a].tag, entries[b].tag); });
  }

  std::vector<save::Value> values;
  values.reserve(order.size());
  std::vector<int> operands;
  operands.reserve(graph.links.size());  // Values point into it.
  for (auto first = order.begin(); first != order.end(); values.clear()) {
    const SaveTag* tag = entries[*first].tag;
    for (auto v = first; v != order.end() && entries[*v].tag == tag; ++v) {
      const std::size_t start = operands.size();
      for (const Link& link : graph.inputs(*v)) {
        if (graph.vertices[link.from].resident) continue;
        operands.push_back(entries[link.from].tag == tag ? entries[link.from].position : save::Value::foreign);
      }
      const Vertex& vertex = graph.vertices[*v];
      const Traits& traits = vertex.op().traits;
      entries[*v].position = static_cast<int>(values.size());
      values.push_back({traits.name, vertex.bytes, traits.cost, traits.cheap, entries[*v].needed,
                        std::span(operands).subspan(start)});
    }
    const SaveTag& policy = tag ? *tag : untagged;
    policy.place(policy.policy.get(), values);
    for (const save::Value& value : values) graph.vertices[*first++].place = value.place;
  }
}

}  // namespace slimgrad::detail
