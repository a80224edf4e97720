#pragma once

// Ops that read a log_softmax go straight to its logits, so that it is never stored.

#include <optional>

#include "slimgrad/tensor/tensor.hpp"

namespace slimgrad::detail {

/// If `x` is whole rows of a log_softmax that has yet to run, the same rows of its logits.
inline std::optional<Edge> logits_behind(const Edge& x) {
  const Node& node = *x.node;
  if (node.kind != Node::Kind::Op || node.value || node.is_dropped || !static_cast<const Op&>(node).normalizes_logits())
    return std::nullopt;
  const Edge& logits = node.inputs[0];
  if (x.shape().rank() == 0 || x.shape()[-1] != node.shape()[-1] || !lies_in_rows(x.layout, node.shape()[-1]))
    return std::nullopt;
  if (x.layout == node.layout) return logits;
  if (!logits.layout.is_dense()) return std::nullopt;
  Layout rows = x.layout;
  rows.offset += logits.layout.offset;
  return logits.viewed(rows);
}

/// The same, for an op that is going to read them in the place of `x`. Otherwise `x`.
inline Edge bypass_log_softmax(const Edge& x) {
  const std::optional<Edge> logits = logits_behind(x);
  if (logits) static_cast<Op&>(*x.node).is_bypassed = true;
  return logits.value_or(x);
}

}  // namespace slimgrad::detail
