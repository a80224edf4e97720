#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <fcntl.h>
#include <string>
#include <system_error>
#include <unistd.h>

#include "slimgrad/core/config.hpp"
#include "slimgrad/core/errors.hpp"

namespace slimgrad::detail {

/// A private file without a name, which the system removes when it is closed, however the process ends.
class SpillFile {
 public:
  explicit SpillFile(const std::string& folder) {
#ifdef O_TMPFILE
    descriptor_ = open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
#endif
    if (descriptor_ >= 0) return;
    // Some file systems cannot make a file without a name, so it has one for a moment.
    std::string name = folder + "/.slimgrad-XXXXXX";
    errno = ENOENT;
    if (!folder.empty()) descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) {
      fail<FileError>("Disk: cannot make a file in '", folder, "': ", std::generic_category().message(errno),
                      "; it must be a folder that exists and can be written to");
    }
    unlink(name.c_str());
  }

  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile() { close(descriptor_); }

  // Like the system calls, these may move fewer bytes than asked, and return -1 with errno set.
  Index write(const char* data, std::size_t bytes, Index offset) const {
    return pwrite(descriptor_, data, bytes, offset);
  }
  Index read(char* data, std::size_t bytes, Index offset) const { return pread(descriptor_, data, bytes, offset); }

 private:
  int descriptor_ = -1;
};

}  // namespace slimgrad::detail
