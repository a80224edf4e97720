#include "io/learner.hpp"
#include "weights/support.hpp"

namespace {

template <class N>
std::string bytes_of_number(N number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string gguf_text(const std::string& text) { return bytes_of_number<std::uint64_t>(text.size()) + text; }

std::string gguf_tensor(const std::string& name, const std::vector<std::uint64_t>& lengths, std::uint32_t type,
                        std::uint64_t offset) {
  std::string bytes = gguf_text(name) + bytes_of_number<std::uint32_t>(lengths.size());
  for (const std::uint64_t length : lengths) bytes += bytes_of_number(length);
  return bytes + bytes_of_number(type) + bytes_of_number(offset);
}

/// It has 256 bytes of data.
std::string gguf_file(std::uint64_t tensors, std::uint64_t keys, const std::string& rest, std::uint32_t version = 3) {
  std::string bytes = "GGUF" + bytes_of_number(version) + bytes_of_number(tensors) + bytes_of_number(keys) + rest;
  return bytes.append((32 - bytes.size() % 32) % 32 + 256, '\0');
}

}  // namespace

TEST_CASE("GGUF metadata of every type is read as the gguf package wrote it, and survives a round trip") {
  const sg::io::Metadata expected{{"general.architecture", "none"},
                                  {"general.alignment", 64U},
                                  {"uint8", std::uint8_t{200}},
                                  {"int8", std::int8_t{-100}},
                                  {"uint16", std::uint16_t{60'000}},
                                  {"int16", std::int16_t{-30'000}},
                                  {"uint32", 1U << 31},
                                  {"int32", -7},
                                  {"uint64", std::uint64_t{1} << 63},
                                  {"int64", -(std::int64_t{1} << 40)},
                                  {"float32", 0.5F},
                                  {"float64", 0.1},
                                  {"bool", true},
                                  {"string", "é"},
                                  {"strings", std::vector<std::string>{"a", "", "bc"}},
                                  {"floats", std::vector{1.5F, -2.0F}}};
  CHECK((sg::io::read_metadata(io_files / "formats.gguf") == expected));
  CHECK(values_of(sg::io::read<std::int64_t>(io_files / "formats.gguf", "I32")) == Values{1, -2, 3});

  const Scratch folder;
  sg::io::Metadata more = expected;
  more["flags"] = std::vector{true, false};
  Named model{{"a", {3}}, {"b", {2, 1, 5}}, {"scalar", {}}, {"empty", {0, 2}}};
  model[1].assign(Tensor::randn({2, 1, 5}));
  sg::io::save(model, folder.path / "model.gguf", {.metadata = more});
  CHECK((sg::io::read_metadata(folder.path / "model.gguf") == more));
  const Named other{{"a", {3}}, {"b", {2, 1, 5}}, {"scalar", {}}, {"empty", {0, 2}}};
  sg::io::load(other, folder.path / "model.gguf");
  CHECK(weights_of(other) == weights_of(model));

  sg::io::save(model, folder.path / "model.safetensors", {.metadata = {{"note", "hello"}}});
  CHECK(std::get<std::string>(sg::io::read_metadata(folder.path).at("note")) == "hello");
  CHECK_FAILS(ValueError, "must be a string, unless the path ends in .gguf",
              sg::io::save(model, folder.path / "x", {.metadata = more}));
}

TEST_CASE("a GGUF file is written byte for byte as the format says") {
  const Scratch folder;
  Named model{{"w", {2, 32}}};
  model[0].assign(Tensor::zeros({2, 32}));
  sg::io::save(model, folder.path / "w.gguf", {.metadata = {{"k", 5U}}});
  CHECK(bytes_of(folder.path / "w.gguf") ==
        gguf_file(1, 1, gguf_text("k") + bytes_of_number(4) + bytes_of_number(5) + gguf_tensor("w", {32, 2}, 0, 0)));
  CHECK_FAILS(ValueError, "the most in GGUF is 63",
              sg::io::save(model, folder.path / "w.gguf", {.rename = {{"w", std::string(64, 'w')}}}));
  CHECK_FAILS(ShapeError, "GGUF allows 4 axes", sg::io::save(Named{{"w", {1, 1, 1, 1, 1}}}, folder.path / "w.gguf"));
  CHECK_FAILS(ValueError, "power of 2",
              sg::io::save(model, folder.path / "w.gguf", {.metadata = {{"general.alignment", 3U}}}));
}

TEST_CASE("blocks are decoded for a trainable parameter, and can be transposed") {
  const auto path = io_files / "formats.gguf";
  const Tensor expected = sg::io::read<float, Device>(path, "Q5_K.values");
  const Parameter trained(Tensor::zeros({2, 256}));
  load_one(trained, path, "Q5_K", {.lazy = true});
  CHECK(impl_of(trained).is_plain());
  CHECK(values_of(trained) == values_of(expected));
  const Parameter flipped = frozen(Tensor::zeros({256, 2}));
  load_one(flipped, path, "Q5_K", {.transpose = {"*"}, .lazy = true});
  CHECK(values_of(flipped) == values_of(sg::transpose(expected, 0, 1)));
}

TEST_CASE("a damaged GGUF file is refused with the cause") {
  const Scratch folder;
  const std::string good = gguf_tensor("w", {4}, 0, 0);
  const std::string key = gguf_text("k");
  const std::string array = bytes_of_number(9);
  const std::pair<std::string, const char*> cases[] = {
      {"GGUF\3", "is cut off"},
      {gguf_file(1, 0, good, 1), "of version 1"},
      {gguf_file(1, 0, good, 3U << 24), "big-endian"},
      {gguf_file(std::uint64_t{1} << 60, 0, good), "goes on past the end"},
      {gguf_file(0, 1, bytes_of_number(~std::uint64_t{0})), "goes on past the end"},
      {gguf_file(0, 1, key + array + bytes_of_number(8) + bytes_of_number(std::uint64_t{1} << 61)),
       "goes on past the end"},
      {gguf_file(0, 1, key + array + array), "an array of arrays"},
      {gguf_file(0, 1, key + bytes_of_number(13)), "unknown type 13"},
      {gguf_file(0, 2, key + bytes_of_number(0) + "x" + key + bytes_of_number(0) + "y"), "the name 'k' twice"},
      {gguf_file(0, 1, gguf_text("general.alignment") + bytes_of_number(4) + bytes_of_number(0)), "power of 2"},
      {gguf_file(0, 1, gguf_text("split.count") + bytes_of_number(2) + bytes_of_number(std::uint16_t{3})),
       "one of 3 parts"},
      {gguf_file(2, 0, good + good), "the tensor 'w' twice"},
      {gguf_file(2, 0, good + gguf_tensor("v", {4}, 0, 0)), "overlap"},
      {gguf_file(1, 0, gguf_tensor("w", {1, 1, 1, 1, 1}, 0, 0)), "has 5 axes"},
      {gguf_file(1, 0, gguf_tensor("w", {1U << 31, 1U << 31, 4}, 0, 0)), "overflows"},
      {gguf_file(1, 0, gguf_tensor("w", {65}, 0, 0)), "the data has only 256 bytes"},
      {gguf_file(1, 0, gguf_tensor("w", {4}, 0, ~std::uint64_t{31})), "the data has only 256 bytes"},
      {gguf_file(1, 0, gguf_tensor("w", {4}, 0, 4)), "not a multiple of 32"},
      {gguf_file(1, 0, gguf_tensor("w", {576, 4}, 12, 0)), "rows of 576, which are not whole Q4_K blocks of 256"},
      {gguf_file(1, 0, gguf_tensor("w", {256}, 10, 0)), "as Q2_K, which cannot be read"},
      {gguf_file(1, 0, gguf_tensor("w", {4}, 999, 0)), "as type 999, which cannot be read"},
      {"tjgg and so on", "from before GGUF"}};
  for (const auto& [bytes, cause] : cases) CHECK_FAILS(FileError, cause, sg::io::read(folder.write(bytes), "w"));

  const auto huge = folder.write(gguf_file(0, 1, bytes_of_number(std::uint64_t{200'000'000})));
  std::filesystem::resize_file(huge, 300'000'000);
  CHECK_FAILS(FileError, "longer than the limit", sg::io::read_metadata(huge));
}

TEST_CASE("a GGUF file with random damage is read or refused, and no more") {
  const Scratch folder;
  sg::io::save(Learner<sg::Cpu>(), folder.path / "good.gguf",
               {.metadata = {{"words", std::vector<std::string>{"a", "b"}}}});
  const std::string good = bytes_of(folder.path / "good.gguf");
  std::mt19937 random(0);
  int accepted = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = good;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (trial % 10 == 0) bytes.resize(random() % bytes.size());
    accepted += try_every_reader(folder.write(bytes));
  }
  CHECK(accepted > 0);
}
