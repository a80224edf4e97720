// Inference that carries a state from one read to the next.

#include "support/support.hpp"

namespace {

Tensor frame() { return Tensor::from(Values(64, 0.1), {1, 64}); }

/// How much live bytes grow from the 10th frame to the 40th.
std::size_t growth_of(Callback<void()> step) {
  for (int i = 0; i < 10; ++i) step();
  const std::size_t early = live_bytes();
  for (int i = 0; i < 30; ++i) step();
  return live_bytes() - early;
}

}  // namespace

TEST_CASE("a state that frozen weights carry takes flat memory, and has the right value") {
  Parameter decay(scalar(0.5));
  decay.set_trainable(false);
  Tensor state = Tensor::zeros({1, 64});
  Tensor total = scalar(0);
  CHECK(growth_of([&] {
          state = sg::reshape(sg::sum(state * decay + frame(), 0), {1, 64});
          total += sg::mean(state);
          sg::compute(state, total);
        }) == 0);
  CHECK(values_of(state)[0] == Approx(0.2));
  CHECK(total.item() == Approx(0.2 * 39));

  // It is a constant for a new head, even when nothing else holds it.
  const Parameter head(scalar(2));
  const Tensor loss = sg::mean(std::exchange(state, {}) * head);
  CHECK(loss.item() == Approx(0.4));
  sg::backward(loss);
  CHECK(head.grad().item() == Approx(0.2));

  decay.set_trainable(true);
  CHECK_FAILS(StaleError, "has no recipe any more", sg::backward(total * head));
  sg::backward(sg::detach(total) * decay);
  CHECK(decay.grad().item() == Approx(0.2 * 39));
}

TEST_CASE("with a trainable weight a state keeps its recipe, unless it is detached") {
  const Parameter gain(scalar(1));
  Tensor state = Tensor::zeros({1, 64});
  const auto step = [&] { sg::compute(state = state + frame() * gain); };
  CHECK(growth_of(step) == 30 * 64 * sizeof(float));
  sg::backward(sg::mean(state));
  CHECK(gain.grad().item() == Approx(4));
  CHECK(growth_of([&] { step(), state = sg::detach(state); }) == 0);
}

TEST_CASE("freezing in the middle of a run frees its past too") {
  Parameter gain(scalar(1));
  Tensor state = Tensor::zeros({1, 64});
  const auto step = [&] { sg::compute(state = state + frame() * gain); };
  CHECK(growth_of(step) > 0);
  gain.set_trainable(false);
  CHECK(growth_of(step) == 0);
  CHECK(live_bytes() < 2 * 64 * sizeof(float));
}

TEST_CASE("a state that is replaced only after the read takes flat memory too") {
  Tensor state = Tensor::zeros({1, 64});
  CHECK(growth_of([&] {
          const Tensor next = state + frame();
          sg::compute(next);
          state = next;
        }) == 0);
}

TEST_CASE("a layer may be unfrozen after a few reads") {
  Parameter w(scalar(2));
  w.set_trainable(false);
  Tensor x = scalar(1);
  for (int i = 0; i < 7; ++i) sg::compute(x = x * w);
  w.set_trainable(true);
  sg::backward(x);
  CHECK(w.grad().item() == 7 * 64);
}
