#pragma once

// The tables that both the text and the page show.

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "slimgrad/detail/profile/recording.hpp"
#include "slimgrad/detail/profile/table.hpp"

namespace slimgrad::detail::profile {

/// Long-lived categories come first, so that they lie at the bottom of the stacked chart.
inline constexpr Category category_order[] = {Category::Parameter, Category::OptimizerState, Category::Input,
                                              Category::Gradient,  Category::Activation,     Category::AutogradDetail,
                                              Category::Temporary};

template <OnDemand = OnDemand{}>
std::string shape_text(const Shape& shape) {
  std::string text = "[";
  for (const Index length : shape) text.append(text.size() > 1 ? ", " : "").append(std::to_string(length));
  return text + ']';
}

/// Formats as `linear [128, 512] of up.weight`.
template <OnDemand = OnDemand{}>
std::string origin_text(const Recording& seen, const Purpose& purpose) {
  const std::string path = seen.path_of(purpose);
  return join({purpose.op, " ", shape_text(purpose.shape), path.empty() ? "" : " of ", path});
}

template <OnDemand = OnDemand{}>
std::string peak_text(const Recording& seen) {
  const Event& event = seen.peak.event;
  const std::string size = join({"Peak of ", seen.memories[0], " memory: ", size_text(seen.peak.live.total)});
  if (event.buffer.id == 0) return size + ", from the start";
  return join({size, ", in ", seen.phases[event.phase].name, ", at ", origin_text(seen, event.buffer.purpose)});
}

template <OnDemand = OnDemand{}>
Table category_table(const Recording& seen) {
  const Usage& peak = seen.peak.live;
  Table table{peak_text(seen), "lrrrr", {{"category", "bytes", "size", "share", "its own peak"}}};
  for (const Category category : category_order) {
    const double share =
        static_cast<double>(peak[category]) / static_cast<double>(std::max<std::size_t>(peak.total, 1));
    table.rows.push_back({std::string(name_of(category)), std::to_string(peak[category]), size_text(peak[category]),
                          fixed(100 * share, 1) + "%", size_text(seen.highest[category])});
  }
  for (std::size_t i = 1; i < seen.memories.size(); ++i) {
    if (seen.highest_totals[i] == 0) continue;
    table.rows.push_back({join({"also in ", seen.memories[i], " memory"}), std::to_string(seen.peak.totals[i]),
                          size_text(seen.peak.totals[i]), "", size_text(seen.highest_totals[i])});
  }
  return table;
}

template <OnDemand = OnDemand{}>
Table buffer_table(const Recording& seen, std::size_t most) {
  Table table{"Largest buffers at the peak", "rrllll", {{"buffer", "size", "category", "op", "shape", "parameter"}}};
  std::size_t rest = 0;
  for (const Held& held : seen.held_at_peak) {
    if (table.rows.size() > most) {
      rest += held.bytes;
      continue;
    }
    table.rows.push_back({std::to_string(held.id), size_text(held.bytes), std::string(name_of(held.purpose.category)),
                          std::string(held.purpose.op), shape_text(held.purpose.shape), seen.path_of(held.purpose)});
  }
  if (rest > 0) table.rows.push_back({"", size_text(rest), join({"in ", seen.held_at_peak.size() - most, " more"})});
  return table;
}

template <OnDemand = OnDemand{}>
std::string category_text(const Recording& seen) {
  return category_table(seen).text() + '\n' + buffer_table(seen, 10).text();
}

template <OnDemand = OnDemand{}>
Table phase_table(const Recording& seen) {
  Table table{"By phase, with what made up its peak", "lrrrr", {{"phase", "times", "took", "ended at", "peak"}}};
  for (const Phase& phase : seen.phases) {
    table.rows.push_back({phase.name, std::to_string(phase.visits), time_text(phase.seconds), size_text(phase.last),
                          size_text(phase.peak.total)});
  }
  for (const Category category : category_order) {
    if (seen.highest[category] == 0) continue;
    table.alignment += 'r';
    table.rows[0].emplace_back(name_of(category));
    for (std::size_t i = 0; i < seen.phases.size(); ++i)
      table.rows[i + 1].push_back(size_text(seen.phases[i].peak[category]));
  }
  return table;
}

template <OnDemand = OnDemand{}>
Table system_table(const Recording& seen) {
  Table table{"Beside the system's figure", "lrrrr", {{"", "live", "pooled", "system", "the rest"}}};
  const auto add = [&](const char* when, const Reading& reading) {
    const std::size_t ours = reading.live + reading.pooled;
    const std::string rest =
        reading.system >= ours ? size_text(reading.system - ours) : join({"-", size_text(ours - reading.system)});
    table.rows.push_back({when, size_text(reading.live), size_text(reading.pooled),
                          reading.system > 0 ? size_text(reading.system) : "not told", reading.system > 0 ? rest : ""});
  };
  add("at the start", seen.at_start);
  add("at the peak", seen.at_peak);
  add("at the end", seen.at_end);
  return table;
}

template <OnDemand = OnDemand{}>
std::string operands_text(const OpRecord& op) {
  std::string text;
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    text.append(i == op.input_count ? (i > 0 ? " -> " : "-> ") : i > 0 ? ", " : "");
    text.append(std::to_string(op.operands[i].id)).append(" (").append(name_of(op.operands[i].category)).append(")");
  }
  return text;
}

/// The latest `most` ops, under the names of their phases.
template <OnDemand = OnDemand{}>
std::vector<std::string> op_lines(const Recording& seen, std::size_t most = no_limit) {
  const std::size_t first = seen.ops.size() - std::min(most, seen.ops.size());
  std::vector<std::string> lines;
  if (seen.dropped_ops + first > 0)
    lines.push_back(join({"(", seen.dropped_ops + first, " earlier ops are left out)"}));
  for (std::size_t i = first; i < seen.ops.size(); ++i) {
    const OpRecord& op = seen.ops[i];
    if (i == first || op.phase != seen.ops[i - 1].phase) lines.push_back(readable(seen.phases[op.phase].name));
    lines.push_back(std::string("  ").append(readable(op.name)).append("  ").append(operands_text(op)));
  }
  return lines;
}

}  // namespace slimgrad::detail::profile
