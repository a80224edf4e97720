#include "support/reference.hpp"

#include <fstream>
#include <map>
#include <optional>
#include <sstream>

std::string difference(const Values& actual, const Values& expected, double tolerance) {
  std::ostringstream text;
  text.precision(12);
  if (actual.size() != expected.size()) text << actual.size() << " values, expected " << expected.size();
  for (std::size_t i = 0; i < actual.size() && text.tellp() == 0; ++i) {
    const bool same = actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    const bool close =
        std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]));
    if (!same && !close) text << "element " << i << " is " << actual[i] << ", expected " << expected[i];
  }
  return text.str();
}

namespace {

std::map<std::pair<std::string, std::string>, Array> read_references() {
  std::map<std::pair<std::string, std::string>, Array> arrays;
  std::ifstream file(SLIMGRAD_TESTS_DIR "/reference/pytorch.txt");
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string name;
    std::string role;
    int rank = 0;
    if (!(words >> name >> role >> rank) || name == "#") continue;
    Array& array = arrays[{name, role}];
    for (Index length = 0; rank-- > 0 && words >> length;) array.shape.push_back(length);
    for (double value = 0; words >> value;) array.values.push_back(value);
  }
  return arrays;
}

/// A loss in which every element counts differently.
template <class T>
TensorOf<T> weighted_sum(const TensorOf<T>& x) {
  Values weights(x.size());
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = std::cos(0.4 + 1.3 * static_cast<double>(i));
  return sg::sum(x * TensorOf<T>::from(weights, x.shape()));
}

/// The gradients of all the inputs, end to end. It checks that no save policy changes them, and that each plan is
/// exact.
template <class T>
Values gradients_of(const Inputs<T>& inputs, const Function<T>& function) {
  std::optional<Values> first;
  for_each_save_policy([&](const auto& save) {
    const TensorOf<T> loss = weighted_sum(function(inputs));
    const std::size_t planned = sg::plan(loss, save).peak_bytes;
    const Profile profile({.max_events = 1});
    sg::backward(loss, save);
    CHECK(profile.peak_bytes() == planned);
    Values all;
    for (const auto& input : inputs.all) append_values(all, values_of(input.grad()));
    sg::clear_grad(inputs.all);
    if (!first) first = all;
    CHECK(difference(all, *first, 0) == "");
  });
  return first.value_or(Values());
}

template <class T>
void check_type(const std::string& name, const Function<T>& function, double tolerance) {
  INFO(sg::detail::name_of(sg::detail::type_of<T>));
  const Inputs<T> inputs = inputs_of<T>(name);
  const TensorOf<T> value = function(inputs);
  CHECK(value.shape() == reference(name, "out").shape);
  CHECK_CLOSE(value, tolerance, (reference(name, "out").values));

  Values expected;
  for (std::size_t i = 0; i < inputs.all.size(); ++i)
    append_values(expected, reference(name, "grad" + std::to_string(i)).values);
  CHECK(difference(gradients_of(inputs, function), expected, tolerance) == "");

  // At a rate of 1, a step takes the gradient off the weight.
  const Values start = weights_of<T>(inputs.all);
  const auto check_step = [&](auto train) {
    const Inputs<T> trained = inputs_of<T>(name);
    train(weighted_sum(function(trained)), trained.all, sg::Sgd{.lr = 1});
    Values change = weights_of<T>(trained.all);
    for (std::size_t i = 0; i < change.size(); ++i) change[i] = start[i] - change[i];
    CHECK(difference(change, expected, tolerance) == "");
  };
  for_each_save_policy([&](const auto& save) {
    check_step([&](const auto& loss, const auto&, const auto& rule) {
      sg::backward(loss, save, sg::update::InBackward{rule});
    });
  });
  const Slabs slabs(2);
  INFO("in slabs");
  check_step([](const auto& loss, const auto& model, const auto& rule) {
    sg::backward(loss);
    sg::step(model, rule);
  });
}

void check_bfloat16(const std::string& name, const Function<sg::bfloat16>& bf16, const Function<double>& twice,
                    int roundings) {
  INFO("bfloat16");
  const Inputs<sg::bfloat16> inputs = inputs_of<sg::bfloat16>(name);
  Inputs<double> exact{{}, inputs.ids};
  for (const auto& input : inputs.all) exact.all.emplace_back(sg::cast<double>(input));
  CHECK(relative_error(values_of(bf16(inputs)), values_of(twice(exact))) < 0.004 * roundings);
  sg::backward(weighted_sum(twice(exact)));
  Values expected;
  for (const auto& input : exact.all) append_values(expected, values_of(input.grad()));
  CHECK(relative_error(gradients_of(inputs, bf16), expected) < 0.008 * roundings);
}

/// The results of `sg::grad` for all the inputs, end to end.
template <class T>
Values joined(const std::vector<TensorOf<T>>& gradients) {
  sg::compute(gradients);
  Values all;
  for (const auto& gradient : gradients) append_values(all, values_of(gradient));
  return all;
}

template <class T>
TensorOf<T> sum_of_gradients(const Inputs<T>& inputs, const Function<T>& function) {
  const TensorOf<T> value = function(inputs);
  TensorOf<T> total = TensorOf<T>::zeros({});
  int number = 0;
  for (const auto& gradient : sg::grad(weighted_sum<T>(value * value * value), inputs.all))
    total += weighted_sum(gradient) * ++number;
  return total;
}

/// `sg::grad` gives the gradients that backward does. Both can differentiate those again, if PyTorch's case has that.
template <class T>
void check_grad(const std::string& name, const Function<T>& function, double tolerance) {
  INFO("sg::grad in ", sg::detail::name_of(sg::detail::type_of<T>));
  const Inputs<T> inputs = inputs_of<T>(name);
  sg::backward(weighted_sum(function(inputs)));
  std::vector<TensorOf<T>> stored;
  stored.reserve(inputs.all.size());
  for (const auto& input : inputs.all) stored.push_back(input.grad());
  sg::clear_grad(inputs.all);
  CHECK(relative_error(joined(sg::grad(weighted_sum(function(inputs)), inputs.all)), joined(stored)) <= tolerance);
  const TensorOf<T> total = sum_of_gradients(inputs, function);
  const Array* const second = find_reference(name, "second");
  if (second == nullptr) {
    CHECK_FAILS(ValueError, "attention: it has no second derivative", sg::grad(total, inputs.all));
    CHECK_FAILS(ValueError, "attention: it has no second derivative", sg::backward(total));
    return;
  }
  const Values derived = joined(sg::grad(total, inputs.all));
  // Rounding the inputs to bfloat16 moves second derivatives too far for PyTorch's to be compared with.
  if (!std::is_same_v<T, Bf16>) CHECK(relative_error(derived, second->values) <= tolerance);
  const Slabs slabs(std::is_same_v<T, double> ? 2 : 0);
  const std::size_t planned = sg::plan(total).peak_bytes;
  const Profile profile({.max_events = 1});
  sg::backward(total);
  CHECK(profile.peak_bytes() == planned);
  stored.clear();
  for (const auto& input : inputs.all)
    stored.push_back(input.has_grad() ? input.grad() : TensorOf<T>::zeros(input.shape()));
  CHECK(relative_error(joined(stored), derived) <= tolerance);
}

}  // namespace

const Array* find_reference(const std::string& name, const std::string& role) {
  static const auto arrays = read_references();
  const auto found = arrays.find({name, role});
  return found == arrays.end() ? nullptr : &found->second;
}

const Array& reference(const std::string& name, const std::string& role) {
  const Array* array = find_reference(name, role);
  if (array == nullptr) throw std::out_of_range("pytorch.txt has no line " + name + " " + role);
  return *array;
}

std::string finite_difference_mismatch(Inputs<double>& inputs, const Function<double>& function) {
  constexpr double step = 1e-6;
  sg::backward(weighted_sum(function(inputs)));
  Values derived;
  Values measured;
  for (auto& input : inputs.all) {
    const Values start = input.to_vector();
    const auto loss_at = [&](std::size_t i, double change) {
      Values moved = start;
      moved[i] += change;
      input.assign(TensorOf<double>::from(moved, input.shape()));
      return weighted_sum(function(inputs)).item();
    };
    append_values(derived, input.grad().to_vector());
    for (std::size_t i = 0; i < start.size(); ++i)
      measured.push_back((loss_at(i, step) - loss_at(i, -step)) / (2 * step));
    input.assign(TensorOf<double>::from(start, input.shape()));
  }
  return difference(derived, measured, 1e-6);
}

void check_against_pytorch(const std::string& name, const Function<float>& single, const Function<double>& twice,
                           const Function<sg::bfloat16>& bf16, bool smooth, int roundings) {
  INFO("case ", name);
  check_type<float>(name, single, 2e-5);
  check_type<double>(name, twice, 1e-9);
  check_bfloat16(name, bf16, twice, roundings);
  check_grad<float>(name, single, 1e-4);
  check_grad<double>(name, twice, 1e-9);
  check_grad<Bf16>(name, bf16, 0.02 * roundings);
  Inputs<double> inputs = inputs_of<double>(name);
  if (smooth) CHECK(finite_difference_mismatch(inputs, twice) == "");
}
