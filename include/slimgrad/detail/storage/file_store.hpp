#pragma once

#include <condition_variable>
#include <cstdlib>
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
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail {

/// Counts the bytes that are offloaded to files. Its blocks are placeholders that hold no data.
inline Allocator& disk_allocator() {
  return process_wide<"disk allocator", Allocator>([] {
    return new Allocator({"the disk", Home::File, no_limit, no_limit, [](std::size_t) { return std::malloc(1); },
                          [](void* token, std::size_t) noexcept { std::free(token); }});
  });
}

/// Writes values one after another into a file, and reads them back, on a thread of its own.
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
    counted_.emplace_back(disk_allocator(), bytes, value.purpose());
    while (entries_.size() <= id) entries_.push_back({});
    entries_[id].offset = size_;
    size_ += bytes;
    submit(id, {true, value.byte(0), bytes, entries_[id].offset});
  }

  void get(int id, void* data, std::size_t bytes) override {
    submit(id, {false, static_cast<char*>(data), bytes, entries_[id].offset});
  }

  void wait(int id) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ > entries_[id].job || error_; });
    if (!error_) return;
    try {
      std::rethrow_exception(error_);
    } catch (FileError& error) {
      fail<FileError>(error.what(), "; this step has ", Bytes{size_}, " to store so far");
    }
  }

 private:
  struct Job {
    bool writes;
    char* data;
    std::size_t bytes;
    std::size_t offset;
  };

  struct Entry {
    std::size_t offset = 0;
    int job = 0;
  };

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
      changed_.wait(lock, [&] { return closing_ || finished_ < jobs_.size(); });
      if (closing_) return;
      const Job job = jobs_[finished_];
      lock.unlock();
      std::exception_ptr error;
      try {
        execute(job);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      error_ = error;
      finished_ += error ? 0 : 1;
      changed_.notify_all();
    }
  }

  void execute(const Job& job) const {
    const auto read = [&](std::size_t at, std::size_t bytes, char* to) {
      check("read back", file_->read(job.offset + at, bytes, to));
    };
    const auto write = [&](std::size_t at, std::size_t bytes, const char* from) {
      check("write", file_->write(job.offset + at, bytes, from));
    };
    if constexpr (std::same_as<D, Cpu>) {
      job.writes ? write(0, job.bytes, job.data) : read(0, job.bytes, job.data);
    } else if (staging_) {
      const auto download = [&](std::size_t at, std::size_t bytes, char* to) {
        device_.download(job.data + at, to, bytes);
      };
      const auto upload = [&](std::size_t at, std::size_t bytes, const char* from) {
        device_.upload(from, job.data + at, bytes);
      };
      const Encoding* const raw = &encoding_of(Type::Byte);
      if (job.writes) return staging_->copy({raw, Shape(job.bytes), download}, Type::Byte, write);
      staging_->copy({raw, Shape(job.bytes), read}, Type::Byte, upload);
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

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  List<Job> jobs_;
  int finished_ = 0;
  std::exception_ptr error_;
  bool closing_ = false;
  std::thread worker_;
};

}  // namespace slimgrad::detail
