// Times a LoRA step of a language model, in bfloat16 with adapters of rank 8 on every projection.

#include <cstdint>
#include <slimgrad/lm/model.hpp>
#include <vector>

#include "support/command_line.hpp"
#include "timing.hpp"

namespace {

namespace sg = slimgrad;

sg::lm::Batch random_batch(sg::Index rows, sg::Index length, sg::Index vocabulary) {
  const auto tokens = [&] {
    return sg::cast<std::int64_t>(sg::Tensor<>::rand({length}) * (vocabulary - 1)).to_vector();
  };
  std::vector<std::vector<sg::lm::Sequence>> all(rows);
  for (std::vector<sg::lm::Sequence>& row : all) row = {{tokens(), tokens()}};
  return sg::lm::Batch(all);
}

void report(const examples::Options& options) {
  auto model = sg::lm::load<sg::bfloat16>(options.text("--model"), {.lora = {{.rank = 8, .alpha = 16}}});
  const sg::lm::Batch batch = random_batch(options.number<sg::Index>("--batch", 1),
                                           options.number<sg::Index>("--context", 1), model.vocabulary());
  const auto time = [&](sg::SavePolicy auto save) {
    return bench::time_steps<sg::Cpu>(options.number("--steps", 1), [&] {
      sg::backward(model.loss(batch), save, sg::update::InBackward{sg::AdamW{.lr = 5e-4}});
    });
  };
  const bool keeps = options.choice("--save", {"keep", "recompute"}) == 0;
  const double seconds = keeps ? time(sg::save::Keep{}) : time(sg::save::Recompute{});
  bench::print_run("lora", options.text("--save"), seconds, examples::peak_resident_mib());
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(
      argc, argv, "Times one LoRA step, and reports the peak resident set.",
      {{"--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "a folder, or a name in the Hugging Face cache"},
       {"--save", "keep", "keep or recompute"},
       {"--steps", "2", "timed steps"},
       {"--batch", "4", "sequences"},
       {"--context", "512", "tokens in each"}},
      report);
}
