#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/jinja/parse.hpp"
#include "slimgrad/lm/detail/jinja/render.hpp"

namespace slimgrad::lm {

/// One turn of a chat.
struct Message {
  std::string role;  ///< Usually "system", "user" or "assistant".
  std::string content;
};

namespace detail {

inline jinja::Value value_of(const Message& message) {
  return {{"role", "content"}, {jinja::Value(message.role), jinja::Value(message.content)}};
}

/// A parsed template, with the variables that every rendering has.
struct ParsedTemplate {
  jinja::Node whole;
  jinja::Variables variables;

  ParsedTemplate(std::string_view source, const std::map<std::string, std::string>& constants)
      : whole(jinja::parse(source)) {
    for (const auto& [name, text] : constants) variables[name] = jinja::Value(text);
    variables["tools"] = variables["documents"] = jinja::Value::none();
    variables["add_generation_prompt"] = jinja::Value(false);
  }

  [[nodiscard]] std::string render(jinja::Variables given) const {
    given.insert(variables.begin(), variables.end());
    return jinja::Renderer::render(whole, std::move(given));
  }

  [[nodiscard]] std::string render(std::vector<jinja::Value> messages, bool prompts,
                                   const jinja::Value& tools = {}) const {
    jinja::Variables given{{"messages", jinja::Value(std::move(messages))},
                           {"add_generation_prompt", jinja::Value(prompts)}};
    if (tools) given["tools"] = tools;
    return render(std::move(given));
  }
};

}  // namespace detail

/// The Jinja template that turns a conversation into the text that a model was trained on. It reaches no file, and its
/// depth, steps and output are limited. Every failure is a ValueError. Copies are cheap, and threads may share one.
class ChatTemplate {
 public:
  /// `constants` are variables such as `bos_token`.
  explicit ChatTemplate(std::string_view source, const std::map<std::string, std::string>& constants = {})
      : parsed_(std::make_shared<const detail::ParsedTemplate>(source, constants)) {}

  /// As transformers' `apply_chat_template`. The generation prompt opens the assistant's next turn.
  [[nodiscard]] std::string apply(const std::vector<Message>& messages, bool add_generation_prompt = true) const {
    std::vector<detail::jinja::Value> values;
    values.reserve(messages.size());
    for (const Message& message : messages) values.push_back(detail::value_of(message));
    return parsed_->render(std::move(values), add_generation_prompt);
  }

  /// The same with any variables, given as a JSON object: `messages`, and perhaps `tools` or `enable_thinking`.
  [[nodiscard]] std::string render(std::string_view json) const {
    const detail::jinja::Value object = detail::jinja::parse_json(json);
    detail::jinja::Variables given;
    for (std::size_t i = 0; i < object.keys().size(); ++i) given[object.keys()[i]] = object.items()[i];
    return parsed_->render(std::move(given));
  }

 private:
  friend const detail::ParsedTemplate& parsed(const ChatTemplate& self) { return *self.parsed_; }

  std::shared_ptr<const detail::ParsedTemplate> parsed_;
};

}  // namespace slimgrad::lm
