#pragma once

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <sstream>
#include <string>
#include <unwind.h>
#include <vector>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/platform/binaries.hpp"
#include "slimgrad/detail/platform/file.hpp"

#ifdef __ELF__
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace slimgrad::detail {

/// The address of each call that led here, the innermost first.
[[gnu::noinline]] inline std::vector<std::uintptr_t> call_stack() {
  std::vector<std::uintptr_t> calls;
  calls.reserve(64);
  const auto note = [](_Unwind_Context* frame, void* list) {
    auto& all = *static_cast<std::vector<std::uintptr_t>*>(list);
    all.push_back(_Unwind_GetIP(frame) - 1);
    return all.size() < all.capacity() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(note, &calls);
  return calls;
}

#ifdef __ELF__
/// What a program on the PATH prints, or nothing if it cannot run. No shell sees the arguments.
[[gnu::cold]] inline std::string output_of(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const File output = File::temporary(P_tmpdir);
  if (!output) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  char* no_variables[] = {nullptr};
  const bool started =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), static_cast<char**>(no_variables)) == 0;
  posix_spawn_file_actions_destroy(&actions);
  while (started && waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  std::string text(output.identity().value_or(FileIdentity()).size, '\0');
  return output.read(0, text.size(), text.data()) ? std::string() : text;
}
#endif

/// `file:line` for each of the calls, with those that were inlined, as binutils' addr2line finds them in the debugging
/// information. It ends at `main`.
[[gnu::cold]] inline std::vector<std::string> source_lines([[maybe_unused]] const std::vector<std::uintptr_t>& calls) {
  std::vector<std::string> lines;
#ifdef __ELF__
  for (std::size_t next = 0; next < calls.size();) {
    const Binary binary = binary_at(calls[next]);
    if (binary.name == nullptr) break;
    std::vector<std::string> command{"addr2line", "-f", "-i", "-e",
                                     *binary.name != '\0' ? binary.name : join({"/proc/", getpid(), "/exe"})};
    for (; next < calls.size() && binary_at(calls[next]).name == binary.name; ++next) {
      char address[24];
      command.emplace_back(address,
                           std::to_chars(std::begin(address), std::end(address), calls[next] - binary.base, 16).ptr);
    }
    std::istringstream output(output_of(std::move(command)));
    for (std::string function, line; std::getline(output, function) && std::getline(output, line);) {
      line = line.substr(0, line.find(" (discriminator"));
      if (!line.ends_with(":?") && !line.ends_with(":0")) lines.push_back(line);
      if (function == "main") return lines;
    }
  }
#endif
  return lines;
}

}  // namespace slimgrad::detail
