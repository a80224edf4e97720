#pragma once

// One thread's part of a 3 x 3 convolution by Winograd's method. A tile is 4 x 4 output pixels. A block of tiles is
// transformed to 36 points, and each point has a matmul over the channels.

#include <algorithm>
#include <utility>

#include "slimgrad/detail/backend/cpu/gemm_methods.hpp"
#include "slimgrad/detail/backend/cpu/winograd_transforms.hpp"
#include "slimgrad/detail/core/view.hpp"

namespace slimgrad::detail::cpu {

/// Where a task's matrices lie in its scratch, in floats. Distances are odd numbers of cache lines, so that the 36
/// points and the rows of each fall into different sets of the cache.
struct WinogradScratch {
  static constexpr Index points = 36;

  Index inputs;
  Index outputs;
  Index tiles;  // Of a block.

  static constexpr Index odd_lines(Index floats) { return round_up(floats, 32) + 16; }

  [[nodiscard]] Index input_pitch() const { return odd_lines(inputs); }
  [[nodiscard]] Index output_pitch() const { return odd_lines(round_up(outputs, 64)); }
  [[nodiscard]] Index weight_point() const { return odd_lines(inputs * round_up(outputs, 64)); }
  [[nodiscard]] Index input_point() const { return odd_lines(tiles * input_pitch()); }
  [[nodiscard]] Index output_point() const { return odd_lines(tiles * output_pitch()); }
  [[nodiscard]] Index size() const { return points * (weight_point() + input_point() + output_point()); }
};

/// Some tiles, and some of the output channels. The channels of a pixel are contiguous, and so are a weight's taps.
template <Real S>
struct WinogradTask {
  View<const S> images;
  Index top;  // The padding, which may be negative.
  Index left;
  Range tiles;  // They are numbered along the rows of one image after another.
  WinogradScratch layout;
  float* scratch;
  // For a convolution.
  View<const S> weight{};  // [outputs, inputs, 3, 3]
  bool flips = false;      // Whether the taps are taken in reverse.
  View<const S> bias{};
  View<S> outputs{};
  bool adds = false;
  // For the gradient of its weight, which is dense and is assigned.
  View<const S> incoming{};
  float* of_weight = nullptr;
};

inline namespace SLIMGRAD_BUILD {

template <Real S>
class Winograd {
 public:
  explicit Winograd(const WinogradTask<S>& task)
      : task_(task),
        layout_(task.layout),
        result_(task.incoming ? task.incoming.shape() : task.outputs.shape()),
        weights_(task.scratch),
        inputs_(weights_ + points * layout_.weight_point()),
        outputs_(inputs_ + points * layout_.input_point()) {}

  void convolve() const {
    transform_weights();
    for_each_block([&](Index first, Index count) {
      for (int point = 0; point < points; ++point) multiply(point, count);
      for (Index i = 0; i < count; ++i) write_tile(place_of(first + i), outputs_ + i * layout_.output_pitch());
    });
  }

  /// Computes the gradient of the weight.
  void correlate() const {
    for_each_block([&](Index first, Index count) {
      for (Index i = 0; i < count; ++i) {
        read_tile<winograd::FromOutputs>(task_.incoming, place_of(first + i), outputs_ + i * layout_.output_pitch(),
                                         layout_.output_point());
      }
      for (int point = 0; point < points; ++point) add_products(point, count, first > task_.tiles.begin);
    });
    write_weights();
  }

 private:
  using V = Simd<float>;
  static constexpr Index wide = tile_columns<float>;
  static constexpr Index points = WinogradScratch::points;

  struct Place {
    Index image;
    Index row;
    Index column;
  };

  [[nodiscard]] Place place_of(Index tile) const {
    const Index across = ceil_div(result_[2], 4);
    const Index down = ceil_div(result_[1], 4);
    return {tile / across / down, tile / across % down * 4, tile % across * 4};
  }

  /// The output channels in whole packets.
  [[nodiscard]] Index lanes() const { return round_up(result_[3], V::width); }

  template <std::invocable<Index, Index> Visit>
  void for_each_block(Visit visit) const {
    for (Index first = task_.tiles.begin; first < task_.tiles.end; first += layout_.tiles) {
      const Index count = std::min(layout_.tiles, task_.tiles.end - first);
      for (Index i = 0; i < count; ++i) {
        const auto [image, row, column] = place_of(first + i);
        read_tile<winograd::FromInputs>(task_.images, {image, row - task_.top, column - task_.left},
                                        inputs_ + i * layout_.input_pitch(), layout_.input_point());
      }
      visit(first, count);
    }
  }

  /// The square of pixels from `corner`, with null for those outside the image.
  template <int Side, class U>
  static void find_pixels(const View<U>& images, const Place& corner, U* (&pixels)[Side * Side]) {
    for (int i = 0; i < Side * Side; ++i) {
      const Index row = corner.row + i / Side;
      const Index column = corner.column + i % Side;
      const bool inside = row >= 0 && row < images.shape()[1] && column >= 0 && column < images.shape()[2];
      pixels[i] = inside ? &images(corner.image, row, column, 0) : nullptr;
    }
  }

  /// Asks for the pixels that the next tile of the row adds.
  template <class U>
  static void prefetch_ahead(const View<U>& images, const Place& corner, Index side) {
    const Index first = std::max<Index>(0, corner.column + side);
    for (Index row = std::max<Index>(0, corner.row); row < std::min(images.shape()[1], corner.row + side); ++row) {
      for (Index column = first; column < std::min(images.shape()[2], first + 4); ++column)
        prefetch_run(&images(corner.image, row, column, 0), images.shape()[3]);
    }
  }

  [[gnu::noinline]] static V load_some(const S* from, Index count) { return V::load_first(from, count); }

  [[gnu::noinline]] static void store_some(V value, S* to, Index count, bool adds) {
    (adds ? value + load_some(to, count) : value).store_first(to, count);
  }

  template <std::default_initializable Transform>
  [[gnu::noinline, gnu::flatten]] static void read_tile(const View<const S>& images, const Place& corner, float* to,
                                                        Index spacing) {
    constexpr int count = Transform::from * Transform::from;
    const S* pixels[count];
    find_pixels<Transform::from>(images, corner, pixels);
    const Index channels = images.shape()[3];
    prefetch_ahead(images, corner, Transform::from);
    S rest[count][V::width];
    for (Index c = 0, at = 0; c < channels; c += V::width, at += V::width) {
      if (c + V::width > channels) {
        for (int i = 0; i < count; ++i) {
          if (pixels[i] != nullptr) load_some(std::exchange(pixels[i], rest[i]) + c, channels - c).store(rest[i]);
        }
        at = 0;
      }
      winograd::transform<Transform>([&](int i) { return pixels[i] != nullptr ? V::load(pixels[i] + at) : V(0); },
                                     [&](int point, V value) { value.store(to + point * spacing + c); });
    }
  }

  [[gnu::noinline, gnu::flatten]] void write_tile(const Place& corner, const float* from) const {
    S* pixels[16];
    find_pixels<4>(task_.outputs, corner, pixels);
    prefetch_ahead(task_.outputs, corner, 4);
    const Index spacing = layout_.output_point();
    const Index channels = result_[3];
    const bool adds = task_.adds;
    for (Index c = 0; c < channels; c += V::width) {
      const Index count = std::min<Index>(V::width, channels - c);
      float biases[V::width] = {};
      for (Index i = 0; task_.bias && i < count; ++i) biases[i] = task_.bias(c + i);
      V made[16];
      winograd::transform<winograd::ToOutputs>([&](int point) { return V::load(from + point * spacing + c); },
                                               [&](int i, V value) { made[i] = value + V::load(biases); });
      for (int i = 0; i < 16; ++i) {
        if (pixels[i] == nullptr) continue;
        if (count < V::width) {
          store_some(made[i], pixels[i] + c, count, adds);
        } else {
          (adds ? made[i] + V::load(pixels[i] + c) : made[i]).store(pixels[i] + c);
        }
      }
    }
  }

  /// A point's weights are consecutive panels of [inputs, wide].
  [[nodiscard]] float* panel(int point, Index output, Index input) const {
    return weights_ + point * layout_.weight_point() + output * layout_.inputs + input * wide;
  }

  [[gnu::noinline, gnu::flatten]] void transform_weights() const {
    const View<const S>& weight = task_.weight;
    const Index spacing = layout_.weight_point();
    const Index step = task_.flips ? -wide : wide;
    // Where the taps of all the inputs are contiguous, several are packed at once.
    const Index together = weight.stride(1) == 9 ? 16 : 1;
    float taps[16 * 9 * wide];
    for (Index output = 0; output < result_[3]; output += wide) {
      for (Index input = 0; input < layout_.inputs; ++input) {
        if (input % together == 0) {
          pack_panel<S>({&weight(output, input, 0, 0), 1, weight.stride(0)},
                        9 * std::min(together, layout_.inputs - input), std::min(wide, result_[3] - output), +taps);
        }
        for (Index j = 0; j < std::min(wide, lanes() - output); j += V::width) {
          const float* const from = taps + (input % together * 9 + (task_.flips ? 8 : 0)) * wide + j;
          float* const to = panel(0, output, input) + j;
          winograd::transform<winograd::FromWeights>([&](int tap) { return V::load(from + tap * step); },
                                                     [&](int point, V value) { value.store(to + point * spacing); });
        }
      }
    }
  }

  [[gnu::noinline, gnu::flatten]] void write_weights() const {
    const Index spacing = layout_.weight_point();
    for (Index output = 0; output < result_[3]; output += wide) {
      const Index count = std::min(wide, result_[3] - output);
      for (Index input = 0; input < layout_.inputs; ++input) {
        float taps[9][wide];
        for (Index j = 0; j < count; j += V::width) {
          const float* const from = panel(0, output, input) + j;
          winograd::transform<winograd::ToWeights>([&](int point) { return V::load(from + point * spacing); },
                                                   [&](int tap, V value) { value.store(taps[tap] + j); });
        }
        for (Index j = 0; j < count; ++j) {
          float* const to = task_.of_weight + ((output + j) * layout_.inputs + input) * 9;
          SLIMGRAD_UNROLL(9)
          for (int tap = 0; tap < 9; ++tap) to[tap] = taps[tap][j];
        }
      }
    }
  }

  /// outputs = inputs * weights
  [[gnu::noinline]] void multiply(int point, Index count) const {
    const Matrix<const float> a{inputs_ + point * layout_.input_point(), layout_.input_pitch(), 1};
    const Matrix<float> c{outputs_ + point * layout_.output_point(), layout_.output_pitch(), 1};
    const Index depth = packed_depth(layout_.inputs);
    for (Index j = 0; j < lanes(); j += wide) {
      for (Index l = 0; l < layout_.inputs; l += depth) {
        const Sums<float> sums{count, lanes(), std::min(depth, layout_.inputs - l),
                               l > 0 ? c.constant() : Matrix<const float>{}, c};
        for (Index i = 0; i < count; i += tile_rows) multiply_at<float>(sums, i, j, a.from(i, l), panel(point, j, l));
      }
    }
  }

  /// weights += transposed(inputs) * outputs
  [[gnu::noinline]] void add_products(int point, Index count, bool adds) const {
    const Matrix<const float> a{inputs_ + point * layout_.input_point(), 1, layout_.input_pitch()};
    const float* const b = outputs_ + point * layout_.output_point();
    for (Index j = 0; j < lanes(); j += wide) {
      const Matrix<float> c{panel(point, j, 0), wide, 1};
      const Sums<float> sums{layout_.inputs, std::min(wide, lanes() - j), count,
                             adds ? c.constant() : Matrix<const float>{}, c};
      for (Index i = 0; i < layout_.inputs; i += tile_rows)
        multiply_at<float>(sums, i, 0, a.from(i, 0), b + j, layout_.output_pitch());
    }
  }

  const WinogradTask<S>& task_;
  const WinogradScratch& layout_;
  const Shape& result_;
  // The transformed matrices, each point after point.
  float* weights_;
  float* inputs_;
  float* outputs_;
};

template <Real S>
void run_winograd(const WinogradTask<S>& task) {
  const Winograd<S> winograd(task);
  task.incoming ? winograd.correlate() : winograd.convolve();
}

}  // namespace SLIMGRAD_BUILD
}  // namespace slimgrad::detail::cpu
