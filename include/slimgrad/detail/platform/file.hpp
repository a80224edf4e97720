#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fcntl.h>
#include <optional>
#include <string>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <system_error>
#include <unistd.h>
#include <utility>

#include "slimgrad/detail/core/function_ref.hpp"

namespace slimgrad::detail {

inline std::error_code last_error() { return {errno, std::generic_category()}; }

/// The room that is left on a folder's disk, if the system says.
inline std::optional<std::uint64_t> free_disk_bytes(const std::string& folder) {
  struct statvfs status{};
  if (statvfs(folder.c_str(), &status) != 0 || status.f_blocks == 0) return std::nullopt;
  return std::uint64_t{status.f_bavail} * status.f_frsize;
}

/// An open file. Reads and writes go on until all their bytes have moved. After a failure to open, it is false and
/// `last_error()` says why.
class File {
 public:
  /// The error of a read that reached the end of the file.
  static std::error_code ended() { return std::make_error_code(std::errc::no_message_available); }

  File() = default;

  File(const std::string& path, int flags, mode_t mode = 0666)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, mode)) {}

  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  static File for_reading(const std::string& path) { return {path, O_RDONLY | O_NONBLOCK}; }
  static File for_writing(const std::string& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC}; }

  /// A file in `folder` that has no name, if its file system can make one.
  static File unnamed([[maybe_unused]] const std::string& folder, [[maybe_unused]] int flags,
                      [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
    return {folder, O_TMPFILE | flags, mode};
#else
    return {};
#endif
  }

  /// A private file, which the system removes when it is closed, however the process ends.
  static File temporary(const std::string& folder) {
    File file = unnamed(folder, O_RDWR | O_EXCL, 0600);
    if (file) return file;
    std::string name = folder + "/.slimgrad-XXXXXX";  // The file has this name only for a moment.
    errno = ENOENT;
    if (!folder.empty()) file.descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (file) unlink(name.c_str());
    return file;
  }

  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }

  virtual ~File() { (void)close(); }

  explicit operator bool() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// What tells a file from another, and from itself after a change.
  struct Identity {
    std::uint64_t size = 0;
    std::uint64_t device = 0;
    std::uint64_t number = 0;
    std::uint64_t modified = 0;  // In nanoseconds.
    friend bool operator==(const Identity&, const Identity&) = default;
  };

  /// Nothing for a folder, a pipe or a device.
  [[nodiscard]] std::optional<Identity> identity() const {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
#ifdef __APPLE__
    const timespec time = status.st_mtimespec;
#else
    const timespec time = status.st_mtim;
#endif
    const auto modified = static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
    return Identity{static_cast<std::uint64_t>(status.st_size), static_cast<std::uint64_t>(status.st_dev),
                    status.st_ino, modified};
  }

  [[nodiscard]] std::error_code read(std::uint64_t offset, std::size_t bytes, char* to) const {
    return repeat(bytes, ended(), [&](std::size_t done) { return read_some(offset + done, bytes - done, to + done); });
  }

  [[nodiscard]] std::error_code write(std::uint64_t offset, std::size_t bytes, const char* from) const {
    return repeat(bytes, full(),
                  [&](std::size_t done) { return write_some(offset + done, bytes - done, from + done); });
  }

  /// Unlike `write`, it also works on a pipe.
  [[nodiscard]] std::error_code append(std::size_t bytes, const char* from) const {
    return repeat(bytes, full(), [&](std::size_t done) { return ::write(descriptor_, from + done, bytes - done); });
  }

  /// Returns when what was written is on the disk.
  [[nodiscard]] std::error_code flush() const { return fsync(descriptor_) == 0 ? std::error_code() : last_error(); }

  /// Lengthens a file of `size` bytes by `more` zeros, which take their room on the disk now. A failure changes
  /// nothing.
  [[nodiscard]] std::error_code extend(std::uint64_t size, std::uint64_t more) const {
    rlimit limit{};  // Passing it would raise a signal.
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size + more > limit.rlim_cur)
      return std::make_error_code(std::errc::file_too_large);
    const int error = claim(size, more);
    if (ftruncate(descriptor_, static_cast<off_t>(error == 0 ? size + more : size)) != 0 && error == 0)
      return last_error();
    return {error, std::generic_category()};
  }

  /// Takes room on the disk for a range, and returns errno or 0.
  [[nodiscard]] int claim([[maybe_unused]] std::uint64_t offset, [[maybe_unused]] std::uint64_t bytes) const {
    int error = 0;
#ifdef __linux__
    do {
      error = posix_fallocate(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes));
    } while (error == EINTR);
#endif
    return error;
  }

#ifdef __linux__
  /// Makes a range zeros, and gives its room back to the disk. Returns false if the file system cannot.
  [[nodiscard]] bool discard(std::uint64_t offset, std::uint64_t bytes) const {
    return 0 == fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                          static_cast<off_t>(bytes));
  }

  /// Starts reading a range into the page cache.
  void read_ahead(std::uint64_t offset, std::uint64_t bytes) const {
    if (bytes > 0) advise(offset, bytes, POSIX_FADV_WILLNEED);
    // Linux cuts a request down to the device's limit, which may be this low. Asking for what is there costs little.
    constexpr std::uint64_t most = 128 << 10;
    for (std::uint64_t done = most; done < bytes; done += most)
      advise(offset + done, std::min(most, bytes - done), POSIX_FADV_WILLNEED);
  }

  /// Drops a range from the page cache, but for what has yet to be written. A length of 0 means the rest of the file.
  void drop_cached(std::uint64_t offset, std::uint64_t bytes) const { advise(offset, bytes, POSIX_FADV_DONTNEED); }

  /// Like `flush`, but it does not make the file survive a power loss, and so is quicker.
  [[nodiscard]] std::error_code write_back() const {
    constexpr unsigned all = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    return sync_file_range(descriptor_, 0, 0, all) == 0 ? std::error_code() : flush();
  }
#else
  [[nodiscard]] bool discard(std::uint64_t /*offset*/, std::uint64_t /*bytes*/) const { return false; }
  void read_ahead(std::uint64_t /*offset*/, std::uint64_t /*bytes*/) const {}
  void drop_cached(std::uint64_t /*offset*/, std::uint64_t /*bytes*/) const {}
  [[nodiscard]] std::error_code write_back() const { return flush(); }
#endif

  /// Some file systems report a failed write only here.
  [[nodiscard]] std::error_code close() {
    return !*this || ::close(std::exchange(descriptor_, -1)) == 0 ? std::error_code() : last_error();
  }

 protected:
  // The system calls, which may move fewer bytes than asked, and return -1 with errno set. Tests make them fail.
  virtual ssize_t read_some(std::uint64_t offset, std::size_t bytes, char* to) const {
    return pread(descriptor_, to, bytes, static_cast<off_t>(offset));
  }

  virtual ssize_t write_some(std::uint64_t offset, std::size_t bytes, const char* from) const {
    return pwrite(descriptor_, from, bytes, static_cast<off_t>(offset));
  }

 private:
  void advise([[maybe_unused]] std::uint64_t offset, [[maybe_unused]] std::uint64_t bytes,
              [[maybe_unused]] int advice) const {
#ifdef __linux__
    (void)posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes), advice);
#endif
  }

  static std::error_code full() { return std::make_error_code(std::errc::no_space_on_device); }

  static std::error_code repeat(std::size_t bytes, std::error_code if_stuck, FunctionRef<ssize_t(std::size_t)> move) {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count = move(done);
      if (count == 0) return if_stuck;
      if (count < 0 && errno != EINTR) return last_error();
      done += count > 0 ? count : 0;
    }
    return {};
  }

  int descriptor_ = -1;
};

}  // namespace slimgrad::detail
