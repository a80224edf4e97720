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
  // The tied head is over a quarter of forward, and is redone twice.
  CHECK(cost_of(loss, sg::save::Recompute{}) < 2.17 * cost_of(loss, KeepAll{}));
  // Within a tenth of the weights and AdamW's two moments.
  constexpr std::size_t state = 2 * sizeof(float) * 124'439'808;
  if (!on_gpu)
    CHECK(sg::plan(loss, sg::save::Recompute{}, InBackward{sg::Sgd{}}).peak_bytes + state < state / 2 * 3 * 11 / 10);
}

TEST_CASE("Recompute and Budget both go below a cut after every block, by making the first segments longer") {
  const ResidualNet model(16, 32, 128);
  const Tensor input = Tensor::randn({512, 32});
  sg::compute(model(input));
  const InBackward update{sg::Sgd{}};
  Tensor x = input;
  for (const auto& block : model.blocks) x = sg::saving(sg::save::Recompute{}, [&] { return block(x); });
  const Tensor loss = sg::sum(model(input));
  const std::size_t recompute = sg::plan(loss, sg::save::Recompute{}, update).peak_bytes;
  CHECK(recompute < sg::plan(sg::sum(x), sg::save::Keep{}, update).peak_bytes);
  CHECK(cost_of(loss, Budget{recompute}) <= cost_of(loss, sg::save::Recompute{}));
}

TEST_CASE("Budget searches once for each shape of graph, and again only if the search could end differently") {
  using namespace sg::detail;
  /// The values of a plain chain, whose peak is what is kept.
  struct Counting final : Estimator {
    std::vector<sg::save::Value> values =
        std::vector<sg::save::Value>(20, {.op = "op", .bytes = 100, .cost = 1, .needed = true, .operands = {}});
    Usage held;
    std::uint64_t shape = node_clock()++;
    int estimates = 0;

    Estimate estimate() override {
      ++estimates;
      return {held.total + 100 * kept(), 20 - static_cast<double>(kept()), 0};
    }
    [[nodiscard]] std::uint64_t fingerprint() const override { return shape; }
    [[nodiscard]] std::size_t resident_bytes() const override { return 0; }
    [[nodiscard]] bool is_region() const override { return false; }
    [[nodiscard]] bool has_store() const override { return false; }
    [[nodiscard]] const Usage& live() const override { return held; }

    [[nodiscard]] std::size_t kept() const {
      return std::count_if(values.begin(), values.end(),
                           [](const auto& value) { return value.place == sg::save::Place::Keep; });
    }
    bool searches(std::size_t live, std::size_t expected) {
      held.total = live;
      estimates = 0;
      for (auto& value : values) value.place = sg::save::Place::Keep;
      place_within(values, *this, 1050);
      CHECK(kept() == expected);
      return estimates > 0;
    }
  } step;
  CHECK(step.searches(0, 10));
  CHECK(!step.searches(0, 10));
  CHECK(!step.searches(50, 10));
  CHECK(step.searches(51, 9));
  CHECK(!step.searches(0, 10));
  step.shape = ~step.shape;
  CHECK(step.searches(0, 10));
}

TEST_CASE("Budget does not plan on more disk than there is") {
  const ResidualNet model(16, 4, 4);
  const Tensor loss = sg::mean(model(Tensor::zeros({Index{1} << 42, 4})));  // Each value takes 64 TiB.
  const auto smallest = [&](const std::string& folder) {
    return error_of<sg::OutOfMemory>([&] { sg::plan(loss, Budget{0, folder}); }).smallest_budget;
  };
  CHECK(smallest("no such folder, so its room is not known") < smallest(std::filesystem::temp_directory_path()));
}
