#pragma once

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <string>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>
#include <utility>

#include "slimgrad/core/errors.hpp"

namespace slimgrad::detail::io {

using Path = std::filesystem::path;

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  explicit operator bool() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// It is read rather than mapped, so that it adds nothing to the resident set and cannot fault if it shrinks.
class InputFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit InputFile(const Path& path) : name_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status{};
    if (!file_ || fstat(file_.get(), &status) != 0)
      refuse("cannot be opened: ", std::generic_category().message(errno));
    if (!S_ISREG(status.st_mode)) refuse("is not a regular file");
    size_ = status.st_size;
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, std::size_t bytes, char* to) const {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count = pread(file_.get(), to + done, bytes - done, static_cast<off_t>(offset + done));
      if (count == 0) refuse("became shorter while it was being read");
      if (count < 0 && errno != EINTR) refuse("cannot be read: ", std::generic_category().message(errno));
      done += count > 0 ? count : 0;
    }
  }

  [[nodiscard]] std::string text(std::uint64_t offset, std::size_t bytes) const {
    std::string result(bytes, '\0');
    read(offset, bytes, result.data());
    return result;
  }

  template <Printable... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<FileError>("'", name_, "' ", parts...);
  }

 private:
  std::string name_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Takes the place of `path` only when it is whole and on the disk. Until then it has no name, if the file system
/// allows that, so even a kill leaves nothing behind.
class Replacement {
 public:
  explicit Replacement(Path path)
      : path_(std::move(path)), folder_(path_.has_parent_path() ? path_.parent_path() : ".") {
    struct stat old{};
    const bool exists = stat(path_.c_str(), &old) == 0;
    if (!path_.has_filename() || (exists && !S_ISREG(old.st_mode))) {
      fail<FileError>("cannot write '", path_.string(), "': it is a folder or a device, but must name a file");
    }
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0)
      file_ = Descriptor(open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
#endif
    if (!file_) {
      take_name([&](const char* name) {
        file_ = Descriptor(open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
        return static_cast<bool>(file_);
      });
    }
    if (exists) fchmod(file_.get(), old.st_mode & 0777);
  }

  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  void append(const char* data, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count = write(file_.get(), data + done, bytes - done);
      require(count >= 0 || errno == EINTR);
      done += count > 0 ? count : 0;
    }
  }

  void commit() {
    require(fsync(file_.get()) == 0);
    if (temporary_.empty()) {
      const std::string self = "/proc/self/fd/" + std::to_string(file_.get());
      take_name(
          [&](const char* name) { return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
    }
    require(std::rename(temporary_.c_str(), path_.c_str()) == 0);
    temporary_.clear();
    // So that the new name outlasts a loss of power. Some file systems cannot, and the file is whole either way.
    if (const Descriptor folder(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)); folder) fsync(folder.get());
  }

 private:
  template <std::predicate<const char*> Create>
  void take_name(Create create) {
    static std::atomic<unsigned> count{0};
    while (temporary_.empty()) {
      Path name = folder_ / (".slimgrad-" + std::to_string(getpid()) + "-" + std::to_string(++count));
      const bool created = create(name.c_str());
      require(created || errno == EEXIST);
      if (created) temporary_ = std::move(name);
    }
  }

  void require(bool succeeded) const {
    if (succeeded) return;
    const std::string cause = std::generic_category().message(errno);
    fail<FileError>("cannot write '", path_.string(), "': ", cause, "; any earlier file of that name is unchanged");
  }

  Path path_;
  Path folder_;
  Path temporary_;
  Descriptor file_;
};

}  // namespace slimgrad::detail::io
