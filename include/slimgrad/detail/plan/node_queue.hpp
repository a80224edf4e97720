#pragma once

#include <algorithm>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/graph/node.hpp"

namespace slimgrad::detail {

/// A priority queue that yields nodes newest first, so that each comes after all its readers and duplicates are
/// adjacent. That walks a graph with no recursion and no visited set.
class NodeQueue {
 public:
  struct Entry {
    Node* node;
    int link;

    friend bool operator<(const Entry& a, const Entry& b) { return precedes(*a.node, *b.node); }
  };

  [[nodiscard]] bool empty() const { return heap_.empty(); }
  [[nodiscard]] Node* next() const { return empty() ? nullptr : heap_[0].node; }

  [[gnu::noinline]] void push(Node& node, int link = -1) {
    heap_.push_back({&node, link});
    std::push_heap(heap_.begin(), heap_.end());
  }

  [[gnu::noinline]] Entry pop() {
    std::pop_heap(heap_.begin(), heap_.end());
    return heap_.pop_back();
  }

 private:
  List<Entry> heap_;
};

}  // namespace slimgrad::detail
