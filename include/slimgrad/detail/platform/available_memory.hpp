#pragma once

// How much more memory the system will give this process.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/core/function_ref.hpp"
#include "slimgrad/detail/platform/windows.hpp"

#ifdef __linux__
#include <malloc.h>
#include <sys/resource.h>
#endif

namespace slimgrad::detail::cpu {

inline void trim_heap() {
#if defined(__linux__) && defined(__GLIBC__)
  malloc_trim(0);
#endif
}

#ifdef __linux__

/// Reads the kernel's accounts. Only tests give a `root` other than the file system's.
class MemoryAccounts {
 public:
  explicit MemoryAccounts(std::string root = "") : root_(std::move(root)) {}

  /// The least room that the machine, the process's control groups (a container's limit) and `ulimit` leave. Whatever
  /// the kernel could drop or swap out counts as room.
  [[gnu::cold]] [[nodiscard]] std::size_t room() const {
    const std::int64_t swap = kibibytes("/proc/meminfo", "SwapFree:").value_or(0);
    std::int64_t least = INT64_MAX;
    if (const auto total = kibibytes("/proc/meminfo", "MemTotal:")) {
      // Not MemAvailable, which leaves out caches such as ZFS's.
      least = *total + swap - kibibytes("/proc/meminfo", "AnonPages:").value_or(0) -
              kibibytes("/proc/meminfo", "Shmem:").value_or(0);
    }
    for (const auto& [resource, key] : {std::pair{RLIMIT_AS, "VmSize:"}, std::pair{RLIMIT_DATA, "VmData:"}}) {
      rlimit limit{};
      if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= unlimited) continue;
      least =
          std::min(least, static_cast<std::int64_t>(limit.rlim_cur) - kibibytes("/proc/self/status", key).value_or(0));
    }
    for_each_line("/proc/self/cgroup", [&](std::string_view line) {
      const bool unified = line.starts_with("0::");
      if (!unified && line.find(":memory:") == std::string_view::npos) return false;
      // A group's ancestors limit it too. In a container the top of the mount may be the group itself.
      for (std::string group(line.substr(line.find(':', line.find(':') + 1) + 1));; group.resize(group.rfind('/'))) {
        least = std::min(least, unified ? room_in_v2("/sys/fs/cgroup" + group, swap)
                                        : room_in_v1("/sys/fs/cgroup/memory" + group, swap));
        if (group.find('/') == std::string::npos) return false;
      }
    });
    return std::max<std::int64_t>(least, 0);
  }

 private:
  static constexpr std::int64_t unlimited = std::int64_t{1} << 60;

  [[nodiscard]] std::int64_t room_in_v2(const std::string& group, std::int64_t swap) const {
    const std::int64_t memory = left(group + "/memory.max", group + "/memory.current");
    if (memory >= unlimited) return memory;
    return memory + total_of(group, {"active_file ", "inactive_file ", "slab_reclaimable "}) +
           std::clamp<std::int64_t>(left(group + "/memory.swap.max", group + "/memory.swap.current"), 0, swap);
  }

  [[nodiscard]] std::int64_t room_in_v1(const std::string& group, std::int64_t swap) const {
    const std::int64_t memory = left(group + "/memory.limit_in_bytes", group + "/memory.usage_in_bytes");
    if (memory >= unlimited) return memory;
    return std::min(memory + swap,
                    left(group + "/memory.memsw.limit_in_bytes", group + "/memory.memsw.usage_in_bytes")) +
           total_of(group, {"total_active_file ", "total_inactive_file "});
  }

  [[nodiscard]] std::int64_t left(const std::string& limit, const std::string& usage) const {
    const std::int64_t most = figure(limit).value_or(unlimited);
    return most >= unlimited ? unlimited : most - figure(usage).value_or(0);
  }

  [[nodiscard]] std::int64_t total_of(const std::string& group, std::initializer_list<const char*> keys) const {
    std::int64_t total = 0;
    for (const char* key : keys) total += figure(group + "/memory.stat", key).value_or(0);
    return total;
  }

  [[nodiscard]] std::optional<std::int64_t> kibibytes(const char* path, const char* key) const {
    const std::optional<std::int64_t> count = figure(path, key);
    return count ? std::optional(*count * 1024) : std::nullopt;
  }

  /// The number after `key` at the start of a line.
  [[gnu::noinline]] [[nodiscard]] std::optional<std::int64_t> figure(const std::string& path,
                                                                     std::string_view key = {}) const {
    std::optional<std::int64_t> found;
    for_each_line(path, [&](std::string_view line) {
      if (!line.starts_with(key)) return false;
      const char* const start = line.data() + key.size();
      char* end = nullptr;
      const std::int64_t number = std::strtoll(start, &end, 10);
      if (end != start) found = number;
      return true;
    });
    return found;
  }

  /// Stops when `visit` returns true.
  [[gnu::noinline]] void for_each_line(const std::string& path, FunctionRef<bool(std::string_view)> visit) const {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen((root_ + path).c_str(), "re"), std::fclose);
    char line[4096];
    while (file && std::fgets(line, sizeof(line), file.get()) != nullptr && !visit({line, std::strcspn(line, "\n")})) {
    }
  }

  std::string root_;
};

/// How many more bytes of tensors the process could have without being refused or killed, leaving a little for page
/// tables, stacks and workspaces. It looks harder if that is less than `wanted`.
[[gnu::cold]] inline std::size_t available_bytes(std::size_t wanted) {
  const auto look = [] {
    const std::size_t room = MemoryAccounts().room();
    return room - std::min(room / 16, std::size_t{32} << 20);
  };
  if (const std::size_t room = look(); room >= wanted) return room;
  trim_heap();
  return look();
}

#elif defined(_WIN32)

/// What the process can still commit, in memory and the page file.
inline std::size_t available_bytes(std::size_t /*wanted*/) {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof(status);
  return GlobalMemoryStatusEx(&status) != 0 ? status.ullAvailPageFile : no_limit;
}

#else

inline std::size_t available_bytes(std::size_t /*wanted*/) { return no_limit; }

#endif

}  // namespace slimgrad::detail::cpu
