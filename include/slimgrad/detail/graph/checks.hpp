#pragma once

#include "slimgrad/detail/backend/devices.hpp"
#include "slimgrad/detail/backend/flag.hpp"
#include "slimgrad/detail/graph/op.hpp"
#include "slimgrad/detail/storage/readback_buffer.hpp"

namespace slimgrad::detail {

/// Deferred checks: results that a pass must read back from the device before it changes anything. Forward runs on
/// meanwhile, so kernels must be harmless on out-of-range ids.
class Checks {
 public:
  explicit Checks(const DeviceInfo& device) : readback(device) {}

  ReadbackBuffer readback;

  BadId& expect_ids(const Op& op) {
    auto& bad = readback.add<BadId>();
    expected_.push_back({&op, &bad});
    return bad;
  }

  /// A flag for the op's kernels to raise, which has `op.reject_values` called.
  Flag expect_values(const Op& op) {
    auto& raised = readback.add<int>();
    expected_.push_back({&op, nullptr, &raised});
    return {&raised};
  }

  /// Waits for the device if a check is pending, and throws for the earliest op that was given something bad.
  void settle() {
    readback.wait();
    for (const Expected& each : expected_) {
      if (each.bad != nullptr && each.bad->found) each.op->reject_id(each.bad->id);
      if (each.raised != nullptr && *each.raised != 0) each.op->reject_values();
    }
    expected_.clear();
  }

 private:
  struct Expected {
    const Op* op;
    const BadId* bad;
    const int* raised = nullptr;
  };

  List<Expected> expected_;
};

/// Has `op.reject_id` called later, if an id is neither ignored nor from 0 to `limit - 1`.
template <Device D>
void check_ids(const Op& op, const Call& call, const Ids& ids, Index limit) {
  if (call.checks != nullptr) Backend<D>::find_bad_id(ids, limit, call.checks->expect_ids(op));
}

}  // namespace slimgrad::detail
