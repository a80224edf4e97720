#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "slimgrad/save/budget.hpp"
#include "slimgrad/save/offload.hpp"
#include "slimgrad/save/recompute.hpp"
#include "slimgrad/schedule/visitor.hpp"

namespace slimgrad::detail {

/// Plans a step that ran out of memory under other policies, to say which would fit.
template <Device D>
class Advice final : Wishes {
 public:
  Advice(std::span<const Edge> roots, const Wishes& wishes, std::size_t room)
      : Wishes(wishes), roots_(roots), actual_(wishes), room_(room) {}

  [[gnu::cold]] std::string sentence() {
    std::string found = fitting();
    if (!found.empty()) return ". It would fit under " + found;
    in_backward_ = stores_gradients_;
    if (in_backward_) found = fitting();
    if (found.empty()) {
      return join({". No policy would fit",
                   lowest_ < no_limit ? join({", and the lowest peak is about ", Bytes{lowest_}}) : "",
                   "; use a smaller batch or model, or freeze some of it"});
    }
    return join({". With update::InBackward it would fit under ", found,
                 stateless_ == 0
                     ? ""
                     : join({". A rule's state adds ", Bytes{stateless_}, " for momentum, and twice that for Adam"})});
  }

 private:
  [[gnu::cold]] std::string fitting() {
    std::string found;
    const auto consider = [&](std::string_view name, std::size_t peak) {
      lowest_ = std::min(lowest_, peak);
      if (peak <= room_) found += join({found.empty() ? "" : " or ", "save::", name, ", with a peak of ", Bytes{peak}});
    };
    consider("Keep", peak_under(borrowed_tag<D>(save::Keep{})));
    consider("Recompute", peak_under(borrowed_tag<D>(save::Recompute{})));
    if (found.empty()) {
      const std::size_t smallest = peak_under(borrowed_tag<D>(save::Budget(0)), true);
      consider(join({"Budget{", smallest, "}"}), smallest);
    }
    // Disk places values as Offload does, and a plan never opens the store.
    const save::Offload offload;
    SaveTag stored = borrowed_tag<D>(offload);
    stored.open_store = [](const void*) { return std::unique_ptr<Store>(); };
    consider(HasSideCopies<D> ? "Offload" : "Disk", peak_under(stored));
    return found;
  }

  /// The first step makes the rule's state as it goes, but later ones hold it throughout, so that is what counts.
  [[nodiscard]] update::Intent intend(const Slot& slot) const override {
    update::Intent intent = actual_.intend(slot);
    if (!intent.wanted) return intent;
    stores_gradients_ = stores_gradients_ || intent.keeps_gradient;
    state_ += std::exchange(intent.state_bytes, 0);
    stateless_ += slot.state.steps == 0 ? slot.bytes() : 0;
    return in_backward_ ? update::Intent{.keeps_gradient = false, .takes_slabs = true} : intent;
  }

  [[nodiscard]] std::size_t transit_bytes(const Graph& graph) const override { return actual_.transit_bytes(graph); }

  [[gnu::cold]] std::size_t peak_under(const SaveTag& save, bool is_budget = false) {
    state_ = stateless_ = 0;
    try {
      const Graph graph = prepare_step<D>(roots_, save, *this);
      return live_bytes<D>() + state_ + StepSchedules(graph, max_norm.has_value()).tallest().growth;
    } catch (const OverBudget& error) {
      return is_budget ? state_ + error.smallest : no_limit;
    }
  }

  std::span<const Edge> roots_;
  const Wishes& actual_;
  std::size_t room_;
  mutable std::size_t state_ = 0;
  mutable std::size_t stateless_ = 0;  // The bytes of the trained parameters that have had no update.
  mutable bool stores_gradients_ = false;
  bool in_backward_ = false;
  std::size_t lowest_ = no_limit;
};

/// Adds the advice to the message, unless the step has changed the model and so cannot be planned again.
template <Device D, UpdatePolicy Update>
[[gnu::cold]] void advise(NoRoom& error, std::span<const Edge> roots, Update& update) {
  if (error.allocator != &allocator<D>() || is_partial_step(error)) return;

  std::size_t room = error.room;
  if constexpr (!std::same_as<D, Cpu>) {  // CUDA and other processes hold some of the GPU.
    room = std::min(room, allocator<D>().raw().capacity - system_bytes<D>() + pooled_bytes<D>() + live_bytes<D>());
  }
  append_to(error,
            with_wishes(update, [&](const Wishes& wishes) { return Advice<D>(roots, wishes, room).sentence(); }));
}

}  // namespace slimgrad::detail
