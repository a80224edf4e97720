#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "slimgrad/detail/exec/non_finite.hpp"
#include "slimgrad/detail/graph/anomaly.hpp"
#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/platform/call_stack.hpp"

namespace slimgrad::detail {

/// Traces a number that is not finite back to the op that made it. Some never do harm, such as the infinities of a mask
/// or NaN in a branch that is not taken. So it only takes notes as the pass runs, and follows them back from a result
/// that is bad.
template <OnDemand = OnDemand{}>
class AnomalyFinder final : public PassChecker {
 public:
  AnomalyFinder(const Graph& graph, const DeviceInfo& device)
      : graph_(graph), device_(device), notes_(graph.size()), links_(graph.links.size()) {
    for (int v = 0; v < graph.size(); ++v) {
      const Vertex& vertex = graph.vertices[v];
      if (!vertex.updated || !vertex.parameter().has_gradient()) continue;
      const ParameterImpl& parameter = vertex.parameter();
      const RowGradient& rows = parameter.rows;
      note_gradient(
          v, none,
          rows ? worst_in(rows.values.data(), computed(parameter.type), Layout(Shape(rows.count, parameter.shape()[1])))
               : worst_in(parameter.gradient.data(), vertex.gradient_type(), parameter.layout));
    }
  }

  void before_forward(int v, const Call& call) override {
    Note& note = notes_[v];
    if (std::exchange(note.is_checked, true)) return;
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      const Health health = worst_in(call.inputs[i].value, call.inputs[i].type, *call.inputs[i].layout);
      links_[graph_.index_of(graph_.inputs(v)[i])] = health;
      if (health <= note.inputs) continue;
      note.inputs = health;
      note.worst_input = graph_.inputs(v)[i].from;
    }
  }

  void after_backward(int v, const Call& call) override {
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      const Operand& input = call.inputs[i];
      const Layout& layout = input.gradient_layout != nullptr ? *input.gradient_layout : *input.layout;
      note_gradient(graph_.inputs(v)[i].from, v, worst_in(input.gradient, input.gradient_type, layout));
    }
  }

  [[nodiscard]] std::string explain_root(const Link& root, void* data) override {
    const Health health = worst_in(data, graph_.type_of(root), *root.layout);
    return health == Health::Finite ? "" : explain_value(root.from, none, health);
  }

  [[nodiscard]] std::string explain_gradients() const override {
    if (first_bad_parameter_ == none) return {};
    int v = first_bad_parameter_;
    if (notes_[v].writer == none)
      return join({"The gradient that ", describe(graph_.vertices[v].parameter()), " had stored before this step has ",
                   word(notes_[v].gradient)});
    while (notes_[notes_[v].writer].gradient != Health::Finite) v = notes_[v].writer;
    const int op = notes_[v].writer;
    const Note& note = notes_[op];
    return join({"The first ", word(notes_[v].gradient), " came in backward, from ", describe_op(op),
                 note.inputs == Health::Finite
                     ? ""
                     : ". It had read a bad value. " + explain_value(note.worst_input, op, note.inputs)});
  }

 private:
  enum class Health : std::uint8_t { Finite, Infinite, NotANumber };
  static constexpr int none = -1;

  struct Note {
    bool is_checked = false;
    Health inputs = Health::Finite;
    int worst_input = none;
    Health gradient = Health::Finite;
    int writer = none;  // The first op that left its gradient bad.
  };

  static const char* word(Health health) { return health == Health::Infinite ? "infinity" : "NaN"; }

  /// It looks on the host, so that it needs no kernel of its own.
  [[nodiscard]] Health worst_in(const void* data, Type type, const Layout& layout) const {
    if (data == nullptr || type == Type::Int64 || layout.shape.elements() == 0) return Health::Finite;
    const char* start = static_cast<const char*>(data) + layout.offset * size_of(type);
    std::vector<char> copy;
    if (!device_.is_host) {
      copy.resize(spanned_elements(layout) * size_of(type));
      device_.download(start, copy.data(), copy.size());
      start = copy.data();
    }
    const Layout sorted = in_memory_order(layout);
    const Layout rows = sorted.is_dense() ? Layout(Shape(sorted.shape.elements())) : sorted;
    const Index length = rows.shape[-1];
    const Index step = rows.strides[rows.shape.rank() - 1];
    Health worst = Health::Finite;
    with_real(type, [&]<Real T>(T) {
      Odometer row(drop_last(rows.shape));
      for (Index done = 0; done < rows.shape.elements(); done += length, row.advance()) {
        const T* const values = reinterpret_cast<const T*>(start) + row.offset(rows.strides);
        for (Index i = 0; i < length; ++i) {
          const Computed<T> value = values[i * step];
          if (!std::isfinite(value)) worst = std::max(worst, std::isnan(value) ? Health::NotANumber : Health::Infinite);
        }
      }
    });
    return worst;
  }

  void note_gradient(int v, int writer, Health health) {
    if (health == Health::Finite || notes_[v].gradient != Health::Finite) return;
    notes_[v].gradient = health;
    notes_[v].writer = writer;
    if (first_bad_parameter_ == none && graph_.vertices[v].is_parameter()) first_bad_parameter_ = v;
  }

  /// `reader` found that `health` in the value of `v`. Where an op read several bad values, any of them may be
  /// harmless, so the other ops that made one out of finite numbers are listed too.
  [[nodiscard]] std::string explain_value(int v, int reader, Health health) const {
    constexpr int most = 3;
    List<bool> feeds(v + 1);
    feeds[v] = true;
    int first = v;
    std::string text = follow_back(first, reader, health);
    for (int count = 0; v >= 0 && count < most; --v) {
      if (!feeds[v] || graph_.vertices[v].resident) continue;
      for (const Link& link : graph_.inputs(v)) feeds[link.from] |= links_[graph_.index_of(link)] != Health::Finite;
      if (v == first || notes_[v].inputs != Health::Finite) continue;
      text += (count++ == 0 ? ". If that one is harmless, another came from " : ", and another from ") + describe_op(v);
    }
    return text;
  }

  /// Follows the first of each op's worst inputs, and leaves `v` where that ends.
  [[nodiscard]] std::string follow_back(int& v, int reader, Health health) const {
    std::string text;
    for (;; reader = std::exchange(v, notes_[v].worst_input)) {
      const Vertex& vertex = graph_.vertices[v];
      if (vertex.resident) {
        return join(
            {text, "There was ", word(health), " before this pass, in ",
             vertex.is_parameter() ? describe(vertex.parameter()) : join({"a Tensor of shape ", vertex.node->shape()}),
             reader == none ? "" : ", which is read by " + describe_op(reader)});
      }
      if (notes_[v].inputs < health) {
        text += join({"The first ", word(health), " came in forward, from ", describe_op(v)});
        if (notes_[v].inputs == Health::Finite) return text;
        text += ". It had read an infinity. ";
        health = Health::Infinite;
      }
    }
  }

  [[nodiscard]] std::string describe_op(int v) const {
    const Op& op = graph_.vertices[v].op();
    const char* const formula = op.origin ? op.origin->formula : nullptr;
    return join({formula == nullptr                ? std::string(op.traits.name)
                 : op.traits.name == "elementwise" ? formula
                                                   : join({op.traits.name, " of ", formula}),
                 " (result ", op.shape(), "), ", nearest_parameter(v), where_built(op)});
  }

  /// The op's own parameter, or else that of the latest op before it that has one.
  [[nodiscard]] std::string nearest_parameter(int v) const {
    List<bool> feeds(v + 1);
    feeds[v] = true;
    for (int op = v; op >= 0; --op) {
      if (!feeds[op]) continue;
      for (const Link& link : graph_.inputs(op)) {
        const Vertex& from = graph_.vertices[link.from];
        if (from.is_parameter())
          return join({op == v ? "which reads " : "which comes after ", describe(from.parameter()), ", "});
        feeds[link.from] = true;
      }
    }
    return {};
  }

  static std::string where_built(const Op& op) {
    if (!op.origin) return "built outside the DetectAnomaly, so its line is not known";
    constexpr int most = 3;
    std::string text;
    int count = 0;
    for (const std::string& line : source_lines(op.origin->calls)) {
      const auto is_in = [&](const char* folder) { return line.find(folder) != std::string::npos; };
      if (is_in("include/slimgrad/") || is_in("include/c++/") || count == most) continue;
      text += (count++ == 0 ? "built at " : ", called from ") + line;
    }
    return count > 0 ? text
                     : "built at a line that is not known; that needs the compiler's -g, and addr2line on the PATH";
  }

  const Graph& graph_;
  const DeviceInfo& device_;
  List<Note> notes_;
  List<Health> links_;  // The worst that was read through each.
  int first_bad_parameter_ = none;
};

inline namespace engine {

template <OnDemand Demand = OnDemand{}>
const AnomalyMode* finding_anomalies() {
  static constexpr AnomalyMode mode{
      [] { return std::make_unique<OpOrigin>(OpOrigin{call_stack()}); },
      [](std::string_view function, std::initializer_list<const char*> arguments) {
        std::string text;
        for (const char* argument : arguments)
          text.append(text.empty() ? "" : ", ").append(argument != nullptr ? argument : "...");
        return intern(join({function, "(", text, ")"})).data();
      },
      [](const Graph& graph, const DeviceInfo& device) -> std::unique_ptr<PassChecker> {
        return std::make_unique<AnomalyFinder<Demand>>(graph, device);
      }};
  return &mode;
}
SLIMGRAD_ENTRY(finding_anomalies<>);

}  // namespace engine

}  // namespace slimgrad::detail
