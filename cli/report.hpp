#pragma once

// The page that a run leaves. It has no script, and loads nothing.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "memory.hpp"
#include "samples.hpp"

namespace cli {

inline std::string escaped(std::string_view text) {
  std::string html = printable(text);
  for (const auto& [sign, entity] : {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})
    html = lm_detail::replaced(html, sign, entity);
  return html;
}

struct Series {
  std::string name;
  const char* colour;
  Points points;
};

/// A round distance between about five marks from 0 to `most`.
inline double tick_for(double most) {
  const double power = std::pow(10, std::floor(std::log10(most / 5)));
  return power * (most / power > 25 ? 10 : most / power > 10 ? 5 : 2);
}

inline std::string chart(const std::string& across, const std::vector<Series>& all) {
  double right = 1;
  double top = 1e-6;
  for (const Series& series : all) {
    for (const auto& [x, y] : series.points) right = std::max(right, x), top = std::max(top, y * 1.05);
  }
  const auto x_of = [&](double x) { return fixed(56 + x / right * 680, 1); };
  const auto y_of = [&](double y) { return fixed(240 - y / top * 230, 1); };
  std::string svg = "<svg viewBox='0 0 760 284' role='img'>";
  for (int i = 0; i * tick_for(top) <= top; ++i) {
    const double y = i * tick_for(top);
    svg += text_of("<path class='grid' d='M56 ", y_of(y), "H736'/><text x='48' y='", y_of(y),
                   "' dy='4' text-anchor='end'>", y, "</text>");
  }
  const double step = std::max(1.0, tick_for(right));
  for (int i = 0; i * step <= right; ++i)
    svg += text_of("<text x='", x_of(i * step), "' y='258' text-anchor='middle'>", i * step, "</text>");
  std::string legend;
  for (const Series& series : all) {
    if (series.points.empty()) continue;
    // A dot of no length shows where there is only one point.
    svg += text_of("<path class='line' stroke='", series.colour, "' d='M", x_of(series.points[0].first), " ",
                   y_of(series.points[0].second));
    for (const auto& [x, y] : series.points) svg += text_of("L", x_of(x), " ", y_of(y));
    svg += "'/>";
    legend += text_of("<span style='color:", series.colour, "'>&#9632;</span> ", series.name, " ");
  }
  return text_of("<p>", legend, "</p>", svg, "<text x='396' y='278' text-anchor='middle'>", across, "</text></svg>");
}

/// A long run's losses are averaged, down to about a thousand points.
inline std::string loss_chart(const std::vector<sg::lm::Step>& history) {
  Series training{"Training", "#2a78d6", {}};
  Series validation{"Validation", "#e0671b", {}};
  const auto run = static_cast<sg::Index>(history.size() / 1000 + 1);
  double sum = 0;
  for (const sg::lm::Step& step : history) {
    sum += step.loss / static_cast<double>(run);
    if (step.step % run == 0) training.points.emplace_back(step.step, std::exchange(sum, 0));
    if (step.validation_loss) validation.points.emplace_back(step.step, *step.validation_loss);
  }
  return chart("Step", {training, validation});
}

struct Report {
  std::vector<std::pair<std::string, std::string>> facts;
  std::vector<sg::lm::Step> history;
  Points memory;
  std::size_t budget;
  std::vector<Sample> samples;

  [[nodiscard]] std::string page() const {
    std::string html = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Fine-tuning report</title>
<style>
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; width: 100%; table-layout: fixed; margin-bottom: 1.5rem; }
th, td { border-top: 1px solid #8884; padding: .3rem .5rem .3rem 0; text-align: left; vertical-align: top; }
th { width: 7rem; } td { white-space: pre-wrap; overflow-wrap: anywhere; }
text { font-size: 13px; fill: currentColor; } .grid { stroke: #8884; }
.line { fill: none; stroke-width: 2; stroke-linejoin: round; stroke-linecap: round; }
</style></head><body><h1>Fine-tuning report</h1>
)";
    const auto table = [&](const std::vector<std::pair<std::string, std::string>>& rows) {
      html += "<table>";
      for (const auto& [name, text] : rows)
        html += text_of("<tr><th>", name, "</th><td dir='auto'>", escaped(text), "</td></tr>");
      html += "</table>\n";
    };
    table(facts);
    const Points limit = budget > 0 && !memory.empty()
                             ? Points{{0, mebibytes(budget)}, {memory.back().first, mebibytes(budget)}}
                             : Points();
    html += "<h2>Loss</h2>" + loss_chart(history) + "\n<h2>Memory, in MiB</h2>" +
            chart("Seconds", {{"In use", "#2a78d6", memory}, {"Budget", "#d03b3b", limit}});
    if (!samples.empty()) html += "\n<h2>Samples</h2>";
    for (const Sample& sample : samples) {
      std::vector<std::pair<std::string, std::string>> rows{
          {"Prompt", sample.prompt}, {"Before", sample.before}, {"After", sample.after}};
      if (!sample.wanted.empty()) rows.emplace_back("In the data", sample.wanted);
      table(rows);
    }
    return html + "</body></html>\n";
  }
};

}  // namespace cli
