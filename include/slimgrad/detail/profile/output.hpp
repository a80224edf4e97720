#pragma once

// Turns a recorder's data into the lists, tables and files that a MemoryProfile gives.

#include <string>
#include <vector>

#include "slimgrad/detail/platform/file.hpp"
#include "slimgrad/detail/profile/page.hpp"
#include "slimgrad/detail/profile/recorder.hpp"
#include "slimgrad/detail/profile/trace.hpp"

namespace slimgrad::detail::inline engine {

template <Device D>
std::unique_ptr<profile::Recorder> start_recorder(std::string title, std::size_t max_events, bool waits_after_ops) {
  return std::make_unique<profile::DeviceRecorder<D>>(std::move(title), max_events, waits_after_ops);
}

template <OnDemand>
std::vector<MemoryEvent> recorded_events(profile::Recorder& recorder) {
  const profile::Recording seen = recorder.recording();

  std::vector<MemoryEvent> all;
  all.reserve(seen.events.size());
  for (const auto& [seconds, phase, released, held] : seen.events) {
    all.push_back({seconds, static_cast<std::int64_t>(held.bytes) * (released ? -1 : 1), held.id,
                   seen.memories[held.memory], held.purpose.category, seen.phases[phase].name,
                   std::string(held.purpose.op), held.purpose.shape, seen.path_of(held.purpose)});
  }
  return all;
}

template <OnDemand>
std::string profile_text(profile::Recorder& recorder, profile::Text text) {
  const profile::Recording seen = recorder.recording();
  if (text == profile::Text::ByCategory) return category_text(seen);
  if (text == profile::Text::ByPhase) return phase_table(seen).text();
  if (text == profile::Text::Summary)
    return category_text(seen) + '\n' + phase_table(seen).text() + '\n' + system_table(seen).text();
  std::string lines;
  for (const std::string& line : op_lines(seen)) lines.append(line) += '\n';
  return lines;
}

template <OnDemand>
void write_profiles(profile::Document document, const std::string& path,
                    std::span<profile::Recorder* const> recorders) {
  using profile::Document;
  const char* const who = document == Document::Html  ? "write_html"
                          : document == Document::Svg ? "write_svg"
                                                      : "write_trace";
  if (recorders.empty()) fail<ValueError>(who, ": the list is empty but needs at least one MemoryProfile");
  std::vector<profile::Recording> all;
  for (profile::Recorder* recorder : recorders) {
    std::string& title = all.emplace_back(recorder->recording()).title;
    if (title.empty() && recorders.size() > 1) title = "Profile " + std::to_string(all.size());
  }
  const std::string text = document == Document::Html  ? page_html(all)
                           : document == Document::Svg ? profile::Picture(all).svg()
                                                       : trace_json(all[0]);
  File file = File::for_writing(path);
  std::error_code error = file ? file.append(text.size(), text.data()) : last_error();
  if (!error) error = file.close();
  if (!error) return;
  fail<FileError>(who, ": cannot write '", path, "': ", error.message(),
                  "; it must be a file in a folder that exists, has room and can be written to");
}

}  // namespace slimgrad::detail::inline engine
