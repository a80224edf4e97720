#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <vector>

#include "slimgrad/detail/backend/allocators.hpp"
#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/storage/offload_store.hpp"

namespace slimgrad::detail {

template <class D>
concept HasSideCopies = Device<D> && !std::same_as<D, Cpu>;

/// Offloads saved values to the host, end to end in chunks. All chunks have one size, so the pool can serve any later
/// step with them, and less than one is wasted.
template <HasSideCopies D>
class HostStore final : public OffloadStore {
 public:
  static constexpr std::size_t chunk_bytes = std::size_t{2} << 20;

  explicit HostStore(bool pinned) : pinned_(pinned) {}

  /// Pinned chunks need no wait, since their next copies will queue behind these.
  ~HostStore() override {
    if (chunks_.empty()) return;
    try {
      Copies::join();
      if (!pinned_) Backend<D>::synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed copies nothing more
    }
  }

  void put(int id, const Buffer& value) override {
    reserve(id, value.bytes(), value.purpose());
    download(id, 0, value.byte(0), value.bytes());
  }

  void get(int id, void* data, std::size_t bytes) override { upload(id, 0, static_cast<char*>(data), bytes); }

  void reserve(int id, std::size_t bytes, const Purpose& /*purpose*/) override {
    while (offsets_.size() <= id) offsets_.push_back(0);
    offsets_[id] = size_;
    size_ += round_up(bytes, 256);
    while (chunks_.size() * chunk_bytes < size_) add_chunk({Category::Activation, "offload", Shape(chunk_bytes)});
  }

  void put_slab(int id, std::size_t offset, void* data, std::size_t bytes) override {
    download(id, offset, static_cast<char*>(data), bytes);
    Copies::join();
  }

  void get_slab(int id, std::size_t offset, void* data, std::size_t bytes) override {
    upload(id, offset, static_cast<char*>(data), bytes);
    Copies::join();
  }

  /// It is the device's later work that waits, not the host.
  void wait(int /*id*/) override { Copies::join(); }

 private:
  using Copies = typename Backend<D>::SideCopies;

  void download(int id, std::size_t offset, const char* data, std::size_t bytes) {
    for_each_piece(offsets_[id] + offset, bytes, [&](std::size_t done, char* host, std::size_t piece) {
      Copies::download(data + done, host, piece);
    });
  }

  void upload(int id, std::size_t offset, char* data, std::size_t bytes) {
    for_each_piece(offsets_[id] + offset, bytes, [&](std::size_t done, const char* host, std::size_t piece) {
      Copies::upload(host, data + done, piece);
    });
  }

  void add_chunk(const Purpose& purpose) {
    try {
      chunks_.emplace_back(pinned_ ? pinned_allocator<D>() : allocator<Cpu>(), chunk_bytes, purpose);
    } catch (Error& error) {
      append_to(error, join({"; this step has ", Bytes{size_}, " to offload so far",
                             pinned_ ? ", and Offload{.pinned = false} would use ordinary memory" : ""}));
      throw;
    }
  }

  template <std::invocable<std::size_t, char*, std::size_t> Visit>
  void for_each_piece(std::size_t start, std::size_t bytes, Visit visit) {
    Copies::fork();
    for (std::size_t done = 0, piece = 0; done < bytes; done += piece) {
      const std::size_t at = start + done;
      piece = std::min(bytes - done, chunk_bytes - at % chunk_bytes);
      visit(done, static_cast<char*>(chunks_[at / chunk_bytes].data()) + at % chunk_bytes, piece);
    }
  }

  bool pinned_;
  std::vector<Buffer> chunks_;
  List<std::size_t> offsets_;
  std::size_t size_ = 0;
};

inline namespace engine {

template <HasSideCopies D>
std::unique_ptr<OffloadStore> open_host_store(bool pinned) {
  return std::make_unique<HostStore<D>>(pinned);
}
SLIMGRAD_GPU_ENTRY(open_host_store<Cuda>);

}  // namespace engine

}  // namespace slimgrad::detail
