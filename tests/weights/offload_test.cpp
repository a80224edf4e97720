#include <csignal>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "weights/support.hpp"

using sg::update::InBackward;

namespace {

/// 0 leaves the model in memory, 1 offloads it to the folder, and 2 to pinned memory.
template <class Model>
void offload_to(int place, const Model& model, const Scratch& folder) {
  if (place == 1) sg::offload(model, folder.path);
  if (place == 2) sg::offload(model);
}

struct FileSizeLimit {
  rlimit before{};

  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit limit{bytes, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before); }
};

}  // namespace

TEST_CASE_TEMPLATE("on random graphs offloaded training gives the bits of resident training, and the plan is exact", T,
                   float, Bf16) {
  const Scratch folder;
  for (unsigned seed = 0; seed < trials(12); ++seed) {
    INFO("seed ", seed);
    const Setting setting(seed);
    const auto train = [&](int place) {
      const RandomGraph<T> model(seed, 5, 12);
      if (seed % 3 != 0) offload_to(place, model, folder);
      step_as_planned(model.loss(), sg::save::Keep{}, InBackward{sg::Adam{}});
      if (seed % 3 == 0) offload_to(place, model, folder);
      step_as_planned(model.loss(), sg::save::Recompute{}, InBackward{sg::Adam{}}.clip_norm(0.1));
      step_as_planned(model.loss(), StoreAll{}, sg::update::Accumulate{});
      sg::step(model, sg::Adam{});
      return weights_of<T>(model);
    };
    CHECK(train(on_gpu && seed > 0 ? 2 : 1) == train(0));
  }
}

TEST_CASE_TEMPLATE("every rule gives the same bits on an offloaded model, whose weights go by in pieces", T, float,
                   Bf16) {
  const Scratch folder;
  const auto check = [&](const auto& rule, Index slab) {
    const auto train = [&](int place) {
      const Slabs slabs(slab);
      const TiedModel<T> model(on_gpu ? 150 : 4500, on_gpu ? 32 : 64, on_gpu ? 16 : 512);
      offload_to(place, model, folder);
      for (int step = 0; step < 2; ++step) step_as_planned(model.loss(), sg::save::Recompute{}, InBackward{rule});
      if (place > 0) CHECK(live_bytes() == 0);
      return weights_of<T>(model);
    };
    CHECK(train(1) == train(0));
  };
  check(sg::AdamW8bit{}, on_gpu ? 40 : 256);
  check(sg::Adafactor{}, 0);
  if (!on_gpu) check(sg::AdamW8bit{}, 8192);  // No slabs, so the table is cut only for its update.
  if (!on_gpu) check(sg::Sgd{.momentum = 0.9}, 8192);
}

TEST_CASE("an offloaded model loads, saves, resumes, copies and transfers without coming into memory") {
  const Scratch folder;
  const auto step = [](const auto& model) {
    sg::backward(model.loss(), sg::save::Keep{}, InBackward{sg::AdamW8bit{}});
  };
  const auto make = [] { return TiedModel<Bf16>(130, 32, 8); };
  {
    const auto resident = make();
    sg::io::save(resident, folder.path / "start");
    sg::io::load(resident, folder.path / "start");
    step(resident);
    sg::io::save_checkpoint(resident, folder.path / "one step");
    step(resident);
    sg::io::save_checkpoint(resident, folder.path / "two steps");
  }
  const Profile profile;
  auto model = make();
  offload_to(on_gpu ? 2 : 1, model, folder);
  sg::io::load(model, folder.path / "start");
  CHECK(profile.peak_bytes(Category::Parameter) == 0);
  step(model);
  sg::io::save_checkpoint(model, folder.path / "offloaded");
  CHECK(bytes_of(folder.path / "offloaded") == bytes_of(folder.path / "one step"));

  auto other = make();
  sg::offload(other, folder.path);
  SUBCASE("a checkpoint") { sg::io::load_checkpoint(other, folder.path / "offloaded"); }
  SUBCASE("a transfer") { sg::transfer(model, other); }
  SUBCASE("transfers through float on the CPU") {
    std::vector<sg::Parameter<>> floats;
    for (const auto& handle : sg::parameters(model)) floats.emplace_back(sg::Tensor<>::zeros(handle.shape()));
    auto from = sg::parameters(model);
    auto to = sg::parameters(other);
    if (on_gpu) sg::offload(floats, folder.path);
    sg::transfer(from, floats);
    CHECK(sg::live_bytes() == 0);
    sg::transfer(floats, to);
  }
  CHECK(live_bytes() == 0);
  step(other);
  sg::io::save_checkpoint(other, folder.path / "offloaded");
  CHECK(bytes_of(folder.path / "offloaded") == bytes_of(folder.path / "two steps"));
  CHECK(profile.peak_bytes(Category::OptimizerState) == 0);

  const auto blended = [&](int place) {
    auto average = make();
    offload_to(place, average, folder);
    average.up.bias.assign(TensorOf<Bf16>::ones({8}) * 2);
    sg::copy_weights(other, average, 0.25);
    if (place > 0) CHECK(live_bytes() == 0);
    return weights_of<Bf16>(average);
  };
  CHECK(blended(1) == blended(0));
}

TEST_CASE("a disk with no room is found before anything changes") {
  const Scratch folder;
  const TiedModel<float> model(100, 16, 8);
  const Values before = weights_of(model);
  const std::size_t bytes = live_bytes();
  const auto step = [&] { sg::backward(model.loss(), sg::save::Keep{}, InBackward{sg::Adam{}}); };
  CHECK_FAILS(FileError, "cannot make a file in", sg::offload(model, folder.path / "missing"));
  {
    const FileSizeLimit limit(bytes - 1);
    CHECK(!error_of<sg::FileError>([&] { sg::offload(model, folder.path); }).partial);
  }
  CHECK(live_bytes() == bytes);
  sg::offload(model, folder.path);
  const auto error = [&] {
    const FileSizeLimit limit(3 * bytes - 1);
    return error_of<sg::FileError>(step);
  }();
  CHECK(!error.partial);
  CHECK(std::string(error.what()).find("no room for " + std::to_string(2 * bytes) + " bytes") != std::string::npos);
  CHECK(weights_of(model) == before);
  const FileSizeLimit limit(3 * bytes);
  step();
}

TEST_CASE("a working file uses its gaps again, as zeros") {
  const Scratch folder;
  const TiedModel<float> model(100, 16, 8);
  const TiedModel<float> resident(100, 16, 8);
  sg::offload(model, folder.path);
  const FileSizeLimit limit(40'000);
  for (int i = 0; i < 20; ++i) sg::copy_weights(resident, model, 0.5);
  // A policy of the user's need not pass on all that its inner one intends.
  struct Wrapper {
    InBackward<sg::Adam> inner{sg::Adam{}};
    void update(const sg::update::Gradient<float, Device>& gradient) const { inner.update(gradient); }
  };
  for (const auto* each : {&model, &resident}) sg::backward(each->loss(), sg::save::Keep{}, Wrapper{});
  CHECK(weights_of(model) == weights_of(resident));
}

TEST_CASE("a killed process leaves its last checkpoint whole and no working file, and cannot touch its parent's" *
          doctest::skip(on_gpu)) {
  const Scratch folder;
  const Threads threads(1);
  const auto step = [](const auto& model) { sg::backward(model.loss(), sg::save::Keep{}, InBackward{sg::Adam{}}); };
  auto parents = std::make_unique<TiedModel<float>>(100, 16, 8);
  sg::offload(*parents, folder.path);
  step(*parents);
  const Values expected = weights_of(*parents);
  const pid_t child = fork();
  if (child == 0) {
    if (message_of<sg::FileError>([&] { step(*parents); }).find("forked") == std::string::npos) _exit(1);
    parents.reset();
    const TiedModel<float> model(100, 16, 8);
    sg::offload(model, folder.path);
    step(model);
    sg::io::save_checkpoint(model, folder.path / "checkpoint");
    step(model);
    std::raise(SIGKILL);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFSIGNALED(status));
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path), {}) == 1);
  const TiedModel<float> resumed(100, 16, 8);
  sg::io::load_checkpoint(resumed, folder.path / "checkpoint");
  CHECK(weights_of(resumed) == expected);
  CHECK(weights_of(*parents) == expected);
}

TEST_CASE("when no policy would fit, the advice names the weights") {
  TiedModel<float> model(1000, 16, 400);
  sg::set_trainable(model.words, false);
  const MemoryLimit limit(60'000);
  const auto step = [&] { sg::backward(model.loss(), sg::save::Keep{}, InBackward{sg::Sgd{}}); };
  CHECK_FAILS(OutOfMemory, "Frozen weights take 64000 bytes: load them with {.lazy = true}", step());
  CHECK_FAILS(OutOfMemory, "Trained weights and their state take 52864 bytes: see sg::offload", step());
}
