#include "support/random_graph.hpp"

#include "support/reference.hpp"

using sg::update::InBackward;

namespace {

/// The simulator is slow.
constexpr unsigned trials(unsigned wanted) { return on_gpu ? wanted / 3 : wanted; }

/// Odd seeds run in slabs, on one worker or two.
struct Setting {
  Threads threads;
  Slabs slabs;

  explicit Setting(unsigned seed) : threads(seed % 4 == 1 ? 1 : 2), slabs(seed % 2 == 0 ? 0 : seed % 3 + 1) {}
};

constexpr Index graph_width = 12;

template <class Update>
std::size_t smallest_budget(const Tensor& loss, const Update& update) {
  return error_of<sg::OutOfMemory>([&] { sg::plan(loss, sg::save::Budget{0}, update); }).smallest_budget.value_or(0);
}

}  // namespace

TEST_CASE("on random graphs every save policy gives the same bits") {
  int streamed = 0;
  for (unsigned seed = 0; seed < trials(30); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    const auto train = [&](auto choose_policy, const auto& update) {
      const RandomGraph<float> model(seed, 5, graph_width);
      for (int step = 0; step < 2; ++step) {
        const Tensor loss = model.loss();
        sg::backward(loss, choose_policy(loss), update);
        sg::step(model, sg::Sgd{.lr = 0.05, .momentum = 0.9});
      }
      return weights_of(model);
    };
    const auto check = [&](const auto& update) {
      Values expected = train([](const Tensor&) { return sg::save::Keep{}; }, update);
      for_each_save_policy(
          [&](const auto& save) { CHECK(train([&](const Tensor&) { return save; }, update) == expected); });
      CHECK(train([&](const Tensor& loss) { return sg::save::Budget{smallest_budget(loss, update)}; }, update) ==
            expected);
      return expected;
    };
    CHECK(difference(check(InBackward{sg::Sgd{.lr = 0.05, .momentum = 0.9}}), check(sg::update::Accumulate{}), 1e-5) ==
          "");
    streamed +=
        printed(sg::plan(RandomGraph<float>(seed, 5, graph_width).loss())).find(" -> ") != std::string::npos ? 1 : 0;
  }
  CHECK(streamed >= trials(10));
}

TEST_CASE("on random graphs slabs change the results only by rounding") {
  for (unsigned seed = 0; seed < trials(60); ++seed) {
    INFO("seed ", seed);
    const auto train = [&](Index slab, int threads) {
      const Slabs slabs(slab);
      const Threads scope(threads);
      const RandomGraph<double> model(seed, 5, graph_width);
      sg::backward(model.loss(), sg::save::Recompute{}, InBackward{sg::Sgd{.lr = 0.5, .momentum = 0.9}}.clip_norm(0.5));
      Values all = values_of(model.loss());
      for (const double value : weights_of<double>(model)) all.push_back(value);
      return all;
    };
    const Values whole = train(0, 1);
    CHECK(difference(train(5, 1), whole, 1e-10) == "");
    CHECK(difference(train(1 + seed % 2, 3), whole, 1e-10) == "");
  }
}

TEST_CASE("on random graphs the gradients agree with finite differences") {
  for (unsigned seed = 0; seed < trials(12); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    const RandomGraph<double> model(seed, 5, 4);  // As wide as a summary of logits, so buffers match in size.
    Inputs<double> inputs;
    inputs.all.push_back(model.layers[3].weight.tied());
    CHECK(finite_difference_mismatch(inputs, [&](const auto&) { return model.loss(); }) == "");
  }
}

TEST_CASE("on random graphs the plan is the measured peak, its rows add up to it, and the limit is exact") {
  for (unsigned seed = 0; seed < trials(20); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    for_each_save_policy([&](const auto& save) {
      const auto check = [&](auto update) {
        const RandomGraph<float> model(seed, 5, graph_width);
        if (seed % 5 < 2) sg::backward(model.loss());
        const Tensor loss = model.loss();
        const std::size_t start = live_bytes();
        const sg::Plan plan = sg::plan(loss, save, update);
        std::istringstream lines(printed(plan));
        std::size_t listed = 0;
        for (std::string line; std::getline(lines, line);)
          listed += line.find(" B ") == std::string::npos ? 0 : std::stoul(line);
        CHECK(listed == plan.peak_bytes);

        const MemoryLimit limit(plan.peak_bytes - 1);
        CHECK_FAILS(OutOfMemory, "this step needs", sg::backward(loss, save, update));
        CHECK(live_bytes() == start);
        sg::set_memory_limit<Device>(plan.peak_bytes);
        const Profile profile;
        sg::backward(loss, save, update);
        CHECK(profile.peak_bytes() == plan.peak_bytes);
      };
      check(sg::update::Accumulate{});
      check(InBackward{sg::Adam{}});
      check(InBackward{sg::Adam{}}.clip_norm(1));
    });
  }
}

TEST_CASE("on random graphs Budget never passes its bytes, and names the smallest that works") {
  for (unsigned seed = 0; seed < trials(20); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    const auto update = InBackward{sg::Adam{}}.clip_norm(1);
    for (const std::size_t extra : {0, 300, 1000, 3000}) {
      const RandomGraph<float> model(seed, 20, graph_width);
      const Tensor loss = model.loss();
      const std::size_t smallest = smallest_budget(loss, update);
      CHECK_FAILS(OutOfMemory, "the smallest budget", sg::backward(loss, sg::save::Budget{smallest - 1}, update));
      CHECK(live_bytes() == 0);
      CHECK(smallest <= sg::plan(loss, sg::save::Keep{}, update).peak_bytes);
      const Profile profile;
      sg::backward(loss, sg::save::Budget{smallest + extra}, update);
      CHECK(profile.peak_bytes() <= smallest + extra);
    }
  }
}
