#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "slimgrad/detail/backend/algorithms.hpp"
#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/graph/call.hpp"
#include "slimgrad/detail/graph/parameter_impl.hpp"

namespace slimgrad::detail {

/// Adds the rows that a parameter stores to a dense gradient of that type.
template <Device D>
[[gnu::cold]] void add_stored_rows(const ParameterImpl& parameter, void* dense, Type type) {
  const RowGradient& rows = parameter.rows;
  if (rows.count == 0) return;
  with_computed(type, [&]<Real T>(T) {
    Backend<D>::template scatter_add<T>(parameter.values_of<T>(rows), row_ids(rows.ids.data(), rows.count),
                                        {{dense, type}, parameter.layout});
  });
}

/// Sums the terms of one sparse gradient during a pass. It starts from the rows that the parameter stores, and leaves
/// those as they are. The host finds each id's place, so it waits for a GPU.
template <Device D>
class RowCollector {
 public:
  [[gnu::cold]] RowCollector(const ParameterImpl& parameter, Index capacity)
      : parameter_(parameter), places_(std::bit_ceil<std::size_t>(2 * capacity + 1), -1) {
    Purpose purpose = parameter.purpose(Category::Gradient, "rows");
    purpose.shape[0] = capacity;
    sums_.values = {allocator<D>(), bytes_of(computed(parameter.type), purpose.shape.elements()), purpose};
    purpose.shape = Shape(capacity);
    sums_.ids = {allocator<D>(), bytes_of(Type::Int64, capacity), purpose};
    const RowGradient& stored = parameter.rows;
    for (const std::int64_t id : ids_on_host<D>(row_ids(stored.ids.data(), stored.count).view)) place_of(id);
    with_computed(parameter.type, [&]<Real T>(T) {
      fill<T, D>({sums_.values.as<T>(), Shape(capacity, parameter.shape()[1])}, 0);
      const Region<T> earlier = parameter.values_of<T>(stored);
      if (stored.count > 0) copy<T, D>(earlier.shape(), earlier, parameter.values_of<T>(sums_));
    });
  }

  /// Adds the gradient of an embedding's result, and points `table` at the sums so far.
  [[gnu::cold]] void add(const Call& call, std::optional<Index> padding, Operand& table) {
    std::vector<std::int64_t> places = ids_on_host<D>(call.ids(1));
    for (std::int64_t& id : places) id = id == padding ? -1 : place_of(id);
    // Until the end, the buffer of the ids carries the places.
    for (Index first = 0; first < std::ssize(places) && sums_.count > 0; first += sums_.capacity()) {
      const Index count = std::min(sums_.capacity(), std::ssize(places) - first);
      Backend<D>::upload(places.data() + first, sums_.ids.data(), count * sizeof(std::int64_t));
      with_computed(parameter_.type, [&]<Real T>(T) {
        Backend<D>::template scatter_add<T>(sliced(call.output_gradient<T>(), 0, first, first + count),
                                            row_ids(sums_.ids.data(), count), parameter_.values_of<T>(sums_));
      });
    }
    layout_ = Layout(Shape(sums_.count, parameter_.shape()[1]));
    table.gradient = sums_.values.data();
    table.gradient_layout = &layout_;
    table.gradient_type = computed(parameter_.type);
  }

  [[gnu::cold]] RowGradient finish() {
    if (!ids_.empty()) Backend<D>::upload(ids_.data(), sums_.ids.data(), ids_.size() * sizeof(std::int64_t));
    return std::move(sums_);
  }

 private:
  Index place_of(std::int64_t id) {
    for (std::uint64_t slot = Digest().add(id).value;; ++slot) {
      Index& place = places_[slot & (places_.size() - 1)];
      if (place < 0) {
        ids_.push_back(id);
        place = sums_.count++;
      }
      if (ids_[place] == id) return place;
    }
  }

  const ParameterImpl& parameter_;
  RowGradient sums_;
  std::vector<std::int64_t> ids_;
  std::vector<Index>
      places_;  // A hash table with open addressing, since allocating for each id takes a tenth of a step.
  Layout layout_;
};

}  // namespace slimgrad::detail
