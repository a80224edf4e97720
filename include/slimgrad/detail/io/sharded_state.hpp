#pragma once

// Optimizer state that ranks hold in shards, seen as whole tensors for a checkpoint.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/distributed/process_group.hpp"
#include "slimgrad/detail/distributed/shard_spec.hpp"
#include "slimgrad/detail/graph/random_state.hpp"
#include "slimgrad/detail/storage/staged_copy.hpp"

namespace slimgrad::detail::io {

/// This rank's shard of a stored tensor.
inline CopySource own_shard(const CopySource& whole, const ShardSpec& of_parameter) {
  const auto fetch = [whole, shard = of_parameter.of_state(whole.shape)](std::size_t offset, std::size_t bytes,
                                                                         char* to) {
    const auto size = static_cast<Index>(whole.encoding->size);
    const Index end = static_cast<Index>(offset + bytes) / size;
    for (Index index = static_cast<Index>(offset) / size, count = 0; index < end; index += count, to += count * size) {
      count = std::min(end - index, shard.unit - index % shard.unit);
      whole.fetch(shard.position(index) * size, count * size, to);
    }
  };
  return {whole.encoding, of_parameter.held(whole.shape), fetch};
}

/// Rank 0 writes the file, and asks the others for one piece after another.
class ShardedState {
 public:
  explicit ShardedState(ProcessGroup& group) : group_(group) {}

  /// The ranks' random states, keyed by each process's rank in the job, or none if they are all the same. All ranks
  /// must call it.
  std::map<std::uint64_t, RandomKey> random_states() {
    const std::vector<ProcessGroup::ControlMessage> messages =
        group_.all_gather({.kind = ProcessGroup::MessageKind::Checkpoint,
                           .numbers = {process_rank(), random_state().seed, random_state().draw}});
    std::map<std::uint64_t, RandomKey> states;
    bool differ = false;
    for (const ProcessGroup::ControlMessage& message : messages) {
      states[message.numbers[0]] = {message.numbers[1], message.numbers[2]};
      differ = differ || message.numbers[1] != messages[0].numbers[1] || message.numbers[2] != messages[0].numbers[2];
    }
    if (!differ) states.clear();
    return states;
  }

  /// A source for the whole of a sharded state buffer. It can be fetched only inside `write_on_first_rank`.
  CopySource add(const ParameterImpl& parameter, const StateBuffer& state) {
    const ShardSpec shard = shard_of(parameter.state).of_state(state.shape);
    if (shard.group != &group_)
      fail<ValueError>("save_checkpoint: parts of the model train on different sets of ranks; save each alone");
    digest_.add(state.shape).add(shard.unit, shard.first, parameter.state.steps);
    largest_ = std::max(largest_, std::min(shard.elements, StagedCopy::most_elements) * size_of(state.type));
    const auto fetch = [this, number = arrays_.size()](std::size_t offset, std::size_t bytes, char* to) {
      const ProcessGroup::ControlMessage request{.kind = ProcessGroup::MessageKind::Checkpoint,
                                                 .numbers = {number, offset, bytes}};
      group_.all_gather(request);
      collect(request, to);
    };
    arrays_.push_back({&parameter, &state, shard});
    return {&encoding_of(state.type), state.shape, fetch};
  }

  /// Runs `write` on rank 0. The others return when it has, or throw what it throws.
  template <std::invocable Write>
  void write_on_first_rank(const Write& write) {
    own_ = room();
    if (group_.rank == 0) all_ = room();
    for (const ProcessGroup::ControlMessage& message :
         group_.all_gather({.kind = ProcessGroup::MessageKind::Checkpoint, .numbers = {digest_.value}})) {
      if (message.numbers[0] != digest_.value)
        fail<ValueError>("save_checkpoint: the ranks pass different models, but must all pass the same");
    }
    if (group_.rank == 0) write();
    for (;;) {
      const ProcessGroup::ControlMessage request =
          group_.all_gather({.kind = ProcessGroup::MessageKind::Checkpoint})[0];
      if (request.numbers[2] == 0) return;
      collect(request, nullptr);
    }
  }

 private:
  struct Array {
    const ParameterImpl* parameter;
    const StateBuffer* state;
    ShardSpec shard;
  };

  [[nodiscard]] Buffer room() const {
    return {allocator<Cpu>(), static_cast<std::size_t>(largest_), {Category::Temporary, "file", Shape(largest_)}};
  }

  void collect(const ProcessGroup::ControlMessage& request, char* to) {
    const auto& [parameter, state, shard] = arrays_[request.numbers[0]];
    const Index size = size_of(state->type);
    const Index first = static_cast<Index>(request.numbers[1]) / size;
    const Index end = first + static_cast<Index>(request.numbers[2]) / size;
    std::vector<int> bytes(group_.size);
    for (int rank = 0; rank < group_.size; ++rank)
      bytes[rank] = static_cast<int>((shard.before(rank, end) - shard.before(rank, first)) * size);
    parameter->device.download(state->buffer.byte(shard.before(group_.rank, first) * size), own_.data(),
                               bytes[group_.rank]);
    group_.all_gather({.kind = ProcessGroup::MessageKind::Checkpoint});  // A rank whose device has failed says so here.
    group_.gather(own_.data(), bytes, all_.data());
    if (group_.rank != 0) return;
    std::exclusive_scan(bytes.begin(), bytes.end(), bytes.begin(), 0);
    for (Index position = first, count = 0; position < end; position += count) {
      count = std::min(end - position, shard.unit - position % shard.unit);
      int& taken = bytes[shard.owner(position)];
      std::memcpy(to + (position - first) * size, all_.byte(std::exchange(taken, taken + count * size)), count * size);
    }
  }

  ProcessGroup& group_;
  std::vector<Array> arrays_;
  Digest digest_;
  Index largest_ = 0;
  Buffer own_;
  Buffer all_;
};

}  // namespace slimgrad::detail::io
