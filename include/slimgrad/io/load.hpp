#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include "slimgrad/io/loader.hpp"

namespace slimgrad::io {

/// Gives the model the weights and statistics in a safetensors file, an index of shards, or a folder that has either.
/// Names and shapes must match unless the options say otherwise. All is checked before the model changes.
template <Module M>
LoadReport load(const M& model, const std::filesystem::path& path, const LoadOptions& options = {}) {
  detail::io::Loader loader("load", path);
  loader.plan_weights(detail::all_fields(model), options);
  loader.carry_out();
  return std::move(loader.report);
}

/// One tensor of such a file, converted to T.
template <Element T = float, Device D = Cpu>
Tensor<T, D> read(const std::filesystem::path& path, const std::string& name) {
  const detail::io::Header header = detail::io::read_archive(path);
  const auto found = header.entries.find(name);
  if (found == header.entries.end()) {
    std::vector<std::string> names;
    names.reserve(header.entries.size());
    for (const auto& entry : header.entries) names.push_back(entry.first);
    detail::fail<FileError>("'", path.string(), "' has no tensor '", name, "'; it has ",
                            names.empty() ? "none" : detail::io::listed(names));
  }
  const detail::io::Origin origin = found->second.origin();
  const detail::Buffer buffer = detail::make_buffer<T, D>({Category::Input, "read", origin.shape});
  const detail::io::Pieces pieces(origin.shape.elements());
  pieces.for_each(origin, [&](Index first, Index count) {
    detail::Backend<D>::upload(pieces.read(origin, first, count, detail::type_of<T>), buffer.as<T>() + first,
                               count * sizeof(T));
  });
  return detail::Access::make<Tensor<T, D>>(detail::make_edge<detail::Leaf>(detail::type_of<T>, origin.shape, buffer));
}

}  // namespace slimgrad::io
