#pragma once

#include <algorithm>
#include <cmath>
#include <ostream>
#include <slimgrad/detail/profile/svg.hpp>
#include <string>
#include <vector>

namespace bench {

struct Point {
  std::string label;
  double x;
  double y;
};

/// A line through `curve` and labelled `marks`, as SVG. Linear axes start at 0.
class Chart {
 public:
  std::string title;
  std::string x_title;
  std::string y_title;
  std::vector<Point> curve;
  std::vector<Point> marks;
  bool doubles_across = false;  // Whether x is logarithmic, with a tick at each power of two.

  void write(std::ostream& out) const {
    using namespace slimgrad::detail::profile;
    constexpr const char* centred = R"(text-anchor="middle")";
    const Axis across = axis_for(&Point::x, 70, 690, doubles_across);
    const Axis up = axis_for(&Point::y, 350, 50, false);
    out << begin_svg(720, 410, title) << label(360, 26, title, centred) << label(380, 396, x_title, centred)
        << label(-200, 20, y_title, R"svg(text-anchor="middle" transform="rotate(-90)")svg");
    for (int i = 0; i <= across.ticks; ++i) {
      out << box(across(across.value(i)), 50, 1, 300, R"(fill="#e4e4e4")")
          << label(across(across.value(i)), 370, across.tick(i), centred);
    }
    for (int i = 0; i <= up.ticks; ++i) {
      out << box(70, up(up.value(i)), 620, 1, R"(fill="#e4e4e4")")
          << label(62, up(up.value(i)) + 4, up.tick(i), R"(text-anchor="end")");
    }
    std::string steps;
    for (const Point& point : curve)
      steps.append(steps.empty() ? "M" : "L")
          .append(fixed(across(point.x), 0))
          .append(" ")
          .append(fixed(up(point.y), 0));
    out << path(steps, R"(fill="none" stroke="#1f6fb2" stroke-width="2")");
    for (const Point& point : curve) out << dot(across(point.x), up(point.y), 3, R"(fill="#1f6fb2")");
    out << label(across(curve.front().x) + 10, up(curve.front().y) - 8, curve.front().label, R"(fill="#1f6fb2")");
    for (const Point& point : marks) {
      // A label goes on the left to stay clear of the edge or, for the leftmost mark, of its neighbour.
      const bool left = across(point.x) > 560 ||
                        std::none_of(marks.begin(), marks.end(), [&](const Point& other) { return other.x < point.x; });
      out << dot(across(point.x), up(point.y), 5, R"(fill="#c8501e")")
          << label(across(point.x) + (left ? -9 : 9), up(point.y) + (left ? 4 : 20), point.label,
                   left ? R"(fill="#c8501e" text-anchor="end")" : R"(fill="#c8501e")");
    }
    out << "</svg>\n";
  }

 private:
  struct Axis {
    bool doubles;
    double step;  // If it doubles, the first tick.
    int ticks;
    double from;
    double to;

    double operator()(double x) const {
      return std::round(from + (to - from) * (doubles ? std::log2(x / step) : x / step) / ticks);
    }
    [[nodiscard]] double value(int i) const { return doubles ? std::ldexp(step, i) : i * step; }
    [[nodiscard]] std::string tick(int i) const { return slimgrad::detail::join({value(i)}); }
  };

  [[nodiscard]] Axis axis_for(double Point::* coordinate, double from, double to, bool doubles) const {
    double least = HUGE_VAL;
    double most = 1e-9;
    for (const auto* points : {&curve, &marks}) {
      for (const Point& point : *points) {
        least = std::min(least, point.*coordinate);
        most = std::max(most, point.*coordinate);
      }
    }
    const double step =
        doubles ? std::exp2(std::floor(std::log2(least))) : slimgrad::detail::profile::tick_step(most, 8);
    return {doubles, step, static_cast<int>(doubles ? std::log2(most / step) : most / step) + 1, from, to};
  }
};

}  // namespace bench
