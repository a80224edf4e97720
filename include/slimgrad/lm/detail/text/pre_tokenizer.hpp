#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/text/byte_level.hpp"
#include "slimgrad/lm/detail/text/components.hpp"
#include "slimgrad/lm/detail/text/pattern.hpp"

namespace slimgrad::lm::detail {

/// What a ByteLevel component splits by: contractions, and runs of letters, digits, other signs or spaces.
inline constexpr const char* gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// A tokenizer's second stage, which cuts text into the words that merges stay within.
class PreTokenizer {
  enum class Behavior : std::uint8_t { Isolated, Removed, MergedWithPrevious, MergedWithNext, Contiguous };

  /// In this order, a step replaces spaces, adds a prefix, splits, and spells bytes. Each is optional.
  struct Step {
    std::string space{};
    std::string prefix{};
    bool prefixes_first_only = false;
    std::optional<Pattern> pattern{};
    Behavior behavior = Behavior::Isolated;
    bool inverts = false;
    bool spells_bytes = false;
  };

 public:
  explicit PreTokenizer(const Settings& tokenizer) {
    for (const Settings& each : components_of(tokenizer, "pre_tokenizer", "pretokenizers"))
      steps_.push_back(step_of(each));
    if (std::ranges::count_if(steps_, [](const Step& step) { return step.spells_bytes || !step.space.empty(); }) > 1)
      tokenizer.refuse("has more than one ByteLevel or Metaspace in its pre_tokenizer");
  }

  /// The work of one thread. It hands each word to `take`.
  class Run {
   public:
    Run(const PreTokenizer& stage, std::function<void(std::string_view)> take)
        : steps_(stage.steps_), take_(std::move(take)) {
      for (const Step& step : steps_)
        matchers_.emplace_back(step.pattern ? std::optional(Pattern::Matcher(*step.pattern)) : std::nullopt);
    }

    /// `is_first` says whether the text starts the whole input.
    void split(std::string_view text, bool is_first, std::size_t number = 0) {
      if (text.empty()) return;
      if (number == steps_.size()) return take_(text);
      const Step& step = steps_[number];
      std::string changed;
      if (!step.space.empty()) text = changed = replaced(text, " ", step.space);
      if (!text.starts_with(step.prefix) && (is_first || !step.prefixes_first_only))
        text = changed = step.prefix + std::string(text);
      const auto pass_on = [&](std::size_t begin, std::size_t end) {
        const std::string_view word = text.substr(begin, end - begin);
        split(step.spells_bytes ? ByteAlphabet::get().spell(word) : word, is_first && begin == 0, number + 1);
      };
      std::optional<Pattern::Matcher>& matcher = matchers_[number];
      if (!matcher) return pass_on(0, text.size());
      const std::vector<Span>& spans = matcher->spans_of(text);
      for (std::size_t i = 0, begin = 0; i < spans.size(); ++i) {
        const bool matches = spans[i].is_match != step.inverts;
        if (i + 1 < spans.size() && are_joined(step.behavior, matches, spans[i + 1].is_match != step.inverts)) continue;
        if (!matches || step.behavior != Behavior::Removed) pass_on(begin, spans[i].end);
        begin = spans[i].end;
      }
    }

   private:
    static bool are_joined(Behavior behavior, bool matches, bool next_matches) {
      if (behavior == Behavior::Contiguous) return matches == next_matches;
      return behavior == Behavior::MergedWithNext
                 ? matches && !next_matches
                 : behavior == Behavior::MergedWithPrevious && !matches && next_matches;
    }

    const std::vector<Step>& steps_;
    std::function<void(std::string_view)> take_;
    std::vector<std::optional<Pattern::Matcher>> matchers_;
  };

 private:
  static Step step_of(const Settings& component) {
    const std::string type = component.text("type");
    Step step;
    if (type == "ByteLevel") {
      step.prefix = component.flag("add_prefix_space", true) ? " " : "";
      if (component.flag("use_regex", true)) step.pattern.emplace(gpt2_pattern, false, component);
      step.spells_bytes = true;
    } else if (type == "Digits") {
      step.pattern.emplace(component.flag("individual_digits") ? R"(\p{N})" : R"(\p{N}+)", false, component);
    } else if (type == "Metaspace") {
      step.space = component.text("replacement");
      if (step.space.empty() || step.space.size() > 4) component.refuse_value("replacement", "one character");
      const std::string scheme = prepend_scheme(component);
      step.prefix = scheme == "never" ? "" : step.space;
      step.prefixes_first_only = scheme == "first";
      if (component.flag("split", true)) step.pattern.emplace(step.space, true, component);
      step.behavior = Behavior::MergedWithNext;
    } else if (type == "Split") {
      const Settings pattern = component.child("pattern");
      step.pattern.emplace(pattern.text("String", pattern.text("Regex")), pattern.has("String"), component);
      const std::vector<std::string> names{"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
      const auto found = std::ranges::find(names, component.text("behavior"));
      if (found == names.end()) component.refuse_value("behavior", "one of " + listed(names));
      step.behavior = static_cast<Behavior>(found - names.begin());
      step.inverts = component.flag("invert");
    } else {
      refuse_component(component, "pre_tokenizer");
    }
    return step;
  }

  std::vector<Step> steps_;
};

}  // namespace slimgrad::lm::detail
