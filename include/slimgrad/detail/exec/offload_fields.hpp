#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/graph/stored_value.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad::detail::inline engine {

/// Moves the values and the optimizer state of the fields to `residence`. A frozen weight that is lazy stays so.
template <OnDemand = OnDemand{}>
void offload_fields(const Fields& all, const Residence& residence) {
  Fields fields = distinct_fields(all);
  std::erase_if(fields, [&](const Field& field) {
    const ParameterImpl& parameter = *field.parameter;
    return parameter.type == Type::Int64 || parameter.statistic || (residence.pinned && parameter.device.is_host);
  });
  const auto moves = [](const ParameterImpl& parameter) {
    return parameter.value && (!parameter.is_lazy() || parameter.trainable);
  };
  std::size_t bytes = 0;
  for (const Field& field : fields) {
    const ParameterImpl& parameter = *field.parameter;
    if (parameter.state.partition) parameter.state.partition->refuse(parameter.state.rule, parameter.shape());
    if (moves(parameter)) bytes += parameter.is_lazy() ? parameter.bytes() : parameter.value.bytes();
    for (const StateBuffer& state : parameter.state.buffers) bytes += state.buffer.bytes();
  }
  if (residence.file) residence.file->reserve(bytes);

  const Stage stage(allocator<Cpu>(), "offload");
  for (const Field& field : fields) {
    ParameterImpl& parameter = *field.parameter;
    const Residence before = std::exchange(parameter.residence, residence);
    try {
      const Coding coding = parameter.is_lazy() ? Coding{} : parameter.coding;
      const Buffer value = moves(parameter) ? stored_copy(parameter, coding.format, "offload") : Buffer();
      OptimizerState state = parameter.state;
      for (StateBuffer& each : state.buffers) {
        const CopySource source = source_of(parameter.device, each.buffer, encoding_of(each.type), each.shape);
        each.buffer = residence.allocate(parameter.device, each.buffer.bytes(), each.buffer.purpose());
        write_all(StagedCopy(allocator<Cpu>(), "offload", each.shape.elements()), source, each.type, std::nullopt,
                  parameter.device, each.buffer);
      }
      if (value) parameter.set(value, coding);
      parameter.state = std::move(state);
      initialize_in_pieces(parameter);
    } catch (Error& error) {
      parameter.residence = before;
      if (&field != fields.data())
        mark_partial(error, ". Earlier fields have been offloaded, and no value has changed");
      throw;
    } catch (...) {
      parameter.residence = before;
      throw;
    }
  }
  trim_devices(fields);
}
SLIMGRAD_ENTRY(offload_fields<>);

}  // namespace slimgrad::detail::inline engine
