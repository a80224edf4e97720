#pragma once

// Tells memory profiles what the library is doing. Without a profile, each of these classes only reads a flag.

#include <chrono>
#include <string_view>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/storage/allocator.hpp"

namespace slimgrad::detail {

/// Names the thread's work for a scope: forward, backward, and so on.
class Stage {
 public:
  Stage(Allocator& allocator, std::string_view name) : allocator_(allocator) { change(name); }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { change({}); }

  void change(std::string_view name) noexcept {
    if (open_ || allocator_.is_watched()) tell(name);
  }

 private:
  [[gnu::cold, gnu::noinline]] void tell(std::string_view name) noexcept {
    allocator_.tell_observers([&](Observer& observer) { observer.on_stage(open_, name); });
    open_ = !name.empty();
  }

  Allocator& allocator_;
  bool open_ = false;
};

/// Times one op, and collects its buffers.
class OpNote {
 public:
  explicit OpNote(Allocator& allocator)
      : allocator_(allocator), start_(allocator.is_watched() ? std::chrono::steady_clock::now() : Instant()) {}

  /// Whether a profile is attached. If not, the caller can skip the other calls.
  explicit operator bool() const { return start_ != Instant(); }

  void reads(const void* data, Category category) { add(inputs_, {data, category}); }
  void writes(const void* data, Category category) { add(outputs_, {data, category}); }

  [[gnu::cold]] void finish(std::string_view name) {
    const FinishedOp op{name, start_, {inputs_.begin(), inputs_.end()}, {outputs_.begin(), outputs_.end()}};
    allocator_.tell_observers([&](Observer& observer) { observer.on_op(op); });
  }

 private:
  /// Several views of one buffer are listed once, unless the list is too long to search.
  [[gnu::cold, gnu::noinline]] static void add(List<Use>& uses, Use use) {
    for (int i = 0; i < uses.size() && i < 64; ++i) {
      if (uses[i].data == use.data && uses[i].category == use.category) return;
    }
    if (use.data != nullptr) uses.push_back(use);
  }

  Allocator& allocator_;
  Instant start_;
  List<Use> inputs_;
  List<Use> outputs_;
};

}  // namespace slimgrad::detail
