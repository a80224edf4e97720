#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <slimgrad/slimgrad.hpp>
#include <span>
#include <string>
#include <vector>
#include <zlib.h>

// Reads the IDX files in which MNIST and Fashion-MNIST are published.

namespace examples {

struct IdxFile {
  std::vector<slimgrad::Index> lengths;
  std::vector<std::uint8_t> bytes;
};

/// Gzipped or not, whatever the name says. Throws FileError unless the file is whole and has `rank` axes of bytes.
inline IdxFile read_idx(const std::filesystem::path& path, int rank) {
  const auto error = [&](const std::string& why) { return slimgrad::FileError(path.string() + ": " + why); };
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw error("it cannot be opened");
  const auto read = [&](std::uint8_t* to, std::size_t count) {
    const int got = gzread(file.get(), to, static_cast<unsigned>(count));
    int status = Z_OK;
    gzerror(file.get(), &status);
    if (status == Z_BUF_ERROR) throw error("it is cut off in the middle of its compressed data; fetch it again");
    if (got < 0)
      throw error(status == Z_ERRNO ? "it cannot be read" : "its compressed data is damaged; fetch it again");
    return static_cast<std::size_t>(got);
  };
  const auto read_word = [&] {
    std::uint8_t word[4];
    if (read(word, 4) < 4) throw error("it is cut off inside its header; fetch it again");
    return slimgrad::Index{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3];
  };

  if (read_word() != 0x800 + rank)
    throw error("it is not an IDX file of bytes with " + std::to_string(rank) + (rank == 1 ? " axis" : " axes"));
  IdxFile result;
  double promised = 1;
  for (int axis = 0; axis < rank; ++axis) promised *= static_cast<double>(result.lengths.emplace_back(read_word()));
  // Growing with what arrives keeps a false header from claiming memory.
  std::vector<std::uint8_t> chunk(1 << 20);
  while (const std::size_t got = read(chunk.data(), chunk.size())) {
    result.bytes.insert(result.bytes.end(), chunk.data(), chunk.data() + got);
    if (static_cast<double>(result.bytes.size()) > promised) throw error("it holds more than its header says");
  }
  if (static_cast<double>(result.bytes.size()) < promised) {
    throw error("it is cut off after " + std::to_string(result.bytes.size()) +
                " bytes of data, fewer than its header says; fetch it again");
  }
  return result;
}

/// 28 x 28 images in 10 classes.
struct Images {
  static constexpr slimgrad::Index pixels = slimgrad::Index{28} * 28;
  static constexpr int classes = 10;

  std::vector<std::uint8_t> values;
  std::vector<std::uint8_t> labels;

  [[nodiscard]] slimgrad::Index count() const { return std::ssize(labels); }
};

/// Some archivers turn the last dash of the name into a dot, or unpack into a folder of the file's name.
inline std::filesystem::path find_idx(const std::filesystem::path& folder, const std::string& stem,
                                      const std::string& kind) {
  const std::string usual = stem + "-" + kind;
  const std::string dotted = stem + "." + kind;
  for (const std::filesystem::path& path :
       {folder / usual, folder / (usual + ".gz"), folder / dotted, folder / (dotted + ".gz"), folder / usual / usual,
        folder / usual / dotted}) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored)) return path;
  }
  throw slimgrad::FileError((folder / usual).string() +
                            "[.gz]: there is no such file. Install Debian's dataset-fashion-mnist, " +
                            "or give --data a folder with the four Fashion-MNIST files");
}

/// `part` is "train" or "t10k".
inline Images read_images(const std::filesystem::path& folder, const std::string& part) {
  const std::filesystem::path image_path = find_idx(folder, part + "-images", "idx3-ubyte");
  const std::filesystem::path label_path = find_idx(folder, part + "-labels", "idx1-ubyte");
  IdxFile images = read_idx(image_path, 3);
  IdxFile labels = read_idx(label_path, 1);
  if (images.lengths[1] != 28 || images.lengths[2] != 28) {
    throw slimgrad::FileError(image_path.string() + ": the images are " + std::to_string(images.lengths[1]) + " x " +
                              std::to_string(images.lengths[2]) + " but must be 28 x 28");
  }
  if (images.lengths[0] != labels.lengths[0] || labels.bytes.empty()) {
    throw slimgrad::FileError(label_path.string() + ": there are " + std::to_string(labels.lengths[0]) +
                              " labels for " + std::to_string(images.lengths[0]) +
                              " images; the counts must be equal and above 0");
  }
  if (const int largest = *std::max_element(labels.bytes.begin(), labels.bytes.end()); largest >= Images::classes) {
    throw slimgrad::FileError(label_path.string() + ": it holds the label " + std::to_string(largest) +
                              " but labels go from 0 to 9");
  }
  return {std::move(images.bytes), std::move(labels.bytes)};
}

template <slimgrad::Real T, slimgrad::Device D>
struct Batch {
  slimgrad::Tensor<T, D> images;  ///< [count, 784], from 0 to 1.
  slimgrad::Tensor<std::int64_t, D> labels;

  Batch(const Images& data, std::span<const slimgrad::Index> chosen) {
    std::vector<T> values(chosen.size() * Images::pixels);
    std::vector<std::int64_t> classes;
    T* next = values.data();
    for (const slimgrad::Index image : chosen) {
      const std::uint8_t* first = data.values.data() + image * Images::pixels;
      next = std::transform(first, first + Images::pixels, next,
                            [](std::uint8_t value) { return static_cast<T>(value) / 255; });
      classes.push_back(data.labels[image]);
    }
    images = slimgrad::Tensor<T, D>::from(values, {chosen.size(), Images::pixels});
    labels = slimgrad::Tensor<std::int64_t, D>::from(classes, {chosen.size()});
  }
};

}  // namespace examples
