#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "slimgrad/detail/profile/recording.hpp"

namespace slimgrad::detail::profile {

/// A phase is the user's latest mark, joined with the library's stage on the calling thread.
template <OnDemand = OnDemand{}>
class Phases {
 public:
  static constexpr std::size_t most = 1000;

  explicit Phases(std::size_t most_visits) : most_visits_(most_visits) {}

  [[nodiscard]] std::vector<Visit> latest_visits() const { return {visits_.begin(), visits_.end()}; }

  void mark(std::string name) { mark_ = std::move(name); }

  void change_stage(bool leaves, std::string_view name) {
    if (const auto latest = latest_stage(); leaves && latest != stages_.rend()) stages_.erase(std::next(latest).base());
    if (!name.empty()) stages_.emplace_back(std::this_thread::get_id(), name);
  }

  /// Returns the calling thread's phase, to which time is charged from now on.
  int enter(double seconds, const Usage& live) {
    const auto latest = latest_stage();
    const std::string_view stage = latest == stages_.rend() ? std::string_view() : latest->second;
    if (current_ < 0 || stage != current_stage_ || mark_ != current_mark_) {
      charge(seconds);
      current_stage_ = stage;
      current_mark_ = mark_;
      current_ = find(phases_.size() < most ? mark_ : "later phases", stage);
      ++phases_[current_].visits;
      visits_.push_back({current_, seconds});
      if (visits_.size() > most_visits_) visits_.pop_front();
    }
    Phase& phase = phases_[current_];
    if (live.total > phase.peak.total) phase.peak = live;
    phase.last = live.total;
    return current_;
  }

  /// The phases up to `seconds`, in the order of their first visits.
  [[nodiscard]] const std::vector<Phase>& until(double seconds) {
    charge(seconds);
    return phases_;
  }

 private:
  using OpenStages = std::vector<std::pair<std::thread::id, std::string_view>>;

  OpenStages::reverse_iterator latest_stage() {
    return std::find_if(stages_.rbegin(), stages_.rend(),
                        [thread = std::this_thread::get_id()](const auto& open) { return open.first == thread; });
  }

  void charge(double seconds) {
    if (current_ >= 0) phases_[current_].seconds += seconds - since_;
    since_ = seconds;
  }

  int find(const std::string& mark, std::string_view stage) {
    const auto name_under = [&](const std::string& outer) {
      if (stage.empty()) return outer.empty() ? std::string("program") : outer;
      return outer + (outer.empty() ? "" : ": ") + std::string(stage);
    };
    auto found = positions_.find(name_under(mark_));
    if (found == positions_.end()) found = positions_.emplace(name_under(mark), static_cast<int>(phases_.size())).first;
    if (found->second == std::ssize(phases_)) phases_.emplace_back().name = found->first;
    return found->second;
  }

  std::size_t most_visits_;
  std::deque<Visit> visits_;
  std::string mark_;
  OpenStages stages_;
  std::vector<Phase> phases_;
  std::map<std::string, int> positions_;
  int current_ = -1;
  std::string current_mark_;
  std::string_view current_stage_;
  double since_ = 0;
};

}  // namespace slimgrad::detail::profile
