#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "slimgrad/detail/graph/random_state.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/attention_tiles.hpp"

namespace slimgrad {

struct AttentionOptions {
  bool causal = false;  ///< Each step sees itself and earlier ones. The last query is at the last key.
  double dropout = 0;   ///< The probability of dropping an attention weight.
  std::optional<double> scale = std::nullopt;  ///< Multiplies q k^T. By default it is 1 / sqrt(head_size).
  Index window = 0;    ///< If not 0, a query sees only keys that are fewer than this many steps away.
  double softcap = 0;  ///< If not 0, each scaled score s becomes softcap * tanh(s / softcap).
};

namespace detail {

/// Where attention's optional inputs are among all, or 0 for one that is missing.
struct AttentionForm {
  int labels = 0;  // A padding mask, or the ids of segments.
  bool has_segments = false;
  int bias = 0;
  int sinks = 0;
};

/// How attention is divided among workers. A unit of work is some key heads of one sequence, with their query heads.
/// Its results depend on no other unit.
struct AttentionPartition {
  Shape result;
  Index keys;
  Index key_heads;
  Index group;  // The query heads of each key head.
  Index head_size;
  Type type;
  AttentionForm form;
  Index bias_sums = 0;  // The elements of the gradient of the bias, if that is summed in scratch.
  AttentionTiling tiling{};
  Index unit_heads = 1;
  int workers = 1;

  AttentionPartition(const std::vector<Edge>& operands, const AttentionForm& places, const AttentionOptions& options,
                     Type stored, const SlabLimits& limits)
      : result(with_length(operands[0].shape(), 3, operands[2].shape()[3])),
        keys(operands[2].shape()[1]),
        key_heads(operands[2].shape()[2]),
        group(result[2] / key_heads),
        head_size(operands[0].shape()[3]),
        type(stored),
        form(places) {
    const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(head_size)));
    const Index forced = forced_tile_length();
    tiling = {.rows = std::clamp<Index>(result[1], 1, tile_length(limits.least_columns / 2)),
              .columns = std::clamp<Index>(keys, 1, forced > 0 ? forced + 1 : 2 * limits.least_columns),
              .causal = options.causal,
              .window = std::min(options.window, max_elements),
              .adjustment = {scale, options.softcap},
              .adjusts = form.bias > 0 || options.softcap > 0 || scale < 1e-6,
              .dropout = options.dropout,
              .key = options.dropout > 0 ? next_mask_key() : RandomKey()};
    if (const Edge& bias = operands[form.bias]; form.bias > 0 && is_low_precision(bias.node->type) &&
                                                bias.node->follows_parameter &&
                                                bias.shape().elements() != rows() * keys)
      bias_sums = bias.shape().elements();
    if (forced == 0)
      unit_heads =
          items_per_tile(key_heads, group * tiling.rows * tiling.columns * size_of(computed(type)), limits.bytes);
    // Small work does not repay waking a thread. With fewer units than workers, each matmul uses the threads.
    if (units() >= limits.workers && (forced > 0 || cost() > 1e6)) workers = limits.workers;
  }

  [[nodiscard]] Index units() const { return result[0] * ceil_div(key_heads, unit_heads); }
  [[nodiscard]] Index rows() const { return drop_last(result).elements(); }
  [[nodiscard]] Index position_count() const { return round_up(std::max(tiling.rows, tiling.columns), 64); }
  /// A tile's keys, values and queries without their padding.
  [[nodiscard]] Index padding_scratch() const {
    if (form.labels == 0) return 0;
    return unit_heads *
           (tiling.columns * (head_size + result[3]) + (form.has_segments ? group * tiling.rows * head_size : 0));
  }

  [[nodiscard]] Index worker_scratch(bool backward) const {
    const Index operands = unit_heads * (group * result[1] + keys) * (head_size + result[3]);
    const Index copies = is_low_precision(type) ? (backward ? 2 : 1) * operands : 0;
    return round_up(tiling.scratch(unit_heads * group, backward) + padding_scratch() + copies, 64);
  }

  /// The size of one softmax statistic, counted in stored elements. The statistics are never in low precision, so they
  /// start at a multiple of this.
  [[nodiscard]] Index statistic_size() const { return size_of(computed(type)) / size_of(type); }
  [[nodiscard]] Index statistics_at() const { return round_up(result.elements(), statistic_size()); }
  [[nodiscard]] Shape value_shape() const {
    return {rows(), round_up(result[3], statistic_size()) + 2 * statistic_size()};
  }
  // The scratch has the positions, each worker's part, the segments' labels, and the sums for the sinks and the bias.
  [[nodiscard]] Index labels_at(bool backward) const { return position_count() + workers * worker_scratch(backward); }
  [[nodiscard]] Index sums_at(bool backward) const {
    return labels_at(backward) + (form.has_segments ? result[0] * keys : 0);
  }
  [[nodiscard]] Index scratch(bool backward) const {
    return sums_at(backward) + (backward ? (form.sinks > 0 ? result[2] : 0) + bias_sums : 0);
  }

  [[nodiscard]] double cost() const {
    double seen = static_cast<double>(keys) * (tiling.causal ? 0.6 : 1);
    if (tiling.window > 0)
      seen = std::min(seen, static_cast<double>(tiling.window * (tiling.causal ? 1 : 2) + tiling.rows));
    const double scores = static_cast<double>(rows()) * seen;
    return scores * (2 * static_cast<double>(result[3]) + 4 * cost_per_element);
  }
};

}  // namespace detail
}  // namespace slimgrad
