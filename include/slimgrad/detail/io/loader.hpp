#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "slimgrad/detail/core/digest.hpp"
#include "slimgrad/detail/exec/dense_value.hpp"
#include "slimgrad/detail/exec/quantize_fields.hpp"
#include "slimgrad/detail/graph/fields.hpp"
#include "slimgrad/detail/io/archive.hpp"
#include "slimgrad/detail/io/base_weights.hpp"
#include "slimgrad/detail/io/lora_alpha.hpp"
#include "slimgrad/detail/io/names.hpp"
#include "slimgrad/detail/io/sharded_state.hpp"
#include "slimgrad/detail/io/stacks.hpp"
#include "slimgrad/detail/io/weight_request.hpp"
#include "slimgrad/detail/storage/activity.hpp"

namespace slimgrad::detail::io {

/// Plans a load. Nothing changes before `execute`, in which only the disk or the device can still fail.
class Loader {
 public:
  slimgrad::io::LoadReport report;

  Loader(std::string_view who, const Path& path) : who_(who), path_(path.string()), header_(read_archive(path)) {}

  [[nodiscard]] const Header& header() const { return header_; }

  void plan_weights(const Fields& fields, const slimgrad::io::LoadOptions& options) {
    check_patterns(who_, "transpose", options.transpose, fields);
    if (options.quantize) require_encodable(who_, *options.quantize);
    if (options.quantize && options.lazy) {
      fail<ValueError>(
          who_,
          ": lazy weights stay as the file has them, so they cannot be quantised too. Load a quantised GGUF file, ",
          "or call sg::offload(model, folder) and then load with quantize alone");
    }
    std::map<std::string, const Entry*> offered = offer(options);
    std::optional<StoredAlphas> stored;
    for (const auto& [name, held, place, alpha] : fields) {
      const auto found = offered.extract(name);
      if (found.empty()) continue;
      ParameterImpl& parameter = *held;
      plan_weight(name, parameter, *found.mapped(), options);
      if (alpha != nullptr) {
        if (!stored) stored.emplace(path_, header_);
        alphas_.emplace_back(Field{name, held, place, alpha},
                             stored->of(*found.mapped(), parameter.shape()).value_or(*alpha));
      }
    }
    std::vector<std::string> missing;
    std::vector<std::string> unknown;
    for (const auto& [name, held, place, alpha] : fields) {
      if (!weight_of_.contains(held.get()) && !kept_.contains(held.get()))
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

  /// The buffer that will hold the entry, or this rank's shard of it, after `execute`: `old` if that fits, or else a
  /// new one.
  const Buffer& plan_buffer(const Entry& entry, ParameterImpl& parameter, Type type, const Buffer& old, Purpose purpose,
                            const ShardSpec& shard = {}) {
    CopySource source = checked(entry, entry.source(), false, purpose.shape, type);
    if (shard) source = own_shard(source, shard);
    purpose.shape = source.shape;
    const Residence residence = purpose.category == Category::Gradient ? Residence{} : parameter.residence;
    if (shard && residence)
      fail<ValueError>(who_, ": ", describe(parameter), " is offloaded, so its state cannot be shared among ranks");
    const bool fits = old.bytes() == bytes_of(type, purpose.shape.elements()) && residence.holds(parameter.device, old);
    return jobs_
        .emplace_back(Job{entry.name, std::move(source), &parameter, type, fits ? old : Buffer(), purpose, residence})
        .buffer;
  }

  void execute() {
    const Stage stage(allocator<Cpu>(), "load");
    Index largest = 0;
    for (const Job& job : jobs_) largest = std::max(largest, job.purpose.shape.elements());
    const StagedCopy staging = staging_for(largest);
    compare_tied_copies(staging);
    reserve();
    for (const auto& [field, alpha] : alphas_) field.set_alpha(alpha);
    try {
      for (const Job& job : jobs_) write(job, staging);
    } catch (Error& error) {
      mark_partial(error, ". The load was partial: some parameters have changed and others not");
      throw;
    }
  }

 private:
  struct Job {
    std::string name;
    CopySource source;
    ParameterImpl* parameter;
    Type type;
    Buffer buffer;
    Purpose purpose;

    Residence residence;
    Coding coding{};
    bool is_lazy = false;
    std::shared_ptr<WeightOrigin> origin{};

    [[nodiscard]] std::size_t bytes() const { return encoding_of(type, coding.format).bytes(purpose.shape.elements()); }
  };

  /// A second tensor in the file for a tied weight. It must equal the first.
  struct TiedCopy {
    std::size_t job;
    std::string name;
    CopySource source;
  };

  void plan_weight(const std::string& name, ParameterImpl& parameter, const Entry& offered,
                   const slimgrad::io::LoadOptions& options) {
    WeightRequest request{&offered, matches(options.transpose, name), options.lazy, options.quantize};
    const bool is_checkpoint = header_.metadata.contains(checkpoint_key);
    // A parameter that was quantised before it had a value is waiting for this one.
    if (!is_checkpoint && !options.lazy && !options.quantize && parameter.is_pending())
      request.format = parameter.coding.format;
    if (offered.base && !request.follow(*offered.base, parameter, bases_)) {
      kept_.insert(&parameter);
      return;
    }
    const Entry* const entry = request.entry;
    const CopySource source = checked(*entry, request.values ? *request.values : entry->source(), request.transposed,
                                      parameter.shape(), parameter.type);
    if (const auto [first, is_first] = weight_of_.emplace(&parameter, jobs_.size()); !is_first) {
      tied_copies_.push_back({first->second, entry->name, source});
      return;
    }
    Job& job = jobs_.emplace_back(Job{entry->name,
                                      source,
                                      &parameter,
                                      parameter.type,
                                      {},
                                      parameter.purpose(Category::Parameter, "load"),
                                      parameter.residence});
    WeightStorage storage = request.storage_for(parameter);
    job.coding = storage.coding;
    job.is_lazy = storage.is_lazy;
    // A stack is not one run of a file, so it is copied to a working file.
    if (job.is_lazy && !entry->parts.empty()) {
      job.is_lazy = false;
      if (!job.residence) job.residence.file = default_working_file();
      job.coding = {};
    }
    if (job.is_lazy) job.buffer = Buffer(entry->file, entry->begin, entry->end - entry->begin, job.purpose);
    if (!storage.why_not.empty() && (options.lazy || options.quantize))
      report.exempt.emplace_back(name, std::move(storage.why_not));
    if (!job.is_lazy && !job.coding.format && !parameter.coding.format &&
        job.residence.holds(parameter.device, parameter.value))
      job.buffer = parameter.value;
    // Checkpoints come and go, so none is a base.
    if (offered.base ? !request.values : !is_checkpoint && entry->parts.empty()) {
      job.origin = std::make_shared<WeightOrigin>(
          WeightOrigin{entry->file->absolute_path(), entry->file->identity(), entry->name, request.transposed});
    }
  }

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
    stack_entries(options.stack, offered, stacks_);
    return offered;
  }

  [[nodiscard]] CopySource checked(const Entry& entry, CopySource source, bool transposed, const Shape& shape,
                                   Type type) const {
    const std::string has =
        join({who_, ": '", entry.file->name(), "' has '", entry.name, "' as ", entry.format, source.shape});
    if (transposed && source.shape.rank() != 2) fail<ShapeError>(has, ", but only a matrix can be transposed");
    if (transposed) source = detail::transposed(source);
    if (source.seen_shape() != shape) {
      const bool swapped = shape.rank() == 2 && source.seen_shape() == Shape(shape[1], shape[0]);
      fail<ShapeError>(has, transposed ? ", to be transposed," : "", " but the model needs ", shape,
                       swapped ? "; see the option transpose" : "");
    }
    // Integers in the place of weights are quantised, and mean nothing without their scales.
    if (source.encoding->is_real != encoding_of(type).is_real)
      fail<ShapeError>(has, " but the model holds it as ", name_of(type));
    return source;
  }

  void compare_tied_copies(const StagedCopy& staging) const {
    if (tied_copies_.empty()) return;
    const StagedCopy others = staging_for(staging.capacity());
    for (const TiedCopy& copy : tied_copies_) {
      const Job& job = jobs_[copy.job];
      const Type type = job.type;
      staging.for_each(job.source, [&](Index first, Index count) {
        if (std::memcmp(staging.read(job.source, first, count, type), others.read(copy.source, first, count, type),
                        count * size_of(type)) == 0)
          return;
        fail<ValueError>(who_, ": '", job.name, "' and '", copy.name, "' are tied in the model but differ in '", path_,
                         "'; untie them, or ignore one");
      });
    }
  }

  void reserve() {
    std::unordered_map<Allocator*, std::size_t> needed;
    for (const Job& job : jobs_)
      needed[&job.parameter->device.allocator()] += job.buffer || job.residence ? 0 : job.bytes();
    for (const auto& [memory, bytes] : needed) memory->require_room("this load", bytes);
    for (Job& job : jobs_) {
      if (!job.buffer) job.buffer = job.residence.allocate(job.parameter->device, job.bytes(), job.purpose);
    }
  }

  void write(const Job& job, const StagedCopy& staging) const {
    ParameterImpl& parameter = *job.parameter;
    const bool is_value = job.purpose.category == Category::Parameter;
    parameter.version += is_value ? 1 : 0;
    try {
      if (!job.is_lazy) write_all(staging, job.source, job.type, job.coding.format, parameter.device, job.buffer);
    } catch (const EncodingError& error) {
      fail<ValueError>(who_, ": '", job.name, "' of '", path_, "' ", error.what());
    }
    if (!is_value) return;
    parameter.set(job.buffer, job.coding);
    parameter.origin = job.origin;
    parameter.origin_version = parameter.version;
    if (!is_low_precision(parameter.type)) return;
    // A run from a file repeats, whatever was constructed before it.
    std::array<std::uint64_t, 8> start{};
    const char* const first = staging.read(job.source, 0, std::min<Index>(256, job.purpose.shape.elements()), job.type);
    std::copy_n(first, std::min(sizeof(start), parameter.bytes()), reinterpret_cast<char*>(start.data()));
    parameter.start_rounding_stream(Digest().add(job.name).add(start).value);
  }

  std::string_view who_;
  std::string path_;
  Header header_;
  std::deque<Entry> stacks_;
  std::deque<Job> jobs_;
  std::unordered_map<const ParameterImpl*, std::size_t> weight_of_;
  std::unordered_set<const ParameterImpl*> kept_;  // They hold the base weights that a checkpoint refers to.
  BaseFiles bases_;
  std::vector<TiedCopy> tied_copies_;
  std::vector<std::pair<Field, double>> alphas_;
};

}  // namespace slimgrad::detail::io
