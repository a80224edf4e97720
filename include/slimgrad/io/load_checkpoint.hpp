#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/io/checkpoint_format.hpp"
#include "slimgrad/io/loader.hpp"
#include "slimgrad/schedule/update_policy.hpp"

namespace slimgrad {
namespace detail::io {

class CheckpointLoader {
 public:
  using Deal = std::function<Share(const Slot&)>;

  CheckpointLoader(const std::vector<NamedParameter>& fields, const Path& path, Deal deal = nullptr)
      : deal_(std::move(deal)),
        file_(path),
        loader_("load_checkpoint", path),
        record_(read_record()),
        stream_(read_stream()) {
    loader_.plan_weights(fields, {});
    for (const auto& [field, handle] : distinct_fields(fields)) plan(field, slot_of(handle));
    for (const auto& [name, entry] : loader_.header().entries) {
      if (!name.starts_with(reserved) || taken_.contains(name)) continue;
      fail<ShapeError>("load_checkpoint: '", file_.name(), "' has '", name,
                       "', which fits no parameter; the model must ",
                       "have the fields and the ties of the one that was saved");
    }
  }

  Strings carry_out() {
    loader_.carry_out();
    for (Restored& each : restored_) {
      for (std::size_t i = 0; i < each.buffers.size(); ++i) each.state.buffers[i].buffer = *each.buffers[i];
      each.slot->state = std::move(each.state);
      each.slot->edits = each.edits;
      each.slot->agreed = {};
      each.slot->gradient = each.gradient != nullptr ? *each.gradient : Buffer();
    }
    random_stream() = stream_;
    return record_["strings"].get<Strings>();
  }

 private:
  /// The buffers are the loader's, and are there after it has run.
  struct Restored {
    Slot* slot;
    OptimizerState state{};
    std::vector<const Buffer*> buffers{};
    const Buffer* gradient = nullptr;
    std::uint64_t edits = 0;
  };

  void require(bool holds, std::string_view what) const {
    if (!holds) file_.refuse("is a damaged checkpoint: its record of ", what, " cannot be read");
  }

  [[nodiscard]] Json read_record() const {
    const auto found = loader_.header().metadata.find(checkpoint_key);
    if (found == loader_.header().metadata.end())
      file_.refuse("has only weights, and is no checkpoint; use sg::io::load");
    Json record = parse_object(file_, "checkpoint record", found->second);
    const Json& version = member(record, "version");
    require(version.is_number_unsigned() && version != 0, "the version");
    if (version.get<std::uint64_t>() > checkpoint_version) {
      file_.refuse("is a checkpoint of version ", version.get<std::uint64_t>(), " but this slimgrad reads up to ",
                   checkpoint_version, "; use a newer one");
    }

    require(member(record, "strings").is_object() && holds_strings(record["strings"]), "the strings");
    require(member(record, "state").is_object(), "the optimizer");
    return record;
  }

  /// If the ranks had streams of their own, one that was not among them gets a new one.
  [[nodiscard]] RandomKey read_stream() const {
    const Json& others = member(record_, "random_of_ranks");
    const Json& own = member(others, std::to_string(process_rank).c_str());
    const Json& pair = own.is_null() ? member(record_, "random") : own;
    require(is_list_of_counts(pair) && pair.size() == 2, "the random state");
    RandomKey stream{pair[0].get<std::uint64_t>(), pair[1].get<std::uint64_t>()};
    if (own.is_null() && !others.is_null() && process_rank > 0)
      stream.seed = Digest().add(stream.seed, process_rank.load()).value;
    return stream;
  }

  const Entry* take(const std::string& name) {
    const auto found = loader_.header().entries.find(name);
    return found != loader_.header().entries.end() && taken_.insert(name).second ? &found->second : nullptr;
  }

  void plan(const std::string& field, Slot& slot) {
    Restored& restored = restored_.emplace_back(Restored{&slot});
    const Json& edits = member(member(record_, "edits"), field.c_str());
    require(edits.is_null() || edits.is_number_unsigned(), field);
    if (!edits.is_null()) restored.edits = edits.get<std::uint64_t>();
    if (const Entry* gradient = take(gradient_name(field))) {
      require(slot.type != Type::Int64, field);
      restored.gradient =
          &loader_.plan_buffer(*gradient, slot, slot.type, slot.gradient, slot.purpose(Category::Gradient, "load"));
    }
    const Json& state = member(member(record_, "state"), field.c_str());
    if (state.is_null()) return;
    const Json& steps = member(state, "steps");
    const Json& names = member(state, "buffers");
    require(member(state, "rule").is_string() && steps.is_number_unsigned() &&
                steps.get<std::uint64_t>() < INT64_MAX / 2 && names.is_array() && holds_strings(names),
            field);
    restored.state = {state["rule"].get<std::string>(), steps.get<std::int64_t>(), {}};
    if (deal_ && !names.empty()) restored.state.share = deal_(slot);
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto name = names[i].get<std::string>();
      const Entry* entry = take(state_name(field, name));
      require(entry != nullptr, field);
      const Shape shape = entry->origin().shape;
      const Buffer old = i < slot.state.buffers.size() ? slot.state.buffers[i].buffer : Buffer();
      const Type type = entry->format == format_of(Type::Byte).name ? Type::Byte : computed(slot.type);
      restored.state.buffers.push_back({name, shape, type, {}});
      restored.buffers.push_back(&loader_.plan_buffer(*entry, slot, type, old,
                                                      {Category::OptimizerState, lasting(name), shape, slot.sequence},
                                                      restored.state.share));
    }
  }

  Deal deal_;
  InputFile file_;
  Loader loader_;
  Json record_;
  RandomKey stream_;
  std::set<std::string> taken_;
  std::vector<Restored> restored_;
};

}  // namespace detail::io

namespace io {

/// Restores all that `save_checkpoint` wrote, and returns the strings.
template <Module M>
std::map<std::string, std::string> load_checkpoint(const M& model, const std::filesystem::path& path) {
  return detail::io::CheckpointLoader(detail::all_fields(model), path).carry_out();
}

/// For one rank of a DataParallel policy: it reads only that rank's share of the optimizer state.
template <Module M, detail::RunsItsOwnSteps Policy>
std::map<std::string, std::string> load_checkpoint(const M& model, const std::filesystem::path& path,
                                                   const Policy& policy) {
  return detail::io::CheckpointLoader(detail::all_fields(model), path, policy.dealer()).carry_out();
}

}  // namespace io
}  // namespace slimgrad
