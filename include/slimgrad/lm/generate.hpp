#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/callback.hpp"
#include "slimgrad/lm/detail/model/mode_scope.hpp"
#include "slimgrad/lm/detail/model/sampler.hpp"
#include "slimgrad/lm/detail/text/prompt.hpp"
#include "slimgrad/lm/model.hpp"

namespace slimgrad::lm {

/// What `generate` reports for each token.
struct NewToken {
  Index row;  ///< The number of its prompt.
  std::int64_t id;
  std::string text;  ///< The whole characters that it completes. It is empty for a stop token, and with no tokenizer.
};

struct GenerateOptions {
  Index tokens = 256;      ///< The most new tokens. A sequence also ends at the model's context.
  double temperature = 0;  ///< 0 takes the likeliest token.
  Index top_k = 0;         ///< If not 0, only this many of the likeliest tokens can be drawn.
  double top_p = 1;        ///< Only the likeliest tokens, whose probabilities just reach this, can be drawn.
  std::uint64_t seed = 0;
  std::optional<Tokens> stop = std::nullopt;  ///< The tokens that end a sequence. The default is the model's own.
  detail::Callback<NewToken> on_token{};      ///< It may return false to stop every sequence.
};

/// The state of some sequences that a model is reading: their KV cache, which has room for `capacity` steps and is
/// never copied. Once one of the model's weights has changed, `read` throws StaleError.
template <Real T = float, Device D = Cpu>
class Session {
 public:
  Session(const Model<T, D>& model, Index capacity) : decoder_(inside(model).ready()), cache_(decoder_, capacity) {}

  /// Appends tokens to each row, and returns the logits for the next. Every row must get at least one token, and each
  /// call must have the same number of rows. A row uses up as much of the capacity as the longest.
  /// -> [rows, vocabulary]
  std::vector<float> read(const std::vector<Tokens>& rows) {
    if (cache_.length() == 0) segments_.resize(rows.size());
    if (rows.empty() || rows.size() != segments_.size() || std::ranges::any_of(rows, &Tokens::empty))
      detail::fail<ValueError>("a prompt is empty, or the number of them has changed");
    Index longest = 0;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      longest = std::max(longest, std::ssize(rows[row]));
      if (const Index length = std::ranges::count(segments_[row], 1) + std::ssize(rows[row]);
          length > decoder_.config.context)
        detail::fail<ValueError>("a sequence has ", length, " tokens but the model's context is ",
                                 decoder_.config.context);
    }
    std::optional<detail::ModeScope<detail::Decoder<T, D>>> mode;
    if (decoder_.training) mode.emplace(decoder_, false);
    // A long prompt goes in parts, to bound the memory.
    constexpr Index part = 256;
    Index begin = 0;
    for (; begin + part < longest; begin += part) compute(advance(rows, longest - begin, part));
    const Tensor<T, D> hidden = advance(rows, longest - begin, longest - begin);
    return cast<float>(decoder_.logits_of(slice(hidden, 1, longest - begin - 1, longest - begin))).to_vector();
  }

 private:
  using Ids = Tensor<std::int64_t, D>;

  /// Reads `count` steps, from `left` before the rows' ends. Short rows are padded at their start.
  Tensor<T, D> advance(const std::vector<Tokens>& rows, Index left, Index count) {
    Tokens ids, positions, segments;
    std::vector<Tokens> grown = segments_;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      Index position = std::ranges::count(grown[row], 1);
      for (Index at = std::ssize(rows[row]) - left, end = at + count; at < end; ++at) {
        ids.push_back(at < 0 ? 0 : rows[row][at]);
        positions.push_back(at < 0 ? 0 : position++);
        grown[row].push_back(at < 0 ? 0 : 1);
      }
      segments.insert(segments.end(), grown[row].begin(), grown[row].end());
    }
    const Shape shape(rows.size(), count);
    detail::Pass<T, D> pass{.ids = Ids::from(ids, shape), .offset = cache_.length(), .cache = &cache_};
    if (std::ranges::count(segments, 0) > 0)
      pass.segments = Ids::from(segments, {rows.size(), grown[0].size()}), pass.positions = Ids::from(positions, shape);
    Tensor<T, D> hidden = decoder_.hidden(pass);
    segments_ = std::move(grown);
    return hidden;
  }

  detail::Decoder<T, D>& decoder_;
  KvCache<T, D> cache_;
  std::vector<Tokens> segments_;  // Of each row: 1 for a token, and 0 for padding.
};

namespace detail {

/// The model's own, and the token that ends a turn of its chat template.
template <Real T, Device D>
Tokens stop_tokens_of(const Model<T, D>& model, bool chats) {
  Tokens stop = inside(model).source.stop_tokens;
  if (const auto end = chats && model.tokenizer().has_chat_template() ? end_of_turn(model.tokenizer()) : std::nullopt)
    stop.push_back(*end);
  return stop;
}

/// `texts` gets each sequence's text if the model has a tokenizer. One that `continues` keeps a space at its start.
template <Real T, Device D>
std::vector<Tokens> generate(const Model<T, D>& model, const std::vector<Tokens>& prompts,
                             const GenerateOptions& options, bool continues, std::vector<std::string>& texts) {
  if (options.tokens < 0) fail<ValueError>("generate: tokens is ", options.tokens, " but must be at least 0");
  std::vector<Tokens> made(prompts.size());
  texts.assign(prompts.size(), "");
  std::vector<Sampler> samplers;
  std::vector<TextStream> streams;
  Index longest = 0;
  for (const Tokens& prompt : prompts) {
    samplers.emplace_back(options.temperature, options.top_k, options.top_p, options.seed + samplers.size());
    if (inside(model).has_tokenizer()) streams.emplace_back(model.tokenizer(), DecodeOptions{.continues = continues});
    longest = std::max(longest, std::ssize(prompt));
  }
  if (longest >= model.context())
    fail<ValueError>("generate: a prompt has ", longest, " tokens, which leaves no room in the model's context of ",
                     model.context());
  const Index most = std::min(options.tokens, model.context() - longest);
  if (most == 0 || prompts.empty()) return made;

  const Tokens stop = options.stop.value_or(inside(model).source.stop_tokens);
  Session<T, D> session(model, longest + most);
  std::vector<Tokens> next = prompts;
  std::vector<bool> has_ended(prompts.size());
  for (bool goes_on = true; goes_on && std::ranges::count(has_ended, false) > 0;) {
    const std::vector<float> logits = session.read(next);
    for (std::size_t row = 0; row < prompts.size(); ++row) {
      if (has_ended[row]) continue;
      const std::int64_t id =
          samplers[row].draw(std::span(logits).subspan(row * model.vocabulary(), model.vocabulary()));
      made[row].push_back(id);
      next[row] = {id};
      const bool stops = std::ranges::count(stop, id) > 0;
      has_ended[row] = stops || std::ssize(made[row]) == most;
      std::string text = streams.empty() || stops ? "" : streams[row].put(id);
      if (!streams.empty() && has_ended[row]) text += streams[row].finish();
      texts[row] += text;
      goes_on = options.on_token({static_cast<Index>(row), id, text}) && goes_on;
    }
  }
  return made;
}

}  // namespace detail

/// The new ids that follow each prompt, with the stop token if one came. The prompts may have any lengths.
template <Real T, Device D>
std::vector<Tokens> generate(const Model<T, D>& model, const std::vector<Tokens>& prompts,
                             const GenerateOptions& options = {}) {
  std::vector<std::string> texts;
  return detail::generate(model, prompts, options, true, texts);
}

/// The text that follows `prompt`, with no chat template.
template <Real T, Device D>
std::string complete(const Model<T, D>& model, std::string_view prompt, const GenerateOptions& options = {}) {
  std::vector<std::string> texts;
  detail::generate(model, {detail::encode_prompt(model.tokenizer(), prompt)}, options, true, texts);
  return texts[0];
}

/// The assistant's next message.
template <Real T, Device D>
std::string chat(const Model<T, D>& model, const std::vector<Message>& messages, GenerateOptions options = {}) {
  const Tokens prompt = detail::encode_chat(model.tokenizer(), messages);
  if (!options.stop) options.stop = detail::stop_tokens_of(model, true);
  std::vector<std::string> texts;
  detail::generate(model, {prompt}, options, false, texts);
  return texts[0];
}

}  // namespace slimgrad::lm
