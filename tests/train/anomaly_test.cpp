#include "support/support.hpp"

namespace {

struct TwoLayers {
  Linear<> up{2, 8};
  Linear<> down{8, 1};

  void fields(auto&& visit) {
    visit("up", up);
    visit("down", down);
  }
};

/// Hides addr2line for one scope. It takes a second on this large program.
struct WithoutAddr2line {
  const char* found = std::getenv("PATH");
  std::string path = found != nullptr ? found : "";
  WithoutAddr2line() { setenv("PATH", "/nowhere", 1); }
  WithoutAddr2line(const WithoutAddr2line&) = delete;
  WithoutAddr2line& operator=(const WithoutAddr2line&) = delete;
  ~WithoutAddr2line() { setenv("PATH", path.c_str(), 1); }
};

/// The suite that nvcc builds has no debugging information.
std::string at_line([[maybe_unused]] int line) {
#ifdef __NVCC__
  return "built at";
#else
  return "anomaly_test.cpp:" + std::to_string(line);
#endif
}

}  // namespace

TEST_CASE("DetectAnomaly names the op of forward that made a NaN, its layer and its line, even inside a chain" *
          doctest::skip(sanitized)) {
  const Slabs slabs(2);
  const TwoLayers model;
  const sg::DetectAnomaly detecting(model);
  const int line = __LINE__ + 1;
  const Tensor hidden = sg::log(model.up(Tensor::ones({3, 2})) - 100);
  const Tensor loss = sg::sum(model.down(hidden));
  check_says(message_of<sg::NonFiniteError>([&] { sg::backward(loss); }),
             {"nothing was changed", "The first NaN came in forward, from log(subtract(x, number)) (result [3, 8])",
              "comes after the parameter 'up.weight'", at_line(line)});
  const WithoutAddr2line quick;
  CHECK_FAILS(NonFiniteError, "from log(", loss.item());
}

TEST_CASE("DetectAnomaly names the op of backward that made an infinity, under each update policy") {
  const WithoutAddr2line quick;
  const auto check = [](const auto& update, bool partial) {
    const TwoLayers model;
    const sg::DetectAnomaly detecting(model);
    const Tensor y = model.down(model.up(Tensor::ones({3, 2})));
    const Tensor loss = sg::sum(sg::sqrt(y - sg::detach(y)));
    const auto error = error_of<sg::NonFiniteError>([&] { sg::backward(loss, sg::save::Recompute{}, update); });
    check_says(error.what(), {"came in backward, from sum of sqrt(subtract(x, x))", "'down.weight'"});
    CHECK(error.partial == partial);
  };
  check(sg::update::Accumulate{}, true);
  check(sg::update::InBackward{sg::Adam{}}, true);
  check(sg::update::InBackward{sg::Adam{}}.clip_norm(1), false);
}

TEST_CASE("DetectAnomaly finds bad data, weights and stored gradients, and follows a NaN back to an infinity") {
  const WithoutAddr2line quick;
  TwoLayers model;
  const Tensor outside = sg::sqrt(scalar(-1));
  sg::backward(sg::sum(sg::sqrt(model.down.bias - sg::detach(model.down.bias))));
  const sg::DetectAnomaly detecting(model);
  CHECK_FAILS(NonFiniteError, "needs the compiler's -g, and addr2line", sg::sum(sg::sqrt(scalar(-1))).item());
  CHECK_FAILS(NonFiniteError, "built outside the DetectAnomaly", outside.item());
  CHECK_FAILS(NonFiniteError, "'down.bias' of shape [1] had stored", sg::step(model, sg::Sgd{}));
  CHECK_FAILS(NonFiniteError, "NaN before this pass, in a Tensor of shape [3, 2], which is read by linear",
              sg::backward(sg::sum(model.up(Tensor::full({3, 2}, std::nanf(""))))));
  const Tensor large = sg::exp(Tensor::full({2}, 100));
  CHECK_FAILS(NonFiniteError, "It had read an infinity. The first infinity came in forward, from exp(x)",
              sg::softmax(large).to_vector());
  model.up.bias.assign(Tensor::full({8}, INFINITY));
  CHECK_FAILS(NonFiniteError, "infinity before this pass, in the parameter 'up.bias'",
              sg::backward(sg::sum(model.up(Tensor::ones({3, 2})))));
}

TEST_CASE("DetectAnomaly lets harmless infinities pass, does not blame them, and ends with its scope") {
  const WithoutAddr2line quick;
  const Parameter w(vector_of({1, 2}));
  {
    const sg::DetectAnomaly detecting;
    const Tensor weights = sg::softmax(sg::where(vector_of({1, 0}), w, -inf));
    CHECK(sg::backward(sg::sum(weights * w)).item() == 1);
    CHECK_FAILS(NonFiniteError, "from sum of log(subtract(", sg::backward(sg::sum(sg::log(weights - 2))));
  }
  CHECK(std::isnan(sg::log(scalar(-1)).item()));
}

TEST_CASE("DetectAnomaly does not stop at a NaN in a branch that is not taken") {
  const WithoutAddr2line quick;
  const Parameter w(vector_of({0, 1, 2, 3}));
  const sg::DetectAnomaly detecting(w);
  const Tensor unused = sg::log(w - 1);
  const Tensor cause = sg::sqrt(w - 5);
  check_says(message_of<sg::NonFiniteError>([&] { sg::backward(sg::sum(sg::where(w > 1.5, unused, 0) + cause)); }),
             {"sqrt("});
}
