#pragma once

// Convolution by im2col: each window's contents (a patch) become a row of a matmul, a tile of outputs at a time.

#include <algorithm>
#include <utility>
#include <vector>

#include "slimgrad/detail/backend/cpu/patches.hpp"
#include "slimgrad/detail/backend/taps.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/ops/convolution.hpp"
#include "slimgrad/ops/matmul.hpp"

namespace slimgrad::detail {

/// A tile is some whole images, or else some rows of one. If the weight is small, workers take runs of images, in tiles
/// that stay in their caches. Otherwise tiles are large and run in turn, and each matmul uses the threads.
struct Im2colTiling {
  Index groups;
  Index depth;  // Of one group's patch: its taps, each with its channels.
  Index rows;
  Index images;
  int workers;
  // The scratch has each worker's patches, then each one's weights in the order of a patch, then each one's images.
  // Forward needs only the first weights, and only a low-precision gradient needs the images.
  Index patch_bytes;
  Index weight_bytes;
  Index image_bytes;

  Im2colTiling(const Window& window, const Shape& x, const Shape& weight, Type type, const SlabLimits& limits)
      : groups(x[3] / weight[1]), depth(window.taps() * weight[1]) {
    const Index size = size_of(computed(type));
    const Index row_bytes = checked_elements("conv2d", {window.across.outputs, groups, depth}) * size;

    workers = divides_evenly(x[0], 1, limits) && weight.elements() * size <= 4 * limits.bytes ? limits.workers : 1;
    const Index room = workers > 1 ? 2 * limits.bytes : limits.most_bytes;
    const Index fit = items_per_tile(max_elements, row_bytes, room);
    rows = ceil_div(window.down.outputs, ceil_div(window.down.outputs, fit));
    images = std::max<Index>(1, std::min(fit / window.down.outputs, ceil_div(x[0], workers)));
    patch_bytes = round_up(images * rows * row_bytes, limits.alignment);
    weight_bytes = round_up(weight.elements() * size, limits.alignment);
    image_bytes = round_up(is_low_precision(type) ? with_length(x, 0, images).elements() * size : 0, limits.alignment);
  }

  [[nodiscard]] std::size_t patches_at(int worker) const { return worker * patch_bytes; }
  [[nodiscard]] std::size_t weights_at(int worker) const { return patches_at(workers) + worker * weight_bytes; }
  [[nodiscard]] std::size_t images_at(int worker) const { return weights_at(workers) + worker * image_bytes; }
};

template <Real T, Device D>
class Im2colConvolution final : public Convolution {
 public:
  Im2colConvolution(const Window& window, const Im2colTiling& tiling, bool transposed, const Shape& shape,
                    std::vector<Edge>&& operands)
      : Convolution(type_of<T>, shape,
                    {.name = transposed ? "conv_transpose2d" : "conv2d",
                     .cost = cost_of_matmul(transposed ? operands[0].shape() : shape, tiling.depth),
                     .forward_scratch = transposed ? tiling.images_at(tiling.workers) : tiling.weights_at(1),
                     .backward_scratch = tiling.images_at(tiling.workers)},
                    std::move(operands), window, transposed),
        tiling_(tiling),
        outputs_(transposed ? inputs[0].shape() : shape) {}

  void forward(const Call& call) const override {
    const Region<const C> bias = call.optional_input<C>(2);
    transposed_ ? spread(call, call.input<C>(0), bias, call.output<C>())
                : convolve(call, call.input<C>(0), bias, call.output<C>());
  }

  void backward(const Call& call) const override {
    const Region<const C> gradient = call.output_gradient<C>();
    if (const Target<C> x = call.input_gradient<C>(0))
      transposed_ ? convolve(call, gradient, {}, x) : spread(call, gradient, {}, x);
    if (const Target<C> weight = call.input_gradient<C>(1))
      transposed_ ? correlate(call, gradient, call.input<C>(0), weight)
                  : correlate(call, call.input<C>(0), gradient, weight);
    copy<C, D>(shape(), gradient, call.input_gradient<C>(2));
  }

 private:
  using C = Computed<T>;

  struct Tile {
    int worker;
    bool opens;  // Whether it has the worker's first images.
    Index image;
    Index image_end;
    Index row;
    Index row_end;
  };

  template <std::invocable<const Tile&> Visit>
  void for_each_tile(Visit visit) const {
    Tiling{outputs_[0], tiling_.images, tiling_.workers}.for_each<D>([&](const WorkTile& images) {
      for (Index row = 0; row < outputs_[1]; row += tiling_.rows) {
        visit(Tile{images.worker, images.opens, images.first, images.end, row,
                   std::min(outputs_[1], row + tiling_.rows)});
      }
    });
  }

  /// A worker's weights in scratch, in the order of a patch: [groups, filters of each, depth]
  template <Real S>
  [[nodiscard]] Region<C> weights_in(const Call& call, int worker) const {
    return {scratch_at<S>(call, tiling_.weights_at(worker)),
            Shape(tiling_.groups, outputs_[3] / tiling_.groups, tiling_.depth)};
  }

  /// Views the result of `weights_in` with the axes of the op's weight.
  [[nodiscard]] Region<C> as_weight(const Region<C>& reordered) const {
    const Shape& weight = inputs[1].shape();
    return {reordered.data(),
            Layout(Shape(weight[0], weight[2], weight[3], weight[1])).transposed(1, 3).transposed(2, 3)};
  }

  [[nodiscard]] Region<C> reordered_weights(const Call& call) const {
    copy<C, D>(inputs[1].shape(), call.input<C>(1), as_weight(weights_in<T>(call, 0)));
    return weights_in<T>(call, 0);
  }

  /// A tile's part of dense pixels, as [groups, pixels, the group's part of each pixel].
  template <class U>
  [[nodiscard]] Region<U> by_group(Address<U> first, const Tile& tile, Index pixel_size) const {
    const Index pixels = (tile.image_end - tile.image) * (tile.row_end - tile.row) * outputs_[2];
    return {first, Layout(Shape(pixels, tiling_.groups, pixel_size / tiling_.groups)).transposed(0, 1)};
  }

  template <class U>
  [[nodiscard]] Region<U> by_group(const Region<U>& outputs, const Tile& tile) const {
    return by_group(outputs.data() + (tile.image * outputs.stride(0) + tile.row * outputs.stride(1)), tile,
                    outputs_[3]);
  }

  /// Calls `visit(pixels, their places in the patches)` for each tap, both as [images, rows, columns, groups,
  /// channels].
  template <class U, std::invocable<const Region<U>&, const Region<C>&> Visit>
  void pair_up(const Region<U>& images, Address<C> patches, const Tile& tile, Visit visit) const {
    const Index channels = tiling_.depth / window_.taps();
    Layout split = images.layout();
    split.shape = appended(with_length(split.shape, 3, tiling_.groups), channels);
    split.strides[4] = std::exchange(split.strides[3], split.strides[3] * channels);
    Layout places(Shape(images.shape()[0], tile.row_end - tile.row, outputs_[2], tiling_.groups, tiling_.depth));
    places.shape[4] = channels;
    for_each_tap(window_, tile.row, tile.row_end, [&](const Tap& tap) {
      visit(tap.inputs(Region<U>(images.data(), split)),
            tap.outputs(Region<C>(patches + tap.index() * channels, places)));
    });
  }

  [[nodiscard]] Region<C> gather_patches(const Call& call, const Region<const C>& images, const Tile& tile) const {
    const Region<C> patches =
        by_group(scratch_at<T>(call, tiling_.patches_at(tile.worker)), tile, tiling_.groups * tiling_.depth);
    if constexpr (std::same_as<D, Cpu>) {
      if (tiling_.groups == 1 && images.stride(3) == 1) {
        cpu::gather_patches(window_, stored_as<T>(sliced(images, 0, tile.image, tile.image_end)),
                            {tile.row, tile.row_end}, stored_as<T>(patches).data());
        return patches;
      }
    }
    // Tiles of whole images all have their padding in the same places.
    const bool padded = window_.down.padding + window_.across.padding > 0;
    if (padded && (tile.opens || tiling_.rows < outputs_[1])) fill<C, D>({patches.data(), Shape(patches.size())}, 0);
    pair_up(sliced(images, 0, tile.image, tile.image_end), patches.data(), tile,
            [](const Region<const C>& pixels, const Region<C>& places) { copy<C, D>(places.shape(), pixels, places); });
    return patches;
  }

  void convolve(const Call& call, const Region<const C>& images, const Region<const C>& bias,
                const Target<C>& outputs) const {
    const Region<const C> weights = reordered_weights(call);
    // The matmul's own bias would repeat for every group.
    const bool starts = bias && tiling_.groups > 1;
    if (starts) copy<C, D>(outputs_, bias, outputs);
    for_each_tile([&](const Tile& tile) {
      multiply<T, D>(gather_patches(call, images, tile), transposed(weights),
                     {by_group(outputs.view, tile), starts ? Write::Add : outputs.write},
                     starts ? Region<const C>() : bias);
    });
  }

  /// The gradient of the weight.
  void correlate(const Call& call, const Region<const C>& images, const Region<const C>& outputs,
                 const Target<C>& weight) const {
    const Region<C> sums = weights_in<C>(call, 0);
    for (int worker = 0; worker < tiling_.workers; ++worker) fill<C, D>(weights_in<C>(call, worker), 0);
    for_each_tile([&](const Tile& tile) {
      multiply<T, D>(transposed(by_group(outputs, tile)), gather_patches(call, images, tile),
                     {weights_in<C>(call, tile.worker), Write::Add});
    });
    for (int worker = 1; worker < tiling_.workers; ++worker)
      copy<C, D>(sums.shape(), weights_in<C>(call, worker), {sums, Write::Add});
    copy<C, D>(weight.view.shape(), as_weight(sums), weight);
  }

  /// The transpose of `convolve`. Windows overlap, so low-precision images are summed in scratch until they are done.
  void spread(const Call& call, const Region<const C>& outputs, const Region<const C>& bias, const Target<C>& x) const {
    const Region<const C> weights = reordered_weights(call);
    for_each_tile([&](const Tile& tile) {
      const Target<C> own(sliced(x.view, 0, tile.image, tile.image_end), x.write);
      const Target<C> sums =
          is_low_precision(type)
              ? Target<C>(Region<C>(scratch_at<C>(call, tiling_.images_at(tile.worker)), own.view.shape()))
              : own;
      if (tile.row == 0 && sums.write == Write::Assign)
        copy<C, D>(own.view.shape(), bias ? Source<C>(bias) : Source<C>(0), sums);
      const Region<C> patches =
          by_group(scratch_at<C>(call, tiling_.patches_at(tile.worker)), tile, tiling_.groups * tiling_.depth);
      multiply<T, D>(by_group(outputs, tile), weights, patches);
      pair_up(sums.view, patches.data(), tile, [](const Region<C>& pixels, const Region<C>& places) {
        copy<C, D>(places.shape(), places, {pixels, Write::Add});
      });
      if (is_low_precision(type) && tile.row_end == outputs_[1]) copy<C, D>(own.view.shape(), sums.view, own);
    });
  }

  Im2colTiling tiling_;
  Shape outputs_;
};

}  // namespace slimgrad::detail
