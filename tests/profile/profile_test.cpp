#include <map>
#include <slimgrad/detail/profile/recording.hpp>
#include <thread>

#include "support/support.hpp"

namespace {

/// Only for the CPU: the GPU's pinned readback buffer has an id too, which shifts the later ones.
template <class Step>
std::string ops_of_two_steps(Step step) {
  const Linear<> model(4, 1, {.bias = false});
  const Tensor x = Tensor::ones({10, 4});
  const Tensor y = Tensor::ones({10, 1});
  sg::compute(x);
  sg::compute(model.weight);
  sg::compute(y);
  const Profile profile;
  for (int i = 0; i < 2; ++i) step(sg::mse(model(x), y), model, sg::Sgd{.lr = 0.1, .momentum = 0.9});

  return profile.by_op();
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

}  // namespace

TEST_CASE("op by op: two steps of SGD with momentum, with Accumulate" * doctest::skip(on_gpu)) {
  CHECK(ops_of_two_steps([](const auto& loss, const auto& model, const auto& sgd) {
          sg::backward(loss);
          sg::step(model, sgd);
        }) == R"(forward
  linear  1 (input), 2 (parameter) -> 4 (activation)
  mse  4 (activation), 3 (input) -> 5 (activation)
backward
  mse backward  6 (autograd detail), 4 (activation), 3 (input) -> 4 (autograd detail)
  linear backward  4 (autograd detail), 1 (input) -> 7 (gradient)
step
  sgd  2 (parameter), 7 (gradient), 8 (optimizer state) -> 2 (parameter)
forward
  linear  1 (input), 2 (parameter) -> 9 (activation)
  mse  9 (activation), 3 (input) -> 10 (activation)
backward
  mse backward  11 (autograd detail), 9 (activation), 3 (input) -> 9 (autograd detail)
  linear backward  9 (autograd detail), 1 (input) -> 12 (gradient)
step
  sgd  2 (parameter), 12 (gradient), 8 (optimizer state) -> 2 (parameter)
)");
}

TEST_CASE("op by op: two steps of SGD with momentum, with InBackward" * doctest::skip(on_gpu)) {
  CHECK(ops_of_two_steps([](const auto& loss, const auto&, const auto& sgd) {
          sg::backward(loss, sg::save::Keep{}, sg::update::InBackward{sgd});
        }) == R"(forward
  linear  1 (input), 2 (parameter) -> 4 (activation)
  mse  4 (activation), 3 (input) -> 5 (activation)
backward
  mse backward  6 (autograd detail), 4 (activation), 3 (input) -> 4 (autograd detail)
  linear backward  4 (autograd detail), 1 (input) -> 7 (gradient)
  sgd  2 (parameter), 7 (gradient), 8 (optimizer state) -> 2 (parameter)
forward
  linear  1 (input), 2 (parameter) -> 9 (activation)
  mse  9 (activation), 3 (input) -> 10 (activation)
backward
  mse backward  11 (autograd detail), 9 (activation), 3 (input) -> 9 (autograd detail)
  linear backward  9 (autograd detail), 1 (input) -> 12 (gradient)
  sgd  2 (parameter), 12 (gradient), 8 (optimizer state) -> 2 (parameter)
)");
}

TEST_CASE("every event is named, the events add up to the peak, and every op's buffers are known") {
  const Slabs slabs(8);
  for_each_policy_pair([](auto train) {
    const ResidualNet model(3, 8, 32);
    const Profile profile(model);
    train(sg::mean(model(Tensor::randn({16, 8}))), model, sg::AdamW{});
    std::map<std::string_view, std::int64_t> live;
    std::int64_t peak = 0;
    double seconds = 0;
    std::map<std::string, int> states;
    for (const sg::MemoryEvent& event : profile.events()) {
      live[event.device] += event.bytes;
      peak = std::max(peak, live[on_gpu ? "GPU" : "host"]);
      REQUIRE(std::exchange(seconds, event.seconds) <= event.seconds);
      REQUIRE(!event.op.empty());
      if (event.category <= Category::OptimizerState) REQUIRE(event.parameter.starts_with("blocks."));
      if (event.op.starts_with("exp_avg")) REQUIRE(event.category == Category::OptimizerState);
      if (event.parameter == "blocks.1.up.weight" && event.shape == Shape(32, 8)) ++states[event.op];
    }
    CHECK(peak == profile.peak_bytes());
    CHECK(live["disk"] + live["pinned"] == 0);
    CHECK(states["exp_avg"] == 1);
    CHECK(states["exp_avg_sq"] == 1);
    CHECK(has(profile.by_phase(), "backward"));
    CHECK(!has(profile.by_op(), " 0 ("));
    CHECK(has(profile.by_op(), "linear+elementwise+linear backward"));
  });
}

TEST_CASE("the views name what was live before the profile, at the peak, and in each phase") {
  const Linear<> model(256, 1024);
  sg::compute(model.weight, model.bias);
  Profile profile;
  profile.add_model(model, "net");
  profile.phase("train");
  sg::backward(sg::sum(sg::softmax(model(Tensor::ones({8, 256})))),
               sg::save::Disk{std::filesystem::temp_directory_path()});
  profile.phase("");
  sg::step(model, sg::Sgd{});
  profile.stop();
  const std::size_t peak = profile.peak_bytes();
  sg::compute(Tensor::ones({1 << 20}));
  CHECK(profile.peak_bytes() == peak);

  const std::string text = printed(profile);
  INFO(text);
  CHECK(has(text, "in train: backward, at backward [1024, 256] of net.weight"));
  CHECK(has(text, "1.0 MiB  parameter        fill      [1024, 256]  net.weight"));
  CHECK(has(text, "1.0 MiB  gradient         backward  [1024, 256]  net.weight"));
  CHECK(has(text, "also in disk memory"));
  CHECK(has(text, "\n  train: forward "));
  CHECK(has(text, "\n  step "));
  CHECK(has(text, "pooled"));
}

TEST_CASE("a transferred parameter's buffers take the new module's names") {
  Linear<> from(3, 5);
  sg::backward(sg::sum(from(Tensor::ones({2, 3}))), sg::save::Keep{}, sg::update::InBackward{sg::Adam{}});
  Linear<> same(3, 5);
  Linear<double> wider(3, 5);
  sg::transfer(from, same);
  CHECK(has(Profile(same).by_category(), "exp_avg_sq  [5, 3]  weight"));
  sg::transfer(same, wider);
  CHECK(has(Profile(wider).by_category(), "exp_avg_sq  [5, 3]  weight"));
}

TEST_CASE("a long run keeps its peak and its latest events, in bounded room" * doctest::skip(simulated)) {
  const Linear<> model(4, 1);
  const Tensor x = Tensor::ones({10, 4});
  Profile profile(model, {.max_events = 100});
  for (int step = 0; step < 1500; ++step) {
    profile.phase("step " + std::to_string(step));
    if (step == 700) sg::compute(Tensor::zeros({12'345}));
    sg::backward(sg::sum(model(x)), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{}});
  }
  const sg::detail::profile::Recording seen = sg::detail::recorder_of(profile).recording();
  CHECK(seen.events.size() == 100);
  CHECK(seen.ops.size() <= 100);
  CHECK(profile.dropped_events() > 1000);
  for_each_visit(seen, [&](const std::string& name, double start, double end) {
    for (const auto& op : seen.ops)
      REQUIRE((op.start < start || op.start >= end || seen.phases[op.phase].name == name));
  });
  CHECK(seen.phases.size() <= 1010);
  CHECK(seen.timeline.size() <= 4096);
  CHECK(std::ranges::any_of(seen.timeline,
                            [&](const auto& sample) { return sample.live.total == profile.peak_bytes(); }));
  CHECK(has(profile.by_category(), "fill  [12345]"));
  CHECK(has(profile.by_op(), "earlier ops are left out"));
  CHECK(profile.events().back().phase == "later phases");
}

TEST_CASE("profiles may start, be read and end while other threads train") {
  std::atomic<bool> done{false};
  std::atomic<int> steps{0};
  {
    const Linear<> model(4, 4);
    const auto loss = [&] { return sg::sum(model(Tensor::ones({2, 4}))); };
    const sg::update::InBackward update{sg::Sgd{}};
    const std::size_t planned = sg::plan(loss(), sg::save::Keep{}, update).peak_bytes;
    std::thread trainer([&] {
      for (; !done; ++steps) sg::backward(loss(), sg::save::Keep{}, update);
    });
    for (int trial = 0; trial < 10; ++trial) {
      // Wherever in a step it starts, it then sees at least one whole step.
      const Profile profile;
      for (const int enough = steps + 2; steps < enough;) std::this_thread::yield();
      CHECK(profile.peak_bytes() == planned);
      CHECK(has(profile.by_op(), "linear backward"));
      CHECK(has(printed(profile), "By phase"));
    }
    done = true;
    trainer.join();
  }
  CHECK(Profile().peak_bytes() == 0);
}
