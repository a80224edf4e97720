#pragma once

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/platform/file.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"
#include "slimgrad/detail/storage/device_info.hpp"
#include "slimgrad/detail/storage/offload_store.hpp"
#include "slimgrad/detail/storage/residence.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail {

/// Writes values one after another into a file, and reads them back, on a thread of its own. It keeps them out of
/// the page cache, which would count against a container's memory.
template <Device D>
class FileStore final : public OffloadStore {
 public:
  /// A GPU's values are staged through buffers from `host`.
  FileStore(std::string folder, std::unique_ptr<File> file, const DeviceInfo& device, Allocator& host)
      : folder_(std::move(folder)), file_(std::move(file)), device_(device), host_(host) {
    try {
      worker_ = std::thread([this] { work(); });
    } catch (const std::system_error& error) {
      fail<FileError>("Disk: cannot start the thread that writes to '", folder_, "': ", error.code().message(),
                      "; raise the limit on threads, or use another save policy");
    }
  }

  ~FileStore() override {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    worker_.join();
  }

  void put(int id, const Buffer& value) override {
    const std::size_t bytes = value.bytes();
    if (value.home() == Home::Device && !staging_) staging_.emplace(host_, "file", StagedCopy::most_elements);
    reserve(id, bytes, value.purpose());
    submit(id, {true, value.byte(0), bytes, entries_[id].offset});
  }

  void get(int id, void* data, std::size_t bytes) override {
    submit(id, {false, static_cast<char*>(data), bytes, entries_[id].offset});
  }

  void wait(int id) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ > entries_[id].job || error_; });
    rethrow();
  }

  void reserve(int id, std::size_t bytes, const Purpose& purpose) override {
    counted_.emplace_back(disk_allocator(), bytes, purpose);
    while (entries_.size() <= id) entries_.push_back({});
    entries_[id] = {size_, bytes};
    size_ += bytes;
  }

  /// The caller writes to the page cache, and the I/O thread empties that.
  void put_slab(int id, std::size_t offset, void* data, std::size_t bytes) override {
    move_through_host(device_, false, static_cast<char*>(data), static_cast<Index>(bytes), 1,
                      [&](Index first, Index count, char* host) {
                        check("write", file_->write(entries_[id].offset + offset + first, count, host));
                      });
    std::unique_lock lock(mutex_);
    unwritten_ += bytes;
    if (unwritten_ < batch_bytes) return;
    changed_.notify_all();
    changed_.wait(lock, [&] { return unwritten_ < 4 * batch_bytes || error_; });
    rethrow();
  }

  void get_slab(int id, std::size_t offset, void* data, std::size_t bytes) override {
    const Entry& entry = entries_[id];
    const std::size_t end = std::min(entry.bytes, offset + bytes + batch_bytes);
    const std::size_t asked = offset == 0 ? 0 : std::min(end, offset + batch_bytes);
    file_->read_ahead(entry.offset + asked, end - asked);
    move_through_host(device_, true, static_cast<char*>(data), static_cast<Index>(bytes), 1,
                      [&](Index first, Index count, char* host) { read(entry.offset + offset + first, count, host); });
  }

 private:
  static constexpr std::size_t batch_bytes = std::size_t{8} << 20;  // Written back, or read ahead, at a time.

  struct Job {
    bool writes;
    char* data;
    std::size_t bytes;
    std::size_t offset;
  };

  struct Entry {
    std::size_t offset = 0;
    std::size_t bytes = 0;
    int job = 0;
  };

  void rethrow() const {
    if (!error_) return;
    try {
      std::rethrow_exception(error_);
    } catch (FileError& error) {
      fail<FileError>(error.what(), "; this step has ", Bytes{size_}, " to store so far");
    }
  }

  void submit(int id, const Job& job) {
    {
      const std::lock_guard lock(mutex_);
      entries_[id].job = jobs_.size();
      jobs_.push_back(job);
    }
    changed_.notify_all();
  }

  /// The I/O thread's loop. It stops for good at the first failure.
  void work() {
    std::unique_lock lock(mutex_);
    while (!error_) {
      changed_.wait(lock, [&] { return closing_ || finished_ < jobs_.size() || unwritten_ >= batch_bytes; });
      if (closing_) return;
      const std::size_t flushed = unwritten_ >= batch_bytes ? unwritten_ : 0;
      const Job job = flushed > 0 ? Job{} : jobs_[finished_];
      lock.unlock();
      std::exception_ptr error;
      try {
        flushed > 0 ? evict() : execute(job);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      error_ = error;
      unwritten_ -= flushed;
      finished_ += error || flushed > 0 ? 0 : 1;
      changed_.notify_all();
    }
  }

  void evict() const {
    check("write", file_->write_back());
    file_->drop_cached(0, 0);
  }

  void read(std::size_t offset, std::size_t bytes, char* to) const {
    check("read back", file_->read(offset, bytes, to));
    // The cache drops only whole pages, which may be huge ones that began before this range.
    const std::size_t start = offset - offset % (std::size_t{2} << 20);
    if (offset + bytes - start >= std::size_t{2} << 20) file_->drop_cached(start, offset + bytes - start);
  }

  void execute(const Job& job) {
    const auto read = [&](std::size_t at, std::size_t bytes, char* to) { this->read(job.offset + at, bytes, to); };
    const auto write = [&](std::size_t at, std::size_t bytes, const char* from) {
      check("write", file_->write(job.offset + at, bytes, from));
      written_ += bytes;
      if (written_ < batch_bytes) return;
      written_ = 0;
      evict();
    };
    if constexpr (std::same_as<D, Cpu>) {
      for (std::size_t at = 0; at < job.bytes; at += batch_bytes) {
        const std::size_t bytes = std::min(batch_bytes, job.bytes - at);
        job.writes ? write(at, bytes, job.data + at) : read(at, bytes, job.data + at);
      }
    } else if (staging_) {
      const auto download = [&](std::size_t at, std::size_t bytes, char* to) {
        device_.download(job.data + at, to, bytes);
      };
      const auto upload = [&](std::size_t at, std::size_t bytes, const char* from) {
        device_.upload(from, job.data + at, bytes);
      };
      const Encoding* const raw = &encoding_of(Type::Byte);
      if (job.writes) return staging_->copy({raw, Shape(job.bytes), download}, Type::Byte, std::nullopt, write);
      staging_->copy({raw, Shape(job.bytes), read}, Type::Byte, std::nullopt, upload);
    }
  }

  void check(std::string_view doing, std::error_code error) const {
    if (error) fail<FileError>("Disk: cannot ", doing, " a saved value in '", folder_, "': ", error.message());
  }

  std::string folder_;
  std::unique_ptr<File> file_;
  const DeviceInfo& device_;
  Allocator& host_;
  std::optional<StagedCopy> staging_;
  List<Entry> entries_;
  std::vector<Buffer> counted_;
  std::size_t size_ = 0;
  std::size_t written_ = 0;  // By the I/O thread, since it last emptied the cache.

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  List<Job> jobs_;
  int finished_ = 0;
  std::size_t unwritten_ = 0;  // The bytes of slabs that may still be only in the cache.
  std::exception_ptr error_;
  bool closing_ = false;
  std::thread worker_;
};

}  // namespace slimgrad::detail
