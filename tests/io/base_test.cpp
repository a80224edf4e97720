// Checkpoints of models with frozen weights.

#include "weights/support.hpp"

namespace {

/// One layer comes from a file, and the other is quantised random numbers.
struct Tuned {
  sg::nn::Lora<float, Device> layer{Linear<>(32, 64), {.rank = 1}};
  Linear<> other{32, 2, {.bias = false}};

  Tuned() {
    sg::set_trainable(other, false);
    sg::quantize(other, sg::Format::Q8_0);
  }

  void load_base(const std::filesystem::path& path, sg::io::LoadOptions options = {}) const {
    options.rename = {{"", "layer."}};
    options.leave = {"lora_*", "other.*"};
    sg::io::load(*this, path, options);
  }

  double step() const {
    const Tensor x = Tensor::ones({2, 32});
    return sg::backward(sg::mean(sg::sin(layer(x))) * sg::sum(other(x)), sg::save::Keep{},
                        sg::update::InBackward{sg::AdamW{.lr = 0.1}})
        .item();
  }

  void fields(auto&& visit) {
    visit("layer", layer);
    visit("other", other);
  }
};

}  // namespace

TEST_CASE("a checkpoint has what was trained and refers to the base, which comes back as it was loaded") {
  const Scratch folder;
  const auto base = folder.path / "base";
  const auto run = folder.path / "run";
  sg::io::save(Linear<>(32, 64), base);
  for (const int way : {0, 1, 2, 3}) {
    INFO("way ", way);
    const Tuned model;
    model.load_base(base, {.quantize = way == 1 ? std::optional(sg::Format::Q4_0) : std::nullopt, .lazy = way == 2});
    if (way == 3) sg::quantize(model, sg::Format::F16);
    model.step();
    sg::io::save_checkpoint(model, run);
    CHECK(std::filesystem::file_size(run) < std::filesystem::file_size(base) / 2);

    const Tuned resumed;
    if (way == 3) resumed.load_base(base);
    sg::io::load_checkpoint(resumed, run);
    CHECK(stored_bytes(resumed.layer.weight) == stored_bytes(model.layer.weight));
    CHECK(stored_bytes(resumed.other.weight) == stored_bytes(model.other.weight));
    CHECK(impl_of(resumed.layer.weight).is_lazy() == (way == 2));
    sg::io::save_checkpoint(resumed, folder.path / "again");
    CHECK(bytes_of(folder.path / "again") == bytes_of(run));
    const Tuned weights_only;
    const sg::io::LoadReport report = sg::io::load(weights_only, run);
    const auto& [ignored, left] = report;
    CHECK((ignored.empty() && left.empty()));
    CHECK(weights_of(weights_only) == weights_of(model));
    CHECK(values_of(sg::io::read(run, "layer.bias")) == values_of(model.layer.bias));
    CHECK(resumed.step() == model.step());
    CHECK(weights_of(resumed) == weights_of(model));
  }
}

TEST_CASE("a checkpoint gives the values that were saved, whatever the base's format and the state of the target") {
  const Scratch folder;
  const auto run = folder.path / "run";
  const auto make = []<class T>(T) { return frozen(TensorOf<T>::zeros({32, 32})); };
  const Parameter original = frozen(Tensor::randn({32, 32}));
  sg::io::save(original, folder.path / "dense.gguf");
  sg::quantize(original, sg::Format::Q8_0);
  sg::io::save(original, folder.path / "blocks.gguf");
  for (int way = 0; way < 8; ++way) {
    INFO("way ", way);
    const auto w = make(Bf16{});
    w.tied().set_trainable(true);  // So that blocks are decoded.
    sg::io::load(w, folder.path / (way % 2 == 0 ? "dense.gguf" : "blocks.gguf"),
                 {.transpose = std::vector<std::string>(way / 2 % 2, "*")});
    w.tied().set_trainable(false);
    if (way >= 4) sg::quantize(w, sg::Format::Q4_0);
    sg::io::save_checkpoint(w, run);
    CHECK(std::filesystem::file_size(run) < 500);
    CHECK(values_of(sg::io::read<Bf16>(run, "")) == values_of(w));
    const auto restored = [&](const auto& target) {
      sg::io::load_checkpoint(target, run);
      return values_of(sg::cast<Bf16>(target));
    };
    CHECK(restored(make(Bf16{})) == values_of(w));
    CHECK(restored(ParameterOf<Bf16>(TensorOf<Bf16>::zeros({32, 32}))) == values_of(w));
    const auto early = make(Bf16{});
    sg::quantize(early, sg::Format::Q8_0);
    CHECK(restored(early) == values_of(w));
    const auto wider = make(0.0F);
    CHECK(restored(wider) == values_of(w));
    if (way < 4) CHECK(values_of(wider) == values_of(w));
  }
}

TEST_CASE("a base that has moved can be loaded first, and one that has changed is refused") {
  const Scratch folder;
  const auto base = folder.path / "base";
  const auto run = folder.path / "run";
  sg::io::save(Linear<>(32, 64), base);
  const Tuned model;
  model.load_base(base);
  sg::io::save_checkpoint(model, run);
  std::filesystem::rename(base, folder.path / "moved");

  const Tuned resumed;
  CHECK_FAILS(FileError, "which is gone or no longer has it; load the same base model",
              sg::io::load_checkpoint(resumed, run));
  sg::io::save(Linear<>(32, 64), base);
  resumed.load_base(base);
  CHECK_FAILS(FileError, "has other weights now", sg::io::load_checkpoint(resumed, run));
  resumed.load_base(folder.path / "moved");
  sg::io::load_checkpoint(resumed, run);
  CHECK(weights_of(resumed) == weights_of(model));
}

TEST_CASE("a checkpoint is whole where the base could not be had again") {
  const Scratch folder;
  const auto base = folder.path / "base";
  auto run = folder.path / "run";
  sg::io::save(Linear<>(32, 64), base);
  Tuned model;
  model.load_base(base, {.lazy = true});
  SUBCASE("it has been deleted") {}
  SUBCASE("it is asked to be") { sg::io::save_checkpoint(model, run, {}, {.self_contained = true}); }
  SUBCASE("the weight has changed") {
    model.layer.weight.assign(model.layer.weight * 2);
    model.layer.bias.assign(Tensor::ones({64}));
    sg::io::save_checkpoint(model, run);
  }
  SUBCASE("the checkpoint takes its place") { sg::io::save_checkpoint(model, run = base); }
  if (run != base) std::filesystem::remove(base);
  if (!std::filesystem::exists(run)) sg::io::save_checkpoint(model, run);
  const Tuned resumed;
  sg::io::load_checkpoint(resumed, run);
  CHECK(weights_of(resumed) == weights_of(model));
}

TEST_CASE("a checkpoint of version 2 opens whole") {
  const Tuned model;
  // The base is not where the checkpoint says. Its weight counts up from 0, and was quantised to F16.
  model.load_base(io_files / "base_v2.safetensors");
  CHECK(sg::io::load_checkpoint(model, io_files / "checkpoint_v2.safetensors").at("step") == "1");
  CHECK(stored_bytes(model.layer.weight).size() == 2 * 32 * 64);
  CHECK(values_of(model.layer.weight)[2047] == 2047);
  CHECK(stored_bytes(model.other.weight).size() == 2 * 34);
  CHECK(values_of(model.other.weight) == Values(64, 127));
  CHECK(difference(values_of(model.layer.a), Values(32, 0.5 * (1 - 0.1 * 0.01)), 1e-6) == "");
  CHECK(impl_of(model.layer.b).state.steps == 1);
}
