#include <set>

#include "weights/support.hpp"

namespace {

struct ExpertLayer {
  Parameter weight = (sg::seed(0), Tensor::randn({4, 8, 64}));

  [[nodiscard]] Tensor loss(const Parameter& x) const {
    const Tensor y = sg::expert_linear(x, weight, Labels::from({1, 3, 3, 1, 1, 1}, {3, 2}));
    return sg::sum(y * y);
  }

  void fields(auto&& visit) { visit("weight", weight); }
};

/// Notes where it is read.
struct WatchedFile : sg::detail::BackingFile {
  std::string bytes;
  mutable std::vector<std::uint64_t> offsets;

  void read(std::uint64_t offset, const sg::detail::Runs& runs, char* to, Index /*to_pitch*/) const override {
    offsets.push_back(offset);
    bytes.copy(to, runs.count * runs.length, offset);
  }

  void read_ahead(std::uint64_t offset, std::size_t /*bytes*/) const noexcept override { offsets.push_back(offset); }
  void check() const override {}
};

Values loss_and_gradient(const ExpertLayer& experts) {
  const Parameter x(Tensor::full({3, 1, 64}, 0.25));
  const double loss = step_as_planned(experts.loss(x), sg::save::Recompute{}, sg::update::Accumulate{});
  Values all = values_of(x.grad());
  all.push_back(loss);
  return all;
}

}  // namespace

TEST_CASE("an expert that no token chose is never read from its file") {
  ExpertLayer experts;
  experts.weight.set_trainable(false);
  const Values resident = loss_and_gradient(experts);
  const auto file = std::make_shared<WatchedFile>();
  file->bytes = stored_bytes(experts.weight);
  impl_of(experts.weight)
      .set(sg::detail::Buffer(file, 0, file->bytes.size(), {Category::Parameter, "load", experts.weight.shape()}));
  CHECK(loss_and_gradient(experts) == resident);
  std::set<std::uint64_t> read;
  for (const std::uint64_t offset : file->offsets) read.insert(offset / (file->bytes.size() / 4));
  CHECK(read == std::set<std::uint64_t>{1, 3});
}

TEST_CASE(
    "quantised experts give the numbers of their dequantised weights, and offloaded ones those of resident ones") {
  ExpertLayer coded;
  coded.weight.set_trainable(false);
  CHECK(sg::quantize(coded, sg::Format::Q4_0).converted.size() == 1);
  CHECK(loss_and_gradient(coded) ==
        loss_and_gradient({frozen(Tensor::from(coded.weight.to_vector(), coded.weight.shape()))}));

  const TemporaryFolder folder;
  ExpertLayer resident;
  ExpertLayer offloaded;
  sg::offload(offloaded, folder.path);
  for (const ExpertLayer* each : {&resident, &offloaded, &resident, &offloaded})
    step_as_planned(each->loss(frozen(Tensor::ones({3, 1, 64}))), sg::save::Keep{},
                    sg::update::InBackward{sg::AdamW{}});
  CHECK(weights_of(offloaded) == weights_of(resident));
}
