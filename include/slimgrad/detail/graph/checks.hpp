#pragma once

#include "slimgrad/detail/backend/devices.hpp"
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
    expected_.push_back({&bad, &op});
    return bad;
  }

  /// Waits for the device if a check is pending, and throws for the earliest op that was given a bad id.
  void settle() {
    readback.wait();
    for (const Expected& each : expected_) {
      if (each.bad->found) each.op->reject_id(each.bad->id);
    }
    expected_.clear();
  }

 private:
  struct Expected {
    const BadId* bad;
    const Op* op;
  };

  List<Expected> expected_;
};

/// Has `op.reject_id` called later, if an id is neither ignored nor from 0 to `limit - 1`.
template <Device D>
void check_ids(const Op& op, const Call& call, const Ids& ids, Index limit) {
  if (call.checks != nullptr) Backend<D>::find_bad_id(ids, limit, call.checks->expect_ids(op));
}

}  // namespace slimgrad::detail
