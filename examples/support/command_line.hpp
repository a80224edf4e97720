#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <exception>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace examples {

struct Option {
  std::string name;
  std::string value;  // The default, until the command line is read.
  std::string help;
};

/// Options given as `--name value` or `--name=value`.
class Options {
 public:
  explicit Options(std::vector<Option> known) : known_(std::move(known)) {}

  void parse(const std::vector<std::string>& words) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      const std::size_t equals = words[i].find('=');
      Option& option = known_[position(words[i].substr(0, equals))];
      if (equals == std::string::npos && i + 1 == words.size())
        throw std::invalid_argument(option.name + " needs a value");
      option.value = equals == std::string::npos ? words[++i] : words[i].substr(equals + 1);
    }
  }

  [[nodiscard]] const std::string& text(const std::string& name) const { return known_[position(name)].value; }

  template <class Number>
    requires std::integral<Number> || std::floating_point<Number>
  [[nodiscard]] Number number(const std::string& name, Number least) const {
    const std::string& word = text(name);
    Number value{};
    std::istringstream digits(word);
    if (!(digits >> std::noskipws >> value) || !digits.eof() || (std::is_unsigned_v<Number> && word[0] == '-') ||
        !(value >= least)) {
      throw std::invalid_argument(name + " is '" + word + "' but must be a " + (std::integral<Number> ? "whole " : "") +
                                  "number of at least " + std::to_string(static_cast<std::int64_t>(least)));
    }
    return value;
  }

  /// The position of the option's value among `words`.
  [[nodiscard]] std::size_t choice(const std::string& name, const std::vector<std::string>& words) const {
    const auto found = std::find(words.begin(), words.end(), text(name));
    if (found != words.end()) return found - words.begin();
    std::string message = name + " is '" + text(name) + "' but must be " + words[0];
    for (std::size_t i = 1; i < words.size(); ++i)
      message.append(i + 1 < words.size() ? ", " : " or ").append(words[i]);
    throw std::invalid_argument(message);
  }

  [[nodiscard]] bool is_on(const std::string& name) const { return choice(name, {"yes", "no"}) == 0; }

  void print_help(std::string_view summary) const {
    std::cout << summary << "\n\n";
    for (const Option& option : known_)
      std::cout << "  " << option.name << "  " << option.help
                << (option.value.empty() ? "" : " (default " + option.value + ")") << '\n';
  }

 private:
  [[nodiscard]] std::size_t position(const std::string& name) const {
    const auto found =
        std::find_if(known_.begin(), known_.end(), [&](const Option& option) { return option.name == name; });
    if (found == known_.end()) throw std::invalid_argument("there is no option '" + name + "'; --help lists them");
    return found - known_.begin();
  }

  std::vector<Option> known_;
};

/// The body of a `main`: handles --help, and turns an exception into a message and exit status 1.
template <std::invocable<const Options&> Program>
int run(int argc, char** argv, std::string_view summary, std::vector<Option> known, Program program) noexcept {
  try {
    Options options(std::move(known));
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (std::any_of(words.begin(), words.end(),
                    [](const std::string& word) { return word == "--help" || word == "-h"; })) {
      options.print_help(summary);
      return 0;
    }
    options.parse(words);
    program(options);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace examples
