#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/exec/gradient_consumer.hpp"
#include "slimgrad/detail/exec/weight_fetcher.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/storage/offload_store.hpp"

namespace slimgrad::detail {

/// An embedding whose backward adds to the slabs of a deferred gradient.
struct Lookup {
  const Op* op;
  Operand ids;
  Operand result;
};

/// What a chain needs of its pass, besides its operands.
template <Device D>
struct SlabContext {
  const WeightFetcher<D>* weights;  // Null if no input has a window.
  std::span<const std::unique_ptr<OffloadStore>> stores;
  int only = -1;  // In backward, the input that the instruction is for.
  std::span<const Lookup> lookups{};
  Index rows = 0;  // If the Call has only some rows, how many.
};

/// Runs one vertex's chain, forward or backward. Each worker takes a range of slabs, and the workers' partial sums are
/// merged in a fixed order.
template <Device D>
class SlabRunner {
 public:
  SlabRunner(const Graph& graph, int vertex, const Call& call, const SlabContext<D>& context)
      : graph_(graph),
        vertex_(vertex),
        chain_(graph.chains[graph.vertices[vertex].chain]),
        call_(call),
        context_(context),
        members_(graph.members.begin() + chain_.first_member),
        last_(chain_.member_count - 1) {
    if (chain_.last_cut == Cut::Groups) sort_into_groups();
  }

  /// The first run writes the saved intermediates, and a recomputation reads them.
  void forward(bool first_run) const {
    const ChainWork work = first_run ? ChainWork{all_inputs} : graph_.chain_work(vertex_, input_bit(last_));
    const std::size_t stride = chain_.worker_scratch(false);
    for (const Link& link : graph_.inputs(vertex_)) {
      const Vertex& from = graph_.vertices[link.from];
      if (!first_run || !graph_.is_stored_in_slabs(link.from)) continue;
      context_.stores[from.store]->reserve(link.from, from.bytes,
                                           from.node->purpose(Category::Activation, from.op().traits.name));
    }
    for_each_slab(stride, [&](const Slab& slab) { run_members(slab, work, first_run); });
    if (!chain_.folds(last_)) return;
    const Operand total = partial_result(0, scratch());
    for (int worker = 1; worker < chain_.workers; ++worker) {
      const Operand part = partial_result(worker, scratch() + worker * stride);
      members_[last_].op->merge({.inputs = {&part, 1}, .result = total});
    }
    members_[last_].op->finish({.inputs = {}, .result = total});
    if (is_low_precision(call_.result.type))
      copy<float, D>(total.layout->shape, total.value_view<float>(), call_.output<float>());
  }

  /// A streamed weight's gradient is handed over last in each slab, when nothing in that slab reads the weight again.
  void backward(GradientConsumer& consumer) const {
    const ChainWork work = chain_.only_input < 0 ? graph_.chain_backward_work(vertex_) : ChainWork{};
    const std::size_t stride = chain_.worker_scratch(true);
    const auto make = [&](const Slab& slab) {
      run_members(slab, work, false);
      for (int m = last_; m >= 0; --m) differentiate(slab, m);
      for (const Lookup& lookup : context_.lookups) add_lookup(slab, lookup);
    };
    if (consumer.takes_turns()) {
      in_rounds(stride, make, consumer);
    } else {
      for_each_slab(stride, [&](const Slab& slab) {
        make(slab);
        hand_over(slab, consumer);
      });
    }
    for_each_operand([&](int /*m*/, const ChainOperand& operand) {
      if (operand.sums_gradient() && makes_gradient(operand)) add_partial_sums(operand, stride);
    });
  }

 private:
  /// Some columns, and the scratch of their worker.
  struct Slab : WorkTile {
    char* scratch;
  };

  [[nodiscard]] char* scratch() const { return static_cast<char*>(call_.scratch); }

  [[gnu::cold]] void sort_into_groups() {
    group_starts_ = members_[0].op->sort_into_groups({call_.inputs, call_.result, scratch() + chain_.op_scratch_at});
    for (Index first = 0; context_.weights != nullptr && first < chain_.width; first += chain_.slab) {
      if (!is_idle(first)) context_.weights->announce(first, first + chain_.slab);
    }
  }

  /// Whether the slab that starts there is a group with no rows, which needs no weights.
  [[nodiscard]] bool is_idle(Index first) const {
    return !group_starts_.empty() && group_starts_[first / chain_.slab] == group_starts_[first / chain_.slab + 1];
  }

  [[nodiscard]] const Vertex& input_vertex(const ChainOperand& operand) const {
    return graph_.vertices[graph_.inputs(vertex_)[operand.input].from];
  }

  [[nodiscard]] bool makes_gradient(const ChainOperand& operand) const {
    return operand.gradient && (operand.member >= 0 || graph_.differentiates(vertex_, context_.only, operand.input));
  }

  /// A weight whose slabs are collected has a buffer for its gradient.
  [[nodiscard]] bool streams(const ChainOperand& operand) const {
    return operand.streamed && makes_gradient(operand) && call_.inputs[operand.input].gradient == nullptr;
  }

  [[nodiscard]] Tiling tiling() const { return {chain_.width, chain_.slab, chain_.workers, chain_.slab}; }

  [[nodiscard]] Slab slab_of(int worker, Index round, std::size_t stride) const {
    return {tiling().tile(worker, round), scratch() + worker * stride};
  }

  void for_each_slab(std::size_t stride, FunctionRef<void(const Slab&)> visit) const {
    tiling().template for_each<D>([&](const WorkTile& tile) { visit({tile, scratch() + tile.worker * stride}); });
  }

  /// In each round the workers compute one slab each, and then the calling thread hands those to the consumer.
  template <std::invocable<const Slab&> Make>
  [[gnu::cold]] void in_rounds(std::size_t stride, Make make, GradientConsumer& consumer) const {
    for (Index round = 0; round < tiling().rounds(); ++round) {
      Backend<D>::run_workers(chain_.workers, [&](int worker) {
        if (const Slab slab = slab_of(worker, round, stride)) make(slab);
      });
      for (int worker = 0; worker < chain_.workers; ++worker) {
        if (const Slab slab = slab_of(worker, round, stride)) hand_over(slab, consumer);
      }
      consumer.poll();
    }
  }

  [[gnu::noinline]] void hand_over(const Slab& slab, GradientConsumer& consumer) const {
    for_each_operand([&](int /*m*/, const ChainOperand& operand) {
      if (!streams(operand)) return;
      const Layout place = in_memory_order(cut(slab, *operand.layout, operand.axis));
      consumer.take_slab({&input_vertex(operand).parameter(), place, slab.scratch + operand.gradient_at, slab.worker,
                          slab.scratch + operand.update_at, &place});
    });
  }

  template <std::invocable<int, const ChainOperand&> Visit>
  void for_each_operand(Visit visit) const {
    for (int m = 0; m <= last_; ++m) {
      for (const ChainOperand& operand : graph_.operands_of(members_[m])) visit(m, operand);
    }
  }

  [[gnu::noinline]] static Layout cut(const Slab& slab, const Layout& whole, int axis) {
    return axis == uncut ? whole : whole.sliced(axis, slab.first, slab.end);
  }

  /// The layouts that an Operand points to.
  struct Piece {
    Layout value_layout;
    Layout gradient_layout;
  };

  /// A member's slab, seen as `whole` sees its value.
  Operand member_slab(const Slab& slab, int m, const Layout& whole, Piece& piece) const {
    const Member& member = members_[m];
    piece.value_layout = piece.gradient_layout = context_.rows > 0
                                                     ? Layout(Shape(context_.rows, slab.end - slab.first))
                                                     : with_row_length(whole, chain_.width, slab.end - slab.first);
    void* stored = member.intermediate < 0 ? nullptr : call_.inputs[member.intermediate].value;
    // A saved intermediate holds one dense slab after another, unless committing running statistics will read it whole.
    if (stored != nullptr && member.op->has_effect()) {
      piece.value_layout = cut(slab, whole, whole.shape.rank() - 1);
    } else if (stored != nullptr) {
      piece.value_layout.offset += member.op->shape().elements() / chain_.width * slab.first;
    }
    return {member.op->type,
            &piece.value_layout,
            stored ? stored : slab.scratch + member.value_at,
            slab.scratch + member.gradient_at,
            Write::Assign,
            &piece.gradient_layout};
  }

  Operand bind(const Slab& slab, const ChainOperand& operand, Piece& piece) const {
    if (operand.member >= 0) {
      Operand inner = member_slab(slab, operand.member, *operand.layout, piece);
      inner.write = operand.write;
      if (!operand.gradient) inner.gradient = nullptr;
      return inner;
    }
    Operand outer = call_.inputs[operand.input];
    piece.value_layout = cut(slab, *outer.layout, operand.axis);
    outer.layout = &piece.value_layout;
    if (outer.gradient_layout != nullptr)
      outer.gradient_layout = &(piece.gradient_layout = cut(slab, *outer.gradient_layout, operand.axis));
    if (!makes_gradient(operand) || (operand.axis == uncut && operand.parts == Uncut::Once && slab.first > 0)) {
      outer.gradient = nullptr;
    } else if (streams(operand) || (operand.sums_gradient() && Chain::has_partial_sum(slab.worker, outer.type))) {
      piece.gradient_layout = compacted(piece.value_layout);
      outer = {outer.type,
               outer.layout,
               outer.value,
               slab.scratch + operand.gradient_at,
               Write::Assign,
               &piece.gradient_layout,
               operand.streamed ? outer.type : computed(outer.type),
               outer.format};
    }
    if (operand.sums_gradient() && !slab.opens) outer.write = Write::Add;
    if (context_.weights != nullptr) {
      if (outer.gradient_layout == nullptr) outer.gradient_layout = &(piece.gradient_layout = piece.value_layout);
      context_.weights->bind(operand.input, slab, outer, piece.value_layout);
    }
    return outer;
  }

  /// Where a worker adds up its slabs in forward.
  Operand partial_result(int worker, char* worker_scratch) const {
    if (!Chain::has_partial_sum(worker, call_.result.type)) return call_.result;
    return {computed(call_.result.type), call_.result.layout, worker_scratch + chain_.partial_at};
  }

  Operand result(const Slab& slab, int m, Piece& piece, bool forward) const {
    if (m < last_) return member_slab(slab, m, members_[m].op->layout, piece);
    Operand whole = forward && chain_.folds(m) ? partial_result(slab.worker, slab.scratch) : call_.result;
    piece.value_layout =
        cut(slab, *whole.layout, chain_.last_cut == Cut::Result ? whole.layout->shape.rank() - 1 : uncut);
    whole.layout = &piece.value_layout;

    whole.write = slab.opens || !chain_.folds(m) ? Write::Assign : Write::Add;
    return whole;
  }

  [[gnu::cold, gnu::noinline]] void run(const Slab& slab, int m, bool forward) const {
    const std::span<const ChainOperand> operands = graph_.operands_of(members_[m]);
    Piece pieces[max_column_inputs + 1];
    Operand bound[max_column_inputs];
    for (std::size_t i = 0; i < operands.size(); ++i) {
      bound[i] = bind(slab, operands[i], pieces[i + 1]);
      if (!forward && operands[i].zeroes) zero_gradient(slab, operands[i].member);
    }
    const Call call{{bound, operands.size()},
                    result(slab, m, pieces[0], forward),
                    slab.scratch + chain_.op_scratch_at,
                    slab.first,
                    chain_.cut_of(m),
                    slab.first == 0 ? call_.checks : nullptr,
                    group_starts_};
    forward ? members_[m].op->run_forward(call) : members_[m].op->run_backward(call);
  }

  void run_members(const Slab& slab, const ChainWork& work, bool first_run) const {
    if (context_.weights != nullptr && !is_idle(slab.first)) context_.weights->advance(slab);
    for (int m = 0; m <= last_; ++m) {
      if ((work.members & input_bit(m)) != 0) run(slab, m, true);
      const int input = members_[m].intermediate;
      if (input >= 0 && (first_run || (work.needs.inputs & input_bit(input)) != 0))
        move_saved_slab(slab, members_[m], first_run);
    }
  }

  /// Sends a member's slab to its store or brings it back, if it has one.
  void move_saved_slab(const Slab& slab, const Member& member, bool sends) const {
    const int v = graph_.inputs(vertex_)[member.intermediate].from;
    if (!graph_.is_stored_in_slabs(v)) return;
    const std::size_t column = graph_.vertices[v].bytes / chain_.width;
    OffloadStore& store = *context_.stores[graph_.vertices[v].store];
    (store.*(sends ? &OffloadStore::put_slab : &OffloadStore::get_slab))(
        v, column * slab.first, slab.scratch + member.value_at, column * (slab.end - slab.first));
  }

  [[gnu::cold]] void add_lookup(const Slab& slab, const Lookup& lookup) const {
    for_each_operand([&](int /*m*/, const ChainOperand& table) {
      if (table.input != chain_.deferred) return;
      const Node& weight = *input_vertex(table).node;
      const Layout rows(with_length(weight.shape(), 0, slab.end - slab.first));
      const Operand operands[] = {{weight.type, &rows, nullptr, slab.scratch + table.gradient_at, Write::Add},
                                  lookup.ids};
      lookup.op->run_backward({operands, lookup.result, slab.scratch + chain_.lookup_at, slab.first, Cut::Terms});
    });
  }

  void differentiate(const Slab& slab, int m) const {
    bool wanted = false;
    for (const ChainOperand& operand : graph_.operands_of(members_[m])) wanted = wanted || makes_gradient(operand);
    if (wanted) run(slab, m, false);
  }

  void zero_gradient(const Slab& slab, int m) const {
    Piece piece;
    const Operand operand = member_slab(slab, m, members_[m].op->layout, piece);
    with_computed(operand.type, [&]<Real T>(T) { fill<T, D>(operand.gradient_view<T>(), 0); });
  }

  /// Adds the workers' partial sums of an uncut gradient, accumulating where worker 0 did.
  [[gnu::cold]] void add_partial_sums(const ChainOperand& operand, std::size_t stride) const {
    const Type type = call_.inputs[operand.input].type;
    with_computed(type, [&]<Real T>(T) {
      const auto partial = [&](int worker) {
        return Region<T>(reinterpret_cast<T*>(scratch() + worker * stride + operand.gradient_at),
                         compacted(*call_.inputs[operand.input].layout));
      };
      const Target<T> gradient = call_.input_gradient<T>(operand.input);
      const Region<T> total = Chain::has_partial_sum(0, type) ? partial(0) : gradient.view;
      for (int worker = 1; worker < chain_.workers; ++worker)
        copy<T, D>(total.shape(), partial(worker), {total, Write::Add});
      if (Chain::has_partial_sum(0, type)) copy<T, D>(total.shape(), total, gradient);
    });
  }

  const Graph& graph_;
  int vertex_;
  const Chain& chain_;
  const Call& call_;
  SlabContext<D> context_;
  const Member* members_;
  int last_;
  std::vector<Index> group_starts_;
};

}  // namespace slimgrad::detail
