#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <random>
#include <slimgrad/io.hpp>
#include <span>
#include <vector>

namespace examples {

namespace sg = slimgrad;

/// One of the 40 likeliest tokens, at a temperature of 0.8.
inline std::int64_t draw_token(const std::vector<float>& logits, std::mt19937_64& random) {
  std::vector<std::int64_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<double> weights(std::min<std::size_t>(40, ids.size()));
  std::partial_sort(ids.begin(), ids.begin() + std::ssize(weights), ids.end(),
                    [&](auto a, auto b) { return logits[a] > logits[b]; });
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = std::exp((logits[ids[i]] - logits[ids[0]]) / 0.8);
  return ids[std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random)];
}

/// Prints the prompt in prepare_text.py's file and `count` tokens more. That file also has each token's bytes.
template <sg::Device D, sg::Module Model>
void print_sample(Model& model, const std::filesystem::path& file, sg::Index count, sg::Index context,
                  std::uint64_t seed) {
  std::vector<std::int64_t> tokens = sg::io::read<std::int64_t>(file, "prompt").to_vector();
  const std::vector<std::int64_t> bytes = sg::io::read<std::int64_t>(file, "spelling").to_vector();
  const std::vector<std::int64_t> starts = sg::io::read<std::int64_t>(file, "starts").to_vector();
  const auto print = [&](std::int64_t token) {
    if (token + 1 >= std::ssize(starts)) return;  // Some models have more rows than their tokenizers have tokens.
    for (std::int64_t i = starts.at(token); i < starts.at(token + 1); ++i) std::putchar(static_cast<int>(bytes.at(i)));
    std::fflush(stdout);
  };
  std::for_each(tokens.begin(), tokens.end(), print);

  std::mt19937_64 random(seed);
  sg::set_training(model, false);
  for (sg::Index i = 0; i < count; ++i) {
    const sg::Index seen = std::min<sg::Index>(context, std::ssize(tokens));
    const auto hidden = model(sg::Tensor<std::int64_t, D>::from(std::span(tokens).last(seen), {1, seen}));
    print(tokens.emplace_back(
        draw_token(sg::cast<float>(model.head(sg::slice(hidden, 1, seen - 1, seen))).to_vector(), random)));
  }
  std::putchar('\n');
}

}  // namespace examples
