// What only the simulator can count or provoke.

#include "cuda/twice.hpp"
#include "simulator/simulator.hpp"
#include "support/support.hpp"

using sg::save::Offload;
using simulator::counts;

namespace {

/// A loss that saves one value of `count` floats, and takes little work.
Tensor saves_floats(const Parameter& w, Index count) {
  return sg::sum(sg::sin(sg::slice(sg::matmul(Tensor::ones({count / 256, 1}), w), 0, 0, 1)));
}

__global__ void note_run(bool* has_run) { *has_run = true; }

}  // namespace

TEST_CASE("Offload gives Keep's bits in every order of streams and threads, from the first step") {
  const auto train = [](const auto& save) {
    sg::trim<Device>();
    sg::seed(0);
    const ResidualNet model(4, 16, 32);
    for (int step = 0; step < 2; ++step) {
      sg::backward(sg::mean(model(Tensor::randn({64, 16}))), save, sg::update::InBackward{sg::AdamW{}});
    }
    return weights_of(model);
  };
  using enum simulator::Streams;
  for (const Index slab : {0, 8}) {
    const Slabs slabs(slab);
    const Values kept = train(sg::save::Keep{});
    int trial = 0;
    for (const auto order : {Lazy, Eager, OthersFirst, Random, Random, Random}) {
      const simulator::Scope scope({.streams = order, .threads = static_cast<simulator::Threads>(++trial % 3)});
      CHECK(train(Offload{}) == kept);
      CHECK(counts.pinnings > 0);
      CHECK(train(Offload{.pinned = false}) == kept);
      CHECK(train(sg::save::Disk{std::filesystem::temp_directory_path()}) == kept);
    }
  }
}

TEST_CASE("with Offload, 24 blocks hold the activations of at most three") {
  const ResidualNet model(24, 32, 128);
  const Tensor x = Tensor::randn({256, 32});
  const auto growth = [&](const auto& save) {
    const simulator::Scope scope;
    const std::size_t before = counts.device_bytes;
    sg::backward(sg::mean(model(x)), save, sg::update::InBackward{sg::Sgd{}});
    return counts.peak_device_bytes - before;
  };
  growth(Offload{});  // The weights appear.
  // What Keep stores for a block: its input, its wide value and two moments.
  constexpr std::size_t block = sizeof(float) * 256 * (32 + 128 + 2);
  CHECK(growth(sg::save::Keep{}) > 24 * block);
  // This counts gradients and scratch as well.
  CHECK(growth(Offload{}) <= 3 * block);
}

TEST_CASE("a shared value travels once, and a parameter never") {
  const Linear<> first(4, 256);
  const Linear<> heads[] = {{256, 4}, {256, 4}, {256, 4}};
  const Tensor shared = first(Tensor::ones({1024, 4}));
  const simulator::Scope scope;
  sg::backward(sg::sum(heads[0](shared) + heads[1](shared) + heads[2](shared)), Offload{});
  CHECK(counts.bytes_to_host == mebibyte);
  CHECK(counts.bytes_to_device == mebibyte);
  CHECK(live_bytes(Category::Activation) == 0);

  const Parameter x(Tensor::ones({8, 256}));
  sg::backward(sg::sum(sg::linear(x, heads[0].weight)), Offload{});
  CHECK(counts.bytes_to_host == mebibyte);
}

TEST_CASE("pinned memory comes in few blocks, wastes at most an eighth, and is reused") {
  const Parameter w(Tensor::ones({1, 256}));
  const auto step = [&](std::size_t bytes) {
    sg::backward(saves_floats(w, static_cast<Index>(bytes / sizeof(float))), Offload{});
  };
  sg::trim<Device>();
  const simulator::Scope scope;
  const std::size_t before = counts.pinned_bytes;
  step(65 * mebibyte);
  CHECK(counts.bytes_to_host == 65 * mebibyte);
  CHECK(counts.pinned_bytes - before <= 65 * mebibyte * 8 / 7);
  const int pinnings = counts.pinnings;
  for (std::size_t i = 0; i < 100; ++i) step((1 + i * 37 % 100) * 24 * 1024);
  CHECK(counts.pinnings == pinnings);
  sg::trim<Device>();
  CHECK(counts.pinned_bytes == before);
  for (std::size_t i = 0; i < 30; ++i) step((1 + i * 7 % 30) * 200 * 1024);
  CHECK(counts.pinned_bytes - before <= 7 * mebibyte);

  sg::trim<Device>();
  const int so_far = counts.pinnings;
  std::vector<sg::detail::Buffer> pages(2000);
  for (auto& page : pages)
    page = sg::detail::Buffer(sg::detail::pinned_allocator<Device>(), 1 << 16, {Category::Temporary, "page"});
  CHECK(counts.pinnings - so_far < 70);
}

TEST_CASE("Budget offloads where that is cheaper than redoing, or the only way") {
  const ResidualNet model(12, 16, 64);
  const Tensor loss = sg::sum(model(Tensor::randn({512, 16})));
  const sg::update::InBackward update{sg::Sgd{}};
  const std::size_t bytes = sg::plan(loss, Offload{}, update).peak_bytes;
  const simulator::Scope scope;
  const Profile profile;
  sg::backward(loss, sg::save::Budget{bytes}, update);
  CHECK(profile.peak_bytes() <= bytes);
  CHECK(counts.bytes_to_host > 0);
}

TEST_CASE("the host waits for the loss, and to learn whether the updates were finite") {
  const Embedding<> table(50, 32);
  const BatchNorm<> norm(32);
  const ResidualNet body(2, 32, 64);
  const auto waits = [&](const auto& save, const auto& update) {
    const simulator::Scope scope;
    const Labels ids = Labels::from(std::vector<int>(64, 7), {64});
    sg::backward(sg::cross_entropy(sg::linear(body(norm(table(ids))), table.weight), ids), save, update);
    return counts.host_waits;
  };
  const sg::update::InBackward update{sg::AdamW{}};
  CHECK(waits(sg::save::Keep{}, update) == 2);
  CHECK(waits(sg::save::Recompute{}, sg::update::Accumulate{}) == 1);
  CHECK(waits(Offload{}, update) == 2);
  CHECK(waits(Offload{}, update.clip_norm(1)) == 3);  // And for the norm.
}

TEST_CASE("Swish is one kernel each way") {
  const Parameter x(Tensor::from(Values(1000, 1), {1000}));
  const auto launches = [](const auto& work) {
    const simulator::Scope scope;
    work();
    return counts.launches;
  };
  CHECK(launches([&] { sg::compute(Tensor(x * sg::sigmoid(x))); }) == 1);
  // The other three post the loss, zero its gradient and seed it.
  CHECK(launches([&] { sg::backward(sg::sum(x * sg::sigmoid(x))); }) == 2 + 3);
}

TEST_CASE("attention is one launch forward and three backward, for any batch and with no wait for its segments") {
  ParameterOf<Bf16> x(TensorOf<Bf16>::randn({3, 20, 4, 8}));
  const Labels segments = Labels::from(std::vector<int>(60, 1), {3, 20});
  const auto loss = [&](bool attends) {
    return sg::sum(attends ? sg::attention(x, x, x, {.segments = segments}, {.causal = true}) : TensorOf<Bf16>(x * 2));
  };
  const auto work = [&](bool attends) {
    const simulator::Scope scope;
    sg::backward(loss(attends));
    x.clear_grad();
    return counts;
  };
  work(false);
  const simulator::Counts without = work(false);
  const simulator::Counts with = work(true);
  CHECK(with.launches <= without.launches + 4);
  CHECK(with.products == 0);
  CHECK(with.host_waits == 1);
  CHECK(with.tensor_core_steps > 0);
}

TEST_CASE("a product is one call of cuBLAS with a bias, or with a batch that broadcasts") {
  const auto work = [](const Shape& left, const Shape& right, auto product) {
    const Tensor a = Tensor::from(Values(left.elements(), 1), left);
    const Tensor b = Tensor::from(Values(right.elements(), 1), right);
    const simulator::Scope scope;
    sg::compute(product(a, b));
    return std::pair(counts.products, counts.launches);
  };
  const Tensor bias = vector_of(Values(8, 1));
  CHECK(work({6, 4}, {8, 4}, [&](auto a, auto b) { return sg::linear(a, b, bias); }) == std::pair(1, 0));
  CHECK(work({5, 7, 4, 4}, {5, 1, 4, 4}, [](auto a, auto b) { return sg::matmul(a, b); }) == std::pair(1, 1));
}

TEST_CASE("offloaded weights travel on streams of their own, and train as resident ones do in every order") {
  const auto train = [](bool offloads) {
    sg::seed(0);
    ResidualNet model(6, 16, 32);
    if (offloads) sg::offload(model);
    const Tensor x = Tensor::randn({8, 16});
    for (int step = 0; step < 2; ++step)
      sg::backward(sg::mean(model(x)), sg::save::Recompute{}, sg::update::InBackward{sg::AdamW{}});
    counts.copies_on_kernel_stream = counts.host_waits = 0;
    sg::backward(sg::mean(model(x)), sg::save::Recompute{}, sg::update::InBackward{sg::AdamW{}});
    const simulator::Counts step = counts;
    return std::pair(weights_of(model), step);
  };
  using enum simulator::Streams;
  for (const Index slab : {0, 8}) {
    const Slabs slabs(slab);
    const Values resident = train(false).first;
    for (const auto order : {Lazy, Eager, OthersFirst, Random}) {
      const simulator::Scope scope({.streams = order});
      const auto [weights, step] = train(true);
      CHECK(weights == resident);
      CHECK(step.copies_on_kernel_stream == 0);
      CHECK(step.host_waits <= 3);
    }
  }
  sg::trim<Device>();
  const Values resident = train(false).first;
  const simulator::Scope crowded({.device_room = counts.device_bytes + 16 * mebibyte});
  CHECK(train(true).first == resident);
  sg::trim<Device>();
}

TEST_CASE("a fetch of offloaded weights does not wait for the kernels before it") {
  const sg::detail::Buffer pinned(sg::detail::pinned_allocator<Device>(), 4096, {Category::Temporary, "page"});
  const sg::detail::Buffer window = uploaded(std::vector<float>(1024));
  const auto fetch = [&] { Backend::fetch(pinned.byte(0), {.length = 4096}, window.byte(0), 0); };
  fetch();
  const simulator::Scope scope;
  static bool has_run;
  has_run = false;
  sg::detail::cuda::launch(note_run, 1, 1, 1, &has_run);
  fetch();
  cudaStreamSynchronize(sg::detail::cuda::context().inward_stream);
  CHECK(!has_run);
  Backend::synchronize();
  CHECK(has_run);
  sg::trim<Device>();
}

TEST_CASE("pinned memory is not used again while a copy to it is under way, and the rings give way to tensors") {
  const sg::detail::Buffer ones = uploaded(std::vector<float>(1024, 1));
  const auto page = [] {
    return sg::detail::Buffer(sg::detail::pinned_allocator<Device>(), 4096, {Category::Temporary, "page"});
  };
  const std::size_t before = counts.device_bytes;
  Backend::write_back(ones.byte(0), page().byte(0), 4096);
  const sg::detail::Buffer again = page();
  *again.byte(0) = 7;
  Backend::synchronize();
  CHECK(*again.byte(0) == 7);
  CHECK(counts.device_bytes == before + 64 * mebibyte);
  const simulator::Scope scope({.device_room = counts.device_bytes});
  CHECK(Tensor::ones({1 << 18}).to_vector().back() == 1);
}

TEST_CASE("a failed launch is a DeviceError that says whether the step was partial") {
  const Linear<> model(4, 4);
  const Tensor x = Tensor::from(Values(8, 1), {2, 4});
  int partial = 0;
  for (int launch = 0;; ++launch) {
    const Values before = weights_of(model);
    const std::size_t bytes = live_bytes();
    std::string said;
    {
      const simulator::Scope scope({.launches_before_failure = launch});
      said = message_of<sg::DeviceError>(
          [&] { sg::backward(sg::sum(sg::sin(model(x))), StoreAll{}, sg::update::InBackward{sg::Sgd{}}); });
    }
    if (said == "nothing was thrown") break;
    CHECK(said.starts_with("CUDA could not launch a kernel"));
    partial += said.find("The step was partial") != std::string::npos ? 1 : 0;
    if (partial == 0) CHECK(weights_of(model) == before);
    sg::clear_grad(model);
    CHECK(live_bytes() == bytes);
  }
  CHECK(partial > 0);

  const simulator::Scope scope({.launches_before_failure = 0, .failure = cudaErrorNoKernelImageForDevice});
  CHECK_FAILS(DeviceError, "CMAKE_CUDA_ARCHITECTURES", Tensor::ones({}).item());
}

TEST_CASE("memory that CUDA refuses is an OutOfMemory, and the next step works") {
  const Parameter w(Tensor::from(Values(256, 0), {1, 256}));
  sg::trim<Device>();
  {
    const simulator::Scope scope({.device_room = counts.device_bytes + mebibyte / 2});
    CHECK_FAILS(OutOfMemory, "other programs", sg::backward(saves_floats(w, 1 << 18)));
    CHECK(counts.launches == 0);
    CHECK_FAILS(OutOfMemory, "the GPU refused 1048576 bytes", Tensor::ones({1 << 18}).to_vector());
  }
  {
    const simulator::Scope scope({.pinned_room = counts.pinned_bytes + mebibyte});
    CHECK_FAILS(OutOfMemory, "Offload{.pinned = false}", sg::backward(saves_floats(w, 1 << 18), Offload{}));
    CHECK(!w.has_grad());
    sg::backward(saves_floats(w, 1 << 18), Offload{.pinned = false});
  }
  CHECK(values_of(w.grad()) == Values(256, 1));
}

TEST_CASE("a change of type that CUDA has no room for loses nothing") {
  Parameter from(Tensor::from(Values(1 << 18, 3), {1 << 18}));
  ParameterOf<double> to(TensorOf<double>::zeros({1 << 18}));
  const simulator::Scope scope({.device_room = counts.device_bytes + mebibyte / 2});
  CHECK_FAILS(OutOfMemory, "this transfer needs", sg::transfer(from, to));
  CHECK(sg::mean(from).item() == 3);
}

TEST_CASE("the library keeps to its GPU, and leaves the program's choice alone") {
  CHECK(scalar(1).item() == 1);
  CHECK_FAILS(DeviceError, "GPU 0 is in use already", sg::set_gpu(1));
  cudaSetDevice(1);
  CHECK(sg::backward(saves_floats(Tensor::zeros({1, 256}), 4096), Offload{}).item() == 0);
  CHECK(sg::custom(Twice{}, scalar(2)).item() == 4);
  int current = 0;
  cudaGetDevice(&current);
  CHECK(current == 1);
  cudaSetDevice(0);

  const simulator::Scope scope({.gpus = 0});
  CHECK(sg::gpu_count() == 0);
  CHECK_FAILS(DeviceError, "there is no GPU to use", sg::set_gpu(0));
}
