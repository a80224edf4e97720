#pragma once

#include <slimgrad/slimgrad.hpp>

namespace slimgrad::lm::detail {

/// Puts a model in training or evaluation mode for one scope.
template <Module Decoder>
class ModeScope {
 public:
  ModeScope(Decoder& decoder, bool training) : decoder_(decoder), before_(decoder.training) {
    set_training(decoder, training);
  }
  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope() { set_training(decoder_, before_); }  // NOLINT(bugprone-exception-escape): only the heap can fail

 private:
  Decoder& decoder_;
  bool before_;
};

}  // namespace slimgrad::lm::detail
