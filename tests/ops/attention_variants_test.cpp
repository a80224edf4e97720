#include "support/reference.hpp"

TEST_CASE("attention's variants agree with PyTorch, in tiles of any size") {
  for (const Index tile : {0, 2}) {
    const Slabs slabs(tile);
    const bool smooth = !simulated && tile == 0;
    check_op("attention_all",
             GIVES(sg::attention(in[0], in[1], in[2], {.segments = in.ids, .bias = in[3], .sinks = in[4]},
                                 {.causal = true, .window = 3, .softcap = 1.5})),
             smooth);
    if (simulated && tile > 0) break;  // The simulator is slow.
    check_op("attention_window", GIVES(sg::attention(in[0], in[1], in[2], {.causal = true, .scale = 0.3, .window = 3})),
             smooth);
    check_op("attention_band", GIVES(sg::attention(in[0], in[1], in[2], {.window = 2})), smooth);
    check_op("attention_softcap",
             GIVES(sg::attention(in[0], in[1], in[2], {.causal = true, .scale = -1.1, .softcap = 0.7})), smooth);
    check_op("attention_segments", GIVES(sg::attention(in[0], in[1], in[2], {.segments = in.ids}, {})), smooth);
    check_op("attention_sinks", GIVES(sg::attention(in[0], in[1], in[2], {.sinks = in[3]}, {.causal = true})), smooth);
    for (const std::string shape : {"whole", "by_head", "by_key", "shared"})
      check_op("attention_bias_" + shape, GIVES(sg::attention(in[0], in[1], in[2], {.bias = in[3]}, {})), smooth);
  }
}

TEST_CASE("packed documents do not see each other, or what padding holds") {
  const auto attend = [](double padding) {
    const Parameter zeros(Tensor::from(Values{0, 0, 0, padding, 0, 0}, {1, 6, 1, 1}));
    const Parameter v(Tensor::from(Values{1, 2, 3, padding, 10, 20}, {1, 6, 1, 1}));
    const Tensor y =
        sg::attention(zeros, zeros, v, {.segments = Labels::from({1, 1, 1, 0, 2, 2}, {1, 6})}, {.causal = true});
    sg::backward(sg::keeping(sg::sum(y), y));
    CHECK_CLOSE(y, 1e-6, {1, 1.5, 2, 0, 10, 15});
    CHECK_CLOSE(v.grad(), 1e-6, {11. / 6, 5. / 6, 1. / 3, 0, 1.5, 0.5});
    CHECK_CLOSE(zeros.grad(), 0, (6));
  };
  attend(7);
  attend(not_a_number);
}

TEST_CASE("attention never reads the tiles that a window or the segments hide") {
  // A weight of 0 would not hide these.
  const Slabs slabs(2);
  const Tensor zeros = Tensor::zeros({1, 6, 1, 1});
  const Tensor v = Tensor::from(Values{not_a_number, 2, 3, 5, 7, 9}, {1, 6, 1, 1});
  const auto later = [](const Tensor& y) { return sg::slice(y, 1, 2, 6); };
  CHECK_CLOSE(later(sg::attention(zeros, zeros, v, {.causal = true, .window = 2})), 1e-6, {2.5, 4, 6, 8});
  CHECK_CLOSE(later(sg::attention(zeros, zeros, v, {.segments = Labels::from({1, 1, 2, 2, 2, 2}, {1, 6})}, {})), 1e-6,
              {6, 6, 6, 6});
}

TEST_CASE("a bias of -infinity hides a key, and dropout works with a bias and sinks") {
  const Parameter x(Tensor::from({1, 2, 4}, {1, 3, 1, 1}));
  const Parameter bias(Tensor::from(Values{0, 0, -inf, -inf, -inf, -inf}, {2, 3}));
  const Tensor y = sg::attention(Tensor::zeros({1, 2, 1, 1}), x, x, {.bias = bias}, {.softcap = 5});
  sg::backward(sg::keeping(sg::sum(y), y));
  CHECK_CLOSE(y, 0, {1.5, 0});
  CHECK_CLOSE(bias.grad(), 1e-6, {-0.25, 0.25, 0, 0, 0, 0});

  Inputs<double> inputs;
  for (const Shape& shape : {Shape(1, 3, 2, 1), Shape(3), Shape(2)})
    inputs.all.emplace_back(TensorOf<double>::randn(shape));
  CHECK(finite_difference_mismatch(inputs, [](const Inputs<double>& in) {
          sg::seed(2);
          return sg::attention(in[0], in[0], in[0], {.bias = in[1], .sinks = in[2]}, {.dropout = 0.3, .softcap = 2});
        }) == "");
}

TEST_CASE_TEMPLATE("each variant of attention plans about as much as the plain one", T, float, Bf16) {
  const Index time = 8192;
  const ParameterOf<T> x(TensorOf<T>::zeros({1, time, 8, 64}));
  const auto peak = [&](const sg::AttentionInputs<T, Device>& inputs, const sg::AttentionOptions& options) {
    return sg::plan(sg::sum(sg::attention(x, x, x, inputs, options))).peak_bytes;
  };
  const std::size_t most = peak({}, {.causal = true}) * 11 / 10;
  CHECK(peak({}, {.causal = true, .window = 512, .softcap = 30}) <= most);
  CHECK(peak({.segments = Labels::ones({1, time}), .sinks = TensorOf<T>::zeros({8})}, {}) <= most);
  CHECK(peak({.bias = TensorOf<T>::zeros({time, time})}, {}) <= most + time * time * sizeof(T));
}

TEST_CASE("attention's variants and rope refuse what does not fit") {
  const Tensor x = Tensor::zeros({2, 5, 4, 8});
  CHECK_FAILS(ValueError, "the window is -1", sg::attention(x, x, x, {.window = -1}));
  CHECK_FAILS(ValueError, "softcap", sg::attention(x, x, x, {.softcap = -1}));
  CHECK_FAILS(ValueError, "must be finite", sg::attention(x, x, x, {.scale = inf}));
  CHECK_FAILS(ShapeError, "segments have shape [5] but must be [2, 5]",
              sg::attention(x, x, x, {.segments = Labels::ones({5})}, {}));
  const Tensor fewer = sg::slice(x, 1, 0, 3);
  CHECK_FAILS(ShapeError, "q may not have more than k",
              sg::attention(x, fewer, fewer, {.segments = Labels::ones({2, 3})}, {}));
  CHECK_FAILS(ShapeError, "must broadcast to [2, 4, 5, 5]",
              sg::attention(x, x, x, {.bias = Tensor::zeros({2, 5, 5})}, {}));
  CHECK_FAILS(ShapeError, "one for each head", sg::attention(x, x, x, {.sinks = Tensor::zeros({2})}, {}));
  CHECK_FAILS(ShapeError, "positions have shape [5]", sg::rope(x, Labels::zeros({5})));
  CHECK_FAILS(ShapeError, "only 4 pairs", sg::rope(x, {.frequencies = Values(5)}));
}
