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
  const auto check = [](const std::string& message, const std::string& part) {
    CHECK_MESSAGE(message.find(part) != std::string::npos, message);
  };
  const InBackward update{sg::Sgd{}};
  const std::size_t recompute = sg::plan(loss, Recompute{}, update).peak_bytes;
  check(refusal(recompute, update),
        "this step needs " + std::to_string(sg::plan(loss, Keep{}, update).peak_bytes - 16384));
  check(refusal(recompute, update), "Held now: 16384 bytes, of which input 16384 bytes");
  check(refusal(recompute, update), "It would fit under save::Recompute, with a peak of " + std::to_string(recompute));
  check(refusal(recompute - 1, update), "It would fit under save::Budget{" + std::to_string(recompute - 1) + "}");
  check(refusal(recompute - 1, update), on_gpu ? "or save::Offload" : "or save::Disk");

  const std::size_t stored = sg::plan(loss, sg::save::Disk{"."}, update).peak_bytes;
  check(refusal(stored, sg::update::Accumulate{}), "With update::InBackward");
  check(refusal(20'000, update), "No policy would fit, and the lowest peak is about " + std::to_string(stored));

  const MemoryLimit limit(20'000);
  CHECK_FAILS(OutOfMemory, "from [5000] (input) needs 20000 bytes", Tensor::from(Values(5000), {5000}));
  CHECK_FAILS(OutOfMemory, "Held now", sg::backward(loss, sg::save::Budget{1}));
}
