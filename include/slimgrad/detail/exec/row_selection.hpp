#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Narrows a chain's Call to the rows that its sink does not skip, which it gathers into scratch. See
/// plan/select_rows.hpp.
template <Device D>
class RowSelection {
 public:
  /// Calls `run(call, rows)`, where `rows` is 0 if the Call has all of them, and then puts its results in their places.
  static void run(const Graph& graph, int vertex, const Call& call, FunctionRef<void(const Call&, Index rows)> run) {
    const Chain& chain = graph.chains[graph.vertices[vertex].chain];
    chain.selects_rows ? RowSelection(graph, chain, call).select_and_run(run) : run(call, 0);
  }

 private:
  RowSelection(const Graph& graph, const Chain& chain, const Call& call)
      : graph_(graph),
        chain_(chain),
        call_(call),
        source_(graph.members[chain.first_member]),
        sink_(graph.members[chain.first_member + chain.member_count - 1]),
        backward_(call.result.gradient != nullptr),
        room_(static_cast<char*>(call.scratch) + chain.workers * chain.worker_scratch(backward_)) {}

  [[gnu::cold]] void select_and_run(FunctionRef<void(const Call&, Index rows)> run) {
    const int labels = graph_.operands_of(sink_)[1].input;
    if (!choose_rows(call_.ids(labels))) return run(call_, 0);

    std::vector<Operand> inputs(call_.inputs.begin(), call_.inputs.end());
    std::vector<Layout> layouts(inputs.size());
    inputs[labels] = {Type::Int64, &(layouts[labels] = Layout(Shape(count_, 1))), ids(Labels)};
    for (const ChainOperand& operand : graph_.operands_of(source_)) {
      if (!operand.has_rows) continue;
      const Operand& whole = call_.inputs[operand.input];
      Operand& some = inputs[operand.input];
      some = {whole.type, &(layouts[operand.input] = Layout(with_length(whole.layout->shape, 0, count_)))};
      if (whole.value != nullptr)
        gather(whole.type, whole.value, *whole.layout, SourceRows, some.value = room_ + operand.rows_at);
      if (whole.gradient != nullptr)
        some.gradient = operand.spreads_in_place ? whole.gradient : room_ + operand.row_gradient_at;
    }

    const Type type = call_.result.type;
    const Layout all(Shape(drop_last(sink_.op->shape()).elements(), sink_.op->shape()[-1]));
    const Layout chosen(with_length(all.shape, 0, count_));
    Call narrowed = call_;
    narrowed.inputs = inputs;
    narrowed.result = {type, &chosen, room_ + chain_.selected_result_at};
    if (backward_) {
      narrowed.result.gradient = room_ + chain_.selected_result_at + sink_.op->bytes();
      gather(type, call_.result.value, all, SinkRows, narrowed.result.value);
      gather(type, call_.result.gradient, all, SinkRows, narrowed.result.gradient);
    }

    run(narrowed, count_);

    if (!backward_) return spread(type, narrowed.result.value, SinkRows, call_.result.value, all, Write::Assign);
    for (const ChainOperand& operand : graph_.operands_of(source_)) {
      if (operand.has_rows && call_.inputs[operand.input].gradient != nullptr)
        spread_gradient(operand, inputs[operand.input]);
    }
  }

  enum IdList : std::uint8_t { SinkRows, SourceRows, Labels };

  [[nodiscard]] std::int64_t* ids(IdList which) const {
    return reinterpret_cast<std::int64_t*>(room_ + chain_.row_ids_at) + which * count_;
  }

  /// Uploads the IdLists, unless all of the source's rows count. It takes at least one row.
  [[gnu::cold]] bool choose_rows(const View<const std::int64_t>& view) {
    const std::vector<std::int64_t> labels = ids_on_host<D>(view);
    std::vector<std::int64_t> lists;
    for (Index row = 0; row < std::ssize(labels); ++row) {
      if (labels[row] != sink_.op->skipped_id()) lists.push_back(row);
    }
    if (lists.empty()) lists.push_back(0);
    count_ = std::ssize(lists);
    if (count_ == source_.op->shape()[0]) return false;
    lists.resize(3 * count_);
    for (Index i = 0; i < count_; ++i) {
      lists[SourceRows * count_ + i] = source_row(lists[i]);
      lists[Labels * count_ + i] = labels[lists[i]];
    }
    Backend<D>::upload(lists.data(), ids(SinkRows), lists.size() * sizeof(std::int64_t));
    return true;
  }

  /// Follows a row of the sink back through the view that each member has of the one before.
  [[nodiscard]] Index source_row(Index row) const {
    for (const Member* member = &sink_; member != &source_; --member) {
      for (const ChainOperand& operand : graph_.operands_of(*member)) {
        const Layout& view = *operand.layout;
        if (operand.member >= 0)
          row = (view.offset + Odometer(view.shape, row * chain_.width).offset(view.strides)) / chain_.width;
      }
    }
    return row;
  }

  [[gnu::cold]] void gather(Type type, void* from, const Layout& layout, IdList rows, void* to) const {
    with_computed(type, [&]<Real T>(T) {
      Backend<D>::template gather<T>(Region<T>({from, type}, layout), row_ids(ids(rows), count_),
                                     {{to, type}, with_length(layout.shape, 0, count_)});
    });
  }

  [[gnu::cold]] void spread(Type type, void* from, IdList rows, void* to, const Layout& layout, Write write) const {
    with_computed(type, [&]<Real T>(T) {
      Backend<D>::template scatter_add<T>(Region<T>({from, type}, with_length(layout.shape, 0, count_)),
                                          row_ids(ids(rows), count_),
                                          ready_to_add<T, D>({Region<T>({to, type}, layout), write}));
    });
  }

  [[gnu::cold]] void spread_gradient(const ChainOperand& operand, const Operand& some) const {
    const Operand& whole = call_.inputs[operand.input];
    void* const rows = operand.spreads_in_place ? room_ + operand.rows_at : some.gradient;
    if (operand.spreads_in_place) {
      with_computed(some.type, [&]<Real T>(T) {
        copy<T, D>(some.layout->shape, some.gradient_view<T>(), Region<T>({rows, some.type}, *some.layout));
      });
    }
    spread(whole.type, rows, SourceRows, whole.gradient,
           whole.gradient_layout != nullptr ? *whole.gradient_layout : *whole.layout, whole.write);
  }

  const Graph& graph_;
  const Chain& chain_;
  const Call& call_;
  const Member& source_;
  const Member& sink_;
  bool backward_;
  char* room_;
  Index count_ = 0;
};

}  // namespace slimgrad::detail
