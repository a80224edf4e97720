#include <pthread.h>
#include <sstream>
#include <thread>

#include "support/random_graph.hpp"
#include "support/reference.hpp"

using sg::update::InBackward;

namespace {

/// Schedules a step without running it.
template <class Save, class Update>
std::string describe(const Tensor& loss, Save save, Update update) {
  using namespace sg::detail;
  Graph graph =
      Tracer::trace(std::span(&edge_of(loss), 1), true, {}, [&](const Slot& slot) { return intent_of(update, slot); });
  place_values(graph, borrowed_tag(save));
  constexpr const char* verbs[] = {"compute", "check", "new",  "zero",   "seed",
                                   "diff",    "free",  "drop", "update", "commit"};
  std::ostringstream text;
  for (const Step& step : make_schedule(graph).steps) {
    text << verbs[static_cast<int>(step.action)];
    if (step.vertex >= 0) text << step.vertex;
    if (step.donor >= 0) text << '<' << step.donor;
    text << ' ';
  }
  return text.str();
}

/// The smallest limit under which `step` runs, given that `peak` is enough.
void check_limit_is_exact(std::size_t peak, const std::function<void()>& step) {
  const std::size_t start = sg::live_bytes();
  const MemoryLimit limit(peak - 1);
  CHECK_FAILS(OutOfMemory, "this step needs", step());
  CHECK(sg::live_bytes() == start);
  sg::set_memory_limit(peak);
  CHECK_NOTHROW(step());
}

}  // namespace

TEST_CASE("a schedule is plain data, made without running or allocating anything") {
  const Parameter w(Tensor::ones({4, 4}));  // 0
  const Tensor x = Tensor::ones({2, 4});    // 1
  const Tensor z = sg::linear(x, w);        // 2
  const Tensor h = sg::swish(z);            // 3
  const Tensor loss = sg::sum(sg::linear(h, w));
  CHECK(describe(loss, sg::save::Keep{}, InBackward{sg::Sgd{}}) ==
        "compute2 compute3 compute4 free3 compute5 free4 check new5 zero5 seed5 new4 diff5 drop5 "
        "compute3 new0 diff4 free3 new3 diff4 drop4 new2<3 diff3 free2 diff2 drop2 update0 ");
  CHECK(sg::live_bytes() == 0);
}

TEST_CASE("on random graphs every save policy gives the same bits, and update policies agree") {
  for (unsigned seed = 0; seed < 25; ++seed) {
    INFO("seed ", seed);
    Values expected;
    for_each_policy_pair([&](auto train) {
      const RandomGraph<float> model(seed, 5, 7);
      for (int step = 0; step < 2; ++step) train(model.loss(), model, sg::Sgd{.lr = 0.05, .momentum = 0.9});
      if (expected.empty()) expected = weights_of(model);
      CHECK(weights_of(model) == expected);
    });
  }
}

TEST_CASE("on random graphs the gradients agree with finite differences") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    INFO("seed ", seed);
    const RandomGraph<double> model(seed, 5, 3);
    Inputs<double> inputs;
    inputs.all.push_back(model.layers[3].weight.tied());
    CHECK(finite_difference_mismatch(inputs, [&](const auto&) { return model.loss(); }) == "");
  }
}

TEST_CASE("on random graphs the peak is known to the byte before anything runs") {
  for (unsigned seed = 0; seed < 25; ++seed) {
    INFO("seed ", seed);
    for_each_save_policy([&](auto save) {
      const auto check = [&](auto update) {
        const auto prepared = [&] {
          RandomGraph<float> model(seed, 5, 7);
          if (seed % 2 == 0) sg::backward(model.loss());
          return model;
        };
        std::size_t peak = 0;
        {
          const RandomGraph<float> model = prepared();
          const sg::MemoryProfile<> profile;
          sg::backward(model.loss(), save, update);
          peak = profile.peak_bytes();
        }
        const RandomGraph<float> model = prepared();
        check_limit_is_exact(peak, [&] { sg::backward(model.loss(), save, update); });
      };
      check(sg::update::Accumulate{});
      check(InBackward{sg::Adam{}});
      check(InBackward{sg::Adam{}}.clip_norm(1));
    });
  }
}

TEST_CASE("a graph of a million steps is walked and destroyed on a small stack") {
  const auto work = [](void*) -> void* {
    const Parameter x(scalar(1));
    for (const bool train : {false, true}) {
      Tensor y = x;
      for (int i = 0; i < 1'000'000; ++i) y = 0.5 * y + 0.5 * y;
      if (train) sg::backward(y, sg::save::Recompute{});
    }
    CHECK(x.grad().item() == 1);
    return nullptr;
  };
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 256 << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &small, work, nullptr) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&small);
  CHECK(sg::live_bytes() == 0);
}

TEST_CASE("separate models train on separate threads, from shared data") {
  const Tensor data = Tensor::randn({8, 16});
  const auto train = [&](Values& result) {
    sg::seed(1);
    const ResidualNet model(3, 16, 32);
    for (int step = 0; step < 50; ++step)
      sg::backward(sg::mse(model(data), data), sg::save::Recompute{}, InBackward{sg::Adam{}});
    result = weights_of(model);
  };
  Values results[3];
  std::thread first(train, std::ref(results[0]));
  std::thread second(train, std::ref(results[1]));
  first.join();
  second.join();
  train(results[2]);
  CHECK(results[0] == results[2]);
  CHECK(results[1] == results[2]);
}
