#pragma once

// The calls for files on Linux and macOS. See file_calls.hpp.

#ifndef _WIN32

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <fnmatch.h>
#include <optional>
#include <string>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <system_error>
#include <unistd.h>

#include "slimgrad/detail/platform/file_calls.hpp"

namespace slimgrad::detail {

inline std::error_code last_error() { return {errno, std::generic_category()}; }

/// The room that is left on a folder's disk, if the system says.
inline std::optional<std::uint64_t> free_disk_bytes(const std::string& folder) {
  struct statvfs status{};
  if (statvfs(folder.c_str(), &status) != 0 || status.f_blocks == 0) return std::nullopt;
  return std::uint64_t{status.f_bavail} * status.f_frsize;
}

/// A folder for large temporary files. /tmp is often in memory.
inline std::string large_temporary_folder() {
  const char* const folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/var/tmp";
}

inline bool matches_wildcards(const char* pattern, const char* name) { return fnmatch(pattern, name, 0) == 0; }

namespace os {

using Descriptor = int;
inline constexpr Descriptor no_file = -1;

inline Descriptor open_file(const std::string& path, Opening how) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int flags =
      how == Opening::Read ? O_RDONLY | O_NONBLOCK : O_WRONLY | O_CREAT | (how == Opening::Write ? O_TRUNC : O_EXCL);
  return open(path.c_str(), flags | O_CLOEXEC, 0666);
}

/// A private file, which the system removes when it is closed, however the process ends.
inline Descriptor open_temporary(const std::string& folder) {
#ifdef O_TMPFILE
  if (const int file = open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600); file >= 0) return file;
#endif
  std::string name = folder + "/.slimgrad-XXXXXX";  // The file has this name only for a moment.
  errno = ENOENT;
  const int file = folder.empty() ? no_file : mkostemp(name.data(), O_CLOEXEC);
  if (file >= 0) unlink(name.c_str());
  return file;
}

/// A file that has no name until `give_name`, if the folder's file system can make one.
inline Descriptor open_unnamed([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  if (access("/proc/self/fd", X_OK) == 0) return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
  return no_file;
}

inline bool give_name(Descriptor file, const std::string& path) {
  const std::string self = "/proc/self/fd/" + std::to_string(file);
  return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

/// Gives the file the permissions of the one at `path`, if there is one.
inline void copy_permissions(const std::string& path, Descriptor file) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) fchmod(file, status.st_mode & 0777);
}

inline bool close_file(Descriptor file) { return close(file) == 0; }

/// Returns when what was written is on the disk.
inline bool flush(Descriptor file) {
#ifdef F_FULLFSYNC  // On macOS, fsync stops at the drive's cache.
  if (fcntl(file, F_FULLFSYNC) == 0) return true;
#endif
  return fsync(file) == 0;
}

/// Moves a file over another in one step. Both are in `folder`.
inline bool replace(const std::string& from, const std::string& to, const std::string& folder) {
  if (std::rename(from.c_str(), to.c_str()) != 0) return false;
  // Syncing the folder makes the new name survive a power loss. Some file systems cannot do it, and the file is
  // complete either way.
  if (const int names = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); names >= 0) {
    flush(names);
    close(names);
  }
  return true;
}

/// Nothing for a folder, a pipe or a device.
inline std::optional<FileIdentity> identify(Descriptor file) {
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return FileIdentity{static_cast<std::uint64_t>(status.st_size), static_cast<std::uint64_t>(status.st_dev),
                      status.st_ino, static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec};
}

// These three may move fewer bytes than asked, and return -1 if they fail. macOS refuses 2 GiB or more.
inline constexpr std::size_t most_moved = std::size_t{1} << 30;

inline std::ptrdiff_t read_at(Descriptor file, std::uint64_t offset, std::size_t bytes, char* to) {
  return pread(file, to, std::min(bytes, most_moved), static_cast<off_t>(offset));
}

inline std::ptrdiff_t write_at(Descriptor file, std::uint64_t offset, std::size_t bytes, const char* from) {
  return pwrite(file, from, std::min(bytes, most_moved), static_cast<off_t>(offset));
}

inline std::ptrdiff_t write_on(Descriptor file, std::size_t bytes, const char* from) {
  return write(file, from, std::min(bytes, most_moved));
}

#ifdef __linux__

/// Takes room on the disk for a range of a file.
inline std::error_code claim(Descriptor file, std::uint64_t offset, std::uint64_t bytes) {
  int error = 0;
  do {
    error = posix_fallocate(file, static_cast<off_t>(offset), static_cast<off_t>(bytes));
  } while (error == EINTR);
  return {error, std::generic_category()};
}

/// Makes a range zeros, and gives its room back to the disk. Returns false if the file system cannot.
inline bool discard(Descriptor file, std::uint64_t offset, std::uint64_t bytes) {
  return 0 == fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                        static_cast<off_t>(bytes));
}

/// Starts reading a range into the page cache.
inline void read_ahead(Descriptor file, std::uint64_t offset, std::uint64_t bytes) {
  const auto ask = [&](std::uint64_t first, std::uint64_t count) {
    (void)posix_fadvise(file, static_cast<off_t>(offset + first), static_cast<off_t>(count), POSIX_FADV_WILLNEED);
  };
  if (bytes > 0) ask(0, bytes);
  // Linux cuts a request down to the device's limit, which may be this low. Asking for what is there costs little.
  constexpr std::uint64_t most = 128 << 10;
  for (std::uint64_t done = most; done < bytes; done += most) ask(done, std::min(most, bytes - done));
}

/// Drops a range from the page cache, but for what has yet to be written. A length of 0 means the rest of the file.
inline void drop_cached(Descriptor file, std::uint64_t offset, std::uint64_t bytes) {
  (void)posix_fadvise(file, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
}

/// Like `flush`, but it does not make the file survive a power loss, and so is quicker.
inline bool write_back(Descriptor file) {
  constexpr unsigned all = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  return sync_file_range(file, 0, 0, all) == 0 || flush(file);
}

#else

/// Since nothing is ever discarded here, the range is at the end of the file.
inline std::error_code claim([[maybe_unused]] Descriptor file, std::uint64_t /*offset*/,
                             [[maybe_unused]] std::uint64_t bytes) {
#ifdef F_PREALLOCATE
  fstore_t wanted{F_ALLOCATEALL, F_PEOFPOSMODE, 0, static_cast<off_t>(bytes), 0};
  if (fcntl(file, F_PREALLOCATE, &wanted) != 0 && errno == ENOSPC) return last_error();
#endif
  return {};
}

inline void read_ahead([[maybe_unused]] Descriptor file, [[maybe_unused]] std::uint64_t offset,
                       [[maybe_unused]] std::uint64_t bytes) {
#ifdef F_RDADVISE
  radvisory range{static_cast<off_t>(offset), static_cast<int>(std::min<std::uint64_t>(bytes, most_moved))};
  fcntl(file, F_RDADVISE, &range);
#endif
}

inline bool discard(Descriptor /*file*/, std::uint64_t /*offset*/, std::uint64_t /*bytes*/) { return false; }
inline void drop_cached(Descriptor /*file*/, std::uint64_t /*offset*/, std::uint64_t /*bytes*/) {}
inline bool write_back(Descriptor file) { return fsync(file) == 0; }

#endif

/// Lengthens a file of `size` bytes by `more` zeros, which take their room on the disk now. A failure changes nothing.
inline std::error_code extend(Descriptor file, std::uint64_t size, std::uint64_t more) {
  rlimit limit{};  // Passing it would raise a signal.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size + more > limit.rlim_cur)
    return std::make_error_code(std::errc::file_too_large);
  const std::error_code error = claim(file, size, more);
  return ftruncate(file, static_cast<off_t>(error ? size : size + more)) != 0 && !error ? last_error() : error;
}

}  // namespace os
}  // namespace slimgrad::detail

#endif
