#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

sg::Tensor<> make_tensor();
bool expressions_outlive_their_locals();

sg::detail::Isa isa_of_make_tensor();

namespace {

/// Whether the kernels that both files have are the other's, with its threads.
bool uses_the_faster_kernels() {
  using namespace sg::detail;
  bool right = true;
  for (const BestBuild* best :
       {&best_build<cpu::PrimitiveKey<cpu::Primitive::Gemm, float, float>>,
        &best_build<cpu::PrimitiveKey<cpu::Primitive::Map, float>>, &best_build<cpu::LoopKey<float, Identity, 1, 1>>}) {
    right = right && best->isa == isa_of_make_tensor() && best->optimization == Optimization::Fast;
  }
  sg::set_threads(3);
  return right && cpu::available_threads() == 3;
}

}  // namespace

int main() try {
  bool right = true;
  {
    const sg::MemoryProfile<> profile;
    const sg::Tensor<> theirs = make_tensor();
    right = sg::live_bytes(sg::Category::Activation) == sizeof(float) * 67 * 67;
    right = right && profile.peak_bytes() >= sg::live_bytes();
    right = right && sg::mean(sg::matmul(theirs, theirs) + theirs).item() == 68 * 68 * 67 + 68;
  }
  return right && uses_the_faster_kernels() && expressions_outlive_their_locals() && sg::live_bytes() == 0 ? 0 : 1;
} catch (...) {
  return 2;
}
