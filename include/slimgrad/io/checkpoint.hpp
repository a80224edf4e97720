#pragma once

// docs/files.md describes the format. Every version that has been released must stay readable.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/io/loader.hpp"
#include "slimgrad/io/save.hpp"
#include "slimgrad/schedule/update_policy.hpp"

namespace slimgrad {
namespace detail::io {

inline constexpr std::uint64_t checkpoint_version = 1;
inline constexpr const char* checkpoint_key = "slimgrad/checkpoint";

inline std::string gradient_name(const std::string& field) { return join({reserved, "gradient/", field}); }
inline std::string state_name(const std::string& field, const std::string& buffer) {
  return join({reserved, "state/", field, "/", buffer});
}

/// `shared` is null unless ranks share some of the state.
inline void add_checkpoint(Saver& saver, const std::vector<NamedParameter>& fields, const Strings& strings,
                           SharedState* shared) {
  saver.add_weights(fields, {});
  Json record;
  record["version"] = checkpoint_version;
  record["random"] = std::vector{random_stream().seed, random_stream().draw};
  record["strings"] = strings;
  Json& states = record["state"] = Json::object();
  for (const auto& [field, handle] : distinct_fields(fields)) {
    const Slot& slot = slot_of(handle);
    if (slot.gradient && shared != nullptr) {
      fail<ValueError>("save_checkpoint: '", field,
                       "' has a stored gradient, which is this rank's alone; save after the ",
                       "update, or call sg::clear_grad first");
    }
    if (slot.gradient) saver.add(gradient_name(field), slot, slot.gradient, slot.type, slot.shape());
    if (slot.edits > 0) record["edits"][field] = slot.edits;
    if (slot.state.steps == 0) continue;
    Json& state = states[field];
    state["rule"] = slot.state.rule;
    state["steps"] = slot.state.steps;
    state["buffers"] = Json::array();
    for (const StateBuffer& buffer : slot.state.buffers) {
      state["buffers"].push_back(buffer.name);
      if (slot.state.share) {
        saver.add(state_name(field, buffer.name), buffer.type, shared->add(slot, buffer));
      } else {
        saver.add(state_name(field, buffer.name), slot, buffer.buffer, buffer.type, buffer.shape);
      }
    }
  }
  saver.metadata[checkpoint_key] = saver.text_of(record);
}

inline void save_checkpoint(const std::vector<NamedParameter>& fields, const Path& path, const Strings& strings) {
  Saver saver("save_checkpoint");
  for (const NamedParameter& field : fields) {
    Team* team = slot_of(field.second).state.share.team;
    if (team == nullptr) continue;
    return team->together([&] {
      SharedState shared(*team);
      add_checkpoint(saver, fields, strings, &shared);
      shared.write_on_first_rank([&] { saver.write(path); });
    });
  }
  add_checkpoint(saver, fields, strings, nullptr);
  saver.write(path);
}

class CheckpointLoader {
 public:
  using Deal = std::function<Share(const Slot&)>;

  CheckpointLoader(const std::vector<NamedParameter>& fields, const Path& path, Deal deal = nullptr)
      : deal_(std::move(deal)), file_(path), loader_("load_checkpoint", path), record_(read_record()) {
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
      each.slot->gradient = each.gradient != nullptr ? *each.gradient : Buffer();
    }
    random_stream() = {record_["random"][0].get<std::uint64_t>(), record_["random"][1].get<std::uint64_t>()};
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
    require(is_list_of_counts(member(record, "random")) && record["random"].size() == 2, "the random state");
    require(member(record, "strings").is_object() && holds_strings(record["strings"]), "the strings");
    require(member(record, "state").is_object(), "the optimizer");
    return record;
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
  std::set<std::string> taken_;
  std::vector<Restored> restored_;
};

}  // namespace detail::io

namespace io {

/// Writes all that training needs to go on: weights, statistics, optimizer state, stored gradients, the calling
/// thread's random stream, and strings of your own. If ranks share the state, all must call it, and rank 0 writes.
template <Module M>
void save_checkpoint(const M& model, const std::filesystem::path& path,
                     const std::map<std::string, std::string>& strings = {}) {
  detail::io::save_checkpoint(detail::all_fields(model), path, strings);
}

/// Restores all of that, and returns the strings.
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
