#pragma once

// The training loop, for any language model with `loss(rows)`.

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <map>
#include <optional>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <utility>

#include "support/command_line.hpp"
#include "support/corpus.hpp"
#include "support/interruption.hpp"
#include "support/measure.hpp"
#include "support/optimizer.hpp"
#include "support/ranks.hpp"

namespace examples {

/// What must be the same for a resumed run to be the same run.
using Settings = std::map<std::string, std::string>;

template <sg::Real T, sg::Device D, sg::Module Model>
class Finetuning {
 public:
  /// `settings` tell this model from others with the same shapes.
  Finetuning(Model& model, Settings settings, const Corpus& corpus, const Ranks<D>& ranks, const Options& options)
      : model_(model), settings_(std::move(settings)), corpus_(corpus), ranks_(ranks), options_(options) {
    if (batch_ < ranks.size)
      throw std::invalid_argument("--batch must be at least the number of ranks, which is " +
                                  std::to_string(ranks.size));
    for (const char* name : {"--steps", "--batch", "--context", "--warmup", "--weight-decay", "--clip", "--seed"}) {
      settings_[name] = nlohmann::json(options.number(name, 0.0)).dump();
    }
    for (const char* name : {"--type", "--optimizer"}) settings_[name] = options.text(name);
    settings_["--lr"] = nlohmann::json(lr_).dump();
    settings_["the text"] = corpus.fingerprint();

    if (resumes_) return;
    if (std::filesystem::exists(checkpoint_)) {
      throw std::invalid_argument("'" + checkpoint_.string() +
                                  "' is there already; add --resume yes, or choose another --out");
    }
    for (const char* name : {"model.safetensors", "adapter_model.safetensors"}) {
      if (!std::filesystem::exists(checkpoint_.parent_path() / name)) continue;
      throw std::invalid_argument("'" + options.text("--out") + "' has a model already; choose another --out");
    }
  }

  /// False if it was interrupted. Unless it resumes, the model must have its weights.
  bool run() {
    choose_policies();  // First, because it draws random keys.
    sg::seed(options_.number<std::uint64_t>("--seed", 0));
    if (resumes_) resume();
    std::filesystem::create_directories(checkpoint_.parent_path());
    const Interruption interruption;
    const auto is_interrupted = [&] { return ranks_.sum(interruption ? 1 : 0) > 0; };
    validate();
    std::optional<sg::MemoryProfile<D>> profile;
    if (std::same_as<D, sg::Cuda>) profile.emplace(sg::MemoryProfileOptions{.max_events = 0});
    double total_seconds = 0;
    bool stops = is_interrupted();
    for (const sg::Index first = done_; done_ < steps_ && !stops;) {
      double loss = 0;
      const double seconds = seconds_of([&] { loss = step(); });
      total_seconds += seconds;
      const auto left =
          std::lround(total_seconds / static_cast<double>(done_ - first) * static_cast<double>(steps_ - done_));
      std::printf("step %" PRId64 "/%" PRId64
                  "   loss %.5f   lr %.2e   %.0f tokens/s   %ld:%02ld:%02ld left   peak %.0f MiB\n",
                  done_, steps_, loss, optimizer_.lr, static_cast<double>(batch_ * context_) / seconds, left / 3600,
                  left / 60 % 60, left % 60, profile ? mebibytes(profile->peak_bytes()) : peak_resident_mib());
      std::fflush(stdout);
      stops = is_interrupted();
      if (!stops && (done_ % validate_every_ == 0 || done_ == steps_)) validate();
      if (!stops && done_ < steps_ && done_ % save_every_ == 0) save();
    }
    save();
    return !stops;
  }

 private:
  [[nodiscard]] std::size_t elements() const {
    std::size_t count = 0;
    for (const sg::ParameterHandle& parameter : sg::parameters(model_)) count += parameter.size();
    return count;
  }

  [[nodiscard]] double peak_rate() const {
    if (!options_.text("--lr").empty()) return options_.number("--lr", 0.0);
    return 5e-5 * (optimizer_.trained_elements() < elements() ? 10 : 1) * (optimizer_.is_adafactor() ? 20 : 1);
  }

  void save() const {
    Settings strings = settings_;
    strings["step"] = std::to_string(done_);
    sg::io::save_checkpoint(model_, checkpoint_, strings);
    std::printf("saved step %" PRId64 " to %s\n", done_, checkpoint_.string().c_str());
  }

  void resume() {
    const auto whole = [this](const auto&) { return sg::io::load_checkpoint(model_, checkpoint_); };
    const auto in_shares = [this](const auto& policy) { return sg::io::load_checkpoint(model_, checkpoint_, policy); };
    Settings saved = optimizer_.with_groups(
        [&](auto... groups) { return ranks_.with(sg::update::InBackward{groups...}, whole, in_shares); });
    for (const auto& [name, value] : settings_) {
      if (saved[name] == value) continue;
      throw std::invalid_argument(name + " differs from the checkpoint's" +
                                  (name[0] == '-' ? ", which is " + saved[name] : "") +
                                  "; to train on with other settings, give an export as the model");
    }
    done_ = std::stol(saved["step"]);
    std::printf("resumed after step %" PRId64 "\n", done_);
  }

  /// Clipping inside backward runs a step twice, so gradients are stored instead where they fit. Micro-batches have to
  /// store them.
  void choose_policies() {
    const bool splits = micro_batch_ * ranks_.size < batch_;
    stores_gradients_ = (clip_ > 0 && options_.text("--offload").empty()) || splits;
    if (memory_ == 0) return;
    const std::size_t state = options_.text("--offload").empty() ? optimizer_.state_bytes() / ranks_.size : 0;
    const std::size_t gradients = optimizer_.trained_elements() * sizeof(T);
    const auto fits = [&](const auto& update, std::size_t to_come) {
      try {
        const sg::save::Budget save{budget() - std::min(budget(), to_come), options_.text("--offload")};
        ranks_.with(update, [&](const auto& policy) { sg::plan(this->loss_of(0, micro_batch_), save, policy); });
        return true;
      } catch (const sg::OutOfMemory&) {
        return false;
      }
    };
    // The state is yet to come, and from the second micro-batch on so are all the gradients.
    if (!splits && stores_gradients_) stores_gradients_ = fits(sg::update::Accumulate{}, state);
    // Sgd stands for the rules that take slabs, and has no state of its own to count twice.
    const std::size_t to_come = state + (splits ? gradients : 0);
    if (optimizer_.is_adafactor() ? fits(sg::update::InBackward{sg::Adafactor{}}, to_come)
                                  : fits(sg::update::InBackward{sg::Sgd{}}, to_come))
      return;
    throw std::invalid_argument(
        "a step does not fit in --memory " + options_.text("--memory") +
        ". In memory, the weights and the optimizer's state take " +
        std::to_string((elements() * sizeof(T) + optimizer_.state_bytes() / ranks_.size) >> 20) +
        " MiB, and micro-batches " + std::to_string(gradients >> 20) +
        " MiB more for gradients; raise it, lower --batch or --context, or see --type, --optimizer and --offload");
  }

  /// The program and the pool get 32 MiB, MPI 16 more, and the text its own size.
  [[nodiscard]] std::size_t budget() const {
    const std::size_t others = std::same_as<D, sg::Cpu> ? ((ranks_.size > 1 ? 48 : 32) << 20) + corpus_.bytes() : 0;
    return std::max(memory_ << 20, others) - others;
  }

  /// Of some of this step's sequences, scaled so that the mean over the ranks adds up to the batch's loss.
  [[nodiscard]] sg::Tensor<T, D> loss_of(sg::Index first, sg::Index count) const {
    sg::Tensor<T, D> loss = model_.loss(corpus_.training<D>(done_ * batch_ + first, count));
    if (count * ranks_.size == batch_) return loss;
    return loss * (static_cast<double>(count * ranks_.size) / static_cast<double>(batch_));
  }

  template <sg::TensorLike Loss, sg::UpdatePolicy Update>
  double backward(const Loss& loss, const Update& update) const {
    if (memory_ > 0) return sg::backward(loss, sg::save::Budget{budget(), options_.text("--offload")}, update).item();
    return (recomputes_ ? sg::backward(loss, sg::save::Recompute{}, update)
                        : sg::backward(loss, sg::save::Keep{}, update))
        .item();
  }

  double step() {
    // The first step already has a rate.
    optimizer_.lr =
        lr_ * sg::cosine_schedule(done_ < warmup_ ? done_ + 1 : done_, steps_, {.warmup = warmup_, .floor = 0.1});
    sg::set_training(model_, true);
    const sg::Index begin = batch_ * ranks_.rank / ranks_.size;
    const sg::Index end = batch_ * (ranks_.rank + 1) / ranks_.size;
    double loss = 0;
    for (sg::Index first = begin; stores_gradients_ && first < end; first += micro_batch_)
      loss += backward(loss_of(first, std::min(micro_batch_, end - first)), sg::update::Accumulate{});
    optimizer_.with_groups([&](auto... groups) {
      const sg::update::InBackward plain{groups...};
      const auto update = clip_ > 0 ? plain.clip_norm(clip_) : plain;
      if (!stores_gradients_) {
        loss = ranks_.with(
            update, [&](const auto& policy) { return this->backward(this->loss_of(begin, end - begin), policy); });
        return;
      }
      const auto alone = [&](const auto&) {
        if (clip_ > 0) sg::clip_grad_norm(model_, clip_);
        sg::step(groups...);
      };
      ranks_.with(update, alone, [this](const auto& policy) { sg::step(model_, policy); });
    });
    sg::synchronize<D>();
    ++done_;
    return ranks_.sum(loss) / ranks_.size;
  }

  void validate() const {
    sg::set_training(model_, false);
    double sum = 0;
    for (sg::Index i = ranks_.rank; i < corpus_.held_out_windows(); i += ranks_.size)
      sum += model_.loss(corpus_.held_out<D>(i)).item();
    sum = ranks_.sum(sum);
    std::printf("validation loss %.5f after step %" PRId64 "\n", sum / static_cast<double>(corpus_.held_out_windows()),
                done_);
    std::fflush(stdout);
  }

  Model& model_;
  Settings settings_;
  const Corpus& corpus_;
  const Ranks<D>& ranks_;
  const Options& options_;
  const std::filesystem::path checkpoint_ = std::filesystem::path(options_.text("--out")) / "checkpoint.safetensors";
  const sg::Index steps_ = options_.number<sg::Index>("--steps", 0);
  const sg::Index batch_ = options_.number<sg::Index>("--batch", 1);
  const sg::Index micro_batch_ =
      std::min((batch_ + ranks_.size - 1) / ranks_.size, options_.number<sg::Index>("--micro-batch", 1));
  const sg::Index context_ = options_.number<sg::Index>("--context", 1);
  const sg::Index warmup_ = options_.number<sg::Index>("--warmup", 0);
  const sg::Index validate_every_ = options_.number<sg::Index>("--validate-every", 1);
  const sg::Index save_every_ = options_.number<sg::Index>("--save-every", 1);
  const std::size_t memory_ = options_.number<std::uint32_t>("--memory", 0);
  const bool resumes_ = options_.is_on("--resume");
  const bool recomputes_ = options_.is_on("--recompute");
  const double clip_ = options_.number("--clip", 0.0);
  Optimizer optimizer_{model_, options_};
  const double lr_ = peak_rate();
  bool stores_gradients_ = false;
  sg::Index done_ = 0;
};

}  // namespace examples
