// Teaches a chat model a file of conversations within a memory budget, and writes a GGUF file for llama.cpp.
//
//   finetune_chat HuggingFaceTB/SmolLM2-135M-Instruct examples/chats.jsonl "What is the ferry called?"
//
// A model's name works once it is in the Hugging Face cache, where any command of the slimgrad program puts it.

#include <exception>
#include <iostream>
#include <slimgrad/lm.hpp>

namespace sg = slimgrad;

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: finetune_chat MODEL DATA QUESTION\n";
    return 2;
  }
  // No weight is read yet, so the budget below can still leave them on disk.
  auto model = sg::lm::load<sg::bfloat16>(argv[1], {.lora = {{.rank = 8}}});
  const auto data = sg::lm::read_dataset(argv[2], model.tokenizer());

  const auto on_start = [&](const sg::lm::Strategy& chosen) {
    std::cout << chosen << "\nBefore: " << sg::lm::chat(model, {{"user", argv[3]}}, {.tokens = 40}) << '\n';
  };
  const auto on_step = [](const sg::lm::Step& step) {
    std::cout << "step " << step.step << "  loss " << step.loss << '\n';
  };
  sg::lm::finetune(
      model, data,
      {.steps = 40, .context = 256, .lr = 1e-3, .memory = 256 << 20, .on_start = on_start, .on_step = on_step});

  std::cout << "After: " << sg::lm::chat(model, {{"user", argv[3]}}, {.tokens = 40}) << '\n';
  sg::lm::save(model, "tuned.gguf");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
