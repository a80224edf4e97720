#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unicode/regex.h>
#include <unicode/utext.h>
#include <vector>

#include "slimgrad/lm/detail/settings.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

struct Span {
  std::size_t begin;
  std::size_t end;
  bool is_match;
};

/// A regular expression of a tokenizer's. Threads may share it.
class Pattern {
 public:
  Pattern(const std::string& source, bool is_literal, const Settings& from) {
    constexpr std::size_t most_bytes = 4096;
    if (source.empty() || source.size() > most_bytes)
      from.refuse(text_of("has a pattern that is not 1 to ", most_bytes, " bytes long"));
    UErrorCode status = U_ZERO_ERROR;
    compiled_.reset(icu::RegexPattern::compile(utf16_of(source), is_literal ? UREGEX_LITERAL : 0, status));
    if (failed(status))
      from.refuse(text_of("has the pattern '", source, "', which cannot be used: ", u_errorName(status)));
  }

  /// Finds matches for one thread.
  class Matcher {
   public:
    explicit Matcher(const Pattern& pattern) : matcher_(pattern.compiled_->matcher(status_)) {
      check();
      matcher_->setStackLimit(512 << 20, status_);
    }

    /// Cuts the text into its matches and what lies between them. None is empty.
    const std::vector<Span>& spans_of(std::string_view text) {
      spans_.clear();
      text_.adoptInstead(utext_openUTF8(text_.orphan(), text.data(), static_cast<std::int64_t>(text.size()), &status_));
      check();
      matcher_->reset(text_.getAlias());
      // A pattern that backtracks without end is stopped. ICU's unit is 10,000 steps.
      matcher_->setTimeLimit(static_cast<std::int32_t>(100 + text.size() / 50), status_);
      std::size_t done = 0;
      while (matcher_->find(status_) != 0) {
        const auto begin = static_cast<std::size_t>(matcher_->start64(status_));
        const auto end = static_cast<std::size_t>(matcher_->end64(status_));
        if (begin > done) spans_.push_back({done, begin, false});
        if (end > begin) spans_.push_back({begin, end, true});
        done = end;
      }
      check();
      if (done < text.size()) spans_.push_back({done, text.size(), false});
      return spans_;
    }

   private:
    void check() const {
      if (failed(status_))
        fail<ValueError>("Tokenizer: its pattern cannot be matched against this text: ", u_errorName(status_));
    }

    UErrorCode status_ = U_ZERO_ERROR;
    icu::LocalUTextPointer text_;
    std::unique_ptr<icu::RegexMatcher> matcher_;
    std::vector<Span> spans_;
  };

 private:
  std::shared_ptr<const icu::RegexPattern> compiled_;
};

}  // namespace slimgrad::lm::detail
