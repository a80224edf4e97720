#pragma once

#include "io/support.hpp"
#include "support/random_graph.hpp"

template <class T>
sg::detail::ParameterImpl& impl_of(const ParameterOf<T>& parameter) {
  return *sg::detail::Access::impl(parameter);
}

/// The value's bytes as they are stored.
template <class T>
std::string stored_bytes(const ParameterOf<T>& parameter) {
  auto& impl = impl_of(parameter);
  impl.materialize();
  std::string bytes(impl.value.bytes(), '\0');
  sg::detail::read_bytes(impl.device, impl.value, 0, bytes.size(), bytes.data());
  return bytes;
}

template <class T>
ParameterOf<T> frozen(TensorOf<T> value) {
  ParameterOf<T> parameter(std::move(value));
  parameter.set_trainable(false);
  return parameter;
}

/// Loads one tensor of a file.
template <class T>
void load_one(const ParameterOf<T>& parameter, const std::filesystem::path& path, const std::string& name,
              sg::io::LoadOptions options = {}) {
  sg::detail::Fields fields{{"wanted", sg::detail::Access::impl(parameter)}};
  options.rename = {{name, "wanted"}};
  options.ignore = {"[!w]*", "wanted?*"};
  sg::detail::load_weights(fields, path, options);
}

/// Runs a step, and checks that its plan was exact and that the plan's rows add up.
template <class Loss, class Save, class Update>
double step_as_planned(const Loss& loss, const Save& save, const Update& update) {
  const sg::Plan plan = sg::plan(loss, save, update);
  CHECK(listed_bytes(plan) == plan.peak_bytes);
  const Profile profile;
  const auto result = sg::backward(loss, save, update);
  CHECK(profile.peak_bytes() == plan.peak_bytes);
  return result.item();
}

/// A language model in miniature, with a tied head.
template <class T>
struct TiedModel {
  Embedding<T> words;
  Linear<T> up, down;
  ParameterOf<T> head = words.weight.tied();

  TiedModel(Index vocabulary, Index width, Index hidden)
      : words((sg::seed(1), vocabulary), width), up(width, hidden), down(hidden, width) {}

  [[nodiscard]] TensorOf<T> loss() const {
    const Index last = words.weight.shape()[0] - 1;
    const Labels ids = Labels::from(std::vector<Index>{3, last, 3, 0, 17, last / 2}, {6});
    const TensorOf<T> x = words(ids) * 0.1;
    return sg::cross_entropy(sg::linear(x + down(sg::gelu(up(x))), head), ids);
  }

  void fields(auto&& visit) {
    visit("words", words);
    visit("up", up);
    visit("down", down);
    visit("head", head);
  }
};
