#include "support/support.hpp"

TEST_CASE("values go in from lists, vectors and spans, and come out the same") {
  std::vector<float> values{1, 2, 3, 4, 5, 6};
  const Tensor x = Tensor::from(values, {2, 3});
  CHECK(Tensor::from(std::span(values), {6}).to_vector() == values);
  CHECK(Tensor::from({1, 2, 3, 4, 5, 6}, {3, 2}).to_vector() == values);
  CHECK(Labels::from(std::vector<std::uint8_t>{200}, {}).item() == 200);
  sg::transpose(x, 0, 1).copy_to(values);
  CHECK(values == std::vector<float>{1, 4, 2, 5, 3, 6});
  CHECK_CLOSE(x, 0, {1, 2, 3, 4, 5, 6});
  CHECK_FAILS(ShapeError, "6 values but shape [4] has 4", Tensor::from(values, {4}));
  CHECK_FAILS(ShapeError, "must have 1", x.item());
  CHECK_FAILS(ShapeError, "the span has 6", scalar(1).copy_to(values));
  CHECK_FAILS(ValueError, "empty", Tensor().shape());
  CHECK_FAILS(ValueError, "empty", Parameter().shape());
}

TEST_CASE("the element type and device are deduced") {
  const sg::Tensor t = TensorOf<double>::ones({2}) * 2;
  const sg::Parameter p(t + 1);
  static_assert(std::is_same_v<decltype(t), const sg::Tensor<double, Device>>);
  static_assert(std::is_same_v<decltype(p), const sg::Parameter<double, Device>>);
  static_assert(!std::is_copy_constructible_v<Parameter> && !std::is_constructible_v<Parameter, Parameter&>);
  static_assert(!std::is_convertible_v<decltype(t), Tensor>);
  CHECK_CLOSE(p, 0, {3, 3});
}

TEST_CASE("printing nests rows, and shortens large tensors") {
  CHECK(printed(Tensor::from({1, 2, 3, 4.5}, {2, 2})) == "[[1, 2], [3, 4.5]]");
  CHECK(printed(scalar(2) * 3) == "6");
  CHECK(printed(Labels::ones({2000})) == "[1, 1, 1, ..., 1, 1, 1]");
}

TEST_CASE("Eigen matrices go in and out in either storage order") {
  Eigen::MatrixXd matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  const TensorOf<double> x = sg::from_eigen<Device>(matrix);
  CHECK(x.shape() == Shape{2, 3});
  CHECK_CLOSE(x, 0, {1, 2, 3, 4, 5, 6});
  CHECK(sg::from_eigen<Device>(matrix.col(1)).shape() == Shape{2});
  CHECK_CLOSE(sg::from_eigen<Device>(matrix.array().rightCols(2) * 2), 0, {4, 6, 10, 12});
  CHECK(sg::to_eigen(sg::transpose(x, 0, 1)) == matrix.transpose());
  CHECK(sg::to_eigen(sg::sum(x, 1)) == Eigen::Vector2d(6, 15));
  CHECK_FAILS(ShapeError, "more than 2 axes", sg::to_eigen(Tensor::ones({1, 1, 1})));
}

TEST_CASE("a Tensor never changes its value") {
  Parameter w(scalar(2));
  const Tensor unread = w * 3;
  const Tensor read = w * 4;
  const Tensor unread_copy = w;
  const Tensor copy = w;
  const Tensor detached = sg::detach(w);
  const Tensor leaf = sg::to<Device>(w);
  sg::compute(read, copy);
  sg::backward(w * w);
  const Tensor gradient = w.grad();
  sg::backward(w * w);
  sg::step(w, sg::Sgd{.lr = 1});
  CHECK(w.item() == -6);
  CHECK_CLOSE(read + copy + leaf + gradient, 0, {8 + 2 + 2 + 4});
  CHECK_FAILS(StaleError, "sg::keeping", unread.item());
  CHECK_FAILS(StaleError, "has changed", unread_copy.item());
  CHECK_FAILS(StaleError, "has changed", detached.item());
  CHECK_FAILS(StaleError, "has changed", sg::backward(read));
  CHECK_FAILS(StaleError, "has changed", sg::backward(copy * w));
  const Tensor before_assign = w + 1;
  w.assign(scalar(1));
  CHECK_FAILS(StaleError, "has changed", before_assign.item());
}

TEST_CASE("a Tensor that has been read still passes gradients on") {
  const Parameter w(scalar(2));
  const Tensor copy = w;
  const Tensor square = copy * copy;
  sg::compute(copy, square);
  sg::backward(square * 5);
  CHECK(w.grad().item() == 20);
  sg::backward(copy);
  sg::backward(w);
  CHECK(w.grad().item() == 22);
}

TEST_CASE("a parameter never shares the buffer of a Tensor, and never holds two") {
  const Tensor source = vector_of({1, 2});
  Parameter w(source);
  sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 1}});
  CHECK_CLOSE(source, 0, {1, 2});
  w.assign(w * 10 + source);
  CHECK_CLOSE(w, 0, {1, 12});
  CHECK_FAILS(ShapeError, "shape [3] but the parameter has [2]", w.assign(Tensor::ones({3})));

  const std::size_t start = live_bytes();
  const Profile profile;
  Parameter taken(Tensor::from(Values(1000), {1000}));
  taken.assign(Tensor::randn({1000}));
  CHECK(live_bytes() == start);
  sg::compute(taken);
  CHECK(profile.peak_bytes() == start + 4000);
}

TEST_CASE("a parameter is not a fill once it has been updated") {
  Parameter w(Tensor::ones({2, 2}));
  sg::backward(sg::sum(w), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 3}});
  CHECK_CLOSE(Parameter(Tensor(w)), 0, {-2, -2, -2, -2});
  const Tensor noise = Tensor::randn({2, 2});
  w.assign(sg::transpose(noise, 0, 1));
  CHECK(values_of(w) == values_of(sg::transpose(noise, 0, 1)));
  w.assign(noise);
  w.assign(sg::transpose(w, 0, 1));
  CHECK(values_of(w) == values_of(sg::transpose(noise, 0, 1)));
}

TEST_CASE("reading saves nothing for backward, and reuses dying buffers") {
  const ResidualNet model(12, 32, 32);
  const Tensor x = Tensor::randn({64, 32});
  const Profile profile;
  sg::compute(model(x));
  CHECK(profile.peak_bytes(Category::Activation) == 3 * sizeof(float) * 64 * 32);
}

TEST_CASE("a growing cache is held once") {
  const Parameter w(Tensor::ones({1, 8}));
  Tensor cache = Tensor::zeros({0, 8});
  for (int step = 0; step < 50; ++step) {
    cache = sg::concat({cache, Tensor(w * step)}, 0);
    sg::compute(cache);
  }
  CHECK(live_bytes(Category::Activation) == sizeof(float) * 50 * 8);
  sg::backward(sg::sum(cache));
  CHECK_CLOSE(w.grad(), 0, (8, 49 * 25));
}

TEST_CASE("loop state is carried with keeping and detach, in flat memory") {
  for (const bool detach_first : {false, true}) {
    const Parameter w(scalar(1));
    Tensor h = scalar(1);
    std::size_t after_first = 0;
    for (int step = 0; step < 3; ++step) {
      h = h * w + Tensor::from({1}, {});
      const Tensor early = detach_first ? sg::detach(h) : Tensor();
      sg::backward(sg::keeping(2 * h, h), sg::save::Recompute{}, sg::update::InBackward{sg::Sgd{.lr = 0.5}});
      h = detach_first ? early : sg::detach(h);
      sg::compute(h);
      if (step == 0) after_first = live_bytes();
    }
    CHECK(h.item() == -1);
    CHECK(w.item() == -3);
    CHECK(live_bytes() == after_first);
  }
}

TEST_CASE("detach of a parameter copies nothing") {
  const Parameter w(Tensor::ones({1000}));
  const Profile profile;
  CHECK(sg::sum(sg::detach(sg::detach(w))).item() == 1000);
  CHECK(profile.peak_bytes() == 4004);
}

TEST_CASE("values read from a frozen model are used as they are") {
  Linear<> encoder(3, 4);
  const Linear<> head(4, 1);
  sg::set_trainable(encoder, false);
  const Tensor features = encoder(Tensor::randn({5, 3}));
  sg::compute(features);
  encoder.weight.assign(Tensor::zeros({4, 3}));
  sg::backward(sg::sum(head(features)));
  CHECK_CLOSE(head.weight.grad(), 1e-6, (values_of(sg::sum(features, 0))));
}

TEST_CASE("a cache that is renamed only after the read is held once too") {
  Tensor cache = Tensor::zeros({0, 8});
  for (int step = 0; step < 50; ++step) {
    const Tensor next = sg::concat({cache, Tensor::ones({1, 8})}, 0);
    sg::compute(next);
    cache = next;
  }
  CHECK(live_bytes(Category::Activation) == sizeof(float) * 50 * 8);
}

TEST_CASE("a value that has been read stays for the expressions and recipes that have yet to use it") {
  Parameter w(scalar(1));
  Tensor h = w * 2;
  sg::compute(h);
  const Tensor a = h + 1;
  const Tensor b = h + 2;
  {
    const auto expression = h + 3;
    h = Tensor();
    w.assign(scalar(0));
    CHECK(expression.item() + expression.item() == 10);
  }
  CHECK(a.item() == 3);
  CHECK(b.item() == 4);
  CHECK(live_bytes(Category::Activation) == 2 * sizeof(float));
}
