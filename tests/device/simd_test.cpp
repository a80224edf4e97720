#include "support/support.hpp"

TEST_CASE_TEMPLATE("lane functions agree with <cmath> over the whole range", T, float, double) {
  using V = sg::detail::cpu::Simd<T>;
  using Limits = std::numeric_limits<T>;
  std::vector<T> points{0,
                        1,
                        4,
                        88.5,
                        88.8,
                        709.5,
                        Limits::denorm_min(),
                        Limits::min(),
                        Limits::max(),
                        Limits::infinity(),
                        Limits::quiet_NaN()};
  for (int i = -3000; i < 3000; ++i) points.push_back(static_cast<T>(std::pow(1.01, i)));
  const auto check = [&](const std::string& name, auto function, double floor) {
    for (const T magnitude : points) {
      for (const T x : {magnitude, -magnitude}) {
        T lanes[V::width];
        function(V(x)).store(lanes);
        const auto expected = static_cast<T>(function(static_cast<double>(x)));
        const bool right = std::isfinite(expected)
                               ? std::abs(lanes[0] - expected) <= 6 * Limits::epsilon() * std::abs(expected) + floor
                               : difference({lanes[0]}, {expected}, 0).empty();
        if (right) continue;
        FAIL_CHECK(name, "(", x, ") is ", lanes[0], ", expected ", expected);
        return;
      }
    }
    CHECK(function(V(T{0.5})).total() == Approx(V::width * function(0.5)));
  };
  const double tiny = 2 * Limits::min();
  check("exp", [](auto x) { return exp(x); }, tiny);
  check("expm1", [](auto x) { return expm1(x); }, tiny);
  check("log", [](auto x) { return log(x); }, 0);
  check("log1p", [](auto x) { return log1p(x); }, tiny);
  check("sqrt", [](auto x) { return sqrt(x); }, 0);
  check("sin", [](auto x) { return sin(x); }, Limits::epsilon());
  check("cos", [](auto x) { return cos(x); }, Limits::epsilon());
  check("tanh", [](auto x) { return tanh(x); }, tiny);
  check("erf", [](auto x) { return erf(x); }, tiny);
}
