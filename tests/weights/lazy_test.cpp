#include "weights/support.hpp"

using sg::update::InBackward;

namespace {

using Adapters = std::vector<sg::nn::Lora<Bf16, Device>>;

Adapters adapters(Index width) {
  sg::seed(3);
  Adapters layers;
  for (int i = 0; i < 3; ++i)
    layers.emplace_back(Linear<Bf16>(width, width)).b.assign(TensorOf<Bf16>::randn({width, 8}));
  return layers;
}

}  // namespace

TEST_CASE_TEMPLATE("on random graphs lazy and quantised weights give the bits of dense ones, and the plan is exact", T,
                   float, Bf16) {
  const Scratch folder;
  for (unsigned seed = 0; seed < trials(10); ++seed) {
    INFO("seed ", seed);
    const Threads threads(seed % 4 == 1 ? 1 : 2);
    const Slabs slabs(seed % 3 == 2 ? 0 : seed % 2 == 0 ? 16 : on_gpu ? 11 : 3);
    const auto make = [&] {
      RandomGraph<T> model(seed, 5, 32);
      sg::set_trainable(model, false);
      for (auto* trained : {&model.layers[3].bias, &model.widening.a, &model.narrowing.b}) trained->set_trainable(true);
      return model;
    };
    const auto path = folder.path / (seed % 2 == 0 ? "model.gguf" : "model.safetensors");
    const RandomGraph<T> original = make();
    sg::quantize(original, seed % 4 == 0 ? sg::Format::Q4_0 : sg::Format::Q8_0);
    sg::io::save(original, path);
    sg::io::save(original, folder.path / "dense");
    const auto train = [&](const std::filesystem::path& from, bool lazy) {
      const RandomGraph<T> model = make();
      sg::io::load(model, from, {.lazy = lazy});
      Values all{step_as_planned(model.loss(), sg::save::Recompute{}, InBackward{sg::Adam{}}.clip_norm(0.1))};
      all.push_back(step_as_planned(model.loss(), StoreAll{}, InBackward{sg::Adam{}}));
      all.push_back(model.loss().item());
      append_values(all, weights_of<T>(model));
      return all;
    };
    const Values expected = train(folder.path / "dense", false);
    CHECK(train(path, true) == expected);
    if (seed % 2 == 0) CHECK(train(path, false) == expected);
  }
}

TEST_CASE("a lazy weight may be of another type in its file, and transposed") {
  const Scratch folder;
  const Linear<> stored(6, 10);
  sg::io::save(stored, folder.path / "plain");
  sg::io::save(stored, folder.path / "flipped", {.transpose = {"weight"}});
  const auto output = [&](const char* name, const sg::io::LoadOptions& options) {
    sg::nn::Lora<Bf16, Device> layer(Linear<Bf16>(6, 10));
    layer.a.assign(TensorOf<Bf16>::ones({8, 6}));
    layer.b.assign(TensorOf<Bf16>::full({10, 8}, 0.01));
    sg::io::load(layer, folder.path / name, options);
    CHECK(impl_of(layer.weight).is_lazy() == options.lazy);
    Values all = values_of(layer(TensorOf<Bf16>::ones({2, 6})));
    const Slabs slabs(3);
    append_values(all, weights_of<Bf16>(layer.merge()));
    return all;
  };
  const Values expected = output("plain", {.leave = {"lora*"}});
  CHECK(output("plain", {.leave = {"lora*"}, .lazy = true}) == expected);
  CHECK(output("flipped", {.transpose = {"weight"}, .leave = {"lora_?.*"}, .lazy = true}) == expected);
}

TEST_CASE("weights that are stored transposed come in slabs too") {
  const Scratch folder;
  const Slabs slabs(4);
  const Threads threads(1);
  const auto make = [] { return TiedModel<float>(20, 6, 70); };
  sg::io::save(make(), folder.path / "model", {.transpose = {"weight"}});
  const auto gradient = [&](bool lazy) {
    TiedModel<float> model = make();
    sg::set_trainable(model, false);
    model.up.bias.set_trainable(true);
    sg::io::load(model, folder.path / "model", {.transpose = {"weight"}, .lazy = lazy});
    const Profile profile;
    step_as_planned(model.loss(), sg::save::Recompute{}, sg::update::Accumulate{});
    if (lazy) CHECK(profile.peak_bytes(Category::Parameter) < 2 * 4 * 6 * 70);
    return values_of(model.up.bias.grad());
  };
  CHECK(gradient(true) == gradient(false));
}

TEST_CASE(
    "a chain holds a slab of its lazy weights, an embedding none, and the plan and the profile say where they are") {
  const Scratch folder;
  const Slabs slabs(32);
  const Threads threads(1);
  sg::io::save(TiedModel<float>(2048, 32, 4), folder.path / "model");
  TiedModel<float> model(2048, 32, 4);
  sg::set_trainable(model.words, false);
  const sg::io::LoadReport report = sg::io::load(model, folder.path / "model", {.lazy = true});
  CHECK(report.exempt.size() == 4);
  CHECK(report.exempt[0] == std::pair<std::string, std::string>("up.weight", "is trainable"));
  const std::size_t resident = live_bytes();
  CHECK(resident == 4 * (2 * 32 * 4 + 4 + 32));
  CHECK(printed(sg::plan(model.loss())).find("weights that stay in their files: 262144 bytes") != std::string::npos);
  const Profile profile;
  sg::backward(model.loss(), sg::save::Recompute{});
  CHECK(profile.peak_bytes(Category::Parameter) == resident + 4 * 32 * 32);
  CHECK_FAILS(ValueError, "id -1 is out of range", values_of(model.words(Labels::full({1}, -1))));

  sg::set_trainable(model, true);
  CHECK_FAILS(ValueError, "stays in the file that it was loaded from", sg::backward(model.loss()));
  CHECK_FAILS(ValueError, "cannot be quantised too",
              sg::io::load(model, folder.path / "model", {.quantize = sg::Format::Q8_0, .lazy = true}));
}

TEST_CASE("a large product runs in slabs by itself, wherever its weight is" * doctest::skip(on_gpu)) {
  const Scratch folder;
  constexpr Index outputs = 4200;
  const Parameter resident = frozen(Tensor::rand({outputs, 1024}));
  sg::io::save(resident, folder.path / "w");
  const Parameter lazy = frozen(Tensor::zeros({outputs, 1024}));
  sg::io::load(lazy, folder.path / "w", {.lazy = true});
  const auto run = [](const Parameter& w) {
    const Parameter x(Tensor::ones({2, 1024}));
    const Tensor y = sg::linear(x, w);
    sg::backward(sg::keeping(sg::sum(y), y));
    return std::pair(values_of(y), values_of(x.grad()));
  };
  const Profile profile;
  const auto [y, gradient] = run(lazy);
  CHECK(profile.peak_bytes(Category::Parameter) == 4 * 1024 * (outputs + 2) + 4 * mebibyte);
  CHECK(std::pair(y, gradient) == run(resident));
  CHECK(difference({y.begin() + outputs, y.end()}, values_of(sg::sum(resident, 1)), 1e-5) == "");
  CHECK(difference({gradient.begin(), gradient.begin() + 1024}, values_of(sg::sum(resident, 0)), 1e-5) == "");
}

TEST_CASE(
    "a source that changes or is cut short gives a FileError before the step, and one that is replaced does not "
    "matter") {
  const Scratch folder;
  const auto path = folder.path / "model";
  const Adapters layers = adapters(16);
  sg::io::save(layers, path);
  sg::io::load(layers, path, {.lazy = true});
  const auto loss = [&] { return sg::sum(layers[1](layers[0](TensorOf<Bf16>::ones({2, 16})))); };
  const auto step = [&] { sg::backward(loss(), sg::save::Keep{}, InBackward{sg::Sgd{}}); };
  const Values before = values_of(layers[0].a);
  SUBCASE("cut short") {
    std::filesystem::resize_file(path, 100);
    CHECK_FAILS(FileError, "became shorter", step());
    CHECK_FAILS(FileError, "became shorter", layers[0].weight.to_vector());
  }
  SUBCASE("written to") {
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) + std::chrono::milliseconds(1));
    CHECK(!error_of<sg::FileError>(step).partial);
    CHECK_FAILS(FileError, "changed while it was being read", sg::io::save(layers, folder.path / "copy"));
  }
  SUBCASE("replaced") {
    const double expected = loss().item();
    sg::io::save(layers, path);
    sg::io::save(layers[0].a, path);
    CHECK(loss().item() == expected);
  }
  CHECK(values_of(layers[0].a) == before);
}

TEST_CASE(
    "merging and saving lazy weights takes no whole one, gives a resident model's file, and leaves the source alone") {
  const Scratch folder;
  constexpr Index width = on_gpu ? 32 : 512;
  sg::io::save(adapters(width), folder.path / "source");
  const std::string source = bytes_of(folder.path / "source");
  for (const bool lazy : {false, true}) {
    Adapters layers = adapters(width);
    sg::io::load(layers, folder.path / "source", {.lazy = lazy});
    const ParameterOf<Bf16> tied = layers[2].weight.tied();
    const Values shared = values_of(tied);
    const Slabs slabs(16);
    const Profile profile;
    for (auto& layer : layers) layer.merge();
    if (lazy && !on_gpu) CHECK(profile.peak_bytes() < width * width * sizeof(Bf16) / 2);
    sg::io::save(layers, folder.path / (lazy ? "lazy" : "resident"));
    CHECK(values_of(tied) == shared);
    CHECK(values_of(layers[2].weight) != shared);
    sg::io::load(layers[0].weight, folder.path / "source", {.rename = {{"0.weight", ""}}, .ignore = {"?*"}});
    CHECK(impl_of(layers[0].weight).is_plain());
  }
  CHECK(bytes_of(folder.path / "lazy") == bytes_of(folder.path / "resident"));
  CHECK(bytes_of(folder.path / "source") == source);
}

TEST_CASE("lazy and quantised weights stay so through a transfer and a copy") {
  const Scratch folder;
  Named model{{"lazy", {3, 32}}, {"quantised", {3, 32}}};
  for (const int i : {0, 1}) model[i].assign(Tensor::randn({3, 32}) * 1);
  sg::set_trainable(model, false);
  sg::io::save(model, folder.path / "model");
  sg::io::load(model, folder.path / "model", {.lazy = true});
  sg::quantize(model[1], sg::Format::Q8_0);
  const Values expected = weights_of(model);
  Named copy{{"lazy", {3, 32}}, {"quantised", {3, 32}}};
  sg::set_trainable(copy, false);
  sg::copy_weights(model, copy);
  CHECK(live_bytes() == 3 * 34);

  std::vector<Parameter> from;
  std::vector<sg::Parameter<double>> to;
  for (const int i : {0, 1}) {
    from.push_back(std::move(model[i]));
    to.emplace_back(sg::Tensor<double>::zeros({3, 32}));
  }
  sg::transfer(from, to);
  Values moved = values_of(to[0]);
  append_values(moved, values_of(to[1]));
  CHECK(moved == expected);
  CHECK(sg::live_bytes() == 3 * 34);
  CHECK(weights_of(copy) == expected);
}

TEST_CASE("DetectAnomaly reads lazy weights") {
  const Scratch folder;
  const Parameter w = frozen(Tensor::full({2, 2}, NAN));
  sg::io::save(w, folder.path / "w");
  sg::io::load(w, folder.path / "w", {.lazy = true});
  const Tensor y = sg::linear(Tensor::ones({1, 2}), w);
  const sg::DetectAnomaly detecting;
  CHECK_FAILS(NonFiniteError, "There was NaN before this pass, in the parameter", values_of(y));
}
