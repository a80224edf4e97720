#pragma once

#include <string>
#include <vector>

#include "slimgrad/detail/distributed/sync_state.hpp"
#include "slimgrad/detail/io/base_weights.hpp"
#include "slimgrad/detail/io/checkpoint_format.hpp"
#include "slimgrad/detail/io/save.hpp"
#include "slimgrad/detail/io/sharded_state.hpp"

namespace slimgrad {
namespace detail::io {

/// Returns whether that needs version 2 of the format. With no `path` it refers to no other file.
inline bool add_checkpoint_weights(Saver& saver, const Fields& fields, const Path& path) {
  BaseFiles bases;
  Json base;
  Json blocks;
  Fields dense;
  for (const Field& field : distinct_fields(fields)) {
    ParameterImpl& parameter = *field.parameter;
    if (Json reference = field.alpha == nullptr && !path.empty() ? bases.reference_to(parameter, path) : Json();
        !reference.is_null()) {
      base[field.name] = std::move(reference);
    } else if (const std::optional<Format> format = Saver::lasting_format(parameter)) {
      parameter.materialize();
      saver.add(field.name, parameter, parameter.value, Type::Byte, Shape(parameter.value.bytes()));
      blocks[field.name] = {{"format", info_of(*format).name},
                            {"shape", std::vector<Index>(parameter.shape().begin(), parameter.shape().end())}};
    } else {
      dense.push_back(field);
    }
  }
  saver.add_weights(dense, {});
  if (!base.is_null()) saver.metadata[base_key] = saver.text_of(base);
  if (!blocks.is_null()) saver.metadata[blocks_key] = saver.text_of(blocks);
  return !base.is_null() || !blocks.is_null();
}

/// `sharded` is null unless several ranks train the model.
inline void add_checkpoint(Saver& saver, const Fields& fields, const Path& path, const Strings& strings,
                           ShardedState* sharded) {
  Json record;
  record["version"] = add_checkpoint_weights(saver, fields, path) ? checkpoint_version : 1;
  record["random"] = std::vector{random_state().seed, random_state().draw};
  const RandomKey threads = ThreadSeeds::all().get();
  record["random_of_threads"] = std::vector{threads.seed, threads.draw};
  if (sharded != nullptr) {
    for (const auto& [rank, random] : sharded->random_states())
      record["random_of_ranks"][std::to_string(rank)] = std::vector{random.seed, random.draw};
  }
  record["strings"] = strings;
  Json& states = record["state"] = Json::object();
  for (const auto& [field, held, place, alpha] : distinct_fields(fields)) {
    const ParameterImpl& parameter = *held;
    if (parameter.has_gradient() && sharded != nullptr) {
      fail<ValueError>("save_checkpoint: '", field,
                       "' has a stored gradient, which is this rank's alone; save after the ",
                       "update, or call sg::clear_grad first");
    }
    if (parameter.gradient)
      saver.add(gradient_name(field), parameter, parameter.gradient, parameter.gradient_type(), parameter.shape());
    if (const RowGradient& rows = parameter.rows) {
      saver.add(gradient_name(field), parameter, rows.values, computed(parameter.type),
                {rows.count, parameter.shape()[1]});
      saver.add(rows_name(field), parameter, rows.ids, Type::Int64, Shape(rows.count));
      record["version"] = checkpoint_version;
    }
    if (parameter.gradient && parameter.additions > 0) record["additions"][field] = parameter.additions;
    if (parameter.edits > 0) record["edits"][field] = parameter.edits;
    if (parameter.state.steps == 0) continue;
    Json& state = states[field];
    state["rule"] = parameter.state.rule;
    state["steps"] = parameter.state.steps;
    state["buffers"] = Json::array();
    for (const StateBuffer& buffer : parameter.state.buffers) {
      state["buffers"].push_back(buffer.name);
      if (shard_of(parameter.state)) {
        saver.add(state_name(field, buffer.name), buffer.type, sharded->add(parameter, buffer));
      } else {
        saver.add(state_name(field, buffer.name), parameter, buffer.buffer, buffer.type, buffer.shape);
      }
    }
  }
  saver.metadata[checkpoint_key] = saver.text_of(record);
}

/// The ranks that must save the model together, if any. Once one has left, each can still save what it holds whole.
inline ProcessGroup* group_of(const Fields& fields) {
  ProcessGroup* found = nullptr;
  for (const Field& field : fields) {
    const ParameterImpl& parameter = *field.parameter;
    if (shard_of(parameter.state)) return shard_of(parameter.state).group;
    if (ProcessGroup* group = sync_state_of(parameter).group; group != nullptr && group->size > 1 && group->is_open())
      found = group;
  }
  return found;
}

}  // namespace detail::io

namespace detail::inline engine {

template <OnDemand>
void save_checkpoint(const Fields& fields, const io::Path& path, const io::Strings& strings,
                     const slimgrad::io::CheckpointOptions& options) {
  io::Saver saver("save_checkpoint");
  const io::Path referrer = options.self_contained ? io::Path() : path;
  if (ProcessGroup* group = io::group_of(fields)) {
    return group->run_collectively([&] {
      io::ShardedState sharded(*group);
      io::add_checkpoint(saver, fields, referrer, strings, &sharded);
      sharded.write_on_first_rank([&] { saver.write(path); });
    });
  }
  io::add_checkpoint(saver, fields, referrer, strings, nullptr);
  saver.write(path);
}

}  // namespace detail::inline engine
}  // namespace slimgrad
