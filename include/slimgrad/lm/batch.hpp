#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "slimgrad/lm/detail/errors.hpp"

namespace slimgrad::lm {

/// Token ids.
using Tokens = std::vector<std::int64_t>;

/// The label of a token that does not count in the loss.
inline constexpr std::int64_t no_label = -100;

/// What a model reads, and for each of those tokens the next one, or `no_label`.
struct Sequence {
  Tokens ids;
  Tokens targets;
};

/// Rows of sequences that do not see each other. Each vector is [rows, length], padded at the end of the row.
struct Batch {
  Index rows = 0;
  Index length = 0;
  Tokens ids, targets;
  Tokens segments;   ///< Numbers the sequences of a row from 1. Padding is 0.
  Tokens positions;  ///< They start from 0 in each sequence.

  /// Each row holds its sequences end to end.
  explicit Batch(const std::vector<std::vector<Sequence>>& all) : rows(std::ssize(all)) {
    for (const std::vector<Sequence>& row : all) {
      Index own = 0;
      for (const Sequence& sequence : row) own += std::ssize(sequence.ids);
      length = std::max(length, own);
    }
    if (length == 0) detail::fail<ValueError>("Batch: it has no tokens");
    for (const std::vector<Sequence>& row : all) {
      const std::size_t end = ids.size() + length;
      for (std::size_t i = 0; i < row.size(); ++i) append(row[i], static_cast<std::int64_t>(i) + 1);
      for (Tokens* each : {&ids, &segments, &positions}) each->resize(end);
      targets.resize(end, no_label);
    }
  }

  /// How many tokens count in the loss.
  [[nodiscard]] Index tokens() const { return std::ssize(targets) - std::ranges::count(targets, no_label); }

  /// The rows from `begin` up to but not including `end`.
  [[nodiscard]] Batch part(Index begin, Index end) const {
    if (begin < 0 || begin >= end || end > rows)
      detail::fail<ValueError>("Batch: rows ", begin, " to ", end, " are not among its ", rows);
    Batch some = *this;
    some.rows = end - begin;
    for (Tokens* each : {&some.ids, &some.targets, &some.segments, &some.positions})
      *each = Tokens(each->begin() + begin * length, each->begin() + end * length);
    return some;
  }

 private:
  void append(const Sequence& sequence, std::int64_t segment) {
    if (sequence.ids.size() != sequence.targets.size())
      detail::fail<ShapeError>("Batch: a sequence has ", sequence.ids.size(), " ids but ", sequence.targets.size(),
                               " targets");
    ids.insert(ids.end(), sequence.ids.begin(), sequence.ids.end());
    targets.insert(targets.end(), sequence.targets.begin(), sequence.targets.end());
    segments.resize(ids.size(), segment);
    for (Index i = 0; i < std::ssize(sequence.ids); ++i) positions.push_back(i);
  }
};

}  // namespace slimgrad::lm
