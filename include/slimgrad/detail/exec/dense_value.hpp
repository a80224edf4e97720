#pragma once

// A parameter's value as dense elements on its device, outside a pass, whatever its format and its home.

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "slimgrad/detail/backend/remote.hpp"
#include "slimgrad/detail/graph/stored_value.hpp"
#include "slimgrad/detail/plan/weight_window.hpp"

namespace slimgrad::detail {

template <Device D>
void decode_as(Type type, const Coded& from, const Runs& runs, void* to, const Ids* ids = nullptr) {
  with_real(type, [&]<Real T>(T) { Backend<D>::decode(from, runs, ids, static_cast<T*>(to)); });
}

/// Returns the stored bytes of an extract on the device. They are fetched into `room` if they are not there already.
template <Device D>
char* stored_bytes_of(const ParameterImpl& parameter, const Extract& extract, char* room) {
  if (!parameter.is_remote()) return parameter.value.byte(extract.offset);
  fetch_runs<D>(parameter.value, extract.offset, extract.stored, room, extract.stored.length);
  return room;
}

/// Writes `count` elements, from the `first`, of a parameter that is not plain. They must be whole rows.
template <Device D>
[[gnu::cold]] void read_dense(const ParameterImpl& parameter, Index first, Index count, char* to) {
  if (count == 0) return;
  const Extract extract(parameter, first, first + count);
  if (!parameter.coding.format) return fetch_bytes<D>(parameter.value, extract.offset, extract.bytes(), to);
  const std::size_t bytes = parameter.is_remote() ? extract.bytes() : 0;
  const Buffer room(allocator<D>(), bytes, {Category::Temporary, "fetch", Shape(bytes), parameter.sequence});
  decode_as<D>(parameter.type,
               {*parameter.coding.format, stored_bytes_of<D>(parameter, extract, room.byte(0)), extract.skipped},
               extract.elements, to);
}

/// The folder of last resort for a lazy weight that has to change: the system's temporary one.
[[gnu::cold]] inline std::shared_ptr<WorkingFile> default_working_file() {
  const std::lock_guard lock(process_mutex<"lock of the default working file">());
  auto& latest = process_wide<"default working file", std::pair<int, std::weak_ptr<WorkingFile>>>();
  std::shared_ptr<WorkingFile> file = latest.first == this_process() ? latest.second.lock() : nullptr;
  if (!file) file = std::make_shared<WorkingFile>(large_temporary_folder());
  latest = {this_process(), file};
  return file;
}

/// Changes a parameter through `change(data, first, count)`, which is given dense pieces of `piece` elements: whole
/// rows. A value that is not plain gets a new dense buffer, which replaces it once all has gone well. That of a lazy
/// one is in a working file.
template <Device D>
[[gnu::cold]] void edit_in_pieces(ParameterImpl& parameter, Index piece, std::string_view op,
                                  FunctionRef<void(char* data, Index first, Index count)> change) {
  parameter.materialize();
  const Index elements = parameter.shape().elements();
  const bool is_plain = parameter.is_plain();
  const Residence residence =
      parameter.is_lazy() && !parameter.residence ? Residence{default_working_file()} : parameter.residence;
  const Buffer made =
      is_plain ? parameter.value
               : residence.allocate(parameter.device, parameter.bytes(), parameter.purpose(Category::Parameter, op));
  const bool remote = is_remote(parameter.device, made);
  const Buffer room = remote ? Buffer(allocator<D>(), bytes_of(parameter.type, piece),
                                      {Category::Temporary, op, Shape(piece), parameter.sequence})
                             : Buffer();
  parameter.begin_edit();
  for (Index first = 0; first < elements; first += piece) {
    const Index count = std::min(piece, elements - first);
    char* const data = remote ? room.byte(0) : made.byte(bytes_of(parameter.type, first));
    if (!is_plain) read_dense<D>(parameter, first, count, data);
    change(data, first, count);
    if (remote) write_back<D>(data, made, bytes_of(parameter.type, first), bytes_of(parameter.type, count));
  }
  parameter.set(made);
}

}  // namespace slimgrad::detail
