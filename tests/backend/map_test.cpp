#include <memory>
#include <random>

#include "support/support.hpp"

using sg::detail::Layout;
using sg::detail::Write;

namespace {

struct ProductAndSum {
  template <sg::Lane V>
  SLIMGRAD_FN sg::detail::Lanes<V, 2> operator()(V a, V b) const {
    return {a * b, a + b};
  }
};

/// Small whole numbers, so that every order of summation gives the same result.
template <class T>
struct RandomView {
  std::vector<T> data;
  Layout layout;
  sg::detail::Buffer buffer;

  RandomView(std::mt19937& random, Shape shape, bool may_broadcast) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (may_broadcast && random() % 3 == 0) shape[axis] = 1;
    }
    const int swapped = random() % 3 == 0 ? static_cast<int>(random() % 3) : 2;
    const Index gap = random() % 3 == 0 ? 3 : 0;
    Shape whole = Layout(shape).transposed(swapped, 2).shape;
    whole[2] += gap;
    layout = Layout(whole).sliced(2, gap, whole[2]).transposed(swapped, 2);
    data.resize(whole.elements());
    for (T& value : data) value = static_cast<T>(static_cast<int>(random() % 7) - 3);
  }

  sg::View<T> view() {
    buffer = uploaded(data);
    return {buffer.as<T>(), layout};
  }

  T& at(Index i, Index j, Index k) {
    return data[layout.offset + i * layout.broadcast_stride(0, 3) + j * layout.broadcast_stride(1, 3) +
                k * layout.broadcast_stride(2, 3)];
  }
};

template <class Visit>
void for_each_position(const Shape& shape, Visit visit) {
  for (Index n = 0, rows = shape[1], columns = shape[2], end = shape.elements(); n < end; ++n) {
    visit(n / columns / rows, n / columns % rows, n % columns);
  }
}

template <class T>
void check_map(std::mt19937& random, const Shape& shape, bool may_reduce = true) {
  RandomView<T> a(random, shape, true);
  RandomView<T> b(random, shape, true);
  RandomView<T> results[] = {{random, shape, may_reduce}, {random, shape, may_reduce}};
  RandomView<T> expected[] = {results[0], results[1]};
  const Write writes[] = {static_cast<Write>(random() % 3), static_cast<Write>(random() % 3)};
  for (int n = 0; n < 2; ++n) {
    if (writes[n] != Write::Add) {
      for_each_position(shape, [&](auto... at) { expected[n].at(at...) = writes[n] == Write::Assign ? 0 : -100; });
    }
    for_each_position(shape, [&](auto... at) {
      const T value = n == 0 ? a.at(at...) * b.at(at...) : a.at(at...) + b.at(at...);
      T& result = expected[n].at(at...);
      result = writes[n] == Write::AssignMax ? std::max(result, value) : result + value;
    });
  }
  sg::detail::map<T, Device>(ProductAndSum{}, shape, {a.view(), b.view()},
                             {{results[0].view(), writes[0]}, {results[1].view(), writes[1]}});
  for (int n = 0; n < 2; ++n) {
    REQUIRE(downloaded(results[n].buffer.template as<T>(), expected[n].data.size()) == expected[n].data);
  }
}

}  // namespace

TEST_CASE_TEMPLATE("map agrees with plain loops for any strides, broadcasts and thread count", T, float, double,
                   std::int64_t) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 400; ++trial) {
    check_map<T>(random, {1 + random() % 4, 1 + random() % 40, 1 + random() % 40});
  }
  for (const int threads : {1, 2, 5}) {
    const Threads scope(threads);
    for (const Shape& shape : {Shape{2, 2, 17'001}, Shape{1, 17'001, 3}, Shape{37, 41, 43}, Shape{1, 65, 1031}}) {
      for (int trial = 0; trial < 3; ++trial) check_map<T>(random, shape);
    }
  }
}

#ifdef SLIMGRAD_CUDA
TEST_CASE("map shares its work out rightly on a GPU of any size") {
  std::mt19937 random(3);
  int& own = sg::detail::cuda::context().processors;
  const std::shared_ptr<void> restore(nullptr, [&own, before = own](void*) { own = before; });
  for (const int processors : {3, 132, 1}) {
    own = processors;
    for (const Shape& shape : {Shape{2, 2, 17'001}, Shape{1, 17'001, 3}, Shape{37, 41, 43}, Shape{300, 5, 70}}) {
      for (int trial = 0; trial < 10; ++trial) check_map<float>(random, shape, trial < 8);
    }
  }
}
#endif

TEST_CASE("overlapping views of one gradient are not raced for") {
  const Threads scope(4);
  const Parameter x(Tensor::ones({300, 301}));
  sg::backward(sg::sum(sg::slice(x, 0, 0, 299) + sg::slice(x, 0, 1, 300)));
  sg::backward(sg::sum(sg::slice(x, 1, 0, 300) + sg::transpose(sg::slice(x, 1, 1, 301), 0, 1)));
  sg::backward(sg::sum(sg::slice(x, 1, 0, 300) + sg::slice(x, 1, 1, 301)));
  CHECK(sg::sum(x.grad()).item() == 2 * 299 * 301 + 4 * 300 * 300);
}

TEST_CASE("long sums keep their accuracy") {
  CHECK_CLOSE(sg::mean(Tensor::full({1 << 12, 1}, 0.1F) * Tensor::ones({1 << 13})), 1e-6, {0.1});
  CHECK_CLOSE(sg::mean(Tensor::full({1 << 20, 1}, 0.1F) * Tensor::ones({3}), 0), 1e-6, {0.1, 0.1, 0.1});
}
