// The references come from generate_text.py.
#include <pthread.h>

#include "lm/support.hpp"

namespace {

template <class Numbers>
std::int64_t digest_of(const Numbers& numbers) {
  std::int64_t value = 0;
  for (const auto number : numbers)
    value = (value * 1'000'003 + static_cast<std::make_unsigned_t<decltype(number)>>(number)) % 2'147'483'647;
  return value;
}

std::string mixed_text(const nlohmann::json& expected) {
  std::string text;
  for (std::int64_t i = 0, state = 1; i < expected["pieces"].get<int>(); ++i) {
    state = state * 48'271 % 2'147'483'647;
    text += expected["fragments"][state % expected["fragments"].size()].get<std::string>();
  }
  return text;
}

}  // namespace

TEST_CASE("each kind of tokenizer gives the ids and the text that tokenizers gives") {
  const nlohmann::json expected = lm_json("text/ids.json");
  const std::string text = mixed_text(expected);
  for (const std::string kind : {"gpt2", "smollm", "llama3", "qwen", "llama2", "metaspace", "gemma"}) {
    INFO(kind);
    const lm::Tokenizer tokenizer(lm_file("text/" + kind + ".json"));
    std::vector<lm::Tokens> each;
    for (const nlohmann::json& fragment : expected["fragments"])
      each.push_back(tokenizer.encode(fragment.get<std::string>(), {false}));
    CHECK(nlohmann::json::diff(expected[kind]["each"], each).dump() == "[]");
    const lm::Tokens ids = tokenizer.encode(text);
    CHECK(ids.size() == expected[kind]["count"]);
    CHECK(digest_of(ids) == expected[kind]["ids"]);
    CHECK(digest_of(tokenizer.decode(ids)) == expected[kind]["text"]);
  }
}

TEST_CASE("a tokenizer keeps its ids through GGUF") {
  std::string text = mixed_text(lm_json("text/ids.json")).substr(0, 6000);
  text.erase(text.rfind(' '));
  // GGUF has no place for how these two match.
  for (const char* token : {"<|end|>", "word", "[tool]"}) text = lm::detail::replaced(text, token, "");
  for (const std::string kind : {"gpt2", "smollm", "llama3", "qwen", "llama2", "gemma"}) {
    INFO(kind);
    const lm::detail::TokenizerFiles files = lm::detail::read_tokenizer_files(lm_file("text/" + kind + ".json"));
    const lm::Tokenizer tokenizer(files);
    sg::io::Metadata metadata;
    lm::detail::add_tokenizer(metadata, files, stages_of(tokenizer), tokenizer.size());
    const LmFolder folder;
    sg::io::save(sg::nn::Linear<>(1, 1), folder.path / "a.gguf", {.metadata = metadata});
    CHECK(lm::Tokenizer(folder.path / "a.gguf").encode(text) == tokenizer.encode(text));
  }
}

TEST_CASE("the start token comes once, and a character that spans tokens is streamed whole") {
  const lm::Tokenizer tokenizer(lm_file("chat"));
  CHECK(tokenizer.encode("a").front() == tokenizer.find("<s>"));
  CHECK(tokenizer.encode("<s>a") == tokenizer.encode("a"));
  CHECK(tokenizer.end_token() == tokenizer.find("</s>"));
  const lm::Tokens ids = tokenizer.encode("\xE9\xBE\x8D", {false});
  REQUIRE(ids.size() == 3);
  lm::TextStream stream(tokenizer);
  CHECK(std::vector{stream.put(ids[0]), stream.put(ids[1]), stream.put(ids[2])} ==
        std::vector<std::string>{"", "", "\xE9\xBE\x8D"});
  CHECK(tokenizer.decode(lm::Tokens{ids[0], 1'000'000, -1}) == "\xEF\xBF\xBD");
  CHECK_FAILS(ValueError, "not UTF-8", tokenizer.encode("caf\xE9"));
  CHECK_FAILS(ValueError, "the limit is", tokenizer.encode(std::string(lm::Tokenizer::most_bytes + 1, 'a')));
}

TEST_CASE("a word of 100,000 letters needs no more than a small stack") {
  const auto work = [](void*) -> void* {
    for (const char* kind : {"text/llama3.json", "text/llama2.json"}) {
      const lm::Tokenizer tokenizer(lm_file(kind));
      const std::string word(sanitized ? 10'000 : 100'000, 'a');
      CHECK(tokenizer.decode(tokenizer.encode(word)) == word);
    }
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, work, nullptr) == 0);
  pthread_join(thread, nullptr);
}

TEST_CASE("a tokenizer's unknown components are refused by name, and its pattern cannot run for ever") {
  const auto patched = [](const std::string& changes) {
    const LmFolder folder("chat");
    folder.patch("tokenizer.json", changes);
    return lm::Tokenizer(folder.path);
  };
  CHECK_FAILS(FileError, "model \"Unigram\"", patched(R"({"model": {"type": "Unigram"}})"));
  CHECK_FAILS(FileError, "normalizer \"Precompiled\"",
              patched(R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}})"));
  CHECK_FAILS(FileError, "pre_tokenizer \"Whitespace\"", patched(R"({"pre_tokenizer": {"type": "Whitespace"}})"));
  CHECK_FAILS(FileError, "decoder \"WordPiece\"", patched(R"({"decoder": {"type": "WordPiece"}})"));
  CHECK_FAILS(FileError, "but not its tokens", patched(R"({"model": {"merges": ["no such"]}})"));
  CHECK_FAILS(FileError, "ids go from 0", patched(R"({"model": {"vocab": {"a": 4000000000}}})"));
  CHECK_FAILS(ValueError, "TIME_OUT",
              patched(R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a+)+b"}}})")
                  .encode(std::string(64, 'a')));
}
