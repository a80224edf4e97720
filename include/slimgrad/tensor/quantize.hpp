#pragma once

#include "slimgrad/detail/exec/quantize_fields.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {

/// Stores the model's frozen matrices in `format`: Q8_0, Q4_0, F16 or BF16. Ops still read them as the parameters'
/// type, and decode them as they go. With LoRA on top, this is QLoRA.
template <Module M>
QuantizeReport quantize(const M& model, Format format) {
  return detail::quantize_fields(detail::all_fields(model), format);
}

}  // namespace slimgrad
