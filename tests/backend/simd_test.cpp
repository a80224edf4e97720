#include "backend/lane_functions.hpp"
#include "support/support.hpp"

TEST_CASE_TEMPLATE("lane functions agree with <cmath> over the whole range", T, float, double) {
  const LaneFunctions<T>& simd = lane_functions<T>();
  if (SLIMGRAD_DISPATCHES != 0)
    CHECK(simd.isa >= std::min({sg::detail::isa_limit(), sg::detail::processor_isa(), sg::detail::Isa::Avx512}));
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
  const auto check = [&](const std::string& name, LaneFunction which, double (*function)(double), double floor) {
    for (const T magnitude : points) {
#ifdef _WIN32  // There <cmath> is the one that is wrong.
      if ((which == LaneFunction::Sin || which == LaneFunction::Cos) && magnitude == Limits::max()) continue;
#endif
      for (const T x : {magnitude, -magnitude}) {
        const T actual = simd.first_lane(which, x);
        const auto expected = static_cast<T>(function(static_cast<double>(x)));
        const bool right = std::isfinite(expected)
                               ? std::abs(actual - expected) <= 6 * Limits::epsilon() * std::abs(expected) + floor
                               : difference({actual}, {expected}, 0).empty();
        if (right) continue;
        FAIL_CHECK(name, "(", x, ") is ", actual, ", expected ", expected);
        return;
      }
    }
    CHECK(simd.sum_of_lanes(which, 0.5) == Approx(simd.width * function(0.5)));
  };
  const double tiny = 2 * Limits::min();
  check("exp", LaneFunction::Exp, std::exp, tiny);
  check("expm1", LaneFunction::Expm1, std::expm1, tiny);
  check("log", LaneFunction::Log, std::log, 0);
  check("log1p", LaneFunction::Log1p, std::log1p, tiny);
  check("sqrt", LaneFunction::Sqrt, std::sqrt, 0);
  check("sin", LaneFunction::Sin, std::sin, Limits::epsilon());
  check("cos", LaneFunction::Cos, std::cos, Limits::epsilon());
  check("tanh", LaneFunction::Tanh, std::tanh, tiny);
  check("erf", LaneFunction::Erf, std::erf, tiny);
}
