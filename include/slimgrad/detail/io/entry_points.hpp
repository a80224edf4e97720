#pragma once

// What <slimgrad/io.hpp> needs to know of this folder.

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "slimgrad/detail/exec/updater.hpp"
#include "slimgrad/detail/graph/fields.hpp"

namespace slimgrad {

namespace detail::io {

using Path = std::filesystem::path;
using Strings = std::map<std::string, std::string>;
using Patterns = std::vector<std::string>;
using Renames = std::vector<std::pair<std::string, std::string>>;

}  // namespace detail::io

namespace io {

/// Names are renamed first, and the patterns see the new ones.
struct LoadOptions {
  detail::io::Renames rename{};      ///< Pairs of text in the file's names and its replacement.
  detail::io::Patterns transpose{};  ///< Matrices that are stored as [inputs, outputs].
  detail::io::Patterns ignore{};     ///< Tensors of the file to skip.
  detail::io::Patterns leave{};      ///< Fields that stay as they are if the file has nothing for them.
};

struct LoadReport {
  std::vector<std::string> ignored;
  std::vector<std::string> left;
};

struct SaveOptions {
  detail::io::Renames rename{};      ///< Pairs of text in the model's names and its replacement.
  detail::io::Patterns transpose{};  ///< Matrices to store as [inputs, outputs], by their names in the model.
  detail::io::Patterns only{};       ///< The fields to store, if not all, by their names in the model.
};

}  // namespace io

namespace detail {

class ProcessGroup;

inline namespace engine {

template <OnDemand = OnDemand{}>
slimgrad::io::LoadReport load_weights(const Fields& fields, const io::Path& path,
                                      const slimgrad::io::LoadOptions& options);

template <OnDemand = OnDemand{}>
Edge read_tensor(const io::Path& path, const std::string& name, Type type, const DeviceInfo& device);

template <OnDemand = OnDemand{}>
void save_weights(const Fields& fields, const io::Path& path, const slimgrad::io::SaveOptions& options);

/// With a `group`, it reads only the shard of the state that `policy` gives this rank.
template <OnDemand = OnDemand{}>
io::Strings load_checkpoint(const Fields& fields, const io::Path& path, ProcessGroup* group = nullptr,
                            const AnyUpdatePolicy* policy = nullptr);

template <OnDemand = OnDemand{}>
void save_checkpoint(const Fields& fields, const io::Path& path, const io::Strings& strings);

}  // namespace engine
}  // namespace detail

}  // namespace slimgrad
