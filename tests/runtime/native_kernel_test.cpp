#include "support/support.hpp"

namespace {

/// Stands in for a vendor's library: it runs another op's code, and writes to all of a workspace.
struct Borrowed final : sg::detail::NativeKernel {
  sg::detail::Edge other;
  int& calls;

  Borrowed(const Tensor& like, int& count) : other(sg::detail::edge_of(like)), calls(count) {}

  [[nodiscard]] std::size_t workspace_bytes(bool backward) const override { return backward ? 80'000 : 40'000; }
  void forward(const sg::detail::Call& call) const override { op(call, false).forward(call); }
  void backward(const sg::detail::Call& call) const override { op(call, true).backward(call); }

  [[nodiscard]] const sg::detail::Op& op(const sg::detail::Call& call, bool is_backward) const {
    ++calls;
    sg::detail::fill<float, Device>({static_cast<float*>(call.scratch), Shape(workspace_bytes(is_backward) / 4)}, 0);
    return static_cast<const sg::detail::Op&>(*other.node);
  }
};

}  // namespace

TEST_CASE("a native kernel runs in the place of its op, on whole operands, and its workspace is in the plan") {
  const Slabs slabs(2);
  const Parameter w(Tensor::from(Values(32, 0.5), {8, 4}));
  const Tensor x = Tensor::from(Values(12, 2), {3, 4});
  const Tensor y = sg::linear(x, w);
  int calls = 0;
  static_cast<sg::detail::Op&>(*sg::detail::edge_of(y).node)
      .use_native_kernel(std::make_unique<Borrowed>(sg::linear(x, w), calls));
  const Tensor loss = sg::sum(y);
  const sg::update::InBackward update{sg::Sgd{.lr = 1}};
  const std::size_t planned = sg::plan(loss, sg::save::Keep{}, update).peak_bytes;
  const Profile profile;
  CHECK(sg::backward(loss, sg::save::Keep{}, update).item() == 96);
  CHECK(calls == 2);
  CHECK(values_of(w) == Values(32, -5.5));
  CHECK(profile.peak_bytes(Category::Temporary) == 80'000);
  CHECK(profile.peak_bytes() == planned);
}
