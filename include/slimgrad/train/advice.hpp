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
    if (found.empty() && std::exchange(in_backward_, stores_gradients_) != stores_gradients_) found = fitting();
    if (found.empty()) {
      return join({". No policy would fit, and the lowest peak is about ", Bytes{lowest_},
                   "; use a smaller batch or model, or freeze some of it"});
    }
    return join({in_backward_ ? ". With update::InBackward, whose rule's state comes on top, it" : ". It",
                 " would fit under ", found});
  }

 private:
  std::string fitting() {
    std::string found;
    const auto consider = [&](std::string_view name, const SaveTag& save) {
      const std::size_t peak = peak_under(save);
      lowest_ = std::min(lowest_, peak);
      if (peak <= room_) found += join({found.empty() ? "" : " or ", "save::", name, ", with a peak of ", Bytes{peak}});
    };
    const save::Keep keep;
    const save::Recompute recompute;
    const save::Budget budget(room_);
    // Disk places values as Offload does, and a plan never opens the store.
    SaveTag stored = borrowed_tag<D>(offload_);
    stored.open_store = [](const void*) { return std::unique_ptr<Store>(); };
    consider("Keep", borrowed_tag<D>(keep));
    consider("Recompute", borrowed_tag<D>(recompute));
    if (found.empty()) consider(join({"Budget{", room_, "}"}), borrowed_tag<D>(budget));
    consider(HasSideCopies<D> ? "Offload" : "Disk", stored);
    return found;
  }

  std::size_t peak_under(const SaveTag& save) try {
    const Intend intend = [this](const Slot& slot) {
      update::Intent intent = intend_(slot);
      stores_gradients_ = stores_gradients_ || (intent.wanted && intent.keeps_gradient);
      if (in_backward_) intent = {.wanted = intent.wanted, .keeps_gradient = false, .takes_slabs = true};
      return intent;
    };
    const Graph graph = prepare_step<D>(roots_, extra_, intend, save, clipping_);
    return live_bytes<D>() + StepSchedules(graph, clipping_).tallest().growth;
  } catch (const OutOfMemory&) {  // From a Budget.
    return no_limit;
  }

  std::span<const Edge> roots_;
  Slots extra_;
  Intend intend_;
  bool clipping_;
  std::size_t room_;
  save::Offload offload_;
  bool stores_gradients_ = false;
  bool in_backward_ = false;
  std::size_t lowest_ = no_limit;
};

/// Adds the advice to the message, unless the step has changed the model and so cannot be planned again.
template <Device D, UpdatePolicy Update>
[[gnu::cold]] void advise(NoRoom& error, std::span<const Edge> roots, Update& update) {
  if (error.allocator != &allocator<D>() || is_partial_step(error)) return;
  const auto intend = [&](const Slot& slot) { return intent_of(update, slot); };
  append_to(error,
            Advice<D>(roots, begin_step(update), intend, max_norm_of(update).has_value(), error.room).sentence());
}

}  // namespace slimgrad::detail
