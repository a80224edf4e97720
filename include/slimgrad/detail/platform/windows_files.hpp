#pragma once

// The calls for files on Windows. posix_files.hpp says what each does.

#ifdef _WIN32

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "slimgrad/detail/platform/file_calls.hpp"
#include "slimgrad/detail/platform/windows.hpp"

namespace slimgrad::detail {

inline std::error_code last_error() { return {static_cast<int>(GetLastError()), std::system_category()}; }

/// Windows takes every name only as UTF-16. Text that is not UTF-8 becomes the empty name, which no file has.
inline std::wstring wide_name(const std::string& path) {
  std::wstring name(path.size(), L'\0');
  const auto size = static_cast<int>(path.size());
  name.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.data(), size, name.data(), size));
  return name;
}

inline std::optional<std::uint64_t> free_disk_bytes(const std::string& folder) {
  ULARGE_INTEGER room{};
  if (GetDiskFreeSpaceExW(wide_name(folder).c_str(), &room, nullptr, nullptr) == 0) return std::nullopt;
  return room.QuadPart;
}

inline std::string large_temporary_folder() {
  std::error_code ignored;
  return std::filesystem::temp_directory_path(ignored).string();
}

/// The rest of a pattern if its first element matches `letter`, and otherwise null.
inline const char* after_match(const char* pattern, char letter) {
  if (*pattern == '[') {
    const bool is_negated = pattern[1] == '!' || pattern[1] == '^';
    const char* const first = pattern + (is_negated ? 2 : 1);
    const char* at = first;
    bool is_listed = false;
    for (; *at != '\0' && (*at != ']' || at == first); ++at) {
      const char lowest = *at;
      if (at[1] == '-' && at[2] != ']' && at[2] != '\0') at += 2;
      is_listed = is_listed || (lowest <= letter && letter <= *at);
    }
    if (*at == ']') return is_listed != is_negated ? at + 1 : nullptr;
  }
  if (*pattern == '?') return pattern + 1;
  if (*pattern == '\\') ++pattern;
  return *pattern == letter ? pattern + 1 : nullptr;
}

/// Windows has no fnmatch, and its own matching ignores case.
inline bool matches_wildcards(const char* pattern, const char* name) {
  const char* after_star = nullptr;
  for (const char* taken = name; *name != '\0';) {
    if (*pattern == '*') {
      after_star = ++pattern;
      taken = name;
    } else if (const char* const rest = after_match(pattern, *name)) {
      pattern = rest;
      ++name;
    } else if (after_star != nullptr) {
      pattern = after_star;
      name = ++taken;
    } else {
      return false;
    }
  }
  while (*pattern == '*') ++pattern;
  return *pattern == '\0';
}

namespace os {

using Descriptor = HANDLE;
inline constexpr Descriptor no_file = nullptr;

/// Others may go on using the file, as they can elsewhere.
inline Descriptor create_file(const std::string& path, DWORD access, DWORD disposition, DWORD flags) {
  constexpr DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  const std::wstring name = wide_name(path);
  const HANDLE file = CreateFileW(name.c_str(), access, sharing, nullptr, disposition, flags, nullptr);
  return file == INVALID_HANDLE_VALUE ? no_file : file;
}

inline Descriptor open_file(const std::string& path, Opening how) {
  if (how == Opening::Read) return create_file(path, GENERIC_READ, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL);
  return create_file(path, GENERIC_WRITE, how == Opening::Write ? CREATE_ALWAYS : CREATE_NEW, FILE_ATTRIBUTE_NORMAL);
}

inline Descriptor open_temporary(const std::string& folder) {
  SetLastError(ERROR_PATH_NOT_FOUND);
  for (std::uint64_t number = GetTickCount64(); !folder.empty(); ++number) {
    const std::string name =
        folder + "/.slimgrad-" + std::to_string(GetCurrentProcessId()) + "-" + std::to_string(number);
    const HANDLE file =
        create_file(name, GENERIC_READ | GENERIC_WRITE, CREATE_NEW, FILE_ATTRIBUTE_HIDDEN | FILE_FLAG_DELETE_ON_CLOSE);
    if (file != no_file || GetLastError() != ERROR_FILE_EXISTS) return file;
  }
  return no_file;
}

inline bool close_file(Descriptor file) { return CloseHandle(file) != 0; }
inline bool flush(Descriptor file) { return FlushFileBuffers(file) != 0; }

inline bool replace(const std::string& from, const std::string& to, const std::string& /*folder*/) {
  return MoveFileExW(wide_name(from).c_str(), wide_name(to).c_str(),
                     MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
}

inline std::optional<FileIdentity> identify(Descriptor file) {
  BY_HANDLE_FILE_INFORMATION about{};
  if (GetFileType(file) != FILE_TYPE_DISK || GetFileInformationByHandle(file, &about) == 0) return std::nullopt;
  const auto joined = [](DWORD high, DWORD low) { return std::uint64_t{high} << 32 | low; };
  return FileIdentity{joined(about.nFileSizeHigh, about.nFileSizeLow), about.dwVolumeSerialNumber,
                      joined(about.nFileIndexHigh, about.nFileIndexLow),
                      100 * joined(about.ftLastWriteTime.dwHighDateTime, about.ftLastWriteTime.dwLowDateTime)};
}

inline DWORD at_most_a_gibibyte(std::size_t bytes) { return static_cast<DWORD>(std::min<std::size_t>(bytes, 1 << 30)); }

inline OVERLAPPED position(std::uint64_t offset) {
  OVERLAPPED at{};
  at.Offset = static_cast<DWORD>(offset);
  at.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return at;
}

inline std::ptrdiff_t read_at(Descriptor file, std::uint64_t offset, std::size_t bytes, char* to) {
  OVERLAPPED at = position(offset);
  DWORD done = 0;
  const bool succeeded = ReadFile(file, to, at_most_a_gibibyte(bytes), &done, &at) != 0;
  return succeeded || GetLastError() == ERROR_HANDLE_EOF ? std::ptrdiff_t{done} : -1;
}

inline std::ptrdiff_t write_at(Descriptor file, std::uint64_t offset, std::size_t bytes, const char* from) {
  OVERLAPPED at = position(offset);
  DWORD done = 0;
  return WriteFile(file, from, at_most_a_gibibyte(bytes), &done, &at) != 0 ? std::ptrdiff_t{done} : -1;
}

inline std::ptrdiff_t write_on(Descriptor file, std::size_t bytes, const char* from) {
  DWORD done = 0;
  return WriteFile(file, from, at_most_a_gibibyte(bytes), &done, nullptr) != 0 ? std::ptrdiff_t{done} : -1;
}

inline std::error_code extend(Descriptor file, std::uint64_t size, std::uint64_t more) {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size + more);
  return SetFileInformationByHandle(file, FileEndOfFileInfo, &end, sizeof(end)) != 0 ? std::error_code() : last_error();
}

// A file here always has a name, takes its folder's permissions and has no holes, and the system manages its cache.
inline Descriptor open_unnamed(const std::string& /*folder*/) { return no_file; }
inline bool give_name(Descriptor /*file*/, const std::string& /*path*/) { return false; }
inline void copy_permissions(const std::string& /*path*/, Descriptor /*file*/) {}
inline std::error_code claim(Descriptor /*file*/, std::uint64_t /*offset*/, std::uint64_t /*bytes*/) { return {}; }
inline bool discard(Descriptor /*file*/, std::uint64_t /*offset*/, std::uint64_t /*bytes*/) { return false; }
inline bool write_back(Descriptor /*file*/) { return true; }
inline void read_ahead(Descriptor /*file*/, std::uint64_t /*offset*/, std::uint64_t /*bytes*/) {}
inline void drop_cached(Descriptor /*file*/, std::uint64_t /*offset*/, std::uint64_t /*bytes*/) {}

}  // namespace os
}  // namespace slimgrad::detail

#endif
