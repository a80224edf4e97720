#pragma once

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
  const CopySource source = found->second.source();
  const Buffer buffer(device.allocator(), bytes_of(type, source.shape.elements()),
                      {Category::Input, "read", source.shape});
  io::upload(io::staging_for(source.shape.elements()), source, type, device, buffer);
  return make_edge<Leaf>(type, source.shape, buffer);
}

}  // namespace slimgrad::detail::inline engine
