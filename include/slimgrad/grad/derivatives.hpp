#pragma once

// The gradients of an op's inputs as more ops, for each Form.

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "slimgrad/grad/at_maxima.hpp"
#include "slimgrad/grad/cotangent.hpp"
#include "slimgrad/grad/partial.hpp"
#include "slimgrad/ops/concat.hpp"
#include "slimgrad/ops/conv2d.hpp"
#include "slimgrad/ops/conv_transpose2d.hpp"
#include "slimgrad/ops/divergence.hpp"
#include "slimgrad/ops/gather.hpp"
#include "slimgrad/ops/normalize.hpp"
#include "slimgrad/ops/row_maxima.hpp"
#include "slimgrad/ops/scatter.hpp"

namespace slimgrad::detail {

/// Where the gradients of one op's inputs go.
struct InputGradients {
  FunctionRef<bool(int input)> wants;
  FunctionRef<void(int input, Formula term)> add;  // The term broadcasts to the shape of that input.
};

/// T is the type that the op computes in.
template <std::floating_point T, Device D>
class Derivatives {
 public:
  /// `result` is all of the op's node, and `gradient` broadcasts to it.
  static void derive(const Edge& result, Formula gradient, const InputGradients& out) {
    Derivatives(result, std::move(gradient), out).derive();
  }

 private:
  Derivatives(const Edge& result, Formula gradient, const InputGradients& out)
      : result_(result), op_(static_cast<const Op&>(*result.node)), gradient_(std::move(gradient)), out_(out) {}

  void derive() {
    switch (op_.traits.form) {
      case Form::Opaque:
        return of_opaque();
      case Form::Final:
        refuse_second_derivative(op_);
      case Form::Copy:
        return of_copy();
      case Form::Elementwise:
        return of_expression(as<FusedOp<T, D>>());
      case Form::Multilinear:
        return of_multilinear(result_.node, in_);
      case Form::Partial:
        return of_partial(as<Partial<T, D>>());
      case Form::Gather:
        return of_multilinear(as<Gather<T, D>>().without_padding(result_).node, in_);
      case Form::MaxPool:
        return of_max_pool();
      case Form::Matmul:
        return with_storage([&]<Real S>(S) { of_matmul(as<Matmul<S, D>>()); });
      case Form::Convolution:
        return with_storage([&]<Real S>(S) { of_convolution<S>(as<Convolution>()); });
      case Form::Concat:
        return of_concat(as<Concat<T, D>>().axis());
      case Form::Assemble:
        return of_assemble(as<Assemble<T, D>>().places);
      case Form::ScatterAdd:
        return of_scatter_add(as<ScatterAdd<T, D>>().axis());
      case Form::Softmax:
        return of_softmax(op_.normalizes_logits());
      case Form::Normalize:
        return of_norm(as<Normalize<T, D>>());
      case Form::LogitSummary:
        return of_summary(as<SummarizeLogits<T, D>>());
      case Form::RowMaxima:
        return of_row_maxima();
      case Form::Divergence:
        return of_divergence();
    }
  }

  template <std::derived_from<Op> Own>
  [[nodiscard]] const Own& as() const {
    return static_cast<const Own&>(op_);
  }

  template <std::invocable<T> Visit>
  void with_storage(Visit visit) const {
    if constexpr (std::same_as<T, float>) {
      if (op_.type == Type::Bfloat16) return visit(bfloat16{});
    }
    visit(T{});
  }

  [[nodiscard]] int count() const { return static_cast<int>(in_.size()); }
  [[nodiscard]] bool wants(int input) const { return input < count() && out_.wants(input); }

  /// The result's gradient as a tensor.
  Edge gradient() {
    gradient_ = Formula(evaluated<T, D>(std::move(gradient_), op_.shape()));
    return gradient_.leaves[0];
  }

  void give(int input, const Edge& term) const { out_.add(input, Formula(term)); }

  /// Gives an input a term over `domain`, summed along the axes over which the input broadcasts.
  void give(int input, Formula term, const Shape& domain) const {
    const Shape& shape = in_[input].shape();
    if (shape == domain) return out_.add(input, std::move(term));
    if (shape.elements() == domain.elements())
      return give(input, reshaped<T, D>(evaluated<T, D>(std::move(term), domain), shape));
    give(input, make_op<T, D>(std::move(term), domain, Fold::Sum, shape));
  }

  Symbol reduce(Symbol terms, const Shape& domain, Fold fold, const Shape& result) {
    return read(make_op<T, D>(sketch_.formula(terms), domain, fold, result));
  }

  Symbol read(const Edge& edge) { return sketch_.read(edge); }

  static Edge column(const Edge& summary, Index which) {
    return summary.viewed(summary.layout.sliced(summary.shape().rank() - 1, which, which + 1));
  }

  void of_copy() {
    const Type from = in_[0].node->type;
    if (from == op_.type) return out_.add(0, std::move(gradient_));
    give(0, cast_edge<T, D>(gradient(), from));
  }

  void of_expression(const FusedOp<T, D>& op) {
    Shape domain;
    int wanted = 0;
    List<Symbol> inputs;
    for (const Edge& input : in_) {
      domain = broadcast("grad", domain, input.shape());
      wanted += wants(inputs.size()) ? 1 : 0;
      inputs.push_back(read(input));
    }
    // The gradient fuses in unless it would then be computed more than once.
    if (!gradient_.is_plain() &&
        (wanted > 1 || op.fold() != Fold::None || count() + std::ssize(gradient_.leaves) >= Cotangent::most_leaves ||
         gradient_.tape.entries.size() > Cotangent::most_entries))
      gradient();
    const Symbol value = op.record(inputs.begin());
    Symbol seed = sketch_.read(gradient_);
    if (op.fold() == Fold::Mean) seed *= 1 / op.terms();
    if (op.fold() == Fold::Max) {
      // The op's own maxima come from another kernel, which may round differently.
      const Symbol values = reduce(value, domain, Fold::Sum, domain);
      const Symbol maxima = reduce(values, domain, Fold::Max, op.shape());
      seed =
          SplitAmongMaxima{}(values, maxima, seed, reduce(IsMaximum{}(values, maxima), domain, Fold::Sum, op.shape()));
    }
    // A slope that depends on the result, as that of tanh does, reads it unless it has been rounded.
    const bool reads_result = op.fold() == Fold::None && !is_low_precision(op.type) && sketch_.is_call(value);
    const Adjoints adjoints(value, seed);
    for (int i = 0; i < count(); ++i) {
      const Symbol term = adjoints.of(inputs[i]);
      if (wants(i) && term.id >= 0) give(i, sketch_.formula(term, reads_result ? value : Symbol(), &result_), domain);
    }
  }

  template <Real S>
  void of_matmul(const Matmul<S, D>& op) {
    const Edge whole = cast_to_storage<S, D>(gradient());
    const MatmulForm& form = op.form();
    // Each gradient is made in the order in which its factor lies in memory.
    const auto give_product = [&](int input, const Edge& a, const Edge& b) {
      if (!wants(input)) return;
      const Layout& factor = in_[input].layout;
      const int rank = factor.shape.rank();
      const Edge product = factor.strides[rank - 2] < factor.strides[rank - 1]
                               ? flipped(matmul<S, D>(flipped(b), flipped(a)))
                               : matmul<S, D>(a, b);
      give(input, Formula(product), product.shape());
    };
    for (Index i = 0, first = 0; i < form.term_count; ++i) {
      const auto [left, right] = form.terms[i];
      const Index end = first + in_[right].shape()[-1];
      const Edge own = form.side_by_side ? whole.viewed(whole.layout.sliced(1, std::exchange(first, end), end)) : whole;
      give_product(left, own, flipped(in_[right]));
      give_product(right, flipped(in_[left]), own);
    }
    if (wants(form.bias)) give(form.bias, Formula(whole), op_.shape());
  }

  /// `values` are the lender's inputs, which stand for the first of this op's.
  void of_multilinear(const std::shared_ptr<Node>& lender, std::vector<Edge> values) {
    values.push_back(dense_as<T, D>(gradient(), lender->type));
    for (int i = 0; i < std::ssize(lender->inputs); ++i) {
      if (wants(i)) give(i, Partial<T, D>::make(lender, i, values));
    }
  }

  void of_partial(const Partial<T, D>& op) {
    std::vector<Edge> values(in_.size() + 1);
    for (int i = 0; i < count(); ++i) values[op.slots[i]] = in_[i];
    values[op.slot] = same_view<T, D>(dense_as<T, D>(gradient(), op.type), op.place);
    for (int i = 0; i < count(); ++i) {
      if (wants(i)) give(i, Partial<T, D>::make(op.shared_lender(), op.slots[i], values));
    }
  }

  void of_max_pool() {
    const Edge lender = make_edge<AtMaxima<T, D>>(result_);
    of_multilinear(lender.node, lender.node->inputs);
  }

  /// The lender has no bias, and dense factors, since a native kernel is made for its operands' strides.
  template <Real S>
  void of_convolution(const Convolution& op) {
    const Edge x = dense<T, D>(in_[0]);
    const Edge weight = dense<T, D>(in_[1]);
    const auto& [down, across] = op.window();
    const ConvOptions options{{down.stride, across.stride},
                              {down.padding, across.padding},
                              {down.dilation, across.dilation},
                              (op.is_transposed() ? op.shape() : x.shape())[3] / weight.shape()[1]};
    const auto left_over = [](const Slide& s) {
      return s.inputs + 2 * s.padding - (s.outputs - 1) * s.stride - (s.kernel - 1) * s.dilation - 1;
    };
    const Edge lender = op.is_transposed() ? convolve_transposed<S, D>(x, weight, std::nullopt,
                                                                       {options.stride,
                                                                        options.padding,
                                                                        {left_over(down), left_over(across)},
                                                                        options.dilation,
                                                                        options.groups})
                                           : convolve<S, D>(op.traits.name, x, weight, std::nullopt, options);
    of_multilinear(lender.node, lender.node->inputs);
    if (wants(2)) give(2, Formula(gradient()), op.shape());
  }

  void of_concat(int axis) {
    const Edge whole = gradient();
    Index first = 0;
    for (int i = 0; i < count(); ++i) {
      const Index end = first + in_[i].shape()[axis];
      if (wants(i)) give(i, whole.viewed(whole.layout.sliced(axis, first, end)));
      first = end;
    }
  }

  void of_assemble(const std::vector<Layout>& places) {
    const Edge whole = dense<T, D>(gradient());
    for (int i = 0; i < count(); ++i) {
      if (wants(i)) give(i, same_view<T, D>(whole, places[i]));
    }
  }

  void of_scatter_add(int axis) {
    if (wants(2)) {
      const GatherForm form{op_.traits.name, axis};
      give(2, make_edge<Gather<T, D>>(form, type_of<T>, in_[1].shape(), gradient(), in_[1]));
    }
    if (wants(0)) out_.add(0, std::move(gradient_));
  }

  void of_softmax(bool logarithm) {
    const Symbol g = read(gradient());
    const Symbol y = read(result_);
    const Symbol total = reduce(logarithm ? g : g * y, op_.shape(), Fold::Sum, with_length(op_.shape(), -1, 1));
    out_.add(0,
             sketch_.formula(logarithm ? SoftmaxGradient<true>{}(g, y, total) : SoftmaxGradient<false>{}(g, y, total)));
  }

  /// No gradient flows through the op's own moments, so they are made again.
  void of_norm(const Normalize<T, D>& op) {
    const Shape& shape = op.shape();
    const Shape each = moment_shape(op.norm(), shape);
    const auto mean_of = [&](Symbol terms) { return reduce(terms, shape, Fold::Mean, each); };
    const bool centres = op.norm() != Norm::Rms;
    const Symbol g = read(gradient());
    const Symbol x = read(in_[0]);
    const Symbol weight = read(in_[2]);
    const Symbol mean = centres ? mean_of(x) : 0;
    const Symbol scale =
        reduce(InverseDeviation{op.eps()}(mean_of(SquaredDistance{}(x, mean))), each, Fold::None, each);
    const Lanes<Symbol, 4> terms = NormalizeSums{}(g, x, mean, scale, weight);
    if (wants(0)) {
      const Symbol total = centres ? mean_of(terms[0]) : 0;
      out_.add(0, sketch_.formula(NormalizeGradient{1}(g, x, mean, scale, weight, total, mean_of(terms[1]))));
    }
    for (const int input : {2, 3}) {
      if (wants(input)) give(input, sketch_.formula(terms[input]), shape);
    }
  }

  void of_summary(const SummarizeLogits<T, D>& op) {
    const Edge g = gradient();
    const Symbol of_sum = op.has_sum() ? read(column(g, LogitSum)) : 0;
    Symbol term = LogitGradient{}(read(in_[0]), read(column(result_, RowMaximum)), read(column(result_, LogTotal)),
                                  read(column(g, LogTotal)), of_sum);
    if (count() > 1) {
      // The two nearly cancel in a confident row, so neither is rounded first.
      const Edge logits = is_low_precision(in_[0].node->type) ? cast_edge<T, D>(in_[0], type_of<T>) : in_[0];
      const GatherForm form{.name = op.traits.name, .axis = logits.shape().rank() - 1, .ignored = op.skipped_id()};
      const Edge picked = make_edge<Gather<T, D>>(form, type_of<T>, in_[1].shape(), logits, in_[1]);
      term += read(Partial<T, D>::make(picked.node, 0, {{}, in_[1], dense_as<T, D>(column(g, Labelled), type_of<T>)}));
    }
    out_.add(0, sketch_.formula(term));
  }

  void of_row_maxima() {
    out_.add(0, sketch_.formula(SplitAmongMaxima{}(read(in_[0]), read(column(result_, Largest)),
                                                   read(column(gradient(), Largest)),
                                                   read(column(result_, PositionOrTies)))));
  }

  /// Only the divergence itself has a gradient in the op's result, so each distribution is summarised again.
  void of_divergence() {
    std::array<Symbol, 6> parts;
    parts.fill(0);
    for (int i = 0; i < count(); ++i) {
      const Edge summary = summarize_logits<T, D>(op_.traits.name, in_[i], std::nullopt, std::nullopt, false);
      const Shape rows = with_length(in_[i].shape(), -1, 1);
      parts[3 * i] = read(in_[i]);
      parts[3 * i + 1] = read(column_of(summary, RowMaximum, rows));
      parts[3 * i + 2] = read(column_of(summary, LogTotal, rows));
    }
    const Lanes<Symbol, 2> terms =
        DivergenceGradient{}(parts[0], parts[1], parts[2], parts[3], parts[4], parts[5],
                             read(column(result_, Diverged)), read(column(gradient(), Diverged)));
    for (int i = 0; i < count(); ++i) {
      if (wants(i)) out_.add(i, sketch_.formula(terms[i]));
    }
  }

  /// One call of the op's backward makes all the gradients that are stored in one type.
  void of_opaque() {
    for (const Type type : {type_of<T>, Type::Bfloat16}) {
      std::vector<Pullback::Part> parts;
      Needs reads;
      Index elements = 0;
      for (int i = 0; i < count(); ++i) {
        if (!wants(i) || in_[i].node->type != type) continue;
        parts.push_back({i, compacted(in_[i].layout)});
        parts.back().place.offset = round_up(elements, 128);
        elements = parts.back().place.offset + in_[i].shape().elements();
        reads = {true, reads.inputs | op_.needs(i).inputs, reads.output || op_.needs(i).output};
      }
      if (parts.empty()) continue;
      std::vector<Edge> operands = edges(dense_as<T, D>(gradient(), op_.type));
      std::vector<int> slots{count()};
      for (int i = Delegate::lender_result; i < count(); ++i) {
        if (i < 0 ? !reads.output : (reads.inputs & input_bit(i)) == 0) continue;
        operands.push_back(i < 0 ? result_ : in_[i]);
        slots.push_back(i);
      }
      const Edge all = make_edge<Pullback>(result_.node, type, elements, parts, std::move(operands), std::move(slots));
      for (const Pullback::Part& part : parts) give(part.input, all.viewed(part.place));
    }
  }

  const Edge& result_;
  const Op& op_;
  const std::vector<Edge>& in_ = op_.inputs;
  Formula gradient_;
  const InputGradients& out_;
  Sketch sketch_;
};

}  // namespace slimgrad::detail
