#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "slimgrad/detail/core/list.hpp"
#include "slimgrad/detail/plan/graph.hpp"
#include "slimgrad/detail/plan/instruction.hpp"

namespace slimgrad::detail {

/// Has the system read the files of weights and optimizer state into its page cache, in the order in which a schedule
/// will need them, and a little ahead of it. That cache is no part of the process, and is given up under pressure. So
/// fetching is only a copy, which needs no second buffer and no instruction of its own.
class ReadAhead {
 public:
  [[gnu::cold]] ReadAhead(const Graph& graph, const Schedule& schedule) {
    for (const Instruction& instruction : schedule.instructions) {
      List<const Buffer*> in_slabs;
      if (instruction.vertex >= 0) list_reads(graph, instruction, schedule.measuring, in_slabs);
      const std::size_t start = total_;
      add_side_by_side(in_slabs);
      spans_.push_back({start, total_});
    }
    try {
      if (total_ > piece_bytes) worker_ = std::thread([this] { work(); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the pass is only slower without it
    }
  }

  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;

  [[gnu::cold]] ~ReadAhead() {
    if (!worker_.joinable()) return;
    allow(no_limit);
    worker_.join();
  }

  void begin(int instruction) {
    current_ = spans_[instruction];
    advance(0);
  }

  /// That `fraction` of the current instruction's slabs is done.
  void advance(double fraction) {
    const std::size_t wanted = current_.begin +
                               static_cast<std::size_t>(fraction * static_cast<double>(current_.end - current_.begin)) +
                               lead_bytes;
    if (wanted >= asked_ + lead_bytes / 4) allow(asked_ = wanted);
  }

 private:
  static constexpr std::size_t lead_bytes = std::size_t{64} << 20;
  static constexpr std::size_t piece_bytes = std::size_t{2} << 20;

  // Positions count the bytes that the pass reads.
  struct Span {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  struct Piece {
    const BackingFile* file;
    std::uint64_t offset;
    std::size_t bytes;
    std::size_t position;
  };

  /// Adds what the instruction reads at once, and lists what it reads as its slabs go by.
  void list_reads(const Graph& graph, const Instruction& instruction, bool measuring, List<const Buffer*>& in_slabs) {
    const auto list_update = [&](const ParameterImpl& parameter, bool with_value) {
      if (with_value) in_slabs.push_back(&parameter.value);
      for (const StateBuffer& state : parameter.state.buffers) in_slabs.push_back(&state.buffer);
    };
    const int v = instruction.vertex;
    graph.for_each_window(instruction, [&](int input, const WeightWindow& window) {
      const Link& link = graph.inputs(v)[input];
      const ParameterImpl& parameter = graph.vertices[link.from].parameter();
      // Which rows and which experts are wanted is known only when the op runs.
      if (window.kind == WeightWindow::Kind::Rows ||
          (graph.runs_in_slabs(v) && graph.chains[graph.vertices[v].chain].last_cut == Cut::Groups))
        return;
      if (window.kind == WeightWindow::Kind::Whole)
        return add(parameter.value, parameter.stored_bytes(window.first), window.fetched_bytes);
      if (window.stored.strides[window.axis] == 1) return add(parameter.value, 0, parameter.value.bytes());
      in_slabs.push_back(&parameter.value);
    });
    if (measuring) return;
    if (instruction.action == Action::Update && !graph.vertices[v].is_sparse())
      list_update(graph.vertices[v].parameter(), true);
    for (int i = 0; instruction.action == Action::Differentiate && i < graph.vertices[v].link_count; ++i) {
      const Vertex& from = graph.vertices[graph.inputs(v)[i].from];
      if (from.streams(false) && graph.differentiates(v, instruction.input, i))
        list_update(from.parameter(), !graph.runs_in_slabs(v));
    }
  }

  void add(const Buffer& buffer, std::size_t offset, std::size_t bytes) {
    const std::size_t end = buffer.file() != nullptr ? std::min(buffer.bytes(), offset + bytes) : 0;
    for (; offset < end; offset += piece_bytes) {
      total_ +=
          pieces_.push_back({buffer.file(), buffer.file_offset() + offset, std::min(piece_bytes, end - offset), total_})
              .bytes;
    }
  }

  void add_side_by_side(const List<const Buffer*>& buffers) {
    std::size_t parts = 0;
    for (const Buffer* buffer : buffers) parts = std::max(parts, buffer->bytes() / piece_bytes + 1);
    for (std::size_t part = 0; part < parts; ++part) {
      for (const Buffer* buffer : buffers)
        add(*buffer, part * (buffer->bytes() / parts + 1), buffer->bytes() / parts + 1);
    }
  }

  void allow(std::size_t position) {
    {
      const std::lock_guard lock(mutex_);
      allowed_ = position;
    }
    changed_.notify_one();
  }

  void work() {
    for (const Piece& piece : pieces_) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return piece.position < allowed_; });
      if (allowed_ == no_limit) return;
      lock.unlock();
      piece.file->read_ahead(piece.offset, piece.bytes);
    }
  }

  List<Piece> pieces_;
  List<Span> spans_;  // Of each instruction's slabs.
  std::size_t total_ = 0;
  Span current_;
  std::size_t asked_ = 0;
  std::mutex mutex_;  // Guards `allowed_`, which is no_limit once the pass has ended.
  std::condition_variable changed_;
  std::size_t allowed_ = 0;
  std::thread worker_;
};

/// Checks the files of a pass's parameters, and takes room on the disk for the optimizer state that it will add.
[[gnu::cold]] inline void prepare_files(const Graph& graph) {
  std::map<WorkingFile*, std::size_t> needed;
  for (const Vertex& vertex : graph.vertices) {
    if (!vertex.is_parameter()) continue;
    const ParameterImpl& parameter = vertex.parameter();
    if (const BackingFile* const file = parameter.value.file()) file->check();
    if (vertex.updated && parameter.residence.file)
      needed[parameter.residence.file.get()] += vertex.intent.offloaded_bytes;
  }
  for (const auto& [file, bytes] : needed) file->reserve(bytes);
}

}  // namespace slimgrad::detail
