#include "support/measure.hpp"
#include "support/support.hpp"

namespace {

/// A tied head, a list, statistics, a counter and a mode.
template <class T, class D>
struct Traveller {
  sg::nn::Embedding<T, D> table{10, 4};
  std::vector<sg::nn::Linear<T, D>> layers;
  sg::nn::BatchNorm<T, D> norm{4};
  sg::nn::Linear<T, D> head{4, 10, {.bias = false}};
  sg::Parameter<std::int64_t, D> counter = sg::Tensor<std::int64_t, D>::zeros({});

  Traveller() {
    for (int i = 0; i < 2; ++i) layers.emplace_back(4, 4, sg::nn::LinearOptions{.bias = false});
  }

  [[nodiscard]] sg::Tensor<T, D> loss() const {
    const auto ids = sg::Tensor<std::int64_t, D>::from({3, 1, 4, 1, 5, 9}, {6});
    return sg::cross_entropy(head(norm(layers[1](layers[0](table(ids))))), ids);
  }

  void train(int steps) const {
    while (steps-- > 0) sg::backward(loss(), sg::save::Keep{}, sg::update::InBackward{sg::Adam{.lr = 0.05}});
  }

  void fields(auto&& visit) {
    visit("table", table);
    visit("layers", layers);
    visit("norm", norm);
    visit("head", head);
    visit("counter", counter);
  }
};

/// Both devices' bytes, or the one's.
std::size_t all_live_bytes() { return sg::live_bytes() + (on_gpu ? live_bytes() : 0); }

}  // namespace

TEST_CASE("a transferred module trains on as if it had stayed") {
  const auto start = [] {
    sg::seed(1);
    Traveller<float, sg::Cpu> model;
    model.head.weight = model.table.weight.tied();
    model.layers[0].weight.set_trainable(false);
    model.counter.assign(sg::Tensor<std::int64_t>::from({(Index{1} << 60) + 257}, {}));
    model.train(2);
    sg::backward(model.loss());
    return model;
  };
  const auto stayed = start();
  stayed.train(2);
  const std::size_t before = sg::live_bytes();

  auto from = start();
  Traveller<double, Device> to;
  sg::transfer(from, to);
  if (on_gpu) CHECK(sg::live_bytes() == before);
  CHECK(sg::parameters(to).size() == 6);
  CHECK(sg::ParameterHandle(to.head.weight) == sg::ParameterHandle(to.table.weight));
  CHECK(!to.layers[0].weight.trainable());
  CHECK(to.layers[1].weight.has_grad());
  CHECK(to.counter.item() == (Index{1} << 60) + 257);
  CHECK_FAILS(ValueError, "sg::transfer moved it away", from.loss().item());

  to.train(1);
  CHECK(!from.table.weight.has_grad());
  sg::transfer(to, from);
  if (on_gpu) CHECK(live_bytes() == 0);
  from.train(1);
  CHECK_CLOSE(from.table.weight, 1e-5, (values_of(stayed.table.weight)));
  CHECK_CLOSE(from.layers[1].weight, 1e-5, (values_of(stayed.layers[1].weight)));
  CHECK_CLOSE(from.norm.running_var, 1e-5, (values_of(stayed.norm.running_var)));
  CHECK(sg::live_bytes() == 2 * before);
}

TEST_CASE("the target takes the source's ties and modes, and loses its own") {
  Traveller<float, Device> from;
  Traveller<double, Device> to;
  sg::set_training(from, false);
  to.layers[1].weight = to.layers[0].weight.tied();
  to.train(1);
  const Values second = values_of(from.layers[1].weight);
  const Values first = values_of(from.layers[0].weight);
  const TensorOf<double> recipe = to.loss();
  sg::transfer(from, to);
  CHECK(values_of(to.layers[0].weight) == first);
  CHECK(values_of(to.layers[1].weight) == second);
  CHECK(!to.norm.training);
  CHECK(live_bytes(Category::OptimizerState) == 0);
  CHECK_THROWS_AS((void)recipe.item(), sg::StaleError);
}

TEST_CASE("a parameter that the target shared with a third module keeps its value") {
  const Parameter third(scalar(7));
  std::vector<Parameter> from(2);
  std::vector<Parameter> to(2);
  from[0] = scalar(1);
  from[1] = from[0].tied();
  to[0] = scalar(2);
  to[1] = third.tied();
  sg::transfer(from, to);
  CHECK(to[1].item() == 1);
  CHECK(third.item() == 7);
}

TEST_CASE("a transfer that cannot work changes nothing") {
  Linear<> from(300, 400);
  const Values weights = weights_of(from);
  Linear<double> other_shape(400, 300);
  Linear<double> no_bias(300, 400, {.bias = false});
  Linear<double> to(300, 400);
  CHECK_FAILS(ShapeError, "'weight' as float[400, 300] where the target has", sg::transfer(from, other_shape));
  CHECK_FAILS(ShapeError, "only the source has the field 'bias'", sg::transfer(from, no_bias));
  {
    const MemoryLimit limit(live_bytes() + 1000);
    CHECK_FAILS(OutOfMemory, "this transfer needs", sg::transfer(from, to));
  }
  sg::transfer(from, from);
  CHECK(weights_of(from) == weights);
  sg::transfer(from, to);
  CHECK_FAILS(ValueError, "it has been moved already", sg::transfer(from, to));
  CHECK(to.bias.to_vector().back() == weights.back());
}

TEST_CASE("a module that was never used arrives with the values that it would have had") {
  const auto fresh = [] {
    sg::seed(3);
    return sg::nn::Embedding<>(1100, 500);
  };
  Embedding<double> to(1100, 500);
  sg::transfer(fresh(), to);
  CHECK(values_of(to.weight) == values_of(fresh().weight));
}

TEST_CASE("a transfer needs at most 32 MiB extra, however large one tensor is") {
  constexpr Index count = (Index{24} << 20) + 3;
  constexpr std::size_t extra = std::size_t{32} << 20;
  sg::Parameter<double> from(sg::Tensor<double>::rand({count}));
  const double last = sg::sum(sg::slice(from, 0, count - 1, count)).item();
  Parameter to(Tensor::zeros({count}));
  sg::trim();
  examples::restart_peak_resident();
  const double resident = examples::peak_resident_mib();
  const sg::MemoryProfile<> host;
  sg::transfer(from, to);
  CHECK(host.peak_bytes() <= count * sizeof(double) + extra);
  CHECK(all_live_bytes() == count * sizeof(float));
  // The simulator's device memory is resident too.
  if (!on_gpu) CHECK(examples::peak_resident_mib() <= resident + 32);
  CHECK(sg::sum(sg::slice(to, 0, count - 1, count)).item() == static_cast<float>(last));
}

TEST_CASE("to makes a leaf, in row-major order") {
  const sg::Parameter<> w(sg::Tensor<>::from({1, 2, 3, 4, 5, 6}, {2, 3}));
  const Tensor there = sg::to<Device>(sg::transpose(w, 0, 1));
  const sg::Tensor<> back = sg::to<sg::Cpu>(sg::slice(there, 1, 1, 2));
  CHECK(values_of(back) == Values{4, 5, 6});
  sg::backward(sg::sum(back));
  CHECK(!w.has_grad());
}
