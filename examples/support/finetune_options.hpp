#pragma once

#include <vector>

#include "support/command_line.hpp"

namespace examples {

inline std::vector<Option> finetune_options() {
  return {{"--out", "finetuned", "the folder for the checkpoint and the export"},
          {"--steps", "100", "updates"},
          {"--batch", "4", "sequences in an update, of all ranks together"},
          {"--micro-batch", "4", "sequences that run at once in a process"},
          {"--context", "256", "tokens in a sequence"},
          {"--optimizer", "adamw", "adamw, adamw8bit or adafactor"},
          {"--lr", "",
           "the rate after the warm-up, from which it falls to a tenth along a cosine (default 5e-5, 10 times that for "
           "adapters, and 20 times more for adafactor)"},
          {"--warmup", "10", "steps"},
          {"--weight-decay", "0.01", "of matrices; norms and biases have none"},
          {"--clip", "1", "the largest norm of the gradients, or 0 for any"},
          {"--recompute", "no", "yes redoes most values rather than keeping them, when there is no budget"},
          {"--memory", "0", "a budget in MiB for each process, or 0 for none"},
          {"--validate-every", "20", "steps between validation losses"},
          {"--save-every", "50", "steps between checkpoints"},
          {"--resume", "no", "yes goes on from the checkpoint in --out"},
          {"--seed", "0", "for dropout, adapters and sampling"}};
}

}  // namespace examples
