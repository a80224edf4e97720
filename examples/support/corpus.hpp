#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <slimgrad/io.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace examples {

namespace sg = slimgrad;

/// The tokens that prepare_text.py wrote, cut into windows of `context` + 1 that overlap by one. The last twentieth of
/// them, and at most 16, are held out. Training sees each of the rest once in an epoch.
class Corpus {
 public:
  Corpus(const std::filesystem::path& path, sg::Index context, sg::Index vocabulary)
      : tokens_(sg::io::read<std::int64_t>(path, "tokens").to_vector()), context_(context) {
    sg::trim();
    const sg::Index windows = (std::ssize(tokens_) - 1) / context;
    if (windows < 2) {
      throw std::invalid_argument("the text has " + std::to_string(tokens_.size()) + " tokens but needs at least " +
                                  std::to_string(2 * context + 1) + "; use more text or a smaller --context");
    }
    if (std::any_of(tokens_.begin(), tokens_.end(), [=](std::int64_t id) { return id < 0 || id >= vocabulary; })) {
      throw std::invalid_argument("'" + path.string() +
                                  "' has tokens that this model lacks; make it with the model's own tokenizer");
    }
    held_out_ = std::clamp<sg::Index>(windows / 20, 1, 16);
    training_ = windows - held_out_;
    // Steps of about the golden ratio scatter the windows, and with no common factor they reach them all.
    for (stride_ = training_ * 618 / 1000 + 1; std::gcd(stride_, training_) != 1;) ++stride_;
  }

  [[nodiscard]] std::size_t bytes() const { return tokens_.size() * sizeof(std::int64_t); }
  [[nodiscard]] sg::Index training_windows() const { return training_; }
  [[nodiscard]] sg::Index held_out_windows() const { return held_out_; }

  /// From the `first` that training sees, counted over all epochs. So a resumed run needs only its step number.
  template <sg::Device D>
  [[nodiscard]] sg::Tensor<std::int64_t, D> training(sg::Index first, sg::Index count) const {
    std::vector<std::int64_t> rows;
    for (sg::Index i = first; i < first + count; ++i)
      append((i % training_ * stride_ + i / training_) % training_, rows);
    return sg::Tensor<std::int64_t, D>::from(rows, {count, context_ + 1});
  }

  template <sg::Device D>
  [[nodiscard]] sg::Tensor<std::int64_t, D> held_out(sg::Index index) const {
    std::vector<std::int64_t> row;
    append(training_ + index, row);
    return sg::Tensor<std::int64_t, D>::from(row, {1, context_ + 1});
  }

  /// Tells one text from another (FNV-1a).
  [[nodiscard]] std::string fingerprint() const {
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const std::int64_t id : tokens_) hash = (hash ^ static_cast<std::uint64_t>(id)) * 0x100000001B3;
    return std::to_string(hash);
  }

 private:
  void append(sg::Index window, std::vector<std::int64_t>& rows) const {
    rows.insert(rows.end(), tokens_.begin() + window * context_, tokens_.begin() + (window + 1) * context_ + 1);
  }

  std::vector<std::int64_t> tokens_;
  sg::Index context_;
  sg::Index held_out_ = 0;
  sg::Index training_ = 0;
  sg::Index stride_ = 1;
};

}  // namespace examples
