#include <pthread.h>
#include <sstream>

#include "support/support.hpp"

using sg::update::InBackward;

namespace {

/// Schedules a step without running it.
template <class Save, class Update>
std::string describe(const Tensor& loss, const Save& save, Update update) {
  using namespace sg::detail;
  constexpr const char* verbs[] = {"compute", "check", "new", "zero", "seed", "diff", "free", "drop", "update"};
  std::ostringstream text;
  const PlannedStep step = planned(loss, save, update);
  for (const Instruction& instruction : step.schedules.real.instructions) {
    text << verbs[static_cast<int>(instruction.action)];
    if (instruction.vertex >= 0) text << instruction.vertex;
    if (instruction.donor >= 0) text << '<' << instruction.donor;
    text << ' ';
  }
  return text.str();
}

}  // namespace

TEST_CASE("a schedule is plain data, made without running or allocating anything") {
  const Parameter w(Tensor::ones({4, 4}));  // 0
  const Tensor x = Tensor::ones({2, 4});    // 1
  const Tensor z = sg::linear(x, w);        // 2
  const Tensor h = sg::swish(z);            // 3
  const Tensor loss = sg::sum(sg::linear(h, w));
  CHECK(describe(loss, sg::save::Keep{}, InBackward{sg::Sgd{}}) ==
        "compute2 compute3 compute4 free3 compute5 free4 check new5 zero5 seed5 new4 diff5 drop5 "
        "compute3 new0 diff4 free3 new3 diff4 drop4 new2<3 diff3 free2 diff2 drop2 update0 ");
  CHECK(live_bytes() == 0);
}

TEST_CASE("a graph of a million steps is walked and destroyed on a small stack" * doctest::skip(simulated)) {
  constexpr int steps = sanitized ? 30'000 : 1'000'000;
  const auto work = [](void*) -> void* {
    const Parameter x(scalar(1));
    for (const bool train : {false, true}) {
      Tensor y = x;
      for (int i = 0; i < steps; ++i) y = 0.5 * y + 0.5 * y;
      if (train) sg::backward(y, sg::save::Recompute{});
    }
    CHECK(x.grad().item() == 1);
    return nullptr;
  };
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 256 << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &small, work, nullptr) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&small);
  CHECK(live_bytes() == 0);
}
