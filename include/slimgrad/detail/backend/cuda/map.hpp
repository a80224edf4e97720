#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>

#include "slimgrad/detail/backend/cuda/map_plan.hpp"

namespace slimgrad::detail::cuda {

/// One launch of a MapPlan: how its positions are divided among threads. Neighbouring threads take neighbouring packs.
/// A long reduction to few elements is also cut into layers of blocks, whose partial results wait in the workspace.
template <Element T>
struct MapLaunch {
  MapAxes axes;
  PackOperand<T> operands[max_map_operands];
  int threads = most_threads;
  Index layers = 1;

  MapLaunch(const MapPlan<T>& plan, int width, int launch, bool may_use_workspace)
      : plan_(plan), width_(width), launch_(launch) {
    std::copy_n(plan.operands, plan.operand_count, operands);
    Index reduced_targets = 0;
    for (int i = plan.source_count; i < plan.operand_count; ++i) {
      if (plan.launch_of[i] != launch || operands[i].joins >= 0) operands[i].data = {};
      operands[i].reduced = operands[i].reduced && operands[i].data;
      reduced_targets += operands[i].reduced ? 1 : 0;
    }
    order_axes();
    divide_work(may_use_workspace ? reduced_targets : 0);
    if (layers > 1) redirect_to_workspace();
    axes.fits_int32 = std::max(axes.kept, axes.reduced) <= max_int32;
    for (int i = 0; i < plan.operand_count; ++i) count_in_packs(operands[i]);
    arrange_runs();
  }

  template <int Count>
  [[nodiscard]] MapArguments<T, Count> arguments() const {
    MapArguments<T, Count> all{axes, {}};
    std::copy_n(operands, Count, all.operands);
    return all;
  }

  [[nodiscard]] Index blocks() const { return ceil_div(axes.kept, threads / axes.group()); }

  /// The map that merges the layers of a reduced target.
  [[nodiscard]] MapPlan<T> merge_of(int target) const {
    MapPlan<T> merge;
    merge.source_count = 1;
    merge.operand_count = 2;
    PackOperand<T>& from = merge.operands[0];
    PackOperand<T>& to = merge.operands[1] = plan_.operands[target];
    from.data = operands[target].data;
    for (Index stride = 1; merge.rank <= axes.kept_rank; stride *= merge.lengths[merge.rank++]) {
      const bool kept = merge.rank < axes.kept_rank;
      merge.lengths[merge.rank] = kept ? plan_.lengths[order_[merge.rank]] : layers;
      from.strides[merge.rank] = stride;
      to.strides[merge.rank] = kept ? plan_.operands[target].strides[order_[merge.rank]] : 0;
    }
    merge.sort_targets();
    return merge;
  }

 private:
  void order_axes() {
    for (const bool reduced : {false, true}) {
      axes.kept_rank = axes.rank;
      for (int axis = 0; axis < plan_.rank; ++axis) {
        if (((plan_.reduced_in[launch_] >> axis & 1U) != 0) != reduced) continue;
        const Index length = axis == 0 ? ceil_div(plan_.lengths[0], width_) : plan_.lengths[axis];
        if (axis == 0) axes.packed_axis = axes.rank;
        (reduced ? axes.reduced : axes.kept) *= length;
        if (!reduced) kept_elements_ *= plan_.lengths[axis];
        for (int i = 0; i < plan_.operand_count; ++i) operands[i].strides[axes.rank] = plan_.operands[i].strides[axis];
        order_[axes.rank] = axis;
        axes.lengths[axes.rank++] = Divisor(std::max<Index>(length, 1));
      }
    }
    axes.packed_elements = plan_.lengths[0];
  }

  void divide_work(Index layered_targets) {
    const Index wanted = ceil_div(context().busy_threads(), std::max<Index>(axes.kept, 1));
    const bool along_packs = axes.packed_axis >= axes.kept_rank;
    const Index fewest = along_packs ? warp_size : 1;
    const Index most = along_packs ? most_threads : most_threads / std::min<Index>(warp_size, power_above(axes.kept));
    const Index group = std::min(std::clamp(power_above(wanted), fewest, most), power_above(axes.reduced));
    threads = block_size(axes.kept * group);
    axes.group_bits = std::countr_zero<std::uint64_t>(group);
    axes.spacing_bits = along_packs ? 0 : std::countr_zero<std::uint64_t>(threads / group);
    if (layered_targets == 0) return;

    // With fewer than 16 terms per thread a second launch does not pay, and with over 256 a thread's sum loses
    // accuracy.
    const Index terms = axes.reduced / group;
    const Index room = Context::workspace_bytes / sizeof(T) / layered_targets / kept_elements_;
    layers = std::max(std::min(wanted / group, terms / 16), terms / 256);
    layers = std::max<Index>(1, std::min({layers, room, Index{65'535}}));
  }

  void redirect_to_workspace() {
    T* next = static_cast<T*>(context().workspace);
    for (int i = plan_.source_count; i < plan_.operand_count; ++i) {
      PackOperand<T>& target = operands[i];
      if (!target.reduced) continue;
      target.data = std::exchange(next, next + layers * kept_elements_);
      if (target.write == Write::Add) target.write = Write::Assign;
      target.layer_stride = 1;
      for (int axis = 0; axis < axes.kept_rank; ++axis) {
        target.strides[axis] = std::exchange(target.layer_stride, target.layer_stride * plan_.lengths[order_[axis]]);
      }
    }
  }

  void count_in_packs(PackOperand<T>& operand) {
    std::fill(operand.strides + axes.rank, operand.strides + max_rank, 0);
    operand.step = std::exchange(operand.strides[axes.packed_axis], operand.strides[axes.packed_axis] * width_);
    operand.find_alignment(width_);
    axes.fits_int32 = axes.fits_int32 && std::ranges::max(operand.strides) <= max_int32;
  }

  /// Runs follow the last axis. Without a reduction they have up to 8 packs, as long as that leaves enough threads.
  void arrange_runs() {
    const int last = axes.rank - 1;
    Index positions = layers * axes.group();  // Of that axis, in a step.
    if (axes.reduces()) {
      axes.run_step = positions;
      axes.run_end = axes.reduced;
      axes.is_straight = last == axes.kept_rank;
    } else {
      const Index length = axes.lengths[last].value;
      const Index packs = std::clamp<Index>(axes.kept / (2 * context().busy_threads()), 1, 8);
      positions = std::min(length, round_up(ceil_div(length, packs), last == 0 ? most_threads : 1));
      axes.run_end = axes.kept;
      axes.run_step = axes.kept = axes.kept / length * positions;
    }
    axes.run_elements = last == axes.packed_axis ? positions * width_ : 0;
    for (int i = 0; i < plan_.operand_count; ++i) operands[i].run_stride = positions * operands[i].strides[last];
  }

  const MapPlan<T>& plan_;
  int width_;
  int launch_;
  int order_[max_rank] = {};  // The plan's axis behind each of the kernel's.
  Index kept_elements_ = 1;
};

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
void start_map(const void* kernel, const MapLaunch<T>& work) {
  launch(map_kernel<Sources, Targets, T, Kernel>, work.blocks(), work.layers, work.threads,
         *static_cast<const Kernel*>(kernel), work.template arguments<Sources + Targets>());
}

/// The targets of one launch have the same axes, so one more launch merges the layers of several.
template <Element T>
void merge_layers(const MapPlan<T>& plan, const MapLaunch<T>& work) {
  const auto is_reduced = [](const PackOperand<T>& operand) { return operand.reduced; };
  Merges<T> merges;
  for (int i = plan.source_count, count = 0; i < plan.operand_count; ++i) {
    if (!is_reduced(work.operands[i])) continue;
    const MapPlan<T> own = work.merge_of(i);
    const MapLaunch<T> merge(own, pack_width<T, 2>, 0, false);
    merges.each[count++] = merge.template arguments<2>();
    if (count == Merges<T>::most || std::none_of(work.operands + i + 1, work.operands + plan.operand_count, is_reduced))
      launch(merge_kernel<T>, merge.blocks(), std::exchange(count, 0), merge.threads, merges);
  }
}

/// Everything in `map` that does not depend on the kernel.
template <Element T>
[[gnu::noinline]] void drive_map(const void* kernel, void (*start)(const void*, const MapLaunch<T>&), int width,
                                 const MapPlan<T>& plan) {
  const ContextLock gpu;
  for (int launch = 0; launch < plan.launch_count; ++launch) {
    const MapLaunch<T> work(plan, width, launch, true);
    start(kernel, work);
    if (work.layers > 1) merge_layers(plan, work);
  }
}

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
void map(const Kernel& kernel, const Shape& shape, const Source<T>* sources, const Target<T>* targets) {
  static_assert(Sources + Targets <= max_map_operands);
  static_assert(std::is_trivially_copyable_v<Kernel>,
                "slimgrad: a function or rule that runs on the GPU is copied there, so it can hold only plain data");
  drive_map<T>(&kernel, start_map<Sources, Targets, T, Kernel>, pack_width<T, Sources + Targets>,
               {shape, sources, Sources, targets, Targets});
}

}  // namespace slimgrad::detail::cuda
