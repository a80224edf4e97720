#pragma once

#include <cstdint>
#include <mutex>

#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail {

/// A parameter's position in the order of construction, which is the only way to identify it in another process.
class ParameterId {
 public:
  struct Place {
    std::int64_t older = 0;
    std::int64_t newer = 0;
  };

  ParameterId() {
    const std::lock_guard lock(all_.mutex);
    ordinal_ = all_.count++;
    older_ = all_.newest;
    if (older_ != nullptr) older_->newer_ = this;
    all_.newest = this;
  }

  ParameterId(const ParameterId&) = delete;
  ParameterId& operator=(const ParameterId&) = delete;

  ~ParameterId() {
    const std::lock_guard lock(all_.mutex);
    if (older_ != nullptr) older_->newer_ = newer_;
    (newer_ != nullptr ? newer_->older_ : all_.newest) = older_;
  }

  /// Its position among all the parameters that this process has ever made.
  [[nodiscard]] std::int64_t ordinal() const { return ordinal_; }

  /// How many of the parameters that are alive are older, and how many newer.
  [[nodiscard]] Place place() const {
    const std::lock_guard lock(all_.mutex);
    Place counted;
    for (const ParameterId* other = older_; other != nullptr; other = other->older_) ++counted.older;
    for (const ParameterId* other = newer_; other != nullptr; other = other->newer_) ++counted.newer;
    return counted;
  }

 private:
  struct All {
    std::mutex& mutex = new_global_mutex();
    std::int64_t count = 0;
    ParameterId* newest = nullptr;
  };

  All& all_ = process_wide<"parameter ids", All>();
  std::int64_t ordinal_;
  ParameterId* older_;
  ParameterId* newer_ = nullptr;
};

}  // namespace slimgrad::detail
