#pragma once

// The update of a sparse gradient. The rule is given a compact copy of some rows of the weight and of its state.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "slimgrad/detail/backend/remote.hpp"
#include "slimgrad/detail/exec/gradient_consumer.hpp"
#include "slimgrad/detail/exec/rule_state.hpp"
#include "slimgrad/detail/plan/sparse_gradients.hpp"

namespace slimgrad::detail {

/// One row of a parameter's value (buffer 0), or of a buffer of its state.
struct RowPart {
  Type type;
  Index length;

  RowPart(const RuleSpec& rule, const ParameterImpl& parameter, std::size_t buffer)
      : type(buffer > 0 ? type_of_state(rule.state[buffer - 1], parameter) : parameter.type),
        length(parameter.shape()[1] /
               (buffer > 0 && rule.state[buffer - 1].shape != parameter.shape() ? rule.layout.grain : 1)) {}

  [[nodiscard]] std::size_t bytes() const { return bytes_of(type, length); }
};

/// The room that the rule needs for each row, or 0 if it cannot update rows by themselves.
inline std::size_t update_bytes_of_row(const RuleSpec& rule, const ParameterImpl& parameter) {
  const Shape& shape = parameter.shape();
  if (shape.rank() != 2 || !takes_slabs(rule, parameter) || shape[1] % rule.layout.grain != 0) return 0;
  std::size_t bytes = bytes_of(computed(parameter.type), ceil_div(rule.layout.scratch, std::max<Index>(shape[0], 1)));
  for (std::size_t i = 0; i <= rule.state.size(); ++i) bytes += RowPart(rule, parameter, i).bytes();
  return std::max<std::size_t>(bytes, 1);
}

/// Copies the rows that `ids` name between a buffer on the device and a compact matrix.
template <Device D>
void move_near_rows(bool fetches, const Buffer& buffer, Index rows, const RowPart& row, const Ids& ids, char* compact) {
  const auto move = [&]<Arithmetic T>(T, Type type, Index length) {
    const Region<T> table({buffer.data(), type}, Shape(rows, length));
    const Region<T> some({compact, type}, Shape(ids.view.size(), length));
    fetches ? Backend<D>::template gather<T>(table, ids, some) : Backend<D>::template scatter<T>(some, ids, table);
  };
  if (row.type == Type::Byte) return move(std::int64_t{}, Type::Int64, row.length / 8);
  with_computed(row.type, [&]<Real T>(T number) { move(number, row.type, row.length); });
}

/// `update` is given a part, and the value and the state as `UpdateOperands` has them.
template <Device D>
[[gnu::cold]] void update_rows(const RuleSpec& rule, const GradientSlab& whole,
                               FunctionRef<void(const GradientSlab&, const List<void*>&)> update) {
  const ParameterImpl& parameter = *whole.parameter;
  const RowGradient& rows = parameter.rows;
  const Index width = parameter.shape()[1];
  const Index piece = rows_per_update(rows.count, width);
  const std::vector<std::int64_t> on_host =
      ids_on_host<D>(row_ids(rows.ids.data(), parameter.residence ? rows.count : 0).view);
  for (Index first = 0; first < rows.count && width > 0; first += piece) {
    const Index count = std::min(piece, rows.count - first);
    GradientSlab part = whole;
    part.place = Layout(Shape(count, width));
    part.state_place = &part.place;
    part.values = static_cast<char*>(whole.values) + bytes_of(parameter.type, first * width);
    List<void*> held;
    for (const bool fetches : {true, false}) {
      char* room = static_cast<char*>(whole.scratch);
      for (std::size_t i = 0; i <= rule.state.size(); ++i) {
        const Buffer& buffer = updated_buffer(rule, parameter, i);
        const RowPart row(rule, parameter, i);
        if (parameter.residence) {
          move_rows(parameter.device, fetches, buffer, std::span(on_host).subspan(first, count), row.bytes(), room);
        } else {
          move_near_rows<D>(fetches, buffer, parameter.shape()[0], row,
                            row_ids(rows.ids.as<std::int64_t>() + first, count), room);
        }
        if (fetches) held.push_back(room);
        room += piece * row.bytes();
      }
      part.scratch = room;
      if (fetches) update(part, held);
    }
  }
}

}  // namespace slimgrad::detail
