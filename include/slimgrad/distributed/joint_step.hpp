#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "slimgrad/distributed/exchange.hpp"
#include "slimgrad/distributed/negotiation.hpp"

namespace slimgrad::detail {

/// One rank's part in a step of all. Whatever throws before the end of forward is known to all before any update.
template <Device D>
class JointStep {
 public:
  JointStep(Collectives& collectives, InnerPolicy<D>& policy) : collectives_(collectives), policy_(policy) {}

  void run(std::span<const Edge> roots, const SaveTag& save) {
    for (;;) {
      const Graph graph = prepare_step<D>(roots, save, policy_);
      const StepSchedules schedules(graph, policy_.max_norm.has_value());
      const Roster<D> roster(graph, schedules.real, policy_);
      const Agreement agreement = negotiate(roster, policy_);
      for (const std::int64_t name : agreement.whole) policy_.whole.insert(roster.entries[roster.index_of(name)].slot);
      if (!agreement.whole.empty()) continue;

      find_routes(roster, agreement);
      for (const Route& route : routes_) keep_only_share(route);
      allocator<D>().require_room("this step", schedules.tallest().growth + unplanned_bytes(roster, agreement));
      start_alike(roster, agreement);
      return carry_out(graph, schedules, roots);
    }
  }

 private:
  void find_routes(const Roster<D>& roster, const Agreement& agreement) {
    Dealer dealer(team_);
    std::vector<Share> shares;
    shares.reserve(roster.entries.size());
    for (const auto& [slot, treatment] : roster.entries)
      shares.push_back(treatment.way == Way::Frozen ? treatment.share(*slot, team_) : dealer.deal(*slot, treatment));
    for (const std::int64_t name : agreement.order) {
      const int i = roster.index_of(name);
      routes_.push_back({roster.entries[i].slot, roster.entries[i].treatment, shares[i], roster.claims[i].turn >= 0});
    }
    for (const std::int64_t name : agreement.averaged) {
      const int i = roster.index_of(name);
      routes_.push_back({roster.entries[i].slot, {Way::Statistic}, shares[i], true});
    }
  }

  /// Where graphs differ: the state of what only other ranks use, and gradients that are early for their turn.
  [[nodiscard]] std::size_t unplanned_bytes(const Roster<D>& roster, const Agreement& agreement) const {
    std::size_t bytes = 0;
    std::int32_t latest = -1;
    for (std::size_t i = 0; i < agreement.order.size(); ++i) {
      const Claim& claim = roster.claims[roster.index_of(agreement.order[i])];
      const Route& route = routes_[i];
      const bool is_early = claim.has_gradient && claim.turn < latest && !route.treatment.intent.keeps_gradient;
      if (is_early || (!claim.has_gradient && route.treatment.way != Way::Divided)) bytes += route.slot->bytes();
      if (!claim.has_gradient) bytes += policy_.intend(*route.slot).state_bytes;
      latest = std::max(latest, claim.turn);
    }
    return bytes;
  }

  /// For state that was made or loaded whole.
  void keep_only_share(const Route& route) {
    OptimizerState& state = route.slot->state;
    if (!route.treatment.has_rule() || !route.share || state.share || state.buffers.empty()) return;
    OptimizerState kept = state;
    kept.share = route.share;
    for (StateBuffer& each : kept.buffers) {
      const Share share = route.share.of_state(each.shape);
      Purpose purpose = each.buffer.purpose();
      purpose.shape = route.share.held(each.shape);
      const Index held = purpose.shape.elements();
      const Buffer whole = std::exchange(each.buffer, Buffer(allocator<D>(), held * size_of(each.type), purpose));
      for_each_band(Layout(each.shape), share, max_elements, [&](const Band& band) {
        const Piece own(band, share, share.rank);
        if (own.shape.elements() == 0) return;
        with_computed(each.type, [&]<Real T>(T) {
          copy<T, D>(own.shape, Region<T>({whole.data(), each.type}, own.in_parameter),
                     Region<T>({each.buffer.data(), each.type}, own.in_state));
        });
      });
    }
    team_.meet({.occasion = Team::Occasion::Start});  // All ranks make the change, or none.
    state = std::move(kept);
  }

  /// Versions stay, so that the recipes of this step are still good.
  void start_alike(const Roster<D>& roster, const Agreement& agreement) {
    if (agreement.broadcast.empty()) return;
    // Gradients that were stored before the ranks first met must come from rank 0's weights. Those of another seed or
    // file differ in their first bytes too.
    Digest sample;
    bool has_gradients = false;
    for (const auto& start : agreement.broadcast) {
      Slot& slot = *roster.entries[roster.index_of(start.name)].slot;
      slot.materialize();
      if (start.was_known || slot.statistic) continue;
      std::array<std::uint64_t, 32> first{};
      slot.device.download(slot.value.data(), first.data(), std::min(sizeof(first), slot.bytes()));
      sample.add(first);
      has_gradients = has_gradients || slot.gradient;
    }
    const Team::Word first = team_.meet({.occasion = Team::Occasion::Start, .numbers = {sample.value}})[0];
    if (has_gradients && sample.value != first.numbers[0]) {
      fail<ValueError>(
          "DataParallel: this rank's stored gradients come from other weights than rank 0's; clear them. To ",
          "start alike, use one seed, or call sg::step(model, policy) before the first micro-batch");
    }
    team_.meet({.occasion = Team::Occasion::Start});
    for (const auto& start : agreement.broadcast) {
      Slot& slot = *roster.entries[roster.index_of(start.name)].slot;
      slot.set(Buffer(slot.value));
      collectives_.broadcast(slot.value.data(), slot.bytes(), 0);
      slot.edits = start.edits;
      slot.agreed = {&team_, Digest().add(team_.meetings(), start.name).value, slot.version, slot.edits};
    }
    Backend<D>::synchronize();
  }

  void carry_out(const Graph& graph, const StepSchedules& schedules, std::span<const Edge> roots) {
    const auto room = policy_.room(graph);
    double scale = 1;
    if (const std::optional<double> max_norm = policy_.max_norm) {
      Exchange<D> trial(collectives_, routes_, room, nullptr);
      Executor<D>(graph, schedules.trial, &trial).run();
      scale = clip_factor("clip_norm", std::sqrt(team_.sum(Team::Occasion::Norm, trial.finish())), *max_norm);
    }
    Exchange<D> exchange(collectives_, routes_, room, &policy_.updater(scale));
    run_step<D>(graph, schedules, roots, exchange);
    try {
      exchange.finish();
    } catch (...) {
      rethrow_as_partial_step();
    }
    for (const Route& route : routes_) {
      route.slot->agreed.version = route.slot->version;
      route.slot->agreed.edits = route.slot->edits;
    }
  }

  Collectives& collectives_;
  InnerPolicy<D>& policy_;
  Team& team_ = collectives_.team;
  std::vector<Route> routes_;
};

}  // namespace slimgrad::detail
