#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "slimgrad/memory/activity.hpp"
#include "slimgrad/tensor/cargo.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {
namespace detail {

/// Whatever can fail for a reason that is known beforehand happens in the constructor, which changes neither module.
/// It is a template so that programs that move nothing do not compile it.
template <std::same_as<FieldWalker> Fields>
class Transfer {
 public:
  Transfer(const Fields& from, const Fields& to) : from_(from), to_(to) {
    check_same_fields("transfer", from.found, to.found, true);
    pair_slots();
    for (Move& move : moves_) list_cargo(move);
    check_room();
    for (const Move& move : moves_) {
      for (const Cargo& cargo : move.cargo) {
        if (!*cargo.to.buffer && !cargo.needs_detour()) cargo.reserve();
      }
    }
    staging_ = std::make_unique<Staging>(largest_);
  }

  void run() {
    // A slot that loses its place to a tie is only let go of, since another module may share it.
    for (const Move& move : moves_) move.to.vacate();
    for (std::size_t i = 0; i < to_.found.size(); ++i) {
      if (to_.places[i] != nullptr) *to_.places[i] = target_of_.at(&slot_of(from_.found[i].second));
    }
    const std::unordered_map<std::string, bool*> modes(from_.modes.begin(), from_.modes.end());
    for (const auto& [path, training] : to_.modes) {
      if (const auto found = modes.find(path); found != modes.end()) *training = *found->second;
    }
    allocator<Cpu>().trim();
    for (Move& move : moves_) carry_out(move);
    staging_.reset();
    for (const auto& entry : room_) entry.first->allocator().trim();
  }

 private:
  struct Move {
    Slot& from;
    Slot& to;
    Buffer value{};
    Buffer gradient{};
    OptimizerState state{};
    std::vector<Cargo> cargo{};  // Empty if the buffers only change hands.
  };

  /// How far a device's live bytes are above where they started, and the most that they have been.
  struct Room {
    std::int64_t now = 0;
    std::int64_t most = 0;

    void take(std::size_t bytes, std::size_t freed = 0) {
      now += static_cast<std::int64_t>(bytes);
      most = std::max(most, now);
      now -= static_cast<std::int64_t>(freed);
    }
  };

  /// The target keeps its slots where it can, so that handles to it stay good.
  void pair_slots() {
    std::unordered_set<const Slot*> sources;
    for (const NamedParameter& field : from_.found) sources.insert(&slot_of(field.second));
    std::unordered_set<const Slot*> taken;
    for (std::size_t i = 0; i < from_.found.size(); ++i) {
      const std::string& name = from_.found[i].first;
      Slot& source = slot_of(from_.found[i].second);
      const std::shared_ptr<Slot>& own = Access::slot(to_.found[i].second);
      if (source.is_vacant())
        fail<ValueError>("transfer: the source's '", name, "' is empty; it has been moved already");
      if (own.get() != &source && sources.contains(own.get())) {
        fail<ShapeError>("transfer: the target's '", name, "' is tied to another field of the source");
      }
      std::shared_ptr<Slot>& target = target_of_[&source];
      if (!target) {
        target = taken.insert(own.get()).second ? own : std::make_shared<Slot>(own->type, own->shape(), own->device);
        if (target.get() != &source) moves_.push_back({source, *target});
      }
      if (target->type != own->type || &target->device != &own->device || (target != own && !to_.places[i])) {
        fail<ShapeError>("transfer: the target's '", name, "' cannot take the source's ties; that needs a Parameter, ",
                         "not a handle, with the type and device of the fields that it is tied to");
      }
    }
  }

  void list_cargo(Move& move) {
    Slot& from = move.from;
    Slot& to = move.to;
    if (from.type == to.type && &from.device == &to.device) return;
    // A buffer that the target has already is written over, but not before `run`.
    const auto add = [&](Buffer& source, Buffer& target, const Buffer& old, const Shape& shape, Category category,
                         Type was, Type becomes) {
      Cargo& cargo =
          move.cargo.emplace_back(Cargo{{&from.device, was, &source},
                                        {&to.device, becomes, &target},
                                        shape.elements(),
                                        {category, source ? source.purpose().op : "fill", shape, to.sequence}});
      if (old.bytes() == cargo.bytes(cargo.to)) target = old;
      largest_ = std::max(largest_, cargo.elements);
    };
    add(from.value, move.value, to.value, from.shape(), Category::Parameter, from.type, to.type);
    if (from.is_pending()) move.cargo[0].fill = from.fill();
    if (from.gradient)
      add(from.gradient, move.gradient, to.gradient, from.shape(), Category::Gradient, from.type, to.type);
    move.state = from.state;
    for (std::size_t i = 0; i < from.state.buffers.size(); ++i) {
      StateBuffer& state = move.state.buffers[i];
      if (state.type != Type::Byte) state.type = computed(to.type);
      if (state.type == from.state.buffers[i].type && &from.device == &to.device) continue;  // It only changes hands.
      state.buffer = {};
      add(from.state.buffers[i].buffer, state.buffer,
          i < to.state.buffers.size() ? to.state.buffers[i].buffer : Buffer(), from.state.share.held(state.shape),
          Category::OptimizerState, from.state.buffers[i].type, state.type);
    }
  }

  void check_room() {
    Room& host = room_[&device_info<Cpu>];
    host.take(2 * Staging::bytes_for(largest_));
    for (const bool reserving : {true, false}) {
      for (const Move& move : moves_) {
        for (const Cargo& cargo : move.cargo) {
          const std::size_t added = *cargo.to.buffer ? 0 : cargo.bytes(cargo.to);
          const bool reserved = !cargo.to.device->is_host && !cargo.needs_detour();
          if (reserving && reserved) room_[cargo.to.device].take(added);
          if (!reserving) follow(cargo, reserved ? 0 : added);
        }
      }
    }
    for (const auto& [device, room] : room_) {
      device->allocator().require_room("this transfer", room.most);
      // Others use the GPU too, so only asking tells. Its pool keeps what it is granted.
      if (!device->is_host && room.most > 0)
        const Buffer trial(device->allocator(), room.most, Staging::purpose(room.most));
    }
  }

  /// On one device the two ends never add up to more than the larger, and a piece.
  void follow(const Cargo& cargo, std::size_t added) {
    const std::size_t piece = Staging::bytes_for(cargo.elements);
    room_[cargo.from.device].take(0, cargo.from.buffer->bytes());
    room_[cargo.to.device].take(added);
    if (cargo.fill) room_[cargo.from.device].take(piece, piece);
    if (cargo.needs_detour() && added > 0)
      room_[&device_info<Cpu>].take(cargo.bytes(cargo.from), cargo.bytes(cargo.from));
  }

  void carry_out(Move& move) {
    Slot& from = move.from;
    Slot& to = move.to;
    try {
      for (const Cargo& cargo : move.cargo) cargo.carry(*staging_);
    } catch (Error& error) {
      from.vacate();
      append_to(error, ". The transfer was partial: earlier fields have moved, later ones have not, and one is lost");
      throw;
    }
    const bool carried = !move.cargo.empty();
    if (!carried && from.is_pending()) {
      to.set(*from.fill());  // NOLINT(bugprone-unchecked-optional-access): what is pending has a fill
    } else {
      to.set(std::move(carried ? move.value : from.value));
    }
    to.gradient = std::move(carried ? move.gradient : from.gradient);
    to.state = std::move(carried ? move.state : from.state);
    to.adopt_buffers();
    to.edits = from.edits;
    to.agreed = {.team = from.agreed.team, .name = from.agreed.name};
    to.was_tied = to.was_tied || from.was_tied;
    to.statistic = from.statistic;
    to.trainable = from.trainable;
    from.vacate();
  }

  const Fields& from_;
  const Fields& to_;
  std::unordered_map<const Slot*, std::shared_ptr<Slot>> target_of_;
  std::deque<Move> moves_;
  std::unordered_map<const DeviceInfo*, Room> room_;
  Index largest_ = 0;
  std::unique_ptr<Staging> staging_;
};

}  // namespace detail

/// Moves a module into one with the same fields, on another device or of another real type: values, gradients,
/// optimizer state, ties, frozen flags, statistics and training modes. It frees as it goes, and leaves `from` empty.
template <Module From, Module To>
  requires(!std::is_const_v<std::remove_reference_t<From>> && !std::is_const_v<To>)
void transfer(From&& from, To& to) {
  detail::FieldWalker source;
  detail::FieldWalker target;
  source.walk({}, from);
  target.walk({}, to);
  const detail::Stage stage(detail::allocator<Cpu>(), "transfer");
  detail::Transfer(source, target).run();
}

}  // namespace slimgrad
