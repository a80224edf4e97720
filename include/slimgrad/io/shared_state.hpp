#pragma once

// Optimizer state that ranks hold in shares, seen as whole tensors for a checkpoint.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "slimgrad/core/team.hpp"
#include "slimgrad/graph/slot.hpp"
#include "slimgrad/io/pieces.hpp"

namespace slimgrad::detail::io {

/// This rank's share of a stored tensor.
inline Origin share_of(const Origin& whole, const Share& of_parameter) {
  const auto fetch = [whole, share = of_parameter.of_state(whole.shape)](std::size_t offset, std::size_t bytes,
                                                                         char* to) {
    const auto size = static_cast<Index>(whole.format->size);
    const Index end = static_cast<Index>(offset + bytes) / size;
    for (Index index = static_cast<Index>(offset) / size, count = 0; index < end; index += count, to += count * size) {
      count = std::min(end - index, share.unit - index % share.unit);
      whole.fetch(share.position(index) * size, count * size, to);
    }
  };
  return {whole.format, of_parameter.held(whole.shape), fetch};
}

/// Rank 0 writes the file, and asks the others for one piece after another.
class SharedState {
 public:
  explicit SharedState(Team& team) : team_(team) {}

  /// The ranks' random streams, by the rank of their process in the job, unless they are all the same. All ranks must
  /// call it.
  std::map<std::uint64_t, RandomKey> own_streams() {
    const std::vector<Team::Word> words =
        team_.meet({.occasion = Team::Occasion::Checkpoint,
                    .numbers = {process_rank, random_stream().seed, random_stream().draw}});
    std::map<std::uint64_t, RandomKey> streams;
    bool differ = false;
    for (const Team::Word& word : words) {
      streams[word.numbers[0]] = {word.numbers[1], word.numbers[2]};
      differ = differ || word.numbers[1] != words[0].numbers[1] || word.numbers[2] != words[0].numbers[2];
    }
    if (!differ) streams.clear();
    return streams;
  }

  /// It can be fetched only inside `write_on_first_rank`.
  Origin add(const Slot& slot, const StateBuffer& state) {
    const Share share = slot.state.share.of_state(state.shape);
    if (share.team != &team_)
      fail<ValueError>("save_checkpoint: parts of the model train on different sets of ranks; save each alone");
    digest_.add(state.shape).add(share.unit, share.first, slot.state.steps);
    largest_ = std::max(largest_, std::min(share.elements, Pieces::most_elements) * size_of(state.type));
    const auto fetch = [this, number = arrays_.size()](std::size_t offset, std::size_t bytes, char* to) {
      const Team::Word request{.occasion = Team::Occasion::Checkpoint, .numbers = {number, offset, bytes}};
      team_.meet(request);
      collect(request, to);
    };
    arrays_.push_back({&slot, &state, share});
    return {&format_of(state.type), state.shape, fetch};
  }

  /// Runs `write` on rank 0. The others return when it has, or throw what it throws.
  template <std::invocable Write>
  void write_on_first_rank(const Write& write) {
    own_ = room();
    if (team_.rank == 0) all_ = room();
    for (const Team::Word& word : team_.meet({.occasion = Team::Occasion::Checkpoint, .numbers = {digest_.value}})) {
      if (word.numbers[0] != digest_.value)
        fail<ValueError>("save_checkpoint: the ranks pass different models, but must all pass the same");
    }
    if (team_.rank == 0) write();
    for (;;) {
      const Team::Word request = team_.meet({.occasion = Team::Occasion::Checkpoint})[0];
      if (request.numbers[2] == 0) return;
      collect(request, nullptr);
    }
  }

 private:
  struct Array {
    const Slot* slot;
    const StateBuffer* state;
    Share share;
  };

  [[nodiscard]] Buffer room() const {
    return {allocator<Cpu>(), static_cast<std::size_t>(largest_), {Category::Temporary, "file", Shape(largest_)}};
  }

  void collect(const Team::Word& request, char* to) {
    const auto& [slot, state, share] = arrays_[request.numbers[0]];
    const Index size = size_of(state->type);
    const Index first = static_cast<Index>(request.numbers[1]) / size;
    const Index end = first + static_cast<Index>(request.numbers[2]) / size;
    std::vector<int> bytes(team_.size);
    for (int rank = 0; rank < team_.size; ++rank)
      bytes[rank] = static_cast<int>((share.before(rank, end) - share.before(rank, first)) * size);
    slot->device.download(state->buffer.byte(share.before(team_.rank, first) * size), own_.data(), bytes[team_.rank]);
    team_.meet({.occasion = Team::Occasion::Checkpoint});  // A rank whose device has failed says so here.
    team_.gather(own_.data(), bytes, all_.data());
    if (team_.rank != 0) return;
    std::exclusive_scan(bytes.begin(), bytes.end(), bytes.begin(), 0);
    for (Index position = first, count = 0; position < end; position += count) {
      count = std::min(end - position, share.unit - position % share.unit);
      int& taken = bytes[share.owner(position)];
      std::memcpy(to + (position - first) * size, all_.byte(std::exchange(taken, taken + count * size)), count * size);
    }
  }

  Team& team_;
  std::vector<Array> arrays_;
  Digest digest_;
  Index largest_ = 0;
  Buffer own_;
  Buffer all_;
};

}  // namespace slimgrad::detail::io
