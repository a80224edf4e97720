#pragma once

// Finds what a record's fields mean: plain text, a conversation, or a prompt and its answer.

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/chat_template.hpp"

namespace slimgrad::lm::detail {

using jinja::Kind;
using jinja::Value;

/// A record of any layout. It has `text` or `messages`.
struct Content {
  std::string text{};
  std::vector<Value> messages{};
  Value tools{};
  bool is_pair = false;           // The messages were a prompt and its answer, which need no chat template.
  std::size_t first_counted = 0;  // Answers before this message are part of the prompt.
};

/// A record's fields, whose names are compared without letter case or space around them.
class Fields {
 public:
  explicit Fields(Value record) : record_(std::move(record)) {
    for (const std::string& key : record_.keys()) names_.push_back(plain(key));
  }

  static std::string plain(std::string_view name) { return lower_case(trimmed(name)); }

  [[nodiscard]] bool lists(const std::string& name) const { return std::ranges::count(names_, plain(name)) > 0; }

  /// Only the `wanted` ones, if any are named.
  void keep_only(const std::vector<std::string>& wanted) {
    for (std::string& name : names_) {
      if (!wanted.empty() && std::ranges::none_of(wanted, [&](const std::string& each) { return plain(each) == name; }))
        name.clear();
    }
  }

  /// Null counts as missing.
  Value operator[](std::string_view name) const {
    if (std::ranges::count(names_, name) > 1) fail<ValueError>("there are two fields named '", name, "'");
    const auto found = std::ranges::find(names_, name);
    return found == names_.end() ? Value() : record_.items()[found - names_.begin()];
  }

  [[nodiscard]] bool has(std::string_view name) const { return !(*this)[name].is_missing(); }
  [[nodiscard]] const std::vector<std::string>& given_names() const { return record_.keys(); }

  /// A number counts as it is written, as it would in a CSV file.
  [[nodiscard]] std::string text(std::string_view name) const {
    const Value value = (*this)[name];
    if (value.is_missing()) return "";
    if (!value.is(Kind::String) && !value.is_number()) fail<ValueError>("'", name, "' must be a string");
    return value.is(Kind::Float) && !value.spelling().empty() ? value.spelling() : jinja::as_text(value);
  }

 private:
  Value record_;
  std::vector<std::string> names_;
};

/// The fields that make a layout. With only an answer, that is the whole text or conversation.
struct Layout {
  std::string prompt;
  std::string answer;
};

/// Every layout that the fields fit. Any one or two fields make one if the user has `chosen` them.
inline std::vector<Layout> layouts_of(const Fields& fields, const std::vector<std::string>& chosen) {
  std::vector<Layout> found;
  for (const char* name : {"text", "messages", "conversations", "conversation"}) {
    if (fields.has(name)) found.push_back({"", name});
  }
  for (const char* prompt : {"prompt", "instruction", "question", "input"}) {
    // Beside any other prompt, `input` is Alpaca's addition to it.
    const bool is_addition = prompt == std::string_view("input") &&
                             (fields.has("prompt") || fields.has("instruction") || fields.has("question"));
    for (const char* answer : {"completion", "response", "output", "answer"}) {
      if (!is_addition && fields.has(prompt) && fields.has(answer)) found.push_back({prompt, answer});
    }
  }
  if (chosen.empty() || chosen.size() > 2) return found;
  const Layout named{chosen.size() == 2 ? Fields::plain(chosen[0]) : "", Fields::plain(chosen.back())};
  if (!fields.has(named.answer) || !(named.prompt.empty() || fields.has(named.prompt))) return {};
  return found.size() == 1 && (found[0].prompt.empty() || found[0].answer != named.answer) &&
                 found[0].answer != named.prompt
             ? found
             : std::vector{named};
}

/// A message with the keys and the roles that templates expect. ShareGPT has others.
inline Value message_of(const Value& given, std::size_t number) {
  if (!given.is(Kind::Dict)) fail<ValueError>("message ", number, " is not an object");
  const Fields fields(given);
  std::string role = Fields::plain(fields.text(fields.has("role") ? "role" : "from"));
  constexpr std::pair<std::string_view, const char*> synonyms[] = {
      {"human", "user"},    {"gpt", "assistant"},           {"chatgpt", "assistant"}, {"model", "assistant"},
      {"bot", "assistant"}, {"function_call", "assistant"}, {"observation", "tool"}};
  for (const auto& [other, usual] : synonyms) role = role == other ? usual : role;
  const std::vector<std::string> roles{"system", "user", "assistant", "tool", "developer", "ipython"};
  if (std::ranges::count(roles, role) == 0)
    fail<ValueError>("message ", number, " has the role '", role.substr(0, 40), "', which must be one of ",
                     listed(roles));
  const char* const key = fields.has("content") ? "content" : "value";
  if (!fields.has(key) && !fields.has("tool_calls"))
    fail<ValueError>("message ", number, " has no content; its fields are ", listed(given.keys()));
  std::string content;
  if (const Value parts = fields[key]; parts.is(Kind::List)) {
    for (const Value& part : parts.items()) {
      if (!part["text"].is(Kind::String)) fail<ValueError>("message ", number, " has a part that is not text");
      content += part["text"].text();
    }
  } else {
    content = fields.text(key);
  }
  std::vector<std::string> keys{"role", "content"};
  std::vector<Value> items{Value(role), Value(content)};
  for (std::size_t i = 0; i < given.keys().size(); ++i) {
    const std::string name = Fields::plain(given.keys()[i]);
    if (name == "role" || name == "from" || name == "content" || name == "value" || given.items()[i].is_missing())
      continue;
    keys.push_back(name);
    items.push_back(given.items()[i]);
  }
  return {keys, items};
}

/// A CSV file holds a list as its JSON.
inline Value as_structure(const Value& field, std::string_view name) try {
  return field.is(Kind::String) && field ? jinja::parse_json(field.text()) : field;
} catch (const ValueError& error) {
  fail<ValueError>("'", name, "' must be a list, or the JSON of one, but ", error.what());
}

inline void append_messages(const Value& list, std::string_view name, std::vector<Value>& messages) {
  if (!list.is(Kind::List)) fail<ValueError>("'", name, "' must be a list of messages");
  for (const Value& each : list.items()) messages.push_back(message_of(each, messages.size() + 1));
}

inline Content content_of(const Value& record, const std::vector<std::string>& chosen) {
  if (!record.is(Kind::Dict)) fail<ValueError>(R"(a record must be an object, such as {"text": "..."})");
  Fields fields(record);
  for (const std::string& name : chosen) {
    if (!fields.lists(name))
      fail<ValueError>("there is no field '", name, "'; the fields are ", listed(fields.given_names()));
  }
  fields.keep_only(chosen);
  const std::vector<Layout> layouts = layouts_of(fields, chosen);
  if (layouts.size() != 1) {
    fail<ValueError>("the fields are ", record ? listed(fields.given_names()) : "none",
                     layouts.empty() ? ", which fit no layout" : ", which fit more than one layout",
                     ". A record needs 'text', 'messages', 'conversations', 'prompt' and 'completion', or "
                     "'instruction' and 'output'; "
                     "the option fields names the ones to use");
  }
  const auto& [prompt, answer] = layouts[0];

  const bool is_list =
      fields[answer].is(Kind::List) || (prompt.empty() && (answer == "messages" || answer.starts_with("conversation")));
  if (prompt.empty() && !is_list) return {.text = fields.text(answer)};

  Content content{.tools = as_structure(fields["tools"], "tools")};
  std::vector<Value>& messages = content.messages;
  const auto say = [&](const char* role, const std::string& text) { messages.push_back(value_of({role, text})); };
  const std::string system = fields.text(fields.has("system") ? "system" : "system_prompt");
  if (!system.empty()) say("system", system);
  const Value history = prompt.empty() ? Value() : as_structure(fields["history"], "history");
  for (std::size_t i = 0; history && i < history.items().size(); ++i) {
    const Value& turn = history.items()[i];
    if (!turn.is(Kind::List) || turn.items().size() != 2)
      fail<ValueError>("'history' must be a list of pairs of a question and its answer");
    say("user", turn.items()[0].text());
    say("assistant", turn.items()[1].text());
  }
  if (!prompt.empty() && fields[prompt].is(Kind::List)) {
    append_messages(fields[prompt], prompt, messages);
    content.first_counted = messages.size();
  } else if (!prompt.empty()) {
    const std::string addition = prompt == "input" ? "" : fields.text(fields.has("input") ? "input" : "context");
    say("user", fields.text(prompt) + (addition.empty() ? "" : "\n\n" + addition));
    content.is_pair = !is_list;
  }
  is_list ? append_messages(as_structure(fields[answer], answer), answer, messages)
          : say("assistant", fields.text(answer));
  if (messages.size() > 1 && messages[0]["role"] == messages[1]["role"] && !system.empty())
    messages.erase(messages.begin());
  if (messages.size() > 1000) fail<ValueError>("there are ", messages.size(), " messages but the limit is 1000");
  const auto is_answer = [](const Value& message) {
    return message["role"].text() == "assistant" && (message["content"] || message["tool_calls"]);
  };
  if (std::none_of(messages.begin() + static_cast<std::ptrdiff_t>(std::min(content.first_counted, messages.size())),
                   messages.end(), is_answer))
    fail<ValueError>("there is no answer to learn from: ",
                     prompt.empty() ? "no message of the assistant has any content" : "'" + answer + "' is empty");
  return content;
}

}  // namespace slimgrad::lm::detail
