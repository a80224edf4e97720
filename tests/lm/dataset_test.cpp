#include <array>
#include <set>

#include "lm/support.hpp"

namespace {

using Records = std::vector<std::pair<lm::Tokens, lm::Tokens>>;

const lm::Tokenizer& chat_tokenizer() {
  static const lm::Tokenizer tokenizer(lm_file("chat"));
  return tokenizer;
}

Records records_of(const lm::Dataset& data) {
  Records all;
  for (Index i = 0; i < data.size(); ++i) all.emplace_back(data[i].ids, data[i].labels);
  return all;
}

Records records_in(const std::string& name, const std::string& bytes, const lm::DatasetOptions& options = {}) {
  const LmFolder folder;
  return records_of(lm::read_dataset(folder.write(name, bytes), chat_tokenizer(), options));
}

/// The text of a record, with what counts between brackets.
std::string marked(const std::pair<lm::Tokens, lm::Tokens>& record, const lm::Tokenizer& tokenizer = chat_tokenizer()) {
  std::string text;
  for (std::size_t i = 0; i < record.first.size(); ++i) {
    const std::string token = tokenizer.decode(lm::Tokens{record.first[i]}, {false, true});
    text += record.second[i] == lm::no_label ? token : "[" + token + "]";
  }
  return lm::detail::replaced(text, "][", "");
}

std::string as_utf16(const std::string& text, bool big_endian) {
  const icu::UnicodeString units = lm::detail::utf16_of("\xEF\xBB\xBF" + text);
  std::string bytes;
  for (int i = 0; i < units.length(); ++i)
    bytes += {static_cast<char>(units[i] >> (big_endian ? 8 : 0)), static_cast<char>(units[i] >> (big_endian ? 0 : 8))};
  return bytes;
}

}  // namespace

TEST_CASE("chat records have transformers' ids, and only their answers count") {
  Records expected;
  for (const nlohmann::json reference = lm_json("chat/expected.json");
       const nlohmann::json& each : reference["records"])
    expected.emplace_back(each["ids"], each["labels"]);
  CHECK(records_of(lm::read_dataset(lm_file("chat/chats.jsonl"), chat_tokenizer())) == expected);
}

TEST_CASE("every way of saving the same data gives the same ids") {
  const std::string smile = "\xF0\x9F\x98\x80";
  const Records clean = records_in(
      "a.jsonl",
      R"({"messages": [{"role": "user", "content": "Hi, \"you\""}, {"role": "assistant", "content": "One\ntwo \ud83d\ude00"}]}
{"messages": [{"role": "user", "content": "Sum\n\n3;4"}, {"role": "assistant", "content": "7"}]})");
  REQUIRE(clean.size() == 2);
  const std::string csv = "prompt,completion\n\"Hi, \"\"you\"\"\",\"One\ntwo " + smile + "\"\n\"Sum\n\n3;4\",7\n";
  const std::vector<std::pair<std::string, std::string>> files{
      {"a.csv", csv},
      {"a.CSV", "My data;;\n;;\n\nId; Question ;ANSWER\n1;\"Hi, \"\"you\"\"\";\"One\ntwo " + smile +
                    "\"\n;;\n\n2;\"Sum\n\n3;4\";7"},
      {"a.tsv", "instruction\tinput\toutput\t\n\"Hi, \"\"you\"\"\"\t\t\"One\ntwo " + smile + "\"\t\nSum\t3;4\t7\t\n"},
      {"a.csv", "sep=,\nprompt, response\n\"Hi, \"\"you\"\"\", \"One\ntwo " + smile + "\"\n\"Sum\n\n3;4\", 7\n"},
      {"a.json", "[\n {\n  \"instruction\": \"Hi, \\\"you\\\"\", \"input\": \"\",\n  \"output\": \"One\\ntwo " + smile +
                     "\"\n },\n {\"Instruction\": \"Sum\", \"Input\": \"3;4\", \"Output\": 7}\n]\n"},
      {"a.txt",
       R"({"conversations": [{"from": "human", "value": "Hi, \"you\""}, {"from": "gpt", "value": "One\ntwo \ud83d\ude00"}], "id": 5}

{"prompt": [{"Role": "User", "content": [{"type": "text", "text": "Sum\n\n3;4"}]}], "completion": [{"role": "assistant", "content": "7"}], "text": null}
)"}};
  for (const auto& file : files) {
    INFO(file.second);
    const std::string crlf = lm::detail::replaced(file.second, "\n", "\r\n");
    for (const std::string& bytes : {file.second, "\xEF\xBB\xBF" + crlf, lm::detail::replaced(file.second, "\n", "\r"),
                                     as_utf16(crlf, false), as_utf16(file.second, true)})
      CHECK(records_in(file.first, bytes) == clean);
  }
  CHECK(records_in("a.csv", "q,a" + csv.substr(csv.find('\n')), {{"Q", "a"}}) == clean);
}

TEST_CASE("a text is its tokens between the start and the end token, in a file, a folder, a field or a column") {
  const Records plain = records_in("a.txt", "One, two\nthree");
  CHECK(marked(plain.at(0)) == "<s>[One, two\nthree</s>]");
  CHECK(records_in("a.md", as_utf16("One, two\r\nthree", false)) == plain);
  CHECK(records_in("a.jsonl", "{\"text\": \"\"}\n{\"Text\": \"One, two\\nthree\", \"id\": 1}") == plain);
  CHECK(records_in("a.csv", "text\n\"One, two\nthree\"\n") == plain);
  CHECK(records_in("a.json", R"({"story": "One, two\nthree", "text": "x"})", {{"story"}}) == plain);

  const LmFolder folder;
  folder.write("b/inner.txt", "One, two\nthree");
  folder.write("a.txt", "First");
  folder.write(".DS_Store", std::string(4, '\0'));
  folder.write("empty.txt", "\n");
  CHECK(records_of(lm::read_dataset(folder.path, chat_tokenizer())) ==
        Records{records_in("a.txt", "First").at(0), plain[0]});
}

TEST_CASE("a row is never taken for the header, nor a table or a README for text to learn") {
  CHECK(records_in("a.csv", "text\nFirst\nI like video, text, and audio\nLast").size() == 3);
  CHECK(records_in("a.csv", "text\nI like video, text, and audio\nLast").size() == 2);
  CHECK(records_in("a.csv", "question,answer\nWhich?,int; text; blob\nA table?,\"Yes\n| Input | Output |\n\"").size() ==
        2);
  const Records pair =
      records_in("a.jsonl", R"({"system_prompt": "Be brief", "question": "Price?", "response": 1.50})");
  CHECK(records_in("a.csv", "Text\n\nsystem,prompt,completion\nBe brief,Price?,1.50") == pair);
  CHECK(records_in("a.txt", as_utf16("system\tprompt\tcompletion\r\nBe brief\tPrice?\t1.50\r\n", false)) == pair);
  CHECK_FAILS(FileError, "no field 'inputs'",
              records_in("a.json", R"({"instruction": "a", "input": "b", "output": "c"})",
                         {{"instruction", "inputs", "output"}}));

  const LmFolder folder;
  folder.write("a.jsonl", R"({"text": "a"})");
  folder.write("README.md", "About the data");
  CHECK(lm::read_dataset(folder.path, chat_tokenizer()).size() == 1);
  folder.write("notes.txt", "To do");
  CHECK_FAILS(FileError, "notes.txt' is plain text", lm::read_dataset(folder.path, chat_tokenizer()));
}

TEST_CASE("a long text file is read in pieces that have the tokens of the whole" * doctest::skip(sanitized)) {
  std::string text;
  for (int i = 0; text.size() < 270'000; ++i) text += "Her name is " + std::to_string(i) + ".\n";
  const LmFolder folder;
  for (const char* kind : {"chat", "text/llama2.json"}) {
    const lm::Tokenizer tokenizer(lm_file(kind));
    const lm::Dataset data = lm::read_dataset(folder.write("long.txt", text), tokenizer);
    REQUIRE(data.size() == 2);
    lm::Tokens joined = data[0].ids;
    for (const std::int64_t id : data[1].ids) joined.push_back(id);
    if (tokenizer.end_token()) joined.pop_back();
    CHECK(joined == tokenizer.encode(text));
  }
}

TEST_CASE("answers are found in templates that rewrite earlier turns, and with no template at all") {
  const LmFolder folder("chat");
  const std::filesystem::path file = folder.write(
      "a.jsonl", R"({"messages": [{"role": "user", "content": "A"}, {"role": "assistant", "content": "x|B"},
      {"role": "user", "content": "B"}, {"role": "assistant", "content": "C", "weight": 0}, {"role": "user", "content": "D"}, {"role": "assistant", "content": "y|E"}]})");
  folder.write("chat_template.jinja",
               "{% for m in messages %}{{ m.role[0] }}\n{{ 'think ' if loop.last and m.role == 'assistant' }}"
               "{{ m.content if loop.last else m.content.split('|')[-1] }}<|end|>{% endfor %}{{ 'a\n' if "
               "add_generation_prompt }}");
  const lm::Tokenizer rewriting(folder.path);
  CHECK(marked(records_of(lm::read_dataset(file, rewriting)).at(0), rewriting) ==
        "u\nA<|end|>a\n[B<|end|>]u\nB<|end|>a\nC<|end|>u\nD<|end|>a\n[think y|E<|end|>]");

  folder.write("chat_template.jinja",
               "{% for m in messages %}{{ m.role[0] }}\n{{ m.tool_calls[0] ~ '</s>' if m.tool_calls else m.content ~ "
               "'<|end|>' }}\n"
               "{% endfor %}{{ 'a\n' if add_generation_prompt }}");
  const lm::Tokenizer calling(folder.path);
  const std::filesystem::path calls = folder.write(
      "c.jsonl", R"({"messages": [{"role": "user", "content": "A"}, {"role": "assistant", "tool_calls": ["f"]},
      {"role": "tool", "content": "7"}, {"role": "assistant", "content": "B"}]})");
  CHECK(marked(records_of(lm::read_dataset(calls, calling)).at(0), calling) ==
        "u\nA<|end|>\na\n[f</s>]\nt\n7<|end|>\na\n[B<|end|>]\n");

  std::filesystem::remove(folder.path / "chat_template.jinja");
  const lm::Tokenizer bare(folder.path);
  CHECK_FAILS(FileError, "a.jsonl:1: this model has no chat template", lm::read_dataset(file, bare));
  const Records pairs =
      records_of(lm::read_dataset(folder.write("b.csv", "prompt,completion\nQ:, yes\nWhy?,No"), bare));
  CHECK(marked(pairs.at(0), bare) == "<s>Q:[ yes</s>]");
  CHECK(marked(pairs.at(1), bare) == "<s>Why?\n[No</s>]");
}

TEST_CASE("a broken record is an error with its line, and an unclear layout names the columns") {
  const std::string good = "{\"text\": \"a\"}\n";
  const std::vector<std::array<std::string, 3>> cases{
      {"a.jsonl", good + "\n{\"text\": \"b\"\n" + good, "a.jsonl:3: the record is not closed"},
      {"a.jsonl", good + "{\"text\": \"b}\n" + good, "a.jsonl:2: a string is not closed"},
      {"a.jsonl", good + "{'text': 1}\n", "a.jsonl:2: it is not valid JSON"},
      {"a.jsonl", good + "hello\n", "a.jsonl:2: a record must be a JSON object"},
      {"a.jsonl", good + "{\"text\": \"caf\xE9\"}\n", "a.jsonl:2: this is not UTF-8"},
      {"a.json", "[" + good, "the list of records is not closed"},
      {"a.jsonl", good + R"({"q": "a", "a": "b"})", "a.jsonl:2: the fields are 'q', 'a', which fit no layout"},
      {"a.jsonl", R"({"text": "a", "prompt": "b", "completion": "c"})",
       "'text', 'prompt', 'completion', which fit more than one"},
      {"a.jsonl", R"({"text": {"a": 1}})", "'text' must be a string"},
      {"a.jsonl", R"({"messages": [{"role": "user", "content": "a"}]})", "no answer to learn from"},
      {"a.jsonl", R"({"messages": [{"role": "asistant", "content": "a"}]})", "message 1 has the role 'asistant'"},
      {"a.jsonl", R"({"messages": [{"role": "assistant", "content": "a"}, {"role": "system", "content": "a"}]})",
       "a.jsonl:1: the chat template refuses"},
      {"a.jsonl", "{\"text\": " + std::string(5000, '[') + std::string(5000, ']') + "}", "nested more than 64"},
      {"a.jsonl", "\n\n", "has no records"},
      {"a.csv", "Title\nfrage;antwort\na;b\n", "a.csv:2: the columns are 'frage', 'antwort'"},
      {"a.csv", "prompt,completion\na,b\nc,d,e\n", "a.csv:3: the row has 3 cells"},
      {"a.csv", "prompt,completion\na,b\n\"c,d\ne,f\n", "a.csv:3: the row's quotes are wrong"},
      {"a.csv", "prompt,completion\na,b\nc\n", "a.csv:3: there is no answer to learn from: 'completion' is empty"},
      {"a.csv", "text,Text\na,b\n", "two fields named 'text'"},
      {"a.parquet", std::string("PAR1\0\1", 6), "must first be exported"}};
  for (const auto& each : cases) CHECK_FAILS(FileError, each[2], records_in(each[0], each[1]));

  const LmFolder folder;
  const lm::Dataset data = lm::read_dataset(folder.write("a.jsonl", good), chat_tokenizer());
  folder.write("a.jsonl", good + good);
  CHECK_FAILS(FileError, "has changed since it was read", data[0]);
}

TEST_CASE("batches hold every token that counts once, in an order that the seed decides, and go on from any position") {
  const LmFolder folder;
  std::string lines = R"({"prompt": "a", "completion": "1 2 3 4 5 6 7 8 9"})";
  for (int i = 0; i < 9; ++i)
    lines += "\n{\"text\": \"" + std::string(1 + i * i / 2, static_cast<char>('b' + i)) + "\"}";
  const lm::Dataset data = lm::read_dataset(folder.write("a.jsonl", lines), chat_tokenizer());
  std::vector<std::string> notes;
  const auto pass = [&](std::uint64_t seed, bool restarts) {
    const lm::BatchOptions options{
        .batch = 2, .context = 16, .seed = seed, .warn = [&](const std::string& note) { notes.push_back(note); }};
    lm::Tokens targets;
    for (lm::Batches batches(data, options); const std::optional<lm::Batch> batch = batches.next();) {
      CHECK((batch->rows <= 2 && batch->length <= 16));
      for (std::size_t i = 0; i < batch->ids.size(); ++i) {
        const bool goes_on =
            i % batch->length > 0 && batch->segments[i] == batch->segments[i - 1] && batch->segments[i] > 0;
        CHECK(batch->positions[i] == (goes_on ? batch->positions[i - 1] + 1 : 0));
        if (goes_on && batch->targets[i - 1] != lm::no_label) CHECK(batch->targets[i - 1] == batch->ids[i]);
        if (batch->targets[i] != lm::no_label) targets.push_back(batch->targets[i]);
      }
      if (restarts) batches = lm::Batches(data, options, batches.position());
    }
    return targets;
  };
  std::multiset<std::int64_t> expected;
  for (Index i = 0; i < data.size(); ++i) {
    const lm::Record record = data[i];
    expected.insert(record.labels.begin(), i == 0 ? record.labels.begin() + 16 : record.labels.end());
  }
  expected.erase(lm::no_label);
  const lm::Tokens first = pass(1, false);
  CHECK(std::multiset(first.begin(), first.end()) == expected);
  REQUIRE(notes.size() == 1);
  CHECK(notes[0].find("a.jsonl:1: the record has 27 tokens but the context is 16, which cuts off 10 of the 18") !=
        std::string::npos);
  CHECK(pass(1, true) == first);
  CHECK(pass(2, false) != first);

  const auto [training, held_out] = data.split(3);
  Records both = records_of(training);
  for (const auto& record : records_of(held_out)) both.push_back(record);
  CHECK(held_out.size() == 3);
  CHECK(std::ranges::is_permutation(both, records_of(data)));
}
