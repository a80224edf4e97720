#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "slimgrad/distributed/inner_policy.hpp"

namespace slimgrad::detail {

/// One parameter's part in a step of all ranks.
struct Route {
  Slot* slot;
  Treatment treatment;
  Share share;
  bool is_used;  // By this rank's step, which may then read it until it hands it over, or ends.
};

/// Takes one pass's gradients, and sends them in the order that the ranks have agreed on. The means go to `updater`
/// or, without one, into a sum of squares.
template <Device D>
class Exchange final : public GradientConsumer, Recipient {
 public:
  Exchange(Collectives& collectives, const std::vector<Route>& routes, typename InnerPolicy<D>::Room room,
           GradientConsumer* updater)
      : collectives_(collectives), routes_(routes), room_(room), updater_(updater) {
    for (const Route& route : routes) {
      turns_[route.slot] = static_cast<int>(waiting_.size());
      waiting_.push_back({.is_ready = !route.is_used});
    }
  }

  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  ~Exchange() {
    if (under_way_)
      collectives_.team.abandon("a step failed on this rank while gradients were travelling", std::move(buckets_));
  }

  void begin_backward() override {
    buckets_ = std::make_shared<Buckets<D>>(collectives_, room_.lane_bytes, static_cast<Recipient&>(*this));
    if (room_.scratch_bytes > 0)
      scratch_ = {allocator<D>(), room_.scratch_bytes, {Category::Temporary, "update", Shape(room_.scratch_bytes)}};
    collectives_.team.meet({.occasion = Team::Occasion::Forward});
    under_way_ = true;
  }

  void take_whole(Slot& slot, const update::Intent& /*intent*/, Buffer fresh) override {
    waiting_[turns_.at(&slot)] = {std::move(fresh), true};
    while (next_ < std::ssize(routes_) && waiting_[next_].is_ready) send_whole(next_++);
  }

  void begin_slabs(Slot& slot) override {
    for (const int turn = turns_.at(&slot); next_ < turn;) send_whole(next_++);
    begin_rule(routes_[next_++]);
  }

  void take_slab(const GradientSlab& slab) override {
    buckets_->send(shipment(turns_.at(slab.slot)), slab.place, slab.values);
  }
  [[nodiscard]] bool takes_turns() const override { return true; }
  void tend() override { collectives_.tend(); }

  /// After the pass. Returns this rank's share of the squared norm, if that is what it measures.
  double finish() {
    while (next_ < std::ssize(routes_)) send_whole(next_++);
    buckets_->drain();
    Backend<D>::synchronize();
    under_way_ = false;
    for (const Route& route : routes_) {
      if (updater_ != nullptr && route.treatment.way == Way::Replicated && route.treatment.intent.keeps_gradient)
        updater_->take_whole(*route.slot, route.treatment.intent, {});
    }
    return norm_.total();
  }

 private:
  struct Waiting {
    Buffer gradient{};
    bool is_ready = false;
  };

  /// Whether all ranks get its mean gradient. That is also how one that is too large for a lane reaches its owner.
  [[nodiscard]] bool is_spread(const Route& route) const {
    const std::size_t bytes = route.share.elements * size_of(computed(route.slot->type));
    return route.treatment.way == Way::Replicated || (route.treatment.way == Way::Owned && bytes > room_.lane_bytes);
  }

  [[nodiscard]] Shipment shipment(int turn) const {
    const Route& route = routes_[turn];
    const Slot& slot = *route.slot;
    Shipment made{turn, slot.type, route.share, slot.value.data(), route.treatment.way == Way::Owned};
    if (is_spread(route)) made = {turn, slot.type, Treatment().share(slot, collectives_.team), slot.gradient.data()};
    if (updater_ == nullptr) made.result = nullptr;
    return made;
  }

  void begin_rule(const Route& route) const {
    if (updater_ != nullptr) begin_update<D>(*route.slot, route.treatment.rule, route.treatment.state, route.share);
  }

  void send_whole(int turn) {
    const Route& route = routes_[turn];
    Slot& slot = *route.slot;
    Buffer fresh = std::move(waiting_[turn].gradient);
    if (route.treatment.way == Way::Statistic) {
      if (updater_ == nullptr) return;
      slot.begin_edit();
      return buckets_->send(shipment(turn), slot.layout, slot.value.data());
    }
    if (updater_ == nullptr) return buckets_->send(shipment(turn), slot.layout, slot.gradient.data(), fresh.data());
    if (fresh) slot.gradient = std::move(fresh);
    void* const own = slot.gradient.data();  // Null on a rank that has none, and so adds zeros.
    if (is_spread(route) && own == nullptr)
      slot.gradient = {allocator<D>(), slot.bytes(), slot.purpose(Category::Gradient, backward_stage)};
    if (route.treatment.has_rule()) begin_rule(route);
    buckets_->send(shipment(turn), slot.layout, own);
    if (route.treatment.intent.keeps_gradient) return;
    if (is_spread(route)) update_from_whole(route);
    slot.gradient = {};
  }

  void update_from_whole(const Route& route) {
    Slot& slot = *route.slot;
    buckets_->drain();
    if (route.treatment.way == Way::Replicated) return updater_->take_whole(slot, route.treatment.intent, {});
    if (route.share.first == route.share.rank)
      updater_->take_slab({&slot, slot.layout, slot.gradient.data(), 0, scratch_.data()});
    collectives_.broadcast(slot.value.data(), slot.bytes(), route.share.first);
  }

  void receive(const Shipment& sent, const Piece& piece, void* means) override {
    if (updater_ == nullptr) return norm_.add(sent.type, piece.shape, means);
    const Route& route = routes_[sent.id];
    if (is_spread(route) || route.treatment.way == Way::Statistic) {
      with_computed(sent.type, [&]<Real T>(T) {
        copy<T, D>(piece.shape, Region<T>({means, sent.type}, piece.shape),
                   Region<T>({sent.result, sent.type}, piece.in_parameter));
      });
    } else if (sent.in_one_piece) {
      updater_->take_slab({route.slot, route.slot->layout, means, 0, scratch_.data()});
    } else {
      updater_->take_slab({route.slot, piece.in_parameter, means, 0, scratch_.data(), &piece.in_state});
    }
  }

  Collectives& collectives_;
  const std::vector<Route>& routes_;
  typename InnerPolicy<D>::Room room_;
  GradientConsumer* updater_;
  std::unordered_map<const Slot*, int> turns_;
  std::vector<Waiting> waiting_;
  int next_ = 0;
  std::shared_ptr<Buckets<D>> buckets_;
  Buffer scratch_;
  SquaredNorm<D> norm_;
  bool under_way_ = false;
};

}  // namespace slimgrad::detail
