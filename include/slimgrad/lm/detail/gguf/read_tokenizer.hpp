#pragma once

// A GGUF file has a tokenizer's vocabulary, but only a name for its other stages.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/gguf/metadata.hpp"
#include "slimgrad/lm/detail/text/tokenizer_files.hpp"
#include "slimgrad/lm/detail/text/unicode.hpp"

namespace slimgrad::lm::detail {

/// A value of `tokenizer.ggml.pre`.
struct ByteLevelStyle {
  const char* name;
  const char* pattern = nullptr;  // If null, it is ByteLevel's own.
  bool splits_digits = false;
  bool uses_nfc = false;
  bool ignores_merges = false;

  /// The stages as tokenizer.json has them.
  [[nodiscard]] Json stages() const {
    const Json bytes{
        {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", pattern == nullptr}};
    Json steps = Json::array();
    if (splits_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
    if (pattern != nullptr)
      steps.push_back(
          {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
    steps.push_back(bytes);
    return {{"normalizer", uses_nfc ? Json{{"type", "NFC"}} : Json()},
            {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", steps}}},
            {"decoder", bytes}};
  }
};

inline constexpr const char* llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

inline constexpr ByteLevelStyle byte_level_styles[] = {
    {"gpt-2"},
    {.name = "smollm", .splits_digits = true},
    {.name = "llama-bpe", .pattern = llama3_pattern, .ignores_merges = true},
    {.name = "llama3", .pattern = llama3_pattern, .ignores_merges = true},
    {.name = "dbrx", .pattern = llama3_pattern},
    {.name = "qwen2",
     .pattern =
         R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     .uses_nfc = true},
    {.name = "tekken",
     .pattern =
         R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     .ignores_merges = true}};

/// The values of `tokenizer.ggml.token_type`.
enum TokenType : std::uint8_t { NormalToken = 1, UnknownToken, ControlToken, UserToken, UnusedToken, ByteToken };

/// What GGUF calls each special token, and what tokenizer_config.json does.
inline constexpr std::pair<const char*, const char*> special_token_roles[] = {
    {"bos", "bos"}, {"eos", "eos"}, {"unknown", "unk"}, {"padding", "pad"}};

/// SentencePiece's mark for a space, U+2581.
inline constexpr const char* metaspace = "\xE2\x96\x81";

inline Json sentencepiece_stages(bool adds_space) {
  Json normalizers = Json::array({{{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", metaspace}}});
  Json decoders = Json::array({{{"type", "Replace"}, {"pattern", {{"String", metaspace}}}, {"content", " "}},
                               {{"type", "ByteFallback"}},
                               {{"type", "Fuse"}}});
  if (adds_space) {
    normalizers.insert(normalizers.begin(), Json{{"type", "Prepend"}, {"prepend", metaspace}});
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return {{"normalizer", {{"type", "Sequence"}, {"normalizers", normalizers}}},
          {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}}};
}

/// SentencePiece merges the pair whose token has the best score, so every way to make a token is a merge.
inline Json merges_by_score(const Json& vocabulary, const Json& scores) {
  std::vector<std::tuple<double, std::size_t, std::size_t, const std::string*>> found;
  for (const auto& [token, id] : vocabulary.get_ref<const Json::object_t&>()) {
    for (std::size_t cut = 1; cut < token.size() && token.size() <= 256; ++cut) {
      if (!is_continuation(token[cut]) && vocabulary.contains(token.substr(0, cut)) &&
          vocabulary.contains(token.substr(cut)))
        found.emplace_back(-scores.at(id.get<std::size_t>()).get<double>(), id.get<std::size_t>(), token.size() - cut,
                           &token);
    }
  }
  std::erase_if(found, [](const auto& merge) { return !(std::get<0>(merge) < 1e30); });
  std::ranges::sort(found);
  Json merges = Json::array();
  for (const auto& [score, id, right, token] : found)
    merges.push_back(Json::array({token->substr(0, token->size() - right), token->substr(token->size() - right)}));
  return merges;
}

inline Json start_token_processor(const std::string& token, Index id) {
  const auto special = Json{{"SpecialToken", {{"id", token}, {"type_id", 0}}}};
  const auto sequence = [](const char* name) { return Json{{"Sequence", {{"id", name}, {"type_id", 0}}}}; };
  return {{"type", "TemplateProcessing"},
          {"single", Json::array({special, sequence("A")})},
          {"pair", Json::array({special, sequence("A"), special, sequence("B")})},
          {"special_tokens", {{token, {{"id", token}, {"ids", Json::array({id})}, {"tokens", Json::array({token})}}}}}};
}

inline TokenizerFiles tokenizer_files_of(const io::Metadata& metadata, const std::string& name) try {
  const Json own = metadata_under(metadata, "tokenizer.");
  const Settings gguf(own, name);
  const std::string kind = gguf.text("ggml.model");
  if (kind != "gpt2" && kind != "llama")
    gguf.refuse(kind.empty() ? "has no tokenizer" : "has the tokenizer '" + kind + "', which is not supported");
  const auto* const style = std::ranges::find(byte_level_styles, gguf.text("ggml.pre", "gpt-2"), &ByteLevelStyle::name);
  if (kind == "gpt2" && style == std::end(byte_level_styles))
    gguf.refuse("has the pre-tokenizer '" + gguf.text("ggml.pre") + "', which is not supported");

  TokenizerFiles files{
      name,
      kind == "gpt2" ? style->stages() : sentencepiece_stages(gguf.flag("ggml.add_space_prefix", true)),
      {{"tokenizer_class", "PreTrainedTokenizerFast"}}};
  files.tokenizer["version"] = "1.0";
  Json& added = files.tokenizer["added_tokens"] = Json::array();
  Json& model = files.tokenizer["model"] = {{"type", "BPE"},
                                            {"vocab", Json::object()},
                                            {"byte_fallback", kind == "llama"},
                                            {"fuse_unk", kind == "llama"},
                                            {"ignore_merges", kind == "gpt2" && style->ignores_merges}};
  const Json& tokens = gguf.list("ggml.tokens");
  const Json& types = gguf.list("ggml.token_type");
  const bool is_phi3 = metadata_under(metadata, "general.")["architecture"] == "phi3" && kind == "llama";
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    const std::string token = tokens[id].get<std::string>();
    const int type = id < types.size() ? types[id].get<int>() : NormalToken;
    if (!is_utf8(token)) gguf.refuse(text_of("has a token that is not UTF-8, number ", id));
    model["vocab"].emplace(token, id);
    if (type == UnknownToken) model["unk_token"] = token;
    if (type < UnknownToken || type > UserToken) continue;
    // GGUF cannot say that Phi-3's tokens take the white space after them.
    const bool strips = is_phi3 && type != UnknownToken && token != "<s>" && token != "<|endoftext|>";
    added.push_back({{"id", id},
                     {"content", token},
                     {"special", type != UserToken},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", strips}});
  }
  model["merges"] =
      kind == "gpt2" ? gguf.list("ggml.merges") : merges_by_score(model["vocab"], gguf.list("ggml.scores"));
  for (const auto& [key, role] : special_token_roles) {
    const Json& id = gguf[text_of("ggml.", key, "_token_id")];
    if (id.is_number_integer() && id.get<std::size_t>() < tokens.size())
      files.config[text_of(role, "_token")] = tokens[id.get<std::size_t>()];
  }
  if (gguf.flag("ggml.add_bos_token", kind == "llama" || style->ignores_merges) && files.config.contains("bos_token"))
    files.tokenizer["post_processor"] =
        start_token_processor(files.config["bos_token"], gguf.count("ggml.bos_token_id", 0));
  if (gguf.has("chat_template")) files.config["chat_template"] = gguf.text("chat_template");
  return files;
} catch (const Json::exception& error) {
  fail<FileError>("'", name, "' has a damaged tokenizer: ", error.what());
}

}  // namespace slimgrad::lm::detail
