#include "support/reference.hpp"

namespace {

template <class T = float>
using Lora = sg::nn::Lora<T, Device>;

/// With adapters that are not zero.
template <class T = float>
Lora<T> adapted(Index inputs, Index outputs) {
  sg::nn::Lora layer(Linear<T>(inputs, outputs), {.rank = 2, .alpha = 3});
  layer.b.assign(TensorOf<T>::randn({outputs, 2}));
  return layer;
}

}  // namespace

TEST_CASE("Lora agrees with PyTorch and finite differences") {
  for (const std::string name : {"lora_widening", "lora_narrowing"}) {
    check_op(name, []<class T>(const Inputs<T>& in) {
      Lora<T> layer(Linear<T>(1, 1), {.alpha = 3});
      layer.weight = in[1].tied();
      layer.bias = in[2].tied();
      layer.a = in[3].tied();
      layer.b = in[4].tied();
      return layer(in[0]);
    });
  }
}

TEST_CASE("Lora starts as its Linear, and only the adapters get gradients and state") {
  Linear<> base(6, 4);
  const Tensor x = Tensor::randn({3, 6});
  const Values before = values_of(base(x));
  const Values weight = values_of(base.weight);
  CHECK_FAILS(ValueError, "the rank is 0", Lora<>(std::move(base), {.rank = 0}));
  const Lora<> layer(std::move(base), {.rank = 2});  // NOLINT(bugprone-use-after-move): a refusal leaves it whole
  CHECK_CLOSE(layer(x), 1e-6, (before));
  CHECK_FAILS(ShapeError, "has 5 features", layer(Tensor::ones({5})));

  sg::backward(sg::sum(layer(x)));
  CHECK(live_bytes(Category::Gradient) == (2 * 6 + 4 * 2) * 4);
  sg::step(layer, sg::AdamW{});
  CHECK(live_bytes(Category::OptimizerState) == 2 * (2 * 6 + 4 * 2) * 4);
  CHECK(values_of(layer.weight) == weight);
  CHECK(values_of(layer(x)) != before);
  CHECK(sg::named_parameters(layer)[2].first == "lora_A.weight");
}

TEST_CASE("the input of a frozen Linear is not saved") {
  const Parameter x(Tensor::ones({100, 8}));
  std::vector<Linear<>> layers;
  layers.reserve(20);
  for (int i = 0; i < 20; ++i) layers.emplace_back(8, 8);
  sg::set_trainable(layers, false);
  Tensor y = x;
  for (const Linear<>& layer : layers) y = layer(y);
  const Profile profile;
  sg::backward(sg::sum(y));
  CHECK(profile.peak_bytes(Category::Activation) == 2 * 100 * 8 * 4);
}

TEST_CASE_TEMPLATE("a gated MLP of Lora layers streams", T, float, Bf16) {
  sg::seed(1);
  std::vector<Lora<T>> layers;
  for (const bool last : {false, false, true}) layers.push_back(last ? adapted<T>(400, 4) : adapted<T>(4, 400));
  const ParameterOf<T> x(TensorOf<T>::randn({20, 4}));
  const auto gradients = [&](Index slab) {
    const Slabs slabs(slab);
    const Profile profile;
    sg::backward(sg::sum(sg::sin(layers[2](sg::swish(layers[0](x)) * layers[1](x)) * 0.02)), sg::save::Recompute{});
    CHECK((profile.peak_bytes(Category::Activation) < 20 * 400 * sizeof(T)) == (slab < 400));
    std::vector<Values> all{values_of(x.grad())};
    for (const Lora<T>& layer : layers) all.insert(all.end(), {values_of(layer.a.grad()), values_of(layer.b.grad())});
    sg::clear_grad(layers);
    sg::clear_grad(x);
    return all;
  };
  const std::vector<Values> whole = gradients(400);
  const std::vector<Values> streamed = gradients(24);
  for (std::size_t i = 0; i < whole.size(); ++i)
    CHECK(relative_error(streamed[i], whole[i]) < (sizeof(T) == 2 ? 2e-2 : 1e-5));
}

TEST_CASE_TEMPLATE("merge keeps the function, in place, and leaves a Linear", T, float, Bf16) {
  Lora<T> layer = adapted<T>(40, 30);
  const TensorOf<T> x = TensorOf<T>::randn({3, 40});
  const Values before = values_of(layer(x));
  const TensorOf<T> early = layer(x);
  const Profile profile;
  const std::size_t live = live_bytes();
  const Linear<T> merged = layer.merge();
  CHECK(profile.peak_bytes() == live + 30 * 2 * sizeof(T) + 30 * 40 * 4);
  layer.merge();
  CHECK(relative_error(values_of(merged(x)), before) < (sizeof(T) == 2 ? 1e-2 : 1e-5));
  CHECK(values_of(layer(x)) == values_of(merged(x)));
  CHECK(sg::parameters(layer) == sg::parameters(merged));
  CHECK_FAILS(StaleError, "has changed", early.to_vector());
}

TEST_CASE("merge unties a shared weight, and keeps a change that is below bfloat16's spacing on average") {
  const ParameterOf<Bf16> table(TensorOf<Bf16>::ones({300, 400}));
  Lora<Bf16> head(Linear<Bf16>(table.tied(), {}), {.rank = 1, .alpha = 1});
  head.a.assign(TensorOf<Bf16>::ones({1, 400}));
  head.b.assign(TensorOf<Bf16>::full({300, 1}, 0x1p-10));
  CHECK(1024 * (sg::mean(head.merge().weight).item() - 1) == Approx(1).epsilon(0.02));
  CHECK(sg::max(table).item() == 1);
}
