// What only a GPU has, as far as a real one can show it too.

#include <thread>

#include "cuda/twice.hpp"
#include "support/support.hpp"

namespace {

template <class D>
Values trained_wide_model() {
  sg::seed(0);
  examples::Wide<float, D> model(300);
  const auto x = sg::Tensor<float, D>::randn({16, 256});
  const auto y = sg::Tensor<float, D>::rand({16, 1});
  Values seen;
  for (int step = 0; step < 3; ++step) {
    seen.push_back(sg::backward(sg::bce_with_logits(sg::dropout(model(x), 0.2), y), sg::save::Recompute{},
                                sg::update::InBackward{sg::Sgd{.lr = 0.01, .momentum = 0.9}})
                       .item());
  }
  for (const float weight : model.up.weight.to_vector()) seen.push_back(weight);
  return seen;
}

}  // namespace

TEST_CASE("one model source and one seed train alike on both devices") {
  for (const Index slab : {0, 64}) {
    const Slabs slabs(slab);
    CHECK(difference(trained_wide_model<sg::Cuda>(), trained_wide_model<sg::Cpu>(), 2e-5) == "");
  }
}

TEST_CASE("separate models train on separate threads") {
  Values results[2];
  std::thread other([&] { results[0] = trained_wide_model<sg::Cuda>(); });
  results[1] = trained_wide_model<sg::Cuda>();
  other.join();
  CHECK(results[0] == results[1]);
}

TEST_CASE("one module may span both devices") {
  struct Split {
    sg::Parameter<> near{sg::Tensor<>::zeros({})};
    Parameter far{scalar(0)};
  } model;
  const std::vector<sg::ParameterHandle> both{model.near, model.far};
  sg::backward(model.near * 3);
  sg::backward(model.far * 4);
  CHECK(sg::clip_grad_norm(both, 1) == 5);
  sg::step(both, sg::Sgd{.lr = 1});
  CHECK(model.near.item() == Approx(-0.6));
  CHECK(model.far.item() == Approx(-0.8));
  sg::copy_weights(model.far, model.near);
  CHECK(model.near.item() == model.far.item());
  CHECK_FAILS(ValueError, "is on the GPU, not the CPU", both[1].as<float, sg::Cpu>());
}

TEST_CASE("products use TF32 only on request") {
  const auto product = [] {
    const Tensor a = Tensor::full({256, 256}, 1 + 0x1p-13F);
    return sg::max(sg::matmul(a, Tensor::ones({256, 256}))).item();
  };
  CHECK(product() == 256 + 0x1p-5F);
  sg::set_tf32(true);
  const float rounded = product();
  sg::set_tf32(false);
#ifdef SLIMGRAD_SIMULATED
  CHECK(rounded == 256);
#else  // cuBLAS is allowed to round, not bound to.
  CHECK((rounded == 256 || rounded == product()));
#endif
}

TEST_CASE("a custom op launches its own kernels on the library's stream") {
  const Parameter x(vector_of({1, 2, 3}));
  CHECK(sg::backward(sg::sum(sg::custom(Twice{}, x * x))).item() == 28);
  CHECK(values_of(x.grad()) == Values{4, 8, 12});
}

TEST_CASE("a GPU that is not there, or more memory than it has, is a clear error") {
  CHECK_FAILS(DeviceError, "they go from 0 to", sg::set_gpu(sg::gpu_count()));
  CHECK_FAILS(OutOfMemory, "all of the GPU's memory", sg::sum(Tensor::ones({Index{1} << 40})).item());
  CHECK(sg::sum(Tensor::ones({5})).item() == 5);
}
