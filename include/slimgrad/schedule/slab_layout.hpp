#pragma once

#include <algorithm>
#include <cstddef>

#include "slimgrad/schedule/graph.hpp"
#include "slimgrad/schedule/slab_width.hpp"

// How many workers share a chain's slabs, and where each slab lies in a worker's scratch.

namespace slimgrad::detail {

class SlabLayout {
 public:
  /// `inputs` are the chain's. Its members, strands and slab width must be set.
  [[gnu::cold]] static void arrange(Graph& graph, Chain& chain, std::span<const Link> inputs,
                                    const SlabLimits& limits) {
    SlabLayout layout(graph, chain, inputs, limits);
    chain.workers = layout.count_workers();
    layout.arrange_forward();
    layout.arrange_backward();
  }

 private:
  SlabLayout(Graph& graph, Chain& chain, std::span<const Link> inputs, const SlabLimits& limits)
      : graph_(graph),
        chain_(chain),
        inputs_(inputs),
        limits_(limits),
        members_(graph.members.begin() + chain.first_member),
        last_(chain.member_count - 1) {}

  [[nodiscard]] std::span<Strand> strands(int m) const {
    return {graph_.strands.begin() + members_[m].first_strand, static_cast<std::size_t>(members_[m].strand_count)};
  }

  [[nodiscard]] std::size_t slab_share(std::size_t whole) const { return ceil_div(whole, chain_.width) * chain_.slab; }

  [[nodiscard]] Type type_of(const Strand& strand) const { return graph_.type_of(inputs_[strand.input]); }
  [[nodiscard]] std::size_t bytes_of(const Strand& strand) const {
    return strand.layout->shape.elements() * size_of(type_of(strand));
  }

  static std::size_t share_bytes(const Shape& shape, Type type) { return shape.elements() * size_of(computed(type)); }
  [[nodiscard]] std::size_t result_share() const {
    return chain_.only_input < 0 ? share_bytes(members_[last_].op->shape(), members_[last_].op->type) : 0;
  }

  std::size_t take(std::size_t bytes) { return std::exchange(used_, used_ + round_up(bytes, limits_.alignment)); }

  /// Workers pay with a private copy of whatever slabs add up to, so they are for chains whose slabs fit in a core's
  /// cache. Otherwise slabs run in turn, and each kernel uses the threads.
  [[gnu::cold]] [[nodiscard]] int count_workers() const {
    std::size_t copies = result_share();
    for (int m = 0; m <= last_; ++m) {
      if (m < last_) copies = std::max(copies, slab_share(members_[m].op->bytes()));
      for (const Strand& strand : strands(m)) {
        if (strand.member >= 0 || !strand.gradient) continue;
        if (strand.streamed) copies = std::max(copies, slab_share(bytes_of(strand)));
        if (chain_.sums_gradient(m, strand))
          copies = std::max(copies, share_bytes(strand.layout->shape, type_of(strand)));
        // Two views of one gradient could meet in different slabs.
        const auto shares = [&](const Link& link) { return link.gradient && link.from == inputs_[strand.input].from; };
        if (strand.axis != uncut && std::count_if(inputs_.begin(), inputs_.end(), shares) > 1) return 1;
      }
    }
    const Index slabs = ceil_div(chain_.width, chain_.slab);
    const bool even = slabs >= Index{8} * limits_.workers || chain_.width % (chain_.slab * limits_.workers) == 0;
    return even && copies <= static_cast<std::size_t>(2 * limits_.bytes) ? limits_.workers : 1;
  }

  [[gnu::cold]] void arrange_forward() {
    std::size_t op_scratch = 0;
    for (int m = 0; m <= last_; ++m) {
      const Traits& traits = members_[m].op->traits;
      const std::size_t most = std::max(traits.forward_scratch, traits.backward_scratch);
      op_scratch = std::max(op_scratch, chain_.folds(m) ? most : slab_share(most));
      if (m < last_) members_[m].value_at = take(slab_share(members_[m].op->bytes()));
    }
    chain_.op_scratch_at = take(op_scratch);
    chain_.partial_at = used_;
    const bool shares = Chain::keeps_share(chain_.workers - 1, members_[last_].op->type);
    chain_.traits.forward_scratch =
        chain_.workers * (used_ + (shares ? round_up(result_share(), limits_.alignment) : 0));
  }

  [[gnu::cold]] void arrange_backward() {
    InputSet opened = 0;
    for (int m = last_; m >= 0; --m) {
      for (Strand& strand : strands(m)) {
        if (!strand.gradient) continue;
        if (strand.member >= 0) {
          open_gradient(m, strand, opened);
        } else if (strand.streamed) {
          strand.gradient_at = take(slab_share(bytes_of(strand)));
          strand.update_at = take(slab_share(graph_.vertices[inputs_[strand.input].from].intent.scratch_bytes));
        } else if (chain_.sums_gradient(m, strand) && Chain::keeps_share(chain_.workers - 1, type_of(strand))) {
          strand.gradient_at = take(share_bytes(strand.layout->shape, type_of(strand)));
        }
      }
    }
    chain_.traits.backward_scratch = chain_.workers * used_;
  }

  /// The first writer of a member's gradient stores it, over its own gradient if it may.
  [[gnu::cold]] void open_gradient(int m, Strand& strand, InputSet& opened) {
    strand.write = Write::Add;
    if ((std::exchange(opened, opened | input_bit(strand.member)) & input_bit(strand.member)) != 0) return;
    const std::span<Strand> all = strands(m);
    const auto rivals = [&](const Strand& other) { return other.gradient && other.member == strand.member; };
    strand.zeroes = std::count_if(all.begin(), all.end(), rivals) > 1;
    if (!strand.zeroes) strand.write = Write::Store;
    Member& from = members_[strand.member];
    const bool taken =
        std::any_of(all.data(), &strand, [](const Strand& other) { return other.gradient && other.member >= 0; });
    const bool in_place = m < last_ && !strand.zeroes && !taken && from.op->bytes() == members_[m].op->bytes() &&
                          (members_[m].op->traits.in_place & input_bit(static_cast<int>(&strand - all.data()))) != 0;
    from.gradient_at = in_place ? members_[m].gradient_at : take(slab_share(from.op->bytes()));
  }

  Graph& graph_;
  Chain& chain_;
  std::span<const Link> inputs_;
  const SlabLimits& limits_;
  Member* members_;
  int last_;
  std::size_t used_ = 0;
};

}  // namespace slimgrad::detail
