#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/detail/platform/file.hpp"

namespace slimgrad::detail::io {

/// The one file that is open among several, which may be more than a process can have open at once.
struct OpenFile {
  File file;
  File::Identity identity;
};

/// A file whose errors name it. It is read rather than mapped, so that it adds nothing to the resident set and cannot
/// fault if it shrinks.
class InputFile {
 public:
  /// Files that share `open` take turns at it.
  explicit InputFile(const Path& path, std::shared_ptr<OpenFile> open = std::make_shared<OpenFile>())
      : name_(path), open_(std::move(open)), identity_(take_turn()) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return identity_.size; }

  void read(std::uint64_t offset, std::size_t bytes, char* to) const {
    if (open_->identity != identity_ && take_turn() != identity_) refuse("changed while it was being read");
    const std::error_code error = open_->file.read(offset, bytes, to);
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
  [[nodiscard]] File::Identity take_turn() const {
    *open_ = {};
    open_->file = File::for_reading(name_);
    if (!open_->file) refuse("cannot be opened: ", last_error().message());
    const std::optional<File::Identity> identity = open_->file.identity();
    if (!identity) refuse("is not a regular file");
    return open_->identity = *identity;
  }

  std::string name_;
  std::shared_ptr<OpenFile> open_;
  File::Identity identity_;
};

}  // namespace slimgrad::detail::io
