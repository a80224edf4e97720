#pragma once

#include <cmath>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "slimgrad/detail/exec/op_notes.hpp"
#include "slimgrad/detail/exec/slab_runner.hpp"
#include "slimgrad/detail/graph/alias.hpp"
#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/detail/plan/schedule.hpp"

namespace slimgrad::detail {

/// Holds the buffers of one pass and runs its instructions. If the pass is abandoned, the buffers are freed with it.
template <Device D>
class Executor {
 public:
  /// Only a pass that trains needs a consumer.
  Executor(const Graph& graph, const Schedule& schedule, GradientConsumer* consumer = nullptr)
      : stage_(allocator<D>(), !graph.training       ? "read"
                               : graph.roots.empty() ? "step"
                               : schedule.measuring  ? measuring_stage
                                                     : "forward"),
        graph_(graph),
        schedule_(schedule),
        consumer_(consumer),
        cells_(graph.size()),
        stores_(graph.stores.size()) {
    for (int i = 0; i < graph.stores.size(); ++i)
      stores_[i] = graph.stores[i]->open_store(graph.stores[i]->policy.get());
    for (Leaf* leaf : pending_leaves(graph)) leaf->materialize();
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      if (vertex.resident) cells_[v].value_data = vertex.node->value.data();
      if (vertex.resident && !vertex.node->is_leaf()) cells_[v].value = vertex.node->value;
      if (vertex.is_parameter() && !schedule.measuring) cells_[v].gradient_data = vertex.parameter().gradient.data();
    }
  }

  [[gnu::noinline]] void run() {
    for (const Instruction& instruction : schedule_.instructions) execute(instruction);
    checks_.settle();
  }

  /// Whether a parameter, or a gradient that one stores, has been written.
  [[nodiscard]] bool changed_model() const { return changed_model_; }

  /// Leaves each root's value in its node. The ops have now run, so they no longer hold on to their operands' values.
  [[gnu::noinline]] void keep_roots(std::span<const Edge> roots) {
    for (const Vertex& vertex : graph_.vertices) {
      if (!vertex.resident && vertex.node->kind == Node::Kind::Op) vertex.node->release_input_values();
    }
    for (const Member& member : graph_.members) member.op->release_input_values();
    for (std::size_t i = 0; i < roots.size(); ++i) {
      if (!roots[i].node->value) roots[i].node->value = cells_[graph_.roots[i].from].value;
    }
    // Last, because this may destroy nodes that the graph points to.
    for (const Edge& root : roots) {
      if (root.node->kind == Node::Kind::Alias) static_cast<Alias&>(*root.node).settle();
    }
  }

 private:
  /// One vertex's buffers. When another vertex reuses a buffer, the raw pointer stays valid for that instruction.
  struct Cell {
    Buffer value;
    Buffer gradient;
    void* value_data = nullptr;
    void* gradient_data = nullptr;
  };

  void execute(const Instruction& instruction) {
    if (instruction.action == Action::EndForward) return end_forward();
    if (in_backward_) consumer_->poll();
    const Vertex& vertex = graph_.vertices[instruction.vertex];
    Cell& cell = cells_[instruction.vertex];
    switch (instruction.action) {
      case Action::Compute:
      case Action::Fetch:
        cell.value = obtain(instruction, Category::Activation);
        cell.value_data = cell.value.data();
        if (instruction.action == Action::Fetch)
          return stores_[vertex.store]->get(instruction.vertex, cell.value_data, vertex.bytes);
        if (!vertex.intermediate) compute(instruction.vertex);
        return;
      case Action::Send:
        return stores_[vertex.store]->put(instruction.vertex, cell.value);
      case Action::Await:
        return stores_[vertex.store]->wait(instruction.vertex);
      case Action::NewGradient:
        cell.gradient = obtain(instruction, gradient_category(vertex));
        cell.gradient_data = cell.gradient.data();
        return;
      case Action::ZeroGradient:
        return set_gradient(instruction.vertex, vertex.node->layout, 0, Write::Assign);
      case Action::Seed:
        return set_gradient(instruction.vertex, *graph_.roots[0].layout, 1, Write::Add);
      case Action::Differentiate:
        return differentiate(instruction.vertex, instruction.input);
      case Action::FreeValue:
        cell.value = {};
        return;
      case Action::FreeGradient:
        cell.gradient = {};
        return;
      case Action::BeginUpdate:
        note_change();
        return consumer_->begin_slabs(vertex.parameter());
      case Action::Update:
        note_change();
        return consumer_->take_whole(vertex.parameter(), vertex.intent, std::move(cell.gradient));
      case Action::Commit:
        checks_.settle();
        note_change();
        if (!schedule_.measuring)
          vertex.op().commit({.inputs = {}, .result = {vertex.node->type, &vertex.node->layout, cell.value_data}});
        return;
      default:
        return;
    }
  }

  void note_change() { changed_model_ = !schedule_.measuring; }

  [[gnu::noinline]] Buffer obtain(const Instruction& instruction, Category category) {
    const Vertex& vertex = graph_.vertices[instruction.vertex];
    const Purpose purpose =
        vertex.node->purpose(category, vertex.is_parameter() ? backward_stage : vertex.op().traits.name);
    if (instruction.donor < 0) return {allocator<D>(), vertex.bytes, purpose};
    Buffer taken =
        std::move(instruction.from_gradient ? cells_[instruction.donor].gradient : cells_[instruction.donor].value);
    taken.repurpose(purpose);
    return taken;
  }

  [[gnu::noinline]] static Buffer scratch_of(const Op& op, bool in_slabs, std::size_t bytes) {
    if (bytes == 0) return {};
    Purpose purpose = op.purpose(Category::Temporary, in_slabs ? "slabs" : op.traits.name);
    purpose.shape = Shape(bytes / size_of(computed(op.type)));
    return {allocator<D>(), bytes, purpose};
  }

  void compute(int v) {
    const Op& op = graph_.vertices[v].op();
    operands_.clear();
    for (const Link& link : graph_.inputs(v))
      operands_.push_back({graph_.type_of(link), link.layout, cells_[link.from].value_data});
    const Buffer scratch = scratch_of(op, graph_.runs_in_slabs(v), graph_.traits(v).forward_scratch);
    Call call{{operands_.begin(), operands_.end()}, {op.type, &op.layout, cells_[v].value_data}, scratch.data()};
    if (!in_backward_ && !schedule_.repeats) call.checks = &checks_;
    OpNote note(allocator<D>());
    graph_.runs_in_slabs(v) ? SlabRunner<D>(graph_, v, call).forward(!in_backward_) : op.run_forward(call);
    if (note) note_forward(note, graph_, v, call, in_backward_);
  }

  void differentiate(int v, int only) {
    const Op& op = graph_.vertices[v].op();
    const std::span<const Link> links = graph_.inputs(v);
    const Needs needs = graph_.backward_needs(v, only);
    operands_.clear();
    for (int i = 0; i < std::ssize(links); ++i) {
      const Cell& cell = cells_[links[i].from];
      const bool wanted = links[i].gradient && (only < 0 || only == i);
      if (wanted && !cell.gradient) note_change();
      operands_.push_back({graph_.type_of(links[i]), links[i].layout,
                           (needs.inputs & input_bit(i)) != 0 ? cell.value_data : nullptr,
                           wanted ? cell.gradient_data : nullptr, schedule_.writes[graph_.index_of(links[i])]});
    }
    const Buffer scratch = scratch_of(op, graph_.runs_in_slabs(v, only), graph_.backward_scratch(v, only));
    const Operand result{op.type, &op.layout, needs.output ? cells_[v].value_data : nullptr, cells_[v].gradient_data};
    const Call call{{operands_.begin(), operands_.end()}, result, scratch.data()};
    OpNote note(allocator<D>());
    graph_.runs_in_slabs(v, only) ? SlabRunner<D>(graph_, v, call).backward(*consumer_) : op.run_backward(call);
    if (note) note_backward(note, graph_, v, only, call, schedule_.measuring);
  }

  [[gnu::noinline]] void set_gradient(int v, const Layout& layout, int value, Write write) {
    const Node& node = *graph_.vertices[v].node;
    with_computed(node.type, [&]<Real T>(T) {
      copy<T, D>(layout.shape, static_cast<T>(value), {node.region<T>(cells_[v].gradient_data, layout), write});
    });
  }

  void end_forward() {
    in_backward_ = true;
    if (!schedule_.measuring) stage_.change(backward_stage);
    if (!schedule_.repeats) check_loss();
    consumer_->begin_backward();
  }

  /// The only place in a step where the host waits for the device.
  void check_loss() {
    const Link& loss = graph_.roots[0];
    const Node& node = *graph_.vertices[loss.from].node;
    const double value = with_computed(node.type, [&]<Real T>(T) -> double {
      T& posted = checks_.readback.add<T>();
      copy<T, D>(loss.layout->shape, node.region<T>(cells_[loss.from].value_data, *loss.layout),
                 View<T>(&posted, Shape()));
      checks_.settle();
      return posted;
    });
    if (!std::isfinite(value)) {
      fail<NonFiniteError>("backward: the loss is ", value, " but must be finite; nothing was changed. Look for a ",
                           "rate that is too high, or NaN in the data");
    }
  }

  static constexpr std::string_view measuring_stage = "measuring the norm";

  Stage stage_;
  const Graph& graph_;
  const Schedule& schedule_;
  GradientConsumer* consumer_;
  bool in_backward_ = false;
  bool changed_model_ = false;
  Checks checks_{device_info<D>};
  std::vector<Cell> cells_;
  std::vector<std::unique_ptr<OffloadStore>>
      stores_;  // Declared after the cells, so that transfers end before their buffers are freed.
  List<Operand> operands_;
};

}  // namespace slimgrad::detail
