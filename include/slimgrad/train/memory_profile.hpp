#pragma once

#include <cstddef>
#include <memory>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/detail/profile/entry_points.hpp"
#include "slimgrad/tensor/module.hpp"

#if !defined(SLIMGRAD_COMPILED) || (defined(SLIMGRAD_CUDA) && !defined(SLIMGRAD_COMPILED_CUDA))
#include "slimgrad/detail/profile/output.hpp"
#endif

namespace slimgrad {

struct MemoryProfileOptions {
  std::string title{};              ///< The title of the SVG chart and the HTML page.
  std::size_t max_events = 50'000;  ///< How many of the latest events to keep. Op records get as much memory again.
  bool synchronize = false;         ///< Waits for the GPU after each op, which otherwise is timed only as a launch.
};

template <Device D>
class MemoryProfile;

namespace detail {

inline namespace engine {
SLIMGRAD_ENTRY_FOR_DEVICES(start_recorder);
SLIMGRAD_ENTRY(recorded_events<>);
SLIMGRAD_ENTRY(profile_text<>);
SLIMGRAD_ENTRY(write_profiles<>);
}  // namespace engine

template <Device D>
profile::Recorder& recorder_of(const MemoryProfile<D>& profile) {
  if (!Access::inner(profile)) fail<ValueError>("MemoryProfile: it was moved from; use the one that it was moved to");
  return *Access::inner(profile);
}

/// Profiles in braces or in a vector.
struct Profiles {
  std::vector<profile::Recorder*> recorders;

  template <Device... Ds>
  Profiles(const MemoryProfile<Ds>&... profiles) : recorders{&recorder_of(profiles)...} {}

  template <Device D>
  Profiles(const std::vector<MemoryProfile<D>>& profiles) {
    recorders.reserve(profiles.size());
    for (const MemoryProfile<D>& profile : profiles) recorders.push_back(&recorder_of(profile));
  }
};

}  // namespace detail

/// Writes one HTML page that compares profiles on one scale: `write_html(path, {a, b})`, or a vector of them.
template <detail::OnDemand Demand = detail::OnDemand{}>
void write_html(const std::string& path, const detail::Profiles& profiles) {
  detail::write_profiles<Demand>(detail::profile::Document::Html, path, profiles.recorders);
}

/// Writes the chart of `write_html` alone, as an SVG file.
template <detail::OnDemand Demand = detail::OnDemand{}>
void write_svg(const std::string& path, const detail::Profiles& profiles) {
  detail::write_profiles<Demand>(detail::profile::Document::Svg, path, profiles.recorders);
}

/// A memory profiler. It records one device's tensor memory from its construction until `stop()` or its destruction.
/// Every byte count includes what was live when it started.
template <Device D = Cpu>
class MemoryProfile {
 public:
  MemoryProfile() : MemoryProfile(MemoryProfileOptions{}) {}

  explicit MemoryProfile(MemoryProfileOptions options)
      : inner_(detail::start_recorder<D>(std::move(options.title), options.max_events, options.synchronize)) {}

  /// Starts recording, and names the model's parameters as `add_model` does.
  template <Module M>
  explicit MemoryProfile(const M& model, MemoryProfileOptions options = {}) : MemoryProfile(std::move(options)) {
    add_model(model);
  }

  /// Names the model's parameters by their field paths, prefixed with `name`. It does not keep the model alive.
  template <Module M>
  void add_model(const M& model, const std::string& name = {}) {
    for (const auto& [path, parameter, place, alpha] : detail::distinct_fields(detail::all_fields(model))) {
      recorder().name(parameter->sequence, detail::join({name, name.empty() || path.empty() ? "" : ".", path}));
    }
  }

  /// Starts a phase of your own, which lasts until the next call. An empty name only ends it.
  void phase(std::string name) { recorder().mark(std::move(name)); }

  /// Stops recording. The results can still be read.
  void stop() { recorder().stop(); }

  /// The peak of `live_bytes` while recording.
  [[nodiscard]] std::size_t peak_bytes() const { return recorder().highest().total; }

  /// The category's own maximum, which need not fall at the overall peak.
  [[nodiscard]] std::size_t peak_bytes(Category category) const { return recorder().highest()[category]; }

  /// The bytes live between forward and backward in the latest `sg::backward`, or 0 if there has been none.
  [[nodiscard]] std::size_t bytes_after_forward() const { return recorder().after_forward().total; }
  [[nodiscard]] std::size_t bytes_after_forward(Category category) const {
    return recorder().after_forward()[category];
  }

  /// The latest memory events, at most `max_events` of them.
  [[nodiscard]] std::vector<MemoryEvent> events() const { return detail::recorded_events(recorder()); }

  /// How many earlier events were dropped to stay within `max_events`.
  [[nodiscard]] std::size_t dropped_events() const { return recorder().dropped_events(); }

  /// A text report of the categories and the largest buffers at the peak.
  [[nodiscard]] std::string by_category() const { return text(Text::ByCategory); }

  /// A text report of the memory in each phase.
  [[nodiscard]] std::string by_phase() const { return text(Text::ByPhase); }

  /// A text report of each op's inputs and outputs, as buffer ids and categories.
  [[nodiscard]] std::string by_op() const { return text(Text::ByOp); }

  /// Prints a summary: by category, by phase, and compared with the pool and with what the system reports.
  friend std::ostream& operator<<(std::ostream& out, const MemoryProfile& profile) {
    return out << profile.text(Text::Summary);
  }

  /// Writes this profile as an HTML page, or its chart alone as an SVG file.
  void write_html(const std::string& path) const { slimgrad::write_html(path, {*this}); }
  void write_svg(const std::string& path) const { slimgrad::write_svg(path, {*this}); }

  /// Writes a trace file that Perfetto opens.
  void write_trace(const std::string& path) const {
    detail::write_profiles(detail::profile::Document::Trace, path, detail::Profiles(*this).recorders);
  }

 private:
  friend detail::Access;

  using Text = detail::profile::Text;

  [[nodiscard]] detail::profile::Recorder& recorder() const { return detail::recorder_of(*this); }
  [[nodiscard]] std::string text(Text which) const { return detail::profile_text(recorder(), which); }

  std::unique_ptr<detail::profile::Recorder> inner_;
};

}  // namespace slimgrad
