#pragma once

#include <cstdint>
#include <mutex>

namespace slimgrad::detail {

/// A parameter's place in the order of construction, which is all that tells it from others in another process.
class Birth {
 public:
  struct Place {
    std::int64_t older = 0;
    std::int64_t newer = 0;
  };

  Birth() {
    const std::lock_guard lock(mutex);
    ordinal_ = count++;
    older_ = newest;
    if (older_ != nullptr) older_->newer_ = this;
    newest = this;
  }

  Birth(const Birth&) = delete;
  Birth& operator=(const Birth&) = delete;

  ~Birth() {
    const std::lock_guard lock(mutex);
    if (older_ != nullptr) older_->newer_ = newer_;
    (newer_ != nullptr ? newer_->older_ : newest) = older_;
  }

  /// Among all that there have been.
  [[nodiscard]] std::int64_t ordinal() const { return ordinal_; }

  /// Among those that there are.
  [[nodiscard]] Place place() const {
    const std::lock_guard lock(mutex);
    Place counted;
    for (const Birth* other = older_; other != nullptr; other = other->older_) ++counted.older;
    for (const Birth* other = newer_; other != nullptr; other = other->newer_) ++counted.newer;
    return counted;
  }

 private:
  static inline std::mutex mutex;
  static inline std::int64_t count = 0;
  static inline Birth* newest = nullptr;

  std::int64_t ordinal_;
  Birth* older_;
  Birth* newer_ = nullptr;
};

}  // namespace slimgrad::detail
