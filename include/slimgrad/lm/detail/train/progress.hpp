#pragma once

// How long a run is, and how far it has come.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "slimgrad/lm/finetune_options.hpp"

namespace slimgrad::lm::detail {

inline BatchOptions batch_options(const FinetuneOptions& options, Index epoch, bool warns) {
  return {options.batch, options.context, options.seed * 0x9E3779B97F4A7C15 + (static_cast<std::uint64_t>(epoch) << 32),
          true, warns ? options.warn : nullptr};
}

struct RunLength {
  Index epochs = 0;  // 0 if it goes by steps.
  Index steps = 0;
};

/// Counts the steps of a small dataset, and estimates those of a large one from its start.
inline RunLength length_of_run(const Dataset& data, const FinetuneOptions& options) {
  if (options.steps > 0) return {0, options.steps};
  constexpr Index most_counted = 400;
  constexpr Index usual_steps = 50;
  RunLength length;
  for (; options.epochs > 0 ? length.epochs < options.epochs : length.steps < usual_steps; ++length.epochs) {
    if (length.steps >= most_counted) return {options.epochs, length.steps * options.epochs / length.epochs};
    Batches batches(data, batch_options(options, length.epochs, false));
    Index own = 0;
    // A long text is one record, and is counted to its end.
    while ((own < most_counted || batches.position().records == 0) && batches.next()) ++own;
    if (own == 0) return {1, 0};
    length.steps += own * data.size() / batches.position().records;
  }
  return length;
}

struct Progress {
  Index epoch = 0;
  Batches::Position position;
  std::vector<Step> history;

  [[nodiscard]] std::string text() const {
    std::string steps;
    for (const Step& s : history)
      steps += Json::array(
                   {s.steps, s.loss, s.tokens, s.lr, s.seconds, s.validation_loss ? Json(*s.validation_loss) : Json()})
                   .dump() +
               ",";
    return text_of("[", steps, Json::array({epoch, position.records, position.pieces}).dump(), "]");
  }

  static Progress parse(const std::string& text, const Path& file) try {
    const Json rows = Json::parse(text);
    const Json& last = rows.at(rows.size() - 1);
    Progress progress{last.at(0), {last.at(1), last.at(2)}, {}};
    for (const Json& s : rows) {
      if (&s != &last)
        progress.history.push_back({std::ssize(progress.history) + 1, s.at(0), s.at(1), s.at(2), s.at(3), s.at(4),
                                    s.at(5).is_null() ? std::nullopt : std::optional(s.at(5).get<double>())});
    }
    return progress;
  } catch (const Json::exception&) {
    fail<FileError>("'", file.string(), "' is not a checkpoint of finetune");
  }
};

}  // namespace slimgrad::lm::detail
