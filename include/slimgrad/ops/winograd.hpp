#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <limits>
#include <numeric>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/core/window.hpp"
#include "slimgrad/detail/graph/op.hpp"
#include "slimgrad/detail/graph/tiling.hpp"

namespace slimgrad::detail {

/// How one direction of a Winograd convolution is cut into tasks. Each has a group of the output channels, whose
/// transformed weights it keeps for itself, and a part of the tiles.
struct WinogradPartition {
  Index outputs;
  Index tiles;
  cpu::WinogradScratch layout{};
  Index groups;
  int parts;
  int workers;

  WinogradPartition(Index inputs, const Shape& result, const SlabLimits& limits,
                    Index most_parts = std::numeric_limits<int>::max())
      : outputs(result[3]), tiles(tiles_of(result)) {
    const Index fit = limits.most_bytes * 5 / 8 / bytes_at_points(inputs);
    groups = ceil_div(outputs, std::max<Index>(64, fit / 64 * 64));
    const Index group = std::min(outputs, round_up(ceil_div(outputs, groups), 64));
    groups = ceil_div(outputs, group);
    const Index most = most_workers(inputs, group, limits);
    const Index even = groups >= 4 * most ? 1 : most / std::gcd(groups, most);
    parts = static_cast<int>(std::clamp<Index>(tiles / 12, 1, std::min(even, most_parts)));
    workers = static_cast<int>(std::min(most, groups * parts));
    const Index room = (limits.most_bytes + 8 * limits.bytes * limits.workers) / workers;
    const Index block = std::clamp<Index>(room / bytes_at_points(inputs + group) / 6 * 6, 12, 72);
    const Index own = ceil_div(tiles, parts);
    layout = {inputs, group, round_up(ceil_div(own, ceil_div(own, block)), 6)};
  }

  static Index bytes_at_points(Index count) { return cpu::WinogradScratch::points * count * Index{sizeof(float)}; }

  /// How many may each hold the transformed weights of a group.
  static int most_workers(Index inputs, Index group, const SlabLimits& limits) {
    const Index room = 2 * limits.most_bytes + 8 * limits.bytes * limits.workers;
    return static_cast<int>(std::clamp<Index>(room / bytes_at_points(inputs * round_up(group, 64)), 1, limits.workers));
  }

  static Index tiles_of(const Shape& result) { return result[0] * ceil_div(result[1], 4) * ceil_div(result[2], 4); }

  [[nodiscard]] Index scratch() const { return workers * layout.size(); }

  /// Calls `visit(output channels, part, tiles, scratch)` for each task.
  void for_each_task(const Call& call, FunctionRef<void(Range, int, Range, float*)> visit) const {
    std::atomic<Index> next = 0;
    Backend<Cpu>::run_workers(workers, [&](int worker) {
      for (Index task = next++; task < groups * parts; task = next++) {
        const Index first = task / parts * layout.outputs;
        const auto part = static_cast<int>(task % parts);
        visit({first, std::min(outputs, first + layout.outputs)}, part, even_part(tiles, 1, part, parts),
              static_cast<float*>(call.scratch) + worker * layout.size());
      }
    });
  }
};

/// The CPU's native kernel for 3 x 3 convolutions with a stride of 1, in float whether S is float or bfloat16.
template <Real S>
class WinogradConvolution final : public NativeKernel {
 public:
  WinogradConvolution(const Window& window, const Shape& x, const Shape& result)
      : top_(window.down.padding),
        left_(window.across.padding),
        weight_size_(9 * x[3] * result[3]),
        forward_(x[3], result, Backend<Cpu>::slab_limits()),
        transposed_(result[3], x, Backend<Cpu>::slab_limits()),
        correlating_(x[3], result, Backend<Cpu>::slab_limits(), most_terms(weight_size_)) {}

  /// The transforms need enough channels and tiles to repay them, and the tiles must be at least half full. A third of
  /// the threads must be able to take part.
  static bool suits(const Window& window, const Layout& x, const Layout& weight, const Shape& result) {
    const auto is_plain = [](const Slide& slide) {
      return slide.kernel == 3 && slide.stride == 1 && slide.dilation == 1;
    };
    const Index tiles = WinogradPartition::tiles_of(result);
    const SlabLimits limits = Backend<Cpu>::slab_limits();
    if (3 * WinogradPartition::most_workers(std::max(x.shape[3], result[3]), 64, limits) < limits.workers) return false;
    return is_plain(window.down) && is_plain(window.across) && weight.shape[1] == x.shape[3] && x.strides[3] == 1 &&
           weight.strides[2] == 3 && weight.strides[3] == 1 && std::min(x.shape[3], result[3]) >= 16 && tiles >= 8 &&
           drop_last(result).elements() >= 8 * tiles && forced_tile_length() == 0;
  }

  [[nodiscard]] std::size_t workspace_bytes(bool backward) const override {
    const Index correlating = correlating_.scratch() + correlating_.parts * weight_size_;
    return (backward ? std::max(correlating, transposed_.scratch()) : forward_.scratch()) * sizeof(float);
  }

  void forward(const Call& call) const override {
    convolve(call, false, call.input<float>(0), call.optional_input<float>(2), call.output<float>());
  }

  void backward(const Call& call) const override {
    const Region<const float> gradient = call.output_gradient<float>();
    if (const Target<float> x = call.input_gradient<float>(0)) convolve(call, true, gradient, {}, x);
    if (const Target<float> weight = call.input_gradient<float>(1)) correlate(call, gradient, weight);
    copy<float, Cpu>(gradient.shape(), gradient, call.input_gradient<float>(2));
  }

 private:
  /// The input's gradient is a convolution too, with the weight transposed and flipped.
  void convolve(const Call& call, bool transposes, const Region<const float>& images, const Region<const float>& bias,
                const Target<float>& to) const {
    const WinogradPartition& plan = transposes ? transposed_ : forward_;
    View<const S> weight = stored_as<S>(call.input<float>(1));
    if (transposes) weight = {weight.data(), weight.layout().transposed(0, 1)};
    plan.for_each_task(call, [&](Range channels, int /*part*/, Range tiles, float* scratch) {
      const auto own = [&](const auto& view, int axis) { return sliced(view, axis, channels.begin, channels.end); };
      Backend<Cpu>::winograd<S>({.images = stored_as<S>(images),
                                 .top = transposes ? 2 - top_ : top_,
                                 .left = transposes ? 2 - left_ : left_,
                                 .tiles = tiles,
                                 .layout = plan.layout,
                                 .scratch = scratch,
                                 .weight = own(weight, 0),
                                 .flips = transposes,
                                 .bias = bias ? own(stored_as<S>(bias), 0) : View<const S>(),
                                 .outputs = own(stored_as<S>(to.view), 3),
                                 .adds = to.write == Write::Add});
    });
  }

  /// How many terms of the weight's gradient there is room for.
  static Index most_terms(Index weight_size) {
    const SlabLimits limits = Backend<Cpu>::slab_limits();
    return 1 + (limits.most_bytes + 2 * limits.bytes * limits.workers) / (weight_size * Index{sizeof(float)});
  }

  /// Each part of the tiles gives a term of the weight's gradient.
  void correlate(const Call& call, const Region<const float>& gradient, const Target<float>& to) const {
    const Shape& shape = to.view.shape();
    float* const terms = static_cast<float*>(call.scratch) + correlating_.scratch();
    correlating_.for_each_task(call, [&](Range channels, int part, Range tiles, float* scratch) {
      Backend<Cpu>::winograd<S>({.images = stored_as<S>(call.input<float>(0)),
                                 .top = top_,
                                 .left = left_,
                                 .tiles = tiles,
                                 .layout = correlating_.layout,
                                 .scratch = scratch,
                                 .incoming = sliced(stored_as<S>(gradient), 3, channels.begin, channels.end),
                                 .of_weight = terms + part * weight_size_ + channels.begin * shape[1] * 9});
    });
    const Region<float> total(terms, shape);
    for (int part = 1; part < correlating_.parts; ++part)
      copy<float, Cpu>(shape, Region<float>(terms + part * weight_size_, shape), {total, Write::Add});
    copy<float, Cpu>(shape, total, to);
  }

  Index top_;
  Index left_;
  Index weight_size_;
  WinogradPartition forward_;
  WinogradPartition transposed_;
  WinogradPartition correlating_;
};

}  // namespace slimgrad::detail
