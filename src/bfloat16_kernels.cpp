// AVX-512 BF16 speeds up only the products of bfloat16, so the other kernels are those for AVX-512.

#include "slimgrad/detail/backend/cpu.hpp"

namespace slimgrad::detail {

[[maybe_unused]] inline constexpr auto bfloat16_products = &Backend<Cpu>::gemm<bfloat16>;
[[maybe_unused]] inline constexpr void (*bfloat16_attention)(const cpu::AttentionChunk&) =
    Backend<Cpu>::attend<bfloat16>;

}  // namespace slimgrad::detail
