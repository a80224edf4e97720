#include "support/idx.hpp"

#include <fstream>

#include "support/folder.hpp"
#include "support/support.hpp"

namespace {

std::string idx(const std::vector<int>& lengths, const std::string& data) {
  std::string text{0, 0, 8, static_cast<char>(lengths.size())};
  for (const int length : lengths) {
    for (const int shift : {24, 16, 8, 0}) text += static_cast<char>(length >> shift);
  }
  return text + data;
}

struct DataFolder : TemporaryFolder {
  std::string images = idx({2, 28, 28}, std::string(784, 0) + std::string(784, '\xff'));

  DataFolder() {
    write("train-images-idx3-ubyte", images);
    write("train-labels-idx1-ubyte", idx({2}, "\x09\x03"));
  }

  void write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path / name, std::ios::binary) << bytes;
  }

  void write_gzipped(const std::string& name, const std::string& bytes) const {
    gzFile file = gzopen((path / name).c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
  }

  [[nodiscard]] examples::Images read() const { return examples::read_images(path, "train"); }
};

}  // namespace

TEST_CASE("IDX files load gzipped or not, under the names that archivers give them") {
  for (const char* name : {"train-images-idx3-ubyte", "train-images-idx3-ubyte.gz", "train-images.idx3-ubyte"}) {
    for (const bool gzipped : {false, true}) {
      const DataFolder folder;
      std::filesystem::remove(folder.path / "train-images-idx3-ubyte");
      gzipped ? folder.write_gzipped(name, folder.images) : folder.write(name, folder.images);
      const examples::Batch<float, sg::Cpu> batch(folder.read(), std::vector<Index>{1, 0});
      CHECK_CLOSE(sg::mean(batch.images, 1), 0, {1, 0});
      CHECK_CLOSE(batch.labels, 0, {3, 9});
    }
  }
}

TEST_CASE("a missing, cut-off or wrong IDX file is named") {
  const DataFolder folder;
  const std::string images = "train-images-idx3-ubyte";
  const auto refuse = [&](const std::string& name, const std::string& bytes, const std::string& why) {
    folder.write(name, bytes);
    CHECK_FAILS(FileError, name + ": " + why, folder.read());
  };
  CHECK_FAILS(FileError, "t10k-images-idx3-ubyte[.gz]: there is no such file",
              examples::read_images(folder.path, "t10k"));
  refuse("train-labels-idx1-ubyte", idx({1}, "\x01"), "there are 1 labels for 2 images");
  refuse("train-labels-idx1-ubyte", idx({2}, "\x01\x0a"), "it holds the label 10");
  refuse(images, "", "it is cut off inside its header");
  refuse(images, folder.images.substr(0, 1000), "it is cut off after 984 bytes");
  refuse(images, folder.images + "x", "it holds more");
  refuse(images, idx({-1, -1, -1}, "x"), "it is cut off after 1 bytes");
  refuse(images, "<html>Not found</html>", "it is not an IDX file");
  refuse(images, idx({2, 1, 1}, "xx"), "the images are 1 x 1");
  folder.write_gzipped(images, folder.images);
  std::filesystem::resize_file(folder.path / images, std::filesystem::file_size(folder.path / images) - 12);
  CHECK_FAILS(FileError, "it is cut off", folder.read());
}
