#include "distributed/support.hpp"

#ifdef SLIMGRAD_SIMULATED
#include "simulator/simulator.hpp"
#endif

namespace ranks {
TEST_SUITE_BEGIN("ranks" * doctest::skip());

TEST_CASE("what fails early on one rank throws on all, and the next step works") {
  const World world;
  const bool is_last = world.rank() + 1 == world.size();
  const Net net;
  const Net unharmed;
  for (const bool clips : {false, true}) {
    const DataParallel policy{world, clips ? InBackward{adam}.clip_norm(1) : InBackward{adam}};
    const auto step = [&](const Tensor& loss) { sg::backward(loss, Keep{}, policy); };
    const Tensor stale = net.own_loss(0);
    step(net.own_loss(0));
    const Values before = net.weights();
    CHECK_FAILS(NonFiniteError, is_last ? "backward: the loss is inf" : "rank ",
                step(net.own_loss(1) + (is_last ? inf : 0)));
    CHECK_FAILS(StaleError, "has changed", step(is_last ? stale : net.own_loss(1)));
    CHECK_FAILS(ValueError, "embedding",
                step(net.own_loss(1) + sg::sum(net.table(Labels::full({1}, is_last ? 11 : 0)))));
    {
      const Tensor loss = net.own_loss(1);
      const MemoryLimit limit(is_last ? live_bytes() + 100 : 0);
      CHECK_FAILS(OutOfMemory, "this step needs", step(loss));
    }
    if (clips)
      CHECK_FAILS(NonFiniteError, "norm",
                  step(net.own_loss(1) + sg::sqrt(net.gain - sg::detach(net.gain) + (is_last ? 0 : 1))));
    CHECK(net.weights() == before);
    step(net.own_loss(1));
    for (int i = 0; i < 2; ++i) sg::backward(unharmed.own_loss(i), Keep{}, policy);
    CHECK(net.weights() == unharmed.weights());
  }
}

TEST_CASE("all ranks agree on a gradient that is not finite, whichever has its shard") {
  const World world;
  const bool is_last = world.rank() + 1 == world.size();
  const auto check = [&](const auto& rule) {
    const Net net;
    const Values start = net.weights();
    // One element of one rank's gradient is infinite.
    const auto loss = [&] {
      const Tensor first = sg::slice(net.up.bias, 0, 0, 1);
      return net.own_loss(0) + sg::sum(sg::sqrt(first - sg::detach(first) + (is_last ? 0 : 1)));
    };
    const float spared = net.up.bias.to_vector()[0];
    const InBackward inner{sg::group(net, rule)};
    const auto error = error_of<sg::NonFiniteError>([&] { sg::backward(loss(), Keep{}, DataParallel{world, inner}); });
    CHECK(error.parameter == "up.bias");
    CHECK(error.partial);
    CHECK(net.up.bias.to_vector()[0] == spared);
    CHECK(std::isfinite(relative_error(net.weights(), start)));
    CHECK(net.weights() != start);
    CHECK(all_have(net.weights()));

    std::int64_t skipped = 0;
    const auto skipping = inner.skip_non_finite(skipped);
    sg::backward(loss(), Keep{}, DataParallel{world, skipping});
    sg::backward(loss(), Keep{}, DataParallel{world, skipping.clip_norm(1)});
    sg::backward(net.own_loss(0) + (is_last ? inf : 0), Keep{}, DataParallel{world, skipping});
    sg::backward(net.own_loss(0), Keep{}, DataParallel{world, skipping});
    CHECK(skipped == 3);
    CHECK(all_have(net.weights()));

    if (sanitized) return;  // Finding the line takes a minute in that build.
    const sg::DetectAnomaly detecting;
    CHECK_FAILS(NonFiniteError, "came in backward, from sum of sqrt(",
                sg::backward(loss(), Keep{}, DataParallel{world, inner}));
  };
  check(adam);
  check(sg::Adafactor{});
}

TEST_CASE("huge gradients are clipped, and micro-batches that were summed in float are averaged") {
  const World world;
  const ParameterOf<Bf16> w(TensorOf<Bf16>::zeros({4}));
  for (int i = 0; i < 299; ++i) sg::backward(sg::sum(w) * 0x1p90, Keep{}, Accumulate{}.in_float());
  sg::backward(sg::sum(w) * 0x1p90, Keep{}, DataParallel{world, InBackward{sg::Sgd{.lr = 1}}.clip_norm(2)});
  CHECK_CLOSE(w, 0.005, ({-1, -1, -1, -1}));
  CHECK(all_have(values_of(w)));
}

TEST_CASE("a sparse gradient is refused on every rank, and the next step works") {
  const Embedding<> table(5, 2);
  const DataParallel update{World(), InBackward{sg::Sgd{.lr = 1}}};
  const auto loss = [&](bool sparse) {
    return sg::sum(sg::embedding(table.weight, Labels::ones({1}), {.sparse = sparse}));
  };
  CHECK_FAILS(ValueError, "has a sparse gradient", sg::backward(loss(true), Keep{}, update));
  sg::backward(loss(false), Keep{}, update);
  CHECK(all_have(values_of(table.weight)));
}

TEST_CASE("a rank with no room to cut its share out of whole state leaves all as they were") {
  const Net net;
  const auto step = [&](const auto& policy) { sg::backward(net.loss(0, 0, 2), Keep{}, policy); };
  step(InBackward{adam});
  {
    const MemoryLimit limit(World().rank() == 1 ? live_bytes() + 100 : 0);
    CHECK_FAILS(OutOfMemory, "exp_avg", step(DataParallel{World(), InBackward{adam}}));
  }
  step(DataParallel{World(), InBackward{adam}});
  CHECK(all_have(net.weights()));
}

TEST_CASE("ranks that disagree get an error") {
  const World world;
  const bool is_first = world.rank() == 0;
  const Parameter a = scalar(1);
  const Parameter b = scalar(1);
  const Parameter c = scalar(1);
  const Parameter uneven = Tensor::ones({is_first ? 2 : 3});
  const InBackward sgd{sg::Sgd{.lr = 1}};
  const auto step = [&](const Tensor& loss, const auto& inner) {
    sg::backward(loss, Keep{}, DataParallel{world, inner});
  };
  CHECK_FAILS(ValueError, "sg::group", step(is_first ? Tensor(a * b) : Tensor(a * a), sgd));
  CHECK_FAILS(ValueError, "sg::group", step(a * (is_first ? b : c), sgd));
  CHECK_FAILS(ValueError, "sg::group", step(is_first ? a : b, sgd));
  CHECK_FAILS(ValueError, "sg::group", step(is_first ? Tensor(a) : scalar(1), sgd));
  CHECK_FAILS(ValueError, "its shape", step(sg::sum(uneven), sgd));
  CHECK_FAILS(ValueError, "clip_norm", step(a, is_first ? sgd.clip_norm(1) : sgd));
  CHECK_FAILS(ValueError, "the same order", is_first ? (void)world.mean(0) : step(a, sgd));
  CHECK(a.item() == 1);

  // Parameters that one rank has made for itself neither hide a difference nor look like one.
  if (is_first) CHECK(Parameter(scalar(0)).size() == 1);
  const Parameter d = scalar(1);
  const Parameter e = scalar(1);
  CHECK_FAILS(ValueError, "sg::group", step(is_first ? d : e, sgd));
  const Parameter own = is_first ? Parameter(scalar(0)) : Parameter();
  const Parameter later = scalar(1);
  step(later, sgd);
  step(d, sgd);
  CHECK(later.item() == Approx(0));
  CHECK_FAILS(ValueError, "sg::group", step(is_first ? later : d, sgd));
}

TEST_SUITE_END();

// Each of these ends its job.
TEST_SUITE_BEGIN("endings" * doctest::skip());

TEST_CASE("a rank leaves") {
  const World world;
  const Net net;
  const auto step = [&] { sg::backward(net.own_loss(0), Keep{}, DataParallel{world, InBackward{adam}}); };
  step();
  if (world.rank() == 1) return;
  CHECK_FAILS(DeviceError, "rank 1 has ended", step());
  CHECK_FAILS(DeviceError, "cannot go on", step());
}

TEST_CASE("a rank exits with an error") {
  if (World().rank() == 1) std::exit(3);
  MPI_Barrier(MPI_COMM_WORLD);
}

struct Fragile {
  template <class T, class D>
  void update(const sg::update::Gradient<T, D>& /*gradient*/) const {
    if (World().rank() == 1) throw std::runtime_error("fragile");
  }

  static sg::update::Intent intend(const auto& /*parameter*/) { return {.keeps_gradient = false}; }
};

TEST_CASE("a rank fails in backward") {
  const Net net;
  const auto step = [&] { sg::backward(net.own_loss(0), Keep{}, DataParallel{World(), Fragile{}}); };
  const std::string first = message_of<sg::Error>(step);
  std::printf("%s. Then: %s\n", first.c_str(), message_of<sg::DeviceError>(step).c_str());
}

#ifdef SLIMGRAD_SIMULATED
TEST_CASE("each rank sees one GPU, and then the network fails") {
  simulator::settings.gpus = 1;
  const World world;
  const Net net;
  const auto step = [&] { sg::backward(net.own_loss(0), Keep{}, DataParallel{world, InBackward{sg::Sgd{}}}); };
  step();
  simulator::settings.network_is_down = true;
  std::printf("Trained. Then: %s\n", message_of<sg::DeviceError>(step).c_str());
}
#endif

TEST_SUITE_END();
}  // namespace ranks
