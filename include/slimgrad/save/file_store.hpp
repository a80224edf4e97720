#pragma once

#include <algorithm>
#include <cerrno>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "slimgrad/core/errors.hpp"
#include "slimgrad/core/list.hpp"
#include "slimgrad/memory/device_info.hpp"
#include "slimgrad/schedule/store.hpp"

namespace slimgrad::detail {

/// Writes values one after another into a file, and reads them back, on a thread of its own.
template <std::constructible_from<std::string> File>
class FileStore final : public Store {
 public:
  FileStore(const std::string& folder, const DeviceInfo& device)
      : folder_(folder), file_(folder), device_(device), worker_([this] { work(); }) {}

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
    counted_.emplace_back(disk_allocator(), bytes, value.purpose());
    while (entries_.size() <= id) entries_.push_back({});
    entries_[id].offset = size_;
    size_ += static_cast<Index>(bytes);
    submit(id, {value.byte(0), nullptr, bytes, entries_[id].offset});
  }

  void get(int id, void* data, std::size_t bytes) override {
    submit(id, {nullptr, static_cast<char*>(data), bytes, entries_[id].offset});
  }

  void wait(int id) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ > entries_[id].job || error_ != 0; });
    if (error_ == 0) return;
    if (device_error_) std::rethrow_exception(device_error_);
    const bool writing = jobs_[finished_].from != nullptr;
    fail<FileError>("Disk: cannot ", writing ? "write" : "read back", " a saved value in '", folder_,
                    "': ", std::generic_category().message(error_), "; this step has ",
                    Bytes{static_cast<std::size_t>(size_)}, " to store so far");
  }

 private:
  struct Job {
    const char* from;
    char* to;
    std::size_t bytes;
    Index offset;
  };

  struct Entry {
    Index offset = 0;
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

  /// It stops for good at the first failure.
  void work() {
    std::unique_lock lock(mutex_);
    while (error_ == 0) {
      changed_.wait(lock, [&] { return closing_ || finished_ < jobs_.size(); });
      if (closing_) return;
      const Job job = jobs_[finished_];
      lock.unlock();
      const int error = device_.is_host ? transfer(job) : transfer_in_pieces(job);
      lock.lock();
      error_ = error;
      finished_ += error == 0 ? 1 : 0;
      changed_.notify_all();
    }
  }

  /// For memory that the file cannot reach.
  int transfer_in_pieces(const Job& job) try {
    constexpr std::size_t most = std::size_t{2} << 20;
    staging_.resize(std::max(staging_.size(), std::min(job.bytes, most)));
    char* const staged = staging_.data();
    for (std::size_t done = 0; done < job.bytes; done += most) {
      const std::size_t piece = std::min(most, job.bytes - done);
      if (job.from) device_.download(job.from + done, staged, piece);
      const int error = transfer({job.from ? staged : nullptr, staged, piece, job.offset + static_cast<Index>(done)});
      if (error != 0) return error;
      if (job.to) device_.upload(staged, job.to + done, piece);
    }
    return 0;
  } catch (...) {
    device_error_ = std::current_exception();
    return EIO;
  }

  /// 0, or the errno of the failure.
  int transfer(const Job& job) {
    for (std::size_t done = 0; done < job.bytes;) {
      const Index offset = job.offset + static_cast<Index>(done);
      const Index moved = job.from ? file_.write(job.from + done, job.bytes - done, offset)
                                   : file_.read(job.to + done, job.bytes - done, offset);
      if (moved == 0) return job.from ? ENOSPC : EIO;
      if (moved < 0 && errno != EINTR) return errno;
      done += moved > 0 ? moved : 0;
    }
    return 0;
  }

  std::string folder_;
  File file_;
  const DeviceInfo& device_;
  std::vector<char> staging_;
  std::exception_ptr device_error_;  // Set before `error_`.
  List<Entry> entries_;
  std::vector<Buffer> counted_;
  Index size_ = 0;

  std::mutex mutex_;  // For all that follows.
  std::condition_variable changed_;
  List<Job> jobs_;
  int finished_ = 0;
  int error_ = 0;
  bool closing_ = false;
  std::thread worker_;
};

}  // namespace slimgrad::detail
