#include "support/reference.hpp"

TEST_CASE("topk and experts agree with PyTorch and finite differences") {
  check_op("topk", []<class T>(const Inputs<T>& in) {
    const auto [values, ids] = sg::topk(in[0], 3);
    return TensorOf<T>(values * sg::cast<T>(ids));
  });
  for (const Index block : {0, 2}) {
    const Slabs slabs(block);
    const bool smooth = !simulated && block == 0;
    check_op("experts_shared", GIVES(sg::expert_linear(in[0], in[1], in.ids)), smooth);
    check_op("experts_apart", GIVES(sg::expert_linear(in[0], in[1], in.ids)), smooth);
  }
  check_op("experts_flipped", GIVES(sg::expert_linear(in[0], sg::transpose(in[1], 1, 2), in.ids)));
  check_op(
      "mixture",
      [](const auto& in) {
        const auto [weights, ids] = sg::topk(sg::softmax(sg::linear(in[0], in[1])), 2);
        const auto halves = sg::split(sg::expert_linear(sg::unsqueeze(in[0], 1), in[2], ids), -1, {2, 2});
        return sg::sum(sg::expert_linear(sg::swish(halves[0]) * halves[1], in[3], ids) * sg::unsqueeze(weights, -1), 1);
      },
      !simulated, 6);
}

TEST_CASE("topk puts NaN first, and gives ties to the first") {
  Values row(1500, 1);
  row[1400] = not_a_number;
  row[700] = row[90] = 5;
  CHECK_CLOSE(sg::topk(vector_of(row), 5).ids, 0, {1400, 90, 700, 0, 1});
  CHECK_CLOSE(sg::topk(Labels::from({2, 7, -1}, {3}), 3).values, 0, {7, 2, -1});
  CHECK(sg::topk(vector_of(row), 0).values.to_vector().empty());
  CHECK_FAILS(ShapeError, "k is 4 but must be from 0 to 3", sg::topk(Tensor::zeros({3}), 4));
}

TEST_CASE("an expert's gradient is handed over by itself, and is the same inside a DetectAnomaly") {
  const Index expert = 512 * 512 * sizeof(float);
  const Parameter large(Tensor::zeros({16, 512, 512}));
  const sg::Plan plan = sg::plan(sg::sum(sg::expert_linear(Tensor::zeros({4, 1, 512}), large, Labels::zeros({4, 2}))),
                                 sg::save::Keep{}, sg::update::InBackward{sg::Sgd{}});
  CHECK(plan.peak_bytes - live_bytes() < 17 * expert + expert / 8);
  CHECK(printed(plan).find("expert_linear: 16 experts, 1 at a time") != std::string::npos);

  const sg::DetectAnomaly detecting;
  const Parameter x(reference_tensor<float>("experts_shared", "in0"));
  const Parameter weight(reference_tensor<float>("experts_shared", "in1"));
  const Tensor y = sg::expert_linear(x, weight, reference_tensor<std::int64_t>("experts_shared", "ids"));
  sg::backward(sg::keeping(sg::sum(y * sg::reshape(sg::cos(Tensor::arange(24) * 1.3 + 0.4), y.shape())), y));
  CHECK_CLOSE(y, 1e-5, (reference("experts_shared", "out").values));
  CHECK_CLOSE(x.grad(), 1e-4, (reference("experts_shared", "grad0").values));
  CHECK_CLOSE(weight.grad(), 1e-4, (reference("experts_shared", "grad1").values));
}

TEST_CASE("expert_linear takes no tokens, and refuses what does not fit") {
  const Parameter weight(Tensor::ones({3, 2, 4}));
  sg::backward(sg::sum(sg::expert_linear(Tensor::zeros({0, 1, 4}), weight, Labels::zeros({0, 2}))));
  CHECK_CLOSE(weight.grad(), 0, (24));
  const Tensor x = Tensor::zeros({5, 1, 4});
  CHECK_FAILS(ValueError, "id 3 is out of range; there are 3 experts",
              sg::expert_linear(x, weight, Labels::full({5, 2}, 3)).to_vector());
  CHECK_FAILS(ShapeError, "[..., 1 or k, inputs]",
              sg::expert_linear(Tensor::zeros({5, 4}), weight, Labels::zeros({5, 2})));
  CHECK_FAILS(ShapeError, "[experts, outputs, inputs]",
              sg::expert_linear(x, Tensor::zeros({2, 4}), Labels::zeros({5, 2})));
  CHECK_FAILS(ShapeError, "one last length",
              sg::expert_linear(Tensor::zeros({5, 1, 3}), weight, Labels::zeros({5, 2})));
}
