#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "slimgrad/detail/exec/read.hpp"
#include "slimgrad/tensor/tensor_like.hpp"

namespace slimgrad {

struct PrintOptions {
  int precision = 4;       ///< Digits after the point.
  Index threshold = 1000;  ///< A tensor with more elements is summarised,
  Index edge_items = 3;    ///< by this many positions at each end of an axis.
  Index line_width = 100;
};

namespace detail {

/// Lays a tensor out in aligned rows. Only the elements that are shown come to the host.
template <Element T, Device D>
class TensorPrinter {
 public:
  TensorPrinter(const Region<const Computed<T>>& view, const PrintOptions& options)
      : view_(view), options_(options), summarises_(view.size() > options.threshold) {}

  std::string text() {
    const std::string title =
        join({"Tensor<", name_of(type_of<T>), std::same_as<D, Cpu> ? "" : ", Cuda", "> ", view_.shape()});
    if (view_.size() == 0) return title + "\n[]";
    fetch(view_, 0);
    spell();
    text_ = title + '\n';
    write(0);
    return text_;
  }

 private:
  using Value = Computed<T>;

  [[nodiscard]] int rank() const { return view_.shape().rank(); }
  [[nodiscard]] bool is_cut(int axis) const {
    return summarises_ && view_.shape()[axis] - options_.edge_items > options_.edge_items;
  }
  [[nodiscard]] Index shown(int axis) const { return is_cut(axis) ? 2 * options_.edge_items : view_.shape()[axis]; }

  /// Appends the elements of `part` that are shown, in row-major order. Its axes before `axis` have length 1.
  void fetch(const Region<const Value>& part, int axis) {
    bool is_whole = true;
    for (int later = axis; later < rank(); ++later) is_whole = is_whole && !is_cut(later);
    if (is_whole) {
      values_.resize(values_.size() + part.size());
      return download_view<Value, D>(part, values_.data() + (values_.size() - part.size()));
    }
    for (Index i = 0; i < shown(axis); ++i) {
      const Index at = i < options_.edge_items ? i : i + view_.shape()[axis] - shown(axis);
      fetch(sliced(part, axis, at, at + 1), axis + 1);
    }
  }

  /// All numbers get one notation, which is scientific if a fixed point would hide some or make others long.
  void spell() {
    bool scientific = false;
    bool whole = true;
    for (const Value value : values_) {
      const double size = std::abs(static_cast<double>(value));
      if (!std::isfinite(size) || size == 0) continue;
      scientific = scientific || size >= 1e8 || size < std::pow(10.0, -options_.precision);
      whole = whole && size == std::floor(size);
    }
    for (const Value value : values_) {
      char digits[48];
      if constexpr (Real<T>) {
        std::snprintf(digits, sizeof(digits), scientific ? "%.*e" : "%#.*f",
                      whole && !scientific ? 0 : options_.precision, std::isnan(value) ? std::abs(value) : value);
      } else {
        std::snprintf(digits, sizeof(digits), "%lld", static_cast<long long>(value));
      }
      width_ = std::max(width_, cells_.emplace_back(digits).size());
    }
  }

  void write(int axis) {
    if (axis == rank()) {
      const std::string& cell = cells_[next_++];
      text_.append(width_ - cell.size(), ' ') += cell;
      return;
    }
    text_ += '[';
    for (Index i = 0; i < shown(axis); ++i) {
      if (i > 0) separate(axis);
      if (is_cut(axis) && i == options_.edge_items) {
        text_ += "...";
        separate(axis);
      }
      write(axis + 1);
    }
    text_ += ']';
  }

  /// Rows go on lines of their own, and matrices have an empty line between them.
  void separate(int axis) {
    text_ += ',';
    const auto end = static_cast<Index>(text_.size() - text_.rfind('\n') + width_) + rank();
    if (axis + 1 == rank() && end <= options_.line_width) {
      text_ += ' ';
    } else {
      text_.append(axis + 2 < rank() ? 2 : 1, '\n').append(axis + 1, ' ');
    }
  }

  Region<const Value> view_;
  PrintOptions options_;
  bool summarises_;
  std::vector<Value> values_;
  std::vector<std::string> cells_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
  std::string text_;
};

}  // namespace detail

/// The tensor as a person would read it: a line with its type and shape, and then aligned rows, with `...` for the
/// middle of a large one.
template <TensorLike X>
std::string to_string(const X& x, const PrintOptions& options = {}) {
  if (options.precision < 0 || options.precision > 17 || options.edge_items < 1) {
    detail::fail<ValueError>("to_string: precision is ", options.precision, " and edge_items ", options.edge_items,
                             " but they must be from 0 to 17, and at least 1");
  }
  using T = detail::ScalarOf<X>;
  using D = detail::DeviceOf<X>;
  const detail::Edge& edge = detail::edge_of(x);
  return detail::TensorPrinter<T, D>(detail::read_view<T, D>(edge), options).text();
}

}  // namespace slimgrad
