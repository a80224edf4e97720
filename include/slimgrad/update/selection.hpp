#pragma once

#include <algorithm>
#include <span>

#include "slimgrad/tensor/module.hpp"

namespace slimgrad::detail {

/// Some parameters, or by default all.
class Selection {
 public:
  Selection() = default;

  explicit Selection(std::span<const ParameterHandle> handles) : everything_(false) {
    slots_.reserve(handles.size());
    for (const ParameterHandle& handle : handles) slots_.push_back(Access::slot(handle));
    std::sort(slots_.begin(), slots_.end(), [](const auto& a, const auto& b) { return a->sequence < b->sequence; });
    slots_.erase(std::unique(slots_.begin(), slots_.end()), slots_.end());
  }

  [[nodiscard]] bool contains(const Slot& slot) const {
    const auto found = std::partition_point(slots_.begin(), slots_.end(),
                                            [&](const auto& own) { return own->sequence < slot.sequence; });
    return everything_ || (found != slots_.end() && found->get() == &slot);
  }

  /// Those that were named, in order of construction.
  [[nodiscard]] const Slots& listed() const { return slots_; }

 private:
  bool everything_ = true;
  Slots slots_;
};

}  // namespace slimgrad::detail
