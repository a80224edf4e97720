// Uses each part of the platform layer, and Arm's bfloat16 product, so that the compiler emits them.

#include <slimgrad/io.hpp>

namespace sg = slimgrad;

int main() try {
  const sg::nn::Linear<sg::bfloat16> layer(256, 256);
  sg::offload(layer, ".");
  const sg::Tensor<sg::bfloat16> y = layer(sg::Tensor<sg::bfloat16>::randn({256, 256}));
  sg::backward(sg::mean(y * y), sg::save::Disk{"."}, sg::update::InBackward{sg::AdamW{}});
  sg::io::save_checkpoint(layer, "checkpoint.safetensors");
  sg::io::load_checkpoint(layer, "checkpoint.safetensors");
  return 0;
} catch (...) {
  return 1;
}
