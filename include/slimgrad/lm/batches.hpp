#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iostream>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/lm/batch.hpp"
#include "slimgrad/lm/dataset.hpp"

namespace slimgrad::lm {

/// Where notes about the data go. The default prints each on standard error.
using Warn = std::function<void(const std::string&)>;

struct BatchOptions {
  Index batch = 1;                                   ///< The most rows.
  Index context = 1024;                              ///< The most tokens in a row.
  std::optional<std::uint64_t> seed = std::nullopt;  ///< Shuffles the records. Without it they keep their order.
  bool pack = true;                                  ///< Short records share a row, without seeing each other.
  Warn warn = [](const std::string& note) { std::cerr << note << '\n'; };
};

namespace detail {

/// The numbers below `count`, in an order that is the same with every standard library.
inline std::vector<std::uint32_t> shuffled(Index count, std::optional<std::uint64_t> seed) {
  std::vector<std::uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(seed.value_or(0));
  for (Index i = count; seed && i > 1; --i) std::swap(order[i - 1], order[random() % i]);
  return order;
}

inline void check_batch_shape(Index batch, Index context) {
  if (batch >= 1 && context >= 2 && batch <= (Index{1} << 24) / context) return;
  fail<ValueError>("the batch is ", batch, " and the context ", context,
                   ", but they must be at least 1 and 2, and their product at most 2^24");
}

inline Index count_labels(const Tokens& labels) { return std::ssize(labels) - std::ranges::count(labels, no_label); }

}  // namespace detail

/// Cuts a record that has a prompt down to `context` tokens. Returns a note if that takes any of its answers.
inline std::optional<std::string> truncate(Record& record, Index context) {
  const Index length = std::ssize(record.ids);
  if (record.is_text || length <= context) return std::nullopt;
  const Index whole = detail::count_labels(record.labels);
  record.ids.resize(context);
  record.labels.resize(context);
  const Index left = detail::count_labels(record.labels);
  if (left == whole) return std::nullopt;
  return detail::text_of(
      record.place, ": the record has ", length, " tokens but the context is ", context, ", which cuts off ",
      left == 0 ? "all" : detail::text_of(whole - left, " of the ", whole, " tokens"), " of its answers");
}

/// One pass over a dataset. A text that is longer than the context goes in pieces, so that all of it counts.
class Batches {
 public:
  /// How many records have been passed, and how many pieces of the next.
  struct Position {
    Index records = 0;
    Index pieces = 0;
  };

  Batches(Dataset data, BatchOptions options) : Batches(std::move(data), std::move(options), Position()) {}

  /// Goes on from the `position()` of an earlier pass with the same options.
  Batches(Dataset data, BatchOptions options, Position start)
      : data_(std::move(data)),
        options_(std::move(options)),
        order_(detail::shuffled(data_.size(), options_.seed)),
        position_(start) {
    detail::check_batch_shape(options_.batch, options_.context);
    if (start.records < 0 || start.pieces < 0) detail::fail<ValueError>("Batches: the position is negative");
  }

  [[nodiscard]] Position position() const { return position_; }

  /// Nothing at the end of the pass.
  std::optional<Batch> next() {
    std::vector<std::vector<Sequence>> rows;
    std::vector<Index> room;
    for (Sequence* piece = peek(); piece != nullptr; piece = peek()) {
      const Index length = std::ssize(piece->ids);
      const std::size_t row =
          std::ranges::find_if(room, [&](Index left) { return options_.pack && left >= length; }) - room.begin();
      if (row == rows.size() && std::ssize(rows) == options_.batch) break;
      if (row == rows.size()) rows.emplace_back(), room.push_back(options_.context);
      rows[row].push_back(std::move(*piece));
      room[row] -= length;
      ++position_.pieces;
    }
    return rows.empty() ? std::nullopt : std::optional(Batch(rows));
  }

 private:
  Sequence* peek() {
    for (; position_.records < data_.size(); position_ = {position_.records + 1, 0}, pieces_.reset()) {
      if (!pieces_) pieces_ = pieces_of(order_[position_.records]);
      if (position_.pieces < std::ssize(*pieces_)) return &(*pieces_)[position_.pieces];
    }
    return nullptr;
  }

  [[nodiscard]] std::vector<Sequence> pieces_of(Index number) const {
    Record record = data_[number];
    if (const auto note = truncate(record, options_.context); note && options_.warn) options_.warn(*note);
    while (!record.labels.empty() && record.labels.back() == no_label) record.labels.pop_back();
    const Index inputs = std::max<Index>(0, std::ssize(record.labels) - 1);
    auto seed = options_.seed;
    if (seed) *seed += number + 1;
    std::vector<Sequence> pieces;
    for (const Index piece : detail::shuffled((inputs + options_.context - 1) / options_.context, seed)) {
      const Index begin = piece * options_.context;
      const Index end = std::min(inputs, begin + options_.context);
      pieces.push_back({{record.ids.begin() + begin, record.ids.begin() + end},
                        {record.labels.begin() + begin + 1, record.labels.begin() + end + 1}});
    }
    return pieces;
  }

  Dataset data_;
  BatchOptions options_;
  std::vector<std::uint32_t> order_;
  Position position_;
  std::optional<std::vector<Sequence>> pieces_;  // Of the record at the position.
};

}  // namespace slimgrad::lm
