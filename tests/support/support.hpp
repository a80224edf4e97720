#pragma once

#include <cmath>
#include <cstdint>
#include <doctest/doctest.h>
#include <filesystem>
#include <functional>
#include <limits>
#include <numbers>
#include <slimgrad/slimgrad.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "support/device.hpp"
#include "support/models.hpp"

using doctest::Approx;
using sg::Category;
using sg::Index;
using sg::Shape;
using Tensor = TensorOf<float>;
using Parameter = ParameterOf<float>;
using Labels = TensorOf<std::int64_t>;
using Bf16 = sg::bfloat16;
using Values = std::vector<double>;

/// It refers to its callable, and compiles to a small part of a std::function.
template <class Signature>
using Callback = sg::detail::FunctionRef<Signature>;

inline constexpr std::size_t mebibyte = 1 << 20;
inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline Tensor scalar(float value) { return Tensor::full({}, value); }
inline Tensor vector_of(const Values& values) { return Tensor::from(values, {values.size()}); }

template <class X>
Values values_of(const X& x) {
  const auto values = x.to_vector();
  return {values.begin(), values.end()};
}

inline void append_values(Values& all, const Values& more) { all.insert(all.end(), more.begin(), more.end()); }

/// Empty if every element is within `tolerance * (1 + |expected|)`, or is the same infinity or NaN.
std::string difference(const Values& actual, const Values& expected, double tolerance);

/// The largest difference, over the largest expected value. It is NaN if the sizes differ or any value is.
inline double relative_error(const Values& actual, const Values& expected) {
  double gap = actual.size() == expected.size() ? 0 : not_a_number;
  double size = 1e-30;
  for (std::size_t i = 0; i < actual.size() && !std::isnan(gap); ++i) {
    gap = std::max(std::abs(actual[i] - expected[i]), gap);
    size = std::max(size, std::abs(expected[i]));
  }
  return gap / size;
}

#define CHECK_CLOSE(x, tolerance, ...) CHECK(difference(values_of(x), Values __VA_ARGS__, tolerance) == "")

/// The E that `action` throws. It fails the test if there is none.
template <class E>
E error_of(Callback<void()> action) {
  try {
    action();
  } catch (const E& error) {
    return error;
  }
  throw std::logic_error("nothing was thrown");
}

/// The message of the E that `action` throws.
template <class E>
std::string message_of(Callback<void()> action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  return "nothing was thrown";
}

inline void check_says(const std::string& message, std::initializer_list<std::string> parts) {
  for (const std::string& part : parts) CHECK_MESSAGE(message.find(part) != std::string::npos, message);
}

/// Checks the type of the error, and that its message holds `text`.
#define CHECK_FAILS(E, text, ...)                                             \
  {                                                                           \
    const std::string said = message_of<sg::E>([&] { (void)(__VA_ARGS__); }); \
    CHECK_MESSAGE(said.find(text) != std::string::npos, said);                \
  }

/// Redoes every value, which no built-in policy does.
struct RedoAll {
  static void place(std::span<sg::save::Value> values) {
    for (auto& value : values) value.place = sg::save::Place::Recompute;
  }
};

struct KeepAll {
  static void place(std::span<sg::save::Value> /*values*/) {}
};

/// Disk on the CPU and Offload on the GPU, for small values too.
struct StoreAll {
  static auto open_store(sg::Cpu /*device*/) {
    return sg::detail::open_file_store<sg::Cpu>(std::filesystem::temp_directory_path().string());
  }

  template <std::same_as<sg::Cuda> D>
  static auto open_store(D /*device*/) {
    return sg::detail::open_host_store<D>(true);
  }

  static void place(std::span<sg::save::Value> values) {
    for (auto& value : values) value.place = sg::save::Place::Store;
  }
};

/// Runs tensors in slabs of this many columns for one scope, or in the usual ones if it is 0.
struct Slabs {
  Index& forced = sg::detail::forced_tile_length();
  Index before = forced;

  explicit Slabs(Index width) { forced = width; }
  Slabs(const Slabs&) = delete;
  Slabs& operator=(const Slabs&) = delete;
  ~Slabs() { forced = before; }
};

template <class X>
std::string printed(const X& x) {
  std::ostringstream out;
  out << x;
  return out.str();
}

/// What the rows of a plan add up to.
inline std::size_t listed_bytes(const sg::Plan& plan) {
  std::istringstream lines(printed(plan));
  std::size_t listed = 0;
  for (std::string line; std::getline(lines, line);)
    listed += line.find(" B ") == std::string::npos ? 0 : std::stoul(line);
  return listed;
}

template <class Test>
void for_each_save_policy(Test test) {
  const auto run = [&](const std::string& name, const auto& policy) {
    INFO("save policy: ", name);
    test(policy);
  };
  run("Keep", sg::save::Keep{});
  run("Recompute", sg::save::Recompute{});
  run("RedoAll", RedoAll{});
  run("KeepAll", KeepAll{});
  run("StoreAll", StoreAll{});
}

/// Calls `test(train)` for each pair of policies, where `train(loss, model, rule)` is one whole step.
template <class Test>
void for_each_policy_pair(Test test) {
  for_each_save_policy([&](const auto& save) {
    for (const bool in_backward : {false, true}) {
      INFO("in backward: ", in_backward);
      test([&](const auto& loss, const auto& model, const auto& rule) {
        if (in_backward) return sg::backward(loss, save, sg::update::InBackward{rule});
        auto result = sg::backward(loss, save);
        sg::step(model, rule);
        return result;
      });
    }
  });
}

/// A step as plain data, which cannot be run.
template <class Save, class Update>
sg::detail::PlannedStep planned(const Tensor& loss, const Save& save, Update update) {
  using namespace sg::detail;
  return plan_step<Device>(std::span(&edge_of(loss), 1), borrowed_tag<Device>(save), erase<Device>(update));
}

/// Holds a memory limit for one scope.
struct MemoryLimit {
  explicit MemoryLimit(std::size_t bytes) { sg::set_memory_limit<Device>(bytes); }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() { sg::set_memory_limit<Device>(0); }
};

/// Holds a thread count for one scope.
struct Threads {
  int before = sg::detail::cpu::chosen_threads();

  explicit Threads(int count) { sg::set_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { sg::detail::cpu::chosen_threads() = before; }
};

using ResidualNet = examples::ResidualMlp<float, Device>;

/// Every weight and statistic of a model of Ts, in field order.
template <class T = float, class Model>
Values weights_of(const Model& model) {
  Values all;
  for (const auto& field : sg::detail::all_fields(model)) {
    for (const T value : sg::detail::Access::make<ParameterOf<T>>(field.parameter).to_vector()) all.push_back(value);
  }
  return all;
}
