#pragma once

// Adam's moments, a byte each with block-wise scales (Dettmers et al., 2022); docs/saving-and-loading.md gives the
// encoding. The first moment is stored divided by the root of the second, a ratio that has the same magnitude for large
// and small gradients. Both round stochastically, since most updates move the second by far less than one code.

#include <array>
#include <string_view>
#include <vector>

#include "slimgrad/optim/adam.hpp"

namespace slimgrad {
namespace detail {

/// Both passes over a block start by decoding its moments and updating them.
struct CodedMoments {
  AdamKernel adam;
  double gradient_scale;
  FiniteGuard guard;

  /// The first and second moments, from their codes and their block's scales.
  template <Lane V>
  SLIMGRAD_FN static Lanes<V, 2> decoded(V ratio_code, V root_code, V ratio_max, V root_max) {
    const V root = root_code * root_code * V(1.0 / (255 * 255)) * root_max;
    return {(ratio_code - V(127)) * V(1.0 / 127) * ratio_max * root, root * root};
  }

  template <Lane V>
  SLIMGRAD_FN static Lanes<V, 2> ratio_and_root(Lanes<V, 2> moments) {
    const V root = sqrt(moments[1]);
    return {where(root == V(0), V(0), moments[0] / root), root};
  }
};

struct FindMomentMaxima : CodedMoments {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 2> operator()(V gradient, V ratio_code, V root_code, V ratio_max, V root_max) const {
    const Lanes<V, 2> before = decoded(ratio_code, root_code, ratio_max, root_max);
    Lanes<V, 2> moments = before;
    adam.move_moments(gradient * V(gradient_scale), moments[0], moments[1]);
    const Lanes<V, 2> stored = ratio_and_root(guard(gradient, before, moments));
    return {abs(stored[0]), stored[1]};
  }
};

struct UpdateCodedMoments : CodedMoments {
  template <Lane V>
  SLIMGRAD_FN Lanes<V, 3> operator()(V weight, V gradient, V ratio_code, V root_code, V ratio_max, V root_max,
                                     V new_ratio_max, V new_root_max) const {
    const Lanes<V, 2> moments = decoded(ratio_code, root_code, ratio_max, root_max);
    const Lanes<V, 3> before{weight, moments[0], moments[1]};
    Lanes<V, 3> after = before;
    adam(after[0], gradient * V(gradient_scale), after[1], after[2]);
    after = guard(gradient, before, after);
    const Lanes<V, 2> stored = ratio_and_root(Lanes<V, 2>{after[1], after[2]});
    // A root that rounded to 0 would forget its past, and take oversized steps.
    return {after[0], fma(stored[0] / new_ratio_max, V(127), V(127)),
            max(V(255) * sqrt(stored[1] / new_root_max), V(1))};
  }
};

}  // namespace detail

/// 8-bit AdamW, with a quarter of AdamW's state: about two bytes for each weight. Parameters of under 4,096 elements
/// are updated as by AdamW.
struct AdamW8bit {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;

  static constexpr std::string_view name = "AdamW8bit";
  static constexpr bool takes_slabs = true;

  void check() const { detail::check_adam(name, *this); }

  [[nodiscard]] static std::vector<RuleState> state(const Shape& shape) {
    if (layout(shape).grain == 1) return AdamW::state(shape);
    const Shape blocks(detail::ceil_div(shape.elements(), block));
    return {{"ratio", shape, true}, {"root", shape, true}, {"ratio_max", blocks}, {"root_max", blocks}};
  }

  template <Real T, Device D>
  void apply(const RuleCall<T, D>& call) const {
    const detail::AdamKernel adam = detail::adam_kernel(*this, true, call);
    const detail::UpdateSite& site = detail::Access::inner(call);
    if (layout(site.parameter->shape()).grain == 1) return call.template each<2>(adam);

    // A slab is one run, whose last block may be short, or evenly spaced runs of whole blocks.
    const detail::Layout& place = site.place;
    Index run = 1;
    int axis = place.shape.rank() - 1;
    for (; axis >= 0 && (place.shape[axis] == 1 || place.strides[axis] == run); --axis) run *= place.shape[axis];
    const Index rows = place.shape.elements() / run;
    for (const auto& [first, blocks, width] :
         {std::array{Index{0}, run / block, block}, {run / block * block, 1, run % block}}) {
      if (blocks * width == 0) continue;
      const auto part_of = [&, shape = Shape(rows, blocks, width), start = first](const detail::Layout& whole) {
        detail::Layout part(shape);
        part.strides[0] = axis < 0 ? 0 : whole.strides[axis];
        part.offset = whole.offset + start;
        return part;
      };
      update_blocks<detail::Computed<T>, D>(
          {adam, call.gradient_scale, site.guard()},
          {site.parameter, part_of(place), part_of(site.state_place), site.scratch, site.weight, site.state},
          call.gradient.data() + first);
    }
  }

 private:
  friend detail::Access;

  static constexpr Index block = 256;

  static detail::RuleLayout layout(const Shape& shape) {
    if (shape.elements() < 4096) return {};
    return {.grain = block, .scratch = 2 * detail::ceil_div(shape.elements(), block)};
  }

  /// `site.place` and `site.state_place` are [runs, blocks, elements].
  template <detail::Arithmetic T, Device D>
  static void update_blocks(const detail::CodedMoments& moments, const detail::UpdateSite& site,
                            detail::Address<const T> first_gradient) {
    using namespace detail;
    const Layout& part = site.state_place;
    Layout per_block(with_length(part.shape, 2, 1));
    const Region<T> new_ratio_max(static_cast<T*>(site.scratch), per_block);
    const Region<T> new_root_max(new_ratio_max.data() + new_ratio_max.size(), per_block);
    per_block.strides[0] = part.strides[0] / block;
    per_block.offset = part.offset / block;

    const auto stored = [&](int i) {
      return i < 2 ? Region<T>({site.state[i], Type::Byte}, part)
                   : Region<T>(static_cast<T*>(site.state[i]), per_block);
    };
    const auto rounded = [&](const Region<T>& to, int salt) {
      return Target<T>(to, Write::Assign, site.parameter->rounding(salt).from(part.offset));
    };
    const Region<T> weight = site.parameter->region<T>(site.weight, site.place);
    const Region<const T> gradient(first_gradient, part.shape);

    map<T, D>(FindMomentMaxima{moments}, part.shape, {gradient, stored(0), stored(1), stored(2), stored(3)},
              {{new_ratio_max, Write::AssignMax}, {new_root_max, Write::AssignMax}});
    map<T, D>(UpdateCodedMoments{moments}, part.shape,
              {weight, gradient, stored(0), stored(1), stored(2), stored(3), new_ratio_max, new_root_max},
              {Target<T>(weight, Write::Assign, site.rounding()), rounded(stored(0), 1), rounded(stored(1), 2)});
    copy<T, D>(per_block.shape, new_ratio_max, stored(2));
    copy<T, D>(per_block.shape, new_root_max, stored(3));
  }
};

SLIMGRAD_BUILT_IN_RULE(AdamW8bit);

}  // namespace slimgrad
