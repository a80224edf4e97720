#include "distributed/support.hpp"

namespace ranks {
TEST_SUITE_BEGIN("ranks" * doctest::skip());

/// Each rank starts from other weights, and must end where one process does that starts from rank 0's.
template <class T = float, class Policy>
void compare_with_one_process(const Policy& policy, double tolerance) {
  const World world;
  for (const Index width : {0, 256, 24}) {
    INFO("slabs of ", width);
    const Slabs slabs(width);
    const Net<T> alone;
    const Net<T> shared(world.rank());
    const Values start = alone.weights();
    for (int step = 0; step < 3; ++step) {
      sg::backward(alone.joined_loss(step), Keep{}, policy);
      sg::backward(shared.own_loss(step), Keep{}, DataParallel{world, policy});
    }
    CHECK(drift(shared.weights(), alone.weights(), start) < tolerance);
    CHECK(all_have(shared.weights()));
    CHECK(live_bytes(Category::Gradient) + live_bytes(Category::Temporary) == 0);
  }
}

TEST_CASE("ranks match one process on the joined batch") {
  REQUIRE(World().size() > 1);
  compare_with_one_process(InBackward{sg::Sgd{.lr = 0.1, .momentum = 0.9}}, 1e-4);
  compare_with_one_process(InBackward{adam}, 1e-4);
  compare_with_one_process<double>(InBackward{adam}, 1e-12);
  compare_with_one_process(InBackward{sg::Sgd{.lr = 0.1}}.clip_norm(0.05), 1e-3);
  compare_with_one_process(InBackward{sg::Adafactor{}}.clip_norm(0.05), 1e-3);
  // These round stochastically.
  compare_with_one_process(InBackward{sg::AdamW8bit{.lr = 0.01, .eps = 1e-4}}, 0.02);
  compare_with_one_process<Bf16>(InBackward{adam}, 0.1);
}

TEST_CASE("gradients are averaged before the update") {
  const World world;
  const Parameter w = scalar(0);
  const auto loss =
      sg::backward(w * (1 + 2 * world.rank()), Keep{}, DataParallel{world, InBackward{sg::Sgd{.lr = 0.1}}});
  CHECK(w.item() == Approx(-0.1 * world.size()));
  CHECK(loss.item() == 0);
  CHECK(world.mean(1 + 2 * world.rank()) == world.size());
}

TEST_CASE("neither the save policy nor the threads' timing changes the bits of ranks") {
  const Slabs slabs(32);
  const Threads threads(2);
  Values first;
  for_each_save_policy([&](const auto& save) {
    const Net net;
    for (int step = 0; step < 2; ++step)
      sg::backward(net.own_loss(step), save, DataParallel{World(), InBackward{adam}.clip_norm(0.1)});
    if (first.empty()) first = net.weights();
    CHECK(net.weights() == first);
  });
  const Net alone;
  const Values start = alone.weights();
  for (int step = 0; step < 2; ++step) sg::backward(alone.joined_loss(step), Keep{}, InBackward{adam}.clip_norm(0.1));
  CHECK(drift(first, alone.weights(), start) < 1e-4);
}

TEST_CASE("stored gradients are averaged by Accumulate, by a later step and by sg::step") {
  const World world;
  const Net alone;
  const Values start = alone.weights();
  for (int step = 0; step < 2; ++step) sg::backward(alone.joined_loss(step), Keep{}, InBackward{adam}.clip_norm(0.1));
  for (const int way : {0, 1, 2}) {
    INFO("way ", way);
    const Net net;
    const DataParallel policy{world, InBackward{sg::group(net, adam)}.clip_norm(0.1)};
    for (int step = 0; step < 2; ++step) {
      const auto half = [&](Index which) { return Tensor(net.loss(step, 4 * world.rank() + 2 * which, 2) / 2); };
      sg::backward(half(0));
      if (way == 0) {
        sg::backward(half(1), Keep{}, policy);
      } else if (way == 1) {
        sg::backward(half(1));
        sg::step(net, DataParallel{world, InBackward{adam}.clip_norm(0.1)});
      } else {
        sg::backward(half(1), Keep{}, DataParallel{world, Accumulate{}});
        CHECK(all_have(values_of(net.down.weight.grad())));
        sg::clip_grad_norm(net, 0.1);
        sg::step(net, adam);
      }
    }
    CHECK(drift(net.weights(), alone.weights(), start) < 1e-4);
    CHECK(all_have(net.weights()));
  }
}

TEST_CASE("with micro-batches, sg::step starts the ranks alike and averages their statistics") {
  const World world;
  const DataParallel policy{world, InBackward{sg::Sgd{.lr = 0.01}}};
  const Tensor x = Tensor::from({0, 2}, {2, 1}) + 10 * world.rank();
  sg::seed(world.rank());
  examples::Wide<float, Device> model(1);
  const auto loss = [&] { return sg::sum(model.down(model.norm(x))); };
  sg::backward(loss());
  for (int attempt = 0; attempt < 2; ++attempt)
    CHECK_FAILS(ValueError, "come from other weights", sg::step(model, policy));
  sg::clear_grad(model);
  model.norm.running_mean.assign(Tensor::full({1}, world.rank()));
  sg::step(model, policy);
  CHECK(all_have(weights_of(model)));
  double expected = 0;
  for (const bool in_backward : {false, true}) {
    sg::backward(loss());
    if (in_backward) {
      sg::backward(loss(), Keep{}, policy);
    } else {
      sg::backward(loss());
      sg::step(model, policy);
    }
    expected = 0.81 * expected + 0.19 * (1 + 10 * world.mean(world.rank()));
    CHECK(model.norm.running_mean.item() == Approx(expected));
    CHECK(all_have(weights_of(model)));
  }
  if (world.rank() == 0) sg::copy_weights(BatchNorm<>(1), model.norm);
  sg::step(model, policy);
  CHECK(model.norm.running_mean.item() == 0);
}

TEST_CASE("a rank's own update is undone by the next joint step") {
  const World world;
  const Parameter w = scalar(1);
  sg::backward(w * 1, Keep{}, DataParallel{world, Accumulate{}});
  sg::backward(w * world.rank());
  sg::step(w, sg::Sgd{.lr = 0.5});
  sg::backward(w * 1, Keep{}, DataParallel{world, InBackward{sg::Sgd{.lr = 0.25}}});
  CHECK(w.item() == Approx(0.25));
  if (world.rank() == 0) sg::clear_state(w);
  sg::backward(w * 1, Keep{}, DataParallel{world, InBackward{sg::Sgd{.lr = 0.25}}});
  CHECK(w.item() == Approx(0));
}

TEST_CASE("ranks may cut their slabs differently") {
  const World world;
  const Net alone;
  const Net net;
  const Values start = alone.weights();
  sg::backward(alone.joined_loss(0), Keep{}, InBackward{adam});
  const Slabs slabs(world.rank() == 0 ? 32 : 48);
  sg::backward(net.own_loss(0), Keep{}, DataParallel{world, InBackward{adam}});
  CHECK(drift(net.weights(), alone.weights(), start) < 1e-4);
}

TEST_CASE("with groups, ranks may use different parameters in different orders") {
  const World world;
  const Slabs slabs(16);
  // Rank 0 runs blocks 0, 1 and 2. The others run 2, read 0 without a gradient, and then run 3. Nobody runs 4.
  const auto loss_of = [](const ResidualNet& net, int rank) {
    const Tensor x = sg::sin(Tensor::ones({3, 1}) * sg::reshape(vector_of({1, 2, 3, 4, 5, 6, 7, 8.0 + rank}), {1, 8}));
    const auto& blocks = net.blocks;
    const Tensor y =
        rank == 0 ? blocks[2](blocks[1](blocks[0](x))) : blocks[3](blocks[2](x) * sg::detach(blocks[0](x)));
    return sg::mean(y * y);
  };
  const auto compare = [&](const auto& policy_for) {
    sg::seed(0);
    const ResidualNet alone(5, 8, 64);
    sg::seed(world.rank());
    const ResidualNet net(5, 8, 64);
    const Values start = weights_of(alone);
    for (int step = 0; step < 2; ++step) {
      Tensor total = scalar(0);
      for (int rank = 0; rank < world.size(); ++rank) total = total + loss_of(alone, rank) / world.size();
      sg::backward(total, Keep{}, policy_for(alone));
      sg::backward(loss_of(net, world.rank()), Keep{}, DataParallel{world, policy_for(net)});
      for (const ResidualNet* each : {&alone, &net}) sg::step(*each, adam);
    }
    CHECK(drift(weights_of(net), weights_of(alone), start) < 1e-3);
    CHECK(all_have(weights_of(net)));
    CHECK(weights_of(net.blocks[4]) == weights_of(alone.blocks[4]));
  };
  compare([](const ResidualNet& net) { return InBackward{sg::group(net, adam)}.clip_norm(0.1); });
  compare([](const ResidualNet& net) { return InBackward{sg::group(net, sg::Adafactor{})}; });
  compare([](const ResidualNet& net) { return Accumulate{net}; });
}

TEST_CASE("frozen weights, statistics and weights that are assigned later become rank 0's or the mean") {
  const World world;
  sg::seed(world.rank());
  Linear<> frozen(2, 2);
  const BatchNorm<> norm(2);
  Parameter w = scalar(1);
  sg::set_trainable(frozen, false);
  const Tensor x = Tensor::from({0, 0, 2, 2}, {2, 2}) + world.rank();
  for (int step = 0; step < 2; ++step) {
    w.assign(scalar(5 + world.rank()));
    sg::backward(sg::sum(frozen(norm(x))) + w, Keep{}, DataParallel{world, InBackward{sg::Sgd{.lr = 1}}});
    CHECK(w.item() == Approx(4));
    if (step == 0) CHECK(norm.running_mean.to_vector()[0] == Approx(0.1 * (1 + world.mean(world.rank()))));
  }
  CHECK(all_have(weights_of(frozen)));
  CHECK(all_have(weights_of(norm)));
}

TEST_CASE("ranks with one seed draw the same weights and different masks") {
  const World world;
  sg::seed(3);
  const Tensor x = Tensor::randn({1, 8, 2, 4});
  CHECK(all_have(values_of(x)));
  CHECK_FALSE(all_have(values_of(sg::dropout(x, 0.5))));
  CHECK_FALSE(all_have(values_of(sg::attention(x, x, x, {.dropout = 0.5}))));
}

TEST_CASE("a rank holds its share of the state, a few gradients, and what the plan says") {
  const World world;
  const auto measure = [&](const auto& rule) {
    const ResidualNet net(6, 64, 1000);
    const Tensor x = Tensor::randn({2, 64});
    const InBackward inner{rule};
    sg::backward(sg::mean(net(x)), Keep{}, inner);
    const auto whole = static_cast<double>(live_bytes(Category::OptimizerState));
    const std::size_t alone = sg::plan(sg::mean(net(x)), Keep{}, inner).peak_bytes;
    const DataParallel policy{world, inner};
    for (const bool from_nothing : {false, true}) {
      if (from_nothing) sg::clear_state(net);
      sg::backward(sg::mean(net(x)), Keep{}, policy);
      CHECK(std::abs(static_cast<double>(live_bytes(Category::OptimizerState)) * world.size() / whole - 1) < 0.05);
    }
    const sg::Plan plan = sg::plan(sg::mean(net(x)), Keep{}, policy);
    const Profile profile;
    sg::backward(sg::mean(net(x)), Keep{}, policy);
    CHECK(profile.peak_bytes() == plan.peak_bytes);
    CHECK(profile.peak_bytes(Category::Gradient) < live_bytes(Category::Parameter) / 5);
    CHECK(printed(plan).find("buckets for the other ranks") != std::string::npos);
    CHECK_FAILS(ValueError, "only its share", sg::backward(sg::mean(net(x)), Keep{}, inner));
    return plan.peak_bytes < alone;
  };
  CHECK(measure(adam));
  CHECK(measure(sg::AdamW8bit{}));
  measure(sg::Adafactor{});
}

TEST_CASE("slabs go on streaming among ranks") {
  const Slabs slabs(16);
  const ResidualNet net(1, 64, 256);
  const Profile profile;
  sg::backward(sg::mean(net(Tensor::randn({2, 64}))), Keep{}, DataParallel{World(), InBackward{adam}});
  CHECK(profile.peak_bytes(Category::Gradient) < sizeof(float) * 64 * 16);
}

TEST_CASE("experts and a fused gate-and-up projection stream among ranks that route and ignore different rows") {
  const World world;
  const Slabs slabs(16);
  const auto trained = [](Index first, Index count, const auto& policy) {
    sg::seed(0);
    std::vector<Parameter> weights;
    for (const Shape& shape : {Shape(5, 8, 8), Shape(80, 8), Shape(8, 40), Shape(40, 8)})
      weights.emplace_back(Tensor::randn(shape) * 0.3);
    const Labels rows = Labels::arange(first, first + count);
    const Tensor x =
        sg::reshape(sg::sin(sg::cast<float>(Labels::arange(8 * first, 8 * (first + count)))), {count, 1, 8});
    const Tensor mixed = sg::expert_linear(x, weights[0], sg::unsqueeze(sg::minimum(rows, 3), 1));
    const std::vector halves = sg::split(sg::linear(mixed, weights[1]), -1, {40, 40});
    const Tensor logits = sg::linear(sg::linear(sg::swish(halves[0]) * halves[1], weights[2]), weights[3]);
    sg::backward(
        sg::mean(sg::cross_entropy(logits, sg::unsqueeze(sg::where(rows == 1, -100, rows), 1), {sg::Reduction::None})),
        Keep{}, policy);
    return weights_of(weights);
  };
  const Values alone = trained(0, 3 * world.size(), InBackward{adam});
  CHECK(difference(trained(3 * world.rank(), 3, DataParallel{world, InBackward{adam}}), alone, 1e-4) == "");
}

TEST_CASE("a tied table's gradient is deferred among ranks too, though their ids differ") {
  const World world;
  const auto train = [&](Index slab) {
    const Slabs slabs(slab);
    sg::seed(0);
    const Embedding<> table(200, 8);
    const Labels ids = Labels::from({world.rank(), 199 - 50 * world.rank()}, {2});
    const Profile profile;
    sg::backward(sg::cross_entropy(sg::linear(sg::sin(table(ids)), table.weight), ids), Keep{},
                 DataParallel{world, InBackward{sg::Sgd{.lr = 1}}.clip_norm(1)});
    CHECK((profile.peak_bytes(Category::Gradient) == 0) == (slab > 0));
    return values_of(table.weight);
  };
  CHECK(difference(train(48), train(0), 1e-6) == "");
}

TEST_SUITE_END();
}  // namespace ranks
