#pragma once

#include <cmath>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "slimgrad/detail/exec/non_finite.hpp"
#include "slimgrad/detail/exec/op_notes.hpp"
#include "slimgrad/detail/exec/row_collector.hpp"
#include "slimgrad/detail/exec/row_selection.hpp"
#include "slimgrad/detail/exec/slab_runner.hpp"
#include "slimgrad/detail/graph/alias.hpp"
#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/detail/plan/schedule.hpp"

namespace slimgrad::detail {

/// Makes each root that is a detach a constant. It comes last, since it may destroy nodes that a Graph points to.
inline void settle_roots(std::span<const Edge> roots) {
  for (const Edge& root : roots) {
    if (root.node->kind == Node::Kind::Alias) static_cast<Alias&>(*root.node).settle();
  }
}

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
    bool has_remote = false;
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      if (vertex.resident) cells_[v].value_data = vertex.node->value.data();
      if (vertex.resident && !vertex.is_parameter()) cells_[v].value = vertex.node->value;
      cells_[v].value.check_loan();
      if (vertex.is_parameter() && !schedule.measuring) cells_[v].gradient_data = vertex.parameter().gradient.data();
      has_remote = has_remote || (vertex.is_parameter() && vertex.parameter().is_remote());
    }
    if (has_remote) {
      prepare_files(graph);
      read_ahead_ = std::make_unique<ReadAhead>(graph, schedule);
    }
    if (const AnomalyMode* const mode = anomaly_mode()) checker_ = mode->check_pass(graph, device_info<D>);
  }

  /// Inside a DetectAnomaly, it returns the cause of any gradient that is not finite, and throws for such a value that
  /// is read.
  [[gnu::noinline]] Findings run() {
    for (int i = 0; i < schedule_.instructions.size(); ++i) {
      if (read_ahead_) read_ahead_->begin(i);
      execute(schedule_.instructions[i]);
    }
    if (read_ahead_) Backend<D>::synchronize();  // Pinned weights may be freed once their copies have ended.
    checks_.settle();
    if (!checker_) return {};
    for (int i = 0; !graph_.training && i < graph_.roots.size(); ++i) {
      if (const Findings found = explain_root(i); !found.cause.empty()) found.report("read: the Tensor is not finite");
    }
    return {.cause = checker_->explain_gradients()};
  }

  /// Whether a parameter, or a gradient that one stores, has been written.
  [[nodiscard]] bool changed_model() const { return changed_model_; }

  /// Leaves each root's value in its node. The ops have now run, so they no longer hold on to their operands' values.
  [[gnu::noinline]] void keep_roots(std::span<const Edge> roots) {
    for (const Vertex& vertex : graph_.vertices) {
      if (!vertex.resident && vertex.node->kind == Node::Kind::Op) vertex.node->release_input_values();
    }
    for (const Member& member : graph_.members) member.op->release_input_values();
    for (Op* const op : graph_.replaced) op->release_input_values();
    for (std::size_t i = 0; i < roots.size(); ++i) {
      if (!roots[i].node->value) roots[i].node->value = cells_[graph_.roots[i].from].value;
    }
  }

 private:
  /// One vertex's buffers. When another vertex reuses a buffer, the raw pointer stays valid for that instruction.
  struct Cell {
    Buffer value;
    Buffer gradient;
    void* value_data = nullptr;
    void* gradient_data = nullptr;
    std::uint64_t additions = 0;            // The terms of a staged gradient so far.
    std::unique_ptr<RowCollector<D>> rows;  // In the place of `gradient`, if that is sparse.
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
        if (!vertex.intermediate) compute(instruction);
        return;
      case Action::Send:
        return stores_[vertex.store]->put(instruction.vertex, cell.value);
      case Action::Await:
        return stores_[vertex.store]->wait(instruction.vertex);
      case Action::NewGradient:
        if (vertex.is_sparse())
          return void(cell.rows = std::make_unique<RowCollector<D>>(vertex.parameter(), vertex.rows));
        cell.gradient = obtain(instruction, gradient_category(vertex));
        cell.gradient_data = cell.gradient.data();
        if (vertex.is_parameter() && !schedule_.measuring) vertex.parameter().additions = 0;
        return;
      case Action::ZeroGradient:
        return set_gradient(instruction.vertex, vertex.node->layout, 0, Write::Assign);
      case Action::Seed:
        return set_gradient(instruction.vertex, *graph_.roots[0].layout, 1, Write::Add);
      case Action::Differentiate:
        return differentiate(instruction);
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
        if (vertex.is_sparse())
          return consumer_->take_rows(vertex.parameter(), vertex.intent,
                                      cell.rows ? std::exchange(cell.rows, nullptr)->finish() : RowGradient());
        if (vertex.parameter().rows) add_stored_rows<D>(vertex.parameter(), cell.gradient_data, vertex.gradient_type());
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
    if (instruction.donor < 0)
      return {allocator<D>(), instruction.action == Action::NewGradient ? vertex.gradient_bytes() : vertex.bytes,
              purpose};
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

  /// Null if the graph has no windows.
  std::unique_ptr<WeightFetcher<D>> fetch_weights(const Instruction& instruction) {
    if (graph_.windows.empty()) return nullptr;
    return std::make_unique<WeightFetcher<D>>(graph_, instruction, std::span(operands_.begin(), operands_.end()),
                                              read_ahead_.get());
  }

  void compute(const Instruction& instruction) {
    const int v = instruction.vertex;
    const Op& op = graph_.vertices[v].op();
    operands_.clear();
    for (const Link& link : graph_.inputs(v))
      operands_.push_back({graph_.type_of(link), link.layout, cells_[link.from].value_data});
    const Buffer scratch = scratch_of(op, graph_.runs_in_slabs(v), graph_.traits(v).forward_scratch);
    Call call{{operands_.begin(), operands_.end()}, {op.type, &op.layout, cells_[v].value_data}, scratch.data()};
    if (!in_backward_ && !schedule_.repeats) call.checks = &checks_;
    OpNote note(allocator<D>());
    const auto weights = fetch_weights(instruction);
    if (checker_) checker_->before_forward(v, call);
    if (graph_.runs_in_slabs(v)) {
      RowSelection<D>::run(graph_, v, call, [&](const Call& selected, Index rows) {
        SlabRunner<D>(graph_, v, selected, {.weights = weights.get(), .stores = stores_, .rows = rows})
            .forward(!in_backward_);
      });
    } else if (!weights || !weights->look_up(call)) {
      op.run_forward(call);
    }
    if (note) note_forward(note, graph_, v, call, in_backward_);
  }

  void differentiate(const Instruction& instruction) {
    const int v = instruction.vertex;
    const int only = instruction.input;
    const Op& op = graph_.vertices[v].op();
    const std::span<const Link> links = graph_.inputs(v);
    const Needs needs = graph_.backward_needs(v, only);
    operands_.clear();
    for (int i = 0; i < std::ssize(links); ++i) {
      const Cell& cell = cells_[links[i].from];
      const bool wanted = graph_.differentiates(v, only, i);
      if (wanted && !cell.gradient && !cell.rows) note_change();
      operands_.push_back({graph_.type_of(links[i]), links[i].layout,
                           (needs.inputs & input_bit(i)) != 0 ? cell.value_data : nullptr,
                           wanted ? cell.gradient_data : nullptr, schedule_.writes[graph_.index_of(links[i])]});
    }
    const Buffer terms = scratch_of(op, false, graph_.term_bytes(v, only));
    if (terms) stage_terms(v, terms);
    const Buffer scratch = scratch_of(op, graph_.runs_in_slabs(v, only), graph_.backward_scratch(v, only));
    const Operand result{op.type, &op.layout, needs.output ? cells_[v].value_data : nullptr, cells_[v].gradient_data};
    const Call call{{operands_.begin(), operands_.end()}, result, scratch.data()};
    OpNote note(allocator<D>());
    const auto weights = fetch_weights(instruction);
    if (graph_.adds_rows(v)) {
      cells_[links[0].from].rows->add(call, op.padding_id(), operands_[0]);
    } else {
      graph_.runs_in_slabs(v, only) ? backward_in_slabs(v, only, call, weights.get()) : op.run_backward(call);
    }
    if (note) note_backward(note, graph_, v, only, call, schedule_.measuring);
    if (checker_) checker_->after_backward(v, call);
    if (terms) add_terms(v);
  }

  void backward_in_slabs(int v, int only, const Call& call, const WeightFetcher<D>* weights) {
    List<Lookup> lookups;
    graph_.for_each_lookup(v, only, [&](int lookup) {
      const Op& op = graph_.vertices[lookup].op();
      const Link& ids = graph_.inputs(lookup)[1];
      lookups.push_back({&op,
                         {Type::Int64, ids.layout, cells_[ids.from].value_data},
                         {op.type, &op.layout, nullptr, cells_[lookup].gradient_data}});
    });
    RowSelection<D>::run(graph_, v, call, [&](const Call& selected, Index rows) {
      SlabRunner<D>(graph_, v, selected, {weights, stores_, only, {lookups.begin(), lookups.end()}, rows})
          .backward(*consumer_);
    });
  }

  /// Has the op assign its terms of staged gradients to `room`.
  [[gnu::cold]] void stage_terms(int v, const Buffer& room) {
    term_layouts_ = List<Layout>(operands_.size());
    std::size_t used = 0;
    for (int i = 0; i < operands_.size(); ++i) {
      Operand& operand = operands_[i];
      const std::size_t bytes = graph_.term_bytes(graph_.inputs(v)[i]);
      if (operand.gradient == nullptr || bytes == 0) continue;
      operand.gradient = room.byte(std::exchange(used, used + bytes));
      operand.gradient_layout = &(term_layouts_[i] = compacted(*operand.layout));
      operand.write = Write::Assign;
    }
  }

  [[gnu::cold]] void add_terms(int v) {
    for (int i = 0; i < operands_.size(); ++i) {
      if (operands_[i].gradient_layout == nullptr) continue;
      const Link& link = graph_.inputs(v)[i];
      const Vertex& from = graph_.vertices[link.from];
      Cell& cell = cells_[link.from];
      std::uint64_t& additions =
          from.is_parameter() && !schedule_.measuring ? from.parameter().additions : cell.additions;
      const StochasticRounding noise =
          from.is_parameter() ? from.parameter().gradient_rounding() : StochasticRounding::of(link.from, 0);
      copy<float, D>(link.layout->shape, operands_[i].template gradient_view<float>(),
                     {Region<float>({cell.gradient_data, from.gradient_type()}, *link.layout),
                      schedule_.writes[graph_.index_of(link)], noise.for_term(additions++).from(link.layout->offset)});
    }
  }

  Findings explain_root(int i) const {
    if (!checker_) return {};
    return {.cause = checker_->explain_root(graph_.roots[i], cells_[graph_.roots[i].from].value_data)};
  }

  [[gnu::noinline]] void set_gradient(int v, const Layout& layout, int value, Write write) {
    const Type type = graph_.vertices[v].gradient_type();
    with_computed(type, [&]<Real T>(T) {
      copy<T, D>(layout.shape, static_cast<T>(value), {Region<T>({cells_[v].gradient_data, type}, layout), write});
    });
  }

  void end_forward() {
    in_backward_ = true;
    if (!schedule_.measuring) stage_.change(backward_stage);
    if (!schedule_.repeats) check_loss();
    consumer_->begin_backward();
  }

  /// The host waits for the device here, and once more for the UpdateFlags.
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
    if (std::isfinite(value)) return;
    explain_root(0).report(
        join({"backward: the loss is ", value,
              " but must be finite; nothing was changed. Look for a rate that is too high, or NaN in the data"}));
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
  List<Layout> term_layouts_;
  std::unique_ptr<PassChecker> checker_;
  std::unique_ptr<ReadAhead> read_ahead_;
};

}  // namespace slimgrad::detail
