#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "slimgrad/graph/slot.hpp"

namespace slimgrad {
namespace update {

/// What an update policy means to do with one parameter, said before anything runs.
struct Intent {
  bool wanted = true;          ///< If not, the parameter is frozen for this call.
  bool keeps_gradient = true;  ///< Whether the gradient is still stored afterwards.
  // The rest are for the library's own policies.
  std::size_t state_bytes = 0;    ///< Optimizer state that the update will allocate.
  bool takes_slabs = false;       ///< Whether the gradient may come in parts, on several threads at once.
  Index grain = 1;                ///< Parts may start and end only at multiples of this many elements.
  std::size_t scratch_bytes = 0;  ///< Held during the update. A part gets its share.
};

}  // namespace update

namespace detail {

/// Some or all of a parameter's gradient.
struct GradientSlab {
  Slot* slot;
  Layout place;  // Within the parameter.
  void* values;  // Dense.
  int worker = 0;
  void* scratch = nullptr;
  const Layout* state_place = nullptr;  // Within the state that this process holds, unless it is all of it.
  bool has_begun = true;                // Whether the parameter has been readied for its update.
};

/// Where a pass sends complete gradients.
class GradientConsumer {
 public:
  /// `fresh` is the buffer that the pass made, and is empty if it added to the slot's own.
  virtual void take_whole(Slot& slot, const update::Intent& intent, Buffer fresh) = 0;

  virtual void begin_slabs(Slot& slot) = 0;

  /// Workers call this at the same time, unless it `takes_turns`.
  virtual void take_slab(const GradientSlab& slab) = 0;

  /// Whether slabs must come on the calling thread, in an order that follows from the chain alone.
  [[nodiscard]] virtual bool takes_turns() const { return false; }

  /// Forward has passed its checks, and nothing has changed yet.
  virtual void begin_backward() {}

  /// Called between the ops of backward.
  virtual void tend() {}

 protected:
  ~GradientConsumer() = default;
};

}  // namespace detail

namespace update {

/// A parameter's gradient, at the moment when it is complete and nothing will read the parameter again.
template <Real T, Device D>
class Gradient {
 public:
  Gradient(const detail::GradientSlab& part, double scale) : part_(part), scale_(scale) {}

  /// It may be changed in place.
  [[nodiscard]] View<T> values() const { return {static_cast<T*>(part_.values), part_.place.shape}; }

  /// The factor that clipping asks for. It has not been applied to `values()`.
  [[nodiscard]] double scale() const { return scale_; }

 private:
  friend const detail::GradientSlab& part_of(const Gradient& gradient) { return gradient.part_; }

  const detail::GradientSlab& part_;
  double scale_;
};

}  // namespace update

namespace detail {

template <class Policy, class D, class T = float>
concept UpdatesOn = requires(Policy& policy, const update::Gradient<T, D>& gradient) { policy.update(gradient); };

/// DataParallel has `run` and `with_wishes` in place of the rest.
template <class Policy>
concept RunsItsOwnSteps = requires { requires Policy::runs_its_own_steps; };

}  // namespace detail

/// `update` is called once for each parameter that has a gradient. Unless the policy also has
/// `Intent intend(const auto& parameter)`, every trainable parameter is wanted and its gradient stays stored.
template <class Policy>
concept UpdatePolicy =
    detail::UpdatesOn<Policy, Cpu> || detail::UpdatesOn<Policy, Cuda> || detail::RunsItsOwnSteps<Policy>;

namespace detail {

using Slots = std::vector<std::shared_ptr<Slot>>;

template <class Policy>
concept TakesSlabs = requires(Policy& policy, Slot& slot) { policy.template begin_slabs<Cpu>(slot); };

/// Throws unless `takes(T{}, D{})` holds for the parameter's type and device.
template <std::predicate<float, Cpu> Takes>
void require_takes(const Slot& slot, std::string_view who, std::string_view refusal, Takes takes) {
  if (with_real(slot.type,
                [&]<Real T>(T type) { return slot.device.is_host ? takes(type, Cpu{}) : takes(type, Cuda{}); }))
    return;
  fail<ValueError>(who, ": the ", name_of(slot.type), " parameter of shape ", slot.shape(), " is on ", slot.device.name,
                   " but ", refusal, " for that type and device");
}

template <UpdatePolicy Policy>
update::Intent intent_of(Policy& policy, const Slot& slot) {
  if (!slot.trainable) return {.wanted = false};
  update::Intent intent;
  if constexpr (requires { policy.intend(slot); }) intent = policy.intend(slot);
  intent.takes_slabs = intent.takes_slabs && TakesSlabs<Policy>;
  if (intent.wanted)
    require_takes(slot, "backward", "the policy's update does not take a Gradient",
                  []<Real T, Device D>(T, D) { return UpdatesOn<Policy, D, T>; });
  return intent;
}

}  // namespace detail
}  // namespace slimgrad
