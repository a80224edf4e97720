#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "slimgrad/detail/backend/taps.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/views.hpp"

namespace slimgrad {

struct MaxPoolOptions {
  Extent stride = 0;  ///< 0 stands for the kernel's size.
  Extent padding = 0;
  Extent dilation = 1;
  bool ceil_mode = false;  ///< Adds a last window that is cut short, where pixels would be left over.
};

struct AvgPoolOptions {
  Extent stride = 0;  ///< 0 stands for the kernel's size.
  Extent padding = 0;
  bool count_include_pad = true;  ///< Whether the padding counts, as zeros.
  bool ceil_mode = false;
};

namespace detail {

enum class Pooling : std::uint8_t { Max, Mean, MeanOfInside };

/// Max or average pooling. Where it needs scratch it takes a few images at a time, which stay in the cache.
template <Real T, Device D>
class Pool2d final : public Op {
 public:
  Pool2d(std::string_view name, Pooling pooling, const Window& window, const Edge& x)
      : Op(x.node->type, window.result(x.shape(), x.shape()[3]), describe(name, pooling, window, x), edges(x)),
        pooling_(pooling),
        window_(window) {
    traits.form = pooling == Pooling::Max ? Form::MaxPool : Form::Multilinear;
  }

  [[nodiscard]] const Window& window() const { return window_; }

  void forward(const Call& call) const override {
    if (pooling_ == Pooling::Max) {
      return with_storage([&]<Real S>(S) {
        Backend<D>::template max_pool<S>(window_, stored_as<S>(call.input<T>(0)), stored_as<S>(call.output<T>()));
      });
    }
    const Source<T> divisor = count_terms(call);
    for_each_run(call, [&](auto own, const Region<T>& sums) {
      const Region<const T> x = own(call.input<T>(0));
      const Region<T> y = own(call.output<T>());
      fill<T, D>(sums, 0);
      for_each_tap(window_, [&](const Tap& tap) {
        copy<T, D>(tap.inputs(x).shape(), tap.inputs(x), {tap.outputs(sums), Write::Add});
      });
      map<T, D>(Quotient{}, y.shape(), {sums, divisor}, {y});
    });
  }

  [[nodiscard]] Needs needs(int /*input*/) const override {
    return pooling_ == Pooling::Max ? Needs{true, all_inputs, true} : Needs{};
  }
  [[nodiscard]] int cut_axis(Cut /*cut*/, int /*input*/) const override { return 3; }

  /// Windows overlap, so a gradient that is rounded, or that may take the place of the input, is summed in scratch.
  void backward(const Call& call) const override {
    if constexpr (std::same_as<D, Cuda>) {
      if (needs_no_scratch(pooling_)) {
        return Backend<D>::template max_pool_gradient<T>(window_, call.input<T>(0), call.output<T>(),
                                                         call.output_gradient<T>(), call.input_gradient<T>(0));
      }
    }
    const Source<T> divisor = pooling_ == Pooling::Max ? Source<T>(1) : count_terms(call);
    const bool sums_apart = traits.gradient_over_value != 0 || is_low_precision(type);
    const Target<T> whole = call.input_gradient<T>(0);
    for_each_run(call, [&](auto own, const Region<T>& left) {
      const Target<T> result(own(whole.view), whole.write);
      const Region<T> sums = ready_to_add<T, D>(
          sums_apart ? Target<T>(Region<T>(left.data() + left.size(), result.view.shape())) : result);
      if (pooling_ != Pooling::Max) {
        map<T, D>(Quotient{}, left.shape(), {own(call.output_gradient<T>()), divisor}, {left});
        for_each_tap(window_, [&](const Tap& tap) {
          copy<T, D>(tap.outputs(left).shape(), tap.outputs(left), {tap.inputs(sums), Write::Add});
        });
      } else if constexpr (std::same_as<D, Cpu>) {
        with_storage([&]<Real S>(S) {
          Backend<D>::template route_to_maxima<S>(window_, stored_as<S>(own(call.input<T>(0))),
                                                  stored_as<S>(own(call.output<T>())),
                                                  stored_as<S>(own(call.output_gradient<T>())), stored_as<T>(sums));
        });
      }
      if (sums_apart) copy<T, D>(sums.shape(), sums, result);
    });
  }

 private:
  /// Calls `visit` with a value of the type that the elements are stored in.
  template <std::invocable<T> Visit>
  void with_storage(Visit visit) const {
    if constexpr (std::same_as<T, float>) {
      if (type == Type::Bfloat16) return visit(bfloat16{});
    }
    visit(T{});
  }

  static bool needs_no_scratch(Pooling pooling) { return std::same_as<D, Cuda> && pooling == Pooling::Max; }

  /// Whether the gradient may take the place of the input. That costs scratch for whole images, so they must be small
  /// beside the batch.
  static bool overwrites(Pooling pooling, const Shape& x) {
    return pooling == Pooling::Max && 8 * images_at_once(x) <= x[0];
  }

  static Index images_at_once(const Shape& x) {
    return items_per_tile(x[0], column_bytes(x, 0, type_of<T>), Backend<D>::slab_limits().most_bytes / 8);
  }

  /// The divisors are given the space of one image's outputs, so that a slab's fraction of the scratch holds them too.
  static Traits describe(std::string_view name, Pooling pooling, const Window& window, const Edge& x) {
    const Shape result = window.result(x.shape(), x.shape()[3]);
    checked_elements(name, result);
    const double cost = cost_of_passes(result, 2) * static_cast<double>(window.taps());
    if (needs_no_scratch(pooling)) return {.name = name, .cost = cost, .columns = Columns::Local};
    const Index images = images_at_once(x.shape());
    const std::size_t outputs = pooling == Pooling::Max ? 0 : (images + 1) * column_bytes(result, 0, type_of<T>);
    return {.name = name,
            .cost = cost,
            .gradient_over_value = overwrites(pooling, x.shape()) ? input_bit(0) : 0,
            .columns = Columns::Local,
            .forward_scratch = outputs,
            .backward_scratch = outputs + (overwrites(pooling, x.shape()) || is_low_precision(x.node->type)
                                               ? images * column_bytes(x.shape(), 0, type_of<T>)
                                               : 0)};
  }

  /// What each mean is divided by.
  [[nodiscard]] Source<T> count_terms(const Call& call) const {
    Window counted = window_;
    for (Slide* slide : {&counted.down, &counted.across}) {
      if (pooling_ == Pooling::Mean) slide->inputs += 2 * std::exchange(slide->padding, 0);
    }
    const auto is_whole = [](const Slide& s) {
      return s.padding == 0 && (s.outputs - 1) * s.stride + s.kernel <= s.inputs;
    };
    if (shape().elements() == 0 || (is_whole(counted.down) && is_whole(counted.across)))
      return static_cast<T>(window_.taps());
    const Region<T> counts = ready_to_add<T, D>(call.scratch_piece<T>(0, {1, shape()[1], shape()[2], 1}));
    for_each_tap(counted, [&](const Tap& tap) {
      copy<T, D>(tap.outputs(counts).shape(), T{1}, {tap.outputs(counts), Write::Add});
    });
    return counts;
  }

  /// Calls `visit(own, room)`, where `own` takes a run of images from a view, and `room` fits their outputs. For
  /// maxima it is empty.
  template <std::copy_constructible Visit>
  void for_each_run(const Call& call, Visit visit) const {
    Shape result = call.result.layout->shape;
    if (pooling_ == Pooling::Max) result[1] = 0;
    if (result[3] == 0) return;
    T* const room = call.scratch ? static_cast<T*>(call.scratch) + with_length(result, 0, 1).elements() : nullptr;
    Tiling{result[0], images_}.for_each<D>([&](const WorkTile& tile) {
      visit([&](const auto& view) { return sliced(view, 0, tile.first, tile.end); },
            Region<T>(room, with_length(result, 0, tile.end - tile.first)));
    });
  }

  Pooling pooling_;
  Window window_;
  Index images_ = images_at_once(inputs[0].shape());
};

inline namespace engine {

template <std::floating_point T, Device D>
Edge pool_edge(std::string_view op, Pooling pooling, const Edge& x, Extent kernel, Extent stride, Extent padding,
               Extent dilation, bool ceil_mode) {
  const Window window =
      checked_window(op, x.shape(), kernel, stride == 0 ? kernel : stride, padding, dilation, ceil_mode);
  if (2 * padding.height > kernel.height || 2 * padding.width > kernel.width) {
    fail<ShapeError>(op, ": the padding is ", padding, " but may be at most half of the kernel, which is ", kernel);
  }
  return make_edge<Pool2d<T, D>>(op, pooling, window, x);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(pool_edge);

}  // namespace engine

template <TensorLike X>
TensorFor<X> pool(std::string_view op, Pooling pooling, const X& x, Extent kernel, Extent stride, Extent padding,
                  Extent dilation, bool ceil_mode) {
  require_real<X>();
  return tensor_like<X>(
      pool_edge<ComputedOf<X>, DeviceOf<X>>(op, pooling, edge_of(x), kernel, stride, padding, dilation, ceil_mode));
}

}  // namespace detail

/// The maximum of each window of channels-last images. NaN propagates, and the first of a tie gets the gradient.
/// x: [batch, height, width, channels] -> [batch, out_height, out_width, channels]
template <TensorLike X>
detail::TensorFor<X> max_pool2d(const X& x, Extent kernel, const MaxPoolOptions& options = {}) {
  return detail::pool("max_pool2d", detail::Pooling::Max, x, kernel, options.stride, options.padding, options.dilation,
                      options.ceil_mode);
}

/// The mean of each window of channels-last images.
/// x: [batch, height, width, channels] -> [batch, out_height, out_width, channels]
template <TensorLike X>
detail::TensorFor<X> avg_pool2d(const X& x, Extent kernel, const AvgPoolOptions& options = {}) {
  return detail::pool("avg_pool2d", options.count_include_pad ? detail::Pooling::Mean : detail::Pooling::MeanOfInside,
                      x, kernel, options.stride, options.padding, 1, options.ceil_mode);
}

}  // namespace slimgrad
