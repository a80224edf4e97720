#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <locale>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "slimgrad/detail/core/attributes.hpp"

namespace slimgrad {

/// The base of every error that the library throws.
struct SLIMGRAD_VISIBLE Error : std::runtime_error {
  using std::runtime_error::runtime_error;

  /// Whether the step, load or transfer that failed had changed some of the model. If not, the model is as it was.
  bool partial = false;
};

/// Shapes that do not fit together, or a size that cannot exist.
struct SLIMGRAD_VISIBLE ShapeError : Error {
  using Error::Error;
};

/// A setting, label or argument outside its range.
struct SLIMGRAD_VISIBLE ValueError : Error {
  using Error::Error;
};

/// A recipe was run after a parameter that it reads had changed.
struct SLIMGRAD_VISIBLE StaleError : Error {
  using Error::Error;
};

/// The loss, a gradient or the gradient norm is NaN or infinite.
struct SLIMGRAD_VISIBLE NonFiniteError : Error {
  using Error::Error;

  /// The field path of the parameter whose gradient it was. It is empty for a loss, and if the path is not known.
  std::string parameter;
};

/// A limit, a budget or the system has too little memory for what was asked.
struct SLIMGRAD_VISIBLE OutOfMemory : Error {
  using Error::Error;

  /// From `backward` or `plan`: the fewest bytes for which `save::Budget` could place the step that was refused. If the
  /// memory limit refused it, this counts the optimizer state as later steps hold it, and other processes lack it.
  std::optional<std::size_t> smallest_budget;
};

/// A file cannot be read or written, or does not hold what it should.
struct SLIMGRAD_VISIBLE FileError : Error {
  using Error::Error;
};

/// A GPU, another rank or the link to it has failed.
struct SLIMGRAD_VISIBLE DeviceError : Error {
  using Error::Error;
};

namespace detail {

template <class T>
concept Printable = requires(std::ostream& out, const T& value) { out << value; };

/// One part of a message: a type-erased reference to anything printable, so that the formatting code is compiled once.
class Part {
 public:
  Part(const char* text)
      : value_(text), print_([](std::ostream& out, const void* self) { out << static_cast<const char*>(self); }) {}

  template <Printable T>
    requires(!std::is_array_v<T>)
  Part(const T& value)
      : value_(static_cast<const void*>(&value)),
        print_([](std::ostream& out, const void* self) { out << *static_cast<const T*>(self); }) {}

  void print(std::ostream& out) const { print_(out, value_); }

 private:
  const void* value_;
  void (*print_)(std::ostream& out, const void* value);
};

[[gnu::cold, gnu::noinline]] inline std::string join(std::initializer_list<Part> parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());  // Names of tensors are made here too.
  for (const Part& part : parts) part.print(text);
  return text.str();
}

template <std::derived_from<Error> E>
[[noreturn, gnu::cold, gnu::noinline]] void throw_joined(std::initializer_list<Part> parts) {
  throw E(join(parts));
}

/// Throws an E whose message is `parts` printed in a row.
template <std::derived_from<Error> E, Printable... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw_joined<E>({parts...});
}

/// Extends a message and keeps the error's type.
inline void append_to(Error& error, std::string_view note) {
  static_cast<std::runtime_error&>(error) = std::runtime_error(error.what() + std::string(note));
}

/// Records that the model had begun to change, and says how in the message.
inline void mark_partial(Error& error, std::string_view note) {
  if (!std::exchange(error.partial, true)) append_to(error, note);
}

inline void require_non_negative(std::string_view who, std::string_view setting, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail<ValueError>(who, ": ", setting, " is ", value, " but must be finite and at least 0");
  }
}

inline void require_fraction(std::string_view who, std::string_view setting, double value) {
  if (std::isnan(value) || value < 0 || value > 1) {
    fail<ValueError>(who, ": ", setting, " is ", value, " but must be from 0 to 1");
  }
}

/// Prints as `3145728 bytes (3 MiB)`.
struct Bytes {
  std::size_t count;

  friend std::ostream& operator<<(std::ostream& out, Bytes bytes) {
    constexpr std::size_t mebibyte = std::size_t{1} << 20;
    out << bytes.count << " bytes";
    return bytes.count < mebibyte ? out : out << " (" << (bytes.count + mebibyte / 2) / mebibyte << " MiB)";
  }
};

}  // namespace detail
}  // namespace slimgrad
