#include <optional>

#include "support/reference.hpp"

namespace {

struct Model {
  Embedding<> table{10, 4};
  std::vector<BatchNorm<>> norms;
  std::optional<RmsNorm<>> absent;
  std::optional<LayerNorm<>> present{4};
  sg::nn::Dropout drop{0.5};
  Linear<> head{4, 10, {.bias = false}};

  Model() {
    norms.emplace_back(4);
    head.weight = table.weight.tied();
  }

  Tensor operator()(const Labels& ids) const { return head(drop(norms[0](table(ids)))); }

  void fields(auto&& visit) {
    visit("table", table);
    visit("norms", norms);
    visit("absent", absent);
    visit("present", present);
    visit("drop", drop);
    visit("head", head);
  }
};

template <class T>
struct Network {
  Linear<T> up{5, 11};
  BatchNorm<T> norm{11};
  Linear<T> down{11, 1};

  Network() {
    for (const auto& [name, parameter] : sg::named_parameters(*this))
      parameter.assign(reference_tensor<T>("network", name));
  }

  TensorOf<T> operator()() const {
    auto z = up(reference_tensor<T>("network", "x"));
    return down(norm(z * sg::sigmoid(z)));
  }

  void fields(auto&& visit) {
    visit("up", up);
    visit("norm", norm);
    visit("down", down);
  }
};

}  // namespace

TEST_CASE("parameters are listed in field order, ties once, without statistics") {
  const Model model;
  std::vector<std::string> names;
  for (const auto& named : sg::named_parameters(model)) names.push_back(named.first);
  CHECK(names ==
        std::vector<std::string>{"table.weight", "norms.0.weight", "norms.0.bias", "present.weight", "present.bias"});
  CHECK(sg::parameters(model)[0].shape() == Shape{10, 4});
  CHECK(live_bytes() == 0);
  sg::parameters(model)[0].assign(Tensor::ones({10, 4}) * 2);
  CHECK_CLOSE(model.head.weight, 0, (40, 2));
  CHECK_FAILS(ValueError, "holds float, not double", sg::parameters(model)[0].assign(TensorOf<double>::ones({10, 4})));
}

TEST_CASE("the helpers reach every nested module") {
  Model model;
  const Labels ids = Labels::from({1, 2, 3}, {3});
  sg::set_trainable(model, false);
  sg::backward(sg::sum(model(ids)));
  CHECK(live_bytes(Category::Gradient) == 0);
  sg::set_trainable(model, true);
  model.norms[0].running_mean = Tensor::ones({4});
  model.norms[0].running_mean.set_trainable(true);
  CHECK_FALSE(model.norms[0].running_mean.trainable());
  sg::backward(sg::sum(model(ids)));
  CHECK(live_bytes(Category::Gradient) == 4 * (40 + 8));
  sg::clear_grad(model);
  CHECK_FAILS(ValueError, "has no gradient", model.table.weight.grad());
  sg::backward(sg::sum(model(ids)), sg::save::Keep{}, sg::update::InBackward{sg::Adam{}});
  CHECK(live_bytes(Category::OptimizerState) == 2 * 4 * (40 + 8));
  sg::clear_state(model);
  CHECK(live_bytes(Category::OptimizerState) + live_bytes(Category::Gradient) == 0);
  sg::set_training(model, false);
  CHECK(values_of(model(ids)) == values_of(model(ids)));
  CHECK_FALSE(model.norms[0].training);
}

TEST_CASE("copy_weights copies or averages weights and statistics, and ties move once") {
  Model from;
  Model to;
  from.table.weight.assign(Tensor::full({10, 4}, 9));
  from.norms[0].running_var.assign(Tensor::full({4}, 5));
  to.table.weight.assign(Tensor::ones({10, 4}));
  sg::copy_weights(from, to, 0.25);
  CHECK_CLOSE(to.head.weight, 0, (40, 3));
  CHECK_CLOSE(to.norms[0].running_var, 0, (4, 2));
  to.table.weight.assign(Tensor::full({10, 4}, std::numeric_limits<float>::quiet_NaN()));
  sg::copy_weights(from, to);
  CHECK(weights_of(to) == weights_of(from));

  from.table.weight.assign(Tensor::zeros({10, 4}));
  CHECK_FAILS(ValueError, "from 0 to 1", sg::copy_weights(from, to, 2));
  from.head.weight = Tensor::ones({10, 4});
  CHECK_FAILS(ShapeError, "'head.weight' is tied in the target", sg::copy_weights(from, to));
  from.present.emplace(5);
  CHECK_FAILS(ShapeError, "'present.weight' as float[5]", sg::copy_weights(from, to));
  CHECK_CLOSE(to.table.weight, 0, (40, 9));
}

TEST_CASE("layers start as PyTorch's do, and refuse impossible sizes") {
  const Linear<> layer(400, 300);
  CHECK_CLOSE(sg::max(sg::abs(layer.weight)), 1e-5, {0.05});
  CHECK_CLOSE(sg::mean(sg::abs(layer.weight)), 2e-4, {0.025});
  CHECK_CLOSE(sg::max(sg::abs(layer.bias)), 2e-3, {0.05});
  CHECK_CLOSE(sg::mean(sg::pow(Embedding<>(400, 300).weight, 2)), 0.01, {1});
  CHECK_CLOSE(RmsNorm<>(2)(vector_of({1, 7})), 1e-6, {0.2, 1.4});
  CHECK_CLOSE(LayerNorm<>(2, {.eps = 16})(vector_of({1, 7})), 1e-6, {-0.6, 0.6});
  CHECK_FAILS(ShapeError, "at least 1", Linear<>(0, 3));
  CHECK_FAILS(ShapeError, "negative", Embedding<>(-1, 3));
  CHECK_FAILS(ShapeError, "too large", Linear<>(Index{1} << 40, Index{1} << 40));
  CHECK_FAILS(ValueError, "momentum", BatchNorm<>(3, {.momentum = 2}));
  CHECK_FAILS(ValueError, "probability", sg::nn::Dropout(-0.1));
  CHECK_FAILS(ShapeError, "at least 2 values", BatchNorm<>(3)(Tensor::ones({1, 3})));
}

TEST_CASE("running statistics move once for each node, however often it runs") {
  for_each_save_policy([](const auto& save) {
    const BatchNorm<> norm(1);
    const Parameter x(Tensor::from({1, 3}, {2, 1}));
    for (const bool read_first : {true, false}) {
      const Tensor y = norm(x * 1);
      if (read_first) {
        sg::compute(y);
        CHECK_CLOSE(norm.running_mean, 1e-6, {0.2});
        CHECK_CLOSE(norm.running_var, 1e-6, {1.1});
      }
      sg::backward(sg::sum(sg::exp(y)), save, sg::update::InBackward{sg::Sgd{.lr = 0}}.clip_norm(1));
      CHECK_CLOSE(norm.running_mean, 1e-6, {read_first ? 0.2 : 0.38});
      CHECK_CLOSE(norm.running_var, 1e-6, {read_first ? 1.1 : 1.19});
    }
  });
}

TEST_CASE("statistics move in order of construction, after their last reader, and the mode is captured") {
  for_each_save_policy([](const auto& save) {
    BatchNorm<> norm(1, {.eps = 0, .momentum = 0.5});
    const Tensor first = norm(Tensor::from({3, 5}, {2, 1}));
    const Tensor second = norm(Tensor::from({7, 9}, {2, 1}));
    norm.training = false;
    const Tensor evaluated = norm(Tensor::full({1, 1}, 3));
    sg::backward(sg::sum(second) + sg::sum(evaluated) + sg::sum(first), save);
    CHECK_CLOSE(norm.weight.grad(), 1e-6, {3});
    CHECK_CLOSE(norm.running_mean, 0, {5});
    CHECK_FAILS(StaleError, "has changed", evaluated.item());
  });
}

TEST_CASE_TEMPLATE("a network trains as PyTorch's does, with clipping in or after backward", T, float, double) {
  const double tolerance = std::is_same_v<T, float> ? 1e-4 : 1e-9;
  for_each_save_policy([&](const auto& save) {
    for (const bool in_backward : {false, true}) {
      Network<T> model;
      const sg::AdamW rule{.lr = 0.05};
      Values losses;
      for (int step = 0; step < 4; ++step) {
        const TensorOf<T> loss = sg::bce_with_logits(model(), reference_tensor<T>("network", "y"));
        if (in_backward) {
          sg::backward(loss, save, sg::update::InBackward{rule}.clip_norm(0.3));
        } else {
          sg::backward(loss, save);
          sg::clip_grad_norm(model, 0.3);
          sg::step(model, rule);
        }
        losses.push_back(loss.item());
      }
      sg::set_training(model, false);
      CHECK(difference(losses, reference("network", "losses").values, tolerance) == "");
      CHECK_CLOSE(model.norm.running_var, tolerance, (reference("network", "running_var").values));
      CHECK_CLOSE(model(), tolerance, (reference("network", "evaluated").values));
    }
  });
}
