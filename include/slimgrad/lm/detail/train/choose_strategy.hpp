#pragma once

// Finds the fastest way to train within a budget. Memory comes from exact plans of the largest step, made on a decoder
// that has no values. Time comes from rough factors, which only have to put the ways in order.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/model/mode_scope.hpp"
#include "slimgrad/lm/detail/train/ranks.hpp"
#include "slimgrad/lm/detail/train/rules.hpp"

namespace slimgrad::lm::detail {

template <Real T, Device D, RankGroup Ranks>
class StrategyChooser {
 public:
  /// `to_come` is memory that the process does not hold yet, but will.
  StrategyChooser(Loaded<T, D>& model, const FinetuneOptions& options, const Ranks& ranks, Path scratch,
                  std::size_t to_come)
      : model_(model), options_(options), ranks_(ranks), scratch_(std::move(scratch)) {
    trim<D>();
    // Ranks must choose alike.
    const auto agreed = [&](std::size_t bytes) {
      return static_cast<std::size_t>(ranks.mean(static_cast<double>(bytes)));
    };
    const std::size_t held = std::same_as<D, Cpu> ? system_bytes() - std::min(system_bytes(), live_bytes()) : 0;
    other_ = agreed(std::same_as<D, Cpu> ? held + to_come + margin() : 0);
    const std::size_t sharers = std::same_as<D, Cpu> ? ranks.size() : 1;
    whole_ =
        options.memory > 0 ? options.memory : agreed(held + live_bytes<D>() + available_bytes<D>() / 10 * 9 / sharers);
    budget_ = whole_ - std::min(whole_, other_);
  }

  /// Throws OutOfMemory, whose `smallest_budget` is for the whole process, if nothing fits.
  Strategy choose() {
    const std::vector<Way> ways = all_ways();
    for (const Way& way : ways) {
      if (way.time < best_time_) consider(way, &way == &ways.back());
    }
    if (best_) return *best_;
    // The next run may find the process a little larger.
    const std::size_t enough = (((least_ + other_) >> 20) + 3) << 20;
    OutOfMemory error(text_of("a step of ", options_.batch, " x ", options_.context, " tokens does not fit in ",
                              whole_ >> 20, " MiB; it would in ", enough >> 20, " MiB. It takes less with a smaller ",
                              rows() > 1 ? "micro-batch or context" : "context",
                              model_.adapters ? "" : ", with adapters",
                              std::same_as<T, bfloat16> ? "" : ", in bfloat16",
                              options_.optimizer == Optimizer::Adafactor ? ", or with another optimizer" : ""));
    error.smallest_budget = enough;
    throw OutOfMemory(error);
  }

 private:
  struct Way {
    Weights weights;
    bool stores_gradients;
    double time;  // With no recomputing, relative to the fastest.
  };

  /// The graph and its schedules, code that has yet to be paged in, the pool's slack, and each thread's workspace.
  [[nodiscard]] std::size_t margin() const {
    const std::size_t tokens = options_.batch * options_.context;
    return (std::size_t{14} << 20) + model_.decoder.blocks.size() * (std::size_t{320} << 10) + 256 * tokens +
           std::thread::hardware_concurrency() * (std::size_t{2} << 20) + (ranks_.size() > 1 ? 16 << 20 : 0);
  }

  [[nodiscard]] Index own_rows() const { return (options_.batch + ranks_.size() - 1) / ranks_.size(); }
  [[nodiscard]] Index rows() const {
    return options_.micro_batch > 0 ? std::min(own_rows(), options_.micro_batch) : own_rows();
  }
  [[nodiscard]] bool splits_batch() const { return rows() < own_rows(); }

  /// The fastest first. The last takes the least memory.
  [[nodiscard]] std::vector<Way> all_ways() const {
    std::vector<Way> ways;
    const std::optional<Weights> fixed = model_.options.weights;
    for (const Weights weights : {Weights::Resident, Weights::Lazy, Weights::Offloaded}) {
      if (fixed ? weights != *fixed
                : weights < model_.placed || (weights == Weights::Lazy && !model_.is_frozen()) ||
                      (weights == Weights::Offloaded && ranks_.size() > 1))
        continue;
      // Moving the weights takes as long as computing this many tokens.
      const double moving = weights == Weights::Resident ? 0
                            : weights == Weights::Lazy   ? 40
                            : model_.is_frozen()         ? 50
                                                         : 120;
      const double time = 1 + moving / static_cast<double>(rows() * options_.context);
      if (splits_batch() || options_.clip > 0) ways.push_back({weights, true, time});
      if (!splits_batch()) ways.push_back({weights, false, time * (options_.clip > 0 ? 1.9 : 1)});
    }
    std::ranges::sort(ways, {}, &Way::time);
    return ways;
  }

  void consider(const Way& way, bool is_last) {
    // A model that has been read is planned as it is. Its stand-in would be counted beside it.
    const bool is_real = model_.placed == way.weights;
    std::optional<Decoder<T, D>> stand_in;
    Decoder<T, D>& decoder = is_real ? model_.decoder : stand_in.emplace(model_.blank());
    std::size_t unseen = 0;  // Weights that the plan leaves out.
    std::size_t freed = 0;   // Those that it counts, but that will be moved to disk.
    if (!is_real) {
      const bool keeps_blocks = model_.source.is_gguf && model_.is_frozen();
      if (model_.options.quantize) quantize(decoder, *model_.options.quantize);
      if (way.weights != Weights::Resident || keeps_blocks)
        Loaded<T, D>::move_to_disk(decoder, way.weights, true, scratch_);
      if (way.weights == Weights::Resident && keeps_blocks) unseen = std::filesystem::file_size(model_.source.base);
      if (model_.placed) freed = live_bytes<D>(Category::Parameter);
    }
    const ModeScope mode(decoder, true);
    const Rules rules(decoder, options_);
    const std::size_t computed = std::max(sizeof(T), sizeof(float));
    const std::size_t state = (way.weights == Weights::Offloaded ? 0 : rules.state_bytes(computed) / ranks_.size()) +
                              (splits_batch() ? rules.elements() * computed : 0);
    // Two sequences in each row take a little more than one.
    const Sequence half{Tokens(options_.context / 2), Tokens(options_.context / 2)};
    const Sequence rest{Tokens(options_.context - std::ssize(half.ids)),
                        Tokens(options_.context - std::ssize(half.ids))};
    const Tensor<T, D> loss = decoder.loss(Batch(std::vector(rows(), std::vector{half, rest})));

    Strategy strategy{.weights = way.weights,
                      .stores_gradients = way.stores_gradients,
                      .budget_bytes = whole_,
                      .other_bytes = other_,
                      .state_bytes = state,
                      .tensors = ""};
    // `save_for` makes the save policy for the bytes that the plan may have.
    const auto peak_with = [&](auto save_for) {
      const auto peak_of = [&](const auto& update, std::size_t to_come) {
        std::size_t peak = 0;
        try {
          const Plan planned = slimgrad::plan(
              loss, save_for(budget_ + freed - std::min(budget_ + freed, to_come + unseen)), jointly(ranks_, update));
          strategy.tensors = text_of(planned);
          peak = planned.peak_bytes;
        } catch (const OutOfMemory& error) {
          if (!error.smallest_budget) throw;
          peak = *error.smallest_budget;
        }
        return peak + to_come + unseen - std::min(freed, peak);
      };
      if (way.stores_gradients)
        return peak_of(splits_batch() ? update::Accumulate{}.in_float() : update::Accumulate{}, state);
      // State appears in the course of a first step. So Sgd, which has none, stands in for the later steps.
      const std::size_t first = rules.with_policy(0, [&](const auto& update) { return peak_of(update, 0); });
      return state == 0 || first > budget_ + (is_last ? std::numeric_limits<std::size_t>::max() / 2 : 0)
                 ? first
                 : std::max(first, peak_of(rules.clipped(update::InBackward{Sgd{}}), state));
    };
    const auto offer = [&](std::size_t peak, double slowdown) {
      least_ = std::min(least_, peak);
      if (peak > budget_ || way.time * slowdown >= best_time_) return;
      strategy.peak_bytes = peak + other_;
      best_ = strategy;
      best_time_ = way.time * slowdown;
    };

    const std::size_t kept = peak_with([](std::size_t) { return save::Keep{}; });
    if (kept <= budget_) return offer(kept, 1);
    strategy.recomputes = true;
    const std::size_t redone = peak_with([](std::size_t) { return save::Recompute{}; });
    const auto within = [](std::size_t bytes) { return save::Budget{bytes}; };
    if (redone <= budget_)
      return offer(peak_with(within),
                   1 + 0.4 * static_cast<double>(kept - budget_) / static_cast<double>(kept - redone));
    // Below that, values are computed many times or wait on disk. The search is slow, and cannot halve the peak.
    const double slowdown = 1.4 + 2 * static_cast<double>(redone - budget_) / static_cast<double>(redone);
    if (way.time * slowdown >= best_time_ || (!is_last && redone - budget_ > std::max(kept - redone, redone / 2) / 2))
      return;
    strategy.spills = true;
    offer(peak_with([&](std::size_t bytes) { return save::Budget{bytes, scratch_.string()}; }), slowdown);
  }

  Loaded<T, D>& model_;
  const FinetuneOptions& options_;
  const Ranks& ranks_;
  Path scratch_;
  std::size_t whole_ = 0, other_ = 0, budget_ = 0;
  std::optional<Strategy> best_;
  double best_time_ = std::numeric_limits<double>::infinity();
  std::size_t least_ = std::numeric_limits<std::size_t>::max();
};

}  // namespace slimgrad::lm::detail
