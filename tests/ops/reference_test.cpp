#include "support/reference.hpp"

TEST_CASE("reductions agree with PyTorch and finite differences") {
  check_op("sum", GIVES(sg::sum(in[0])));
  check_op("sum_axis", GIVES(sg::sum(in[0], 1)));
  check_op("sum_axes", GIVES(sg::sum(in[0] * in[1], {0, -1}, {.keepdim = true})));
  check_op("mean", GIVES(sg::mean(in[0])));
  check_op("mean_axis", GIVES(sg::mean(in[0], 1)));
  check_op("mean_axes", GIVES(sg::mean(in[0] * in[1], std::vector{0, -1}, {.keepdim = true})));
  check_op("max", GIVES(sg::max(in[0])));
  check_op("max_axis", GIVES(sg::max(in[0], 1)));
  check_op("max_axes", GIVES(sg::max(in[0] * in[1], {0, -1}, {.keepdim = true})));
}

TEST_CASE("views and indexing agree with PyTorch and finite differences") {
  check_op("reshape", GIVES(sg::reshape(in[0], {5, -1})));
  check_op("reshape_copying", GIVES(sg::reshape(sg::transpose(in[0], 0, 2), {6, 5})));
  check_op("transpose", GIVES(sg::transpose(in[0], 0, -1)));
  check_op("slice", GIVES(sg::slice(in[0], 1, 1, 5) * sg::slice(in[0], -1, -4, 7)));
  check_op("concat", GIVES(sg::concat({sg::Tensor(in[0]), sg::Tensor(in[1]), sg::Tensor(in[0])}, 1)));
  check_op("detach", GIVES(in[0] * sg::sin(sg::detach(in[0]))), false);
  check_op("gather", GIVES(sg::gather(in[0], 1, in.ids)));
  check_op("embedding", GIVES(sg::embedding(in[0], in.ids)));
}

TEST_CASE("products agree with PyTorch and finite differences") {
  for (const std::string variant : {"", "_rows", "_batched", "_shared_left", "_dot", "_vector_left", "_vector_right"}) {
    check_op("matmul" + variant, GIVES(sg::matmul(in[0], in[1])));
  }
  check_op("matmul_self", GIVES(sg::matmul(in[0], sg::transpose(in[0], 0, 1))));
  check_op("linear", GIVES(sg::linear(in[0], in[1], in[2])));
  check_op("linear_no_bias", GIVES(sg::linear(in[0], in[1])));
}

TEST_CASE("softmax and norms agree with PyTorch and finite differences") {
  check_op("softmax", GIVES(sg::softmax(in[0])));
  check_op("log_softmax", GIVES(sg::log_softmax(in[0])));
  check_op("layer_norm", GIVES(sg::layer_norm(in[0], in[1], in[2], {.eps = 1e-3})));
  check_op("rms_norm", GIVES(sg::rms_norm(in[0], in[1], {.eps = 1e-3})));
  check_op("batch_norm", []<class T>(const Inputs<T>& in) {
    BatchNorm<T> norm(7);
    norm.weight = in[1].tied();
    norm.bias = in[2].tied();
    return norm(in[0]);
  });
}

TEST_CASE("losses agree with PyTorch and finite differences") {
  check_op("cross_entropy", GIVES(sg::cross_entropy(in[0], in.ids)));
  for (const auto& named : {std::pair<std::string, sg::Reduction>{"mean", sg::Reduction::Mean},
                            {"sum", sg::Reduction::Sum},
                            {"none", sg::Reduction::None}}) {
    const sg::Reduction reduction = named.second;
    check_op("mse_" + named.first, [=](const auto& in) { return sg::mse(in[0], in[1], {reduction}); });
    check_op("bce_" + named.first, [=](const auto& in) { return sg::bce_with_logits(in[0], in[1], {reduction}); });
    check_op("cross_entropy_" + named.first, [=](const auto& in) {
      return sg::cross_entropy(in[0], in.ids, {.reduction = reduction, .ignore_index = 2, .label_smoothing = 0.1});
    });
  }
}

TEST_CASE("ops on strided operands, and dropout, agree with finite differences") {
  const auto check = [](const Function<double>& function) {
    Inputs<double> inputs;
    inputs.all.emplace_back(TensorOf<double>::randn({7, 7}));
    inputs.ids = Labels::from({1, 0, 6, 6, 2, 3, 0}, {7});
    CHECK(finite_difference_mismatch(inputs, function) == "");
  };
  static const auto flipped = [](const auto& in) { return sg::transpose(in[0], 0, 1); };
  static const auto column = [](const auto& in, int j) { return sg::reshape(sg::slice(in[0], 1, j, j + 1), {7}); };
  check(GIVES(sg::softmax(flipped(in)) + sg::log_softmax(flipped(in))));
  check(GIVES(sg::layer_norm(flipped(in), column(in, 1), column(in, 2))));
  check(GIVES(sg::linear(flipped(in), flipped(in), column(in, 3))));
  check(GIVES(sg::cross_entropy(flipped(in), in.ids)));
  check(GIVES(sg::embedding(flipped(in), in.ids)));
  check([](const auto& in) {
    sg::seed(3);
    return sg::dropout(flipped(in), 0.4);
  });
}
