#include "support/support.hpp"

using sg::save::Keep;
using sg::save::Recompute;
using sg::update::InBackward;

TEST_CASE("OutOfMemory says what was asked for, what is held, and which policy would fit") {
  const ResidualNet model(32, 16, 64);
  const Tensor loss = sg::sum(model(Tensor::from(Values(4096), {256, 16})));
  const auto refusal = [&](std::size_t bytes, const auto& update) {
    const MemoryLimit limit(bytes);
    return message_of<sg::OutOfMemory>([&] { sg::backward(loss, Keep{}, update); });
  };
  const InBackward update{sg::Sgd{}};
  const std::size_t recompute = sg::plan(loss, Recompute{}, update).peak_bytes;
  check_says(refusal(recompute, update),
             {"this step needs " + std::to_string(sg::plan(loss, Keep{}, update).peak_bytes - 16384)});
  check_says(refusal(recompute, update), {"Held now: 16384 bytes, of which input 16384 bytes"});
  check_says(refusal(recompute, update),
             {"It would fit under save::Recompute, with a peak of " + std::to_string(recompute)});
  check_says(refusal(recompute - 1, update), {"It would fit under save::Budget{"});
  check_says(refusal(recompute - 1, update), {on_gpu ? "or save::Offload" : "or save::Disk"});

  const std::size_t stored = sg::plan(loss, sg::save::Disk{"."}, update).peak_bytes;
  check_says(refusal(stored, sg::update::Accumulate{}), {"With update::InBackward"});
  check_says(refusal(20'000, update), {"No policy would fit, and the lowest peak is about"});
  check_says(refusal(stored, sg::update::Accumulate{}), {"twice that for Adam"});

  const MemoryLimit limit(20'000);
  CHECK_FAILS(OutOfMemory, "from [5000] (input) needs 20000 bytes", Tensor::from(Values(5000), {5000}));
  CHECK_FAILS(OutOfMemory, "Held now", sg::backward(loss, sg::save::Budget{1}));
}

TEST_CASE("the advice holds for later steps too, which have the rule's state throughout") {
  const ResidualNet model(16, 16, 64);
  const Tensor x = Tensor::randn({256, 16});
  const InBackward update{sg::Adam{}};
  std::string message;
  {
    const MemoryLimit limit(sg::plan(sg::sum(model(x)), Keep{}, update).peak_bytes - 1);
    message = message_of<sg::OutOfMemory>([&] { sg::backward(sg::sum(model(x)), Keep{}, update); });
  }
  const Profile profile;
  for (int step = 0; step < 2; ++step) sg::backward(sg::sum(model(x)), Recompute{}, update);
  check_says(message, {"Recompute, with a peak of " + std::to_string(profile.peak_bytes())});
}

TEST_CASE("OutOfMemory holds the smallest budget, whether a Budget or the limit refused the step") {
  const ResidualNet model(32, 16, 64);
  const Tensor loss = sg::sum(model(Tensor::from(Values(4096), {256, 16})));
  const InBackward update{sg::Sgd{}};
  const auto refusal = [&](const auto& save) {
    return error_of<sg::OutOfMemory>([&] { sg::backward(loss, save, update); });
  };
  const std::size_t smallest = refusal(sg::save::Budget{1}).smallest_budget.value_or(0);
  CHECK(refusal(sg::save::Budget{smallest - 1}).smallest_budget == smallest);
  const MemoryLimit limit(smallest);
  CHECK(refusal(Keep{}).smallest_budget == smallest);
  CHECK(!refusal(Keep{}).partial);
  CHECK(!error_of<sg::OutOfMemory>([&] { Tensor::from(Values(smallest), {smallest}); }).smallest_budget);
  CHECK_NOTHROW(sg::backward(loss, sg::save::Budget{smallest}, update));
}
