#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "slimgrad/detail/io/loader.hpp"

namespace slimgrad::detail::inline engine {

template <OnDemand>
slimgrad::io::LoadReport load_weights(const Fields& fields, const io::Path& path,
                                      const slimgrad::io::LoadOptions& options) {
  io::Loader loader("load", path);
  loader.plan_weights(fields, options);
  loader.execute();
  return std::move(loader.report);
}

template <OnDemand>
slimgrad::io::Metadata read_metadata(const io::Path& path) {
  slimgrad::io::Metadata all;
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    const auto file = std::make_shared<const io::InputFile>(path);
    if (file->size() >= 4 && file->text(0, 4) == "GGUF") {
      io::GgufReader(file).read(&all);
      return all;
    }
  }
  for (const auto& [key, text] : io::read_archive(path).metadata) all.emplace(key, text);
  return all;
}

template <OnDemand>
std::map<std::string, Shape> read_shapes(const io::Path& path) {
  std::map<std::string, Shape> shapes;
  io::BaseFiles bases;
  for (const auto& [name, entry] : io::read_archive(path).entries) {
    shapes.emplace(name, entry.base ? bases.source_of(entry).seen_shape() : entry.shape());
  }
  return shapes;
}

template <OnDemand>
Edge read_tensor(const io::Path& path, const std::string& name, Type type, const DeviceInfo& device) {
  const io::Header header = io::read_archive(path);
  const auto found = header.entries.find(name);
  if (found == header.entries.end()) {
    std::vector<std::string> names;
    names.reserve(header.entries.size());
    for (const auto& entry : header.entries) names.push_back(entry.first);
    fail<FileError>("'", path.string(), "' has no tensor '", name, "'; it has ",
                    names.empty() ? "none" : io::listed(names));
  }
  io::BaseFiles bases;
  const CopySource source = bases.source_of(found->second);
  const Shape shape = source.seen_shape();
  const Buffer buffer(device.allocator(), bytes_of(type, source.shape.elements()), {Category::Input, "read", shape});
  write_all(io::staging_for(shape.elements()), source, type, std::nullopt, device, buffer);
  return make_edge<Leaf>(type, shape, buffer);
}

}  // namespace slimgrad::detail::inline engine
