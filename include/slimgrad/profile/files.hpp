#pragma once

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>
#include <vector>

#include "slimgrad/device/backend.hpp"
#include "slimgrad/profile/page.hpp"
#include "slimgrad/profile/trace.hpp"

namespace slimgrad {

template <Device D>
class MemoryProfile;

namespace detail::profile {

/// Profiles in braces or in a vector.
class Recordings {
 public:
  template <Device... Ds>
  Recordings(const MemoryProfile<Ds>&... profiles) : all_{profiles.recording()...} {}

  template <Device D>
  Recordings(const std::vector<MemoryProfile<D>>& profiles) {
    all_.reserve(profiles.size());
    for (const MemoryProfile<D>& profile : profiles) all_.push_back(profile.recording());
  }

  /// Among several, one without a title is numbered.
  const std::vector<Recording>& titled(std::string_view who) {
    if (all_.empty()) fail<ValueError>(who, ": the list is empty but needs at least one MemoryProfile");
    for (std::size_t i = 0; all_.size() > 1 && i < all_.size(); ++i) {
      if (all_[i].title.empty()) all_[i].title = "Profile " + std::to_string(i + 1);
    }
    return all_;
  }

 private:
  std::vector<Recording> all_;
};

inline void write_file(std::string_view who, const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  int error = file == nullptr || std::fwrite(text.data(), 1, text.size(), file) != text.size() ? errno : 0;
  if (file != nullptr && std::fclose(file) != 0 && error == 0) error = errno;
  if (error == 0) return;
  fail<FileError>(who, ": cannot write '", path, "': ", std::generic_category().message(error),
                  "; it must be a file in a folder that exists, has room and can be written to");
}

}  // namespace detail::profile

/// One page that compares profiles on one scale: `write_html(path, {a, b})`, or a vector of them.
inline void write_html(const std::string& path, detail::profile::Recordings profiles) {
  detail::profile::write_file("write_html", path, page_html(profiles.titled("write_html")));
}

/// That page's picture alone.
inline void write_svg(const std::string& path, detail::profile::Recordings profiles) {
  detail::profile::write_file("write_svg", path, detail::profile::Picture(profiles.titled("write_svg")).svg());
}

}  // namespace slimgrad
