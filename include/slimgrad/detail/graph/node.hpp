#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/detail/graph/call.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"
#include "slimgrad/detail/storage/buffer.hpp"

namespace slimgrad::detail {

class Node;
struct SaveTag;

/// A view of a node's value. Reshapes, transposes and slices only change the layout, so they copy nothing, and
/// their gradients are written straight into the node's.
struct Edge {
  std::shared_ptr<Node> node;
  Layout layout;
  std::uint64_t version = 0;  // If the node is a parameter, its version when this edge was made.

  Edge() = default;
  Edge(std::shared_ptr<Node> to, const Layout& part, std::uint64_t seen = 0)
      : node(std::move(to)), layout(part), version(seen) {}

  // Out of line, because edges are copied and destroyed on every path through every op's code.
  [[gnu::noinline]] Edge(const Edge&) = default;
  [[gnu::noinline]] Edge(Edge&&) noexcept = default;
  [[gnu::noinline]] Edge& operator=(const Edge&) = default;
  [[gnu::noinline]] Edge& operator=(Edge&&) noexcept = default;
  [[gnu::noinline]] ~Edge() = default;

  [[nodiscard]] const Shape& shape() const { return layout.shape; }
  [[nodiscard, gnu::noinline]] Edge viewed(const Layout& other) const { return {node, other, version}; }

  friend bool operator==(const Edge&, const Edge&) = default;
};

inline std::atomic<std::uint64_t>& node_clock() { return process_wide<"node clock", std::atomic<std::uint64_t>>(); }

/// One dense value in the lazy graph.
class Node {
 public:
  enum class Kind : std::uint8_t { Data, Parameter, Op, Alias };

  const Kind kind;
  const Type type;
  const Layout layout;
  const std::uint64_t sequence;  // Above that of every input, so it orders the graph topologically.
  std::vector<Edge> inputs;

  Buffer value;            // An op has one only after it has been read.
  bool follows_parameter;  // Whether a gradient could flow from here to a parameter.
  // What has become of the recipe of a value that ends a long run of reads. See exec/history.hpp.
  bool is_dropped = false;
  bool is_lender = false;          // Another op runs its kernels, so it must keep its inputs.
  bool is_differentiated = false;  // It, or an earlier value of its run, has been the x of a `grad`.
  std::uint8_t reads = 0;          // How many reads, each from the one before, gave its value. It saturates.
  const Node* kept_for = nullptr;  // A parameter behind it, which was trainable at the time.

  [[gnu::noinline]] Node(Kind what, Type element, const Shape& shape, std::vector<Edge> operands = {})
      : kind(what),
        type(element),
        layout(shape),
        sequence(sequence_after(operands)),
        inputs(std::move(operands)),
        follows_parameter(what == Kind::Parameter) {
    for (const Edge& input : inputs) {
      follows_parameter = follows_parameter || input.node->follows_parameter;
      input.node->add_holders(1);
    }
  }

  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// Unlinks the nodes that die with this one in a loop, since a graph may be deeper than the stack.
  [[gnu::noinline]] virtual ~Node() {
    std::shared_ptr<Node> dying;
    release_inputs(dying);
    while (dying) {
      const std::shared_ptr<Node> node = std::move(dying);
      dying = std::move(node->next_dying_);
      node->release_inputs(dying);
    }
  }

  [[nodiscard]] const Shape& shape() const { return layout.shape; }
  [[nodiscard]] std::size_t bytes() const { return bytes_of(type, shape().elements()); }
  [[nodiscard]] bool is_leaf() const { return kind == Kind::Data || kind == Kind::Parameter; }

  /// `data` is this node's value or its gradient.
  template <Arithmetic T>
  [[nodiscard]] Region<T> region(void* data, const Layout& part) const {
    return {{data, type}, part};
  }

  /// The Purpose of a buffer that belongs to this node. It is attributed to the node if that is a parameter, or else to
  /// the first parameter that the node reads.
  [[gnu::noinline]] [[nodiscard]] Purpose purpose(Category category, std::string_view op) const {
    const Node* concerned = this;
    for (std::size_t i = 0; i < inputs.size() && concerned->kind != Kind::Parameter; ++i) {
      concerned = inputs[i].node.get();
      if (concerned->kind == Kind::Alias && !concerned->inputs.empty()) concerned = concerned->inputs[0].node.get();
    }
    return {category, op, shape(), concerned->kind == Kind::Parameter ? concerned->sequence : 0};
  }

  /// Makes the value permanent, and lets go of all that it came from. Only the `parameters` among that stay as inputs,
  /// so that a pass which wants their gradients can be refused.
  void drop_recipe(std::vector<Edge> parameters) {
    release_input_values();
    is_dropped = true;
    lender_ = nullptr;
    inputs = std::move(parameters);
  }

  /// Counts the Tensors, expressions and recipes yet to run that refer to this node. When the count reaches 0, an op's
  /// cached value is freed.
  [[gnu::noinline]] void add_holders(int change) noexcept {
    if (!is_leaf() && holders_.fetch_add(change, std::memory_order_acq_rel) + change == 0 && !inputs.empty() &&
        !is_dropped)
      value = {};
  }

  [[nodiscard]] bool is_held() const { return holders_.load(std::memory_order_acquire) > 0; }

  [[gnu::noinline]] void release_input_values() noexcept {
    if (!std::exchange(holds_inputs_, false)) return;
    for (const Edge& input : inputs) input.node->add_holders(-1);
  }

 protected:
  std::shared_ptr<Node> lender_;  // An op whose kernels it runs. Passes do not follow it.

 private:
  /// The clock only keeps unrelated nodes in the order of their construction. Whatever it says, a node follows its
  /// inputs.
  static std::uint64_t sequence_after(const std::vector<Edge>& operands) {
    std::uint64_t sequence = node_clock().fetch_add(1, std::memory_order_relaxed) + 1;
    for (const Edge& operand : operands) sequence = std::max(sequence, operand.node->sequence + 1);
    return sequence;
  }

  void release_inputs(std::shared_ptr<Node>& dying) noexcept {
    release_input_values();
    for (std::size_t i = 0; i <= inputs.size(); ++i) {
      std::shared_ptr<Node> node = std::move(i < inputs.size() ? inputs[i].node : lender_);
      if (node.use_count() != 1 || node->is_leaf()) continue;
      node->next_dying_ = std::move(dying);
      dying = std::move(node);
    }
  }

  std::atomic<int> holders_{0};
  bool holds_inputs_ = true;
  std::shared_ptr<Node> next_dying_;
};

/// A total topological order: every node comes after its inputs.
inline bool precedes(const Node& a, const Node& b) {
  return a.sequence != b.sequence ? a.sequence < b.sequence : std::less<>()(&a, &b);
}

[[gnu::noinline]] inline Edge adopt(Node* node) { return {std::shared_ptr<Node>(node), node->layout}; }

/// Not make_shared, which compiles three dozen functions for each type of node.
template <std::derived_from<Node> N, class... Arguments>
  requires std::constructible_from<N, Arguments...>
Edge make_edge(Arguments&&... arguments) {
  return adopt(new N(std::forward<Arguments>(arguments)...));
}

/// Moves edges into a vector, which a braced list would copy.
template <std::same_as<Edge>... Edges>
[[gnu::noinline]] std::vector<Edge> edges(Edges... each) {
  std::vector<Edge> all;
  all.reserve(sizeof...(each));
  (all.push_back(std::move(each)), ...);
  return all;
}

/// How the result of an op on T is stored: as bfloat16 if any operand is.
template <Arithmetic T>
Type result_type(const std::vector<Edge>& operands) {
  for (const Edge& operand : operands) {
    if (operand.node->type == Type::Bfloat16) return Type::Bfloat16;
  }
  return type_of<T>;
}

/// An edge that a user holds. It keeps the node's cached value alive.
class HeldEdge {
 public:
  HeldEdge() = default;
  [[gnu::noinline]] explicit HeldEdge(Edge edge) : edge_(std::move(edge)) { count(1); }
  HeldEdge(const HeldEdge& other) : HeldEdge(other.edge_) {}
  HeldEdge(HeldEdge&& other) noexcept = default;
  [[gnu::noinline]] ~HeldEdge() { count(-1); }

  [[gnu::noinline]] HeldEdge& operator=(HeldEdge other) noexcept {
    std::swap(edge_, other.edge_);
    return *this;
  }

  [[nodiscard]] const Edge& get() const { return edge_; }

 private:
  void count(int change) const {
    if (edge_.node) edge_.node->add_holders(change);
  }

  Edge edge_;
};

}  // namespace slimgrad::detail
