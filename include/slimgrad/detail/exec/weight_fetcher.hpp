#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "slimgrad/detail/backend/remote.hpp"
#include "slimgrad/detail/exec/dense_value.hpp"
#include "slimgrad/detail/exec/read_ahead.hpp"
#include "slimgrad/detail/graph/checks.hpp"
#include "slimgrad/detail/graph/tiling.hpp"
#include "slimgrad/detail/plan/graph.hpp"

namespace slimgrad::detail {

/// Fills the WeightWindows of one instruction, and points its operands at them.
template <Device D>
class WeightFetcher {
 public:
  [[gnu::cold]] WeightFetcher(const Graph& graph, const Instruction& instruction, std::span<Operand> operands,
                              ReadAhead* read_ahead)
      : op_(graph.vertices[instruction.vertex].op()), read_ahead_(read_ahead) {
    if (const std::size_t bytes = graph.window_bytes(instruction); bytes > 0) {
      room_ = {allocator<D>(),
               bytes,
               {Category::Parameter, "fetch", Shape(bytes), op_.purpose(Category::Parameter, {}).parameter}};
    }
    std::size_t used = 0;
    graph.for_each_window(instruction, [&](int input, const WeightWindow& window) {
      const Link& link = graph.inputs(instruction.vertex)[input];
      const Open open{&window, &graph.vertices[link.from].parameter(), link.layout, input,
                      room_.byte(std::exchange(used, used + window.bytes()))};
      if (window.kind == Kind::Whole) return fetch_whole(open, operands[input]);
      operands[input].value = nullptr;
      open_.push_back(open);
    });
  }

  /// Makes the windows of the slab's worker hold that slab.
  [[gnu::cold]] void advance(const WorkTile& slab) const {
    for (const Open& open : open_) {
      const WeightWindow& window = *open.window;
      const Index start = open.start_of(slab);
      if (open.parameter->is_remote() && (slab.opens || slab.first == start)) {
        fetch_part(
            open,
            window.stored.sliced(window.axis, start, std::min(open.layout->shape[window.axis], start + window.columns)),
            open.fetched(slab));
      }
      if (const std::optional<Format> format = open.parameter->coding.format; format && window.decodes) {
        // The elements get the order that they would have in memory, whichever way round they are stored.
        Layout part = stored_layout(open, slab);
        if (open.layout->strides[0] == 1) part = part.transposed(0, 1);
        decode_as<D>(open.parameter->type, {*format, stored(open, slab), part.offset},
                     {part.shape[0], part.shape[1], part.strides[0], part.strides[1]}, open.decoded(slab));
      }
    }
    if (read_ahead_ == nullptr || slab.worker > 0 || open_.empty()) return;
    const WeightWindow& any = *open_[0].window;
    read_ahead_->advance(std::min(
        1.0, static_cast<double>(slab.end * any.workers) / static_cast<double>(open_[0].layout->shape[any.axis])));
  }

  /// Has the system start to read a slab of rows that will be wanted soon.
  [[gnu::cold]] void announce(Index first, Index end) const {
    for (const Open& open : open_) {
      const Buffer& value = open.parameter->value;
      const Layout part = open.window->stored.sliced(0, first, end);
      if (value.file() != nullptr)
        value.file()->read_ahead(value.file_offset() + open.parameter->stored_bytes(part.offset),
                                 open.parameter->stored_bytes(part.shape.elements()));
    }
  }

  /// If the input is seen a slab at a time, it points the operand and its value's layout at this slab.
  [[gnu::cold]] void bind(int input, const WorkTile& slab, Operand& operand, Layout& layout) const {
    for (const Open& open : open_) {
      if (open.input != input) continue;
      layout = open.window->decodes ? compacted(layout) : stored_layout(open, slab);
      operand.value = open.window->decodes ? open.decoded(slab) : stored(open, slab);
      if (!open.window->decodes) operand.format = open.parameter->coding.format;
    }
  }

  /// Does the work of an embedding whose table has a window of Rows, and says whether it did.
  [[gnu::cold]] [[nodiscard]] bool look_up(const Call& call) const {
    if (open_.empty() || open_[0].window->kind != Kind::Rows) return false;
    const ParameterImpl& table = *open_[0].parameter;
    const Ids ids{call.ids(1), 0, std::nullopt};
    const Index width = table.shape()[1];
    check_ids<D>(op_, call, ids, table.shape()[0]);
    char* const result = static_cast<char*>(call.result.value);
    if (ids.view.size() == 0) return true;
    // The host needs the ids, so it waits for a GPU here. Zeros, for an id that is out of range, are 0 in every format.
    if (table.is_remote())
      move_rows(table.device, true, table.value, ids_on_host<D>(ids.view), table.stored_bytes(width),
                table.coding.format ? open_[0].room : result);
    if (!table.coding.format) return true;
    if (table.is_remote()) {
      decode_as<D>(table.type, {*table.coding.format, open_[0].room}, {.length = ids.view.size() * width}, result);
    } else {
      decode_as<D>(table.type, {*table.coding.format, table.value.data()}, {table.shape()[0], width, width}, result,
                   &ids);
    }
    return true;
  }

 private:
  using Kind = WeightWindow::Kind;

  struct Open {
    const WeightWindow* window;
    const ParameterImpl* parameter;
    const Layout* layout;
    int input;
    char* room;

    [[nodiscard]] char* fetched(const WorkTile& slab) const {
      return room + slab.worker * (window->fetched_bytes + window->decoded_bytes);
    }
    [[nodiscard]] char* decoded(const WorkTile& slab) const { return fetched(slab) + window->fetched_bytes; }
    [[nodiscard]] Index start_of(const WorkTile& slab) const { return slab.first / window->columns * window->columns; }
  };

  static void fetch_whole(const Open& open, Operand& operand) {
    const WeightWindow& window = *open.window;
    const ParameterImpl& parameter = *open.parameter;
    if (window.end == 0) {
      operand.value = const_cast<void*>(parameter.value.id());  // An empty view, which must not look absent.
      return;
    }
    const Extract extract(parameter, window.first, window.end);
    char* const stored = stored_bytes_of<D>(parameter, extract, open.room);
    if (const std::optional<Format> format = parameter.coding.format; format && window.decodes) {
      decode_as<D>(parameter.type, {*format, stored}, extract.elements, open.room + window.fetched_bytes);
      operand.value = origin_of(open.room + window.fetched_bytes, bytes_of(parameter.type, window.first));
    } else {
      operand.value = origin_of(stored, extract.offset);
      operand.format = format;
    }
  }

  static void fetch_part(const Open& open, const Layout& part, char* to) {
    const ParameterImpl& parameter = *open.parameter;
    const auto bytes = [&](Index count) { return static_cast<Index>(parameter.stored_bytes(count)); };
    const Layout rows = in_memory_order(part);
    const Index skipped = rows.offset % parameter.block();
    const Runs runs{rows.shape[0], bytes(round_up(skipped + rows.shape[1], parameter.block())), bytes(rows.strides[0])};
    fetch_runs<D>(parameter.value, bytes(rows.offset - skipped), runs, to, bytes(open.window->pitch));
  }

  static char* stored(const Open& open, const WorkTile& slab) {
    return open.parameter->is_remote() ? open.fetched(slab) : open.parameter->value.byte(0);
  }

  /// Where the slab's elements are in `stored`.
  static Layout stored_layout(const Open& open, const WorkTile& slab) {
    const int axis = open.window->axis;
    Layout part = open.window->stored.sliced(axis, slab.first, slab.end);
    if (!open.parameter->is_remote()) return part;
    const Index start = open.start_of(slab);
    const Index skipped = (open.window->stored.offset + start * part.strides[axis]) % open.parameter->block();
    part.strides[part.strides[0] == 1 ? 1 : 0] = open.window->pitch;
    part.offset = skipped + (slab.first - start) * part.strides[axis];
    return part;
  }

  const Op& op_;
  ReadAhead* read_ahead_;
  Buffer room_;
  List<Open> open_;  // The windows that are not Whole.
};

}  // namespace slimgrad::detail
