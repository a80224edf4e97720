#pragma once

#include <cstddef>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "slimgrad/detail/distributed/sharded_policy.hpp"
#include "slimgrad/detail/exec/local_updater.hpp"

namespace slimgrad::detail {

/// How a data-parallel step handles one parameter.
struct Route {
  ParameterImpl* parameter;
  ShardingStrategy strategy;
  ShardSpec shard;
  bool is_used;  // Whether this rank's pass uses it. If so, it may be read until it is handed over or the pass ends.
};

/// Takes one pass's gradients, and sends them in the order that the ranks have agreed on. The means go to `updater`
/// or, without one, into a sum of squares.
template <Device D>
class GradientReducer final : public GradientConsumer, MeanReceiver {
 public:
  GradientReducer(Collectives& collectives, const std::vector<Route>& routes, typename ShardedPolicy<D>::Room room,
                  GradientConsumer* updater)
      : collectives_(collectives), routes_(routes), room_(room), updater_(updater) {
    for (const Route& route : routes) {
      turns_[route.parameter] = static_cast<int>(waiting_.size());
      waiting_.push_back({.is_ready = !route.is_used});
    }
  }

  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;

  ~GradientReducer() {
    if (under_way_)
      collectives_.group.abandon("a step failed on this rank while gradients were travelling", std::move(buckets_));
  }

  void begin_backward() override {
    buckets_ = std::make_shared<Buckets<D>>(collectives_, room_.chunk_bytes, static_cast<MeanReceiver&>(*this));
    if (room_.scratch_bytes > 0)
      scratch_ = {allocator<D>(), room_.scratch_bytes, {Category::Temporary, "update", Shape(room_.scratch_bytes)}};
    collectives_.group.all_gather({.kind = ProcessGroup::MessageKind::Forward});
    under_way_ = true;
  }

  void take_whole(ParameterImpl& parameter, const UpdateIntent& /*intent*/, Buffer fresh) override {
    waiting_[turns_.at(&parameter)] = {std::move(fresh), true};
    while (next_ < std::ssize(routes_) && waiting_[next_].is_ready) send_whole(next_++);
  }

  void begin_slabs(ParameterImpl& parameter) override {
    for (const int turn = turns_.at(&parameter); next_ < turn;) send_whole(next_++);
    begin_rule(routes_[next_++]);
  }

  void take_slab(const GradientSlab& slab) override {
    buckets_->send(array(turns_.at(slab.parameter)), slab.place, slab.values);
  }
  [[nodiscard]] bool takes_turns() const override { return true; }
  void poll() override { collectives_.poll(); }

  /// Call this after the pass. If the pass was measuring, it returns the norm of this rank's shards.
  double finish(Findings& findings) {
    while (next_ < std::ssize(routes_)) send_whole(next_++);
    buckets_->drain();
    Backend<D>::synchronize();
    under_way_ = false;
    for (const Route& route : routes_) {
      if (updater_ != nullptr && route.strategy.sharding == Sharding::Replicated &&
          route.strategy.intent.keeps_gradient)
        updater_->take_whole(*route.parameter, route.strategy.intent, {});
    }
    return norm_.total(findings);
  }

 private:
  struct Waiting {
    Buffer gradient{};
    bool is_ready = false;
  };

  /// Whether the mean gradient goes to all ranks (an all-reduce). An Owned gradient that is too large for a chunk also
  /// reaches its owner that way.
  [[nodiscard]] bool is_all_reduced(const Route& route) const {
    const std::size_t bytes = route.shard.elements * size_of(computed(route.parameter->type));
    return route.strategy.sharding == Sharding::Replicated ||
           (route.strategy.sharding == Sharding::Owned && bytes > room_.chunk_bytes);
  }

  [[nodiscard]] ReducedArray array(int turn) const {
    const Route& route = routes_[turn];
    const ParameterImpl& parameter = *route.parameter;
    ReducedArray made{turn, parameter.type, route.shard, parameter.value.data(),
                      route.strategy.sharding == Sharding::Owned};
    if (is_all_reduced(route))
      made = {turn, parameter.type, ShardingStrategy().shard(parameter, collectives_.group), parameter.gradient.data()};
    if (updater_ == nullptr) made.result = nullptr;
    return made;
  }

  void begin_rule(const Route& route) const {
    if (updater_ != nullptr) begin_update<D>(*route.parameter, route.strategy.rule, partition_for(route.shard));
  }

  void send_whole(int turn) {
    const Route& route = routes_[turn];
    ParameterImpl& parameter = *route.parameter;
    Buffer fresh = std::move(waiting_[turn].gradient);
    if (route.strategy.sharding == Sharding::Statistic) {
      if (updater_ == nullptr) return;
      parameter.begin_edit();
      return buckets_->send(array(turn), parameter.layout, parameter.value.data());
    }
    const bool upcast = parameter.gradient_type(fresh ? fresh : parameter.gradient) != parameter.type;
    if (updater_ == nullptr)
      return buckets_->send(array(turn), parameter.layout, parameter.gradient.data(), fresh.data(), upcast);
    if (fresh) parameter.gradient = std::move(fresh);
    const RowGradient taken_in = std::exchange(parameter.rows, {});
    if (upcast) round_gradient<D>(parameter);
    void* const own = parameter.gradient.data();  // Null on a rank that has none, and so adds zeros.
    if (is_all_reduced(route) && own == nullptr)
      parameter.gradient = {allocator<D>(), parameter.bytes(), parameter.purpose(Category::Gradient, backward_stage)};
    if (route.strategy.has_rule()) begin_rule(route);
    buckets_->send(array(turn), parameter.layout, own);
    if (route.strategy.intent.keeps_gradient) return;
    if (is_all_reduced(route)) update_from_whole(route);
    parameter.gradient = {};
  }

  void update_from_whole(const Route& route) {
    ParameterImpl& parameter = *route.parameter;
    buckets_->drain();
    if (route.strategy.sharding == Sharding::Replicated)
      return updater_->take_whole(parameter, route.strategy.intent, {});
    if (route.shard.first == route.shard.rank)
      updater_->take_slab({&parameter, parameter.layout, parameter.gradient.data(), 0, scratch_.data()});
    collectives_.broadcast(parameter.value.data(), parameter.bytes(), route.shard.first);
  }

  void receive(const ReducedArray& sent, const ShardPart& piece, void* means) override {
    const Route& route = routes_[sent.id];
    if (updater_ == nullptr) return norm_.add(GradientSlab{route.parameter, Layout(piece.shape), means});
    if (is_all_reduced(route) || route.strategy.sharding == Sharding::Statistic) {
      with_computed(sent.type, [&]<Real T>(T) {
        copy<T, D>(piece.shape, Region<T>({means, sent.type}, piece.shape),
                   Region<T>({sent.result, sent.type}, piece.in_parameter));
      });
    } else if (sent.in_one_piece) {
      updater_->take_slab({route.parameter, route.parameter->layout, means, 0, scratch_.data()});
    } else {
      updater_->take_slab({route.parameter, piece.in_parameter, means, 0, scratch_.data(), &piece.in_state});
    }
  }

  Collectives& collectives_;
  const std::vector<Route>& routes_;
  typename ShardedPolicy<D>::Room room_;
  GradientConsumer* updater_;
  std::unordered_map<const ParameterImpl*, int> turns_;
  std::vector<Waiting> waiting_;
  int next_ = 0;
  std::shared_ptr<Buckets<D>> buckets_;
  Buffer scratch_;
  GradientNorm<D> norm_;
  bool under_way_ = false;
};

}  // namespace slimgrad::detail
