#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "slimgrad/detail/exec/buffer_move.hpp"
#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/storage/activity.hpp"
#include "slimgrad/detail/storage/memory_tally.hpp"

namespace slimgrad::detail {

/// Implements sg::transfer. Everything that can be checked or reserved beforehand is done in the constructor, which
/// changes neither module.
template <Device Host>
class Transfer {
 public:
  Transfer(const ModuleView& from, const ModuleView& to) : from_(from), to_(to) {
    check_same_fields("transfer", from.fields, to.fields, true);
    pair_parameters();
    for (Move& move : moves_) list_buffers(move);
    check_room();
    for (const Move& move : moves_) {
      for (const BufferMove& buffer : move.buffers) {
        if (!*buffer.to.buffer && !buffer.goes_through_host()) buffer.reserve();
      }
    }
    staging_ = std::make_unique<StagedCopy>(allocator<Host>(), "transfer", largest_);
  }

  void run() {
    // A target parameter that a tie replaces is released but not emptied, since another module may share it.
    for (const Move& move : moves_) move.to.vacate();
    for (std::size_t i = 0; i < to_.fields.size(); ++i) {
      if (to_.fields[i].place != nullptr) *to_.fields[i].place = target_of_.at(from_.fields[i].parameter.get());
    }
    const std::unordered_map<std::string, bool*> modes(from_.modes.begin(), from_.modes.end());
    for (const auto& [path, training] : to_.modes) {
      if (const auto found = modes.find(path); found != modes.end()) *training = *found->second;
    }
    for (std::size_t i = 0; i < to_.fields.size(); ++i) blend_alpha(from_.fields[i], to_.fields[i], 1);
    allocator<Host>().trim();
    for (Move& move : moves_) execute(move);
    staging_.reset();
    for (const Room& used : rooms_) {
      if (used.device != nullptr) used.device->allocator().trim();
    }
  }

 private:
  struct Move {
    ParameterImpl& from;
    ParameterImpl& to;
    Buffer value{};
    Buffer gradient{};
    RowGradient rows{};
    OptimizerState state{};
    std::vector<BufferMove> buffers{};  // Those that are not handed over as they are.
    Residence residence{};
    Coding coding{};
  };

  struct Room {
    const DeviceInfo* device = nullptr;
    MemoryTally tally;
  };

  MemoryTally& room(const DeviceInfo& device) {
    Room& own = rooms_[device.is_host ? 0 : 1];
    own.device = &device;
    return own.tally;
  }

  /// The target keeps its parameters where it can, so that handles to it stay valid.
  void pair_parameters() {
    std::unordered_set<const ParameterImpl*> sources;
    for (const Field& field : from_.fields) sources.insert(field.parameter.get());
    std::unordered_set<const ParameterImpl*> taken;
    for (std::size_t i = 0; i < from_.fields.size(); ++i) {
      const std::string& name = from_.fields[i].name;
      ParameterImpl& source = *from_.fields[i].parameter;
      const std::shared_ptr<ParameterImpl>& own = to_.fields[i].parameter;
      if (source.is_vacant())
        fail<ValueError>("transfer: the source's '", name, "' is empty; it has been moved already");
      if (own.get() != &source && sources.contains(own.get())) {
        fail<ShapeError>("transfer: the target's '", name, "' is tied to another field of the source");
      }
      std::shared_ptr<ParameterImpl>& target = target_of_[&source];
      if (!target) {
        target = taken.insert(own.get()).second ? own
                                                : std::make_shared<ParameterImpl>(own->type, own->shape(), own->device);
        if (target.get() != &source) moves_.push_back({source, *target});
      }
      if (target->type != own->type || target->device != own->device || (target != own && !to_.fields[i].place)) {
        fail<ShapeError>("transfer: the target's '", name, "' cannot take the source's ties; that needs a Parameter, ",
                         "not a handle, with the type and device of the fields that it is tied to");
      }
    }
  }

  void list_buffers(Move& move) {
    ParameterImpl& from = move.from;
    ParameterImpl& to = move.to;
    move.residence =
        to.residence ? to.residence : Residence{from.residence.file, from.residence.pinned && !to.device.is_host};
    // A buffer that the target has already is written over, but not before `run`.
    const auto add = [&](Buffer& source, Buffer& target, const Buffer& old, const Shape& shape, Category category,
                         Type was, Type becomes) {
      const Residence residence = category == Category::Gradient ? Residence{} : move.residence;
      const bool stays = was == becomes && (source.file() != nullptr || from.device == to.device) &&
                         residence.holds(to.device, source);
      target = stays ? source : Buffer();
      if (stays) return;
      BufferMove& buffer =
          move.buffers.emplace_back(BufferMove{{&from.device, was, &source},
                                               {&to.device, becomes, &target},
                                               shape.elements(),
                                               {category, source ? source.purpose().op : "fill", shape, to.sequence},
                                               residence});
      if (!source) buffer.initializer = from.initializer();
      if (old.bytes() == buffer.bytes(buffer.to) && residence.holds(to.device, old)) target = old;
      largest_ = std::max(largest_, buffer.elements);
    };
    const bool is_alike = from.type == to.type && from.device == to.device;
    if (from.coding.format && !is_alike) from.materialize();
    move.coding = from.coding;
    if (from.is_lazy() && (from.type != Type::Double || from.coding.format)) {
      move.value = from.value;
      move.coding =
          Coding::of(to.type, from.coding.format ? from.coding.format : format_of(from.type), from.coding.transposed);
    } else if (from.coding.format && from.value) {
      add(from.value, move.value, {}, Shape(from.value.bytes()), Category::Parameter, Type::Byte, Type::Byte);
      move.coding = Coding::of(to.type, from.coding.format);
    } else if (from.value || !is_alike) {
      add(from.value, move.value, to.coding.format ? Buffer() : to.value, from.shape(), Category::Parameter, from.type,
          to.type);
    }
    if (from.gradient) {
      const Type was = from.gradient_type();
      const Type becomes = was == from.type ? to.type : computed(to.type);
      add(from.gradient, move.gradient, to.gradient, from.shape(), Category::Gradient, was, becomes);
    }
    if (from.rows) {
      const Index rows = from.rows.capacity();
      add(from.rows.values, move.rows.values, {}, {rows, from.shape()[1]}, Category::Gradient, computed(from.type),
          computed(to.type));
      add(from.rows.ids, move.rows.ids, {}, Shape(rows), Category::Gradient, Type::Int64, Type::Int64);
      move.rows.count = from.rows.count;
    }
    move.state = from.state;
    for (std::size_t i = 0; i < from.state.buffers.size(); ++i) {
      StateBuffer& state = move.state.buffers[i];
      if (state.type != Type::Byte) state.type = computed(to.type);
      add(from.state.buffers[i].buffer, state.buffer,
          i < to.state.buffers.size() ? to.state.buffers[i].buffer : Buffer(),
          held_part(from.state.partition.get(), state.shape), Category::OptimizerState, from.state.buffers[i].type,
          state.type);
    }
  }

  void check_room() {
    room(device_info<Host>).follow({2 * StagedCopy::buffer_bytes(largest_)});
    for (const bool reserving : {true, false}) {
      for (const Move& move : moves_) {
        for (const BufferMove& buffer : move.buffers) {
          const std::size_t added = *buffer.to.buffer || buffer.residence ? 0 : buffer.bytes(buffer.to);
          const bool reserved = !buffer.to.device->is_host && !buffer.goes_through_host();
          if (reserving && reserved) room(*buffer.to.device).follow({added});
          if (!reserving) follow(buffer, reserved ? 0 : added);
        }
      }
    }
    for (const auto& [device, tally] : rooms_) {
      if (device != nullptr) device->allocator().require_room("this transfer", tally.growth());
    }
  }

  /// Simulates one move. On one device, source and target together never exceed the larger of them plus one piece.
  void follow(const BufferMove& buffer, std::size_t added) {
    const Buffer& source = *buffer.from.buffer;
    if (source && !is_remote(*buffer.from.device, source)) room(*buffer.from.device).follow({.freed = source.bytes()});
    room(*buffer.to.device).follow({added});
    if (buffer.initializer) room(*buffer.from.device).follow({.scratch = StagedCopy::buffer_bytes(buffer.elements)});
    if (buffer.goes_through_host() && added > 0) room(device_info<Host>).follow({.scratch = buffer.bytes(buffer.from)});
  }

  void execute(Move& move) {
    ParameterImpl& from = move.from;
    ParameterImpl& to = move.to;
    try {
      for (const BufferMove& buffer : move.buffers) buffer.run(*staging_, device_info<Host>);
    } catch (Error& error) {
      from.vacate();
      mark_partial(error,
                   ". The transfer was partial: earlier fields have moved, later ones have not, and one is lost");
      throw;
    }
    if (move.value) {
      to.set(std::move(move.value));
    } else {
      to.set(*from.initializer());  // NOLINT(bugprone-unchecked-optional-access): a pending leaf has one
    }
    to.coding = move.coding;
    to.residence = move.residence;
    if (to.residence || to.coding.format) initialize_in_pieces(to);
    to.origin = from.type == to.type && from.origin_version == from.version ? from.origin : nullptr;
    to.origin_version = to.version;
    to.gradient = std::move(move.gradient);
    to.rows = std::move(move.rows);
    to.state = std::move(move.state);
    to.adopt_buffers();
    to.continue_edits(from.edits);
    to.additions = from.additions;
    to.record = std::move(from.record);
    if (to.record) to.record->on_transfer();
    to.was_tied = to.was_tied || from.was_tied;
    to.statistic = from.statistic;
    to.trainable = from.trainable;
    from.vacate();
  }

  const ModuleView& from_;
  const ModuleView& to_;
  std::unordered_map<const ParameterImpl*, std::shared_ptr<ParameterImpl>> target_of_;
  std::deque<Move> moves_;
  Room rooms_[2];  // The host's and the GPU's.
  Index largest_ = 0;
  std::unique_ptr<StagedCopy> staging_;
};

inline namespace engine {

template <Device Host = Cpu>
void transfer_fields(const ModuleView& from, const ModuleView& to) {
  const Stage stage(allocator<Host>(), "transfer");
  Transfer<Host>(from, to).run();
}
SLIMGRAD_ENTRY(transfer_fields<Cpu>);

}  // namespace engine

}  // namespace slimgrad::detail
