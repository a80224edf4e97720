// Planted faults, each beside its mended form: the simulator must tell them apart.

#include <numeric>

#include "simulator/simulator.hpp"
#include "support/support.hpp"

namespace {

namespace cuda = sg::detail::cuda;

/// The first fault of `work` in every order of streams, which must all find one or all find none.
std::string fault_of(const std::function<void()>& work) {
  std::vector<std::string> found;
  for (int order = 0; order < 4; ++order) {
    {
      const simulator::Scope scope({.streams = static_cast<simulator::Streams>(order), .expects_faults = true});
      work();
    }
    found.push_back(simulator::faults.empty() ? "none" : simulator::faults[0]);
    simulator::faults.clear();
  }
  const auto clean = std::count(found.begin(), found.end(), "none");
  return clean == 0 || clean == 4 ? found[0].substr(0, found[0].find(':')) : "found only in some orders";
}

sg::detail::Buffer pinned_page() {
  return {sg::detail::pinned_allocator<Device>(), 4096, {Category::Temporary, "page"}};
}

__global__ void reverse(float* values, bool waits) {
  __shared__ float posted[64];
  posted[threadIdx.x] = values[threadIdx.x];
  if (waits) __syncthreads();
  values[threadIdx.x] = posted[63 - threadIdx.x];
}

__global__ void diverge(bool shuffles) {
  if (threadIdx.x % 2 == 0) return;
  shuffles ? void(__shfl_xor_sync(0xFFFFFFFFU, 1, 1)) : __syncthreads();
}

}  // namespace

TEST_CASE("the simulator finds a missing wait") {
  const auto copy_out = [](bool waits) {
    const sg::detail::Buffer host = pinned_page();
    const sg::detail::Buffer values = uploaded(std::vector<float>(1024));
    Backend::synchronize();
    sg::detail::fill<float, Device>({values.as<float>(), Shape(1024)}, 1);
    if (waits) cuda::SideCopies::fork();
    cuda::SideCopies::download(values.data(), host.data(), 4096);
    cuda::SideCopies::join();
  };
  CHECK(fault_of([&] { copy_out(false); }) == "race");
  CHECK(fault_of([&] { copy_out(true); }) == "none");
}

TEST_CASE("the simulator finds an early free") {
  const auto copy_out = [](bool waits) {
    const sg::detail::Buffer host = pinned_page();
    const sg::detail::Buffer values = uploaded(std::vector<float>(1024));
    cuda::SideCopies::fork();
    cuda::SideCopies::download(values.data(), host.data(), 4096);
    if (waits) cuda::SideCopies::join();
  };
  CHECK(fault_of([&] { copy_out(false); }) == "out of bounds");
  CHECK(fault_of([&] { copy_out(true); }) == "none");
}

TEST_CASE("the simulator shows a missing barrier, in every order of threads") {
  std::vector<float> values(64);
  for (int trial = 0; trial < 6; ++trial) {
    const simulator::Scope scope({.threads = static_cast<simulator::Threads>(trial / 2)});
    std::iota(values.begin(), values.end(), static_cast<float>(100 * trial));
    const sg::detail::Buffer buffer = uploaded(values);
    cuda::launch(reverse, 1, 1, 64, buffer.as<float>(), trial % 2 == 0);
    CHECK(std::equal(values.rbegin(), values.rend(), downloaded(buffer.as<float>(), 64).begin()) == (trial % 2 == 0));
  }
  CHECK(fault_of([] { cuda::launch(diverge, 1, 1, 64, false); }) == "divergence");
  CHECK(fault_of([] { cuda::launch(diverge, 1, 1, 64, true); }) == "divergence");
}

TEST_CASE("the simulator finds a host access and an overrun") {
  const sg::detail::Buffer values = uploaded(std::vector<float>(8));
  const auto fill = [&](Index count) { sg::detail::fill<float, Device>({values.as<float>(), Shape(count)}, 1); };
  CHECK(fault_of([&] { [[maybe_unused]] const float read = *static_cast<volatile float*>(values.data()); }) ==
        "host access");
  CHECK(fault_of([&] { fill(9); }) == "out of bounds");
  CHECK(fault_of([&] { fill(8); }) == "none");
}
