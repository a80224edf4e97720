#pragma once

#include <string>
#include <string_view>

#include "slimgrad/detail/plan/simulate.hpp"

namespace slimgrad::detail {

/// Lists the vertices, and then the instructions, each with how far live bytes have grown after it.
template <OnDemand = OnDemand{}>
std::string schedule_text(const Graph& graph, const Schedule& schedule) {
  constexpr std::string_view verbs[] = {
      "compute",       "end forward", "new gradient", "zero gradient", "seed",  "differentiate", "free value",
      "free gradient", "update",      "begin update", "send",          "fetch", "await",         "commit"};
  constexpr std::string_view places[] = {"keep", "recompute", "store"};
  std::string text;
  for (int v = 0; v < graph.size(); ++v) {
    const Vertex& vertex = graph.vertices[v];
    text += join({"%", v, " = ", vertex.is_parameter() ? "parameter" : vertex.resident ? "data" : graph.op_name(v)});
    for (const Link& link : graph.inputs(v)) text += join({" %", link.from});
    text += join({"  ", vertex.node->shape(), vertex.resident ? "" : "  ",
                  vertex.resident ? "" : places[static_cast<int>(vertex.place)], "\n"});
  }
  text += '\n';
  MemoryTally tally = tally_at_start(graph);
  for (const Instruction& instruction : schedule.instructions) {
    std::string line(verbs[static_cast<int>(instruction.action)]);
    if (instruction.vertex >= 0) line += join({" %", instruction.vertex});
    if (instruction.input >= 0) line += join({" for %", graph.inputs(instruction.vertex)[instruction.input].from});
    if (instruction.donor >= 0)
      line += join({" over ", instruction.from_gradient ? "gradient %" : "value %", instruction.donor});
    tally.follow(footprint(graph, instruction, schedule.measuring));
    line.resize(std::max<std::size_t>(line.size() + 1, 36), ' ');
    text += join({line, tally.live(), "\n"});
  }
  return text;
}

}  // namespace slimgrad::detail
