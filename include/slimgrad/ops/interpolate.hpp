#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "slimgrad/detail/core/window.hpp"
#include "slimgrad/ops/gather.hpp"

namespace slimgrad {

enum class Interpolation : std::uint8_t { Nearest, Bilinear };

struct InterpolateOptions {
  Interpolation mode = Interpolation::Nearest;
  bool align_corners = false;  ///< For Bilinear: the centres of the corner pixels coincide, and not the images' edges.
};

namespace detail {

struct Lerp {
  static constexpr InputSet reads(int slope) { return slope < 2 ? input_bit(2) : all_inputs; }

  template <Lane V>
  SLIMGRAD_FN V value(V a, V b, V fraction) const {
    return fma(b, fraction, a * (V(1) - fraction));
  }

  template <Lane V>
  SLIMGRAD_FN Lanes<V, 3> slopes(V a, V b, V fraction, V /*y*/) const {
    return {V(1) - fraction, fraction, b - a};
  }
};

/// Gives `axis` of images a new length. The arithmetic of the positions is PyTorch's, so that they round the same way.
template <std::floating_point T, Device D>
Edge resample(const Edge& x, int axis, Index length, const InterpolateOptions& options) {
  const Index old = x.shape()[axis];
  if (old == length) return x;
  std::vector<std::int64_t> below(length);
  std::vector<std::int64_t> above(length);
  std::vector<T> fractions(length);
  const bool nearest = options.mode == Interpolation::Nearest;
  const T scale = options.align_corners ? static_cast<T>(old - 1) / static_cast<T>(std::max<Index>(length - 1, 1))
                                        : static_cast<T>(old) / static_cast<T>(length);
  const T centre = options.align_corners ? 0 : 0.5;
  for (Index i = 0; i < length; ++i) {
    const T place = nearest ? static_cast<float>(i) * (static_cast<float>(old) / static_cast<float>(length))
                            : std::max<T>(0, scale * (static_cast<T>(i) + centre) - centre);
    below[i] = std::min(static_cast<Index>(place), old - 1);
    above[i] = std::min(below[i] + 1, old - 1);
    fractions[i] = place - static_cast<T>(below[i]);
  }
  const auto picked = [&](const std::vector<std::int64_t>& ids) {
    return index_select<T, D>(x, axis, upload_leaf<std::int64_t, D>(ids.data(), {length}));
  };
  if (nearest) return picked(below);
  const auto low = as_tensor<T, D>(picked(below));
  const auto high = as_tensor<T, D>(picked(above));
  return edge_of(combine("interpolate", Lerp{}, low, high,
                         Tensor<T, D>::from(fractions, axis == 1 ? Shape(length, 1, 1) : Shape(length, 1))));
}

inline namespace engine {

template <std::floating_point T, Device D>
Edge interpolate(const Edge& x, Extent size, const InterpolateOptions& options) {
  const Shape& shape = x.shape();
  if (shape.rank() != 4 || std::min({shape[1], shape[2], size.height, size.width}) < 1) {
    fail<ShapeError>("interpolate: the input has shape ", shape, " and the size is ", size,
                     ", but the input must be [batch, height, width, channels], and both need at least one pixel");
  }
  if (options.align_corners && options.mode == Interpolation::Nearest)
    fail<ValueError>("interpolate: align_corners needs Interpolation::Bilinear");
  checked_elements("interpolate", {shape[0], size.height, size.width, shape[3]});
  return resample<T, D>(resample<T, D>(x, 2, size.width, options), 1, size.height, options);
}
SLIMGRAD_ENTRY_FOR_FLOATING_POINT(interpolate);

}  // namespace engine
}  // namespace detail

/// Resizes channels-last images to `size`, which is one number or `{height, width}`, with no antialiasing.
/// x: [batch, height, width, channels] -> [batch, size.height, size.width, channels]
template <TensorLike X>
detail::TensorFor<X> interpolate(const X& x, Extent size, const InterpolateOptions& options = {}) {
  detail::require_real<X>();
  return detail::tensor_like<X>(
      detail::interpolate<detail::ComputedOf<X>, detail::DeviceOf<X>>(detail::edge_of(x), size, options));
}

}  // namespace slimgrad
