#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <system_error>
#include <utility>

#include "slimgrad/detail/platform/file.hpp"
#include "slimgrad/detail/platform/identity.hpp"
#include "slimgrad/detail/storage/buffer.hpp"

namespace slimgrad::detail {

/// Where offloaded weights and optimizer state live. It has no name, so it goes however the process ends.
class WorkingFile final : public BackingFile, public std::enable_shared_from_this<WorkingFile> {
 public:
  explicit WorkingFile(std::string folder) : folder_(std::move(folder)), file_(File::temporary(folder_)) {
    if (file_) return;
    fail<FileError>("offload: cannot make a file in '", folder_, "': ", last_error().message(),
                    "; it must be a folder that exists and can be written to");
  }

  /// Takes room on the disk now, so that the next `bytes` can be allocated and written.
  void reserve(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    extend(bytes);
  }

  /// The buffer starts as zeros. It takes room that has been reserved, or else a gap, or else more room.
  Buffer allocate(std::size_t bytes, const Purpose& purpose) {
    return {shared_from_this(), take(bytes), bytes, purpose};
  }

  void read(std::uint64_t offset, const Runs& runs, char* to, Index to_pitch) const override {
    for (Index i = 0; i < runs.count; ++i)
      require("read", file_.read(offset + i * runs.pitch, runs.length, to + i * to_pitch));
  }

  void read_ahead(std::uint64_t offset, std::size_t bytes) const noexcept override { file_.read_ahead(offset, bytes); }

  void check() const override {
    if (this_process() == owner_) return;
    fail<FileError>("offload: the working file in '", folder_,
                    "' belongs to the process that this one was forked from; ",
                    "offload and load the model after the fork");
  }

  [[nodiscard]] bool is_writable() const override { return true; }

  void write(std::uint64_t offset, std::size_t bytes, const char* from) const override {
    check();
    require("write", file_.write(offset, bytes, from));
  }

  void release(std::uint64_t offset, std::size_t bytes) const noexcept override {
    if (this_process() != owner_ || bytes == 0) return;
    const std::lock_guard lock(mutex_);
    std::uint64_t end = offset + bytes;
    if (const auto after = gaps_.extract(end)) end = after.mapped();
    if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin() && std::prev(next)->second == offset)
      offset = gaps_.extract(std::prev(next)).key();
    try {
      if (file_.discard(offset, end - offset)) gaps_[offset] = end;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the range is only not used again
    }
  }

 private:
  std::uint64_t take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    check();
    for (auto gap = gaps_.begin(); used_ + bytes > size_ && gap != gaps_.end(); ++gap) {
      const auto [offset, end] = *gap;
      if (end - offset < bytes || file_.claim(offset, bytes)) continue;
      auto rest = gaps_.extract(gap);
      rest.key() += bytes;
      if (rest.key() < end) gaps_.insert(std::move(rest));
      return offset;
    }
    extend(bytes);
    return std::exchange(used_, used_ + bytes);
  }

  void extend(std::size_t bytes) {
    check();
    if (used_ + bytes <= size_) return;
    if (const std::error_code error = file_.extend(size_, used_ + bytes - size_)) {
      fail<FileError>("offload: there is no room for ", Bytes{bytes}, " more in '", folder_, "': ", error.message(),
                      "; free some, or choose another folder");
    }
    size_ = used_ + bytes;
  }

  void require(std::string_view doing, std::error_code error) const {
    if (error) fail<FileError>("offload: cannot ", doing, " the working file in '", folder_, "': ", error.message());
  }

  std::string folder_;
  File file_;
  int owner_ = this_process();
  mutable std::mutex mutex_;                             // Guards the members below.
  mutable std::map<std::uint64_t, std::uint64_t> gaps_;  // The start and the end of each, which are zeros.
  std::uint64_t used_ = 0;
  std::uint64_t size_ = 0;
};

}  // namespace slimgrad::detail
