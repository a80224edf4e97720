#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/memory/allocators.hpp"
#include "slimgrad/profile/files.hpp"
#include "slimgrad/profile/recorder.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {

struct MemoryProfileOptions {
  std::string title{};              ///< In the picture and the page.
  std::size_t max_events = 50'000;  ///< It keeps the latest this many, and as much memory's worth of ops.
  bool synchronize = false;         ///< Waits for the GPU after each op, which otherwise is timed only as a launch.
};

/// One allocation or release. A buffer that is reused for something else has one of each.
struct MemoryEvent {
  double seconds;      ///< Since the profile started.
  std::int64_t bytes;  ///< Below 0 for a release.
  std::uint64_t buffer;
  std::string_view device;  ///< "host", "GPU", "pinned" or "disk".
  Category category;
  std::string phase;
  std::string op;  ///< That made the buffer.
  Shape shape;
  std::string parameter;  ///< The field path of the one that it concerns, if the profile was given its model.
};

/// Records one device's memory until it stops or ends. Every figure includes what was live when it started.
template <Device D = Cpu>
class MemoryProfile {
 public:
  MemoryProfile() : MemoryProfile(MemoryProfileOptions{}) {}

  explicit MemoryProfile(MemoryProfileOptions options)
      : recorder_(std::make_unique<detail::profile::Recorder<D>>(std::move(options.title), options.max_events,
                                                                 options.synchronize)) {}

  template <Module M>
  explicit MemoryProfile(const M& model, MemoryProfileOptions options = {}) : MemoryProfile(std::move(options)) {
    add_model(model);
  }

  /// Names the model's parameters by their field paths, after `name`. It does not keep the model alive.
  template <Module M>
  void add_model(const M& model, const std::string& name = {}) {
    for (const auto& [path, handle] : detail::distinct_fields(detail::all_fields(model))) {
      recorder().name(detail::slot_of(handle).sequence,
                      detail::join({name, name.empty() || path.empty() ? "" : ".", path}));
    }
  }

  /// Starts a phase of your own, which lasts until the next call. An empty name only ends it.
  void phase(std::string name) { recorder().mark(std::move(name)); }

  /// What it has recorded can still be read.
  void stop() { recorder().stop(); }

  [[nodiscard]] std::size_t peak_bytes() const { return recorder().highest().total; }

  /// The category's own maximum, which need not fall at the overall peak.
  [[nodiscard]] std::size_t peak_bytes(Category category) const { return recorder().highest()[category]; }

  /// What was live between forward and backward in the latest `sg::backward`, or 0 if there has been none.
  [[nodiscard]] std::size_t bytes_after_forward() const { return recorder().after_forward().total; }
  [[nodiscard]] std::size_t bytes_after_forward(Category category) const {
    return recorder().after_forward()[category];
  }

  [[nodiscard]] std::vector<MemoryEvent> events() const {
    const detail::profile::Recording seen = recording();
    std::vector<MemoryEvent> all;
    all.reserve(seen.events.size());
    for (const auto& [seconds, phase, released, held] : seen.events) {
      all.push_back({seconds, static_cast<std::int64_t>(held.bytes) * (released ? -1 : 1), held.id,
                     seen.memories[held.memory], held.purpose.category, seen.phases[phase].name,
                     std::string(held.purpose.op), held.purpose.shape, seen.path_of(held.purpose)});
    }
    return all;
  }

  /// How many earlier events have made way for those.
  [[nodiscard]] std::size_t dropped_events() const { return recording().dropped_events; }

  /// The categories and the largest buffers at the peak.
  [[nodiscard]] std::string by_category() const { return category_text(recording()); }

  [[nodiscard]] std::string by_phase() const { return phase_table(recording()).text(); }

  /// Each op's inputs and outputs, as buffer ids and categories.
  [[nodiscard]] std::string by_op() const {
    std::string text;
    for (const std::string& line : op_lines(recording())) text.append(line) += '\n';
    return text;
  }

  /// By category, by phase, and beside the pool and the system's figure.
  friend std::ostream& operator<<(std::ostream& out, const MemoryProfile& profile) {
    const detail::profile::Recording seen = profile.recording();
    return out << category_text(seen) << '\n' << phase_table(seen).text() << '\n' << system_table(seen).text();
  }

  void write_html(const std::string& path) const { slimgrad::write_html(path, {*this}); }
  void write_svg(const std::string& path) const { slimgrad::write_svg(path, {*this}); }

  /// For Perfetto.
  void write_trace(const std::string& path) const {
    detail::profile::write_file("write_trace", path, trace_json(recording()));
  }

 private:
  friend detail::profile::Recordings;

  [[nodiscard]] detail::profile::Recorder<D>& recorder() const {
    if (!recorder_) detail::fail<ValueError>("MemoryProfile: it was moved from; use the one that it was moved to");
    return *recorder_;
  }

  [[nodiscard]] detail::profile::Recording recording() const { return recorder().recording(); }

  std::unique_ptr<detail::profile::Recorder<D>> recorder_;
};

}  // namespace slimgrad
