// The entry point for libFuzzer; scripts/fuzz.sh builds and runs it.

#include <cstddef>
#include <cstdint>
#include <fstream>

#include "../support/folder.hpp"
#include "learner.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const TemporaryFolder folder;
  const std::string bytes(data, data + size);
  const std::filesystem::path path = folder.path / (bytes.starts_with("{\"") ? "index.json" : "file");
  std::ofstream(path) << bytes;
  try_every_reader(path);
  return 0;
}
