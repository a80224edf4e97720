// Reductions over the classes of a head, whole and in slabs.
#include "support/reference.hpp"

namespace {

template <class T>
TensorOf<T> head_of(const Inputs<T>& in) {
  return sg::linear(in[0], in[1]);
}

template <class X>
X but_first(const X& x) {
  return sg::slice(x, 1, 1, x.shape()[1]);
}

/// Checks the case against PyTorch, whole and in slabs, and whether its wide values then all stream.
template <class F>
void check_streaming(const std::string& name, F function, bool streams = true) {
  INFO(name);
  if (!simulated) check_op(name, function);
  const Slabs slabs(2);
  check_op(name, function, false);
  const Inputs<float> inputs = inputs_of<float>(name);
  const std::string plan = printed(sg::plan(sg::sum(function(inputs))));
  const std::size_t chain = plan.find("linear -> ");
  CHECK((chain != std::string::npos) == streams);
  if (name == "head_kl") CHECK(plan.find("linear -> linear -> ") == chain);
}

}  // namespace

TEST_CASE("functions of distributions agree with PyTorch, whole and in slabs") {
  check_streaming("head_logsumexp", GIVES(sg::logsumexp(head_of(in))));
  check_streaming("head_entropy", GIVES(sg::entropy(sg::log_softmax(head_of(in) * 0.5))));
  check_streaming("head_kl", GIVES(sg::kl_div(head_of(in), sg::linear(in[0], in[2]), {sg::Reduction::None})));
  check_streaming("head_kl_mean", GIVES(sg::kl_div(head_of(in), in[2])));
  check_streaming("head_picked", GIVES(sg::gather(but_first(sg::log_softmax(head_of(in))), -1, but_first(in.ids))));
  check_streaming("head_picked_twice", GIVES(sg::gather(sg::log_softmax(head_of(in)), -1, in.ids)));
}

TEST_CASE("several reductions of one head share a chain, unless one needs another's result") {
  check_streaming("head_folds", [](const auto& in) {
    const auto z = head_of(in);
    return sg::Tensor(sg::Tensor(sg::mean(z * in[2], -1) + sg::max(z, -1)) +
                      sg::Tensor(sg::min(z, -1) + sg::sum(z * z)));
  });
  check_streaming("head_ppo", []<class T>(const Inputs<T>& in) {
    const TensorOf<T> z = head_of(in);
    const TensorOf<T> ratio = sg::exp(sg::squeeze(sg::gather(z, -1, in.ids), -1) - sg::logsumexp(z));
    return TensorOf<T>(ratio + sg::entropy(z) * sg::cast<T>(sg::argmax(z, -1)));
  });
  check_streaming(
      "head_greedy",
      [](const auto& in) {
        const auto z = head_of(in);
        return sg::gather(sg::log_softmax(z), -1, sg::argmax(z, -1, {.keepdim = true}));
      },
      false);
}

TEST_CASE("cross-entropy's variants agree with PyTorch, whole and in slabs") {
  check_streaming("head_ignored", GIVES(sg::cross_entropy(head_of(in), in.ids, {sg::Reduction::None}) +
                                        sg::squeeze(sg::slice(in[0], 2, 0, 1))));
  check_streaming("head_shifted", GIVES(sg::cross_entropy(sg::tanh(sg::slice(head_of(in), 1, 0, -1)), but_first(in.ids),
                                                          {.label_smoothing = 0.1})));
  check_streaming("head_soft", GIVES(sg::cross_entropy(head_of(in), in[2])));
  for (const sg::Reduction reduction : {sg::Reduction::Mean, sg::Reduction::None}) {
    const std::string name = reduction == sg::Reduction::Mean ? "weighted_mean" : "weighted_none";
    const sg::CrossEntropyOptions options{.reduction = reduction, .label_smoothing = 0.2};
    check_streaming("head_" + name, [&]<class T>(const Inputs<T>& in) {
      return sg::cross_entropy(head_of(in), in.ids, TensorOf<T>::arange(1, 8), options);
    });
    check_streaming("head_soft_" + name, [&]<class T>(const Inputs<T>& in) {
      return sg::cross_entropy(head_of(in), in[2], TensorOf<T>::arange(1, 8), options);
    });
  }
  check_op("bce_pos_weight",
           []<class T>(const Inputs<T>& in) { return sg::bce_with_logits(in[0], in[1], TensorOf<T>::arange(5)); });
}

TEST_CASE("a fused gate-and-up projection streams, and so does its weight's gradient") {
  check_streaming("gate_and_up", [](const auto& in) {
    const auto halves = sg::split(sg::linear(in[0], in[1], in[2]), -1, {5, 5});
    return sg::linear(sg::swish(halves[0]) * halves[1], in[3]);
  });

  const Index hidden = 1 << 17;
  const Linear<> gate_up(256, 2 * hidden, {.bias = false});
  const Linear<> down(hidden, 256, {.bias = false});
  const std::vector halves = sg::split(gate_up(Tensor::zeros({2, 256, 256})), -1, {hidden, hidden});
  const sg::Plan plan = sg::plan(sg::sum(down(sg::swish(halves[0]) * halves[1])), sg::save::Recompute{},
                                 sg::update::InBackward{sg::Sgd{}});
  CHECK(plan.peak_bytes - live_bytes() - 3 * hidden * 256 * sizeof(float) < (on_gpu ? 300 : 12) * mebibyte);
}

TEST_CASE("losses over 151,936 classes plan under 50 MiB above the weights" * doctest::skip(on_gpu)) {
  const Linear<> head(896, 151'936, {.bias = false});
  Linear<> teacher(896, 151'936, {.bias = false});
  sg::set_trainable(teacher, false);
  const Parameter x(Tensor::zeros({2, 1024, 896}));
  const Labels labels = Labels::zeros({2, 1024});
  const Tensor z = head(x);
  const auto check = [&](const Tensor& loss, int heads = 1) {
    const Tensor accuracy = sg::mean(sg::cast<float>(sg::argmax(z, -1) == labels));
    const std::size_t weights = (heads * head.weight.size() + x.size()) * sizeof(float);
    const sg::update::InBackward update{sg::Sgd{}};
    CHECK(sg::plan(loss, sg::save::Recompute{}, update).peak_bytes - live_bytes() - weights < 50 * mebibyte);
    CHECK(sg::plan(sg::keeping(loss, accuracy), sg::save::Recompute{}, update).peak_bytes - live_bytes() - weights <
          50 * mebibyte);
  };
  check(sg::cross_entropy(sg::slice(z, 1, 0, -1), but_first(labels)));
  check(sg::cross_entropy(sg::reshape(sg::slice(z, 1, 0, -1), {-1, 151'936}), sg::reshape(but_first(labels), {-1})));
  check(sg::cross_entropy(z, labels, Tensor::ones({151'936}), {.label_smoothing = 0.1}));
  check(sg::kl_div(z * 0.5, teacher(x) * 0.5) + sg::cross_entropy(z, labels), 2);
  check(sg::mean(sg::gather(sg::log_softmax(z), -1, sg::unsqueeze(labels, -1))) - sg::mean(sg::entropy(z)));
  check(sg::mean(sg::logsumexp(z)));
  check(sg::mean(sg::gather(sg::log_softmax(z), -1, sg::unsqueeze(but_first(labels), -1))));
}

TEST_CASE("rows whose label is ignored never reach the head") {
  const Slabs slabs(2);
  const auto trained = [](double unused, const Labels& labels) {
    sg::seed(0);
    const Linear<> head(2, 9);
    const Parameter x(Tensor::from(Values{1, 2, unused, unused, 3, -1}, {3, 2}));
    Values all{sg::backward(sg::cross_entropy(head(x), labels), sg::save::Recompute{}).item()};
    for (const Parameter* each : {&head.weight, &head.bias, &x}) append_values(all, values_of(each->grad()));
    return all;
  };
  const Labels labels = Labels::from({8, -100, 3}, {3});
  CHECK(trained(not_a_number, labels) == trained(0, labels));
  CHECK(trained(0, Labels::full({3}, -100)) == Values(1 + 18 + 9 + 6));
  CHECK_FAILS(ValueError, "label 9 is out of range", trained(0, Labels::from({-100, -100, 9}, {3})));
}

TEST_CASE("a product that is read in parts may have products as its weight and its bias") {
  const Parameter x(Tensor::randn({3, 4})), a(Tensor::randn({4, 2})), b(Tensor::randn({2, 16}));
  const auto gradient = [&](Index width) {
    const Slabs slabs(width);
    const Tensor z = sg::linear(x, sg::transpose(sg::matmul(a, b), 0, 1), sg::matmul(vector_of({1, 2}), b));
    const std::vector halves = sg::split(sg::matmul(x, sg::matmul(a, b)), -1, {8, 8});
    sg::clear_grad(b);
    sg::backward(sg::cross_entropy(sg::slice(z, 1, 0, 8), Labels::zeros({3})) +
                 sg::sum(sg::logsumexp(halves[0] * halves[1])));
    return values_of(b.grad());
  };
  CHECK(difference(gradient(2), gradient(0), 1e-4) == "");
}

TEST_CASE("streaming a reduction never costs more than it saves, nor changes its result") {
  const Linear<> narrow(4096, 1000);
  const Tensor logits = narrow(Tensor::zeros({8192, 4096}));
  const auto peak = [](const Tensor& loss) { return sg::plan(loss, sg::save::Recompute{}).peak_bytes; };
  CHECK(peak(sg::cross_entropy(logits, Labels::zeros({8192}))) < peak(sg::sum(sg::logsumexp(logits))) + mebibyte);

  const Linear<> layer(8, 64);
  const Tensor points = layer(Tensor::zeros({128, 8}));
  const Profile profile;
  sg::compute(sg::max(sg::abs(sg::unsqueeze(points, 1) - points), -1));
  CHECK(profile.peak_bytes() < mebibyte);

  Values nudge(32);
  nudge[3] = 1e-3;
  const ParameterOf<Bf16> t(TensorOf<Bf16>::from(nudge, {32}));
  sg::backward(sg::max(sg::linear(TensorOf<Bf16>::ones({1, 1}), TensorOf<Bf16>::ones({32, 1})) + t, -1));
  CHECK(values_of(t.grad())[3] == 1);

  CHECK_CLOSE(sg::cross_entropy(Tensor::full({1, 3}, 1e8), Tensor::from({0, 1, 0}, {1, 3})), 1e-6, {std::log(3.0)});
  CHECK_FAILS(ShapeError, "[2, 5, 3] and the weight [4, 2, 3]",
              sg::conv1d(Tensor::zeros({2, 5, 3}), Tensor::zeros({4, 2, 3})));
}

TEST_CASE("distributions may have logits of -infinity, even in whole slabs") {
  for (const Index width : {0, 2}) {
    const Slabs slabs(width);
    const Parameter bias(vector_of({-inf, -inf, -inf, -inf, 1000, -inf, 1000, -inf}));
    const auto logits = [&] { return sg::linear(Tensor::ones({1, 1}), Tensor::zeros({8, 1}), bias); };
    CHECK_CLOSE(sg::logsumexp(logits()), 1e-6, {1000 + std::numbers::ln2});
    CHECK_CLOSE(sg::entropy(logits()), 1e-6, {std::numbers::ln2});
    CHECK_CLOSE(sg::kl_div(Tensor::zeros({1, 8}), logits()), 1e-6, {2 * std::numbers::ln2});
    CHECK(sg::kl_div(logits(), Tensor::zeros({1, 8})).item() == inf);
    CHECK(sg::argmax(logits(), -1).item() == 4);
    sg::backward(sg::entropy(logits()) + sg::kl_div(logits(), logits()) + sg::max(logits(), -1));
    CHECK_CLOSE(bias.grad(), 1e-6, {0, 0, 0, 0, 0.5, 0, 0.5, 0});
  }
  CHECK_CLOSE(sg::logsumexp(Tensor::from(Values{inf, 0, -inf, -inf}, {2, 2})), 0, {inf, -inf});
  const Tensor x = Tensor::zeros({2, 3});
  CHECK_FAILS(ShapeError, "the target has [3]", sg::kl_div(x, Tensor::zeros({3})));
  CHECK_FAILS(ShapeError, "the target has [2]", sg::cross_entropy(x, Tensor::zeros({2})));
  CHECK_FAILS(ShapeError, "class weights must have shape [3]", sg::cross_entropy(x, Labels::zeros({2}), x));
  CHECK_FAILS(ShapeError, "pos_weight has shape [2]", sg::bce_with_logits(x, x, Tensor::zeros({2})));
}
