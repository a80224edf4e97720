#include "support/reference.hpp"

TEST_CASE("maths functions agree with PyTorch and finite differences") {
  check_op("exp", GIVES(sg::exp(in[0])));
  check_op("log", GIVES(sg::log(in[0])));
  check_op("log1p", GIVES(sg::log1p(in[0])));
  check_op("sqrt", GIVES(sg::sqrt(in[0])));
  check_op("rsqrt", GIVES(sg::rsqrt(in[0])));
  check_op("abs", GIVES(sg::abs(in[0])));
  check_op("sin", GIVES(sg::sin(in[0])));
  check_op("cos", GIVES(sg::cos(in[0])));
  check_op("tanh", GIVES(sg::tanh(in[0])));
  check_op("erf", GIVES(sg::erf(in[0])));
  check_op("pow", GIVES(sg::pow(in[0], in[1])));
  check_op("pow_fixed", GIVES(sg::pow(in[0], 3) + sg::pow(in[0], -2) + sg::pow(in[0], 1.7) + sg::pow(2, in[0])));
}

TEST_CASE("activations agree with PyTorch and finite differences") {
  check_op("sigmoid", GIVES(sg::sigmoid(in[0])));
  check_op("softplus", GIVES(sg::softplus(in[0])));
  check_op("relu", GIVES(sg::relu(in[0])));
  check_op("leaky_relu", GIVES(sg::leaky_relu(in[0])));
  check_op("leaky_relu_0.2", GIVES(sg::leaky_relu(in[0], 0.2)));
  check_op("elu", GIVES(sg::elu(in[0])));
  check_op("elu_0.5", GIVES(sg::elu(in[0], 0.5)));
  check_op("gelu", GIVES(sg::gelu(in[0])));
  check_op("gelu_tanh", GIVES(sg::gelu_tanh(in[0])));
  check_op("swish", GIVES(sg::swish(in[0])));
  check_op("swish_written_out", GIVES(in[0] * sg::sigmoid(in[0])));
  check_op("mish", GIVES(sg::mish(in[0])));
  check_op("hard_swish", GIVES(sg::hard_swish(in[0])));
}

TEST_CASE("arithmetic and choices broadcast, and agree with PyTorch and finite differences") {
  check_op("neg", GIVES(-in[0]));
  check_op("add", GIVES(in[0] + in[1]));
  check_op("sub", GIVES(in[0] - in[1]));
  check_op("mul", GIVES(in[0] * in[1]));
  check_op("div", GIVES(in[0] / in[1]));
  check_op("scalars", GIVES((2 - in[0]) * 3 / (1.5 + in[0]) + 1 / in[0] - 4));
  check_op("minimum", GIVES(sg::minimum(in[0], in[1])));
  check_op("maximum", GIVES(sg::maximum(in[0], in[1])));
  check_op("clamp", GIVES(sg::clamp(in[0], -1, 0.5)));
  check_op("clamp_tensors", GIVES(sg::clamp(in[0], -in[1], in[2])));
  check_op("where", GIVES(sg::where(in[0] > in[1], in[0] * in[0], 3 * in[1])));
  check_op("aliased_views",
           GIVES(in[0] * sg::transpose(in[0], 0, 1) + sg::slice(in[0], 0, 1, 2) * sg::slice(in[0], 1, 2, 3)));
  check_op("compare", [](const auto& in) {
    const auto& b = in[1];
    const auto& a = in[0];
    return sg::Tensor(
        a * ((a < b) + 2 * (a <= 0.5) + 4 * (a > b) + 8 * (b >= 1) + 16 * (a == sg::Tensor(a)) + 32 * (a != b)) +
        0 * b);
  });
  check_op("large_tree", [](const auto& in) {
    const auto term = [&](int k) { return sg::tanh(in[0] * k + in[1]) * in[0]; };
    return sg::Tensor(term(1) + term(2) + term(3) + term(4) + term(5) + term(6) + term(7));
  });
}

TEST_CASE("at kinks and ties the gradient is PyTorch's") {
  check_op("kinks_relu", GIVES(sg::relu(in[0])), false);
  check_op("kinks_leaky_relu", GIVES(sg::leaky_relu(in[0])), false);
  check_op("kinks_elu", GIVES(sg::elu(in[0])), false);
  check_op("kinks_hard_swish", GIVES(sg::hard_swish(in[0])), false);
  check_op("kinks_abs", GIVES(sg::abs(in[0])), false);
  check_op("kinks_clamp", GIVES(sg::clamp(in[0], -1, 1)), false);
  check_op("kinks_maximum", GIVES(sg::maximum(in[0], -in[0]) + 3 * sg::minimum(in[0], 1)), false);
  check_op("kinks_pow", GIVES(sg::pow(in[0], 0) + sg::pow(in[0], 1) + sg::pow(in[0], 2)), false);
  check_op("kinks_max", GIVES(sg::max(sg::abs(in[0]))), false);
}

namespace {

struct Cube {
  double error = 0;

  template <sg::Lane V>
  SLIMGRAD_FN V value(V x) const {
    return x * x * x;
  }

  template <sg::Lane V>
  SLIMGRAD_FN V slope(V x, V /*y*/) const {
    return V(3 + error) * x * x;
  }
};

}  // namespace

TEST_CASE("a user's function fuses, and the gradient checker catches a wrong one") {
  for (const double error : {0.0, 1e-4}) {
    Inputs<double> inputs;
    inputs.all.emplace_back(TensorOf<double>::randn({19}));
    const auto function = [=](const Inputs<double>& in) {
      return sg::Tensor(sg::sin(sg::elementwise(Cube{error}, in[0] + 1)));
    };
    CHECK(finite_difference_mismatch(inputs, function).empty() == (error == 0));
  }
}
