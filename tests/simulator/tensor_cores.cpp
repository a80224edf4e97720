// The two warp-wide matrix instructions, with the fragments that PTX's manual describes.

#include <slimgrad/detail/backend/cuda/warp_products.hpp>

#include "simulator/machine.hpp"

namespace slimgrad::detail::cuda {

void load_matrices(std::uint32_t (&words)[4], const bfloat16* row, bool transposes) {
  if (!simulator::is_aligned(row)) simulator::fault("misaligned: a row of ldmatrix");
  const simulator::Offer* const rows = simulator::exchange(whole_warp, row, 8 * sizeof(bfloat16));
  const unsigned group = threadIdx.x % warp_size / 4;
  const unsigned member = threadIdx.x % 4;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto column = [&](unsigned i) { return rows[8 * matrix + i].words[group / 2] >> group % 2 * 16 & 0xFFFFU; };
    words[matrix] =
        transposes ? column(2 * member) | column(2 * member + 1) << 16 : rows[8 * matrix + group].words[member];
  }
}

void multiply_matrices(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  const simulator::Offer own{{a[0], a[1], a[2], a[3], b0, b1}};
  const simulator::Offer* const lanes = simulator::exchange(whole_warp, &own, sizeof(own));
  simulator::counts.tensor_core_steps += threadIdx.x % warp_size == 0 ? 1 : 0;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = threadIdx.x % warp_size / 4 + i / 2 * 8;
    const unsigned column = threadIdx.x % 4 * 2 + i % 2;
    for (unsigned k = 0; k < 16; ++k) {
      const auto half = [&](std::uint32_t word) {
        return bfloat16::from_bits(static_cast<std::uint16_t>(word >> k % 2 * 16));
      };
      c[i] += half(lanes[row % 8 * 4 + k % 8 / 2].words[row / 8 + k / 8 * 2]) *
              half(lanes[column * 4 + k % 8 / 2].words[4 + k / 8]);
    }
  }
}

}  // namespace slimgrad::detail::cuda
