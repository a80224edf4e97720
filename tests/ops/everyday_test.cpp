#include "support/reference.hpp"

TEST_CASE("more views and joins agree with PyTorch and finite differences") {
  check_op("permute",
           GIVES(sg::squeeze(sg::unsqueeze(sg::squeeze(sg::unsqueeze(sg::permute(in[0], {-1, 0, 1}), -2), 1), 0))));
  check_op("stepped", GIVES(sg::slice(in[0], 1, 1, 7, 3) * sg::slice(sg::slice(in[0], 0, 0, 3, 5), 1, 0, 3, 2)));
  check_op("broadcast_to", GIVES(sg::broadcast_to(in[0], {2, 3, 5})));
  check_op("stack", GIVES(sg::stack({in[0], in[0] * in[1], sg::Tensor(in[1])}, -2)));
  check_op("concat", GIVES(sg::concat({in[0], in[1] * 1, in[0]}, 1)));
  check_op("split", [](const auto& in) {
    const auto parts = sg::split(in[0], 1, {2, 0, 3});
    return sg::concat({parts[2], parts[1], parts[0]}, 1);
  });
  check_op("pad", GIVES(sg::pad(sg::pad(in[0], -1, 2, 1), 0, -1, 2, 1.5)));
}

TEST_CASE("more indexing and statistics agree with PyTorch and finite differences") {
  check_op("index_select", GIVES(sg::index_select(in[0], 1, in.ids)));
  check_op("index_select_rows", GIVES(sg::index_select(in[0], 0, in.ids)));
  check_op("scatter_add", GIVES(sg::scatter_add(in[0], 0, in.ids, in[1])));
  check_op("padding_idx", GIVES(sg::embedding(in[0], in.ids, {.padding_idx = -1})), false);
  check_op("cumsum", GIVES(sg::cumsum(in[0], 1) + sg::cumsum(in[0], -1)));
  check_op("min", GIVES(sg::min(in[0], {0, 2}) + sg::min(in[0])));
  check_op("var", GIVES(sg::Tensor(sg::var(in[0], 1, {.keepdim = true, .correction = 0}) + sg::var(in[0], {0, 1})) +
                        sg::var(in[0])));
  check_op("normalize", GIVES(sg::normalize(in[0]) + sg::normalize(in[0], 0, {.eps = 3})));
  check_op("group_norm", GIVES(sg::group_norm(in[0], 2, in[1], in[2], {.eps = 1e-3})));
}

TEST_CASE("more convolutions, resizing and ceil_mode agree with PyTorch and finite differences") {
  check_op("conv1d", GIVES(sg::conv1d(in[0], in[1], in[2], {.stride = 2, .padding = 1, .dilation = 2, .groups = 2})),
           !simulated);
  check_op("conv1d_depthwise", GIVES(sg::conv1d(in[0], in[1], {.padding = 2, .groups = 3})), !simulated);
  check_op("conv_transpose2d",
           GIVES(sg::conv_transpose2d(
               in[0], in[1], in[2],
               {.stride = {2, 1}, .padding = {1, 0}, .output_padding = 1, .dilation = {1, 2}, .groups = 2})),
           !simulated);
  check_op("conv_transpose2d_plain", GIVES(sg::conv_transpose2d(in[0], in[1], {.stride = 2})), !simulated);
  check_op("nearest", GIVES(sg::interpolate(in[0], {7, 2})));
  check_op("bilinear", GIVES(sg::interpolate(in[0], {7, 2}, {sg::Interpolation::Bilinear})));
  check_op("bilinear_corners", GIVES(sg::interpolate(in[0], {1, 5}, {sg::Interpolation::Bilinear, true})));
  check_op("max_pool2d_ceil", GIVES(sg::max_pool2d(in[0], {3, 2}, {.stride = 2, .padding = {0, 1}, .ceil_mode = true})),
           !simulated);
  check_op("avg_pool2d_ceil", GIVES(sg::avg_pool2d(in[0], 3, {2, {1, 0}, true, true})), !simulated);
  check_op("avg_pool2d_ceil_inside", GIVES(sg::avg_pool2d(in[0], 3, {2, {1, 0}, false, true})), !simulated);
}

TEST_CASE("the everyday ops take integers, scalars and empty tensors") {
  constexpr Index lowest = std::numeric_limits<Index>::lowest();
  CHECK_CLOSE(Labels::arange(3), 0, {0, 1, 2});
  CHECK_CLOSE(Labels::arange(5, -2, -3), 0, {5, 2, -1});
  CHECK_CLOSE(Tensor::arange(0, 1, 0.375), 0, {0, 0.375, 0.75});
  CHECK(Tensor::arange(0).shape() == Shape(0));
  CHECK_CLOSE(sg::cumsum(Labels::arange(4), 0), 0, {0, 1, 3, 6});
  CHECK_CLOSE(sg::pad(Labels::arange(2), 0, 1, 1, -100), 0, {-100, 0, 1, -100});
  CHECK_CLOSE(sg::scatter_add(Labels::zeros({3}), 0, Labels::from({2, 0, 2}, {3}), Labels::ones({3})), 0, {1, 0, 2});
  CHECK_CLOSE(sg::stack({Labels::full({}, 4), Labels::ones({})}, 0), 0, {4, 1});
  CHECK(sg::min(Labels::from({lowest, 3}, {2})).item() == lowest);
  CHECK(sg::sum(sg::broadcast_to(Labels::full({}, 2), {3, 5})).item() == 30);

  const Parameter none(Tensor::zeros({0, 2, 2, 4}));
  const Tensor four = Tensor::ones({4});
  for (const Tensor& empty :
       {sg::cumsum(none, 0), sg::normalize(none), sg::group_norm(none, 2, four, four), sg::interpolate(none, 3),
        sg::index_select(none, 1, Labels::zeros({0})), sg::conv_transpose2d(none, Tensor::ones({4, 1, 2, 2})),
        sg::slice(none, 0, 0, 0, 2), sg::logsumexp(none), sg::entropy(none), sg::topk(none, 2).values}) {
    CHECK(empty.size() == 0);
    CHECK(sg::backward(sg::sum(empty)).item() == 0);
  }
  const Parameter zero(Tensor::zeros({2}));
  sg::backward(sg::sum(sg::normalize(zero, 0, {.eps = 0.5})));
  CHECK_CLOSE(zero.grad(), 0, {2, 2});
  CHECK(std::isnan(sg::var(Tensor::ones({1})).item()));
}

TEST_CASE("views and broadcast_to take no memory, and group_norm saves none of its own") {
  const Parameter x(Tensor::zeros({8, 64, 64, 32}));
  const std::size_t bytes = x.size() * sizeof(float);
  const auto growth = [&](const Tensor& y) { return sg::plan(sg::sum(y)).peak_bytes - live_bytes() - bytes; };
  CHECK(growth(sg::unsqueeze(sg::permute(sg::slice(x, 1, 0, 64, 2), {3, 2, 1, 0}), 1)) < bytes + 1024);
  CHECK(sg::plan(sg::sum(sg::broadcast_to(x, {100, 8, 64, 64, 32}))).peak_bytes - live_bytes() < 2 * bytes + 1024);
  CHECK(growth(sg::group_norm(x, 4, Tensor::ones({32}), Tensor::zeros({32}))) < 2 * bytes + bytes / 100);
}

TEST_CASE("an Embedding's padding row starts at zero and is never trained") {
  const Embedding<> table(3, 2, {.padding_idx = 1});
  sg::backward(sg::sum(table(Labels::arange(3))), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 1}});
  const Values weights = values_of(table.weight);
  CHECK(std::count(weights.begin(), weights.end(), 0) == 2);
  CHECK(weights[2] == 0);
  CHECK(weights[3] == 0);
}

TEST_CASE("the everyday ops refuse what does not fit") {
  const Tensor x = Tensor::zeros({2, 3});
  const Tensor image = Tensor::zeros({1, 2, 2, 4});
  CHECK_FAILS(ShapeError, "must name each of the 2 axes", sg::permute(x, {0, 0}));
  CHECK_FAILS(ShapeError, "must name each of the 2 axes", sg::permute(x, {0}));
  CHECK_FAILS(ShapeError, "must be from -3 to 2", sg::unsqueeze(x, 3));
  CHECK_FAILS(ShapeError, "the step is 0", sg::slice(x, 0, 0, 2, 0));
  CHECK_FAILS(ShapeError, "must broadcast to [3]", sg::broadcast_to(x, {3}));
  CHECK_FAILS(ShapeError, "add up to 3", sg::split(x, 1, {1, 1}));
  CHECK_FAILS(ShapeError, "all must have one shape", sg::stack({x, image}, 0));
  CHECK_FAILS(ShapeError, "remove more than the 3", sg::pad(x, 1, -2, -2));
  CHECK_FAILS(ValueError, "index_select: id 3 is out of range", sg::index_select(x, 1, Labels::arange(4)).to_vector());
  CHECK_FAILS(ValueError, "scatter_add: id 2 is out of range",
              sg::scatter_add(x, 0, Labels::full({1, 1}, 2), x).to_vector());
  CHECK_FAILS(ShapeError, "none may be shorter", sg::scatter_add(x, 0, Labels::zeros({3, 1}), x));
  CHECK_FAILS(ValueError, "steps of 1 do not lead from 3 to 1", Labels::arange(3, 1));
  CHECK_FAILS(ValueError, "padding_idx is 3", Embedding<>(3, 2, {.padding_idx = 3}));
  CHECK_FAILS(ShapeError, "they must divide the channels", sg::group_norm(image, 3, x, x));
  CHECK_FAILS(ShapeError, "[batch, time, inputs]", sg::conv1d(x, x));
  CHECK_FAILS(ShapeError, "output_padding",
              sg::conv_transpose2d(image, Tensor::ones({4, 1, 2, 2}), {.output_padding = 1}));
  CHECK_FAILS(ValueError, "align_corners", sg::interpolate(image, 4, {.align_corners = true}));
}
