#pragma once

// Chrome's Trace Event Format, which Perfetto opens. Times are microseconds.

#include <cstddef>
#include <string>

#include "slimgrad/detail/profile/views.hpp"

namespace slimgrad::detail::profile {

template <OnDemand = OnDemand{}>
std::string trace_json(const Recording& seen) {
  std::string json = R"({"traceEvents":[)";
  const char* separator = "\n";
  const auto add = [&](const char* kind, std::string_view name, int thread, double seconds, const std::string& rest) {
    json.append(std::exchange(separator, ",\n"))
        .append(R"({"ph":")")
        .append(kind)
        .append(R"(","name":)")
        .append(json_string(name));
    json.append(R"(,"pid":1,"tid":)")
        .append(std::to_string(thread))
        .append(R"(,"ts":)")
        .append(fixed(seconds * 1e6, 3));
    json.append(",").append(rest).append("}");
  };
  const auto lasts = [](double seconds) { return R"("dur":)" + fixed(seconds * 1e6, 3); };
  // Threads that run ops are numbered from 1, so these two tracks go below them.
  constexpr int phases = 1'000'000;
  constexpr int buffers = phases + 1;
  add("M", "process_name", phases, 0,
      R"("args":{"name":)" + json_string(seen.title.empty() ? "slimgrad" : seen.title) + "}");
  add("M", "thread_name", phases, 0, R"("args":{"name":"phases"})");
  add("M", "thread_name", buffers, 0, R"("args":{"name":"buffers"})");

  for_each_visit(seen, [&](const std::string& name, double start, double end) {
    add("X", name, phases, start, lasts(end - start));
  });
  for (const OpRecord& op : seen.ops) {
    add("X", op.name, op.thread, op.start,
        lasts(op.seconds) + R"(,"args":{"phase":)" + json_string(seen.phases[op.phase].name) + R"(,"buffers":)" +
            json_string(operands_text(op)) + "}");
  }
  for (const Sample& sample : seen.timeline) {
    std::string counts = R"("args":{"total":)" + std::to_string(sample.live.total);
    for (const Category category : category_order) {
      counts.append(",")
          .append(json_string(name_of(category)))
          .append(":")
          .append(std::to_string(sample.live[category]));
    }
    add("C", join({seen.memories[0], " bytes"}), phases, sample.event.seconds, counts + "}");
    for (std::size_t i = 1; i < seen.memories.size(); ++i) {
      if (seen.highest_totals[i] == 0) continue;
      add("C", join({seen.memories[i], " bytes"}), phases, sample.event.seconds,
          R"("args":{"total":)" + std::to_string(sample.totals[i]) + "}");
    }
  }
  for (const Event& event : seen.events) {
    const Held& held = event.buffer;
    add("i", event.released ? "release" : "allocate", buffers, event.seconds,
        R"("s":"t","args":{"buffer":)" + std::to_string(held.id) + R"(,"bytes":)" + std::to_string(held.bytes) +
            R"(,"device":)" + json_string(seen.memories[held.memory]) + R"(,"category":)" +
            json_string(name_of(held.purpose.category)) + R"(,"phase":)" + json_string(seen.phases[event.phase].name) +
            R"(,"op":)" + json_string(held.purpose.op) + R"(,"shape":)" + shape_text(held.purpose.shape) +
            R"(,"parameter":)" + json_string(seen.path_of(held.purpose)) + "}");
  }
  return json + "\n]" + R"(,"otherData":{"dropped_events":)" + std::to_string(seen.dropped_events) +
         R"(,"dropped_ops":)" + std::to_string(seen.dropped_ops) + "}}\n";
}

}  // namespace slimgrad::detail::profile
