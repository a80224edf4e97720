#pragma once

// The values of a template, which behave as Python's do. All but a namespace are immutable, so copies share them.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slimgrad/lm/detail/errors.hpp"

namespace slimgrad::lm::detail::jinja {

// A template comes with a model from anywhere, so all that it can do is bounded.
inline constexpr std::size_t most_source_bytes = 1 << 20;
inline constexpr std::size_t most_bytes = 32 << 20;  // Of the output, and of any value.
inline constexpr int most_depth = 64;                // Of values, and of brackets and blocks.
inline constexpr int most_height = 160;              // Of the operations and macros in progress.
inline constexpr std::size_t most_steps = 4'000'000;

/// An error in a template or its input. Whoever catches it adds the place.
struct TemplateError : ValueError {
  using ValueError::ValueError;
};

struct Node;

enum class Kind : std::uint8_t { Undefined, None, Boolean, Integer, Float, String, List, Dict, Namespace, Macro };

class Value {
 public:
  Value() = default;
  explicit Value(bool truth) : kind_(Kind::Boolean), integer_(truth ? 1 : 0) {}
  explicit Value(std::int64_t integer) : kind_(Kind::Integer), integer_(integer) {}
  explicit Value(double real) : kind_(Kind::Float), real_(real) {}
  explicit Value(const char* text) = delete;
  explicit Value(std::string_view text) : Value(std::string(text)) {}
  explicit Value(std::string text) : Value(Kind::String, {.text = std::move(text)}) {}
  explicit Value(std::vector<Value> items) : Value(Kind::List, {.items = std::move(items)}) {}
  explicit Value(const Node& macro) : Value(Kind::Macro, {.macro = &macro}) {}

  /// A dict, whose keys are strings.
  Value(std::vector<std::string> keys, std::vector<Value> items, Kind kind = Kind::Dict)
      : Value(kind, {.keys = std::move(keys), .items = std::move(items)}) {}

  /// A float from a file, which remembers how it was written.
  static Value spelt(double real, std::string text) {
    Value value(Kind::Float, {.text = std::move(text)});
    value.real_ = real;
    return value;
  }

  [[nodiscard]] std::string spelling() const { return body_ ? body_->text : ""; }

  static Value none() {
    Value value;
    value.kind_ = Kind::None;
    return value;
  }

  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_whole() const { return is(Kind::Boolean) || is(Kind::Integer); }
  [[nodiscard]] bool is_number() const { return is_whole() || is(Kind::Float); }
  [[nodiscard]] bool is_missing() const { return kind_ <= Kind::None; }

  [[nodiscard]] std::int64_t integer() const { return require(is_whole(), "a whole number"), integer_; }
  [[nodiscard]] double real() const {
    return is(Kind::Float) ? real_ : (require(is_whole(), "a number"), static_cast<double>(integer_));
  }
  [[nodiscard]] const std::string& text() const { return require(is(Kind::String), "a string"), body_->text; }
  [[nodiscard]] const Node& macro() const { return require(is(Kind::Macro), "a macro"), *body_->macro; }
  [[nodiscard]] const std::vector<std::string>& keys() const { return require(is(Kind::Dict), "a dict"), body_->keys; }
  /// A list's items, or a dict's values.
  [[nodiscard]] const std::vector<Value>& items() const {
    return require(is(Kind::List) || is(Kind::Dict), "a list"), body_->items;
  }

  /// About the bytes that it would take if it shared nothing.
  [[nodiscard]] std::size_t weight() const { return body_ ? body_->weight : sizeof(Value); }
  /// The same without what its items hold.
  [[nodiscard]] std::size_t own_weight() const {
    return body_ ? body_->text.size() + body_->items.size() * sizeof(Value) : 0;
  }

  explicit operator bool() const {
    if (is_number()) return real() != 0;
    return kind_ >= Kind::Namespace || own_weight() > 0;
  }

  /// The last entry of a dict or namespace with that key, or an undefined value.
  [[nodiscard]] Value operator[](std::string_view key) const {
    for (std::size_t i = body_ ? body_->keys.size() : 0; i-- > 0;) {
      if (body_->keys[i] == key) return body_->items[i];
    }
    return {};
  }

  void set(const std::string& key, const Value& item) const {
    require(is(Kind::Namespace), "a namespace");
    refuse_namespace(item);
    const auto place = static_cast<std::size_t>(std::ranges::find(body_->keys, key) - body_->keys.begin());
    if (place == body_->keys.size()) body_->keys.push_back(key);
    body_->items.resize(body_->keys.size());
    body_->items[place] = item;
  }

  friend bool operator==(const Value& a, const Value& b) {
    if (a.is_number() && b.is_number())
      return a.is_whole() && b.is_whole() ? a.integer_ == b.integer_ : a.real() == b.real();
    if (a.kind_ != b.kind_ || a.body_ == b.body_ || a.kind_ >= Kind::Namespace)
      return a.kind_ == b.kind_ && a.body_ == b.body_;
    if (!a.is(Kind::Dict) || a.keys() == b.keys())
      return a.body_->text == b.body_->text && a.body_->items == b.body_->items;
    return a.weight() == b.weight() && a.sorted_entries() == b.sorted_entries();
  }

  [[nodiscard]] std::vector<std::pair<std::string, Value>> sorted_entries() const {
    std::vector<std::pair<std::string, Value>> entries;
    entries.reserve(keys().size());
    for (std::size_t i = 0; i < keys().size(); ++i) entries.emplace_back(keys()[i], items()[i]);
    std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    return entries;
  }

  void require(bool holds, const char* wanted) const {
    constexpr const char* names[] = {"an undefined value", "none",   "a boolean", "a whole number", "a float",
                                     "a string",           "a list", "a dict",    "a namespace",    "a macro"};
    if (!holds) fail<TemplateError>(wanted, " is needed, not ", names[static_cast<int>(kind_)]);
  }

 private:
  struct Body {
    std::string text{};
    std::vector<std::string> keys{};
    std::vector<Value> items{};
    const Node* macro = nullptr;
    std::size_t weight = 0;
    int depth = 0;
  };

  Value(Kind kind, Body body) : kind_(kind) {
    body.weight = sizeof(Value) + body.text.size();
    for (const std::string& key : body.keys) body.weight += key.size();
    for (const Value& item : body.items) {
      refuse_namespace(item);
      body.weight += item.weight();
      body.depth = std::max(body.depth, item.body_ ? item.body_->depth + 1 : 1);
    }
    if (body.weight > most_bytes) fail<TemplateError>("a value is larger than the limit of ", most_bytes, " bytes");
    if (body.depth > most_depth) fail<TemplateError>("a value is nested more than ", most_depth, " deep");
    body_ = std::make_shared<Body>(std::move(body));
  }

  /// This rules out cycles.
  static void refuse_namespace(const Value& item) {
    if (item.is(Kind::Namespace)) fail<TemplateError>("a namespace cannot be part of another value");
  }

  Kind kind_ = Kind::Undefined;
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<Body> body_;
};

/// Counts a rendering's work: a step for each operation, and one for each 32 bytes that it reads or makes.
class StepCounter {
 public:
  void charge(std::size_t bytes) {
    steps_ += 1 + bytes / 32;
    if (steps_ > most_steps) fail<TemplateError>("it takes more than the limit of ", most_steps, " steps");
  }

 private:
  std::size_t steps_ = 0;
};

}  // namespace slimgrad::lm::detail::jinja
