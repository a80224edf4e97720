#pragma once

// What MemoryProfile needs to know of this folder.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/storage/purpose.hpp"

namespace slimgrad {

/// One allocation or release. A buffer that is reused for something else has one of each.
struct MemoryEvent {
  double seconds;      ///< Since the profile started.
  std::int64_t bytes;  ///< Below 0 for a release.
  std::uint64_t buffer;
  std::string_view device;  ///< "host", "GPU", "pinned" or "disk".
  Category category;
  std::string phase;
  std::string op;  ///< The op that made the buffer.
  Shape shape;
  std::string parameter;  ///< The name of the parameter that it concerns, if the profile was given its model.
};

namespace detail::profile {

struct Recording;

/// Follows one device's memory.
class Recorder {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  virtual ~Recorder() = default;

  virtual void stop() = 0;
  virtual void mark(std::string phase) = 0;
  virtual void name(std::uint64_t parameter, std::string path) = 0;

  [[nodiscard]] virtual Usage highest() = 0;
  [[nodiscard]] virtual Usage after_forward() = 0;
  [[nodiscard]] virtual std::size_t dropped_events() = 0;
  [[nodiscard]] virtual Recording recording() = 0;
};

enum class Text : std::uint8_t { ByCategory, ByPhase, ByOp, Summary };
enum class Document : std::uint8_t { Html, Svg, Trace };

}  // namespace detail::profile

namespace detail::inline engine {

template <Device D>
std::unique_ptr<profile::Recorder> start_recorder(std::string title, std::size_t max_events, bool waits_after_ops);

template <OnDemand = OnDemand{}>
std::vector<MemoryEvent> recorded_events(profile::Recorder& recorder);

template <OnDemand = OnDemand{}>
std::string profile_text(profile::Recorder& recorder, profile::Text text);

/// A trace covers only the first recorder.
template <OnDemand = OnDemand{}>
void write_profiles(profile::Document document, const std::string& path, std::span<profile::Recorder* const> recorders);

}  // namespace detail::inline engine

}  // namespace slimgrad
