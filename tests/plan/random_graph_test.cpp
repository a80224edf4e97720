#include "support/random_graph.hpp"

#include "support/reference.hpp"

using sg::update::Accumulate;
using sg::update::InBackward;

namespace {

constexpr Index graph_width = 12;

template <class Loss, class Update>
std::size_t smallest_budget(const Loss& loss, const Update& update) {
  return error_of<sg::OutOfMemory>([&] { sg::plan(loss, sg::save::Budget{0}, update); }).smallest_budget.value_or(0);
}

}  // namespace

TEST_CASE_TEMPLATE("on random graphs every save policy gives the same bits", T, float, Bf16) {
  unsigned streamed = 0;
  const sg::Sgd rule{.lr = 0.05, .momentum = 0.9};
  for (unsigned seed = 0; seed < trials(18); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    // The first step follows a micro-batch, and the second does not.
    const auto train = [&](auto choose_policy, const auto& update) {
      const RandomGraph<T> model(seed, 5, graph_width);
      sg::backward(model.loss(), sg::save::Keep{}, seed % 3 == 0 ? Accumulate{}.in_float() : Accumulate{});
      for (int step = 0; step < 2; ++step) {
        const TensorOf<T> loss = model.loss();
        sg::backward(loss, choose_policy(loss), update);
        sg::step(model, rule);
      }
      return weights_of<T>(model);
    };
    const auto check = [&](const auto& update) {
      Values expected = train([](const auto&) { return sg::save::Keep{}; }, update);
      const auto check_policy = [&](const auto& save) {
        CHECK(train([&](const auto&) { return save; }, update) == expected);
      };
      check_policy(sg::save::Recompute{});
      check_policy(RedoAll{});
      seed % 4 < 2 ? check_policy(KeepAll{}) : check_policy(StoreAll{});
      CHECK(train([&](const auto& loss) { return sg::save::Budget{smallest_budget(loss, update)}; }, update) ==
            expected);
      return expected;
    };
    CHECK(difference(check(InBackward{rule}), check(Accumulate{}), std::is_same_v<T, Bf16> ? 0.03 : 1e-5) == "");
    check(InBackward{rule}.clip_norm(0.1));
    streamed +=
        printed(sg::plan(RandomGraph<T>(seed, 5, graph_width).loss())).find(" -> ") != std::string::npos ? 1 : 0;
  }
  CHECK(streamed >= trials(18) / 3);
}

TEST_CASE_TEMPLATE("on random graphs Recompute holds no more than Keep, and nor does the smallest Budget", T, float,
                   Bf16) {
  unsigned saved = 0;
  for (unsigned seed = 0; seed < trials(100); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    const RandomGraph<T> model(seed, seed % 5 < 2 ? 3 : 200, graph_width);
    const TensorOf<T> loss = model.loss();
    const auto check = [&](const auto& update) {
      const std::size_t kept = sg::plan(loss, sg::save::Keep{}, update).peak_bytes;
      const std::size_t recomputed = sg::plan(loss, sg::save::Recompute{}, update).peak_bytes;
      CHECK(recomputed <= kept);
      CHECK(smallest_budget(loss, update) <= kept);
      saved += recomputed < kept ? 1 : 0;
    };
    seed % 3 == 0 ? check(Accumulate{})
                  : check(seed % 3 == 1 ? InBackward{sg::Adam{}} : InBackward{sg::Adam{}}.clip_norm(1));
  }
  CHECK(saved >= trials(100) / 2);
}

TEST_CASE("on random graphs bfloat16 gradients are the same whether ops write them or the executor adds them up") {
  for (unsigned seed = 0; seed < trials(30); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    const auto gradients = [&](const Accumulate& update, int micro_batches) {
      const RandomGraph<Bf16> model(seed, 5, graph_width);
      for (int i = 0; i < micro_batches; ++i) sg::backward(model.loss(), sg::save::Keep{}, update);
      Values all;
      for (const auto& handle : sg::parameters(model)) {
        if (!handle.has_grad()) continue;
        for (const double value : values_of(handle.as<Bf16, Device>().grad())) all.push_back(value / micro_batches);
      }
      return all;
    };
    const Values once = gradients(Accumulate{}, 1);
    CHECK(relative_error(gradients(Accumulate{}, 3), once) < 0.05);
    CHECK(relative_error(gradients(Accumulate{}.in_float(), 3), once) < 0.05);
  }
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
      append_values(all, weights_of<double>(model));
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

TEST_CASE_TEMPLATE("on random graphs the plan is the measured peak, its rows add up to it, and the limit is exact", T,
                   float, Bf16) {
  for (unsigned seed = 0; seed < trials(15); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    for_each_save_policy([&](const auto& save) {
      const auto check = [&](auto update) {
        const RandomGraph<T> model(seed, 5, graph_width);
        if (seed % 5 < 3)
          sg::backward(model.loss(), sg::save::Keep{}, seed % 5 == 0 ? Accumulate{} : Accumulate{}.in_float());
        const TensorOf<T> loss = model.loss();
        const std::size_t start = live_bytes();
        const sg::Plan plan = sg::plan(loss, save, update);
        CHECK(listed_bytes(plan) == plan.peak_bytes);

        const MemoryLimit limit(plan.peak_bytes - 1);
        CHECK_FAILS(OutOfMemory, "this step needs", sg::backward(loss, save, update));
        CHECK(live_bytes() == start);
        sg::set_memory_limit<Device>(plan.peak_bytes);
        const Profile profile;
        sg::backward(loss, save, update);
        CHECK(profile.peak_bytes() == plan.peak_bytes);
      };
      check(seed % 4 < 2 ? Accumulate{} : Accumulate{}.in_float());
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
