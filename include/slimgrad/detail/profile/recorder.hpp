#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <deque>
#include <exception>
#include <mutex>
#include <string>
#include <utility>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/profile/entry_points.hpp"
#include "slimgrad/detail/profile/holdings.hpp"
#include "slimgrad/detail/profile/phases.hpp"
#include "slimgrad/detail/profile/timeline.hpp"
#include "slimgrad/detail/storage/file_store.hpp"

namespace slimgrad::detail::profile {

/// Listens to some allocators. Each calls back with its own lock held, so nothing here may call an allocator with
/// `mutex_` held.
template <Device D>
class DeviceRecorder final : public Recorder {
 public:
  DeviceRecorder(std::string title, std::size_t max_events, bool waits_after_ops)
      : max_events_(max_events), waits_after_ops_(waits_after_ops), phases_(max_events) {
    seen_.title = std::move(title);
    if constexpr (!std::same_as<D, Cpu>) {
      add_tap("GPU", allocator<D>());
      add_tap("pinned", pinned_allocator<D>());
    }
    add_tap("host", allocator<Cpu>());
    add_tap("disk", disk_allocator());
    seen_.at_start = seen_.at_peak = read_now();
    for (Tap& tap : taps_) tap.source.attach(tap);
    mark({});
  }

  DeviceRecorder(const DeviceRecorder&) = delete;
  DeviceRecorder& operator=(const DeviceRecorder&) = delete;
  ~DeviceRecorder() override { detach(); }

  void stop() override {
    const Reading reading = read_now();
    detach();
    const std::lock_guard lock(mutex_);
    if (!stopped_) bring_up_to_date(reading);
    stopped_ = true;
  }

  void mark(std::string name) override {
    const std::lock_guard lock(mutex_);
    phases_.mark(std::move(name));
    if (!stopped_) sample({});
  }

  void name(std::uint64_t parameter, std::string path) override {
    const std::lock_guard lock(mutex_);
    seen_.paths[parameter] = std::move(path);
  }

  [[nodiscard]] Usage highest() override {
    const std::lock_guard lock(mutex_);
    return seen_.highest;
  }

  [[nodiscard]] Usage after_forward() override {
    const std::lock_guard lock(mutex_);
    return after_forward_;
  }

  [[nodiscard]] std::size_t dropped_events() override {
    const std::lock_guard lock(mutex_);
    return seen_.dropped_events;
  }

  [[nodiscard]] Recording recording() override {
    const Reading reading = read_now();
    const std::lock_guard lock(mutex_);
    if (failed_) fail<OutOfMemory>("MemoryProfile: the host had no memory for its records, so they are incomplete");
    if (!stopped_) bring_up_to_date(reading);
    Recording copy = seen_;
    copy.held_at_peak = holdings_.at_peak();
    copy.phases = phases_.until(seen_.seconds);
    copy.visits = phases_.latest_visits();
    copy.timeline = timeline_.samples();
    copy.events.assign(events_.begin(), events_.end());
    copy.ops.assign(ops_.begin(), ops_.end());
    return copy;
  }

 private:
  struct Tap final : Observer {
    DeviceRecorder& recorder;
    Allocator& source;
    int memory;

    Tap(DeviceRecorder& owner, Allocator& watched, int index) : recorder(owner), source(watched), memory(index) {}

    void on_block(const Allocation& block, Change change, std::size_t idle) noexcept override {
      recorder.guarded([&] { recorder.follow(memory, block, change, idle); });
    }

    void on_stage(bool leaves, std::string_view name) noexcept override {
      recorder.guarded([&] {
        if (memory == 0 && name == backward_stage) recorder.after_forward_ = recorder.holdings_.live();
        recorder.phases_.change_stage(leaves, name);
        recorder.sample({});
      });
    }

    void on_op(const FinishedOp& op) override {
      if (recorder.waits_after_ops_) Backend<D>::synchronize();
      recorder.guarded([&] { recorder.add_op(op); });
    }
  };

  /// A profile must not be what makes a step fail.
  template <std::invocable Work>
  void guarded(Work work) noexcept {
    const std::lock_guard lock(mutex_);
    try {
      work();
    } catch (const std::exception&) {
      failed_ = true;
    }
  }

  void add_tap(std::string_view name, Allocator& source) {
    taps_.emplace_back(*this, source, static_cast<int>(taps_.size()));
    seen_.memories.push_back(name);
  }

  void detach() noexcept {
    for (Tap& tap : taps_) tap.source.detach(tap);
  }

  [[nodiscard]] double seconds_to(Instant instant = std::chrono::steady_clock::now()) const {
    return std::chrono::duration<double>(instant - start_).count();
  }

  /// A device that has failed cannot report its memory use, but its profile is still worth having.
  [[nodiscard]] Reading read(std::size_t live, std::size_t idle) const try {
    const SystemUse system = Backend<D>::system_use();
    return {live, idle + system.pooled, system.total};
  } catch (const DeviceError&) {
    return {live, idle, 0};
  }

  [[nodiscard]] Reading read_now() const { return read(allocator<D>().live().total, allocator<D>().idle_bytes()); }

  void bring_up_to_date(const Reading& reading) {
    seen_.seconds = seconds_to();
    seen_.at_end = reading;
    if (reading.live == holdings_.peak_bytes() && reading.live > seen_.at_peak.live) seen_.at_peak = reading;
  }

  void follow(int memory, const Allocation& block, Change change, std::size_t idle) {
    // The system counts pages only once they are written, so it is queried as a peak ends. A query takes microseconds,
    // so only a noticeably higher peak gets one.
    const std::size_t live = holdings_.live().total;
    const bool falls =
        change == Change::Released || (change == Change::Altered && block.counted < holdings_.bytes_of(block.data));
    if (falls && memory == 0 && live == holdings_.peak_bytes() &&
        live > seen_.at_peak.live + seen_.at_peak.live / 1024) {
      seen_.at_peak = read(live, idle);
    }
    Held held{0, memory, block.counted, block.purpose};
    if (change == Change::Altered || change == Change::Released) {
      const Held before = holdings_.remove(block.data);
      held.id = before.id;
      if (change == Change::Released) return keep(sample({.released = true, .buffer = before}).event);
      keep({seconds_to(), phases_.enter(seconds_to(), holdings_.live()), true, before});
    }
    const bool is_peak = holdings_.add(block.data, held);
    seen_.highest.raise_to(holdings_.live());
    seen_.highest_totals[memory] = std::max(seen_.highest_totals[memory], holdings_.totals()[memory]);
    const Sample now =
        change == Change::Found ? Sample{{}, holdings_.live(), holdings_.totals()} : sample({.buffer = held});
    if (is_peak) seen_.peak = now;
    if (change != Change::Found) keep(now.event);
  }

  Sample sample(Event event) {
    event.seconds = seconds_to();
    event.phase = phases_.enter(event.seconds, holdings_.live());
    const Sample now{event, holdings_.live(), holdings_.totals()};
    timeline_.add(now);
    return now;
  }

  void keep(const Event& event) {
    events_.push_back(event);
    for (; events_.size() > max_events_; events_.pop_front()) ++seen_.dropped_events;
  }

  void add_op(const FinishedOp& op) {
    int& thread = thread_wide<"profile thread", int>();
    if (thread == 0) thread = ++process_wide<"profile threads", std::atomic<int>>();
    const double end = seconds_to();
    const double start = std::max(0.0, seconds_to(op.start));
    OpRecord record{std::string(op.name), start, end - start, phases_.enter(end, holdings_.live()), thread,
                    op.inputs.size(),     {}};
    record.operands.reserve(op.inputs.size() + op.outputs.size());
    for (const std::span<const Use> uses : {op.inputs, op.outputs}) {
      for (const Use& use : uses) record.operands.push_back({holdings_.id_of(use.data), use.category});
    }
    op_weight_ += weight_of(ops_.emplace_back(std::move(record)));
    for (; op_weight_ > max_events_; ops_.pop_front(), ++seen_.dropped_ops) op_weight_ -= weight_of(ops_.front());
  }

  /// The memory that an op's record takes, in units of one Event.
  static std::size_t weight_of(const OpRecord& op) {
    return 1 + (op.operands.size() * sizeof(Operand) + op.name.size()) / sizeof(Event);
  }

  const std::size_t max_events_;
  const bool waits_after_ops_;
  const Instant start_ = std::chrono::steady_clock::now();
  std::deque<Tap> taps_;

  std::mutex mutex_;  // Guards the members below.
  Recording seen_;
  Holdings<> holdings_;
  Phases<> phases_;
  Timeline<> timeline_;
  std::deque<Event> events_;
  std::deque<OpRecord> ops_;
  std::size_t op_weight_ = 0;
  Usage after_forward_;
  bool stopped_ = false;
  bool failed_ = false;
};

}  // namespace slimgrad::detail::profile
