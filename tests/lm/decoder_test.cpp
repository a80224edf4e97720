// The references come from generate_models.py.
#include "lm/support.hpp"

namespace {

const std::vector<std::string> lm_families{"llama",  "llama3",    "linear", "mistral",    "mixtral",
                                           "qwen2",  "qwen2_moe", "qwen3",  "qwen3_moe",  "gemma2",
                                           "gemma3", "phi3",      "gpt2",   "gpt2_untied"};

lm::Model<float, Device> tiny_model(const std::filesystem::path& path, const lm::LoadOptions& options = {}) {
  return lm::load<float, Device>(path, options);
}

/// The reference's sequences, in one row or in a row each.
lm::Batch reference_batch(bool packs = true) {
  std::vector<std::vector<lm::Sequence>> rows;
  for (const lm::Tokens& ids : lm_json("models/llama/expected.json").at("sequences").get<std::vector<lm::Tokens>>()) {
    if (!packs || rows.empty()) rows.emplace_back();
    rows.back().push_back({{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}});
  }
  return lm::Batch(rows);
}

void check_loss(const lm::Model<float, Device>& model, const std::string& name) {
  INFO(name);
  CHECK_CLOSE(model.loss(reference_batch()), 1e-5,
              {lm_json("models/" + name + "/expected.json").at("loss").get<double>()});
}

}  // namespace

TEST_CASE("each family gives transformers' loss, gradients and greedy tokens") {
  for (const std::string& name : lm_families) {
    INFO(name);
    const nlohmann::json expected = lm_json("models/" + name + "/expected.json");
    const auto model = tiny_model(lm_file("models/" + name));
    CHECK_CLOSE(model.loss(reference_batch(false)), 1e-5, {expected["loss"].get<double>()});
    CHECK_CLOSE(sg::backward(model.loss(reference_batch()), sg::save::Recompute{}), 1e-5,
                {expected["loss"].get<double>()});

    const LmFolder folder("models/" + name);
    std::filesystem::rename(folder.path / "gradients.safetensors", folder.path / "model.safetensors");
    Values gradients;
    for (const sg::ParameterHandle& parameter : sg::parameters(model)) {
      for (const double value : values_of(parameter.as<float, Device>().grad())) gradients.push_back(value);
    }
    CHECK(difference(gradients, weights_of(sg::parameters(tiny_model(folder.path))), 2e-5) == "");

    if (simulated && name != "gemma2" && name != "gpt2") continue;
    const auto prompts = expected["prompts"].get<std::vector<lm::Tokens>>();
    const auto greedy = expected["greedy"].get<std::vector<lm::Tokens>>();
    CHECK(lm::generate(model, prompts, {.tokens = 10}) == greedy);
    CHECK(lm::generate(model, {prompts[0]}, {.tokens = 10})[0] == greedy[0]);
  }
}

TEST_CASE("a model loads without its head's prefix, with fused experts, and lazily") {
  check_loss(tiny_model(lm_file("models/bare")), "llama3");
  check_loss(tiny_model(lm_file("models/fused_experts")), "mixtral");
  for (const std::string name : {"qwen2_moe", "gpt2"}) {
    const auto model = tiny_model(lm_file("models/" + name), {.weights = lm::Weights::Lazy});
    check_loss(model, name);
    CHECK(live_bytes(Category::Parameter) == 0);
  }
}

TEST_CASE("PEFT's adapters load with any targets, ranks and alphas, and survive saving and merging") {
  for (const auto& [name, base] : {std::pair<std::string, std::string>("adapter", "llama"), {"adapter_gpt2", "gpt2"}}) {
    auto model = tiny_model(lm_file("models/" + name), {.base = lm_file("models/" + base)});
    const LmFolder out;
    lm::save(model, out.path / "again");
    lm::save(model, out.path / "merged", {.merge = true});
    check_loss(model, name);
    check_loss(tiny_model(out.path / "again"), name);
    check_loss(tiny_model(out.path / "merged"), name);
    CHECK(sg::io::read_shapes(out.path / "again/adapter_model.safetensors") ==
          sg::io::read_shapes(lm_file("models/" + name + "/adapter_model.safetensors")));
    CHECK_FAILS(ValueError, "of another model", lm::save(model, out.path / "again", {.merge = true}));
    CHECK_FAILS(ValueError, "of another model", lm::save(model, out.path / "merged"));
    CHECK_FAILS(ValueError, "own folder", lm::save(model, lm_file("models/" + base)));
    model.merge();
    check_loss(model, name);
  }
  CHECK_FAILS(FileError, "is an adapter for 'llama'", tiny_model(lm_file("models/adapter")));
  const LmFolder dora("models/adapter");
  dora.patch("adapter_config.json", R"({"use_dora": true})");
  CHECK_FAILS(FileError, "use_dora", tiny_model(dora.path, {.base = lm_file("models/llama")}));
}

TEST_CASE("new adapters go on the chosen layers, and drop inputs only in training") {
  auto model = tiny_model(lm_file("models/llama"),
                          {.lora = {{.rank = 2, .dropout = 0.5, .targets = {"q_proj", "1.mlp.up_proj"}}}});
  check_loss(model, "llama");
  int trained = 0;
  for (const sg::ParameterHandle& parameter : sg::parameters(model)) {
    if (parameter.trainable()) ++trained, parameter.assign(Tensor::ones(parameter.shape()) * 0.1);
  }
  CHECK(trained == 6);
  const float steady = model.loss(reference_batch()).item();
  CHECK(model.loss(reference_batch()).item() == steady);
  sg::set_training(model, true);
  CHECK(model.loss(reference_batch()).item() != steady);
  CHECK_FAILS(ValueError, "'c_attn' is none of this model's layers",
              tiny_model(lm_file("models/llama"), {.lora = {{.targets = {"c_attn"}}}}));
}

TEST_CASE("each family goes to GGUF and back to a folder unchanged, or is refused by what GGUF cannot say" *
          doctest::skip(simulated)) {
  const std::map<std::string, std::string> refused{{"qwen2", "sliding windows"},
                                                   {"qwen2_moe", "layers without experts"},
                                                   {"gemma2", "attention scale"},
                                                   {"gemma3", "sliding windows"},
                                                   {"gpt2_untied", "activation"}};
  for (const std::string& name : lm_families) {
    INFO(name);
    const LmFolder folder("models/" + name);
    std::filesystem::copy(lm_file("text/gpt2.json"), folder.path / "tokenizer.json");
    folder.patch("tokenizer.json", R"({"model": {"merges": []}})");
    const std::filesystem::path file = folder.path / "model.gguf";
    if (refused.contains(name)) {
      CHECK_FAILS(ValueError, refused.at(name), lm::save(tiny_model(folder.path), file));
      if (name == "qwen2_moe") continue;
      folder.patch(
          "config.json",
          R"({"use_sliding_window": null, "layer_types": null, "query_pre_attn_scalar": 8, "activation_function": null, "scale_attn_by_inverse_layer_idx": null})");
    }
    const auto model = tiny_model(folder.path);
    lm::save(model, file);
    const Values logits = values_of(model.logits(reference_batch()));
    CHECK(difference(values_of(tiny_model(file).logits(reference_batch())), logits, 1e-4) == "");
    lm::save(tiny_model(file), folder.path / "back");
    CHECK(difference(values_of(tiny_model(folder.path / "back").logits(reference_batch())), logits, 1e-4) == "");
    CHECK(sg::io::read_shapes(folder.path / "back") == sg::io::read_shapes(folder.path));
  }
}

TEST_CASE("an adapter means the same on a GGUF base, whose queries and keys are in another order" *
          doctest::skip(simulated)) {
  const LmFolder base("models/llama");
  std::filesystem::copy(lm_file("text/gpt2.json"), base.path / "tokenizer.json");
  lm::save(tiny_model(base.path), base.path / "base.gguf");
  const LmFolder adapter("models/adapter");
  std::filesystem::copy(lm_file("text/gpt2.json"), adapter.path / "tokenizer.json");
  const auto model = tiny_model(adapter.path, {.base = base.path / "base.gguf"});
  check_loss(model, "adapter");
  lm::save(model, base.path / "again");
  check_loss(tiny_model(base.path / "again", {.base = base.path}), "adapter");
}

TEST_CASE("RoPE's older spellings mean the same, and settings that are not understood are refused" *
          doctest::skip(simulated)) {
  const auto patched = [](const std::string& name, const std::string& changes) {
    const LmFolder folder("models/" + name);
    folder.patch("config.json", changes);
    auto model = tiny_model(folder.path);
    sg::parameters(model);
    return model;
  };
  check_loss(patched("linear", R"({"rope_parameters": {"rope_type": null, "type": "linear"}})"), "linear");
  check_loss(
      patched("linear",
              R"({"rope_parameters": null, "rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 4}})"),
      "linear");
  check_loss(
      patched("gemma3", R"({"rope_parameters": null, "rope_theta": 900, "rope_local_base_freq": 20, "layer_types": null,
                                   "sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 2}})"),
      "gemma3");
  for (const auto& [changes, cause] : {std::pair(R"({"model_type": "mamba"})", "\"mamba\" for model_type"),
                                       {R"({"rope_parameters": {"rope_type": "spiral"}})", "spiral"},
                                       {R"({"rope_parameters": {"mrope_section": [1]}})", "mrope_section"},
                                       {R"({"hidden_act": "mish"})", "hidden_act"},
                                       {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
                                       {R"({"hidden_size": "8"})", "hidden_size"},
                                       {R"({"num_hidden_layers": 1000000000})", "from 1 to 1024"},
                                       {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"}}) {
    const std::string text = changes;
    const std::string part = cause;
    CHECK_FAILS(FileError, part, patched("llama", text));
  }
  CHECK_FAILS(ShapeError, "lacks the model's", patched("llama", R"({"num_hidden_layers": 3})"));
  CHECK_FAILS(FileError, "no file or folder", tiny_model("no such folder"));
  CHECK_FAILS(FileError, "no tokenizer.json", tiny_model(lm_file("models/llama")).tokenizer());
}
