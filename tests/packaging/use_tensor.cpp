#include <slimgrad/slimgrad.hpp>

namespace sg = slimgrad;

sg::Tensor<> make_tensor();
bool expressions_outlive_their_locals();

int main() try {
  bool right = true;
  {
    const sg::MemoryProfile<> profile;
    const sg::Tensor<> theirs = make_tensor();
    right = sg::live_bytes(sg::Category::Activation) == sizeof(float) * 67 * 67;
    right = right && profile.peak_bytes() >= sg::live_bytes();
    right = right && sg::mean(sg::matmul(theirs, theirs) + theirs).item() == 68 * 68 * 67 + 68;
  }
  return right && expressions_outlive_their_locals() && sg::live_bytes() == 0 ? 0 : 1;
} catch (...) {
  return 2;
}
