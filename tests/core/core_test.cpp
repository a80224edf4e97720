#include <random>
#include <thread>

#include "support/support.hpp"

using sg::detail::Layout;

TEST_CASE("a Shape takes any integer types") {
  const Shape shape{std::size_t{2}, 3, std::int8_t{4}};
  CHECK(shape == Shape(std::vector{2, 3, 4}));
  CHECK(shape[-1] == 4);
  CHECK(Shape{}.elements() == 1);
  CHECK_FAILS(ShapeError, "has no axis 3", shape[3]);
  CHECK_FAILS(ShapeError, "the most is 8", Shape(std::vector(9, 1)));
}

TEST_CASE("sizes are 64-bit, and impossible ones are refused") {
  CHECK(Tensor::zeros({524289, 4096}).size() == 2'147'487'744);
  CHECK_FAILS(ShapeError, "negative", Tensor::zeros({2, -3}));
  CHECK_FAILS(ShapeError, "too large", Tensor::zeros({Index{1} << 32, Index{1} << 32}));
  CHECK_FAILS(ShapeError, "too large", Tensor::zeros({0, Index{1} << 40, Index{1} << 40}));
  CHECK_FAILS(OutOfMemory, "out of memory", sg::sum(Tensor::zeros({Index{1} << 45})).item());
  CHECK_FAILS(OutOfMemory, "out of memory", Tensor::zeros({Index{1} << 45}).to_vector());
}

TEST_CASE("a reshaped layout visits the same elements in the same order") {
  std::mt19937 random(1);
  const auto offsets = [](const Layout& layout) {
    std::vector<Index> all;
    sg::detail::Odometer at(layout.shape);
    for (Index i = 0; i < layout.shape.elements(); ++i, at.advance())
      all.push_back(layout.offset + at.offset(layout.strides));
    return all;
  };
  int strided_views = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Layout layout(Shape{1 + random() % 4, 1 + random() % 4, 2 + random() % 5});
    layout = layout.sliced(2, static_cast<Index>(random() % 2), layout.shape[2])
                 .transposed(static_cast<int>(random() % 3), 1);
    Shape wanted;
    Index left = layout.shape.elements();
    for (int axis = 0; axis < 3; ++axis) {
      const Index factor = 1 + static_cast<Index>(random() % 6);
      wanted.push_back(left % factor == 0 ? factor : 1);
      left /= wanted[-1];
    }
    wanted.push_back(left);
    if (const auto view = layout.reshaped(wanted)) {
      REQUIRE(offsets(*view) == offsets(layout));
      strided_views += layout.is_dense() ? 0 : 1;
    }
  }
  CHECK(strided_views > 100);
}

TEST_CASE("Philox gives the known answers of its authors' test vectors") {
  const auto block = [](sg::detail::RandomKey key, std::uint64_t counter) {
    const sg::detail::RandomBlocks<1> random(key, counter);
    return std::vector{random.words[0][0], random.words[1][0], random.words[2][0], random.words[3][0]};
  };
  CHECK(block({0, 0}, 0) == std::vector<std::uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(block({0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88) ==
        std::vector<std::uint32_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("random tensors have the right moments") {
  const Tensor uniform = Tensor::rand({400'001});
  const Tensor normal = Tensor::randn({400'001});
  CHECK(sg::max(uniform).item() < 1);
  CHECK(sg::max(-uniform).item() <= 0);
  CHECK_CLOSE(sg::mean(uniform), 0.002, {0.5});
  CHECK_CLOSE(sg::mean(normal), 0.006, {0});
  CHECK_CLOSE(sg::mean(sg::pow(normal, 2)), 0.005, {1});
  CHECK_CLOSE(sg::mean(sg::pow(normal, 4)), 0.02, {3});
  CHECK_CLOSE(sg::mean(uniform * normal), 0.004, {0});
}

TEST_CASE("random values depend on the seed and the order of construction alone") {
  const auto draw = [](int threads, bool second_first) {
    const Threads scope(threads);
    sg::seed(7);
    const Tensor first = Tensor::rand({70'001});
    const Tensor second = Tensor::rand({3});
    if (second_first) sg::compute(second);
    return values_of(sg::concat({first, second}, 0));
  };
  const Values expected = draw(1, false);
  CHECK(draw(3, true) == expected);
  sg::seed(7);
  std::thread([] { sg::seed(8), Tensor::rand({1}); }).join();
  CHECK_CLOSE(sg::Tensor<double>::rand({2}), 1e-7, {expected[0], expected[1]});
  CHECK_FAILS(ValueError, "at least 1", sg::set_threads(0));
}
