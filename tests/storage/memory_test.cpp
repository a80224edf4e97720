#include <fstream>

#include "support/support.hpp"

namespace {

std::size_t resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmRSS:")) return std::stoul(line.substr(6)) << 10;
  }
  return 0;
}

}  // namespace

TEST_CASE("every byte has a category, and they sum to the total") {
  const std::size_t start = sg::live_bytes();
  {
    const sg::nn::Linear<> layer(10, 7, {.bias = false});
    const Tensor x = Tensor::randn({3, 10});
    CHECK(sg::live_bytes() == start);
    const Tensor y = layer(x);
    sg::backward(sg::sum(y), sg::save::Keep{}, sg::update::InBackward{sg::Adam{}});
    const Tensor kept = layer(x);
    sg::backward(sg::keeping(sg::sum(kept), kept));
    CHECK(sg::live_bytes(Category::Parameter) == 280);
    CHECK(sg::live_bytes(Category::Gradient) == 280);
    CHECK(sg::live_bytes(Category::OptimizerState) == 560);
    CHECK(sg::live_bytes(Category::Input) == 120);
    CHECK(sg::live_bytes(Category::Activation) == 84);
    CHECK(sg::live_bytes(Category::Temporary) + sg::live_bytes(Category::AutogradDetail) == 0);
    CHECK(sg::live_bytes<sg::Cpu>() == start + 280 + 280 + 560 + 120 + 84);
  }
  CHECK(sg::live_bytes() == start);
}

TEST_CASE("profiles nest, and each category has its own peak") {
  const sg::MemoryProfile<> outer;
  sg::compute(Tensor::ones({1000}));
  {
    const sg::MemoryProfile<> inner;
    sg::compute(Parameter(Tensor::ones({10})));
    CHECK(inner.peak_bytes() == 40);
    CHECK(inner.bytes_after_forward() == 0);
  }
  CHECK(outer.peak_bytes() == 4000);
  CHECK(outer.peak_bytes(Category::Parameter) == 40);
}

TEST_CASE("an allocator remembers its peak") {
  static auto& own = *new sg::detail::Allocator(sg::detail::allocator<sg::Cpu>().raw());  // Each lasts for good.
  const auto take = [&](std::size_t bytes) {
    return sg::detail::Buffer(own, bytes, {Category::Temporary, "test", Shape(bytes)});
  };
  const sg::detail::Buffer held = take(100);
  take(1000);
  take(10);
  CHECK(own.peak_bytes() == 1100);
}

TEST_CASE("the limit counts live bytes, and 0 lifts it") {
  const Tensor x = Tensor::ones({1000});
  {
    const MemoryLimit limit(7999);
    CHECK_FAILS(OutOfMemory, "a peak of 8000 bytes, but the limit on the CPU is 7999 bytes", (x + 1).to_vector());
    CHECK(sg::live_bytes() == 0);
    CHECK_FAILS(OutOfMemory, "8000 bytes", Tensor::from(Values(2000), {2000}));
    sg::set_memory_limit(8000);
    CHECK((x + 1).to_vector().back() == 2);
  }
  CHECK((x + Tensor(x + 1)).to_vector().back() == 3);
}

TEST_CASE("the pool reuses blocks but does not hoard them") {
  sg::trim();
  sg::compute(Tensor::ones({8 * mebibyte / 4}));
  CHECK(sg::pooled_bytes() == 8 * mebibyte);
  {
    const Tensor again = Tensor::ones({8 * mebibyte / 4});
    sg::compute(again);
    CHECK(sg::pooled_bytes() == 0);
  }
  for (std::size_t extra = 1; extra < 20; ++extra) sg::compute(Tensor::ones({3 * mebibyte / 4 + extra}));
  CHECK(sg::pooled_bytes() <= 12 * mebibyte);
}

TEST_CASE("the pages of idle blocks make up blocks of other sizes") {
  sg::trim();
  const std::size_t start = resident_bytes();
  sg::compute(Tensor::ones({16 * mebibyte / 4}));
  // Fresh pages would hold zeros.
  CHECK(
      sg::detail::make_buffer<float, sg::Cpu>({Category::Temporary, "test", Shape(14 * mebibyte / 4)}).as<float>()[0] ==
      1);
  std::vector<Tensor> held(3);
  for (int i = 0; i < 40; ++i) {
    const Index count = (5 + i * 7 % 13) * (mebibyte / 4) + i * 1001;
    held[i % 3] = {};
    sg::compute(held[i % 3] = Tensor::full({count}, i));
    for (int back = 0; back <= std::min(i, 2); ++back)
      CHECK(sg::max(sg::abs(held[(i - back) % 3] - (i - back))).item() == 0);
    CHECK(sg::live_bytes() + sg::pooled_bytes() <= (3 * 18 + 4) * mebibyte);
  }
  held.clear();
  sg::trim();
  CHECK(resident_bytes() < start + 8 * mebibyte);
}

TEST_CASE("trim gives freed memory back to the system" * doctest::skip(resident_bytes() == 0)) {
  sg::trim();
  const std::size_t start = resident_bytes();
  sg::compute(Tensor::ones({256 * mebibyte / 4}));
  CHECK(sg::live_bytes() == 0);
  CHECK(sg::pooled_bytes() == 256 * mebibyte);
  CHECK(resident_bytes() > start + 250 * mebibyte);
  CHECK(sg::system_bytes() == Approx(resident_bytes()).epsilon(0.01));
  sg::trim();
  CHECK(sg::pooled_bytes() == 0);
  CHECK(resident_bytes() < start + 16 * mebibyte);
}
