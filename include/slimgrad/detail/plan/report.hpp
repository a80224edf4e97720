#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "slimgrad/detail/plan/find_chains.hpp"
#include "slimgrad/detail/plan/simulate.hpp"

namespace slimgrad::detail {

/// Describes a schedule's peak memory as text. It is a template so that programs that print no plan do not compile it.
template <Device D>
class PlanReport {
 public:
  static std::string write(const Graph& graph, const Schedule& schedule, const List<Refusal>& refusals,
                           const Usage& live) {
    PlanReport report(graph, schedule, live);
    std::string text =
        join({"Peak: ", Bytes{live.total + schedule.growth}, ", ", report.moment(), "\n\nLive at the peak:\n"});
    text += report.list_live() + list_elsewhere(graph, schedule);
    std::map<std::string, int> streamed;
    std::map<std::string, int> refused;
    for (const Chain& chain : graph.chains) ++streamed[report.describe(chain)];
    for (const Refusal& refusal : refusals) ++refused[describe(refusal)];
    return text + list("Streamed in slabs", streamed) + list("Not streamed", refused);
  }

 private:
  struct Row {
    int count = 0;
    std::size_t bytes = 0;
  };

  /// Simulates the instructions up to the peak.
  PlanReport(const Graph& graph, const Schedule& schedule, Usage live)
      : graph_(graph), schedule_(schedule), totals_(live), values_(graph.size()), gradients_(graph.size()) {
    for (const Leaf* leaf : pending_leaves(graph)) {
      totals_[leaf->kind == Node::Kind::Parameter ? Category::Parameter : Category::Input] +=
          initial_footprint(*leaf).added;
    }
    if (schedule.peak_instruction < 0)
      scratch_ = schedule.growth - static_cast<std::size_t>(tally_at_start(graph).live());
    for (int i = 0; i <= schedule.peak_instruction; ++i)
      follow(schedule.instructions[i], i == schedule.peak_instruction);
  }

  void follow(const Instruction& instruction, bool at_peak) {
    const Footprint bytes = footprint(graph_, instruction, schedule_.measuring);
    if (instruction.donor >= 0) (instruction.from_gradient ? gradients_ : values_)[instruction.donor] = {};
    if (at_peak) {
      windows_ = graph_.window_bytes(instruction);
      scratch_ = bytes.scratch - windows_;
    }
    switch (instruction.action) {
      case Action::EndForward:
        in_backward_ = true;
        for (std::string_view& why : values_) why = why.empty() ? why : "saved for backward";
        return;
      case Action::Compute:
        values_[instruction.vertex] = in_backward_ ? "redone for backward" : "forward value";
        return;
      case Action::Fetch:
        values_[instruction.vertex] = "fetched for backward";
        return;
      case Action::NewGradient:
        gradients_[instruction.vertex] = "gradient";
        return;
      case Action::FreeValue:
        values_[instruction.vertex] = {};
        return;
      case Action::FreeGradient:
        gradients_[instruction.vertex] = {};
        return;
      case Action::BeginUpdate:
      case Action::Update:
        if (bytes.added > 0) {
          const std::size_t state = graph_.vertices[instruction.vertex].intent.state_bytes;
          totals_[Category::OptimizerState] += state;
          totals_[Category::Gradient] += bytes.added - state;
        }
        if (at_peak || bytes.freed == 0) return;
        if (!gradients_[instruction.vertex].empty())
          totals_[Category::Gradient] += graph_.vertices[instruction.vertex].gradient_bytes();
        totals_[Category::Gradient] -= bytes.freed;
        gradients_[instruction.vertex] = {};
        return;
      default:
        return;
    }
  }

  [[nodiscard]] std::string name(int v) const {
    const Vertex& vertex = graph_.vertices[v];
    return join({vertex.is_parameter() ? "parameter" : graph_.traits(v).name, " ", vertex.node->shape()});
  }

  [[nodiscard]] std::string moment() const {
    if (schedule_.peak_instruction < 0) return "before the first op";
    const Instruction& instruction = schedule_.instructions[schedule_.peak_instruction];
    if (instruction.vertex < 0) return "between forward and backward";
    const char* phase = schedule_.measuring ? "while measuring the norm" : in_backward_ ? "in backward" : "in forward";
    return join({phase, ", at ", name(instruction.vertex)});
  }

  [[nodiscard]] std::string list_live() const {
    std::map<std::string, Row> rows;
    const auto add = [&](const std::string& what, std::size_t bytes) {
      if (bytes > 0) rows[what] = {rows[what].count + 1, rows[what].bytes + bytes};
    };
    add("parameters", totals_[Category::Parameter]);
    add("optimizer state", totals_[Category::OptimizerState]);
    add("gradients stored before this step", totals_[Category::Gradient]);
    add("input data", totals_[Category::Input]);
    add("values read before this step", totals_[Category::Activation]);
    add("other threads' work", totals_[Category::Temporary] + totals_[Category::AutogradDetail]);
    if (in_backward_) add(std::string(graph_.update_buffers.name), graph_.update_buffers.bytes);
    if (scratch_ + windows_ > 0) {
      const int peak = schedule_.peak_instruction;
      const std::string op = peak < 0 ? "lazy initializers" : name(schedule_.instructions[peak].vertex);
      add("scratch: " + op, scratch_);
      add("weights fetched or decoded: " + op, windows_);
    }
    for (int v = 0; v < graph_.size(); ++v) {
      const Vertex& vertex = graph_.vertices[v];
      const std::string_view why = vertex.root     ? "kept as a result"
                                   : vertex.effect ? "for running statistics"
                                                   : values_[v];
      if (!values_[v].empty()) add(join({why, ": ", name(v)}), vertex.bytes);
      if (!gradients_[v].empty()) add(join({"gradient: ", name(v), why_whole(vertex)}), vertex.gradient_bytes());
    }
    std::vector<std::pair<std::string, Row>> sorted(rows.begin(), rows.end());
    std::sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) {
      return std::tie(b.second.bytes, a.first) < std::tie(a.second.bytes, b.first);
    });
    std::string text;
    for (const auto& [what, row] : sorted) {
      char size[64];
      std::snprintf(size, sizeof(size), "%14zu B %9.1f MiB  ", row.bytes, static_cast<double>(row.bytes) / (1 << 20));
      text += join({size, what, times(row.count), "\n"});
    }
    return text;
  }

  static std::string list_elsewhere(const Graph& graph, const Schedule& schedule) {
    std::map<std::string, std::size_t> places;
    for (const Vertex& vertex : graph.vertices) {
      if (!vertex.is_parameter() || !vertex.parameter().is_remote()) continue;
      const ParameterImpl& parameter = vertex.parameter();
      places[parameter.is_lazy() ? "weights that stay in their files" : "offloaded weights"] +=
          parameter.stored_bytes();
      std::size_t state = vertex.intent.offloaded_bytes;
      for (const StateBuffer& each : parameter.state.buffers) state += each.buffer.bytes();
      if (state > 0) places["offloaded optimizer state"] += state;
    }
    if (schedule.stored_bytes > 0) places["offloaded values"] = schedule.stored_bytes;
    std::string text = places.empty() ? "" : "\nElsewhere:\n";
    for (const auto& [what, bytes] : places) text += join({"  ", what, ": ", Bytes{bytes}, "\n"});
    return text;
  }

  static const char* why_whole(const Vertex& vertex) {
    if (!vertex.is_parameter()) return "";
    if (vertex.is_sparse()) return ", only the rows that are read";
    if (vertex.intent.keeps_gradient) return ", stored by the update policy";
    if (vertex.streamed) return ", whose slabs are not runs of its offloaded value";
    return vertex.intent.takes_slabs && !vertex.tied ? ", which slabs would not save"
                                                     : ", which has several readers or a rule that needs it whole";
  }

  [[nodiscard]] std::string describe(const Chain& chain) const {
    return join({graph_.name_of(chain, " -> "), chain.only_input < 0 ? ": " : " (its weight's gradient only): ",
                 chain.last_cut == Cut::Groups ? join({chain.width / chain.slab, " experts, 1"})
                                               : join({chain.width, " columns, ", chain.slab}),
                 " at a time",
                 chain.deferred < 0 ? "" : ", and again at the turn of the embedding that shares its weight"});
  }

  static std::string describe(const Refusal& refusal) {
    const std::string culprit = join({refusal.culprit->traits.name, " ", refusal.culprit->shape()});
    const std::string start = join({refusal.sink->inputs[0].shape(), " into ", refusal.sink->traits.name, ": "});
    switch (refusal.why) {
      case Refusal::Why::TooFewColumns:
        return start + "it is narrower than two slabs";
      case Refusal::Why::Taken:
        return start + culprit + " is part of another chain";
      case Refusal::Why::OtherReader:
        return start + culprit + " has another reader";
      case Refusal::Why::Kept:
        return start + culprit + " is kept as a result";
      case Refusal::Why::NotColumnwise:
        return start + culprit + " does not work column by column";
      case Refusal::Why::View:
        return start + culprit +
               " is read through a view that moves or cuts its columns; do that before the first product";
      default:
        return join({start, "it has more than ", max_chain_size, " ops or operands"});
    }
  }

  static std::string times(int count) { return count > 1 ? join({" (", count, " times)"}) : ""; }

  static std::string list(std::string_view title, const std::map<std::string, int>& lines) {
    std::string text = lines.empty() ? "" : join({"\n", title, ":\n"});
    for (const auto& [line, count] : lines) text += join({"  ", line, times(count), "\n"});
    return text;
  }

  const Graph& graph_;
  const Schedule& schedule_;
  Usage totals_;                          // What no vertex of this pass holds.
  std::vector<std::string_view> values_;  // Why each vertex's value is live, or empty.
  std::vector<std::string_view> gradients_;
  std::size_t scratch_ = 0;
  std::size_t windows_ = 0;
  bool in_backward_ = false;
};

}  // namespace slimgrad::detail
