// bfloat16, small optimizer state and adapters, in files and in transfers.

#include <slimgrad/detail/io/header.hpp>

#include "io/support.hpp"

namespace {

/// Its table is large enough for AdamW8bit to code its moments.
template <class T, class D = Device>
struct WideLearner {
  sg::nn::Embedding<T, D> table{5, 830};
  sg::nn::BatchNorm<T, D> norm{830};
  sg::Parameter<T, D> unused{sg::Tensor<T, D>::rand({2})};
  sg::Parameter<float, D> fixed{sg::Tensor<float, D>::full({}, 0.1F)};
  sg::Parameter<std::int64_t, D> counter{sg::Tensor<std::int64_t, D>::full({}, 257)};

  template <class Rule>
  void train(int first, int end) const {
    const auto ids = sg::Tensor<std::int64_t, D>::from({3, 1, 4, 1, 0, 2}, {6});
    for (int step = first; step < end; ++step) {
      sg::backward(sg::cross_entropy(sg::dropout(norm(table(ids)), 0.3), ids), sg::save::Keep{},
                   sg::update::InBackward{Rule{.lr = 0.1 / (1 + step)}});
    }
  }

  void fields(auto&& visit) {
    visit("table", table);
    visit("norm", norm);
    visit("unused", unused);
    visit("fixed", fixed);
    visit("counter", counter);
  }
};

}  // namespace

TEST_CASE_TEMPLATE("a bfloat16 run resumes bit for bit, and its state keeps its types", Rule, sg::AdamW, sg::AdamW8bit,
                   sg::Adafactor) {
  const Scratch folder;
  const WideLearner<Bf16> unbroken;
  unbroken.train<Rule>(0, 3);
  sg::io::save_checkpoint(unbroken, folder.path / "middle");
  unbroken.train<Rule>(3, 6);
  sg::io::save_checkpoint(unbroken, folder.path / "unbroken");

  const WideLearner<Bf16> resumed;
  sg::io::load_checkpoint(resumed, folder.path / "middle");
  resumed.train<Rule>(3, 6);
  sg::io::save_checkpoint(resumed, folder.path / "resumed");
  CHECK((bytes_of(folder.path / "resumed") == bytes_of(folder.path / "unbroken")));
  for (const auto& [name, entry] : sg::detail::io::read_header(folder.path / "middle").entries) {
    if (!name.starts_with("slimgrad/state/")) continue;
    CHECK(entry.format == (std::same_as<Rule, sg::AdamW8bit> && entry.lengths.size() == 2 ? "U8" : "F32"));
  }
}

TEST_CASE_TEMPLATE("a transfer to and from bfloat16 rounds only its weights", Rule, sg::AdamW8bit, sg::Adafactor) {
  const Scratch folder;
  WideLearner<Bf16> model;
  model.train<Rule>(0, 2);
  WideLearner<double, sg::Cpu> wide;
  sg::io::save_checkpoint(model, folder.path / "before");
  sg::transfer(model, wide);
  sg::transfer(wide, model);
  sg::io::save_checkpoint(model, folder.path / "after");
  CHECK((bytes_of(folder.path / "after") == bytes_of(folder.path / "before")));
  CHECK(model.counter.item() == 257);
  CHECK(model.fixed.item() == 0.1F);

  sg::transfer(model, wide);
  const Values start = values_of(wide.table.weight);
  wide.train<Rule>(2, 3);
  CHECK(relative_error(values_of(wide.table.weight), start) > 0);
}

TEST_CASE("BF16 words load and save back unchanged, with no float copy") {
  const Scratch folder;
  const std::string words("\x80\x3F\x20\xC0\x80\x47", 6);
  const ParameterOf<Bf16> w(TensorOf<Bf16>::zeros({3}));
  sg::io::load(w, folder.write(file_of(R"({"":{"dtype":"BF16","shape":[3],"data_offsets":[0,6]}})") + words));
  CHECK(values_of(w) == Values{1, -2.5, 65'536});
  sg::io::save(w, folder.path / "again");
  CHECK(bytes_of(folder.path / "again").ends_with(words));

  constexpr Index count = 6 << 20;
  sg::io::save(sg::Parameter<>(sg::Tensor<>::ones({count})), folder.path / "large");
  const sg::Parameter<Bf16> large(sg::Tensor<Bf16>::zeros({count}));
  const sg::MemoryProfile<> profile;
  sg::io::load(large, folder.path / "large");
  CHECK(profile.peak_bytes() < 2 * count + (9 << 20));
}

TEST_CASE("adapters save alone, and load over a Linear's weights") {
  const Scratch folder;
  Linear<> base(3, 2);
  sg::io::save(base, folder.path / "base");
  sg::nn::Lora trained(std::move(base));
  trained.b.assign(Tensor::ones({2, 8}));
  sg::io::save(trained, folder.path / "adapter", {.only = {"lora_*"}});
  CHECK(sg::detail::io::read_header(folder.path / "adapter").entries.size() == 2);
  CHECK_FAILS(ValueError, "'lorra*' of only matches none",
              sg::io::save(trained, folder.path / "adapter", {.only = {"lorra*"}}));

  const sg::nn::Lora loaded(Linear<>(3, 2));
  sg::io::load(loaded, folder.path / "base", {.leave = {"lora_*"}});
  sg::io::load(loaded, folder.path / "adapter", {.leave = {"weight", "bias"}});
  CHECK(weights_of(loaded) == weights_of(trained));
}

TEST_CASE("bfloat16 micro-batches go on bit for bit after a checkpoint or a transfer, in float too") {
  const Scratch folder;
  for (const auto& update : {sg::update::Accumulate{}, sg::update::Accumulate{}.in_float()}) {
    const auto add = [&](const ParameterOf<Bf16>& w) {
      for (int i = 0; i < 5; ++i) sg::backward(sg::mean(w * 0.3), sg::save::Keep{}, update);
      return values_of(sg::cast<float>(w.grad()));
    };
    const ParameterOf<Bf16> unbroken(TensorOf<Bf16>::ones({50}));
    add(unbroken);
    sg::io::save_checkpoint(unbroken, folder.path / "middle");
    sg::Parameter<Bf16> loaded(sg::Tensor<Bf16>::zeros({50}));
    sg::io::load_checkpoint(loaded, folder.path / "middle");
    ParameterOf<Bf16> resumed(TensorOf<Bf16>::zeros({50}));
    sg::transfer(loaded, resumed);
    CHECK(add(resumed) == add(unbroken));
  }
}

TEST_CASE("two bfloat16 models from one file train alike") {
  const Scratch folder;
  sg::io::save(Linear<Bf16>(8, 8), folder.path / "start");
  const auto train = [&] {
    const Linear<Bf16> model(8, 8);
    sg::io::load(model, folder.path / "start");
    sg::backward(sg::sum(model(TensorOf<Bf16>::ones({8}))), sg::save::Keep{}, sg::update::InBackward{sg::Sgd{}});
    return weights_of<Bf16>(model);
  };
  CHECK(train() == train());
}
