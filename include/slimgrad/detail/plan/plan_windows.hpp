#pragma once

#include <algorithm>
#include <cstddef>

#include "slimgrad/detail/graph/anomaly.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/weight_window.hpp"

namespace slimgrad::detail {

/// Gives a WeightWindow to each link from a parameter that is not plain. It runs after chains have been grouped, and
/// has no say in that, which is why a weight's home cannot change the numbers.
class WindowPlanner {
 public:
  static void rewrite(Graph& graph, const SlabLimits& limits) {
    for (int v = 0; v < graph.size(); ++v) {
      for (int input = 0; input < graph.vertices[v].link_count; ++input) {
        const Vertex& from = graph.vertices[graph.inputs(v)[input].from];
        if (from.is_parameter() && !from.parameter().is_plain()) add(graph, v, input, limits);
      }
    }
  }

 private:
  WindowPlanner(const ParameterImpl& parameter, const Layout& layout, const SlabLimits& limits)
      : parameter_(parameter), layout_(layout), limits_(limits) {}

  [[gnu::cold, gnu::noinline]] static void add(Graph& graph, int v, int input, const SlabLimits& limits) {
    Link& link = graph.inputs(v)[input];
    const Traits* traits = &graph.vertices[v].op().traits;
    int position = input;
    int axis = uncut;
    const Chain* const chain = graph.runs_in_slabs(v) ? &graph.chains[graph.vertices[v].chain] : nullptr;
    for (int m = 0; chain != nullptr && m < chain->member_count; ++m) {
      const Member& member = graph.members[chain->first_member + m];
      for (int i = 0; i < member.operand_count; ++i) {
        if (graph.operands_of(member)[i].input != input) continue;
        traits = &member.op->traits;
        position = i;
        axis = graph.operands_of(member)[i].axis;
      }
    }
    const WindowPlanner planner(graph.vertices[link.from].parameter(), *link.layout, limits);
    const bool is_factor = (traits->weights & input_bit(position)) != 0 && planner.is_matrix();
    const bool is_whole_matrix =
        *link.layout == planner.parameter_.layout && link.layout->shape.elements() > 0 && anomaly_mode() == nullptr;
    link.window = graph.windows.size();
    if (is_factor && axis != uncut && planner.can_be_cut()) {
      graph.windows.push_back(planner.slabs(*chain, axis));
    } else if (traits->looks_up_rows && position == 0 && is_whole_matrix && !planner.parameter_.coding.transposed) {
      graph.windows.push_back(planner.rows(graph.vertices[v].node->shape().elements()));
    } else {
      graph.windows.push_back(planner.whole(is_factor));
    }
  }

  /// A DetectAnomaly looks at every operand, so it needs them whole and dense.
  [[nodiscard]] bool is_matrix() const {
    const Shape& shape = layout_.shape;
    return shape.rank() == 2 && std::min(shape[0], shape[1]) > 1 &&
           std::min(layout_.strides[0], layout_.strides[1]) == 1 && anomaly_mode() == nullptr;
  }

  [[nodiscard]] bool can_be_cut() const {
    const Layout& whole = parameter_.layout;
    if (parameter_.coding.transposed) return layout_ == whole || layout_ == whole.transposed(0, 1);
    return std::max(layout_.strides[0], layout_.strides[1]) % parameter_.block() == 0;
  }

  [[nodiscard]] Layout stored_layout() const {
    if (!parameter_.coding.transposed) return layout_;
    const Layout swapped(Shape(parameter_.shape()[1], parameter_.shape()[0]));
    return layout_ == parameter_.layout ? swapped.transposed(0, 1) : swapped;
  }

  [[nodiscard]] bool must_decode(bool is_factor) const {
    return parameter_.coding.transposed || (parameter_.coding.format && !(is_factor && parameter_.device.is_host));
  }

  [[nodiscard]] std::size_t aligned(std::size_t bytes) const {
    return round_up(static_cast<Index>(bytes), limits_.alignment);
  }

  [[nodiscard]] WeightWindow whole(bool is_factor) const {
    WeightWindow window{.decodes = must_decode(is_factor)};
    if (layout_.shape.elements() == 0) return window;
    // It starts with a block of any format, and is aligned as the whole buffer would be.
    window.first = layout_.offset / 256 * 256;
    window.end = layout_.offset + spanned_elements(layout_);
    if (parameter_.coding.transposed) {
      window.first = 0;
      window.end = parameter_.shape().elements();
    }
    if (parameter_.is_remote()) window.fetched_bytes = aligned(Extract(parameter_, window.first, window.end).bytes());
    if (window.decodes) window.decoded_bytes = aligned(bytes_of(parameter_.type, window.end - window.first));
    return window;
  }

  /// A slab of rows is one read. A slab of columns is a read for each row, so many of those slabs come at once.
  [[nodiscard]] WeightWindow slabs(const Chain& chain, int axis) const {
    WeightWindow window{.kind = WeightWindow::Kind::Slabs,
                        .decodes = must_decode(true),
                        .axis = axis,
                        .workers = chain.workers,
                        .columns = chain.slab,
                        .stored = stored_layout()};
    const Index across = layout_.shape[1 - axis];
    const Index block = parameter_.block();
    const bool by_columns = window.stored.strides[axis] == 1;
    if (by_columns) {
      const auto slab_bytes = static_cast<Index>(parameter_.stored_bytes(round_up(chain.slab, block) * across));
      window.columns *= items_per_tile(ceil_div(ceil_div(chain.width, chain.slab), chain.workers), slab_bytes,
                                       limits_.most_bytes / chain.workers);
    }
    const bool starts_blocks = layout_.offset % block == 0 && (!by_columns || window.columns % block == 0);
    // A pitch of 1 would make a product choose another method.
    window.pitch =
        round_up(std::max<Index>(2, by_columns ? window.columns : across) + (starts_blocks ? 0 : block - 1), block);
    if (parameter_.is_remote())
      window.fetched_bytes = aligned(parameter_.stored_bytes(window.pitch * (by_columns ? across : chain.slab)));
    if (window.decodes) window.decoded_bytes = aligned(bytes_of(parameter_.type, across * chain.slab));
    return window;
  }

  [[nodiscard]] WeightWindow rows(Index elements) const {
    const bool fetches_blocks = parameter_.is_remote() && parameter_.coding.format;
    return {.kind = WeightWindow::Kind::Rows,
            .fetched_bytes = fetches_blocks ? aligned(parameter_.stored_bytes(elements)) : 0};
  }

  const ParameterImpl& parameter_;
  const Layout& layout_;
  const SlabLimits& limits_;
};

}  // namespace slimgrad::detail
