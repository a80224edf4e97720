#pragma once

// What <slimgrad/io.hpp> needs to know of this folder.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "slimgrad/detail/core/formats.hpp"
#include "slimgrad/detail/exec/updater.hpp"
#include "slimgrad/detail/graph/fields.hpp"

namespace slimgrad {

namespace detail::io {

using Path = std::filesystem::path;
using Strings = std::map<std::string, std::string>;
using Patterns = std::vector<std::string>;
using Renames = std::vector<std::pair<std::string, std::string>>;

template <std::copyable... Scalars>
using ScalarOrArray = std::variant<Scalars..., std::vector<Scalars>...>;

}  // namespace detail::io

namespace io {

/// A value of a file's metadata: one of GGUF's types, or a std::vector of one. safetensors has only strings.
using MetadataValue =
    detail::io::ScalarOrArray<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t, std::int32_t,
                              float, bool, std::string, std::uint64_t, std::int64_t, double>;
/// The keys and values in the header of a GGUF file.
using Metadata = std::map<std::string, MetadataValue>;

/// Names are renamed first, and the patterns see the new ones.
struct LoadOptions {
  detail::io::Renames rename{};                   ///< Pairs of text in the file's names and its replacement.
  detail::io::Patterns transpose{};               ///< Matrices that are stored as [inputs, outputs].
  detail::io::Patterns ignore{};                  ///< Tensors of the file to skip.
  detail::io::Patterns leave{};                   ///< Fields that stay as they are if the file has nothing for them.
  std::optional<Format> quantize = std::nullopt;  ///< The format for frozen matrices, as with sg::quantize.
  bool lazy = false;  ///< Frozen weights stay in the file, and are read whenever a pass needs them.
  /// Lists that the file numbers and the model holds whole. With "experts", `experts.0.weight`, `experts.1.weight` and
  /// so on are stacked along the first axis of `experts.weight`.
  std::vector<std::string> stack{};
};

/// What a load did not match, by name.
struct LoadReport {
  std::vector<std::string> ignored;
  std::vector<std::string> left;
  /// The fields that `quantize` or `lazy` could not be applied to, each with the reason.
  std::vector<std::pair<std::string, std::string>> exempt{};

  /// `auto [ignored, left] = load(...)` gives the first two.
  template <std::size_t I>
  [[nodiscard]] const std::vector<std::string>& get() const {
    return I == 0 ? ignored : left;
  }

  template <std::size_t I>
  [[nodiscard]] std::vector<std::string>& get() {
    return I == 0 ? ignored : left;
  }
};

struct SaveOptions {
  detail::io::Renames rename{};      ///< Pairs of text in the model's names and its replacement.
  detail::io::Patterns transpose{};  ///< Matrices to store as [inputs, outputs], by their names in the model.
  detail::io::Patterns only{};       ///< The fields to store, if not all, by their names in the model.
  Metadata metadata{};
  std::vector<std::string> stack{};  ///< Lists whose fields are stored as one numbered tensor for each first index.
};

struct CheckpointOptions {
  /// Frozen weights are stored too, so that the files that they came from are not needed.
  bool self_contained = false;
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
slimgrad::io::Metadata read_metadata(const io::Path& path);

template <OnDemand = OnDemand{}>
std::map<std::string, Shape> read_shapes(const io::Path& path);

template <OnDemand = OnDemand{}>
void save_weights(const Fields& fields, const io::Path& path, const slimgrad::io::SaveOptions& options);

/// With a `group`, it reads only the shard of the state that `policy` gives this rank.
template <OnDemand = OnDemand{}>
io::Strings load_checkpoint(const Fields& fields, const io::Path& path, ProcessGroup* group = nullptr,
                            const AnyUpdatePolicy* policy = nullptr);

template <OnDemand = OnDemand{}>
void save_checkpoint(const Fields& fields, const io::Path& path, const io::Strings& strings,
                     const slimgrad::io::CheckpointOptions& options);

}  // namespace engine
}  // namespace detail

}  // namespace slimgrad

template <>
struct std::tuple_size<slimgrad::io::LoadReport> : std::integral_constant<std::size_t, 2> {};

template <std::size_t I>
struct std::tuple_element<I, slimgrad::io::LoadReport> {
  using type = std::vector<std::string>;  // NOLINT(readability-identifier-naming): the name is the standard's
};
