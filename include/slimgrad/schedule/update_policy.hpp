#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "slimgrad/graph/slot.hpp"

namespace slimgrad {
namespace update {

/// What an update policy means to do with one parameter, said before anything runs.
struct Intent {
  bool wanted = true;             ///< If not, the parameter is frozen for this call.
  bool keeps_gradient = true;     ///< Whether the gradient is still stored afterwards.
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
  Gradient(const detail::GradientSlab& part, double scale, bool is_slab)
      : part_(part), scale_(scale), is_slab_(is_slab) {}

  /// It may be changed in place.
  [[nodiscard]] View<T> values() const { return {static_cast<T*>(part_.values), part_.place.shape}; }

  /// The factor that clipping asks for. It has not been applied to `values()`.
  [[nodiscard]] double scale() const { return scale_; }

  // For the library's own policies.
  [[nodiscard]] detail::Slot& slot() const { return *part_.slot; }
  [[nodiscard]] const detail::Layout& place() const { return part_.place; }
  [[nodiscard]] const detail::Layout* state_place() const { return part_.state_place; }
  [[nodiscard]] void* scratch() const { return part_.scratch; }
  [[nodiscard]] bool is_slab() const { return is_slab_; }

 private:
  const detail::GradientSlab& part_;
  double scale_;
  bool is_slab_;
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

template <UpdatePolicy Policy>
update::Intent intent_of(Policy& policy, const Slot& slot) {
  if (!slot.trainable) return {.wanted = false};
  update::Intent intent;
  if constexpr (requires { policy.intend(slot); }) intent = policy.intend(slot);
  intent.takes_slabs = intent.takes_slabs && TakesSlabs<Policy>;
  const auto takes = [&]<Real T>(T) {
    return slot.device.is_host ? UpdatesOn<Policy, Cpu, T> : UpdatesOn<Policy, Cuda, T>;
  };
  if (intent.wanted && !with_real(slot.type, takes)) {
    fail<ValueError>("backward: the ", name_of(slot.type), " parameter of shape ", slot.shape(), " is on ",
                     slot.device.name, " but the policy's update does not take a Gradient for that type and device");
  }
  return intent;
}

}  // namespace detail
}  // namespace slimgrad
