#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "slimgrad/io/checkpoint_format.hpp"
#include "slimgrad/io/save.hpp"
#include "slimgrad/io/shared_state.hpp"

namespace slimgrad {
namespace detail::io {

/// `shared` is null unless several ranks train the model.
inline void add_checkpoint(Saver& saver, const std::vector<NamedParameter>& fields, const Strings& strings,
                           SharedState* shared) {
  saver.add_weights(fields, {});
  Json record;
  record["version"] = checkpoint_version;
  record["random"] = std::vector{random_stream().seed, random_stream().draw};
  if (shared != nullptr) {
    for (const auto& [rank, stream] : shared->own_streams())
      record["random_of_ranks"][std::to_string(rank)] = std::vector{stream.seed, stream.draw};
  }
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

/// The ranks that must save the model together, if any. Once one has left, each can still save what it holds whole.
inline Team* team_of(const std::vector<NamedParameter>& fields) {
  Team* found = nullptr;
  for (const NamedParameter& field : fields) {
    const Slot& slot = slot_of(field.second);
    if (slot.state.share) return slot.state.share.team;
    if (Team* team = slot.agreed.team; team != nullptr && team->size > 1 && team->is_open()) found = team;
  }
  return found;
}

inline void save_checkpoint(const std::vector<NamedParameter>& fields, const Path& path, const Strings& strings) {
  Saver saver("save_checkpoint");
  if (Team* team = team_of(fields)) {
    return team->together([&] {
      SharedState shared(*team);
      add_checkpoint(saver, fields, strings, &shared);
      shared.write_on_first_rank([&] { saver.write(path); });
    });
  }
  add_checkpoint(saver, fields, strings, nullptr);
  saver.write(path);
}

}  // namespace detail::io

namespace io {

/// Writes all that training needs to go on: weights, statistics, optimizer state, stored gradients, the calling
/// thread's random stream, and strings of your own. Once ranks have trained it together, all must call it, and rank 0
/// writes.
template <Module M>
void save_checkpoint(const M& model, const std::filesystem::path& path,
                     const std::map<std::string, std::string>& strings = {}) {
  detail::io::save_checkpoint(detail::all_fields(model), path, strings);
}

}  // namespace io
}  // namespace slimgrad
