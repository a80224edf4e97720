#pragma once

#include <filesystem>
#include <fstream>
#include <slimgrad/lm.hpp>
#include <string>

#include "support/folder.hpp"
#include "support/support.hpp"

namespace lm = slimgrad::lm;

inline std::filesystem::path lm_file(const std::string& name) {
  return std::filesystem::path(SLIMGRAD_TESTS_DIR) / "lm" / "files" / name;
}
inline nlohmann::json lm_json(const std::string& name) { return lm::detail::read_json(lm_file(name)); }

/// A temporary folder that may start as a copy of one in files/.
struct LmFolder : TemporaryFolder {
  LmFolder() = default;
  explicit LmFolder(const std::string& copied) { std::filesystem::copy(lm_file(copied), path); }

  std::filesystem::path write(const std::string& name,
                              const std::string& bytes) const {  // NOLINT(modernize-use-nodiscard)
    std::filesystem::create_directories((path / name).parent_path());
    std::ofstream(path / name, std::ios::binary) << bytes;
    return path / name;
  }

  /// Changes some keys of a JSON file, and removes those that are set to null.
  void patch(const std::string& name, const std::string& changes) const {
    nlohmann::json json = lm::detail::read_json(path / name);
    json.merge_patch(nlohmann::json::parse(changes));
    write(name, json.dump());
  }
};
