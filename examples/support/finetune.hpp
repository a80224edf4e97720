#pragma once

// The training loop, for any language model with `loss(rows)`.

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <map>
#include <numbers>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "support/command_line.hpp"
#include "support/corpus.hpp"
#include "support/measure.hpp"

namespace examples {

inline std::vector<Option> finetune_options() {
  return {{"--out", "finetuned", "the folder for the checkpoint and the export"},
          {"--steps", "100", "updates"},
          {"--batch", "4", "sequences in an update"},
          {"--micro-batch", "4", "sequences that run at once"},
          {"--context", "256", "tokens in a sequence"},
          {"--lr", "5e-5", "AdamW's rate after the warm-up, from which it falls to a tenth along a cosine"},
          {"--warmup", "10", "steps"},
          {"--weight-decay", "0.01", "of matrices; norms and biases have none"},
          {"--clip", "1", "the largest norm of the gradients, or 0 for any"},
          {"--dropout", "0.1", "the probability"},
          {"--memory", "0", "a budget in MiB, or 0 for none"},
          {"--validate-every", "20", "steps between validation losses"},
          {"--save-every", "50", "steps between checkpoints"},
          {"--resume", "no", "yes goes on from the checkpoint in --out"},
          {"--seed", "0", "for dropout and sampling"}};
}

inline volatile std::sig_atomic_t interrupted = 0;

template <sg::Device D, sg::Module Model>
class Finetuning {
 public:
  /// `description` tells this model from others with the same shapes.
  Finetuning(Model& model, std::string description, const Corpus& corpus, const Options& options)
      : model_(model), description_(std::move(description)), corpus_(corpus), options_(options) {
    for (const sg::ParameterHandle& parameter : sg::parameters(model)) {
      (parameter.shape().rank() > 1 ? matrices_ : vectors_).push_back(parameter);
    }
    if (!resumes() && std::filesystem::exists(checkpoint_)) {
      throw std::invalid_argument("'" + checkpoint_.string() +
                                  "' is there already; add --resume yes, or choose another --out");
    }
    if (!resumes() && std::filesystem::exists(checkpoint_.parent_path() / "model.safetensors")) {
      throw std::invalid_argument("'" + options.text("--out") + "' has a model already; choose another --out");
    }
    if (options.text("--resume") != "no" && !resumes()) throw std::invalid_argument("--resume must be yes or no");
  }

  [[nodiscard]] bool resumes() const { return options_.text("--resume") == "yes"; }

  /// False if it was interrupted. Unless it resumes, the model must have its weights.
  bool run() {
    choose_policies();  // First, because it draws random keys.
    sg::seed(options_.number<std::uint64_t>("--seed", 0));
    if (resumes()) resume();
    std::filesystem::create_directories(checkpoint_.parent_path());
    std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` that the output goes to.
                                    // The first signal ends the run after its step, and a second one at once.
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      std::signal(number, [](int received) {
        interrupted = 1;
        std::signal(received, SIG_DFL);
      });
    }
    validate();
    const sg::MemoryProfile<D> profile({.max_events = 0});
    double total_seconds = 0;
    for (const sg::Index first = done_; done_ < steps_ && interrupted == 0;) {
      double loss = 0;
      const double seconds = seconds_of([&] { loss = step(); });
      total_seconds += seconds;
      const auto left =
          std::lround(total_seconds / static_cast<double>(done_ - first) * static_cast<double>(steps_ - done_));
      std::printf("step %ld/%ld   loss %.5f   lr %.2e   %.0f tokens/s   %ld:%02ld:%02ld left   peak %.0f MiB\n", done_,
                  steps_, loss, decayed_.lr, static_cast<double>(batch_ * context_) / seconds, left / 3600,
                  left / 60 % 60, left % 60,
                  std::same_as<D, sg::Cpu> ? peak_resident_mib() : mebibytes(profile.peak_bytes()));
      std::fflush(stdout);
      if (interrupted == 0 && (done_ % validate_every_ == 0 || done_ == steps_)) validate();
      if (interrupted == 0 && done_ < steps_ && done_ % save_every_ == 0) save();
    }
    save();
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_DFL);
    return interrupted == 0;
  }

 private:
  /// What must be the same for a resumed run to be the same run.
  [[nodiscard]] std::map<std::string, std::string> settings() const {
    std::map<std::string, std::string> all{{"the text", corpus_.fingerprint()}, {"the model", description_}};
    for (const char* name :
         {"--steps", "--batch", "--context", "--lr", "--warmup", "--weight-decay", "--clip", "--dropout", "--seed"}) {
      all[name] = nlohmann::json(options_.number(name, 0.0)).dump();
    }
    return all;
  }

  void save() const {
    std::map<std::string, std::string> strings = settings();
    strings["step"] = std::to_string(done_);
    sg::io::save_checkpoint(model_, checkpoint_, strings);
    std::printf("saved step %ld to %s\n", done_, checkpoint_.c_str());
  }

  void resume() {
    std::map<std::string, std::string> saved = sg::io::load_checkpoint(model_, checkpoint_);
    for (const auto& [name, value] : settings()) {
      if (saved[name] == value) continue;
      throw std::invalid_argument(name + " differs from the checkpoint's" +
                                  (name[0] == '-' ? ", which is " + saved[name] : "") +
                                  "; to train on with other settings, give an export as the model");
    }
    done_ = std::stol(saved["step"]);
    std::printf("resumed after step %ld\n", done_);
  }

  [[nodiscard]] auto in_backward() const {
    const sg::update::InBackward update{sg::group(matrices_, decayed_), sg::group(vectors_, plain_)};
    return clip_ > 0 ? update.clip_norm(clip_) : update;
  }

  /// Clipping inside backward runs a step twice, so gradients are stored instead where they fit. Micro-batches have to
  /// store them.
  void choose_policies() {
    stores_gradients_ = clip_ > 0 || micro_batch_ < batch_;
    if (memory_ == 0) return;
    std::size_t weights = 0;
    for (const sg::ParameterHandle& parameter : sg::parameters(model_)) weights += parameter.size() * sizeof(float);
    const auto fits = [&](const auto& update, std::size_t to_come) {
      try {
        sg::plan(loss_of(0, micro_batch_), sg::save::Budget{budget() - std::min(budget(), to_come)}, update);
        return true;
      } catch (const sg::OutOfMemory&) {
        return false;
      }
    };
    // AdamW's state is yet to come, and from the second micro-batch on so are all the gradients.
    const bool splits = micro_batch_ < batch_;
    if (!splits && stores_gradients_) stores_gradients_ = fits(sg::update::Accumulate{}, 2 * weights);
    if (fits(sg::update::InBackward{sg::Sgd{}}, (splits ? 3 : 2) * weights)) return;
    throw std::invalid_argument("a step does not fit in --memory " + options_.text("--memory") +
                                ". The weights and AdamW's state take " + std::to_string(3 * weights >> 20) +
                                " MiB, and micro-batches " + std::to_string(weights >> 20) +
                                " MiB more for gradients; raise it, or lower --batch or --context");
  }

  /// The program and the pool get 32 MiB, and the text its own size.
  [[nodiscard]] std::size_t budget() const {
    const std::size_t others = std::same_as<D, sg::Cpu> ? (32 << 20) + corpus_.bytes() : 0;
    return std::max(memory_ << 20, others) - others;
  }

  [[nodiscard]] auto loss_of(sg::Index first, sg::Index count) const {
    return model_.loss(corpus_.training<D>(done_ * batch_ + first, count));
  }

  template <sg::TensorLike Loss, sg::UpdatePolicy Update>
  double backward(const Loss& loss, const Update& update) const {
    if (memory_ == 0) return sg::backward(loss, sg::save::Keep{}, update).item();
    return sg::backward(loss, sg::save::Budget{budget()}, update).item();
  }

  double step() {
    const double progress =
        static_cast<double>(done_ - warmup_) / static_cast<double>(std::max<sg::Index>(1, steps_ - warmup_));
    decayed_.lr = plain_.lr = lr_ * (done_ < warmup_ ? static_cast<double>(done_ + 1) / static_cast<double>(warmup_)
                                                     : 0.55 + 0.45 * std::cos(std::numbers::pi * progress));
    sg::set_training(model_, true);
    double loss = 0;
    if (stores_gradients_) {
      for (sg::Index first = 0; first < batch_; first += micro_batch_) {
        const sg::Index count = std::min(micro_batch_, batch_ - first);
        loss += backward(loss_of(first, count) * (static_cast<double>(count) / static_cast<double>(batch_)),
                         sg::update::Accumulate{});
      }
      if (clip_ > 0) sg::clip_grad_norm(model_, clip_);
      sg::step(sg::group(matrices_, decayed_), sg::group(vectors_, plain_));
    } else {
      loss = backward(loss_of(0, batch_), in_backward());
    }
    sg::synchronize<D>();
    ++done_;
    return loss;
  }

  void validate() const {
    sg::set_training(model_, false);
    double sum = 0;
    for (sg::Index i = 0; i < corpus_.held_out_windows(); ++i) sum += model_.loss(corpus_.held_out<D>(i)).item();
    std::printf("validation loss %.5f after step %ld\n", sum / static_cast<double>(corpus_.held_out_windows()), done_);
    std::fflush(stdout);
  }

  Model& model_;
  std::string description_;
  const Corpus& corpus_;
  const Options& options_;
  const std::filesystem::path checkpoint_ = std::filesystem::path(options_.text("--out")) / "checkpoint.safetensors";
  const sg::Index steps_ = options_.number<sg::Index>("--steps", 0);
  const sg::Index batch_ = options_.number<sg::Index>("--batch", 1);
  const sg::Index micro_batch_ = std::min(batch_, options_.number<sg::Index>("--micro-batch", 1));
  const sg::Index context_ = options_.number<sg::Index>("--context", 1);
  const sg::Index warmup_ = options_.number<sg::Index>("--warmup", 0);
  const sg::Index validate_every_ = options_.number<sg::Index>("--validate-every", 1);
  const sg::Index save_every_ = options_.number<sg::Index>("--save-every", 1);
  const std::size_t memory_ = options_.number<std::uint32_t>("--memory", 0);
  const double lr_ = options_.number("--lr", 0.0);
  const double clip_ = options_.number("--clip", 0.0);

  std::vector<sg::ParameterHandle> matrices_;
  std::vector<sg::ParameterHandle> vectors_;
  sg::AdamW decayed_{.weight_decay = options_.number("--weight-decay", 0.0)};
  sg::AdamW plain_{.weight_decay = 0};
  bool stores_gradients_ = false;
  sg::Index done_ = 0;
};

}  // namespace examples
