#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "slimgrad/detail/profile/svg.hpp"
#include "slimgrad/detail/profile/views.hpp"

namespace slimgrad::detail::profile {

/// Stacked timelines side by side, on one scale of time and one of bytes.
template <OnDemand = OnDemand{}>
class Picture {
 public:
  explicit Picture(std::span<const Recording> all)
      : all_(all),
        columns_(all.size() <= 4 ? all.size() : 3),
        width_((total_width - left) / static_cast<double>(columns_) - gap) {
    double highest = 1;
    for (const Recording& seen : all) {
      seconds_ = std::max(seconds_, seen.seconds);
      highest = std::max(
          highest, static_cast<double>(*std::max_element(seen.highest_totals.begin(), seen.highest_totals.end())));
    }
    while (highest / byte_step_ > 5) byte_step_ *= 2;
    bytes_ = highest * 1.12;
    time_step_ = tick_step(seconds_, width_ / 55);
  }

  /// The page's script finds each panel's scale in its attributes.
  [[nodiscard]] std::string svg() const {
    const int height = top + row_height * static_cast<int>((all_.size() - 1) / columns_ + 1);
    std::string text = begin_svg(total_width, height, "Live bytes over time, by category") + legend();
    for (std::size_t i = 0; i < all_.size(); ++i) {
      const auto row = static_cast<int>(i / columns_);
      text += join({R"(<g class="panel" data-seconds=")", fixed(seconds_, 9), R"(" transform="translate()",
                    fixed(left + static_cast<double>(i % columns_) * (width_ + gap), 1), " ",
                    std::to_string(top + row * row_height + 44), ")\">\n", panel(all_[i], i), "</g>\n"});
    }
    return text + "</svg>\n";
  }

  /// Okabe and Ito's colours, which stay apart for colour-blind readers, in the order of Category.
  static constexpr const char* colours[] = {"#0072b2", "#d55e00", "#56b4e9", "#009e73",
                                            "#999999", "#f0e442", "#cc79a7"};

 private:
  static constexpr int total_width = 1100;
  static constexpr int left = 70;
  static constexpr int gap = 20;
  static constexpr int top = 50;
  static constexpr int plot_height = 260;
  static constexpr int row_height = plot_height + 90;

  [[nodiscard]] double x(double seconds) const { return seconds / seconds_ * width_; }
  [[nodiscard]] double y(double bytes) const { return plot_height * (1 - bytes / bytes_); }

  /// Truncates a name to fit, by a rough width of characters.
  static std::string fitted(std::string_view name, double room) {
    std::string text = readable(name);
    const auto most = static_cast<std::size_t>(room / 7.5);
    if (character_count(text) <= most) return text;
    while (character_count(text) > most) text.pop_back();
    while (!text.empty() && (text.back() & 0xC0) == 0x80) text.pop_back();
    if (!text.empty()) text.pop_back();
    return text + "\xE2\x80\xA6";
  }

  static const char* phase_colour(std::string_view name) {
    return name.ends_with("forward") ? "#c3d3e4" : name.ends_with(backward_stage) ? "#44546a" : "#e3d9c6";
  }

  [[nodiscard]] std::string legend() const {
    std::string text;
    double at = left;
    const auto add = [&](double row, std::string_view name, std::string_view colour) {
      text += box(at, row - 10, 18, 11, join({"fill=\"", colour, "\""}));
      text += label(at + 24, row, name);
      at += 40 + 6.5 * static_cast<double>(name.size());
    };
    for (const Category category : category_order) add(20, name_of(category), colours[static_cast<int>(category)]);
    at = left;
    for (const char* phase : {"forward", "backward", "other phases"}) add(40, phase, phase_colour(phase));
    std::vector<std::string_view> listed;
    for (const Recording& seen : all_) {
      for (std::size_t i = 1; i < seen.memories.size(); ++i) {
        if (seen.highest_totals[i] == 0 || std::count(listed.begin(), listed.end(), seen.memories[i]) > 0) continue;
        text += line(join({"M", fixed(at, 1), " 36h20"}), seen.memories[i]);
        add(40, join({"in ", listed.emplace_back(seen.memories[i]), " memory"}), "none");
      }
    }
    return text;
  }

  static std::string line(const std::string& steps, std::string_view memory) {
    const char* dashes = memory == "disk" ? "6 3" : memory == "pinned" ? "2 2" : "8 3 2 3";
    return path(steps, join({R"(fill="none" stroke="#000" stroke-width="1.3" stroke-dasharray=")", dashes, "\""}));
  }

  /// The SVG path of a staircase line, without the samples that leave its height unchanged.
  template <std::invocable<const Sample&> Height>
  [[nodiscard]] std::string outline(const Recording& seen, Height height) const {
    std::string level = fixed(y(0), 1);
    std::string steps = "M0 " + level;
    for (const Sample& sample : seen.timeline) {
      std::string next = fixed(y(static_cast<double>(height(sample))), 1);
      if (next == level) continue;
      level = std::move(next);
      steps.append("H").append(fixed(x(sample.event.seconds), 2)).append("V").append(level);
    }
    return steps.append("H").append(fixed(x(seen.seconds), 2));
  }

  [[nodiscard]] std::string areas(const Recording& seen) const {
    std::string text;
    for (int count = category_count; count > 0; --count) {
      const Category category = category_order[count - 1];
      if (seen.highest[category] == 0) continue;
      const auto stacked = [count](const Sample& sample) {
        std::size_t sum = 0;
        for (int i = 0; i < count; ++i) sum += sample.live[category_order[i]];
        return sum;
      };
      text += path(join({outline(seen, stacked), "V", fixed(y(0), 1), "Z"}),
                   join({"fill=\"", colours[static_cast<int>(category)], "\""}));
    }
    for (std::size_t i = 1; i < seen.memories.size(); ++i) {
      if (seen.highest_totals[i] == 0) continue;
      text += line(outline(seen, [i](const Sample& sample) { return sample.totals[i]; }), seen.memories[i]);
    }
    return text;
  }

  [[nodiscard]] std::string phases(const Recording& seen) const {
    // This thin bar shows where phases are too short to draw, or no longer on record.
    std::string text = box(0, plot_height + 9, x(seen.seconds), 2, R"(fill="#999")");
    for_each_visit(seen, [&](const std::string& name, double start, double end) {
      const double room = x(end) - x(start);
      if (room < 0.5) return;
      text += box(x(start), plot_height + 3, room, 14,
                  join({"fill=\"", phase_colour(name), R"(" stroke="#fff" stroke-width=".3")"}));
      if (room < 60) return;
      text += label(x(start) + 3, plot_height + 14, fitted(name, room),
                    name.ends_with(backward_stage) ? R"(font-size="10" fill="#fff")" : R"(font-size="10")");
    });
    return text;
  }

  [[nodiscard]] std::string axes(bool labelled) const {
    std::string text;
    for (int i = 0; i * byte_step_ <= bytes_; ++i) {
      text += box(0, y(i * byte_step_), width_, 0.6, R"(fill="#ccc")");
      std::string size = size_text(static_cast<std::size_t>(i * byte_step_));
      if (const std::size_t zeros = size.find(".0 "); zeros != std::string::npos) size.erase(zeros, 2);
      if (labelled) text += label(-6, y(i * byte_step_) + 4, size, R"(text-anchor="end")");
    }
    const double scale = time_step_ >= 0.1 ? 1 : time_step_ >= 1e-4 ? 1e3 : 1e6;
    for (int i = 0; x(i * time_step_) < width_ - 10; ++i) {
      const std::string time =
          fixed(i * time_step_ * scale, time_step_ * scale < 0.99 ? 1 : 0) + (scale == 1     ? " s"
                                                                              : scale == 1e3 ? " ms"
                                                                                             : " us");
      text += label(x(i * time_step_), plot_height + 32, i == 0 ? "0" : time, R"(text-anchor="middle" font-size="11")");
    }
    return text;
  }

  [[nodiscard]] std::string panel(const Recording& seen, std::size_t index) const {
    const double peak_x = x(seen.peak.event.seconds);
    const double peak_y = y(static_cast<double>(seen.peak.live.total));
    const bool leftwards = peak_x > width_ - 110;
    return join({label(0, -12, fitted(seen.title, width_), R"(font-size="13" font-weight="bold")"),
                 axes(index % columns_ == 0), areas(seen), phases(seen), dot(peak_x, peak_y, 3.5, R"(class="peak")"),
                 label(peak_x + (leftwards ? -5 : 5), peak_y - 7, "peak " + size_text(seen.peak.live.total),
                       leftwards ? R"(text-anchor="end")" : ""),
                 box(0, 0, width_, plot_height + 17, R"(class="plot" fill="none" pointer-events="all")")});
  }

  std::span<const Recording> all_;
  std::size_t columns_;
  double width_;
  double seconds_ = 1e-6;
  double time_step_ = 1;
  double bytes_ = 1;
  double byte_step_ = 1;
};

}  // namespace slimgrad::detail::profile
