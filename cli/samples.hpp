#pragma once

// What the model says to a few prompts, before and after training.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "terminal.hpp"

namespace cli {

struct Sample {
  sg::lm::Tokens ids;
  sg::Index tokens;  // How many to generate.
  std::string prompt, wanted;
  std::string before{}, after{};
};

/// The user's own prompts, or else the starts of the first `count` records that are short enough.
inline std::vector<Sample> choose_samples(const sg::lm::Tokenizer& tokenizer, const sg::lm::Dataset& data,
                                          const std::vector<std::string>& prompts, sg::Index count, sg::Index context) {
  constexpr sg::Index most_tokens = 48;
  std::vector<Sample> samples;
  for (const std::string& prompt : prompts) {
    const bool chats = tokenizer.has_chat_template();
    samples.push_back(
        {chats ? lm_detail::encode_chat(tokenizer, {{"user", prompt}}) : lm_detail::encode_prompt(tokenizer, prompt),
         most_tokens, prompt, ""});
  }
  for (sg::Index i = 0; prompts.empty() && i < std::min<sg::Index>(data.size(), 50) && std::ssize(samples) < count;
       ++i) {
    const sg::lm::Record record = data[i];
    const auto counts = [](std::int64_t label) { return label != sg::lm::no_label; };
    const sg::Index begin = record.is_text ? std::min<sg::Index>(12, std::ssize(record.ids) / 2)
                                           : std::ranges::find_if(record.labels, counts) - record.labels.begin();
    const sg::Index end =
        std::min(begin + most_tokens,
                 std::find_if_not(record.labels.begin() + begin, record.labels.end(), counts) - record.labels.begin());
    if (begin == 0 || begin == end || begin > std::min<sg::Index>(256, context - 1)) continue;
    const std::span ids(record.ids);
    samples.push_back({{ids.begin(), ids.begin() + begin},
                       std::min(most_tokens, end - begin + 8),
                       std::string(lm_detail::trimmed(tokenizer.decode(ids.first(begin)))),
                       tokenizer.decode(ids.subspan(begin, end - begin))});
  }
  return samples;
}

/// Fills in one member of each sample. They run together if memory allows, and otherwise in turn.
template <sg::Real T, sg::Device D>
void answer(const sg::lm::Model<T, D>& model, std::span<Sample> samples, std::string Sample::* member) {
  if (samples.empty()) return;
  std::vector<sg::lm::Tokens> prompts;
  for (const Sample& sample : samples) prompts.push_back(sample.ids);
  try {
    const std::vector<sg::lm::Tokens> made =
        sg::lm::generate(model, prompts,
                         {.tokens = std::ranges::max(samples, {}, &Sample::tokens).tokens,
                          .stop = lm_detail::stop_tokens_of(model, true)});
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i].*member = model.tokenizer().decode(made[i]);
  } catch (const sg::OutOfMemory&) {
    samples[0].*member = "(There was no room for this sample in the memory budget.)";
    for (std::size_t i = 0; samples.size() > 1 && i < samples.size(); ++i) answer(model, samples.subspan(i, 1), member);
  } catch (const sg::Error& error) {
    for (Sample& sample : samples) sample.*member = text_of("(", error.what(), ")");
  }
}

}  // namespace cli
