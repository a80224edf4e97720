#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "slimgrad/detail/profile/recording.hpp"

namespace slimgrad::detail::profile {

/// The samples of a whole run, in bounded memory. Once there are too many, each stretch of time keeps only its highest
/// and its last.
template <OnDemand = OnDemand{}>
class Timeline {
 public:
  static constexpr std::size_t most_stretches = 2048;

  void add(const Sample& sample) {
    place({sample, sample});
    if (stretches_.size() <= most_stretches) return;
    width_ = sample.event.seconds / (most_stretches / 2.0);
    std::vector<Stretch> finer;
    finer.swap(stretches_);
    for (const Stretch& stretch : finer) place(stretch);
  }

  [[nodiscard]] std::vector<Sample> samples() const {
    std::vector<Sample> all;
    for (const Stretch& stretch : stretches_) {
      if (stretch.highest.live.total > stretch.last.live.total) all.push_back(stretch.highest);
      all.push_back(stretch.last);
    }
    return all;
  }

 private:
  struct Stretch {
    Sample highest;
    Sample last;
  };

  void place(const Stretch& next) {
    const auto position = [this](const Stretch& stretch) { return std::floor(stretch.last.event.seconds / width_); };
    if (width_ == 0 || stretches_.empty() || position(next) != position(stretches_.back())) {
      return stretches_.push_back(next);
    }
    Stretch& current = stretches_.back();
    if (next.highest.live.total > current.highest.live.total) current.highest = next.highest;
    current.last = next.last;
  }

  std::vector<Stretch> stretches_;
  double width_ = 0;
};

}  // namespace slimgrad::detail::profile
