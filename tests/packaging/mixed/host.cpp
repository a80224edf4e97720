#include <iostream>
#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

void descend(sg::Parameter<>& w);

int main() try {
  sg::set_threads(3);
  sg::Parameter<> w(sg::Tensor<>::full({}, 3));
  sg::backward(w * w);
  sg::step(w, sg::Sgd{.lr = 0.25});
  descend(w);
  return w.item() == 0.375F && sg::detail::cpu::available_threads() == 3 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
