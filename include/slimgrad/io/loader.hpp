#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "slimgrad/io/archive.hpp"
#include "slimgrad/io/names.hpp"
#include "slimgrad/io/shared_state.hpp"
#include "slimgrad/memory/activity.hpp"
#include "slimgrad/tensor/module.hpp"

namespace slimgrad {
namespace io {

/// Names are renamed first, and the patterns see the new ones.
struct LoadOptions {
  detail::io::Renames rename{};      ///< Pairs of the file's text and the model's.
  detail::io::Patterns transpose{};  ///< Matrices that are stored as [inputs, outputs].
  detail::io::Patterns ignore{};     ///< Tensors of the file to skip.
  detail::io::Patterns leave{};      ///< Fields that stay as they are if the file has nothing for them.
};

struct LoadReport {
  std::vector<std::string> ignored;
  std::vector<std::string> left;
};

}  // namespace io

namespace detail::io {

/// Plans a load. Nothing changes before `carry_out`, in which only the disk or the device can still fail.
class Loader {
 public:
  slimgrad::io::LoadReport report;

  Loader(std::string_view who, const Path& path) : who_(who), path_(path), header_(read_archive(path)) {}

  [[nodiscard]] const Header& header() const { return header_; }

  void plan_weights(const std::vector<NamedParameter>& fields, const slimgrad::io::LoadOptions& options) {
    check_patterns(who_, "transpose", options.transpose, fields);
    std::map<std::string, const Entry*> offered = offer(options);
    for (const auto& [name, handle] : fields) {
      const auto found = offered.extract(name);
      if (found.empty()) continue;
      Slot& slot = slot_of(handle);
      const Origin origin = checked(*found.mapped(), matches(options.transpose, name), slot.shape(), slot.type);
      const auto [first, is_first] = weight_of_.emplace(&slot, jobs_.size());
      if (is_first) {
        jobs_.push_back(
            {found.mapped()->name, origin, &slot, slot.type, slot.value, slot.purpose(Category::Parameter, "load")});
      } else {
        twins_.push_back({first->second, found.mapped()->name, origin});
      }
    }
    std::vector<std::string> missing;
    std::vector<std::string> unknown;
    for (const auto& [name, handle] : fields) {
      if (!weight_of_.contains(&slot_of(handle)))
        (matches(options.leave, name) ? report.left : missing).push_back(name);
    }
    unknown.reserve(offered.size());
    for (const auto& [name, entry] : offered) unknown.push_back(name);
    if (missing.empty() && unknown.empty()) return;
    fail<ShapeError>(who_, ": '", path_, "' ", missing.empty() ? "" : "lacks the model's " + listed(missing),
                     missing.empty() || unknown.empty() ? "" : ", and ",
                     unknown.empty() ? "" : "has " + listed(unknown) + " that the model lacks",
                     "; the options can rename names, ignore the file's, and leave the model's");
  }

  /// The buffer that will hold the entry, or this rank's share of it, after `carry_out`: `old` if that fits, or else a
  /// new one.
  const Buffer& plan_buffer(const Entry& entry, Slot& slot, Type type, const Buffer& old, Purpose purpose,
                            const Share& share = {}) {
    Origin origin = checked(entry, false, purpose.shape, type);
    if (share) origin = share_of(origin, share);
    purpose.shape = origin.shape;
    const bool fits = old.bytes() == static_cast<std::size_t>(purpose.shape.elements() * size_of(type));
    return jobs_.emplace_back(Job{entry.name, std::move(origin), &slot, type, fits ? old : Buffer(), purpose}).buffer;
  }

  void carry_out() {
    const Stage stage(allocator<Cpu>(), "load");
    Index largest = 0;
    for (const Job& job : jobs_) largest = std::max(largest, job.purpose.shape.elements());
    const Pieces pieces(largest);
    compare_twins(pieces);
    reserve();
    try {
      for (const Job& job : jobs_) write(job, pieces);
    } catch (Error& error) {
      append_to(error, ". The load was partial: some parameters have changed and others not");
      throw;
    }
  }

 private:
  struct Job {
    std::string name;
    Origin origin;
    Slot* slot;
    Type type;
    Buffer buffer;
    Purpose purpose;

    [[nodiscard]] std::size_t bytes() const { return purpose.shape.elements() * size_of(type); }
  };

  /// A second copy of a tied weight.
  struct Twin {
    std::size_t job;
    std::string name;
    Origin origin;
  };

  std::map<std::string, const Entry*> offer(const slimgrad::io::LoadOptions& options) {
    std::map<std::string, const Entry*> offered;
    for (const auto& [stored, entry] : header_.entries) {
      if (stored.starts_with(reserved)) continue;
      const std::string name = renamed(options.rename, stored);
      if (matches(options.ignore, name)) {
        report.ignored.push_back(stored);
      } else if (const auto [other, is_new] = offered.emplace(name, &entry); !is_new) {
        fail<ValueError>(who_, ": '", other->second->name, "' and '", stored, "' of '", path_,
                         "' are both renamed to '", name, "'");
      }
    }
    return offered;
  }

  [[nodiscard]] Origin checked(const Entry& entry, bool transposed, const Shape& shape, Type type) const {
    Origin origin = entry.origin();
    const std::string has =
        join({who_, ": '", entry.file->name(), "' has '", entry.name, "' as ", entry.format, origin.shape});
    if (transposed && origin.shape.rank() != 2) fail<ShapeError>(has, ", but only a matrix can be transposed");
    origin.transposed = transposed;
    if (origin.seen_shape() != shape) {
      const bool swapped = shape.rank() == 2 && origin.seen_shape() == Shape(shape[1], shape[0]);
      fail<ShapeError>(has, transposed ? ", to be transposed," : "", " but the model needs ", shape,
                       swapped ? "; see the option transpose" : "");
    }
    // Integers in the place of weights are quantised, and mean nothing without their scales.
    if (origin.format->is_real != format_of(type).is_real)
      fail<ShapeError>(has, " but the model holds it as ", name_of(type));
    return origin;
  }

  void compare_twins(const Pieces& pieces) const {
    if (twins_.empty()) return;
    const Pieces others(pieces.capacity());
    for (const Twin& twin : twins_) {
      const Job& job = jobs_[twin.job];
      const Type type = job.type;
      pieces.for_each(job.origin, [&](Index first, Index count) {
        if (std::memcmp(pieces.read(job.origin, first, count, type), others.read(twin.origin, first, count, type),
                        count * size_of(type)) == 0)
          return;
        fail<ValueError>(who_, ": '", job.name, "' and '", twin.name, "' are tied in the model but differ in '", path_,
                         "'; untie them, or ignore one");
      });
    }
  }

  void reserve() {
    std::unordered_map<const DeviceInfo*, std::size_t> needed;
    for (const Job& job : jobs_) needed[&job.slot->device] += job.buffer ? 0 : job.bytes();
    for (const auto& [device, bytes] : needed) device->allocator().require_room("this load", bytes);
    for (Job& job : jobs_) {
      if (!job.buffer) job.buffer = Buffer(job.slot->device.allocator(), job.bytes(), job.purpose);
    }
  }

  static void write(const Job& job, const Pieces& pieces) {
    Slot& slot = *job.slot;
    const bool is_value = job.purpose.category == Category::Parameter;
    slot.version += is_value ? 1 : 0;
    const Index size = size_of(job.type);
    pieces.for_each(job.origin, [&](Index first, Index count) {
      slot.device.upload(pieces.read(job.origin, first, count, job.type), job.buffer.byte(first * size), count * size);
    });
    if (is_value) slot.set(job.buffer);
  }

  std::string_view who_;
  std::string path_;
  Header header_;
  std::deque<Job> jobs_;
  std::unordered_map<const Slot*, std::size_t> weight_of_;
  std::vector<Twin> twins_;
};

}  // namespace detail::io
}  // namespace slimgrad
