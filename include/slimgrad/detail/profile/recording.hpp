#pragma once

// What a profile has seen, as plain data. recorder.hpp fills it, and the other files here present it.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "slimgrad/detail/storage/observer.hpp"

namespace slimgrad::detail::profile {

/// Memory 0 is the profiled device's. The others are those that its values can be offloaded to.
inline constexpr int most_memories = 4;

struct Held {
  std::uint64_t id = 0;  // From 1, in the order in which the profile first saw the buffers.
  int memory = 0;
  std::size_t bytes = 0;
  Purpose purpose;
};

struct Event {
  double seconds = 0;
  int phase = 0;
  bool released = false;
  Held buffer;
};

/// The state just after an event, or at the start of a phase if the event has no buffer.
struct Sample {
  Event event;
  Usage live;
  std::array<std::size_t, most_memories> totals{};
};

struct Operand {
  std::uint64_t id;
  Category category;
};

struct OpRecord {
  std::string name;
  double start = 0;
  double seconds = 0;
  int phase = 0;
  int thread = 0;
  std::size_t input_count = 0;
  std::vector<Operand> operands;  // The inputs first.
};

struct Phase {
  std::string name;
  std::size_t visits = 0;
  double seconds = 0;
  Usage peak;
  std::size_t last = 0;
};

struct Visit {
  int phase;
  double start;
};

struct Reading {
  std::size_t live = 0;
  std::size_t pooled = 0;
  std::size_t system = 0;
};

struct Recording {
  std::string title;
  std::vector<std::string_view> memories;
  std::unordered_map<std::uint64_t, std::string> paths;  // The names of parameters, by sequence number.
  double seconds = 0;

  Sample peak;
  std::vector<Held> held_at_peak;  // The largest first.
  Usage highest;                   // Each category's own maximum.
  std::array<std::size_t, most_memories> highest_totals{};
  Reading at_start;
  Reading at_peak;
  Reading at_end;

  std::vector<Phase> phases;
  std::vector<Visit> visits;
  std::vector<Sample> timeline;
  std::vector<Event> events;
  std::vector<OpRecord> ops;
  std::size_t dropped_events = 0;
  std::size_t dropped_ops = 0;

  /// The name of the parameter that `purpose` concerns. It is empty if there is none, or if the profile was not given
  /// that parameter's model.
  [[nodiscard]] std::string path_of(const Purpose& purpose) const {
    const auto found = paths.find(purpose.parameter);
    return found == paths.end() ? std::string() : found->second;
  }
};

/// Calls `visit(name, start, end)` for each stay in a phase that is still on record.
template <std::invocable<const std::string&, double, double> Call>
void for_each_visit(const Recording& seen, Call visit) {
  for (std::size_t i = 0; i < seen.visits.size(); ++i) {
    visit(seen.phases[seen.visits[i].phase].name, seen.visits[i].start,
          i + 1 < seen.visits.size() ? seen.visits[i + 1].start : seen.seconds);
  }
}

}  // namespace slimgrad::detail::profile
