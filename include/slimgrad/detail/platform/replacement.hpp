#pragma once

#include <atomic>
#include <concepts>
#include <cstdio>
#include <filesystem>
#include <string>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/platform/file.hpp"

namespace slimgrad::detail {

/// An atomic file write: the new file replaces `path` only when it is complete and on the disk. Until then it has no
/// name, if the file system allows that, so even a killed process leaves nothing behind.
class Replacement {
 public:
  explicit Replacement(std::filesystem::path path)
      : path_(std::move(path)),
        target_(follow_links()),
        folder_(target_.has_parent_path() ? target_.parent_path() : ".") {
    struct stat old{};
    const bool exists = stat(path_.c_str(), &old) == 0;
    if (!target_.has_filename() || (exists && !S_ISREG(old.st_mode))) {
      fail<FileError>("cannot write '", path_.string(), "': it is a folder or a device, but must name a file");
    }
    if (access("/proc/self/fd", X_OK) == 0) file_ = File::unnamed(folder_, O_WRONLY, 0666);
    if (!file_) {
      take_name([&](const char* name) {
        file_ = File(name, O_CREAT | O_EXCL | O_WRONLY);
        return static_cast<bool>(file_);
      });
    }
    if (exists) fchmod(file_.descriptor(), old.st_mode & 0777);
  }

  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  void append(std::size_t bytes, const char* from) { check(file_.append(bytes, from)); }

  void commit() {
    check(file_.flush());
    if (temporary_.empty()) {
      const std::string self = "/proc/self/fd/" + std::to_string(file_.descriptor());
      take_name(
          [&](const char* name) { return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
    }
    require(std::rename(temporary_.c_str(), target_.c_str()) == 0);
    temporary_.clear();
    // Syncing the folder makes the new name survive a power loss. Some file systems cannot do it, and the file is
    // complete either way.
    if (const File folder(folder_, O_RDONLY | O_DIRECTORY); folder) (void)folder.flush();
  }

 private:
  /// The file that a symbolic link names is the one to replace, even if it does not exist yet.
  [[nodiscard]] std::filesystem::path follow_links() const {
    std::filesystem::path target = path_;
    std::error_code error;
    for (int links = 0; std::filesystem::is_symlink(target, error); ++links) {
      if (links == 40) check(std::make_error_code(std::errc::too_many_symbolic_link_levels));
      target = target.parent_path() / std::filesystem::read_symlink(target, error);
      check(error);
    }
    return target;
  }

  template <std::predicate<const char*> Create>
  void take_name(Create create) {
    static std::atomic<unsigned> count{0};
    while (temporary_.empty()) {
      std::filesystem::path name = folder_ / (".slimgrad-" + std::to_string(getpid()) + "-" + std::to_string(++count));
      const bool created = create(name.c_str());
      require(created || errno == EEXIST);
      if (created) temporary_ = std::move(name);
    }
  }

  void require(bool succeeded) const {
    if (!succeeded) check(last_error());
  }

  void check(std::error_code error) const {
    if (!error) return;
    fail<FileError>("cannot write '", path_.string(), "': ", error.message(),
                    "; any earlier file of that name is unchanged");
  }

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path folder_;
  std::filesystem::path temporary_;
  File file_;
};

}  // namespace slimgrad::detail
