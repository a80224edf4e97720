#pragma once

#include <atomic>
#include <concepts>
#include <filesystem>
#include <string>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/platform/file.hpp"
#include "slimgrad/detail/platform/identity.hpp"

namespace slimgrad::detail {

/// An atomic file write: the new file replaces `path` only when it is complete and on the disk. Until then it has no
/// name, if the file system allows that, so even a killed process leaves nothing behind.
class Replacement {
 public:
  explicit Replacement(std::filesystem::path path)
      : path_(std::move(path)),
        target_(follow_links()),
        folder_(target_.has_parent_path() ? target_.parent_path() : ".") {
    std::error_code ignored;
    const std::filesystem::file_status old = status(path_, ignored);
    if (!target_.has_filename() || (exists(old) && !is_regular_file(old))) {
      fail<FileError>("cannot write '", path_.string(), "': it is a folder or a device, but must name a file");
    }
    file_ = File(os::open_unnamed(folder_.string()));
    if (!file_) {
      take_name([&](const std::string& name) {
        file_ = File(os::open_file(name, Opening::Create));
        return static_cast<bool>(file_);
      });
    }
    os::copy_permissions(path_.string(), file_.descriptor());
  }

  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    std::error_code ignored;
    if (!temporary_.empty()) remove(temporary_, ignored);
  }

  void append(std::size_t bytes, const char* from) { check(file_.append(bytes, from)); }

  void commit() {
    check(file_.flush());
    if (temporary_.empty()) take_name([&](const std::string& name) { return os::give_name(file_.descriptor(), name); });
    check(file_.close());
    require(os::replace(temporary_.string(), target_.string(), folder_.string()));
    temporary_.clear();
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

  template <std::predicate<const std::string&> Create>
  void take_name(Create create) {
    static std::atomic<unsigned> count{0};
    while (temporary_.empty()) {
      std::filesystem::path name =
          folder_ / (".slimgrad-" + std::to_string(this_process()) + "-" + std::to_string(++count));
      const bool created = create(name.string());
      require(created || last_error() == std::errc::file_exists);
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
