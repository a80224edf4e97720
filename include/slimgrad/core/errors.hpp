#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace slimgrad {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Shapes that do not fit together, or a size that cannot exist.
struct ShapeError : Error {
  using Error::Error;
};

/// A setting, label or argument outside its range.
struct ValueError : Error {
  using Error::Error;
};

/// A recipe was run after a parameter that it reads had changed.
struct StaleError : Error {
  using Error::Error;
};

/// The loss or the gradient norm is NaN or infinite.
struct NonFiniteError : Error {
  using Error::Error;
};

struct OutOfMemory : Error {
  using Error::Error;
};

struct FileError : Error {
  using Error::Error;
};

struct DeviceError : Error {
  using Error::Error;
};

namespace detail {

template <class T>
concept Printable = requires(std::ostream& out, const T& value) { out << value; };

/// Throws an E whose message is `parts` printed in a row.
template <std::derived_from<Error> E, Printable... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw E(text.str());
}

/// Extends a message and keeps the error's type.
inline void append_to(Error& error, std::string_view note) {
  static_cast<std::runtime_error&>(error) = std::runtime_error(error.what() + std::string(note));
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
