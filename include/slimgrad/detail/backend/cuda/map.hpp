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
  static constexpr int width = Pack<T>::width;

  MapAxes axes;
  MapOperand<T> operands[max_map_operands];
  int threads = most_threads;
  Index layers = 1;

  MapLaunch(const MapPlan<T>& plan, int launch, bool may_use_workspace) : plan_(plan), launch_(launch) {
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
    for (int i = 0; i < plan.operand_count; ++i) count_in_packs(operands[i]);
  }

  [[nodiscard]] Index blocks() const { return ceil_div(axes.kept, threads / axes.group); }

  /// The map that merges the layers of a reduced target.
  [[nodiscard]] MapPlan<T> merge_of(int target) const {
    MapPlan<T> merge;
    merge.source_count = 1;
    merge.operand_count = 2;
    MapOperand<T>& from = merge.operands[0];
    MapOperand<T>& to = merge.operands[1] = plan_.operands[target];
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
        const Index length = axis == 0 ? ceil_div(plan_.lengths[0], width) : plan_.lengths[axis];
        if (axis == 0) axes.packed_axis = axes.rank;
        (reduced ? axes.reduced : axes.kept) *= length;
        if (!reduced) kept_elements_ *= plan_.lengths[axis];
        for (int i = 0; i < plan_.operand_count; ++i) operands[i].strides[axes.rank] = plan_.operands[i].strides[axis];
        order_[axes.rank] = axis;
        axes.lengths[axes.rank++] = std::max<Index>(length, 1);
      }
    }
    axes.packed_elements = plan_.lengths[0];
  }

  void divide_work(Index layered_targets) {
    const auto power_above = [](Index count) { return static_cast<Index>(std::bit_ceil<std::uint64_t>(count)); };
    const Index wanted = ceil_div(context().busy_threads(), std::max<Index>(axes.kept, 1));
    const bool along_packs = axes.packed_axis >= axes.kept_rank;
    const Index fewest = along_packs ? warp_size : 1;
    const Index most = along_packs ? most_threads : most_threads / std::min<Index>(warp_size, power_above(axes.kept));
    axes.group = static_cast<int>(std::min(std::clamp(power_above(wanted), fewest, most), power_above(axes.reduced)));
    threads = static_cast<int>(std::clamp<Index>(power_above(axes.kept * axes.group), warp_size, most_threads));
    axes.spacing = along_packs ? 1 : threads / axes.group;
    if (layered_targets == 0) return;

    // With fewer than 16 terms per thread a second launch does not pay, and with over 256 a thread's sum loses
    // accuracy.
    const Index terms = axes.reduced / axes.group;
    const Index room = Context::workspace_bytes / sizeof(T) / layered_targets / kept_elements_;
    layers = std::max(std::min(wanted / axes.group, terms / 16), terms / 256);
    layers = std::max<Index>(1, std::min({layers, room, Index{65'535}}));
  }

  void redirect_to_workspace() {
    T* next = static_cast<T*>(context().workspace);
    for (int i = plan_.source_count; i < plan_.operand_count; ++i) {
      MapOperand<T>& target = operands[i];
      if (!target.reduced) continue;
      target.data = std::exchange(next, next + layers * kept_elements_);
      if (target.write == Write::Add) target.write = Write::Assign;
      target.layer_stride = 1;
      for (int axis = 0; axis < axes.kept_rank; ++axis) {
        target.strides[axis] = std::exchange(target.layer_stride, target.layer_stride * plan_.lengths[order_[axis]]);
      }
    }
  }

  void count_in_packs(MapOperand<T>& operand) const {
    operand.step = std::exchange(operand.strides[axes.packed_axis], operand.strides[axes.packed_axis] * width);
    const auto is_whole = [](Index stride) { return stride % width == 0; };
    operand.aligned = operand.data && operand.data.type != Type::Byte && !operand.rounding.on &&
                      reinterpret_cast<std::uintptr_t>(operand.data.raw) % (width * size_of(operand.data.type)) == 0 &&
                      operand.step == 1 && is_whole(operand.layer_stride) &&
                      std::all_of(operand.strides, operand.strides + axes.rank, is_whole);
  }

  const MapPlan<T>& plan_;
  int launch_;
  int order_[max_rank] = {};  // The plan's axis behind each of the kernel's.
  Index kept_elements_ = 1;
};

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
void start_map(const void* kernel, const MapLaunch<T>& work) {
  MapArguments<T, Sources + Targets> arguments{work.axes, {}};
  std::copy_n(work.operands, Sources + Targets, arguments.operands);
  launch(map_kernel<Sources, Targets, T, Kernel>, work.blocks(), work.layers, work.threads,
         *static_cast<const Kernel*>(kernel), arguments);
}

/// Everything in `map` that does not depend on the kernel.
template <Element T>
[[gnu::noinline]] void drive_map(const void* kernel, void (*start)(const void*, const MapLaunch<T>&),
                                 const MapPlan<T>& plan) {
  const ContextLock gpu;
  for (int launch = 0; launch < plan.launch_count; ++launch) {
    const MapLaunch<T> work(plan, launch, true);
    start(kernel, work);
    for (int i = plan.source_count; work.layers > 1 && i < plan.operand_count; ++i) {
      if (!work.operands[i].reduced) continue;
      const Identity copy;
      start_map<1, 1, T, Identity>(&copy, {work.merge_of(i), 0, false});
    }
  }
}

template <int Sources, int Targets, Element T, std::copy_constructible Kernel>
void map(const Kernel& kernel, const Shape& shape, const Source<T>* sources, const Target<T>* targets) {
  static_assert(Sources + Targets <= max_map_operands);
  static_assert(std::is_trivially_copyable_v<Kernel>,
                "slimgrad: a function or rule that runs on the GPU is copied there, so it can hold only plain data");
  drive_map<T>(&kernel, start_map<Sources, Targets, T, Kernel>, {shape, sources, Sources, targets, Targets});
}

}  // namespace slimgrad::detail::cuda
