#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "slimgrad/device/algorithms.hpp"
#include "slimgrad/schedule/graph.hpp"

namespace slimgrad::detail {

/// Runs one vertex's chain, forward or backward. Workers take consecutive runs of slabs, and what they add up to is
/// joined in their order.
template <Device D>
class SlabRunner {
 public:
  SlabRunner(const Graph& graph, int vertex, const Call& call)
      : graph_(graph),
        vertex_(vertex),
        chain_(graph.chains[graph.vertices[vertex].chain]),
        call_(call),
        members_(graph.members.begin() + chain_.first_member),
        last_(chain_.member_count - 1) {}

  /// The first run fills the passengers, and a later one reads them.
  void forward(bool first_run) const {
    const InputSet members = first_run ? all_inputs : graph_.chain_work(vertex_, input_bit(last_)).members;
    const std::size_t stride = chain_.traits.forward_scratch / chain_.workers;
    for_each_slab(stride, [&](const Slab& slab) { run_members(slab, members); });
    const Operand total = result_share(0, scratch());
    for (int worker = 1; worker < chain_.workers; ++worker) {
      const Operand part = result_share(worker, scratch() + worker * stride);
      members_[last_].op->merge({.inputs = {&part, 1}, .result = total});
    }
    if (is_narrow(call_.result.type))
      copy<float, D>(total.layout->shape, total.value_view<float>(), call_.output<float>());
  }

  /// Weights get their slabs last, when nothing in the slab reads them again.
  void backward(GradientConsumer& consumer) const {
    const InputSet members = chain_.only_input < 0 ? graph_.chain_backward_work(vertex_).members : 0;
    const std::size_t stride = chain_.traits.backward_scratch / chain_.workers;
    const auto make = [&](const Slab& slab) {
      run_members(slab, members);
      for (int m = last_; m >= 0; --m) differentiate(slab, m);
    };
    if (consumer.takes_turns()) {
      in_rounds(stride, make, consumer);
    } else {
      for_each_slab(stride, [&](const Slab& slab) {
        make(slab);
        hand_over(slab, consumer);
      });
    }
    for_each_strand([&](int m, const Strand& strand) {
      if (chain_.sums_gradient(m, strand)) add_shares(strand, stride);
    });
  }

 private:
  struct Slab {
    int worker;
    char* scratch;
    bool opens;  // It is the worker's first.
    Index first;
    Index end;

    explicit operator bool() const { return first < end; }
  };

  [[nodiscard]] char* scratch() const { return static_cast<char*>(call_.scratch); }

  [[nodiscard]] const Vertex& input_vertex(const Strand& strand) const {
    return graph_.vertices[graph_.inputs(vertex_)[strand.input].from];
  }

  /// A worker's slab of one round. It is empty if the worker has finished.
  [[nodiscard]] Slab slab_of(int worker, Index round, std::size_t stride) const {
    const Index slabs = ceil_div(chain_.width, chain_.slab);
    const Index i = slabs * worker / chain_.workers + round;
    const Index end = std::min(i + 1, slabs * (worker + 1) / chain_.workers);
    return {worker, scratch() + worker * stride, round == 0, i * chain_.slab,
            std::min(chain_.width, end * chain_.slab)};
  }

  template <std::invocable<const Slab&> Visit>
  void for_each_slab(std::size_t stride, Visit visit) const {
    Backend<D>::run_workers(chain_.workers, [&](int worker) {
      for (Index round = 0; const Slab slab = slab_of(worker, round, stride); ++round) visit(slab);
    });
  }

  /// The workers make a slab each, and then the calling thread hands those over.
  template <std::invocable<const Slab&> Make>
  [[gnu::cold]] void in_rounds(std::size_t stride, Make make, GradientConsumer& consumer) const {
    for (Index round = 0; round < ceil_div(ceil_div(chain_.width, chain_.slab), chain_.workers); ++round) {
      Backend<D>::run_workers(chain_.workers, [&](int worker) {
        if (const Slab slab = slab_of(worker, round, stride)) make(slab);
      });
      for (int worker = 0; worker < chain_.workers; ++worker) {
        if (const Slab slab = slab_of(worker, round, stride)) hand_over(slab, consumer);
      }
      consumer.tend();
    }
  }

  [[gnu::noinline]] void hand_over(const Slab& slab, GradientConsumer& consumer) const {
    for_each_strand([&](int /*m*/, const Strand& strand) {
      if (!strand.streamed) return;
      const Layout place = in_memory_order(cut(slab, *strand.layout, strand.axis));
      consumer.take_slab({&input_vertex(strand).slot(), place, slab.scratch + strand.gradient_at, slab.worker,
                          slab.scratch + strand.update_at, &place});
    });
  }

  template <std::invocable<int, const Strand&> Visit>
  void for_each_strand(Visit visit) const {
    for (int m = 0; m <= last_; ++m) {
      for (const Strand& strand : graph_.strands_of(members_[m])) visit(m, strand);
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

  /// A member's slab, seen with the shape of `whole`.
  Operand member_slab(const Slab& slab, int m, const Layout& whole, Piece& piece) const {
    const Member& member = members_[m];
    piece.value_layout = piece.gradient_layout = Layout(with_length(whole.shape, -1, slab.end - slab.first));
    void* stored = member.passenger < 0 ? nullptr : call_.inputs[member.passenger].value;
    // A passenger holds one dense slab after another, unless its effect will read it whole.
    if (stored != nullptr && member.op->has_effect()) {
      piece.value_layout = cut(slab, whole, whole.shape.rank() - 1);
    } else if (stored != nullptr) {
      piece.value_layout.offset = whole.shape.elements() / chain_.width * slab.first;
    }
    return {member.op->type,
            &piece.value_layout,
            stored ? stored : slab.scratch + member.value_at,
            slab.scratch + member.gradient_at,
            Write::Store,
            &piece.gradient_layout};
  }

  Operand operand(const Slab& slab, int m, const Strand& strand, Piece& piece) const {
    if (strand.member >= 0) {
      Operand inner = member_slab(slab, strand.member, *strand.layout, piece);
      inner.write = strand.write;
      if (!strand.gradient) inner.gradient = nullptr;
      return inner;
    }
    Operand outer = call_.inputs[strand.input];
    piece.value_layout = cut(slab, *strand.layout, strand.axis);
    outer.layout = &piece.value_layout;
    if (!strand.gradient || (strand.axis == uncut && chain_.folds(m) && slab.first > 0)) {
      outer.gradient = nullptr;
    } else if (strand.streamed || (chain_.sums_gradient(m, strand) && Chain::keeps_share(slab.worker, outer.type))) {
      piece.gradient_layout = compacted(piece.value_layout);
      outer = {outer.type,
               outer.layout,
               outer.value,
               slab.scratch + strand.gradient_at,
               Write::Store,
               &piece.gradient_layout,
               strand.streamed ? outer.type : computed(outer.type)};
    }
    if (strand.axis == uncut && !slab.opens) outer.write = Write::Add;
    return outer;
  }

  /// Where a worker adds up its slabs in forward.
  Operand result_share(int worker, char* worker_scratch) const {
    if (!Chain::keeps_share(worker, call_.result.type)) return call_.result;
    return {computed(call_.result.type), call_.result.layout, worker_scratch + chain_.partial_at};
  }

  Operand result(const Slab& slab, int m, Piece& piece, bool forward) const {
    if (m < last_) return member_slab(slab, m, members_[m].op->layout, piece);
    Operand whole = forward ? result_share(slab.worker, slab.scratch) : call_.result;
    piece.value_layout = cut(slab, *whole.layout, chain_.folds(m) ? uncut : whole.layout->shape.rank() - 1);
    whole.layout = &piece.value_layout;

    whole.write = slab.opens ? Write::Store : Write::Add;
    return whole;
  }

  [[gnu::noinline]] void run(const Slab& slab, int m, bool forward) const {
    const std::span<const Strand> strands = graph_.strands_of(members_[m]);
    Piece pieces[max_column_inputs + 1];
    Operand operands[max_column_inputs];
    for (std::size_t i = 0; i < strands.size(); ++i) {
      operands[i] = operand(slab, m, strands[i], pieces[i + 1]);
      if (!forward && strands[i].zeroes) zero(operands[i]);
    }
    const Call call{{operands, strands.size()},
                    result(slab, m, pieces[0], forward),
                    slab.scratch + chain_.op_scratch_at,
                    slab.first,
                    chain_.folds(m) ? Cut::Terms : Cut::Result,
                    slab.first == 0 ? call_.checks : nullptr};
    forward ? members_[m].op->forward(call) : members_[m].op->backward(call);
  }

  void run_members(const Slab& slab, InputSet members) const {
    for (int m = 0; m <= last_; ++m) {
      if ((members & input_bit(m)) != 0) run(slab, m, true);
    }
  }

  void differentiate(const Slab& slab, int m) const {
    bool wanted = false;
    for (const Strand& strand : graph_.strands_of(members_[m])) wanted = wanted || strand.gradient;
    if (wanted) run(slab, m, false);
  }

  static void zero(const Operand& operand) {
    with_computed(operand.type, [&]<Real T>(T) { fill<T, D>(operand.gradient_view<T>(), 0); });
  }

  /// They are joined where the first worker added up its own.
  [[gnu::cold]] void add_shares(const Strand& strand, std::size_t stride) const {
    const Type type = call_.inputs[strand.input].type;
    with_computed(type, [&]<Real T>(T) {
      const auto share = [&](int worker) {
        return Region<T>(reinterpret_cast<T*>(scratch() + worker * stride + strand.gradient_at),
                         compacted(*strand.layout));
      };
      const Target<T> gradient = call_.input_gradient<T>(strand.input);
      const Region<T> total = Chain::keeps_share(0, type) ? share(0) : gradient.view;
      for (int worker = 1; worker < chain_.workers; ++worker)
        copy<T, D>(total.shape(), share(worker), {total, Write::Add});
      if (Chain::keeps_share(0, type)) copy<T, D>(total.shape(), total, gradient);
    });
  }

  const Graph& graph_;
  int vertex_;
  const Chain& chain_;
  const Call& call_;
  const Member* members_;
  int last_;
};

}  // namespace slimgrad::detail
