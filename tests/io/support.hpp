#pragma once

#include <fstream>
#include <slimgrad/io.hpp>

#include "support/folder.hpp"
#include "support/support.hpp"

inline const std::filesystem::path io_files = SLIMGRAD_TESTS_DIR "/io/files";

inline std::string bytes_of(const std::filesystem::path& path) {
  return printed(std::ifstream(path, std::ios::binary).rdbuf());
}

/// The bytes of a file with this header, unpadded, and these floats.
inline std::string file_of(const std::string& header, const std::vector<float>& data = {}) {
  const std::uint64_t length = header.size();
  std::string bytes(reinterpret_cast<const char*>(&length), 8);
  return bytes.append(header).append(reinterpret_cast<const char*>(data.data()), sizeof(float) * data.size());
}

struct Stored {
  std::string name;
  Shape shape;
  std::vector<float> values;
};

inline std::string file_of(const std::vector<Stored>& tensors) {
  std::ostringstream header;
  std::vector<float> data;
  for (const Stored& tensor : tensors) {
    header << (header.tellp() == 0 ? "{\"" : ",\"") << tensor.name << R"(":{"dtype":"F32","shape":)" << tensor.shape
           << R"(,"data_offsets":[)" << 4 * data.size() << ',' << 4 * (data.size() + tensor.values.size()) << "]}";
    data.insert(data.end(), tensor.values.begin(), tensor.values.end());
  }
  return file_of(header.str() + "}", data);
}

struct Scratch : TemporaryFolder {
  std::filesystem::path write(const std::string& bytes, const std::string& name = "model.safetensors") const {
    std::ofstream(path / name, std::ios::binary) << bytes;
    return path / name;
  }
};

/// Parameters under any names.
struct Named {
  std::vector<std::pair<std::string, Parameter>> all;

  Named(std::initializer_list<std::pair<std::string, Shape>> shapes) {
    for (const auto& [name, shape] : shapes) all.emplace_back(name, Tensor::full(shape, -1));
  }

  Parameter& operator[](int i) { return all[i].second; }

  void fields(auto&& visit) {
    for (auto& [name, parameter] : all) visit(name, parameter);
  }
};
