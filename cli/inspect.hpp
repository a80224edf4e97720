#pragma once

// The commands that change no weight: data, evaluate, generate and export.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <iostream>
#include <string>
#include <vector>

#include "arguments.hpp"

namespace cli {

/// What counts is green on a terminal, and otherwise between double brackets.
inline void print_record(const sg::lm::Record& record, const sg::lm::Tokenizer& tokenizer) {
  std::cout << printable(record.place) << ": " << record.ids.size() << " tokens, of which "
            << lm_detail::count_labels(record.labels) << " count\n";
  const std::string marks[] = {has_terminal() ? "\33[0m" : "]]", has_terminal() ? "\33[32m" : "[["};
  sg::lm::TextStream stream(tokenizer, {.skip_special_tokens = false});
  bool counts = false;
  for (std::size_t i = 0; i < record.ids.size(); ++i) {
    if (counts != (record.labels[i] != sg::lm::no_label)) std::cout << marks[(counts = !counts) ? 1 : 0];
    std::cout << printable(stream.put(record.ids[i]));
  }
  std::cout << printable(stream.finish()) << (counts ? marks[0] : "") << "\n\n";
}

inline void show_data(const Arguments& given, const lm_detail::Source& source) {
  const sg::lm::Tokenizer tokenizer(source.tokenizer_path());
  const sg::lm::Dataset data = sg::lm::read_dataset(given.data, tokenizer, {given.fields});
  const sg::Index context = given.context_or(source.config.context);
  DataNotes notes;
  sg::Index counted = 0;
  for (sg::Index i = 0; i < data.size() && std::cout; ++i) {
    sg::lm::Record record = data[i];
    if (const auto warning = sg::lm::truncate(record, context)) notes.sink()(*warning);
    counted += lm_detail::count_labels(record.labels);
    given.json ? print_json({{"ids", record.ids}, {"labels", record.labels}}) : print_record(record, tokenizer);
  }
  notes.finish();
  if (!given.json) std::cout << data.size() << " records, with " << counted << " tokens that count\n";
}

/// Calls `use` with the model in memory if that fits, and otherwise with its weights on disk.
template <sg::Real T, sg::Device D, std::invocable<const sg::lm::Model<T, D>&> Use>
void with_frozen_model(const Arguments& given, Use use) {
  for (const sg::lm::Weights weights : {sg::lm::Weights::Resident, sg::lm::Weights::Lazy}) {
    try {
      const auto model = sg::lm::load<T, D>(given.model, {.quantize = given.format(),
                                                          .frozen = true,
                                                          .weights = weights,
                                                          .scratch = given.scratch,
                                                          .base = given.base});
      (void)model.tokenizer();
      limit_tensors<D>(given.memory);
      return use(model);
    } catch (const sg::OutOfMemory&) {
      if (weights == sg::lm::Weights::Lazy) throw;
    }
  }
}

template <sg::Real T, sg::Device D>
void evaluate(const Arguments& given) {
  with_frozen_model<T, D>(given, [&](const sg::lm::Model<T, D>& model) {
    const sg::lm::Dataset data = sg::lm::read_dataset(given.data, model.tokenizer(), {given.fields});
    limit_tensors<D>(given.memory);
    DataNotes notes;
    const auto [loss, tokens] = sg::lm::evaluate(
        model, data,
        {.batch = given.training.batch, .context = given.context_or(model.context()), .warn = notes.sink()});
    notes.finish();
    given.json ? print_json({{"loss", loss}, {"tokens", tokens}})
               : void(std::cout << "loss " << fixed(loss, 5) << " over " << tokens << " tokens\n");
  });
}

template <sg::Real T, sg::Device D>
void generate(const Arguments& given) {
  with_frozen_model<T, D>(given, [&](const sg::lm::Model<T, D>& model) {
    const sg::lm::Tokenizer& tokenizer = model.tokenizer();
    const bool chats = !given.raw && (tokenizer.has_chat_template() || !given.system.empty());
    std::vector<sg::lm::Message> messages{{"user", given.prompt}};
    if (!given.system.empty()) messages.insert(messages.begin(), {"system", given.system});
    const sg::lm::Tokens prompt =
        chats ? lm_detail::encode_chat(tokenizer, messages) : lm_detail::encode_prompt(tokenizer, given.prompt);
    sg::lm::GenerateOptions options = given.generation;
    options.stop = lm_detail::stop_tokens_of(model, chats);
    if (given.context > 0) {
      if (std::ssize(prompt) >= given.context_or(model.context()))
        fail<sg::ValueError>("the prompt has ", prompt.size(), " tokens but --context is ", given.context);
      options.tokens = std::min(options.tokens, given.context - std::ssize(prompt));
    }
    // The rate is that of decoding, so it starts at the first token, unless that is the only one.
    Clock::time_point times[] = {Clock::now(), {}};
    sg::Index count = 0;
    options.on_token = [&](const sg::lm::NewToken& token) {
      if (++count == 1) times[1] = Clock::now();
      if (!given.json) std::cout << (has_terminal() ? printable(token.text) : token.text) << std::flush;
    };
    std::vector<std::string> texts;
    const sg::lm::Tokens ids = lm_detail::generate(model, {prompt}, options, !chats, texts)[0];
    const double rate = static_cast<double>(count > 1 ? count - 1 : count) / seconds_since(times[count > 1 ? 1 : 0]);
    given.json ? print_json({{"text", texts[0]}, {"ids", ids}, {"tokens_per_second", rate}}) : void(std::cout << '\n');
  });
}

template <sg::Real T, sg::Device D>
void export_model(const Arguments& given) {
  const auto model =
      sg::lm::load<T, D>(given.model, {.weights = sg::lm::Weights::Lazy, .scratch = given.scratch, .base = given.base});
  if (lm_detail::exists_at(lm_detail::names_gguf(given.out) ? Path(given.out) : Path(given.out) / "config.json"))
    fail<sg::ValueError>("'", given.out, "' has a model already; remove it, or choose another --out");
  limit_tensors<D>(given.memory);
  sg::lm::save(model, given.out, {.merge = true, .quantize = given.format()});
  note("Wrote " + given.out);
}

}  // namespace cli
