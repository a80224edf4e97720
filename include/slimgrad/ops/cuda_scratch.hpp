#pragma once

// What cuDNN needs of its operands, and room for those that fall short.

#include <cstddef>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/backend/cuda/cudnn.hpp"
#include "slimgrad/detail/graph/op.hpp"

namespace slimgrad::detail {

/// Whether the view is aligned, is not empty, and repeats no element along an axis. cuDNN's own checks cover the rest.
inline bool suits_cudnn(const Edge& edge) {
  for (int axis = 0; axis < edge.shape().rank(); ++axis) {
    if (edge.shape()[axis] == 0 || edge.layout.strides[axis] == 0) return false;
  }
  return bytes_of(edge.node->type, edge.layout.offset) % 16 == 0;
}

/// Cuts an op's scratch into tensors, and leaves the rest as cuDNN's workspace. With a null `start` it only measures.
template <std::same_as<Cuda> D>
class CudnnScratch {
 public:
  explicit CudnnScratch(void* start) : start_(static_cast<char*>(start)) {}

  /// The layout has no gaps.
  Region<float> take(const Layout& layout, Type type) {
    const Region<float> piece({rest(), type}, layout);
    used_ += round_up(bytes_of(type, layout.shape.elements()), 256);
    return piece;
  }

  /// Where cuDNN writes a gradient: its target if that is to be assigned and has this form, and otherwise a piece.
  Region<float> take_for(const Target<float>& to, const Layout& layout, Type type) {
    const Region<float> piece = take(layout, type);
    const bool fits = to && to.write == Write::Assign && to.view.data().type == type &&
                      cuda::is_aligned(to.view.data().raw) && to.view.layout().strides == layout.strides;
    return fits ? to.view : piece;
  }

  static void deliver(const Region<float>& made, const Target<float>& to) {
    const bool is_in_place = to.write == Write::Assign && made.data().raw == to.view.data().raw;
    if (!is_in_place) copy<float, D>(made.shape(), made, to);
  }

  [[nodiscard]] void* rest() const { return start_ != nullptr ? start_ + used_ : nullptr; }
  [[nodiscard]] std::size_t bytes_with(const cuda::CudnnGraph& graph) const {
    return used_ + round_up(graph.workspace_bytes(), 256);
  }

 private:
  char* start_;
  std::size_t used_ = 0;
};

}  // namespace slimgrad::detail
