#pragma once

#include <algorithm>

#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// How many rows of a sparse gradient are updated at a time. Whole cache lines of each buffer are, and stay cached.
inline Index rows_per_update(Index rows, Index width) {
  return round_up(std::clamp<Index>((Index{64} << 10) / std::max<Index>(width, 1), 1, std::max<Index>(rows, 1)), 64);
}

/// The room for a low-precision parameter's rounded copy of that many rows.
inline std::size_t rounded_rows_bytes(const ParameterImpl& parameter, Index rows) {
  if (!is_low_precision(parameter.type)) return 0;
  return round_up(static_cast<Index>(bytes_of(parameter.type, rows * parameter.shape()[1])), 256);
}

/// Makes a parameter's gradient a list of at most that many rows, beside those that it stores.
[[gnu::cold]] inline void make_sparse(Vertex& vertex, Index rows) {
  const ParameterImpl& parameter = vertex.parameter();
  UpdateIntent& intent = vertex.intent;
  if (!intent.only_stores && intent.row_bytes == 0) {
    fail<ValueError>(describe(parameter),
                     " has a sparse gradient, which needs Accumulate, or a rule that updates each ",
                     "row by itself: Sgd, Adam, AdamW, or AdamW8bit if a row is a multiple of 256. It cannot be used ",
                     "with DataParallel. Choose one of those, or leave out the embedding's .sparse");
  }
  vertex.rows = std::min(rows + parameter.rows.count, parameter.shape()[0]);
  intent.takes_slabs = false;
  intent.scratch_bytes = intent.only_stores ? 0 : rounded_rows_bytes(parameter, vertex.rows);
  intent.window_bytes = intent.row_bytes * rows_per_update(vertex.rows, parameter.shape()[1]);
}

/// A gradient is sparse if all its terms are: those of sparse embeddings, and what the parameter stores.
inline void find_sparse_gradients(Graph& graph) {
  const auto may_be_sparse = [](const Vertex& vertex) {
    return vertex.updated ? static_cast<bool>(vertex.parameter().rows)
                          : vertex.gradient && !vertex.resident && vertex.op().traits.is_sparse;
  };
  if (std::none_of(graph.vertices.begin(), graph.vertices.end(), may_be_sparse)) return;
  constexpr Index dense = -1;
  List<Index> rows(graph.size());
  for (int v = 0; v < graph.size(); ++v) {
    for (const Link& link : graph.inputs(v)) {
      if (!link.gradient || rows[link.from] == dense) continue;
      const Vertex& reader = graph.vertices[v];
      const bool is_sparse = reader.op().traits.is_sparse && *link.layout == graph.vertices[link.from].node->layout;
      rows[link.from] = is_sparse ? rows[link.from] + reader.node->shape()[0] : dense;
    }
  }
  for (int v = 0; v < graph.size(); ++v) {
    Vertex& vertex = graph.vertices[v];
    if (vertex.updated && rows[v] != dense && !vertex.parameter().gradient) make_sparse(vertex, rows[v]);
  }
}

}  // namespace slimgrad::detail
