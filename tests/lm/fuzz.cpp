// The entry point for libFuzzer; scripts/fuzz.sh builds and runs it. The first byte says what the rest is.

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <slimgrad/lm/batches.hpp>
#include <slimgrad/lm/detail/model/source.hpp>

#include "../support/folder.hpp"

namespace {

namespace lm = slimgrad::lm;

void use_tokenizer(const lm::Tokenizer& tokenizer) {
  (void)tokenizer.decode(tokenizer.encode("<s> It's  12 caf\xC3\xA9s\n</s>word \xF0\x9F\x98\x80"));
}

void try_parser(char kind, const std::string& bytes) {
  static const TemporaryFolder folder;
  static const lm::Tokenizer chat(std::filesystem::path(SLIMGRAD_TESTS_DIR) / "lm/files/chat");
  const auto saved_as = [&](const char* name) {
    return std::ofstream(folder.path / name) << bytes, folder.path / name;
  };
  if (kind == 'j')
    (void)lm::ChatTemplate(bytes).render(
        R"({"messages": [{"role": "user", "content": " a\u00e9 "}], "tools": [{"a": [1, 2.5, null]}]})");
  if (kind == 'e') (void)chat.decode(chat.encode(bytes));
  if (kind == 't') use_tokenizer(lm::Tokenizer(saved_as("tokenizer.json")));
  if (kind == 'm') (void)lm::detail::Source(saved_as("config.json").parent_path());
  if (kind == 'g') use_tokenizer(lm::Tokenizer(saved_as("a.gguf"))), (void)lm::detail::Source(folder.path / "a.gguf");
  if (kind != 'd' && kind != 'c') return;
  lm::Batches batches(lm::read_dataset(saved_as(kind == 'c' ? "a.csv" : "a.txt"), chat),
                      {.context = 16, .warn = nullptr});
  while (batches.next()) {
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  if (size > 0) try_parser(static_cast<char>(data[0]), {data + 1, data + size});
  return 0;
} catch (const slimgrad::Error&) {
  return 0;
}
