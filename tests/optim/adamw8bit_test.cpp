#include "support/support.hpp"

TEST_CASE("AdamW8bit keeps two bytes for each weight, and small tensors as AdamW does") {
  const Parameter large(Tensor::ones({4097}));
  const Parameter small(Tensor::ones({4095}));
  const Parameter plain(Tensor::ones({4095}));
  const auto step = [](const Parameter& w, auto rule) {
    sg::backward(sg::sum(sg::sin(w)), sg::save::Keep{}, sg::update::InBackward{rule});
  };
  step(large, sg::AdamW8bit{});
  CHECK(live_bytes(Category::OptimizerState) == 2 * 4097 + 2 * 17 * 4);
  for (int i = 0; i < 3; ++i) {
    step(small, sg::AdamW8bit{});
    step(plain, sg::AdamW{});
  }
  CHECK(values_of(small) == values_of(plain));
  CHECK_FAILS(ValueError, "holds the state of AdamW8bit", step(large, sg::AdamW{}));
  CHECK_FAILS(ValueError, "AdamW8bit: beta1", step(large, sg::AdamW8bit{.beta2 = 1}));
}

TEST_CASE("AdamW8bit follows AdamW when gradients in a block differ a thousandfold, and stays put where they are 0") {
  sg::seed(1);
  constexpr Index count = 4200;
  const Tensor sizes = sg::to<Device>(sg::exp(Tensor::rand({count}) * -7) * (Tensor::rand({count}) > 0.1));
  const Parameter coded(Tensor::zeros({count}));
  const Parameter exact(Tensor::zeros({count}));
  for (int step = 0; step < 60; ++step) {
    sg::backward(sg::sum((coded + exact) * sizes * (Tensor::randn({count}) + 1)), sg::save::Keep{},
                 sg::update::InBackward{sg::group(coded, sg::AdamW8bit{}), sg::group(exact, sg::AdamW{})});
  }
  const Tensor gap = sg::abs(coded - exact);
  CHECK(sg::sum(gap).item() < 0.04 * sg::sum(sg::abs(exact)).item());
  CHECK(sg::max(gap).item() < 0.4 * sg::max(sg::abs(exact)).item());
  CHECK(sg::max(gap * (sizes == 0)).item() == 0);
}

TEST_CASE_TEMPLATE("AdamW8bit takes slabs that are whole blocks, and gives the bits that whole gradients do", T, float,
                   Bf16) {
  struct Case {
    Index inputs, outputs, slab;
    bool streams;
  };
  for (const Case each : {Case{8, 610, 32, true}, {768, 6, 256, true}, {7, 610, 32, false}, {700, 6, 256, false}}) {
    const auto trained = [&](bool in_backward) {
      const Slabs slabs(each.slab);
      sg::seed(1);
      const Linear<T> layer(each.inputs, each.outputs, {.bias = false});
      const Profile profile;
      for (int step = 0; step < 3; ++step) {
        const auto loss = sg::sum(sg::sin(layer(TensorOf<T>::randn({1, each.inputs}))));
        in_backward ? sg::backward(loss, sg::save::Keep{}, sg::update::InBackward{sg::AdamW8bit{}})
                    : sg::backward(loss);
        sg::step(layer, sg::AdamW8bit{});
      }
      CHECK((profile.peak_bytes(Category::Gradient) == 0) == (in_backward && each.streams));
      return values_of(layer.weight);
    };
    CHECK(trained(true) == trained(false));
  }
}
