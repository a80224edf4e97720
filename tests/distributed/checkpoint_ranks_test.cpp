#include "distributed/support.hpp"
#include "io/support.hpp"

namespace ranks {
TEST_SUITE_BEGIN("ranks" * doctest::skip());

/// Rank 0's temporary folder.
struct CommonFolder {
  TemporaryFolder own;
  std::filesystem::path path;

  CommonFolder() {
    std::string name = own.path;
    MPI_Bcast(name.data(), static_cast<int>(name.size()), MPI_CHAR, 0, MPI_COMM_WORLD);
    path = name;
  }
  CommonFolder(const CommonFolder&) = delete;
  CommonFolder& operator=(const CommonFolder&) = delete;
  ~CommonFolder() { MPI_Barrier(MPI_COMM_WORLD); }
};

template <class Rule>
void resume_in_every_way(const Rule& rule, double tolerance) {
  const World world;
  const CommonFolder folder;
  const auto path = folder.path / "checkpoint";
  const DataParallel policy{world, InBackward{rule}};
  const auto train = [&](const Net<>& net, int first, int end) {
    for (int step = first; step < end; ++step) sg::backward(net.own_loss(step), Keep{}, policy);
  };
  Values start;
  Values expected;
  {
    const Net net;
    train(net, 0, 2);
    sg::io::save_checkpoint(net, path, {{"step", "2"}});
    start = net.weights();
    train(net, 2, 4);
    expected = net.weights();
  }
  std::size_t whole = 0;
  {
    const Net alone(1);
    CHECK(sg::io::load_checkpoint(alone, path).at("step") == "2");
    whole = live_bytes(Category::OptimizerState);
    sg::io::save_checkpoint(alone, folder.own.path / "alone", {{"step", "2"}});
    CHECK(bytes_of(folder.own.path / "alone") == bytes_of(path));
    for (int step = 2; step < 4; ++step) sg::backward(alone.joined_loss(step), Keep{}, InBackward{rule});
    CHECK(drift(alone.weights(), expected, start) < tolerance);
  }
  for (const bool in_shares : {false, true}) {
    Net loaded(1);
    in_shares ? sg::io::load_checkpoint(loaded, path, policy) : sg::io::load_checkpoint(loaded, path);
    CHECK((live_bytes(Category::OptimizerState) < whole) == in_shares);
    Net<double> between;
    Net net;
    sg::transfer(loaded, between);
    sg::transfer(between, net);
    train(net, 2, 4);
    CHECK(net.weights() == expected);
  }
}

TEST_CASE("the checkpoint of several ranks is an ordinary one") {
  resume_in_every_way(adam, 1e-4);
  resume_in_every_way(sg::AdamW8bit{.lr = 0.01, .eps = 1e-4}, 0.02);
  resume_in_every_way(sg::Adafactor{}, 1e-3);
}

TEST_CASE("a checkpoint that cannot be written throws on every rank") {
  const World world;
  const CommonFolder folder;
  const Net net;
  const auto step = [&] { sg::backward(net.own_loss(0), Keep{}, DataParallel{world, InBackward{adam}}); };
  step();
  CHECK_FAILS(FileError, "cannot write", sg::io::save_checkpoint(net, folder.path / "nowhere" / "file"));
  CHECK_FAILS(ValueError, "in save_checkpoint",
              world.rank() == 0 ? sg::io::save_checkpoint(net, folder.path / "file") : step());
  CHECK_FAILS(ValueError, "different models",
              sg::io::save_checkpoint(world.rank() == 0 ? net.up : net.down, folder.path / "file"));
  if (world.rank() == 1) sg::backward(net.own_loss(0));
  CHECK_FAILS(ValueError, "stored gradient", sg::io::save_checkpoint(net, folder.path / "file"));
  CHECK(std::filesystem::is_empty(folder.path));
  step();
}

TEST_CASE("rank 0 writes also when there is no state, and each rank gets its own random stream back") {
  const World world;
  const CommonFolder folder;
  const Parameter w = scalar(1);
  sg::backward(w * w, Keep{}, DataParallel{world, InBackward{sg::Sgd{}}});
  sg::seed(world.rank());
  sg::io::save_checkpoint(w, folder.own.path / "file", {{"rank", std::to_string(world.rank())}});
  CHECK(std::filesystem::is_empty(folder.own.path) == (world.rank() > 0));
  const float next = Tensor::rand({}).item();
  CHECK(sg::io::load_checkpoint(w, folder.path / "file").at("rank") == "0");
  CHECK(Tensor::rand({}).item() == next);
  if (world.rank() == 1) sg::io::save_checkpoint(w, folder.own.path / "alone");
}

#ifndef SLIMGRAD_CUDA
TEST_CASE("some of the ranks can resume what all have saved") {
  const World world;
  const CommonFolder folder;
  const Linear<> layer(1100, 1000);  // Over two pieces of a file.
  const auto loss = [](const Linear<>& model) { return sg::mean(sg::sin(model(Tensor::ones({1, 1100})))); };
  sg::backward(loss(layer), Keep{}, DataParallel{world, InBackward{adam}});
  sg::io::save_checkpoint(layer, folder.path / "file");
  const Values start = weights_of(layer);
  sg::backward(loss(layer), Keep{}, DataParallel{world, InBackward{adam}});

  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() == 0 ? 0 : 1, 0, &part);
  const World some(part);
  MPI_Comm_free(&part);
  const DataParallel policy{some, InBackward{adam}};
  CHECK_FAILS(ValueError, "checkpoint", sg::backward(loss(layer), Keep{}, policy));
  const Linear<> resumed(1100, 1000);
  sg::io::load_checkpoint(resumed, folder.path / "file", policy);
  sg::backward(loss(resumed), Keep{}, policy);
  CHECK(drift(weights_of(resumed), weights_of(layer), start) < 1e-4);
}
#endif

TEST_CASE("frozen weights may be lazy, quantised or offloaded on all ranks, and nothing else is accepted") {
  const World world;
  const CommonFolder folder;
  if (world.rank() == 0) {
    for (const int seed : {0, 1}) sg::io::save(Net(seed), folder.path / std::to_string(seed));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const auto train = [&](int way, int file = 0) {
    const Net net;
    sg::set_trainable(net.up, false);
    sg::set_trainable(net.table, false);
    if (way == 2) sg::offload(net.up, folder.path);
    if (way == 3) sg::offload(net, folder.path);
    sg::io::load(net, folder.path / std::to_string(file), {.lazy = way == 1});
    sg::quantize(net.table, sg::Format::Q8_0);
    for (int step = 0; step < 2; ++step)
      sg::backward(net.own_loss(step), Keep{}, DataParallel{world, InBackward{adam}});
    return net.weights();
  };
  const Values expected = train(0);
  CHECK(all_have(expected));
  CHECK(train(1) == expected);
  CHECK(train(2) == expected);
  CHECK_FAILS(ValueError, "is trainable and offloaded", train(3));
  CHECK_FAILS(ValueError, "weights differ from rank 0's", train(1, world.rank() == 1 ? 1 : 0));
}

TEST_CASE("ranks refuse adapters of different strengths") {
  const sg::nn::Lora layer(Linear<>(2, 2), {.alpha = World().rank() == 1 ? 16.0 : 8.0});
  CHECK_FAILS(ValueError, "alpha",
              sg::backward(sg::sum(layer(Tensor::ones({2}))), Keep{}, DataParallel{World(), InBackward{adam}}));
}

TEST_SUITE_END();
}  // namespace ranks
