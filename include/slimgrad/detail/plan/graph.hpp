#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/plan/chain.hpp"
#include "slimgrad/detail/plan/instruction.hpp"
#include "slimgrad/detail/plan/save_tag.hpp"
#include "slimgrad/detail/plan/update_requirements.hpp"
#include "slimgrad/detail/plan/weight_window.hpp"

namespace slimgrad::detail {

/// An input of a vertex, or a root of the pass.
struct Link {
  int from = 0;
  const Layout* layout = nullptr;
  bool gradient = false;  // Whether a gradient flows back along it.
  Needs needs{};
  int window = -1;  // Its WeightWindow, if it has one.
};

/// A node's part in one pass.
struct Vertex {
  Node* node = nullptr;
  std::size_t bytes = 0;
  int first_link = 0;
  int link_count = 0;
  int chain = -1;  // The chain that computes it, or that streams one of its gradients.
  // The embeddings of a table with a deferred gradient form a list, the latest first, that starts at the chain's
  // vertex.
  int next_lookup = -1;
  int deferred_to = -1;  // For each of them, that vertex.

  bool resident = false;      // Its value is there, or is a LazyInitializer, before the pass starts.
  bool gradient = false;      // The pass computes its gradient.
  bool root = false;          // Its value outlives the pass.
  bool effect = false;        // It has running statistics to commit.
  bool intermediate = false;  // A value inside a chain. It is whole only if saved, and the chain then writes it.
  bool tied = false;          // A parameter that embeddings read, and after them just one other op.
  bool updated = false;       // A parameter that is handed to the update policy,
  bool streamed = false;      // slab by slab if so.
  bool collects =
      false;  // Its slabs are not runs of its offloaded value, so outside a trial they are put together first.
  bool staged = false;  // Each term of its gradient is made in scratch, and then added. See `stage_gradients`.
  bool upcast = false;  // It is a low-precision parameter whose gradient is float.
  Index rows = -1;      // If its gradient is sparse, the most rows that it may have.
  UpdateIntent intent{};

  save::Place place = save::Place::Keep;
  int tier = 0;
  int store = -1;

  [[nodiscard]] Op& op() const { return static_cast<Op&>(*node); }
  [[nodiscard]] ParameterImpl& parameter() const { return static_cast<ParameterImpl&>(*node); }
  [[nodiscard]] Type gradient_type() const { return upcast ? computed(node->type) : node->type; }
  [[nodiscard]] std::size_t gradient_bytes() const {
    if (is_sparse()) return rows * (bytes_of(computed(node->type), node->shape()[1]) + sizeof(std::int64_t));
    return upcast ? bytes_of(gradient_type(), node->shape().elements()) : bytes;
  }
  [[nodiscard]] bool is_sparse() const { return rows >= 0; }
  [[nodiscard]] bool is_parameter() const { return node->kind == Node::Kind::Parameter; }
  [[nodiscard]] bool streams(bool measuring) const { return streamed && (measuring || !collects); }
};

/// The part of the lazy graph that one pass runs, with aliases resolved, in order of construction but for hoisted
/// branches. When training, the first root is the loss.
struct Graph {
  List<Vertex> vertices;
  List<Link> links;
  List<Link> roots;
  bool training = false;
  UpdateBuffers update_buffers;

  List<Chain> chains;
  List<Member> members;
  List<ChainOperand> operands;
  List<const SaveTag*> stores;
  List<WeightWindow> windows;
  // What a rewrite of the graph has made, and the ops whose place that takes.
  std::vector<std::shared_ptr<void>> made;
  List<Op*> replaced;

  [[nodiscard]] int size() const { return vertices.size(); }

  /// An empty graph, to be filled with a rewrite of this one. It takes over what earlier rewrites have made.
  [[gnu::cold]] [[nodiscard]] Graph successor() {
    Graph next;
    next.training = training;
    next.made = std::move(made);
    next.replaced = std::move(replaced);
    return next;
  }

  /// Adds a vertex like `model`, whose inputs are the links from `first_link` on.
  int add_vertex(const Vertex& model, int first_link) {
    Vertex& vertex = vertices.push_back(model);
    vertex.first_link = first_link;
    vertex.link_count = links.size() - first_link;
    return size() - 1;
  }

  [[nodiscard]] std::span<const Link> inputs(int v) const {
    return {links.begin() + vertices[v].first_link, static_cast<std::size_t>(vertices[v].link_count)};
  }

  [[nodiscard]] std::span<Link> inputs(int v) {
    return {links.begin() + vertices[v].first_link, static_cast<std::size_t>(vertices[v].link_count)};
  }

  /// Input `only`, or all of them if that is -1.
  [[nodiscard]] std::span<const Link> inputs(int v, int only) const {
    return only < 0 ? inputs(v) : inputs(v).subspan(only, 1);
  }
  [[nodiscard]] std::span<const ChainOperand> operands_of(const Member& member) const {
    return {operands.begin() + member.first_operand, static_cast<std::size_t>(member.operand_count)};
  }

  /// The names of a chain's members, in forward order.
  [[gnu::cold]] [[nodiscard]] std::string name_of(const Chain& chain, std::string_view separator) const {
    std::string name;
    for (int m = 0; m < chain.member_count; ++m)
      name.append(m > 0 ? separator : "").append(members[chain.first_member + m].op->traits.name);
    return name;
  }

  [[gnu::cold]] [[nodiscard]] std::string op_name(int v) const {
    return runs_in_slabs(v) ? name_of(chains[vertices[v].chain], "+") : std::string(traits(v).name);
  }

  [[nodiscard]] Type type_of(const Link& link) const { return vertices[link.from].node->type; }
  [[nodiscard]] Index index_of(const Link& link) const { return &link - links.begin(); }

  [[gnu::noinline]] [[nodiscard]] bool covers_all(const Link& link) const {
    return link.layout->shape.elements() == vertices[link.from].node->shape().elements();
  }

  /// Whether forward (if `input` is -1), or the gradient of that input, runs in slabs.
  [[nodiscard]] bool runs_in_slabs(int v, int input = -1) const {
    return vertices[v].chain >= 0 && (chains[vertices[v].chain].only_input == input || is_deferred(v, input));
  }

  [[nodiscard]] bool is_deferred(int v, int input) const {
    return input >= 0 && vertices[v].chain >= 0 && chains[vertices[v].chain].deferred == input;
  }

  /// Whether a Differentiate of `v` for input `only`, or for all if that is -1, makes the gradient of `input`.
  [[nodiscard]] bool differentiates(int v, int only, int input) const {
    return inputs(v)[input].gradient && (only < 0 ? !is_deferred(v, input) : only == input);
  }

  /// Visits the embeddings whose backward is part of that Differentiate.
  template <std::invocable<int> Visit>
  void for_each_lookup(int v, int only, Visit visit) const {
    for (int lookup = is_deferred(v, only) ? vertices[v].next_lookup : -1; lookup >= 0;
         lookup = vertices[lookup].next_lookup)
      visit(lookup);
  }

  /// Visits the inputs that have a window, and that a Compute or a Differentiate reads.
  [[gnu::cold]] void for_each_window(const Instruction& instruction,
                                     FunctionRef<void(int input, const WeightWindow&)> visit) const {
    const int v = instruction.vertex;
    const bool forward = instruction.action == Action::Compute;
    if (!forward && instruction.action != Action::Differentiate) return;
    const InputSet reads = forward ? 0 : backward_needs(v, instruction.input).inputs;
    for (int i = 0; i < vertices[v].link_count; ++i) {
      if (inputs(v)[i].window >= 0 && (forward || (reads & input_bit(i)) != 0)) visit(i, windows[inputs(v)[i].window]);
    }
  }

  [[nodiscard]] std::size_t window_bytes(const Instruction& instruction) const {
    std::size_t bytes = 0;
    if (!windows.empty())
      for_each_window(instruction, [&](int /*input*/, const WeightWindow& window) { bytes += window.bytes(); });
    return bytes;
  }

  [[nodiscard]] const Traits& traits(int v) const {
    return runs_in_slabs(v) ? chains[vertices[v].chain].traits : vertices[v].op().traits;
  }

  /// Whether the backward of `v` only adds rows to a sparse gradient.
  [[nodiscard]] bool adds_rows(int v) const { return inputs(v)[0].gradient && vertices[inputs(v)[0].from].is_sparse(); }

  [[nodiscard]] std::size_t backward_scratch(int v, int input) const {
    if (adds_rows(v)) return 0;
    return (runs_in_slabs(v, input) ? chains[vertices[v].chain].traits : traits(v)).backward_scratch;
  }

  /// The scratch in which an op makes this link's term of a staged gradient, or 0.
  [[nodiscard]] std::size_t term_bytes(const Link& link) const {
    if (!link.gradient || !vertices[link.from].staged) return 0;
    return round_up(static_cast<Index>(bytes_of(type_of(link), link.layout->shape.elements())), term_alignment);
  }

  /// The same for input `only`, or for all if that is -1.
  [[nodiscard]] std::size_t term_bytes(int v, int only) const {
    std::size_t bytes = 0;
    for (const Link& link : inputs(v, only)) bytes += term_bytes(link);
    return bytes;
  }

  /// Whether `v` is a chain's intermediate that is not saved, and so never gets a buffer.
  [[nodiscard]] bool is_absent(int v) const {
    const Vertex& vertex = vertices[v];
    return vertex.intermediate && !vertex.effect && (!training || vertex.place == save::Place::Recompute);
  }

  /// Whether `v` is a chain's intermediate that goes to its store and comes back a slab at a time, with no buffer
  /// either.
  [[nodiscard]] bool is_stored_in_slabs(int v) const {
    const Vertex& vertex = vertices[v];
    return vertex.intermediate && !vertex.effect && training && vertex.place == save::Place::Store;
  }

  [[nodiscard]] bool has_buffer(int v) const { return !is_absent(v) && !is_stored_in_slabs(v); }

  /// The work that yields the slabs of the members in `wanted`, once forward has written the saved intermediates.
  [[gnu::noinline]] [[nodiscard]] ChainWork chain_work(int v, InputSet wanted) const {
    const Chain& chain = chains[vertices[v].chain];
    ChainWork work;
    for (int m = chain.member_count - 1; m >= 0; --m) {
      if ((wanted & input_bit(m)) == 0) continue;
      const Member& member = members[chain.first_member + m];
      if (member.intermediate >= 0 && !is_absent(inputs(v)[member.intermediate].from)) {
        work.needs.inputs |= input_bit(member.intermediate);
        continue;
      }
      work.members |= input_bit(m);
      work.cost += member.op->traits.cost;
      for (const ChainOperand& operand : operands_of(member)) note_read(operand, wanted, work.needs.inputs);
    }
    return work;
  }

  /// What a chain recomputes and reads in backward.
  [[gnu::noinline]] [[nodiscard]] ChainWork chain_backward_work(int v) const {
    const Chain& chain = chains[vertices[v].chain];
    InputSet wanted = 0;
    Needs direct;
    for (int m = 0; m < chain.member_count; ++m) {
      const std::span<const ChainOperand> own = operands_of(members[chain.first_member + m]);
      for (const ChainOperand& operand : own) {
        if (!operand.gradient) continue;
        for (int i = 0; i < std::ssize(own); ++i) {
          if ((operand.needs.inputs & input_bit(i)) != 0) note_read(own[i], wanted, direct.inputs);
        }
        if (operand.needs.output && m + 1 < chain.member_count) wanted |= input_bit(m);
        if (operand.needs.output && m + 1 == chain.member_count) direct.output = true;
      }
    }
    ChainWork work = chain_work(v, wanted);
    work.needs = {true, work.needs.inputs | direct.inputs, direct.output};
    return work;
  }

  /// What `v` reads to produce the gradient of input `only`, or of all if that is -1.
  [[gnu::noinline]] [[nodiscard]] Needs backward_needs(int v, int only) const {
    if (runs_in_slabs(v)) return chain_backward_work(v).needs;
    Needs all;
    for (const Link& link : inputs(v, only)) {
      if (!link.gradient) continue;
      all.inputs |= link.needs.inputs;
      all.output = all.output || link.needs.output;
    }
    return all;
  }

  template <std::invocable<int> Visit>
  void for_each_backward_read(int v, int only, Visit visit) const {
    const Needs needs = backward_needs(v, only);
    for (int i = 0; i < std::min(vertices[v].link_count, input_set_size); ++i) {
      if ((needs.inputs & input_bit(i)) != 0) visit(inputs(v)[i].from);
    }
    if (needs.output) visit(v);
    for_each_lookup(v, only, [&](int lookup) { visit(inputs(lookup)[1].from); });
  }

 private:
  static constexpr Index term_alignment = 256;

  static void note_read(const ChainOperand& operand, InputSet& members, InputSet& inputs) {
    if (operand.member >= 0) {
      members |= input_bit(operand.member);
    } else {
      inputs |= input_bit(operand.input);
    }
  }
};

}  // namespace slimgrad::detail
