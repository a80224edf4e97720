#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <ostream>
#include <string>
#include <vector>

namespace bench {

struct Point {
  std::string label;
  double x;
  double y;
};

/// A line through `curve` and labelled `marks`, as SVG. Both axes start at 0.
class Chart {
 public:
  std::string title;
  std::string x_title;
  std::string y_title;
  std::vector<Point> curve;
  std::vector<Point> marks;

  void write(std::ostream& out) const {
    const Axis across = axis_for(&Point::x, 70, 690);
    const Axis up = axis_for(&Point::y, 350, 50);
    out << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 410' font-family='sans-serif' font-size='13'>\n"
        << "<rect width='720' height='410' fill='white'/>\n";
    text(out, 360, 26, "middle", "#222", title);
    text(out, 380, 396, "middle", "#222", x_title);
    out << "<text transform='translate(20 200) rotate(-90)' text-anchor='middle'>" << y_title << "</text>\n";
    for (int i = 0; i <= across.ticks; ++i) {
      out << "<path d='M" << across(i * across.step) << " 50V350' stroke='#e4e4e4'/>\n";
      text(out, across(i * across.step), 370, "middle", "#555", i * across.step);
    }
    for (int i = 0; i <= up.ticks; ++i) {
      out << "<path d='M70 " << up(i * up.step) << "H690' stroke='#e4e4e4'/>\n";
      text(out, 62, up(i * up.step) + 4, "end", "#555", i * up.step);
    }
    out << "<polyline fill='none' stroke='#1f6fb2' stroke-width='2' points='";
    for (const Point& point : curve) out << across(point.x) << ',' << up(point.y) << ' ';
    out << "'/>\n";
    for (const Point& point : curve) dot(out, across(point.x), up(point.y), 3, "#1f6fb2");
    text(out, across(curve.front().x) + 10, up(curve.front().y), "start", "#1f6fb2", curve.front().label);
    for (const Point& point : marks) {
      dot(out, across(point.x), up(point.y), 5, "#c8501e");
      // The leftmost mark is labelled on its left, to stay clear of its neighbour.
      const bool left = std::none_of(marks.begin(), marks.end(), [&](const Point& other) { return other.x < point.x; });
      text(out, across(point.x) + (left ? -9 : 9), up(point.y) + (left ? 4 : 20), left ? "end" : "start", "#c8501e",
           point.label);
    }
    out << "</svg>\n";
  }

 private:
  struct Axis {
    double step;
    int ticks;
    double from;
    double to;

    double operator()(double value) const { return std::round(from + (to - from) * value / (step * ticks)); }
  };

  [[nodiscard]] Axis axis_for(double Point::* coordinate, double from, double to) const {
    double most = 1e-9;
    for (const auto* points : {&curve, &marks}) {
      for (const Point& point : *points) most = std::max(most, point.*coordinate);
    }
    double step = std::pow(10, std::floor(std::log10(most)) - 1);
    for (const double factor : {2.0, 2.5, 2.0, 2.0}) step *= most / step > 8 ? factor : 1;
    return {step, static_cast<int>(most / step) + 1, from, to};
  }

  template <class Words>
    requires std::convertible_to<Words, std::string> || std::floating_point<Words>
  static void text(std::ostream& out, double x, double y, const char* anchor, const char* colour, const Words& words) {
    out << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "' fill='" << colour << "'>" << words
        << "</text>\n";
  }

  static void dot(std::ostream& out, double x, double y, int radius, const char* colour) {
    out << "<circle cx='" << x << "' cy='" << y << "' r='" << radius << "' fill='" << colour << "'/>\n";
  }
};

}  // namespace bench
