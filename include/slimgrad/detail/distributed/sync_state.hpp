#pragma once

#include <cstdint>

#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

class ProcessGroup;

/// When a parameter was last known to be the same on all ranks of a process group.
struct SyncState final : PolicyRecord {
  ProcessGroup* group = nullptr;
  std::uint64_t name = 0;  // Identifies the parameter, and is the same on all ranks.
  std::uint64_t version = 0;
  std::uint64_t edits = 0;

  void on_transfer() noexcept override { version = edits = 0; }
};

/// The result has a null `group` if no process group has trained the parameter.
inline SyncState sync_state_of(const ParameterImpl& parameter) {
  return parameter.record ? static_cast<const SyncState&>(*parameter.record) : SyncState();
}

/// Records that the current value is the same on all ranks, if the parameter has a SyncState.
inline void mark_in_sync(ParameterImpl& parameter) noexcept {
  if (auto* const sync = static_cast<SyncState*>(parameter.record.get())) {
    sync->version = parameter.version;
    sync->edits = parameter.edits;
  }
}

}  // namespace slimgrad::detail
