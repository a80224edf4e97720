#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/detail/platform/file.hpp"

namespace slimgrad::detail::io {

/// A file whose errors name it. It is read rather than mapped, so that it adds nothing to the resident set and cannot
/// fault if it shrinks.
class InputFile {
 public:
  explicit InputFile(const Path& path) : name_(path), file_(File::for_reading(name_)) {
    if (!file_) refuse("cannot be opened: ", last_error().message());
    const std::optional<std::uint64_t> size = file_.size();
    if (!size) refuse("is not a regular file");
    size_ = *size;
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, std::size_t bytes, char* to) const {
    const std::error_code error = file_.read(offset, bytes, to);
    if (error == File::ended()) refuse("became shorter while it was being read");
    if (error) refuse("cannot be read: ", error.message());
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
  File file_;
  std::uint64_t size_ = 0;
};

}  // namespace slimgrad::detail::io
