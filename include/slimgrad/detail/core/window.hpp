#pragma once

// The geometry of a window that slides over images of [batch, height, width, channels].

#include <algorithm>
#include <concepts>
#include <ostream>
#include <string_view>

#include "slimgrad/detail/core/shape.hpp"

namespace slimgrad {

/// One number for both axes of an image, or `{height, width}`.
struct Extent {
  Index height;
  Index width;

  template <std::integral N>
  Extent(N both) : height(static_cast<Index>(both)), width(height) {}

  template <std::integral H, std::integral W>
  Extent(H down, W across) : height(static_cast<Index>(down)), width(static_cast<Index>(across)) {}

  friend bool operator==(const Extent&, const Extent&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Extent& extent) {
    return out << extent.height << " x " << extent.width;
  }
};

namespace detail {

/// A window along one axis. Each position of the kernel is a tap.
struct Slide {
  Index kernel;
  Index stride;
  Index padding;
  Index dilation;
  Index inputs;
  Index outputs;

  /// The input position that `tap` reads for the output at `position` or, if `backwards`, the output that reads the
  /// input at `position`. It is -1 if there is none.
  [[nodiscard]] SLIMGRAD_FN Index partner(Index position, Index tap, bool backwards) const {
    const Index shift = tap * dilation - padding;
    if (backwards && (position - shift) % stride != 0) return -1;
    const Index other = backwards ? (position - shift) / stride : position * stride + shift;
    return other >= 0 && other < (backwards ? outputs : inputs) ? other : -1;
  }

  /// The outputs for which one tap is inside the image, and the input under the first of them.
  struct Reach {
    Index begin;
    Index end;
    Index input;
  };

  /// The Reach of `tap` among the outputs from `first` up to `last`.
  [[nodiscard]] Reach reach(Index tap, Index first, Index last) const {
    const Index shift = tap * dilation - padding;
    const auto first_at = [&](Index input) {
      return std::clamp(ceil_div(std::max<Index>(input - shift, 0), stride), first, last);
    };
    return {first_at(0), first_at(inputs), first_at(0) * stride + shift};
  }
};

struct Window {
  Slide down;
  Slide across;

  [[nodiscard]] SLIMGRAD_FN Index taps() const { return down.kernel * across.kernel; }
  [[nodiscard]] Shape result(const Shape& images, Index channels) const {
    return {images[0], down.outputs, across.outputs, channels};
  }
};

inline void check_sliding(std::string_view op, Extent kernel, Extent stride, Extent padding, Extent dilation) {
  constexpr Index most = 1 << 24;  // So that no product of them overflows.
  const auto within = [](Extent extent, Index least) {
    return std::min(extent.height, extent.width) >= least && std::max(extent.height, extent.width) <= most;
  };
  if (within(kernel, 1) && within(stride, 1) && within(padding, 0) && within(dilation, 1)) return;
  fail<ShapeError>(op, ": the kernel is ", kernel, ", the stride ", stride, ", the padding ", padding,
                   " and the dilation ", dilation,
                   "; the padding must be at least 0, the others at least 1, and none above ", most);
}

inline Window checked_window(std::string_view op, const Shape& images, Extent kernel, Extent stride, Extent padding,
                             Extent dilation, bool ceil_mode = false) {
  if (images.rank() != 4 || images[1] == 0 || images[2] == 0) {
    fail<ShapeError>(op, ": the input has shape ", images,
                     " but must be [batch, height, width, channels], with at least one pixel");
  }
  check_sliding(op, kernel, stride, padding, dilation);
  const Extent span((kernel.height - 1) * dilation.height + 1, (kernel.width - 1) * dilation.width + 1);
  const Extent padded(images[1] + 2 * padding.height, images[2] + 2 * padding.width);
  const Extent slack = ceil_mode ? Extent(stride.height - 1, stride.width - 1) : Extent(0);
  if (span.height > padded.height + slack.height || span.width > padded.width + slack.width) {
    fail<ShapeError>(op, ": a kernel of ", kernel, " at a dilation of ", dilation, " spans ", span,
                     ", but the image (shape ", images, ") with a padding of ", padding, " is only ", padded);
  }
  const auto slide = [&](Index Extent::* side, Index inputs) {
    Index outputs = (padded.*side + slack.*side - span.*side) / stride.*side + 1;
    // The last window may reach past the padding, but may not start in it.
    if (ceil_mode && (outputs - 1) * stride.*side >= inputs + padding.*side) --outputs;
    return Slide{kernel.*side, stride.*side, padding.*side, dilation.*side, inputs, outputs};
  };
  return {slide(&Extent::height, images[1]), slide(&Extent::width, images[2])};
}

}  // namespace detail
}  // namespace slimgrad
