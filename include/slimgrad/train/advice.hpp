#pragma once

#include <cstddef>
#include <functional>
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
class Advice {
 public:
  using Intend = std::function<update::Intent(const Slot&)>;

  Advice(std::span<const Edge> roots, Slots extra, Intend intend, bool clipping, std::size_t room)
      : roots_(roots), extra_(std::move(extra)), intend_(std::move(intend)), clipping_(clipping), room_(room) {}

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
  std::string fitting() {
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
  std::size_t peak_under(const SaveTag& save, bool is_budget = false) {
    std::size_t state = 0;
    stateless_ = 0;
    const Intend intend = [&](const Slot& slot) {
      update::Intent intent = intend_(slot);
      if (!intent.wanted) return intent;
      stores_gradients_ = stores_gradients_ || intent.keeps_gradient;
      state += std::exchange(intent.state_bytes, 0);
      stateless_ += slot.state.steps == 0 ? slot.bytes() : 0;
      return in_backward_ ? update::Intent{.keeps_gradient = false, .takes_slabs = true} : intent;
    };
    try {
      const Graph graph = prepare_step<D>(roots_, extra_, intend, save, clipping_);
      return live_bytes<D>() + state + StepSchedules(graph, clipping_).tallest().growth;
    } catch (const OverBudget& error) {
      return is_budget ? state + error.smallest : no_limit;
    }
  }

  std::span<const Edge> roots_;
  Slots extra_;
  Intend intend_;
  bool clipping_;
  std::size_t room_;
  std::size_t stateless_ = 0;  // The bytes of the trained parameters that have had no update.
  bool stores_gradients_ = false;
  bool in_backward_ = false;
  std::size_t lowest_ = no_limit;
};

/// Adds the advice to the message, unless the step has changed the model and so cannot be planned again.
template <Device D, UpdatePolicy Update>
[[gnu::cold]] void advise(NoRoom& error, std::span<const Edge> roots, Update& update) {
  if (error.allocator != &allocator<D>() || is_partial_step(error)) return;
  const auto intend = [&](const Slot& slot) { return intent_of(update, slot); };
  std::size_t room = error.room;
  if constexpr (!std::same_as<D, Cpu>) {  // CUDA and other processes hold some of the GPU.
    room = std::min(room, allocator<D>().raw().capacity - system_bytes<D>() + pooled_bytes<D>() + live_bytes<D>());
  }
  append_to(error, Advice<D>(roots, begin_step(update), intend, max_norm_of(update).has_value(), room).sentence());
}

}  // namespace slimgrad::detail
