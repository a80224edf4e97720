#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/detail/distributed/sharding_strategy.hpp"
#include "slimgrad/detail/graph/random_state.hpp"
#include "slimgrad/detail/io/checkpoint_format.hpp"
#include "slimgrad/detail/io/loader.hpp"

namespace slimgrad {
namespace detail::io {

class CheckpointLoader {
 public:
  using AssignShard = std::function<ShardSpec(const ParameterImpl&)>;

  CheckpointLoader(const Fields& fields, const Path& path, AssignShard assign = nullptr)
      : assign_(std::move(assign)),
        file_(path),
        loader_("load_checkpoint", path),
        record_(read_record()),
        random_(read_random_state()),
        thread_seeds_(read_key(member(record_, "random_of_threads"), {random_.seed, 0})) {
    loader_.plan_weights(fields, {});
    for (const auto& [field, held, place, alpha] : distinct_fields(fields)) plan(field, *held);
    for (const auto& [name, entry] : loader_.header().entries) {
      if (!name.starts_with(reserved) || taken_.contains(name)) continue;
      fail<ShapeError>("load_checkpoint: '", file_.name(), "' has '", name,
                       "', which fits no parameter; the model must ",
                       "have the fields and the ties of the one that was saved");
    }
  }

  Strings execute() {
    loader_.execute();
    for (Restored& each : restored_) {
      for (std::size_t i = 0; i < each.buffers.size(); ++i) each.state.buffers[i].buffer = *each.buffers[i];
      each.parameter->state = std::move(each.state);
      each.parameter->continue_edits(each.edits);
      each.parameter->additions = each.additions;
      each.parameter->record = nullptr;
      each.parameter->clear_gradient();
      if (each.ids != nullptr) {
        each.parameter->rows = {*each.gradient, *each.ids,
                                static_cast<Index>(each.ids->bytes() / sizeof(std::int64_t))};
      } else if (each.gradient != nullptr) {
        each.parameter->gradient = *each.gradient;
      }
    }
    thread_random().key = random_;
    ThreadSeeds::all().set(thread_seeds_);
    return record_["strings"].get<Strings>();
  }

 private:
  /// One parameter's state from the checkpoint. The buffers belong to the Loader, and hold their data once it has run.
  struct Restored {
    ParameterImpl* parameter;
    OptimizerState state{};
    std::vector<const Buffer*> buffers{};
    const Buffer* gradient = nullptr;
    const Buffer* ids = nullptr;  // Of the rows of a sparse gradient.
    std::uint64_t edits = 0;
    std::uint64_t additions = 0;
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

  [[nodiscard]] RandomKey read_key(const Json& pair, RandomKey otherwise) const {
    if (pair.is_null()) return otherwise;
    require(is_list_of_counts(pair) && pair.size() == 2, "the random state");
    return {pair[0].get<std::uint64_t>(), pair[1].get<std::uint64_t>()};
  }

  /// If the saved ranks had different random states, a rank that was not among them gets a new one.
  [[nodiscard]] RandomKey read_random_state() const {
    const Json& others = member(record_, "random_of_ranks");
    const Json& own = member(others, std::to_string(process_rank()).c_str());
    require(!member(record_, "random").is_null(), "the random state");
    RandomKey random = read_key(own, read_key(member(record_, "random"), {}));
    if (own.is_null() && !others.is_null() && process_rank() > 0)
      random.seed = Digest().add(random.seed, process_rank().load()).value;
    return random;
  }

  const Entry* take(const std::string& name) {
    const auto found = loader_.header().entries.find(name);
    return found != loader_.header().entries.end() && taken_.insert(name).second ? &found->second : nullptr;
  }

  [[nodiscard]] std::uint64_t read_count(const char* what, const std::string& field) const {
    const Json& count = member(member(record_, what), field.c_str());
    require(count.is_null() || count.is_number_unsigned(), field);
    return count.is_null() ? 0 : count.get<std::uint64_t>();
  }

  /// Whether these are a sparse gradient of the parameter, with ids that differ and are in range.
  static bool are_rows(const Entry& values, const Entry& ids, const ParameterImpl& parameter) {
    const CopySource source = ids.source();
    const Shape& shape = parameter.shape();
    if (parameter.type == Type::Int64 || shape.rank() != 2 || ids.format != encoding_of(Type::Int64).name ||
        source.shape.rank() != 1 || values.source().shape != Shape(source.shape[0], shape[1]))
      return false;
    std::vector<std::int64_t> all(source.shape[0]);
    if (all.empty()) return true;
    source.fetch(0, all.size() * sizeof(std::int64_t), reinterpret_cast<char*>(all.data()));
    std::sort(all.begin(), all.end());
    return all.front() >= 0 && all.back() < shape[0] && std::adjacent_find(all.begin(), all.end()) == all.end();
  }

  void plan(const std::string& field, ParameterImpl& parameter) {
    Restored& restored = restored_.emplace_back(Restored{&parameter});
    restored.edits = read_count("edits", field);
    restored.additions = read_count("additions", field);
    const Entry* const gradient = take(gradient_name(field));
    if (const Entry* const ids = take(rows_name(field))) {
      require(gradient != nullptr && are_rows(*gradient, *ids, parameter), field);
      const auto plan_part = [&](const Entry& entry, Type type) {
        return &loader_.plan_buffer(entry, parameter, type, {},
                                    {Category::Gradient, "load", entry.source().shape, parameter.sequence});
      };
      restored.gradient = plan_part(*gradient, computed(parameter.type));
      restored.ids = plan_part(*ids, Type::Int64);
    } else if (gradient != nullptr) {
      require(parameter.type != Type::Int64, field);
      const bool is_upcast = is_low_precision(parameter.type) && gradient->format != encoding_of(parameter.type).name;
      restored.gradient =
          &loader_.plan_buffer(*gradient, parameter, is_upcast ? computed(parameter.type) : parameter.type,
                               parameter.gradient, parameter.purpose(Category::Gradient, "load"));
    }
    const Json& state = member(member(record_, "state"), field.c_str());
    if (state.is_null()) return;
    const Json& steps = member(state, "steps");
    const Json& names = member(state, "buffers");
    require(member(state, "rule").is_string() && steps.is_number_unsigned() &&
                steps.get<std::uint64_t>() < INT64_MAX / 2 && names.is_array() && holds_strings(names),
            field);
    restored.state = {state["rule"].get<std::string>(), steps.get<std::int64_t>(), {}};
    if (assign_ && !names.empty()) restored.state.partition = partition_for(assign_(parameter));
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto name = names[i].get<std::string>();
      const Entry* entry = take(state_name(field, name));
      require(entry != nullptr, field);
      const Shape shape = entry->source().shape;
      const Buffer old = i < parameter.state.buffers.size() ? parameter.state.buffers[i].buffer : Buffer();
      const Type type = entry->format == encoding_of(Type::Byte).name ? Type::Byte : computed(parameter.type);
      restored.state.buffers.push_back({name, shape, type, {}});
      restored.buffers.push_back(&loader_.plan_buffer(
          *entry, parameter, type, old, {Category::OptimizerState, intern(name), shape, parameter.sequence},
          shard_of(restored.state)));
    }
  }

  AssignShard assign_;
  InputFile file_;
  Loader loader_;
  Json record_;
  RandomKey random_;
  RandomKey thread_seeds_;
  std::set<std::string> taken_;
  std::vector<Restored> restored_;
};

}  // namespace detail::io

namespace detail::inline engine {

template <OnDemand>
io::Strings load_checkpoint(const Fields& fields, const io::Path& path, ProcessGroup* group,
                            const AnyUpdatePolicy* policy) {
  if (group == nullptr) return io::CheckpointLoader(fields, path).execute();
  Partitioner partitioner(*group);
  const auto assign = [&](const ParameterImpl& parameter) {
    const ShardingStrategy strategy = strategy_under(*policy, parameter);
    return strategy.has_rule() ? partitioner.assign(parameter, strategy, true) : ShardSpec();
  };
  return io::CheckpointLoader(fields, path, assign).execute();
}

}  // namespace detail::inline engine
}  // namespace slimgrad
