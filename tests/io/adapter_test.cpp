// A LoRA adapter means nothing without its alpha, so that goes wherever the adapter goes.

#include "io/support.hpp"

namespace {

/// It renames its layer's fields through a visitor of its own.
struct Adapted {
  sg::nn::Lora<float, Device> layer;

  explicit Adapted(double alpha) : layer(Linear<>(3, 2), {.rank = 4, .alpha = alpha}) {
    layer.b.assign(Tensor::randn({2, 4}));
  }

  [[nodiscard]] Values output() const { return values_of(layer(Tensor::ones({3}))); }

  void fields(auto&& visit) {
    layer.fields([&](std::string_view name, auto& field) { visit("q." + std::string(name), field); });
  }
};

}  // namespace

TEST_CASE("an adapter keeps its strength through a file, a checkpoint, a copy and a transfer") {
  const Scratch folder;
  Adapted trained(16.1);
  const Values expected = trained.output();
  Adapted other(8);
  SUBCASE("a file") {
    sg::io::save(trained, folder.path / "base", {.only = {"q.weight", "q.bias"}});
    sg::io::save(trained, folder.path / "adapter", {.rename = {{"", "base_model."}}, .only = {"lora_*"}});
    sg::io::load(other, folder.path / "base", {.leave = {"lora_*"}});
    CHECK_THROWS_AS(sg::io::load(other, folder.path / "adapter", {.rename = {{"base_model.", ""}}}), sg::ShapeError);
    CHECK(other.layer.options.alpha == 8);
    sg::io::load(other, folder.path / "adapter", {.rename = {{"base_model.", ""}}, .leave = {"*"}});
  }
  SUBCASE("a checkpoint") {
    sg::io::save_checkpoint(trained, folder.path / "run");
    sg::io::load_checkpoint(other, folder.path / "run");
  }
  SUBCASE("a copy") { sg::copy_weights(trained, other); }
  SUBCASE("a transfer") { sg::transfer(trained, other); }
  CHECK(other.layer.options.alpha == 16.1);
  CHECK(other.output() == expected);
}

TEST_CASE("PEFT's configuration gives the alpha, and a file that has none leaves the layer's") {
  const Scratch folder;
  const auto path =
      folder.write(file_of({{"q.lora_B.weight", {2, 4}, std::vector<float>(8)}}), "adapter_model.safetensors");
  const auto loaded_alpha = [&] {
    const Adapted model(8);
    sg::io::load(model, path, {.leave = {"*"}});
    return model.layer.options.alpha;
  };
  CHECK(loaded_alpha() == 8);
  folder.write(R"({"r": 4, "lora_alpha": 32, "alpha_pattern": {}, "use_rslora": false})", "adapter_config.json");
  CHECK(loaded_alpha() == 32);
  folder.write("\xEF\xBB\xBF{\"lora_alpha\": 32,\r\n \"use_rslora\": true}", "adapter_config.json");
  CHECK(loaded_alpha() == 64);
  folder.write(R"({"lora_alpha": 16, "alpha_pattern": {"k": 2}})", "adapter_config.json");
  CHECK(loaded_alpha() == 16);
  folder.write(R"({"lora_alpha": 16, "alpha_pattern": {"k": 2, "q": 4}})", "adapter_config.json");
  CHECK(loaded_alpha() == 4);
  folder.write(R"({"lora_alpha": 16, "alpha_pattern": {"q|k": 4}
})",
               "adapter_config.json");
  CHECK_FAILS(FileError, "regular expression 'q|k'", loaded_alpha());
  folder.write(R"({"lora_alpha": "strong"})", "adapter_config.json");
  CHECK_FAILS(FileError, "alpha is not a number", loaded_alpha());
}
