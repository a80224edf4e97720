#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "slimgrad/lm/detail/export/folder.hpp"
#include "slimgrad/lm/detail/train/checkpoint.hpp"
#include "slimgrad/lm/detail/train/choose_strategy.hpp"
#include "slimgrad/lm/detail/train/interruption.hpp"
#include "slimgrad/lm/evaluate.hpp"

namespace slimgrad::lm::detail {

inline FinetuneOptions checked(FinetuneOptions options, Index context) {
  if (std::min({options.epochs, options.steps, options.micro_batch, options.warmup.value_or(0), options.validate_every,
                options.save_every}) < 0)
    fail<ValueError>("finetune: no count of epochs, steps or rows may be negative");
  if (options.epochs > 0 && options.steps > 0) fail<ValueError>("finetune: it takes epochs or steps, not both");
  for (const double number : {options.lr.value_or(0), options.weight_decay, options.clip}) {
    if (!(number >= 0) || !std::isfinite(number))
      fail<ValueError>("finetune: the rate, the weight decay and the clip must be finite and at least 0, not ", number);
  }
  options.context = std::min(options.context, context);
  check_batch_shape(options.batch, options.context);
  return options;
}

/// One run of `finetune`.
template <Real T, Device D, RankGroup Ranks>
class Trainer {
 public:
  Trainer(Model<T, D>& model, const Dataset& data, const FinetuneOptions& options, const Ranks& ranks)
      : model_(model),
        loaded_(inside(model)),
        data_(data),
        options_(checked(options, model.context())),
        ranks_(ranks),
        rules_(loaded_.decoder, options_),
        checkpoint_(loaded_, data, options_),
        length_(length_of_run(data, options_)) {
    if (rules_.elements() == 0)
      fail<ValueError>("finetune: every weight is frozen; load the model with lora, or with frozen = false");
    checkpoint_.check();
    if (options_.validation && !Batches(*options_.validation, {.context = options_.context, .warn = nullptr}).next())
      fail<ValueError>("finetune: no token of the validation data counts within a context of ", options_.context);
    const Path folder = options_.checkpoint.parent_path();
    make_folder(folder);
    scratch_ = scratch_folder(loaded_.options.scratch.empty() ? folder : loaded_.options.scratch);
  }

  FinetuneResult run() {
    clear_grad(loaded_.decoder);
    clear_state(loaded_.decoder);
    // The order of the records, and the tokens of a long one.
    const std::size_t for_data =
        data_.size() * sizeof(std::uint32_t) + std::min<std::size_t>(data_.longest_record_bytes() * 48, 256 << 20);
    strategy_ = StrategyChooser(loaded_, options_, ranks_, scratch_, for_data).choose();
    loaded_.place(strategy_.weights, scratch_);
    if (any(!options_.on_start(strategy_))) return {};
    trim<D>();
    seed(options_.seed + ranks_.rank());
    if (checkpoint_.is_there()) progress_ = checkpoint_.load(rules_, ranks_);

    const ModeScope mode(loaded_.decoder, true);
    std::optional<Interruption> interruption;
    if (options_.stop_on_signal) interruption.emplace();
    Clock::time_point saved_at = Clock::now();
    bool stops = false;
    std::optional<Batch> batch = next_batch();
    while (batch && !stops) {
      Step& step = progress_.history.emplace_back(take_step(*batch));
      progress_.epoch = epoch_;
      progress_.position = batches_ ? batches_->position() : Batches::Position();
      batch = saving_on_failure([&] { return next_batch(); });
      step.steps = batch ? std::max(length_.steps, step.step + 1) : step.step;
      const Index interval =
          options_.validate_every > 0 ? options_.validate_every : std::max<Index>(1, length_.steps / 10);
      if (options_.validation && (!batch || step.step % interval == 0))
        step.validation_loss = saving_on_failure([&] { return validate(*options_.validation, !batch); });
      const bool is_due =
          options_.save_every > 0 ? step.step % options_.save_every == 0 : any(seconds_since(saved_at) > 120);
      if (is_due || !batch) checkpoint_.save(progress_), saved_at = Clock::now();
      stops = !options_.on_step(step);
      stops = any(stops || (interruption && *interruption));
      if (stops && batch && !is_due) checkpoint_.save(progress_);
    }
    return {!batch, progress_.history};
  }

 private:
  using Clock = std::chrono::steady_clock;

  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }
  [[nodiscard]] bool any(bool holds) const { return ranks_.mean(holds ? 1 : 0) > 0; }
  [[nodiscard]] Index done() const { return std::ssize(progress_.history); }

  /// Nothing once the run is complete.
  std::optional<Batch> next_batch() {
    if (options_.steps > 0 && done() >= options_.steps) return std::nullopt;
    if (!batches_)
      epoch_ = progress_.epoch,
      batches_.emplace(data_, batch_options(options_, epoch_, epoch_ == 0 && ranks_.rank() == 0), progress_.position);
    for (bool is_new = done() == 0; length_.epochs == 0 || epoch_ < length_.epochs; is_new = true) {
      if (std::optional<Batch> batch = batches_->next()) return batch;
      if (is_new) fail<ValueError>("finetune: no token of the data counts within a context of ", options_.context);
      batches_.emplace(data_, batch_options(options_, ++epoch_, false));
    }
    return std::nullopt;
  }

  /// If the data can no longer be read, the steps so far are not lost.
  template <std::invocable Read>
  auto saving_on_failure(Read read) -> decltype(read()) {
    try {
      return read();
    } catch (const Error&) {
      if (ranks_.size() == 1) checkpoint_.save(progress_);
      throw;
    }
  }

  [[nodiscard]] double rate() const {
    const Index warmup = options_.warmup.value_or(std::min<Index>(100, length_.steps / 10));
    // The first step already has a rate.
    return options_.lr.value_or(loaded_.adapters ? 5e-4 : 5e-5) *
           cosine_schedule(done() < warmup ? done() + 1 : done(), length_.steps, {.warmup = warmup, .floor = 0.1});
  }

  Step take_step(const Batch& batch) {
    const Clock::time_point start = Clock::now();
    const double lr = rate();
    const Index begin = batch.rows * ranks_.rank() / ranks_.size();
    const Index end = batch.rows * (ranks_.rank() + 1) / ranks_.size();
    double loss = 0;
    if (strategy_.stores_gradients) {
      const bool splits = options_.micro_batch > 0 && options_.micro_batch * ranks_.size() < options_.batch;
      const Index rows = splits ? options_.micro_batch : options_.batch;
      for (Index first = begin; first == begin || first < end; first += rows)
        loss += backward_on(batch, first, std::min(end, first + rows),
                            splits ? update::Accumulate{}.in_float() : update::Accumulate{});
      apply_gradients(lr);
    } else {
      loss = rules_.with_policy(
          lr, [&](const auto& update) { return this->backward_on(batch, begin, end, jointly(ranks_, update)); });
    }
    synchronize<D>();
    return {done() + 1,
            length_.steps,
            ranks_.mean(loss),
            batch.tokens(),
            lr,
            seconds_since(start),
            std::nullopt,
            std::ssize(batch.ids) - std::ranges::count(batch.segments, 0)};
  }

  /// The rows' loss is weighted so that the mean over the ranks is the batch's. A rank with no row takes part with one
  /// token that does not count.
  template <UpdatePolicy Update>
  double backward_on(const Batch& batch, Index begin, Index end, const Update& update) const {
    const Batch rows = begin < end ? batch.part(begin, end) : Batch({{Sequence{{0}, {no_label}}}});
    Tensor<T, D> loss = loaded_.decoder.loss(rows);
    if (const Index share = rows.tokens() * ranks_.size(); share != batch.tokens())
      loss = loss * (static_cast<double>(share) / static_cast<double>(batch.tokens()));
    const save::Budget budget{strategy_.budget_bytes - strategy_.other_bytes,
                              strategy_.spills ? scratch_.string() : ""};
    return cast<float>(strategy_.recomputes ? backward(loss, budget, update) : backward(loss, save::Keep{}, update))
        .item();
  }

  void apply_gradients(double lr) const {
    if constexpr (std::same_as<Ranks, Alone>) {
      if (options_.clip > 0) clip_grad_norm(loaded_.decoder, options_.clip);
      rules_.with_groups(lr, [](auto... groups) { step(groups...); });
    } else {
      rules_.with_policy(lr, [&](const auto& update) { step(loaded_.decoder, jointly(ranks_, update)); });
    }
  }

  /// Every rank does all of it.
  [[nodiscard]] double validate(const Dataset& data, bool warns) const {
    return evaluate(model_, data,
                    {.context = options_.context, .warn = warns && ranks_.rank() == 0 ? options_.warn : nullptr})
        .loss;
  }

  Model<T, D>& model_;
  Loaded<T, D>& loaded_;
  const Dataset& data_;
  const FinetuneOptions options_;
  const Ranks& ranks_;
  const Rules rules_;
  const RunCheckpoint<T, D> checkpoint_;
  const RunLength length_;
  Path scratch_;
  Strategy strategy_;
  Progress progress_;
  // These two are one batch ahead of `progress_`.
  Index epoch_ = 0;
  std::optional<Batches> batches_;
};

}  // namespace slimgrad::lm::detail
