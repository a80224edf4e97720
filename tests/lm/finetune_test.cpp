// The program's own test, in ../cli, covers budgets, signals, ranks and exports.
#include "lm/support.hpp"

TEST_CASE("finetune gives the losses of transformers with PEFT, wherever the weights are, and resumes bit for bit") {
  const LmFolder folder;
  const auto train = [&](lm::FinetuneOptions options, std::optional<lm::Weights> weights = std::nullopt) {
    auto model = lm::load<float, Device>(lm_file("chat/adapter"), {.weights = weights, .base = lm_file("chat")});
    options.steps = sanitized ? 3 : 12;
    options.batch = 3;
    options.context = 48;
    options.lr = 0.01;
    options.warmup = 2;
    options.weight_decay = 0.1;
    Values losses;
    for (const lm::Step& step :
         lm::finetune(model, lm::read_dataset(lm_file("chat/chats.jsonl"), model.tokenizer()), options).history)
      losses.push_back(step.loss);
    return losses;
  };
  const Values losses = train({});
  Values expected = lm_json("chat/expected.json").at("losses").get<Values>();
  expected.resize(losses.size());
  CHECK(difference(losses, expected, 1e-5) == "");

  CHECK(difference(train({.micro_batch = 1}), expected, 1e-5) == "");

  const std::filesystem::path file = folder.path / "run" / "state";
  CHECK(
      train({.checkpoint = file, .on_step = [](const lm::Step& step) { return step.step < 2; }}, lm::Weights::Offloaded)
          .size() == 2);
  CHECK_FAILS(ValueError, "another seed: 0, not 1", train({.seed = 1, .checkpoint = file}));
  CHECK(train({.checkpoint = file}, lm::Weights::Lazy) == losses);
  CHECK(error_of<sg::OutOfMemory>([&] { train({.memory = 1}); }).smallest_budget > mebibyte);
}
