#pragma once

#include <filesystem>
#include <slimgrad/io.hpp>
#include <stdexcept>

namespace sg = slimgrad;

/// A tie, statistics, dropout, a schedule, and a parameter that never gets a gradient.
template <class D>
struct Learner {
  sg::nn::Embedding<float, D> table{5, 3};
  sg::nn::BatchNorm<float, D> norm{3};
  sg::Parameter<float, D> head = table.weight.tied();
  sg::Parameter<float, D> unused{sg::Tensor<float, D>::rand({2})};

  [[nodiscard]] sg::Tensor<float, D> loss() const {
    const auto ids = sg::Tensor<std::int64_t, D>::from({3, 1, 4, 1, 0, 2}, {6});
    return sg::cross_entropy(sg::linear(sg::dropout(norm(table(ids)), 0.3), head), ids);
  }

  void train(int first, int end) const {
    for (int step = first; step < end; ++step) {
      sg::backward(loss(), sg::save::Keep{}, sg::update::InBackward{sg::AdamW{.lr = 0.1 / (1 + step)}});
    }
  }

  void fields(auto&& visit) {
    visit("table", table);
    visit("norm", norm);
    visit("head", head);
    visit("unused", unused);
  }
};

/// How many readers accept the file. Anything but an sg::Error with the model unchanged escapes.
inline int try_every_reader(const std::filesystem::path& path) {
  int accepted = 0;
  for (int reader = 0; reader < 6; ++reader) {
    const Learner<sg::Cpu> model;
    const std::size_t before = sg::live_bytes();
    try {
      if (reader == 0) sg::io::load_checkpoint(model, path);
      if (reader == 1) sg::io::load(model, path, {.transpose = {"head"}, .ignore = {"[A-Z]*"}, .leave = {"*"}});
      if (reader == 2 || reader == 3) sg::io::read<std::int64_t>(path, reader == 2 ? "F16" : "no_columns");
      if (reader == 4) sg::io::read_metadata(path);
      if (reader == 5) sg::io::read(path, "Q4_K");
      ++accepted;
    } catch (const sg::Error&) {
      // Its weights take memory only once they are written.
      if (sg::live_bytes() != before) throw std::logic_error("a refused file changed the model");
    }
  }
  return accepted;
}
