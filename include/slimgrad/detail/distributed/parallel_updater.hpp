#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "slimgrad/detail/distributed/gradient_reducer.hpp"
#include "slimgrad/detail/distributed/negotiation.hpp"
#include "slimgrad/detail/graph/stored_value.hpp"

namespace slimgrad::detail {

/// One rank's side of a data-parallel step. An error before the end of forward reaches all ranks before any update.
template <Device D>
class ParallelUpdater final : public Updater {
 public:
  /// `inner.begin_step()` must have been called.
  ParallelUpdater(Collectives& collectives, AnyUpdatePolicy& inner, const ParameterImpls& fields)
      : collectives_(collectives), inner_(inner), policy_(inner, collectives.group, fields) {}

  [[nodiscard]] const UpdateRequirements& requirements() const override { return policy_; }

  /// The ranks compare their plans. If they would cut a gradient into different slabs, all plan again with that
  /// gradient whole.
  bool accept(const PlannedStep& step) override {
    const ParameterTable<D>& table = table_.emplace(step.graph, step.schedules.real, policy_);
    const ReductionOrder& reduction = reduction_.emplace(negotiate(table, policy_));
    for (const std::int64_t name : reduction.whole) policy_.whole.insert(table.entries[table.index_of(name)].parameter);
    if (!reduction.whole.empty()) return false;
    find_routes(table, reduction);
    for (const Route& route : routes_) keep_only_shard(route);
    unplanned_bytes_ = count_unplanned(table, reduction);
    room_ = policy_.room(step.graph);
    return true;
  }

  [[nodiscard]] std::size_t unplanned_bytes() const override { return unplanned_bytes_; }

  void begin() override {
    if (table_ && reduction_) broadcast_parameters(*table_, *reduction_);
  }

  GradientConsumer& measuring_consumer() override { return start_pass(nullptr); }

  double norm(Findings& findings) override {
    const double own = std::exchange(reducer_, nullptr)->finish(findings);
    return joint_norm(agree(ProcessGroup::MessageKind::Norm, findings, own));
  }

  GradientConsumer& updating_consumer(const Graph& /*graph*/, double scale) override {
    consumer_.scale = scale;
    for (const Route& route : routes_) consumer_.flags.watch(*route.parameter, route.strategy.intent);
    return start_pass(&consumer_);
  }

  void finish(Findings& findings) override {
    reducer_->finish(findings);
    for (const Route& route : routes_) mark_in_sync(*route.parameter);
    consumer_.flags.collect(findings);
    agree(ProcessGroup::MessageKind::Finish, findings);
  }

 private:
  /// A rank sees only the gradients of its own shards, so all get the findings of all. Returns each rank's `number`.
  List<double> agree(ProcessGroup::MessageKind kind, Findings& findings, double number = 0) {
    const auto is_found = [&](const Route& route) { return route.parameter == findings.parameter; };
    const auto turn =
        static_cast<std::uint64_t>(std::find_if(routes_.begin(), routes_.end(), is_found) - routes_.begin());
    ProcessGroup::ControlMessage own{.kind = kind, .numbers = {turn}, .real = number};
    findings.cause.copy(own.text, sizeof(own.text) - 1);
    List<double> numbers;
    for (const ProcessGroup::ControlMessage& message : group_.all_gather(own)) {
      if (message.numbers[0] < routes_.size()) findings.add(*routes_[message.numbers[0]].parameter);
      if (findings.cause.empty() && message.text[0] != '\0')
        findings.cause = join({"On rank ", numbers.size(), ": ", static_cast<const char*>(message.text)});
      numbers.push_back(message.real);
    }
    return numbers;
  }

  GradientConsumer& start_pass(GradientConsumer* consumer) {
    reducer_ = std::make_unique<GradientReducer<D>>(collectives_, routes_, room_, consumer);
    return *reducer_;
  }

  void find_routes(const ParameterTable<D>& table, const ReductionOrder& reduction) {
    Partitioner partitioner(group_);
    std::vector<ShardSpec> shards;
    shards.reserve(table.entries.size());
    for (const auto& [parameter, strategy] : table.entries)
      shards.push_back(strategy.sharding == Sharding::Frozen ? strategy.shard(*parameter, group_)
                                                             : partitioner.assign(*parameter, strategy));
    for (const std::int64_t name : reduction.order) {
      const int i = table.index_of(name);
      routes_.push_back({table.entries[i].parameter, table.entries[i].strategy, shards[i], table.infos[i].turn >= 0});
    }
    for (const std::int64_t name : reduction.averaged) {
      const int i = table.index_of(name);
      routes_.push_back({table.entries[i].parameter, {Sharding::Statistic}, shards[i], true});
    }
  }

  /// The extra bytes needed where the ranks' graphs differ: the state of parameters that only other ranks use, and
  /// gradients that are ready before their turn.
  [[nodiscard]] std::size_t count_unplanned(const ParameterTable<D>& table, const ReductionOrder& reduction) const {
    std::size_t bytes = 0;
    std::int32_t latest = -1;
    for (std::size_t i = 0; i < reduction.order.size(); ++i) {
      const ParameterInfo& info = table.infos[table.index_of(reduction.order[i])];
      const Route& route = routes_[i];
      const bool is_early = info.has_gradient && info.turn < latest && !route.strategy.intent.keeps_gradient;
      if (is_early || (!info.has_gradient && route.strategy.sharding != Sharding::Sharded))
        bytes += route.parameter->bytes();
      if (!info.has_gradient) bytes += policy_.intend(*route.parameter).state_bytes;
      latest = std::max(latest, info.turn);
    }
    return bytes;
  }

  /// Reduces optimizer state that was made or loaded whole to this rank's shard.
  void keep_only_shard(const Route& route) {
    OptimizerState& state = route.parameter->state;
    if (!route.strategy.has_rule() || !route.shard || state.partition || state.buffers.empty()) return;
    OptimizerState kept = state;
    kept.partition = partition_for(route.shard);
    for (StateBuffer& each : kept.buffers) {
      const ShardSpec shard = route.shard.of_state(each.shape);
      Purpose purpose = each.buffer.purpose();
      purpose.shape = route.shard.held(each.shape);
      const Index held = purpose.shape.elements();
      const Buffer whole = std::exchange(each.buffer, Buffer(allocator<D>(), held * size_of(each.type), purpose));
      for_each_shard_range(Layout(each.shape), shard, max_elements, [&](const ShardRange& range) {
        const ShardPart own(range, shard, shard.rank);
        if (own.shape.elements() == 0) return;
        with_computed(each.type, [&]<Real T>(T) {
          copy<T, D>(own.shape, Region<T>({whole.data(), each.type}, own.in_parameter),
                     Region<T>({each.buffer.data(), each.type}, own.in_state));
        });
      });
    }
    group_.all_gather({.kind = ProcessGroup::MessageKind::Start});  // All ranks make the change, or none.
    state = std::move(kept);
  }

  /// Broadcasts rank 0's value of each parameter that may differ between ranks. Versions do not change, so this step's
  /// recipes do not go stale.
  void broadcast_parameters(const ParameterTable<D>& table, const ReductionOrder& reduction) {
    if (reduction.broadcast.empty()) return;
    // Gradients that were stored before the ranks first synchronised must come from rank 0's weights. Comparing the
    // first bytes is enough, since weights from another seed or file differ there too.
    Digest sample;
    Digest storage;
    bool has_gradients = false;
    for (const auto& start : reduction.broadcast) {
      ParameterImpl& parameter = *table.entries[table.index_of(start.name)].parameter;
      parameter.materialize();
      if (!parameter.record) parameter.record = std::make_shared<SyncState>();
      storage.add(parameter.is_plain() ? 0 : digest_of(source_of(parameter)));
      if (start.was_known || parameter.statistic || !parameter.is_plain()) continue;
      std::array<std::uint64_t, 32> first{};
      parameter.device.download(parameter.value.data(), first.data(), std::min(sizeof(first), parameter.bytes()));
      sample.add(first);
      has_gradients = has_gradients || parameter.has_gradient();
    }
    const ProcessGroup::ControlMessage first =
        group_.all_gather({.kind = ProcessGroup::MessageKind::Start, .numbers = {sample.value, storage.value}})[0];
    if (storage.value != first.numbers[1]) {
      fail<ValueError>(
          "DataParallel: this rank's lazy, quantised or offloaded weights differ from rank 0's. Those are not ",
          "broadcast, so every rank must load them from the same files, with the same options");
    }
    if (has_gradients && sample.value != first.numbers[0]) {
      fail<ValueError>(
          "DataParallel: this rank's stored gradients come from other weights than rank 0's; clear them. To ",
          "start alike, use one seed, or call sg::step(model, policy) before the first micro-batch");
    }
    group_.all_gather({.kind = ProcessGroup::MessageKind::Start});
    for (const auto& start : reduction.broadcast) {
      ParameterImpl& parameter = *table.entries[table.index_of(start.name)].parameter;
      parameter.forget_initializer();
      if (parameter.is_plain()) collectives_.broadcast(parameter.value.data(), parameter.bytes(), 0);
      parameter.edits = start.edits;
      auto& sync = static_cast<SyncState&>(*parameter.record);
      sync.group = &group_;
      sync.name = Digest().add(group_.rounds(), start.name).value;
      mark_in_sync(parameter);
    }
    Backend<D>::synchronize();
  }

  Collectives& collectives_;
  ProcessGroup& group_ = collectives_.group;
  AnyUpdatePolicy& inner_;
  ShardedPolicy<D> policy_;
  std::optional<ParameterTable<D>> table_;
  std::optional<ReductionOrder> reduction_;
  std::vector<Route> routes_;
  std::size_t unplanned_bytes_ = 0;
  typename ShardedPolicy<D>::Room room_{};
  PolicyConsumer<D> consumer_{inner_};
  std::unique_ptr<GradientReducer<D>> reducer_;
};

inline namespace engine {

/// `fields` take part in the step even if the policy does not list them.
template <Device D>
void with_parallel_updater(Collectives& collectives, AnyUpdatePolicy& inner, const ParameterImpls& fields, bool runs,
                           FunctionRef<void(Updater&)> use) {
  const auto work = [&] {
    inner.begin_step();
    ParallelUpdater<D> updater(collectives, inner, fields);
    use(updater);
  };
  runs ? collectives.group.run_collectively(work) : work();
}
SLIMGRAD_ENTRY_FOR_DEVICES(with_parallel_updater);

}  // namespace engine

}  // namespace slimgrad::detail
