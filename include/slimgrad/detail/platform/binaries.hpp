#pragma once

// What the program, its shared libraries and its plugins need from the dynamic loader to share one runtime.
//
// A static variable will not do: each binary has its own if it hides its symbols, or if the program exports none. So
// each binary reserves one pointer, and publishes its address in an ELF note, which the loader maps and stripping
// keeps. The first such pointer in the loader's order serves the whole process.

#ifdef __ELF__
#include <concepts>
#include <dlfcn.h>
#include <link.h>
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace slimgrad::detail {

/// Binaries share a runtime only if they lay out its objects alike. Raise the first term whenever those change.
inline constexpr std::uint32_t runtime_version = 5 << 16 | sizeof(std::string) << 8 | sizeof(std::vector<int>);

#ifdef __ELF__

// A weak reference: before glibc 2.34, dlopen is in libdl, which a program without plugins need not link.
[[gnu::weakref("dlopen")]] static void* open_library(const char* name, int flags);

/// Calls `visit(binary, segment)` for the segments of every loaded binary, the program's first, until it returns true.
template <std::predicate<const dl_phdr_info&, const ElfW(Phdr) &> Visit>
void for_each_segment(Visit visit) {
  const auto visit_binary = [](dl_phdr_info* binary, std::size_t /*size*/, void* self) {
    for (int i = 0; i < binary->dlpi_phnum; ++i) {
      if ((*static_cast<Visit*>(self))(*binary, binary->dlpi_phdr[i])) return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit_binary, &visit);
}

struct Binary {
  const char* name = nullptr;  // Empty for the program.
  std::uintptr_t base = 0;
};

/// The loaded binary that holds `address`, if any.
[[gnu::cold]] inline Binary binary_at(std::uintptr_t address) {
  Binary found;
  for_each_segment([&](const dl_phdr_info& binary, const ElfW(Phdr) & segment) {
    if (segment.p_type != PT_LOAD || address - (binary.dlpi_addr + segment.p_vaddr) >= segment.p_memsz) return false;
    found = {binary.dlpi_name, binary.dlpi_addr};
    return true;
  });
  return found;
}

/// Makes `dlclose` leave the library that holds `address` in memory, because the runtime may keep pointers into it.
[[gnu::cold]] inline void keep_loaded(const void* address) {
  const char* const name = binary_at(reinterpret_cast<std::uintptr_t>(address)).name;
  if (name != nullptr && *name != '\0' && open_library != nullptr)
    open_library(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/// The pointer that one of these notes publishes, or null.
inline void** published_pointer(char* notes, std::size_t bytes, std::size_t alignment) {
  constexpr char owner[] = "slimgrad";
  const auto aligned = [&](std::size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  for (std::size_t at = 0; at + sizeof(ElfW(Nhdr)) <= bytes;) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes + at, sizeof(note));
    const char* const name = notes + at + sizeof(note);
    const std::size_t content = aligned(at + sizeof(note) + note.n_namesz);
    at = aligned(content + note.n_descsz);
    if (at > bytes || note.n_type != runtime_version || note.n_namesz != sizeof(owner)) continue;
    if (std::memcmp(name, owner, sizeof(owner)) != 0) continue;
    std::int32_t distance = 0;
    std::memcpy(&distance, notes + content, sizeof(distance));
    return reinterpret_cast<void**>(notes + content + distance);
  }
  return nullptr;
}

#else

inline void keep_loaded(const void* /*address*/) {}

#endif

/// A pointer that starts as null, and is at the same address for every binary of the process.
[[gnu::cold, gnu::noinline]] inline void*& process_root() {
  static void* own = nullptr;  // The fallback where there are no ELF notes.
  void** root = nullptr;
#ifdef __ELF__
  asm volatile(
      ".pushsection .bss\n"
      ".balign 8\n"
      "1: .zero 8\n"
      ".popsection\n"
      ".pushsection .note.slimgrad, \"a\", %%note\n"
      ".balign 4\n"
      ".long 9, 4, %c0\n"
      ".asciz \"slimgrad\"\n"
      ".balign 4\n"
      ".long 1b - .\n"
      ".popsection"
      :
      : "n"(runtime_version));
  for_each_segment([&](const dl_phdr_info& binary, const ElfW(Phdr) & segment) {
    if (segment.p_type != PT_NOTE) return false;
    auto* const notes =
        reinterpret_cast<char*>(binary.dlpi_addr + segment.p_vaddr);  // NOLINT(performance-no-int-to-ptr)
    root = published_pointer(notes, segment.p_memsz, segment.p_align == 8 ? 8 : 4);
    return root != nullptr;
  });
  keep_loaded(static_cast<const void*>(root));
#endif
  return root != nullptr ? *root : own;
}

}  // namespace slimgrad::detail
