#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "slimgrad/detail/exec/step_driver.hpp"
#include "slimgrad/policy/budget.hpp"
#include "slimgrad/policy/offload.hpp"
#include "slimgrad/policy/recompute.hpp"
#include "slimgrad/tensor/memory.hpp"

namespace slimgrad::detail {

/// Replans a step that ran out of memory, under other policies, to say which of them would fit.
template <Device D>
class Advice final : UpdateRequirements {
 public:
  Advice(std::span<const Edge> roots, const UpdateRequirements& requirements, std::size_t room)
      : UpdateRequirements(requirements), roots_(roots), actual_(requirements), room_(room) {}

  [[gnu::cold]] std::size_t smallest_budget() { return peak_under(borrowed_tag<D>(save::Budget(0)), true); }

  [[gnu::cold]] std::string sentence() {
    std::string found = fitting();
    if (!found.empty()) return ". It would fit under " + found;
    in_backward_ = stores_gradients_;
    if (in_backward_) found = fitting();
    if (found.empty()) {
      return join({". No policy would fit",
                   lowest_ < no_limit ? join({", and the lowest peak is about ", Bytes{lowest_}}) : "",
                   "; use a smaller batch or model, or freeze some of it", about_weights()});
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
      const std::size_t smallest = smallest_budget();
      consider(join({"Budget{", smallest, "}"}), smallest);
    }
    // Disk places values as Offload does, and a plan never opens the store.
    const save::Offload offload;
    SaveTag stored = borrowed_tag<D>(offload);
    stored.open_store = [](const void*) { return std::unique_ptr<OffloadStore>(); };
    consider(HasSideCopies<D> ? "Offload" : "Disk", peak_under(stored));
    if (found.empty()) {
      const std::size_t smallest = peak_under(borrowed_tag<D>(save::Budget(0, ".")), true);
      consider(join({"Budget{", smallest, ", folder}"}), smallest);
    }
    return found;
  }

  /// No save policy helps with these.
  [[gnu::cold]] [[nodiscard]] std::string about_weights() const {
    const Graph graph = Tracer::trace(roots_, true, extra,
                                      [this](const ParameterImpl& parameter) { return actual_.intend(parameter); });
    std::size_t frozen = 0;
    std::size_t trained = 0;
    for (const Vertex& vertex : graph.vertices) {
      if (!vertex.is_parameter() || vertex.parameter().is_remote()) continue;
      (vertex.updated ? trained : frozen) += vertex.parameter().stored_bytes() + vertex.intent.state_bytes;
      for (const StateBuffer& state : vertex.parameter().state.buffers) trained += state.buffer.bytes();
    }
    std::string text;
    if (frozen > room_ / 8)
      text += join({". Frozen weights take ", Bytes{frozen}, ": load them with {.lazy = true}, or see sg::quantize"});
    if (trained > room_ / 8)
      text += join({". Trained weights and their state take ", Bytes{trained}, ": see sg::offload"});
    return text;
  }

  /// The first step allocates the optimizer state as it goes, but later steps hold it throughout, so it is counted as
  /// live from the start.
  [[nodiscard]] UpdateIntent intend(const ParameterImpl& parameter) const override {
    UpdateIntent intent = actual_.intend(parameter);
    if (!intent.wanted) return intent;
    stores_gradients_ = stores_gradients_ || intent.keeps_gradient;
    state_ += std::exchange(intent.state_bytes, 0);
    stateless_ += parameter.state.steps == 0 ? parameter.bytes() : 0;
    return in_backward_ ? UpdateIntent{.keeps_gradient = false,
                                       .takes_slabs = true,
                                       .row_bytes = std::max<std::size_t>(intent.row_bytes, 1)}
                        : intent;
  }

  [[nodiscard]] UpdateBuffers update_buffers(const Graph& graph) const override {
    return actual_.update_buffers(graph);
  }

  [[gnu::cold]] std::size_t peak_under(const SaveTag& save, bool is_budget = false) {
    state_ = stateless_ = 0;
    try {
      const PlannedStep step = plan_step<D>(roots_, save, *this);
      return live_bytes<D>() + state_ + step.schedules.highest_peak().growth;
    } catch (const OutOfMemory& error) {
      if (!error.smallest_budget) throw;
      return is_budget ? state_ + *error.smallest_budget : no_limit;
    }
  }

  std::span<const Edge> roots_;
  const UpdateRequirements& actual_;
  std::size_t room_;
  mutable std::size_t state_ = 0;
  mutable std::size_t stateless_ = 0;  // The bytes of the trained parameters that have had no update.
  mutable bool stores_gradients_ = false;
  bool in_backward_ = false;
  std::size_t lowest_ = no_limit;
};

/// Adds the advice to the error, unless the step has changed the model and so cannot be planned again.
template <Device D>
[[gnu::cold]] void advise(AllocationFailure& error, std::span<const Edge> roots, AnyUpdatePolicy& policy) {
  if (error.allocator != &allocator<D>() || error.partial) return;
  std::size_t room = error.room;
  if constexpr (!std::same_as<D, Cpu>) {  // CUDA and other processes hold some of the GPU.
    room = std::min(room, allocator<D>().raw().capacity - system_bytes<D>() + pooled_bytes<D>() + live_bytes<D>());
  }
  policy.with_updater(false, [&](Updater& updater) {
    Advice<D> advice(roots, updater.requirements(), room);
    error.smallest_budget = advice.smallest_budget();
    append_to(error, advice.sentence());
  });
}

}  // namespace slimgrad::detail
