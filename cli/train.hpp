#pragma once

// The commands finetune and plan.

#include <iostream>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "arguments.hpp"
#include "report.hpp"

namespace cli {

inline sg::lm::LoadOptions load_options(const Arguments& given, const lm_detail::Source& source) {
  if (given.lora.rank == 0 && given.format())
    fail<sg::ValueError>("--quantize is for frozen weights, so it needs --lora above 0");
  if (given.shapes_adapters && (given.lora.rank == 0 || !source.adapter.empty()))
    fail<sg::ValueError>(
        "--lora-alpha, --lora-dropout and --lora-targets are for new adapters, and this run makes none");
  // An adapter's folder goes on with its own.
  const bool adds = given.lora.rank > 0 && (source.adapter.empty() || given.has_rank);
  return {.lora = adds ? std::optional(given.lora) : std::nullopt,
          .quantize = given.format(),
          .frozen = given.lora.rank > 0,
          .scratch = given.scratch,
          .base = given.base};
}

template <sg::Real T, sg::Device D>
void plan(Arguments given, const lm_detail::Source& source) {
  given.training.context = given.context_or(source.config.context);
  const sg::lm::Strategy chosen = sg::lm::plan<T, D>(given.model, load_options(given, source), given.training);
  if (!given.json) {
    std::cout << chosen << ".\nOf that, " << (chosen.other_bytes >> 20)
              << " MiB are the program, its tokenizer and a margin, and " << (chosen.state_bytes >> 20)
              << " MiB are the optimizer's state and gradients that wait. The rest is tensors:\n\n"
              << chosen.tensors;
    return;
  }
  constexpr const char* places[] = {"resident", "lazy", "offloaded"};
  print_json({{"peak_mib", mebibytes(chosen.peak_bytes)},
              {"weights", places[static_cast<int>(chosen.weights)]},
              {"recomputes", chosen.recomputes},
              {"stores_gradients", chosen.stores_gradients}});
}

/// Prints each step: as JSON, as a progress bar, or as a plain line.
template <sg::Device D>
class StepPrinter {
 public:
  explicit StepPrinter(bool json) : json_(json) {}

  void operator()(const sg::lm::Step& step) {
    if (count_++ == 0 && step.step > 1) note(text_of("Resumed after step ", step.step - 1));
    seconds_ += step.seconds;
    if (json_) {
      Json line{{"step", step.step},
                {"steps", step.steps},
                {"loss", step.loss},
                {"tokens", step.tokens},
                {"lr", step.lr},
                {"seconds", step.seconds},
                {"peak_mib", peak_mebibytes<D>()}};
      if (step.validation_loss) line["validation_loss"] = *step.validation_loss;
      return print_json(line);
    }
    const std::string text = text_of("step ", step.step, "/", step.steps, "  loss ", fixed(step.loss, 4), "  ",
                                     fixed(static_cast<double>(step.read_tokens) / step.seconds, 0), " tokens/s  ",
                                     duration(seconds_ / count_ * static_cast<double>(step.steps - step.step)),
                                     " left  peak ", fixed(peak_mebibytes<D>(), 0), " MiB");
    if (!has_terminal()) std::cout << text << '\n';
    if (step.validation_loss)
      std::cout << (has_terminal() ? "\r\33[K" : "") << "validation loss " << fixed(*step.validation_loss, 4)
                << " after step " << step.step << '\n';
    std::cout.flush();
    bar_.show(static_cast<double>(step.step) / static_cast<double>(step.steps), text);
  }

 private:
  bool json_;
  StatusLine bar_;
  double count_ = 0;
  double seconds_ = 0;
};

/// One run of the command finetune, on one rank. Only the first prints and exports.
template <sg::Real T, sg::Device D>
class Finetuning {
 public:
  Finetuning(const Arguments& given, const lm_detail::Source& source)
      : given_(given), options_(given.training), model_(load(given, source)), data_(read(given.data)) {
    options_.context = given.context_or(model_.context());
    options_.checkpoint = Path(given.out) / "checkpoint" / "state";
    options_.stop_on_signal = true;
    options_.warn = notes_.sink();
    if (!given.validation.empty()) options_.validation = read(given.validation);
    if (given.hold_out > 0) std::tie(data_, options_.validation) = data_.split(given.hold_out);
  }

  /// False if it was interrupted.
  template <lm_detail::RankGroup Ranks>
  bool run(const Ranks& ranks) {
    const bool leads = ranks.rank() == 0;
    std::optional<StepPrinter<D>> printer(given_.json);
    options_.on_start = [&](const sg::lm::Strategy& chosen) {
      if (leads) start(chosen);
    };
    if (leads) options_.on_step = [&](const sg::lm::Step& step) { (*printer)(step); };
    const sg::lm::FinetuneResult result = sg::lm::finetune(model_, data_, options_, ranks);
    printer.reset();
    notes_.finish();
    if (leads && !result.finished)
      note(text_of("Saved step ", result.history.size(), ". The same command goes on from there."));
    if (leads && result.finished) finish(result.history);
    return result.finished;
  }

 private:
  static sg::lm::Model<T, D> load(const Arguments& given, const lm_detail::Source& source) {
    const Path out = given.out;
    const std::string from_data = std::filesystem::relative(std::filesystem::absolute(out), given.data);
    if (!from_data.starts_with(".."))
      fail<sg::ValueError>("--out is inside DATA, where a later run would read it as data; choose another");
    if (given.training.extend && !lm_detail::exists_at(out / "checkpoint" / "state"))
      note("There is no checkpoint in " + given.out + " yet, so this run starts from the beginning.");
    if (lm_detail::names_gguf(out))
      fail<sg::ValueError>("--out must be a folder; slimgrad export then makes a GGUF file from it");
    lm_detail::check_export_folder(out, source, given.lora.rank > 0);
    if (lm_detail::is_same_file(out, source.adapter))
      fail<sg::ValueError>("--out is the adapter's own folder; choose another");
    if (!lm_detail::exists_at(out / "checkpoint" / "state") &&
        (lm_detail::exists_at(out / "config.json") || lm_detail::exists_at(out / "adapter_config.json")))
      fail<sg::ValueError>("'", given.out, "' has a model already; choose another --out");
    sg::seed(given.training.seed);
    return sg::lm::load<T, D>(given.model, load_options(given, source));
  }

  [[nodiscard]] sg::lm::Dataset read(const std::string& path) const {
    return sg::lm::read_dataset(path, model_.tokenizer(), {given_.fields});
  }

  void start(const sg::lm::Strategy& chosen) {
    strategy_ = text_of(chosen);
    note(strategy_);
    samples_ = choose_samples(model_.tokenizer(), data_, given_.prompts, given_.samples, options_.context);
    sample(&Sample::before);
  }

  void sample(std::string Sample::* member) {
    limit_tensors<D>(given_.memory);
    answer(model_, samples_, member);
    limit_tensors<D>(0);
  }

  void finish(const std::vector<sg::lm::Step>& history) {
    sg::clear_state(model_);
    sg::trim<D>();
    sg::lm::save(model_, given_.out);
    sample(&Sample::after);
    for (const Sample& each : samples_)
      (given_.json ? std::cerr : std::cout)
          << printable(text_of("\nPrompt: ", each.prompt, "\nBefore: ", each.before, "\nAfter:  ", each.after, "\n"));
    double seconds = 0;
    for (const sg::lm::Step& step : history) seconds += step.seconds;
    const std::string trained = given_.lora.rank > 0 ? "LoRA adapters" : "All the weights";
    const Report report{
        {{"Model", given_.model},
         {"Data", text_of(given_.data, ", ", data_.size(), " records")},
         {"Trained", text_of(trained, " with ", given_.optimizer, ", for ", history.size(), " steps of ",
                             options_.batch, " x ", options_.context, " tokens, in ", duration(seconds))},
         {"Loss",
          text_of(fixed(history.front().loss, 4), " at first, and ", fixed(history.back().loss, 4), " at last")},
         {"Plan", strategy_},
         {"Peak", fixed(peak_mebibytes<D>(), 0) +
                      (std::same_as<D, sg::Cpu> ? " MiB for the whole process" : " MiB of tensors on the GPU")}},
        history,
        timeline_.finish(),
        given_.memory,
        samples_};
    lm_detail::write_file(Path(given_.out) / "report.html", report.page());
    std::cout.flush();
    note(text_of("\nWrote ", given_.lora.rank > 0 ? "the adapter" : "the model", " and report.html to ", given_.out,
                 ". The peak was ", fixed(peak_mebibytes<D>(), 0), " MiB."));
  }

  const Arguments& given_;
  MemoryTimeline timeline_{[] { return std::same_as<D, sg::Cpu> ? sg::system_bytes() : sg::live_bytes<D>(); }};
  sg::lm::FinetuneOptions options_;
  sg::lm::Model<T, D> model_;
  sg::lm::Dataset data_;
  DataNotes notes_;
  std::string strategy_;
  std::vector<Sample> samples_;
};

}  // namespace cli
