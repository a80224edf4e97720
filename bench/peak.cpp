// The processor's peak rate of multiply-adds, from loops that touch only registers, on every thread at once.

#include <algorithm>
#include <cstdio>
#include <slimgrad/slimgrad.hpp>

#include "support/measure.hpp"

namespace {

namespace cpu = slimgrad::detail::cpu;
using V = cpu::Simd<float>;

/// Floating-point operations a second, in the fastest of a few runs. With `Pairs`, the factors are bfloat16.
template <bool Pairs>
double peak_rate() {
  constexpr int chains = cpu::vector_registers * 3 / 4;
  constexpr int rounds = 20'000'000;
  const auto loop = [](int /*thread*/) {
    V factor(0);
    V sums[chains];
    for (V& sum : sums) sum = V(0);
    asm volatile("" : "+m"(factor), "+m"(sums));
    for (int round = 0; round < rounds; ++round) {
      SLIMGRAD_UNROLL(32)
      for (V& sum : sums) sum = Pairs ? cpu::dot_pairs(factor, factor, sum) : fma(factor, factor, sum);
    }
    asm volatile("" : : "m"(sums));
  };
  const int threads = cpu::available_threads();
  double seconds = examples::seconds_of([&] { cpu::run_tasks(threads, loop); });
  for (int run = 0; run < 4; ++run)
    seconds = std::min(seconds, examples::seconds_of([&] { cpu::run_tasks(threads, loop); }));
  return (Pairs ? 4.0 : 2.0) * V::width * chains * rounds * threads / seconds;
}

}  // namespace

int main() {
  slimgrad::compute(slimgrad::Tensor<>::zeros({1}));  // The threads are linked in with the engine.
  const double single = peak_rate<false>();
  std::printf("{\"float32\": %.0f, \"bfloat16\": %.0f}\n", single, cpu::has_bfloat16_dots ? peak_rate<true>() : single);
}
