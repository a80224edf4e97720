#include <random>

#include "support/support.hpp"

namespace {

/// A matrix of small whole numbers that is row-major, column-major or neither, with gaps.
template <class T>
struct Strided {
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  using Matrix = Eigen::Matrix<sg::detail::Computed<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  sg::detail::Layout layout;
  std::vector<sg::detail::Computed<T>> data;
  sg::detail::Buffer buffer;

  Strided(std::mt19937& random, Index rows, Index columns) : layout(Shape{rows, columns}) {
    const auto gap = static_cast<Index>(random() % 2);
    const auto order = random() % 5;
    layout.strides = {columns + gap, 1};
    if (order < 2) layout.strides = {1, rows + gap};
    if (order == 2) layout.strides = {2 * columns, 2};
    data.resize(rows * layout.strides[0] + columns * layout.strides[1]);
    for (auto& value : data) value = static_cast<T>(static_cast<int>(random() % 7) - 3);
  }

  std::vector<T> stored() const { return {data.begin(), data.end()}; }

  sg::View<T> view() {
    buffer = uploaded(stored());
    return {buffer.as<T>(), layout};
  }
  auto map() {
    return Eigen::Map<Matrix, 0, Strides>(data.data(), layout.shape[0], layout.shape[1],
                                          {layout.strides[0], layout.strides[1]});
  }
};

/// The sums are whole numbers that bfloat16 cannot all hold, so only rounding them once gives the same result.
template <class T, class Result = T>
void check_product(std::mt19937& random, Index rows, Index columns, Index depth) {
  Strided<T> a(random, rows, depth);
  Strided<T> b(random, depth, columns);
  Strided<Result> c(random, rows, columns);
  Strided<T> bias(random, 1, columns);
  Strided<Result> expected = c;
  const auto mode = random() % 3;
  if (mode == 0) expected.map().setZero();
  if (mode == 1) expected.map() = bias.map().replicate(rows, 1);
  expected.map() += a.map().lazyProduct(b.map());
  const sg::View<const T> row(bias.view().data(), bias.layout.reshaped({columns}).value_or(bias.layout));
  Backend::gemm<T>(a.view(), b.view(), {c.view(), mode == 2 ? sg::detail::Write::Add : sg::detail::Write::Assign},
                   mode == 1 ? row : sg::View<const T>());
  INFO(rows, " x ", columns, " x ", depth);
  REQUIRE(downloaded(c.buffer.template as<Result>(), c.data.size()) == expected.stored());
}

}  // namespace

TEST_CASE_TEMPLATE("the matrix product equals Eigen's for any shape, order and thread count", T, float, double, Bf16) {
  std::mt19937 random(3);
  const auto up_to = [&](unsigned most) { return static_cast<Index>(1 + random() % most); };
  for (int trial = 0; trial < 300; ++trial) check_product<T>(random, up_to(20), up_to(80), up_to(40));
  for (const int threads : {1, 2, 6}) {
    const Threads scope(threads);
    for (int trial = 0; trial < 3; ++trial) {
      check_product<T>(random, 73 + up_to(9), 70 + up_to(9), 400 + up_to(9));
      check_product<T>(random, 7, 700 + up_to(9), 390);
      check_product<T>(random, 12 + up_to(36), 100 + up_to(90), 390);
      check_product<T>(random, 16 * up_to(3), 200, 30);
      if (!simulated) check_product<T>(random, 768 * threads + up_to(30), 16 + up_to(9), 390);
      check_product<T>(random, up_to(4), 2100, 130);
      check_product<T>(random, 70, up_to(4), 1100);
      check_product<T>(random, 2, 5, 17'000);
      check_product<T>(random, 16, 24, 6200);
    }
  }
}

TEST_CASE("bfloat16 factors may be summed into floats, and a large result is rounded block by block") {
  std::mt19937 random(4);
  for (int trial = 0; trial < 60; ++trial)
    check_product<Bf16, float>(random, 1 + random() % 20, 1 + random() % 80, 1 + random() % 40);
  const Threads scope(1);
  for (int trial = 0; trial < (simulated ? 0 : 3); ++trial) {
    check_product<Bf16>(random, 1030, 600, 5);
    check_product<Bf16>(random, 1030, 7, 800);
    check_product<Bf16>(random, 7, 1030, 800);
  }
}

#ifndef SLIMGRAD_CUDA
// Elsewhere than on Arm, plain arithmetic stands in for the instruction.
TEST_CASE("the product by pairs, which only some processors choose, equals Eigen's" *
          doctest::skip(sg::detail::cpu::may_dot_pairs && !sg::detail::cpu::can_dot_pairs())) {
  REQUIRE(sg::detail::cpu::may_dot_pairs == sg::detail::cpu::can_dot_pairs());
  std::mt19937 random(5);
  for (int trial = 0; trial < 120; ++trial) {
    const Index rows = 1 + random() % (trial % 10 == 0 ? 200 : 20);
    const Index columns = 1 + random() % (trial % 10 == 1 ? 600 : 140);
    const Index depth = 1 + random() % (trial % 10 == 2 ? 1700 : 70);
    Strided<Bf16> a(random, rows, depth);
    Strided<Bf16> b(random, depth, columns);
    Strided<float> c(random, rows, columns);
    Strided<float> expected = c;
    expected.map() += a.map().lazyProduct(b.map());
    const auto to = sg::detail::cpu::last_two_axes(c.view(), 0);
    sg::detail::cpu::multiply_by_pairs<Bf16>({{rows, columns, depth, to.constant(), to},
                                              sg::detail::cpu::last_two_axes(a.view(), 0).constant(),
                                              sg::detail::cpu::last_two_axes(b.view(), 0).constant()});
    REQUIRE(downloaded(to.data, c.data.size()) == expected.data);
  }
}
#endif

TEST_CASE("a batch of products is shared among threads") {
  const Threads scope(3);
  const Tensor a = Tensor::randn({13, 40, 41});
  const Tensor b = Tensor::randn({13, 41, 42});
  const Tensor expected = sg::sum(sg::reshape(a, {13, 40, 41, 1}) * sg::reshape(b, {13, 1, 41, 42}), 2);
  CHECK_CLOSE(sg::matmul(a, b), 1e-4, (values_of(expected)));
}
