#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "slimgrad/lm/batches.hpp"
#include "slimgrad/lm/detail/callback.hpp"
#include "slimgrad/lm/model.hpp"

namespace slimgrad::lm {

enum class Optimizer : std::uint8_t { AdamW, AdamW8bit, Adafactor };

/// How a run keeps to its memory. Storing gradients or not can change its rounding, and the rest changes nothing.
struct Strategy {
  Weights weights = Weights::Resident;
  bool recomputes = false;        ///< Some activations are computed again in backward.
  bool spills = false;            ///< Some may wait on disk.
  bool stores_gradients = false;  ///< Otherwise each is applied as it completes, and clipping takes a second pass.
  std::size_t budget_bytes = 0;   ///< What was asked for, or else what was free.
  std::size_t peak_bytes = 0;     ///< The most that the whole process should take, or on a GPU its tensors.
  std::size_t other_bytes = 0;    ///< How much of that is not tensors.
  std::size_t state_bytes = 0;    ///< How much of it is the optimizer's state and gradients that wait for a step.
  std::string tensors;            ///< What else is live at the peak, as `sg::plan` prints it.

  friend std::ostream& operator<<(std::ostream& out, const Strategy& s) {
    constexpr const char* places[] = {"in memory", "read from disk as they are needed",
                                      "on disk, with the optimizer's state"};
    return out << "About " << (s.peak_bytes >> 20) << " MiB of " << (s.budget_bytes >> 20) << ": weights "
               << places[static_cast<int>(s.weights)] << "; activations "
               << (s.spills       ? "recomputed or on disk"
                   : s.recomputes ? "partly recomputed"
                                  : "kept")
               << "; gradients " << (s.stores_gradients ? "stored" : "applied as they complete");
  }
};

/// What `finetune` reports after each step.
struct Step {
  Index step = 0;    ///< It counts from 1.
  Index steps = 0;   ///< Of the whole run. With `epochs` on a large dataset it is an estimate.
  double loss = 0;   ///< The mean over the tokens that count, in all the rows of all ranks.
  Index tokens = 0;  ///< How many those are.
  double lr = 0;
  double seconds = 0;
  std::optional<double> validation_loss = std::nullopt;
  Index read_tokens = 0;  ///< With those that do not count, such as a prompt's. It is not kept in a checkpoint.
};

struct FinetuneOptions {
  Index epochs = 0;  ///< Passes over the data. With neither this nor `steps`, there are enough for 50 steps.
  Index steps = 0;
  Index batch = 1;        ///< The rows of a step, of all ranks together. Short records share a row.
  Index micro_batch = 0;  ///< If not 0, a process runs this many rows at a time, and adds up their gradients.
  Index context = 1024;   ///< The tokens of a row. It is at most the model's.
  Optimizer optimizer = Optimizer::AdamW;
  /// The rate after the warm-up, from which it falls to a tenth along a cosine. The default is 5e-4 for adapters, and
  /// otherwise 5e-5.
  std::optional<double> lr = std::nullopt;
  std::optional<Index> warmup = std::nullopt;  ///< In steps. The default is a tenth of them, and at most 100.
  double weight_decay = 0;                     ///< Of matrices.
  double clip = 1;                             ///< The largest norm of the gradients, or 0 for any.
  std::uint64_t seed = 0;                      ///< For the order of the data, and for dropout.
  /// In bytes, for the whole process, or on a GPU for its tensors. 0 is what the machine or the container has free.
  std::size_t memory = 0;
  std::optional<Dataset> validation = std::nullopt;
  Index validate_every = 0;  ///< In steps. The default is a tenth of them. The last step always validates.
  /// A file to save the run to. If it holds this run already, training goes on from there, bit for bit.
  std::filesystem::path checkpoint{};
  Index save_every = 0;         ///< In steps. The default is every two minutes. The last step is always saved.
  bool extend = false;          ///< Also goes on from a checkpoint whose run was to have another length.
  bool stop_on_signal = false;  ///< Ctrl-C, SIGTERM and SIGHUP save and return after the step. A second one kills.
  Warn warn = BatchOptions().warn;
  detail::Callback<Strategy> on_start{};  ///< Before a checkpoint is read. It may return false to stop.
  detail::Callback<Step> on_step{};       ///< It may return false to stop, which saves the run.
};

/// What `finetune` returns.
struct FinetuneResult {
  bool finished = false;      ///< False if it was stopped.
  std::vector<Step> history;  ///< With the steps from before it resumed.
};

}  // namespace slimgrad::lm
