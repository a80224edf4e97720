#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/platform/posix_files.hpp"
#include "slimgrad/detail/platform/windows_files.hpp"

namespace slimgrad::detail {

/// An open file. Reads and writes go on until all their bytes have moved. After a failure to open, it is false and
/// `last_error()` says why. posix_files.hpp says what the other members do.
class File {
 public:
  /// The error of a read that reached the end of the file.
  static std::error_code ended() { return std::make_error_code(std::errc::no_message); }

  File() = default;
  explicit File(os::Descriptor owned) : descriptor_(owned) {}

  static File for_reading(const std::string& path) { return File(os::open_file(path, Opening::Read)); }
  static File for_writing(const std::string& path) { return File(os::open_file(path, Opening::Write)); }
  static File temporary(const std::string& folder) { return File(os::open_temporary(folder)); }

  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, os::no_file)) {}

  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }

  virtual ~File() { (void)close(); }

  explicit operator bool() const { return descriptor_ != os::no_file; }
  [[nodiscard]] os::Descriptor descriptor() const { return descriptor_; }
  [[nodiscard]] std::optional<FileIdentity> identity() const { return os::identify(descriptor_); }

  [[nodiscard]] std::error_code read(std::uint64_t offset, std::size_t bytes, char* to) const {
    return repeat(bytes, ended(), [&](std::size_t done) { return read_some(offset + done, bytes - done, to + done); });
  }

  [[nodiscard]] std::error_code write(std::uint64_t offset, std::size_t bytes, const char* from) const {
    return repeat(bytes, full(),
                  [&](std::size_t done) { return write_some(offset + done, bytes - done, from + done); });
  }

  /// Unlike `write`, it also works on a pipe.
  [[nodiscard]] std::error_code append(std::size_t bytes, const char* from) const {
    return repeat(bytes, full(),
                  [&](std::size_t done) { return os::write_on(descriptor_, bytes - done, from + done); });
  }

  [[nodiscard]] std::error_code flush() const { return outcome(os::flush(descriptor_)); }
  [[nodiscard]] std::error_code write_back() const { return outcome(os::write_back(descriptor_)); }
  [[nodiscard]] std::error_code extend(std::uint64_t size, std::uint64_t more) const {
    return os::extend(descriptor_, size, more);
  }
  [[nodiscard]] std::error_code claim(std::uint64_t offset, std::uint64_t bytes) const {
    return os::claim(descriptor_, offset, bytes);
  }
  [[nodiscard]] bool discard(std::uint64_t offset, std::uint64_t bytes) const {
    return os::discard(descriptor_, offset, bytes);
  }
  void read_ahead(std::uint64_t offset, std::uint64_t bytes) const { os::read_ahead(descriptor_, offset, bytes); }
  void drop_cached(std::uint64_t offset, std::uint64_t bytes) const { os::drop_cached(descriptor_, offset, bytes); }

  /// Some file systems report a failed write only here.
  [[nodiscard]] std::error_code close() {
    return outcome(!*this || os::close_file(std::exchange(descriptor_, os::no_file)));
  }

 protected:
  // Tests make these fail.
  virtual std::ptrdiff_t read_some(std::uint64_t offset, std::size_t bytes, char* to) const {
    return os::read_at(descriptor_, offset, bytes, to);
  }

  virtual std::ptrdiff_t write_some(std::uint64_t offset, std::size_t bytes, const char* from) const {
    return os::write_at(descriptor_, offset, bytes, from);
  }

 private:
  static std::error_code full() { return std::make_error_code(std::errc::no_space_on_device); }
  static std::error_code outcome(bool succeeded) { return succeeded ? std::error_code() : last_error(); }

  static std::error_code repeat(std::size_t bytes, std::error_code if_stuck,
                                FunctionRef<std::ptrdiff_t(std::size_t)> move) {
    for (std::size_t done = 0; done < bytes;) {
      const std::ptrdiff_t count = move(done);
      if (count == 0) return if_stuck;
      if (count < 0 && last_error() != std::errc::interrupted) return last_error();
      done += count > 0 ? count : 0;
    }
    return {};
  }

  os::Descriptor descriptor_ = os::no_file;
};

}  // namespace slimgrad::detail
