#include <slimgrad/detail/backend/cpu.hpp>

void multiply(const slimgrad::View<slimgrad::bfloat16>& matrix) {
  slimgrad::detail::Backend<slimgrad::Cpu>::gemm<slimgrad::bfloat16>(matrix, matrix, matrix);
}
