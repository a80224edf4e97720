#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "slimgrad/detail/backend/cuda/map_kernel.hpp"

namespace slimgrad::detail::cuda {

/// The axes of one `map`, merged as far as every operand allows, and its targets sorted into launches. A launch
/// reduces along one set of axes, and its targets are equal views or share no element, so it needs no atomics.
template <Element T>
struct MapPlan {
  using AxisSet = unsigned;

  int rank = 0;
  Index lengths[max_rank] = {};  // From the innermost.
  int source_count = 0;
  int operand_count = 0;
  PackOperand<T> operands[max_map_operands];
  int launch_count = 0;
  int launch_of[max_map_operands] = {};
  AxisSet reduced_in[max_map_operands] = {};  // For each launch.

  MapPlan() = default;

  MapPlan(const Shape& shape, const Source<T>* sources, int from, const Target<T>* targets, int to)
      : source_count(from), operand_count(from + to) {
    const Layout* layouts[max_map_operands];
    for (int i = 0; i < operand_count; ++i) {
      layouts[i] = i < from ? &sources[i].layout : &targets[i - from].view.layout();
      operands[i] = i < from ? operand_for(sources[i]) : operand_for(targets[i - from]);
    }
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      if (shape[axis] == 1) continue;
      bool joins = rank > 0 && shape[axis] > 0 && lengths[rank - 1] > 0;
      for (int i = 0; i < operand_count; ++i) {
        Index* strides = operands[i].strides;
        strides[rank] = layouts[i]->broadcast_stride(axis, shape.rank());
        joins = joins && strides[rank] == strides[rank - 1] * lengths[rank - 1];
      }
      if (joins) {
        lengths[rank - 1] *= shape[axis];
      } else {
        lengths[rank++] = shape[axis];
      }
    }
    if (rank == 0) lengths[rank++] = 1;
    sort_targets();
  }

  void sort_targets() {
    for (int i = source_count; i < operand_count; ++i) {
      if (operands[i].data) place_target(i);
    }
    // A source must last until every launch has read it.
    for (int i = source_count; i < operand_count; ++i) {
      const auto is_overwritten = [&](const PackOperand<T>& source) { return source.data.raw == operands[i].data.raw; };
      if (std::any_of(operands, operands + source_count, is_overwritten)) launch_of[i] = launch_count - 1;
    }
  }

 private:
  static PackOperand<T> operand_for(const Source<T>& source) {
    PackOperand<T> operand;
    operand.data = {const_cast<void*>(source.data.raw), source.data.type};  // Sources are only ever read.
    operand.constant = source.constant;
    operand.key = source.key;
    if (source.kind == Source<T>::Kind::Noise) operand.first_noise = source.layout.offset;
    return operand;
  }

  static PackOperand<T> operand_for(const Target<T>& target) {
    PackOperand<T> operand;
    if (target.view.size() > 0) operand.data = target.view.data();
    operand.rounding = target.rounding;
    operand.write = target.write;
    if (target.write == Write::AssignMax) operand.constant = below_all<T>;
    return operand;
  }

  void place_target(int i) {
    AxisSet reduced = 0;
    for (int axis = 0; axis < rank; ++axis) {
      if (operands[i].strides[axis] == 0 && lengths[axis] != 1) reduced |= 1U << axis;
    }
    operands[i].reduced = reduced != 0;
    int launch = 0;
    for (int j = source_count; j < i; ++j) {
      if (!operands[j].data || operands[j].joins >= 0 || !may_overlap(operands[i], operands[j])) continue;
      if (operands[i].write == Write::Add && operands[i].data.raw == operands[j].data.raw && same_strides(i, j)) {
        operands[i].joins = static_cast<std::int8_t>(j - source_count);
        launch_of[i] = launch_of[j];
        return;
      }
      launch = std::max(launch, launch_of[j] + 1);
    }
    while (reduced != 0 && reduced_in[launch] != 0 && reduced_in[launch] != reduced) ++launch;
    reduced_in[launch] |= reduced;
    launch_of[i] = launch;
    launch_count = std::max(launch_count, launch + 1);
  }

  [[nodiscard]] bool same_strides(int a, int b) const {
    return std::equal(operands[a].strides, operands[a].strides + rank, operands[b].strides);
  }

  /// Whether two views may overlap. It is false for views that lie apart, and for interleaved ones such as two columns
  /// of a matrix.
  [[nodiscard]] bool may_overlap(const PackOperand<T>& a, const PackOperand<T>& b) const {
    if (a.data.type != b.data.type) return false;
    const auto address = [](Address<T> data) { return reinterpret_cast<std::intptr_t>(data.raw) / size_of(data.type); };
    const Index gap = address(b.data) - address(a.data);
    Index reach = 0;
    Index period = 0;
    for (int axis = 0; axis < rank; ++axis) {
      reach += (lengths[axis] - 1) * (gap < 0 ? b : a).strides[axis];
      period = std::gcd(period, std::gcd(a.strides[axis], b.strides[axis]));
    }
    return gap == 0 || (std::abs(gap) <= reach && gap % period == 0);
  }
};

}  // namespace slimgrad::detail::cuda
