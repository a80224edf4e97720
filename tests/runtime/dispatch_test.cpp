#include "support/support.hpp"

TEST_CASE("the engine's kernels are those of the widest instruction set that is allowed" *
          doctest::skip(!SLIMGRAD_DISPATCHES)) {
  using namespace sg::detail;
  const Isa allowed = std::min(isa_limit(), processor_isa());
  const Isa widest = allowed == Isa::Avx ? Isa::Baseline : allowed;
  const Isa for_floats = std::min(widest, Isa::Avx512);
  CHECK(best_build<cpu::PrimitiveKey<cpu::Primitive::Gemm, Bf16, Bf16>>.isa == widest);
  CHECK(best_build<cpu::PrimitiveKey<cpu::Primitive::Gemm, float, float>>.isa == for_floats);
  CHECK(best_build<cpu::PrimitiveKey<cpu::Primitive::Map, double>>.isa >= for_floats);
  CHECK(best_build<cpu::LoopKey<float, InPlaceKernel<AdamKernel>, 4, 3>>.isa == for_floats);

  // This file is not optimised, but the engine has the same expression.
  const auto expression = sg::gelu(Tensor::ones({}));
  CHECK(expression.item() == Approx(0.841345));
  const BestBuild& loop = best_build<cpu::LoopKey<float, Evaluate<decltype(expression.tree)>, 1, 1>>;
  CHECK(loop.isa == for_floats);
  CHECK(loop.optimization == Optimization::Fast);
}

TEST_CASE("an optimised build of a kernel wins, then the wider, in whatever order they come") {
  using namespace sg::detail;
  const int tables[3] = {};
  const Isa isas[] = {Isa::Baseline, Isa::Scalar, Isa::Baseline};
  const Optimization optimizations[] = {Optimization::Debug, Optimization::Fast, Optimization::Fast};
  int order[] = {0, 1, 2};
  do {
    BestBuild best;
    for (const int i : order) offer_build(best, tables + i, isas[i], optimizations[i]);
    CHECK(best.table == tables + 2);
    CHECK(!offer_build(best, tables, Isa::Unknown, Optimization::Fast));
  } while (std::next_permutation(order, order + 3));
}
