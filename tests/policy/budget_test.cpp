#include "support/gpt2.hpp"
#include "support/support.hpp"

using sg::save::Budget;
using sg::update::InBackward;

namespace {

/// The forward work of a step, first and redone, by the cost model.
template <class Save>
double cost_of(const Tensor& loss, const Save& save) {
  return planned(loss, save, InBackward{sg::Sgd{}}).schedules.real.cost;
}

}  // namespace

TEST_CASE("Budget trades work for memory, from below Recompute's peak to above Keep's") {
  for (const Index slab : {0, 16}) {
    const Slabs slabs(slab);
    const ResidualNet model(64, 16, 64);
    const Tensor loss = sg::sum(model(Tensor::randn({512, 16})));
    const InBackward update{sg::Sgd{}};
    const std::size_t keep = sg::plan(loss, sg::save::Keep{}, update).peak_bytes;
    const std::size_t recompute = sg::plan(loss, sg::save::Recompute{}, update).peak_bytes;
    CHECK(cost_of(loss, Budget{keep}) <= cost_of(loss, sg::save::Keep{}));
    CHECK(cost_of(loss, Budget{recompute}) <= cost_of(loss, sg::save::Recompute{}));
    CHECK(cost_of(loss, Budget{10 * keep}) == cost_of(loss, KeepAll{}));

    double cheapest = inf;
    for (const std::size_t bytes : {recompute * 9 / 10, recompute, 2 * recompute, keep * 3 / 4, keep}) {
      CHECK(sg::plan(loss, Budget{bytes}, update).peak_bytes <= bytes);
      CHECK(cost_of(loss, Budget{bytes}) < cheapest);
      cheapest = cost_of(loss, Budget{bytes});
    }
  }
}

TEST_CASE("several levels of recomputing give the same bits") {
  const auto train = [](auto choose) {
    sg::seed(0);
    const ResidualNet model(40, 4, 8);
    const Tensor loss = sg::mean(model(Tensor::randn({256, 4})));
    const InBackward update{sg::Sgd{.lr = 0.01}};
    sg::backward(loss, choose(sg::plan(loss, sg::save::Recompute{}, update).peak_bytes), update);
    return weights_of(model);
  };
  CHECK(train([](std::size_t peak) { return Budget{peak * 3 / 4}; }) ==
        train([](std::size_t) { return sg::save::Keep{}; }));
}

TEST_CASE("a budget counts everything that is live, also as a tag") {
  const ResidualNet model(16, 16, 64);
  const Tensor x = Tensor::randn({256, 16});
  const std::size_t bytes = sg::plan(sg::sum(model(x))).peak_bytes / 2;
  const Tensor loss = sg::sum(sg::saving(Budget{bytes}, [&] { return model(x); }));
  CHECK(sg::plan(loss).peak_bytes <= bytes);
  const Tensor ballast = Tensor::from(Values(bytes / sizeof(float)), {bytes / sizeof(float)});
  CHECK_FAILS(OutOfMemory, "the smallest budget that would is", sg::backward(loss));
  CHECK_FAILS(ValueError, "at least 0", Budget{-1});
  CHECK(Budget{2e9}.bytes == 2'000'000'000);
}

TEST_CASE("budgets nest, and hold even when every op is tagged") {
  const ResidualNet model(16, 16, 64);
  const Tensor x = Tensor::randn({256, 16});
  const std::size_t bytes = sg::plan(sg::sum(model(x))).peak_bytes / 2;
  for (const std::size_t inner : {bytes, bytes + 1}) {
    const Tensor loss = sg::sum(model(sg::saving(Budget{inner}, [&] { return model(x); })));
    CHECK(sg::plan(loss, Budget{bytes}).peak_bytes <= bytes);
  }
  const Tensor kept = sg::saving(sg::save::Keep{}, [&] { return sg::sum(model(x)); });
  CHECK_FAILS(OutOfMemory, "the smallest budget", sg::backward(kept, Budget{bytes}));
}

TEST_CASE("Recompute cuts a transformer between its blocks, which spares the MLPs' second products") {
  const examples::Gpt2<float, Device> model;
  const Tensor loss = model.loss(Labels::zeros({4, 513}));
  const Slabs slabs(256);
  CHECK(cost_of(loss, sg::save::Recompute{}) < 1.9 * cost_of(loss, KeepAll{}));
  // With AdamW's two moments, and room for the program.
  constexpr std::size_t state = 2 * sizeof(float) * 124'439'808;
  if (!on_gpu) CHECK(sg::plan(loss, sg::save::Recompute{}, InBackward{sg::Sgd{}}).peak_bytes + state < 1740 << 20);
}
