#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "slimgrad/grad/derivatives.hpp"

namespace slimgrad::detail {

/// The reverse sweep of `grad`. It adds nodes to the graph, and computes nothing.
template <Device D>
class ReverseSweep {
 public:
  ReverseSweep(const Edge& y, std::span<const Edge> xs) : y_(y), xs_(xs) {
    for (const Edge& x : xs) {
      if (x.node->kind == Node::Kind::Op && static_cast<const Op&>(*x.node).is_bypassed) {
        fail<ValueError>(
            "grad: x is a log_softmax that a loss or a gather reads, and those go straight to its logits; ",
            "make x a Tensor of its own, as in sg::Tensor x = sg::log_softmax(logits) * 1");
      }
      if (x.node->reads > 0) x.node->is_differentiated = true;
      oldest_ = std::min(oldest_, x.node->sequence);
    }
    list_nodes();
    find_paths();
  }

  /// `seed` is the gradient of y. Returns that of each x.
  std::vector<Edge> run(Formula seed) {
    if (Visit* const root = on_path(y_)) add(*root, y_.layout, std::move(seed));
    for (Visit& visit : visits_) {
      if (!visit.cotangent) continue;
      with_computed(visit.whole.node->type, [&]<Real T>(T) { finish<T>(visit); });
      visit.cotangent.reset();
    }
    std::vector<Edge> gradients;
    gradients.reserve(xs_.size());
    for (const Edge& x : xs_)
      gradients.push_back(with_computed(x.node->type, [&]<Real T>(T) { return gradient_of<T>(x); }));
    return gradients;
  }

 private:
  struct Visit {
    Edge whole;
    bool is_wanted = false;
    bool passes_on = false;  // An input leads to an x.
    std::unique_ptr<Cotangent> cotangent{};
    Edge gradient{};  // If it is wanted.
  };

  static bool passes_gradient(const Node& node, int input) {
    return static_cast<const Op&>(node).needs(input).differentiable;
  }

  /// Lists what a gradient of y could reach, newest first, as far back as the oldest x.
  void list_nodes() {
    NodeQueue queue;
    List<const Edge*> followed;
    const auto follow = [&](const Edge& edge) {
      if (edge.node->sequence < oldest_) return;
      queue.push(*edge.node, followed.size());
      followed.push_back(&edge);
    };
    for (follow(y_); !queue.empty();) {
      const Edge& edge = *followed[queue.pop().link];
      const Node& node = *edge.node;
      if (!positions_.emplace(&node, visits_.size()).second) continue;
      visits_.push_back({edge.viewed(node.layout)});
      if (node.is_leaf()) continue;
      const Op& op = static_cast<const Op&>(node);
      has_gradient_ = has_gradient_ || op.is_gradient;
      if (node.is_dropped && node.sequence > oldest_) {
        fail<StaleError>("grad: y depends on a Tensor (", op.traits.name, " ", op.shape(),
                         ") that has no recipe any more, ",
                         "because it ended a long run of reads. In a loop, write x = sg::detach(x) and sg::compute(x) "
                         "before each use");
      }
      for (int i = 0; !node.is_dropped && i < std::ssize(node.inputs); ++i) {
        if (passes_gradient(node, i)) follow(node.inputs[i]);
      }
    }
  }

  /// A gradient may well not depend on x, and then its derivative is 0. Anything else that does not is a mistake.
  void find_paths() {
    for (std::size_t i = 0; i < xs_.size(); ++i) {
      if (const auto found = positions_.find(xs_[i].node.get()); found != positions_.end()) {
        visits_[found->second].is_wanted = true;
      } else if (!has_gradient_) {
        fail<ValueError>("grad: y does not depend on ", xs_.size() > 1 ? join({"x number ", i}) : "x", " (shape ",
                         xs_[i].shape(), "); build y from that very Tensor or Parameter, with no sg::detach between");
      }
    }
    for (auto visit = visits_.rbegin(); visit != visits_.rend(); ++visit) {
      const Node& node = *visit->whole.node;
      for (int i = 0; !node.is_dropped && !visit->passes_on && i < std::ssize(node.inputs); ++i)
        visit->passes_on = wanted_input(node, i) != nullptr;
    }
  }

  Visit* on_path(const Edge& edge) {
    const auto found = positions_.find(edge.node.get());
    Visit* const visit = found == positions_.end() ? nullptr : &visits_[found->second];
    return visit != nullptr && (visit->is_wanted || visit->passes_on) ? visit : nullptr;
  }

  Visit* wanted_input(const Node& node, int input) {
    return passes_gradient(node, input) ? on_path(node.inputs[input]) : nullptr;
  }

  static void add(Visit& to, const Layout& view, Formula term) {
    if (!to.cotangent) to.cotangent = std::make_unique<Cotangent>();
    const Node& node = *to.whole.node;
    with_computed(node.type, [&]<Real T>(T) { to.cotangent->template add<T, D>(node, view, std::move(term)); });
  }

  template <std::floating_point T>
  void finish(Visit& visit) {
    const Node& node = *visit.whole.node;
    // The gradients of an op that `saving` has tagged are saved in the same way.
    const std::shared_ptr<const SaveTag> tag = node.is_leaf() ? nullptr : static_cast<const Op&>(node).save_tag;
    const SaveScope scope(tag ? tag : current_save_tag());
    Formula gradient = visit.cotangent->template take<T, D>(node);
    if (visit.is_wanted) {
      visit.gradient = evaluated<T, D>(std::move(gradient), node.shape());
      gradient = Formula(visit.gradient);
    }
    if (!visit.passes_on) return;
    const auto wants = [&](int input) { return wanted_input(node, input) != nullptr; };
    const auto give = [&](int input, Formula term) {
      add(*wanted_input(node, input), node.inputs[input].layout, std::move(term));
    };
    Derivatives<T, D>::derive(visit.whole, std::move(gradient), {wants, give});
  }

  /// Each result is a node of its own, so that it can be the x of another `grad`.
  template <std::floating_point T>
  Edge gradient_of(const Edge& x) {
    const Visit* const visit = on_path(x);
    const Edge values = visit != nullptr && visit->gradient.node ? same_view<T, D>(visit->gradient, x.layout)
                                                                 : evaluated<T, D>(Formula(0.0), x.shape());
    Edge own = alias_of<T, D>(values, true);
    static_cast<Op&>(*own.node).is_gradient = true;
    return own;
  }

  const Edge& y_;
  std::span<const Edge> xs_;
  std::uint64_t oldest_ = ~std::uint64_t{0};
  bool has_gradient_ = false;
  std::vector<Visit> visits_;
  std::unordered_map<const Node*, std::size_t> positions_;
};

inline namespace engine {

/// `cotangent` may be null, which stands for ones.
template <Device D>
std::vector<Edge> differentiate(const Edge& y, std::span<const Edge> xs, const Edge* cotangent) {
  if (cotangent != nullptr && cotangent->shape() != y.shape())
    fail<ShapeError>("grad: the cotangent has shape ", cotangent->shape(), " but y has ", y.shape());
  return ReverseSweep<D>(y, xs).run(cotangent != nullptr ? Formula(*cotangent) : Formula(1.0));
}
SLIMGRAD_ENTRY_FOR_DEVICES(differentiate);

}  // namespace engine
}  // namespace slimgrad::detail
