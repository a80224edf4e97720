#pragma once

#include <cstddef>
#include <new>
#include <utility>

#include "slimgrad/detail/core/config.hpp"
#include "slimgrad/detail/platform/process_wide.hpp"

namespace slimgrad::detail::cpu {

inline constexpr Index workspace_bytes = Index{640} << 10;

class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { ::operator delete(data_, alignment); }

  char* at_least(std::size_t bytes) {
    if (bytes > bytes_) {
      ::operator delete(std::exchange(data_, ::operator new(bytes, alignment)), alignment);
      bytes_ = bytes;
    }
    return static_cast<char*>(data_);
  }

 private:
  static constexpr std::align_val_t alignment{64};
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

/// The calling thread's scratch of that name, by default the one for packed tiles. None counts as tensor memory.
template <GlobalName Name = "tile workspace">
[[gnu::noinline]] char* workspace(std::size_t bytes = workspace_bytes) {
  return thread_wide<Name, Workspace>().at_least(bytes);
}

}  // namespace slimgrad::detail::cpu
