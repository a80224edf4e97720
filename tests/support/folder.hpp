#pragma once

#include <filesystem>
#include <random>
#include <string>

/// A new, empty folder that is removed with all that it holds.
struct TemporaryFolder {
  std::filesystem::path path;

  TemporaryFolder() {
    do {
      const unsigned ten_digits = std::random_device()() | 1U << 31;  // Ranks send each other names of one length.
      path = std::filesystem::temp_directory_path() / ("slimgrad-test-" + std::to_string(ten_digits));
    } while (!std::filesystem::create_directory(path));
  }

  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
};
