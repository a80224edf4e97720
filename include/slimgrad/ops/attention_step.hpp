#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "slimgrad/ops/attention_partition.hpp"

namespace slimgrad::detail {

/// The CPU's attention for a single time step over a KvCache, whose keys and values are stored as S. Threads take fixed
/// runs of the keys, whose sums are merged in order, so the result does not depend on their number.
template <Real S>
class AttentionStep {
 public:
  explicit AttentionStep(const AttentionPartition& plan)
      : plan_(plan),
        first_(plan.tiling.window > 0 ? std::max<Index>(0, plan.keys - plan.tiling.window) : 0),
        runs_(plan.keys - first_ < 64 ? 1 : round_up(ceil_div(plan.keys - first_, Run::most_keys), 2)) {}

  static bool suits(const AttentionPartition& plan) {
    return plan.result[1] == 1 && plan.result.elements() > 0 && plan.form.bias == 0 && plan.form.sinks == 0 &&
           plan.tiling.dropout == 0;
  }

  /// The queries, which the merged results replace, and then each run's results.
  [[nodiscard]] std::size_t scratch_bytes() const {
    return (queries_size() + plan_.rows() * runs_ * pitch()) * sizeof(T);
  }

  void run(const Call& call) const {
    T* const queries = static_cast<T*>(call.scratch);
    T* const results = queries + queries_size();
    const Region<const T> q = call.input<T>(0);
    copy<T, Cpu>(q.shape(), q, View<T>(queries, q.shape()));
    const View<const S> k = stored_as<S>(call.input<T>(1));
    const View<const S> v = stored_as<S>(call.input<T>(2));
    const View<const std::int64_t> segments =
        plan_.form.has_segments ? call.ids(plan_.form.labels) : View<const std::int64_t>();
    const Index count = plan_.result[0] * plan_.key_heads * runs_;
    const auto work = static_cast<double>(plan_.rows() * (plan_.keys - first_) * plan_.head_size);
    const int tasks = static_cast<int>(std::min<Index>(count, cpu::tasks_for(work, 32 << 10)));
    cpu::run_tasks(tasks, [&](int task) {
      const Range mine = even_part(count, 1, task, tasks);
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Index unit = i / runs_;
        const Index row = unit / plan_.key_heads;
        const Index head = unit % plan_.key_heads;
        const Range some = even_part(plan_.keys - first_, 1, static_cast<int>(i % runs_), static_cast<int>(runs_));
        const Index first = first_ + some.begin;
        Backend<Cpu>::attend<S>({queries + unit * plan_.group * plan_.head_size, &k(row, first, head, 0),
                                 &v(row, first, head, 0), segments ? &segments(0, 0, row, first) : nullptr,
                                 segments ? segments.stride(3) : 0, segments ? segments(0, 0, row, plan_.keys - 1) : 0,
                                 plan_.group, some.end - some.begin, plan_.head_size, plan_.result[3],
                                 plan_.tiling.adjustment.scale, plan_.tiling.adjustment.softcap,
                                 results + i * plan_.group * pitch()});
      }
    });
    for (Index row = 0; row < plan_.rows(); ++row) {
      merge(results + (row / plan_.group * runs_ * plan_.group + row % plan_.group) * pitch(),
            queries + row * plan_.result[3]);
    }
    copy<T, Cpu>(plan_.result, View<T>(queries, plan_.result), Region<T>(call.output<T>().data(), plan_.result));
  }

 private:
  using T = Computed<S>;
  using Run = cpu::AttentionRun<S>;

  [[nodiscard]] Index pitch() const { return plan_.result[3] + 2; }
  [[nodiscard]] Index queries_size() const { return plan_.rows() * std::max(plan_.head_size, plan_.result[3]); }

  /// `first` is one head's result from the first run.
  void merge(const T* first, T* to) const {
    const Index size = plan_.result[3];
    const Index step = plan_.group * pitch();
    T largest = std::numeric_limits<T>::lowest();
    for (Index i = 0; i < runs_; ++i) largest = std::max(largest, first[i * step + size]);
    T total = 0;
    for (Index i = 0; i < runs_; ++i) total += std::exp(first[i * step + size] - largest) * first[i * step + size + 1];
    std::fill_n(to, size, T{0});
    for (Index i = 0; i < runs_ && total != 0; ++i) {
      const T factor = std::exp(first[i * step + size] - largest) / total;
      for (Index l = 0; l < size; ++l) to[l] += factor * first[i * step + l];
    }
  }

  const AttentionPartition& plan_;
  Index first_;  // The first key in the window.
  Index runs_;   // Of each head. An even number suits the usual numbers of threads.
};

}  // namespace slimgrad::detail
