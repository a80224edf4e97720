#pragma once

// The elements of a chart in SVG, for the profile's picture and for the benchmarks.

#include <cmath>
#include <string>
#include <string_view>

#include "slimgrad/detail/core/errors.hpp"
#include "slimgrad/detail/profile/text.hpp"

namespace slimgrad::detail::profile {

/// The opening tag, and a white background.
inline std::string begin_svg(int width, int height, std::string_view description) {
  return join({R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 )", std::to_string(width), " ",
               std::to_string(height), R"(" role="img" aria-label=")", markup(description),
               R"(" font-family="sans-serif" )",
               R"(font-size="12" fill="#222"><rect width="100%" height="100%" fill="#fff"/>)", "\n"});
}

inline std::string label(double at_x, double at_y, std::string_view text, std::string_view attributes = "") {
  return join(
      {"<text x=\"", fixed(at_x, 1), "\" y=\"", fixed(at_y, 1), "\" ", attributes, ">", markup(text), "</text>\n"});
}

inline std::string box(double at_x, double at_y, double width, double height, std::string_view attributes) {
  return join({"<rect x=\"", fixed(at_x, 1), "\" y=\"", fixed(at_y, 1), "\" width=\"", fixed(width, 1), "\" height=\"",
               fixed(height, 1), "\" ", attributes, "/>\n"});
}

inline std::string dot(double at_x, double at_y, double radius, std::string_view attributes) {
  return join({"<circle ", attributes, " r=\"", fixed(radius, 1), "\" cx=\"", fixed(at_x, 1), "\" cy=\"",
               fixed(at_y, 1), "\"/>\n"});
}

inline std::string path(std::string_view steps, std::string_view attributes) {
  return join({"<path d=\"", steps, "\" ", attributes, "/>\n"});
}

/// The smallest of 1, 2 or 5 times a power of ten that cuts `range` into at most `most` intervals.
inline double tick_step(double range, double most) {
  const double decade = std::pow(10, std::floor(std::log10(range / most)));
  for (const double factor : {1, 2, 5}) {
    if (range / (factor * decade) <= most) return factor * decade;
  }
  return 10 * decade;
}

}  // namespace slimgrad::detail::profile
