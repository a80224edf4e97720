#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "slimgrad/lm/batch.hpp"
#include "slimgrad/lm/chat_template.hpp"
#include "slimgrad/lm/detail/gguf/read_tokenizer.hpp"
#include "slimgrad/lm/detail/hub_cache.hpp"
#include "slimgrad/lm/detail/text/pipeline.hpp"

namespace slimgrad::lm {

struct EncodeOptions {
  /// Adds the start token, if the tokenizer has one and the text does not begin with it.
  bool add_special_tokens = true;
};

struct DecodeOptions {
  bool skip_special_tokens = true;
  bool continues = false;  ///< The ids follow others, so a space at their start is part of the text.
};

namespace detail {

inline TokenizerFiles tokenizer_files_at(const Path& path) {
  return is_gguf(path) ? tokenizer_files_of(io::read_metadata(path), path.string()) : read_tokenizer_files(path);
}

}  // namespace detail

/// Byte-level or SentencePiece-style BPE, with the ids of Hugging Face's `tokenizers`. Copies are cheap, and threads
/// may share one.
class Tokenizer {
 public:
  static constexpr std::size_t most_bytes = 32 << 20;  ///< Of one text.

  /// From a folder that has a tokenizer.json, that file itself, a GGUF file, or the name of a model in the Hugging Face
  /// cache.
  explicit Tokenizer(const std::filesystem::path& path) : Tokenizer(detail::tokenizer_files_at(detail::locate(path))) {}

  explicit Tokenizer(const detail::TokenizerFiles& files) : shared_(std::make_shared<const Shared>(files)) {}

  /// Added tokens in the text, such as `<|im_end|>`, become their ids. Throws ValueError unless it is UTF-8.
  [[nodiscard]] Tokens encode(std::string_view text, EncodeOptions options = {}) const {
    if (text.size() > most_bytes)
      detail::fail<ValueError>("encode: the text has ", text.size(), " bytes but the limit is ", most_bytes);
    if (!detail::is_utf8(text)) detail::fail<ValueError>("encode: the text is not UTF-8");
    Tokens ids;
    stages().encode(text, false, ids);
    if (!options.add_special_tokens) return ids;
    const Tokens& before = stages().before;
    if (ids.size() < before.size() || !std::equal(before.begin(), before.end(), ids.begin()))
      ids.insert(ids.begin(), before.begin(), before.end());
    ids.insert(ids.end(), stages().after.begin(), stages().after.end());
    return ids;
  }

  /// Bytes that are not UTF-8 become U+FFFD, and an id that has no token gives nothing.
  [[nodiscard]] std::string decode(std::span<const std::int64_t> ids, DecodeOptions options = {}) const;

  /// One more than the largest id.
  [[nodiscard]] Index size() const { return stages().size(); }

  /// The id of a token as the vocabulary spells it.
  [[nodiscard]] std::optional<std::int64_t> find(const std::string& token) const { return stages().find(token); }

  /// The token that ends a text.
  [[nodiscard]] std::optional<std::int64_t> end_token() const { return shared_->end_token; }

  [[nodiscard]] bool has_chat_template() const { return shared_->chat_template || !shared_->template_error.empty(); }

  /// Throws ValueError if there is none, or if it cannot be parsed.
  [[nodiscard]] const ChatTemplate& chat_template() const {
    const std::optional<ChatTemplate>& own = shared_->chat_template;
    if (own) return *own;
    throw ValueError(has_chat_template() ? shared_->template_error
                                         : "this model has no chat template; use an instruction-tuned one, or put a "
                                           "chat_template.jinja in its folder");
  }

 private:
  struct Shared {
    detail::Pipeline stages;
    std::optional<std::int64_t> end_token;
    std::optional<ChatTemplate> chat_template;
    std::string template_error;  // A template that cannot be parsed does not stop work on plain text.

    explicit Shared(const detail::TokenizerFiles& files)
        : stages({files.tokenizer, files.name}, {files.config, files.name}) {
      std::map<std::string, std::string> constants;
      for (const auto& [key, value] : files.config.items()) {
        if (key.ends_with("_token") && !detail::content_of(value).empty()) constants[key] = detail::content_of(value);
      }
      // GPT-2's configuration leaves it to its class.
      end_token = stages.find(constants.contains("eos_token") ? constants["eos_token"] : "<|endoftext|>");
      const std::string source = detail::Settings(files.config, files.name).text("chat_template");
      try {
        if (!source.empty()) chat_template.emplace(source, constants);
      } catch (const ValueError& error) {
        template_error = error.what();
      }
    }
  };

  [[nodiscard]] const detail::Pipeline& stages() const { return shared_->stages; }
  friend const detail::Pipeline& stages_of(const Tokenizer& self) { return self.stages(); }

  std::shared_ptr<const Shared> shared_;
};

/// Decodes ids one at a time. A character that spans several tokens comes whole, with the last of them.
class TextStream {
 public:
  explicit TextStream(Tokenizer tokenizer, DecodeOptions options = {})
      : tokenizer_(std::move(tokenizer)), options_(options) {}

  /// The text that this id completes.
  std::string put(std::int64_t id) {
    const detail::Pipeline& stages = stages_of(tokenizer_);
    if (options_.skip_special_tokens && stages.is_special(id)) return "";
    const std::string bytes = stages.bytes_of(id);
    const bool strips =
        !bytes.empty() && !std::exchange(options_.continues, true) && stages.detokenizer.strips_first_space;
    held_.append(bytes, strips && bytes[0] == ' ' ? 1 : 0);
    auto whole = static_cast<std::int32_t>(held_.size());
    const auto* const data = reinterpret_cast<const std::uint8_t*>(held_.data());
    U8_TRUNCATE_IF_INCOMPLETE(data, 0, whole);  // NOLINT: ICU's macro
    return release(whole);
  }

  /// What is left of a character that was never completed.
  std::string finish() { return release(held_.size()); }

 private:
  std::string release(std::size_t bytes) {
    std::string text = detail::utf8_of(detail::utf16_of(std::string_view(held_).substr(0, bytes)));
    held_.erase(0, bytes);
    return text;
  }

  Tokenizer tokenizer_;
  DecodeOptions options_;
  std::string held_;
};

inline std::string Tokenizer::decode(std::span<const std::int64_t> ids, DecodeOptions options) const {
  TextStream stream(*this, options);
  std::string text;
  for (const std::int64_t id : ids) text += stream.put(id);
  return text + stream.finish();
}

}  // namespace slimgrad::lm
