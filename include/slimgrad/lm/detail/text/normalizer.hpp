#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uniset.h>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/text/components.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

/// A tokenizer's first stage, which rewrites the text.
class Normalizer {
 public:
  explicit Normalizer(const Settings& tokenizer) {
    std::size_t growth = 1;
    for (const Settings& each : components_of(tokenizer, "normalizer", "normalizers")) {
      const std::string type = each.text("type");
      UErrorCode status = U_ZERO_ERROR;
      Step& step = steps_.emplace_back();
      if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
        step.form = icu::Normalizer2::getInstance(nullptr, type[2] == 'K' ? "nfkc" : "nfc",
                                                  type.back() == 'C' ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, status);
      } else if (type == "Prepend") {
        step.to = each.text("prepend");
      } else if (type == "Replace") {
        step.from = literal_pattern(each);
        step.to = each.text("content");
      } else {
        refuse_component(each, "normalizer");
      }
      if (failed(status)) each.refuse(text_of("needs ", type, ", which this ICU lacks"));
      growth *= std::max<std::size_t>(1, step.to.size());
      if (growth > 64) each.refuse("has a normalizer that could make a text more than 64 times as long");
    }
  }

  /// A text that `continues` another gets no prefix.
  [[nodiscard]] std::string operator()(std::string_view given, bool continues) const {
    std::string text(given);
    for (const Step& step : steps_) {
      if (step.form != nullptr) {
        std::string normalized;
        icu::StringByteSink<std::string> sink(&normalized);
        UErrorCode status = U_ZERO_ERROR;
        icu::FilteredNormalizer2(*step.form, known_letters()).normalizeUTF8(0, piece_of(text), sink, nullptr, status);
        if (failed(status)) fail<ValueError>("Tokenizer: the text cannot be normalised: ", u_errorName(status));
        text = std::move(normalized);
      } else if (!step.from.empty()) {
        text = replaced(text, step.from, step.to);
      } else if (!text.empty() && !continues) {
        text.insert(0, step.to);
      }
    }
    return text;
  }

 private:
  /// `tokenizers` normalises by the tables of Unicode 9, and leaves later characters as they are.
  static const icu::UnicodeSet& known_letters() {
    static const icu::UnicodeSet letters = [] {
      UErrorCode status = U_ZERO_ERROR;
      icu::UnicodeSet set(u"[:age=9.0:]", status);
      return *set.freeze();
    }();
    return letters;
  }

  /// A Unicode form, or else a replacement, or else a prefix.
  struct Step {
    const icu::Normalizer2* form = nullptr;
    std::string from, to;
  };

  std::vector<Step> steps_;
};

}  // namespace slimgrad::lm::detail
