#pragma once

// One HTML page that loads nothing. Its script only adds the details on hover.

#include <cstddef>
#include <span>
#include <string>

#include "slimgrad/detail/profile/picture.hpp"

namespace slimgrad::detail::profile {

inline constexpr std::string_view page_head = R"html(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Memory profile</title>
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1100px; margin: 24px auto; padding: 0 16px }
h2 { margin-top: 36px; padding-top: 12px; border-top: 1px solid #ccc; overflow-wrap: anywhere }
section { overflow-x: auto }
table { border-collapse: collapse; margin: 16px 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; padding-bottom: 4px; white-space: nowrap }
th, td { padding: 2px 18px 2px 0; white-space: nowrap }
th { color: #555; font-weight: 400; border-bottom: 1px solid #ccc }
.l { text-align: left } .r { text-align: right }
#tip { position: fixed; max-width: 420px; padding: 8px 10px; background: #fff; border: 1px solid #888; border-radius: 4px;
       pointer-events: none; font-size: 13px; overflow-wrap: anywhere }
#tip i { display: inline-block; width: 10px; height: 10px; margin-right: 6px }
</style>
<h1>Memory profile</h1>
)html";

inline constexpr std::string_view page_script = R"html(<div id="tip" hidden></div>
<script>
const { categories, profiles } = JSON.parse(document.getElementById("data").textContent);
const tip = document.getElementById("tip");
const size = bytes => bytes < 1024 ? `${bytes} B` : bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB`
                                                                   : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
function addLine(text, colour) {
  const line = tip.appendChild(document.createElement("div"));
  if (colour) line.appendChild(document.createElement("i")).style.background = colour;
  line.append(text);
}
document.querySelectorAll(".panel").forEach((panel, index) => {
  const { samples, phases, memories, end } = profiles[index];
  const plot = panel.querySelector(".plot");
  const cursor = panel.appendChild(plot.cloneNode());
  cursor.removeAttribute("class");
  for (const [name, value] of [["width", 1], ["pointer-events", "none"]]) cursor.setAttribute(name, value);
  const hide = () => { tip.hidden = true; cursor.setAttribute("fill", "none"); };
  plot.addEventListener("pointerleave", hide);
  plot.addEventListener("pointermove", event => {
    const box = plot.getBoundingClientRect();
    const pixel = panel.dataset.seconds / box.width;
    const time = (event.clientX - box.left) * pixel;
    if (time > end + pixel) return hide();
    // The highest within a pixel, so that a spike can be pointed at.
    let shown = samples[0];
    for (const sample of samples) {
      if (sample[0] > time + pixel) break;
      if (sample[0] <= time - pixel || sample[3][0] >= shown[3][0]) shown = sample;
    }
    const [, phase, change, totals, bytes] = shown;
    tip.replaceChildren();
    addLine(`${size(totals[0])} at ${(time * 1000).toPrecision(4)} ms, in ${phases[phase]}`);
    categories.forEach(([name, colour], i) => bytes[i] > 0 && addLine(`${name}: ${size(bytes[i])}`, colour));
    memories.forEach((name, i) => i > 0 && totals[i] > 0 && addLine(`in ${name} memory: ${size(totals[i])}`));
    if (change) addLine(change);
    tip.hidden = false;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8))}px`;
    cursor.setAttribute("x", time / panel.dataset.seconds * plot.width.baseVal.value);
    cursor.setAttribute("fill", "#000");
  });
});
</script>
</html>
)html";

template <class Items, std::invocable<decltype(*std::begin(std::declval<const Items&>()))> Write>
std::string json_list(const Items& items, Write write) {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() > 1 ? "," : "").append(write(item));
  return text + ']';
}

template <OnDemand = OnDemand{}>
std::string hover_json(const Recording& seen) {
  const auto number = [](std::size_t bytes) { return std::to_string(bytes); };
  const auto sample_json = [&](const Sample& sample) {
    const Held& held = sample.event.buffer;
    const std::string change =
        held.id == 0 ? ""
                     : join({sample.event.released ? "Just released: " : "Just allocated: ", size_text(held.bytes),
                             " of ", name_of(held.purpose.category), ", ", origin_text(seen, held.purpose)});
    return join({"[", fixed(sample.event.seconds, 7), ",", std::to_string(sample.event.phase), ",", json_string(change),
                 ",", json_list(sample.totals, number), ",",
                 json_list(category_order, [&](Category category) { return number(sample.live[category]); }), "]"});
  };
  return join({R"({"end":)", fixed(seen.seconds, 7), R"(,"memories":)", json_list(seen.memories, json_string),
               R"(,"phases":)", json_list(seen.phases, [](const Phase& phase) { return json_string(phase.name); }),
               R"(,"samples":)", json_list(seen.timeline, sample_json), "}"});
}

template <OnDemand = OnDemand{}>
Table comparison_table(std::span<const Recording> all) {
  Table table{"At each peak", "lr", {{"profile", "peak"}}};
  for (const Recording& seen : all) table.rows.push_back({seen.title, size_text(seen.peak.live.total)});
  for (const Category category : category_order) {
    table.alignment += 'r';
    table.rows[0].emplace_back(name_of(category));
    for (std::size_t i = 0; i < all.size(); ++i) table.rows[i + 1].push_back(size_text(all[i].peak.live[category]));
  }
  return table;
}

template <OnDemand = OnDemand{}>
std::string page_html(std::span<const Recording> all) {
  std::string html = std::string(page_head) + Picture(all).svg();
  if (all.size() > 1) html += "<section>" + comparison_table(all).html() + "</section>\n";
  for (const Recording& seen : all) {
    if (!seen.title.empty()) html += "<h2>" + markup(seen.title) + "</h2>\n";
    html += join({"<section>", category_table(seen).html(), buffer_table(seen, 20).html(), phase_table(seen).html(),
                  system_table(seen).html(), "<details><summary>Op by op</summary><pre>"});
    for (const std::string& line : op_lines(seen, 500)) html += markup(line) + '\n';
    html += "</pre></details></section>\n";
  }
  const auto category_json = [](Category category) {
    return join(
        {"[", json_string(name_of(category)), ",", json_string(Picture<>::colours[static_cast<int>(category)]), "]"});
  };
  return html +
         join({R"(<script type="application/json" id="data">{"categories":)", json_list(category_order, category_json),
               R"(,"profiles":)", json_list(all, hover_json<>), "}</script>\n", page_script});
}

}  // namespace slimgrad::detail::profile
