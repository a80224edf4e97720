#include <algorithm>

#include "support/support.hpp"

TEST_CASE("wrong shapes are refused at once, with the numbers") {
  const Tensor x = Tensor::ones({128, 250});
  const Tensor w = Tensor::ones({512, 256});
  const Tensor v = Tensor::ones({250});
  const Labels ids = Labels::zeros({128});
  CHECK(message_of<sg::ShapeError>([&] { sg::linear(x, w); }) ==
        "linear: the input has 250 features (shape [128, 250]) but the weight expects 256 (shape [512, 256])");
  CHECK_FAILS(ShapeError, "bias has shape [250]", sg::linear(w, w, v));
  CHECK_FAILS(ShapeError, "must be [outputs, inputs]", sg::linear(x, v));
  CHECK_FAILS(ShapeError, "scalar", sg::linear(scalar(1), w));
  CHECK_FAILS(ShapeError, "250 columns", sg::matmul(x, w));
  CHECK_FAILS(ShapeError, "batch axes", sg::matmul(Tensor::ones({2, 1, 1}), Tensor::ones({3, 1, 1})));
  CHECK_FAILS(ShapeError, "32000 elements", sg::reshape(x, {7, -1}));
  CHECK_FAILS(ShapeError, "could be any length", sg::reshape(x, {-1, -1}));
  CHECK_FAILS(ShapeError, "negative", sg::reshape(x, {-2, -16000}));
  CHECK_FAILS(ShapeError, "from -2 to 1", sg::transpose(x, 0, 2));
  CHECK_FAILS(ShapeError, "end <= 128", sg::slice(x, 0, 100, 129));
  CHECK_FAILS(ShapeError, "end <= 128", sg::slice(x, 0, 5, 4));
  CHECK_FAILS(ShapeError, "Tensor 1 has shape [512, 256]", sg::concat({x, w}, 0));
  CHECK_FAILS(ShapeError, "empty", sg::concat(std::vector<Tensor>(), 0));
  CHECK_FAILS(ShapeError, "twice", sg::sum(x, {1, -1}));
  CHECK_FAILS(ShapeError, "empty", sg::max(Tensor::ones({0, 3}), 0));
  CHECK_FAILS(ShapeError, "empty", sg::argmax(Tensor::ones({0})));
  CHECK_FAILS(ShapeError, "as many axes", sg::gather(x, 0, ids));
  CHECK_FAILS(ShapeError, "[count, size]", sg::embedding(v, ids));
  CHECK_FAILS(ShapeError, "it must be [256]", sg::layer_norm(w, v, v));
  CHECK_FAILS(ShapeError, "it must be [256]", sg::rms_norm(w, v));
  CHECK_FAILS(ShapeError, "scalar", sg::softmax(scalar(1)));
  CHECK_FAILS(ShapeError, "losses do not broadcast", sg::mse(x, v));
  CHECK_FAILS(ShapeError, "losses do not broadcast", sg::bce_with_logits(Tensor::ones({5, 1}), Tensor::ones({5})));
  CHECK_FAILS(ShapeError, "must have shape [512]", sg::cross_entropy(w, ids));
  CHECK_FAILS(ShapeError, "too large", Tensor::ones({1 << 30, 1}) * Tensor::ones({1 << 30}));
  CHECK_FAILS(ShapeError, "too large", sg::matmul(Tensor::ones({1 << 30, 1}), Tensor::ones({1, 1 << 30})));
}

TEST_CASE("settings and ids out of range are refused") {
  const Tensor x = Tensor::ones({2, 3});
  CHECK_FAILS(ValueError, "from 0 to 1", sg::dropout(x, 1.5));
  CHECK_FAILS(ValueError, "from 0 to 1", sg::dropout(x, not_a_number));
  CHECK_FAILS(ValueError, "eps is -1", sg::rms_norm(x, Tensor::ones({3}), {.eps = -1}));
  CHECK_FAILS(ValueError, "label_smoothing", sg::cross_entropy(x, Labels::zeros({2}), {.label_smoothing = 2}));
  CHECK_FAILS(ValueError, "label 3 is out of range", sg::cross_entropy(x, Labels::from({0, 3}, {2})).item());
  CHECK_FAILS(ValueError, "label -1 is out of range", sg::cross_entropy(x, Labels::from({-1, 0}, {2})).item());
  CHECK_FAILS(ValueError, "id 2 is out of range", sg::embedding(x, Labels::full({1}, 2)).to_vector());
  CHECK_FAILS(ValueError, "id -1 is out of range", sg::gather(x, 1, Labels::full({1, 1}, -1)).item());
}

TEST_CASE("empty tensors go through forward and backward") {
  const Linear<> layer(3, 2);
  const LayerNorm<> norm(2);
  const Tensor logits = sg::log_softmax(sg::dropout(norm(layer(Tensor::ones({0, 3}))), 0.5));
  CHECK(logits.to_vector().empty());
  CHECK(sg::backward(sg::cross_entropy(logits, Labels::zeros({0})) + sg::sum(logits)).item() == 0);
  CHECK_CLOSE(layer.weight.grad(), 0, {0, 0, 0, 0, 0, 0});
  CHECK_CLOSE(layer.bias.grad(), 0, {0, 0});
  CHECK_CLOSE(norm.weight.grad(), 0, {0, 0});
  CHECK_CLOSE(sg::matmul(Tensor::ones({2, 0}), Tensor::ones({0, 1})), 0, {0, 0});
  CHECK_CLOSE(sg::concat({Tensor::ones({0}), vector_of({4})}, 0), 0, {4});
  CHECK(std::isnan(sg::mean(logits).item()));
}

TEST_CASE("argmax takes the first largest, or the first NaN") {
  const Tensor x = Tensor::from(Values{1, 5, 5, 7, not_a_number, 9}, {2, 3});
  CHECK_CLOSE(sg::argmax(x, 1), 0, {1, 1});
  CHECK_CLOSE(sg::argmax(x, 0), 0, {1, 1, 1});
  CHECK(sg::argmax(x, 0, {.keepdim = true}).shape() == Shape{1, 3});
  CHECK(sg::argmax(x).item() == 4);
  CHECK_CLOSE(sg::argmax(Tensor::from({0, 9, 0, 0, 1, 0, 0, 1}, {2, 2, 2}), 0), 0, {1, 0, 0, 1});
  CHECK_CLOSE(sg::max(x, 1), 0, {5, not_a_number});
}

TEST_CASE("cast converts, and gradients cross between float and double") {
  CHECK(sg::cast<std::int64_t>(vector_of({1.9, -1.9, not_a_number, inf})).to_vector() ==
        std::vector<std::int64_t>{1, -1, 0, std::numeric_limits<std::int64_t>::max()});
  for_each_policy_pair([](auto train) {
    const Parameter single(scalar(3));
    const ParameterOf<double> twice(TensorOf<double>::full({}, 5));
    train(sg::cast<double>(single) * sg::cast<double>(single) * twice, std::vector<sg::ParameterHandle>{single, twice},
          sg::Sgd{.lr = 1});
    CHECK(single.item() == 3 - 30);
    CHECK(twice.item() == 5 - 9);
  });
}

TEST_CASE("views copy nothing, and a slice's gradient is added in place") {
  const Parameter table(Tensor::randn({100, 64}));
  Tensor total = scalar(0);
  for (Index row = 0; row < 100; ++row)
    total += sg::sum(sg::reshape(sg::transpose(sg::slice(table, 0, row, row + 1), 0, 1), {8, 8}));
  const Profile profile;
  sg::backward(total);
  CHECK(profile.peak_bytes(Category::Activation) <= 16);
  CHECK(profile.peak_bytes(Category::AutogradDetail) <= 16);
  CHECK_CLOSE(table.grad(), 0, (6400, 1));
}

TEST_CASE("softmax and cross-entropy survive huge and masked logits") {
  CHECK_CLOSE(sg::softmax(vector_of({1e30, 1e30, -inf})), 0, {0.5, 0.5, 0});
  CHECK_CLOSE(sg::log_softmax(vector_of({1e30, 1e30, -inf})), 1e-6, {-std::numbers::ln2, -std::numbers::ln2, -inf});
  const Parameter logits(Tensor::from(Values{1e8, 1e8, -inf}, {1, 3}));
  CHECK(sg::backward(sg::cross_entropy(logits, Labels::zeros({1}))).item() == Approx(std::numbers::ln2));
  CHECK_CLOSE(logits.grad(), 1e-6, {-0.5, 0.5, 0});
  CHECK_CLOSE(sg::bce_with_logits(vector_of({200, -200, 200}), vector_of({1, 0, 0}), {sg::Reduction::None}), 0,
              {0, 0, 200});
}

TEST_CASE("the mean counts only the labels that are not ignored") {
  const double third = std::log(3.0);
  const Parameter x(Tensor::from(Values{0, 0, third, third, 0}, {5, 1}));
  const Tensor logits = sg::linear(x, Tensor::from({0, 1}, {2, 1}));
  CHECK(sg::backward(sg::cross_entropy(logits, Labels::from({0, -100, 0, 0, -100}, {5}))).item() == Approx(1.155245));
  CHECK_CLOSE(x.grad(), 1e-6, {0.5 / 3, 0, 0.25, 0.25, 0});
}

TEST_CASE("a batch whose labels are all ignored has loss 0 and changes nothing") {
  for_each_policy_pair([](auto train) {
    const Linear<> head(3, 4);
    const Values before = weights_of(head);
    CHECK(
        train(sg::cross_entropy(head(Tensor::randn({5, 3})), Labels::full({5}, -100)), head, sg::Sgd{.lr = 1}).item() ==
        0);
    CHECK(weights_of(head) == before);
  });
}

TEST_CASE("dropout keeps the mean, and each call draws a new mask") {
  const Tensor ones = Tensor::ones({100'003});
  const Values first = values_of(sg::dropout(ones, 0.25));
  CHECK(std::count(first.begin(), first.end(), 0.0) == Approx(25'000).epsilon(0.02));
  CHECK(*std::max_element(first.begin(), first.end()) == Approx(4.0 / 3));
  CHECK(values_of(sg::dropout(ones, 0.25)) != first);
  CHECK(sg::sum(sg::dropout(ones, 1)).item() == 0);
  CHECK(sg::sum(sg::dropout(ones, 0)).item() == 100'003);
}

namespace {

/// The length of each row, as an op that reads its output.
struct RowLength {
  static constexpr bool reads_output = true;

  static Shape shape(const Shape& x) { return {x[0]}; }

  static void forward(const sg::OpCall<float>& call) {
    for (Index i = 0; i < call.output().size(); ++i)
      call.output()(i) = std::hypot(call.input(0)(i, 0), call.input(0)(i, 1));
  }

  static void backward(const sg::OpCall<float>& call) {
    for (Index i = 0; i < call.input(0).size(); ++i) {
      call.input_gradient(0).data()[i] +=
          call.output_gradient()(i / 2) * call.input(0).data()[i] / call.output()(i / 2);
    }
  }
};

/// result[i] = x[ids[i]], by way of scratch.
struct Shuffle {
  static constexpr bool reads_inputs = false;

  static Shape shape(const Shape& ids, const Shape& /*x*/) { return ids; }
  static Index scratch_bytes(const Shape& ids, const Shape& /*x*/) { return ids[0] * 4096; }

  static void forward(const sg::OpCall<float>& call) {
    auto* const room = static_cast<float*>(call.scratch());
    for (Index i = 0; i < call.output().size(); ++i)
      call.output()(i) = room[1024 * i + 1023] = call.input(1)(call.ids(0)(i));
    CHECK_FAILS(ValueError, "input 0 holds int64, so the op must read it with ids(0)", call.input(0));
  }

  static void backward(const sg::OpCall<float>& call) {
    for (Index i = 0; i < call.output_gradient().size(); ++i)
      call.input_gradient(1)(call.ids(0)(i)) += call.output_gradient()(i);
  }
};

}  // namespace

TEST_CASE("a custom op sees dense views and adds to its gradients") {
  for_each_save_policy([](const auto& save) {
    const Parameter x(Tensor::from({3, 0, 4, 2}, {2, 2}));
    const Tensor lengths = host_op(RowLength{}, sg::transpose(x, 0, 1));
    CHECK(sg::backward(sg::sum(lengths) + sg::sum(host_op(RowLength{}, sg::transpose(x, 0, 1))), save).item() == 14);
    CHECK_CLOSE(x.grad(), 1e-6, {1.2, 0, 1.6, 2});
  });
}

TEST_CASE("a custom op may take integers, and scratch that the plan counts") {
  const sg::Parameter<> x(sg::Tensor<>::from({3, 5}, {2}));
  const sg::Tensor<> loss = sg::sum(
      sg::custom(Shuffle{}, sg::slice(sg::Tensor<std::int64_t>::from({1, 9, 1, 9, 0}, {5}) * 1, 0, 0, 5, 2), x));
  CHECK(sg::plan(loss).peak_bytes > sg::live_bytes() + 3 * 4096);
  CHECK(sg::backward(loss, RedoAll{}).item() == 13);
  CHECK_CLOSE(x.grad(), 0, {1, 2});
}

TEST_CASE("a norm's error follows the spread of its input, not its size") {
  for (const float constant : {1234.567F, -3e7F, 1e37F}) {
    CHECK(values_of(LayerNorm<>(768)(Tensor::full({2, 768}, constant))) == Values(1536, 0));
    CHECK(values_of(BatchNorm<>(2)(Tensor::full({768, 2}, constant))) == Values(1536, 0));
  }
  Values alternating(768, 1234.5 + 0x1p-10);
  for (int i = 0; i < 768; i += 2) alternating[i] -= 0x1p-9;
  CHECK_CLOSE(sg::slice(LayerNorm<>(768, {.eps = 0})(vector_of(alternating)), 0, 0, 2), 1e-6, ({-1, 1}));
}

TEST_CASE("NaN in the logits of an ignored row has no effect") {
  const Parameter logits(Tensor::from(Values{0, 0, not_a_number, inf}, {2, 2}));
  CHECK(sg::backward(sg::cross_entropy(logits, Labels::from({0, -100}, {2}))).item() == Approx(std::log(2)));
  CHECK_CLOSE(logits.grad(), 1e-6, ({-0.5, 0.5, 0, 0}));
}
