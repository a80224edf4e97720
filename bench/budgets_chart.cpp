// Draws the result of budgets.py. Each line of the input is "curve" or "mark", MiB, seconds and a label.

#include <iostream>
#include <string>

#include "chart.hpp"

int main() {
  bench::Chart chart{
      "A LoRA step on 512 tokens", "Peak memory of the whole process (MiB)", "Step time (s)", {}, {}, true};
  std::string kind;
  for (bench::Point point{}; std::getline(std::cin >> kind >> point.x >> point.y >> std::ws, point.label);)
    (kind == "curve" ? chart.curve : chart.marks).push_back(point);
  if (chart.curve.empty()) {
    std::cerr << "The input has no point of the curve.\n";
    return 1;
  }
  chart.write(std::cout);
}
