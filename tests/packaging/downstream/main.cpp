#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

int main() try {
  const sg::Parameter<> w(sg::Tensor<>::full({}, 3));
  sg::backward(w * w, sg::save::Keep{}, sg::update::InBackward{sg::Sgd{.lr = 0.25}});
  return w.item() == 1.5F ? 0 : 1;
} catch (...) {
  return 2;
}
