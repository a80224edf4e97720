#pragma once

// Lets one training loop serve a single process and a data-parallel job.

#include <concepts>
#include <slimgrad/slimgrad.hpp>
#include <utility>

#include "slimgrad/policy/data_parallel.hpp"

namespace slimgrad::lm::detail {

/// Stands for a communicator in a process that trains by itself.
struct Alone {
  static int rank() { return 0; }
  static int size() { return 1; }
  static double mean(double term) { return term; }
};

template <class X>
concept RankGroup = requires(const X& ranks) {
  { ranks.rank() + ranks.size() } -> std::integral;
  { ranks.mean(0.0) } -> std::convertible_to<double>;
};

/// The policy by which all ranks take a step together.
template <RankGroup Ranks, UpdatePolicy Update>
auto jointly([[maybe_unused]] const Ranks& ranks, Update update) {
  if constexpr (std::same_as<Ranks, Alone>) {
    return update;
  } else {
    return update::DataParallel{ranks, std::move(update)};
  }
}

}  // namespace slimgrad::lm::detail
