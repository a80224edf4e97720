#include "support/support.hpp"

TEST_CASE("schedules warm up, fall to their floor and stay there") {
  Values warmup;
  Values linear;
  Values cosine;
  for (const Index step : {0, 1, 2, 3, 4, 5, 9}) {
    warmup.push_back(sg::warmup_schedule(step, 2));
    linear.push_back(sg::linear_schedule(step, 6, {.warmup = 2}));
    cosine.push_back(sg::cosine_schedule(step, 5, {.warmup = 2, .floor = 0.2}));
  }
  CHECK(warmup == Values{0, 0.5, 1, 1, 1, 1, 1});
  CHECK(linear == Values{0, 0.5, 1, 0.75, 0.5, 0.25, 0});
  CHECK(difference(cosine, {0, 0.5, 1, 0.8, 0.4, 0.2, 0.2}, 1e-12) == "");
  CHECK(sg::cosine_schedule(0, 0) == 1);
  CHECK(sg::linear_schedule(10, 10, {.warmup = 10}) == 0);
  CHECK_FAILS(ValueError, "none may be negative", sg::linear_schedule(-1, 5));
  CHECK_FAILS(ValueError, "the floor is 2", sg::cosine_schedule(0, 5, {.floor = 2}));
}
