// AVX-512 BF16 speeds up only the matrix products of bfloat16, so the other kernels are those for AVX-512.

#include "slimgrad/detail/backend/cpu.hpp"

namespace slimgrad::detail {

[[maybe_unused]] inline constexpr auto bfloat16_products = &Backend<Cpu>::gemm<bfloat16>;

}  // namespace slimgrad::detail
