#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/io/entry_points.hpp"
#include "slimgrad/detail/platform/file.hpp"
#include "slimgrad/detail/storage/backing_file.hpp"

namespace slimgrad::detail::io {

/// The files that are open among a model's shards, which may be more than a process can have open at once.
struct OpenFiles {
  static constexpr std::size_t most = 32;

  std::mutex mutex;
  std::vector<std::pair<FileIdentity, std::shared_ptr<const File>>> files;  // The one opened last is last.
};

/// A user's file, whose errors name it. While it stays open, it does not matter if its name goes to another file.
class InputFile final : public BackingFile {
 public:
  explicit InputFile(const Path& path, std::shared_ptr<OpenFiles> open = std::make_shared<OpenFiles>())
      : name_(path.string()), open_(std::move(open)) {
    std::error_code ignored;
    path_ = std::filesystem::absolute(path, ignored);
    const std::lock_guard lock(open_->mutex);
    identity_ = reopen();
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Path& absolute_path() const { return path_; }
  [[nodiscard]] const FileIdentity& identity() const { return identity_; }
  [[nodiscard]] std::uint64_t size() const { return identity_.size; }

  void read(std::uint64_t offset, const Runs& runs, char* to, Index to_pitch) const override {
    const std::shared_ptr<const File> file = opened();
    for (Index i = 0; i < runs.count; ++i) {
      const std::error_code error = file->read(offset + i * runs.pitch, runs.length, to + i * to_pitch);
      if (error == File::ended()) refuse("became shorter while it was being read");
      if (error) refuse("cannot be read: ", error.message());
    }
  }

  void read(std::uint64_t offset, std::size_t bytes, char* to) const {
    read(offset, {.length = static_cast<Index>(bytes)}, to, 0);
  }

  void read_ahead(std::uint64_t offset, std::size_t bytes) const noexcept override {
    try {
      opened()->read_ahead(offset, bytes);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the read itself will report it
    }
  }

  void check() const override {
    const std::optional<FileIdentity> now = opened()->identity();
    if (now == identity_) return;
    refuse(now && now->size < size() ? "became shorter" : "changed",
           " while it was being read; weights that stay in a file need it as it was, so load them again");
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
  [[nodiscard]] std::shared_ptr<const File> opened() const {
    const std::lock_guard lock(open_->mutex);
    for (const auto& [identity, file] : open_->files) {
      if (identity == identity_) return file;
    }
    if (reopen() != identity_) refuse("changed while it was being read");
    return open_->files.back().second;
  }

  [[nodiscard]] FileIdentity reopen() const {
    if (open_->files.size() == OpenFiles::most) open_->files.erase(open_->files.begin());
    File file = File::for_reading(path_.string());
    if (!file) refuse("cannot be opened: ", last_error().message());
    const std::optional<FileIdentity> identity = file.identity();
    if (!identity) refuse("is not a regular file");
    return open_->files.emplace_back(*identity, std::make_shared<const File>(std::move(file))).first;
  }

  std::string name_;
  Path path_;
  std::shared_ptr<OpenFiles> open_;
  FileIdentity identity_;
};

}  // namespace slimgrad::detail::io
