#include "io/support.hpp"

using Files = std::vector<Stored>;

TEST_CASE("every element type is read as Hugging Face's library writes it") {
  const auto read = [](const char* name) {
    return sg::io::read<double, Device>(io_files / "formats.safetensors", name);
  };
  for (const char* name : {"F16", "BF16", "F32", "F64"})
    CHECK_CLOSE(read(name), 0, {1, -2.5, 0x1p-24, 49'152, -inf, not_a_number});
  for (const char* name : {"I8", "I16", "I32", "I64"}) CHECK_CLOSE(read(name), 0, {0, -100, 127});
  for (const char* name : {"U8", "U16", "U32", "U64"}) CHECK_CLOSE(read(name), 0, {0, 200, 127});
  CHECK(sg::io::read<std::int64_t>(io_files / "formats.safetensors", "BOOL").to_vector() ==
        std::vector<std::int64_t>{1, 0});
  CHECK_FAILS(FileError, "'F8' as F8_E4M3, which cannot be read", read("F8"));
  CHECK_FAILS(FileError, "has no tensor 'x'; it has 'BF16', ", read("x"));

  Named model{{"scalar", {}}, {"empty", {0}}, {"no_columns", {2, 0}}, {"F16", {6}}};
  const sg::io::LoadOptions options{.ignore = {"[BIU]*", "F8", "F32", "F64"}};
  CHECK(sg::io::load(model, io_files / "formats.safetensors", options).ignored.size() == 13);
  const Scratch folder;
  sg::io::save(model, folder.path / "model.safetensors");
  Named again{{"scalar", {}}, {"empty", {0}}, {"no_columns", {2, 0}}, {"F16", {6}}};
  sg::io::load(again, folder.path);
  CHECK_CLOSE(again[0], 0, {7});
  CHECK(difference(weights_of(again), weights_of(model), 0) == "");
  CHECK_FAILS(ShapeError, "as I8[3] but the model holds it as float",
              sg::io::load(Named{{"I8", {3}}}, io_files / "formats.safetensors"));
}

TEST_CASE("a tie may be stored under either name or both, but must be there and agree") {
  const Scratch folder;
  Named model{{"table", {2}}, {"head", {2}}};
  model[1] = model[0].tied();
  const Stored table{"table", {2}, {1, 2}};
  const Stored head{"head", {2}, {1, 2}};
  for (const Files& files : {Files{table}, Files{head}, Files{table, head}}) {
    model[0].assign(Tensor::zeros({2}));
    sg::io::load(model, folder.write(file_of(files)));
    CHECK(weights_of(model) == Values{1, 2, 1, 2});
  }
  CHECK_FAILS(ValueError, "'table' and 'head' are tied in the model but differ",
              sg::io::load(model, folder.write(file_of({{"table", {2}, {3, 4}}, {"head", {2}, {3, 5}}}))));
  CHECK_FAILS(ShapeError, "lacks the model's 'table', 'head'", sg::io::load(model, folder.write(file_of("{}"))));
  CHECK(weights_of(model) == Values{1, 2, 1, 2});
}

TEST_CASE("prefixes, extra buffers and [in, out] weights load as declared, and nothing else does") {
  const Scratch folder;
  const sg::io::LoadOptions options{.rename = {{"transformer.", ""}},
                                    .transpose = {"c_attn.weight"},
                                    .ignore = {"attn.bias", "attn.masked_bias"},
                                    .leave = {"new.*"}};
  for (const std::string prefix : {"", "transformer."}) {
    Named model{{"h.0.attn.c_attn.weight", {2, 2}}, {"h.0.attn.c_attn.bias", {2}}, {"new.weight", {}}};
    const Tensor recipe = model[1] * 2;
    Files files{{prefix + "h.0.attn.c_attn.weight", {2, 2}, {1, 2, 3, 4}},
                {prefix + "h.0.attn.c_attn.bias", {2}, {10, 20}},
                {prefix + "h.0.attn.bias", {1}, {0}},
                {prefix + "h.0.attn.masked_bias", {}, {0}}};
    const sg::io::LoadReport report = sg::io::load(model, folder.write(file_of(files)), options);
    CHECK_CLOSE(sg::linear(Tensor::from({1, 0}, {2}), model[0], model[1]), 0, {11, 22});
    CHECK(report.ignored == std::vector{prefix + "h.0.attn.bias", prefix + "h.0.attn.masked_bias"});
    CHECK(report.left == std::vector<std::string>{"new.weight"});
    CHECK_THROWS_AS((void)recipe.to_vector(), sg::StaleError);
    CHECK_FAILS(ValueError, "'wieght' of transpose matches none",
                sg::io::load(model, folder.path, {.transpose = {"wieght"}}));

    const Values before = weights_of(model);
    files[0].values[0] = 9;
    files.push_back({"other", {}, {0}});
    CHECK_FAILS(ShapeError, "has 'other' that the model lacks",
                sg::io::load(model, folder.write(file_of(files)), options));
    files = {files[0], {prefix + "h.0.attn.c_attn.bias", {1, 2}, {0, 0}}};
    CHECK_FAILS(ShapeError, "c_attn.bias' as F32[1, 2] but the model needs [2]",
                sg::io::load(model, folder.write(file_of(files)), options));
    CHECK(weights_of(model) == before);
  }
}

TEST_CASE("only the shard that the index names counts, and a missing one changes nothing") {
  const Scratch folder;
  folder.write(file_of({{"a", {}, {1}}}), "one.safetensors");
  folder.write(file_of({{"a", {}, {9}}, {"b", {}, {2}}}), "two.safetensors");
  folder.write(file_of({{"a", {}, {8}}}), "stray.safetensors");
  const auto index = [&](const std::string& second) {
    return folder.write(
        R"({"metadata": {"total_size": 8}, "weight_map": {"a": "one.safetensors", "b": ")" + second + "\"}}",
        "model.safetensors.index.json");
  };
  const Named model{{"a", {}}, {"b", {}}};
  CHECK_FAILS(FileError, "three.safetensors' cannot be opened", sg::io::load(model, index("three.safetensors")));
  CHECK_FAILS(FileError, "puts 'b' in 'stray.safetensors'", sg::io::load(model, index("stray.safetensors")));
  CHECK_FAILS(FileError, "a file beside it", sg::io::load(model, index("../two.safetensors")));
  CHECK(weights_of(model) == Values{-1, -1});
  index("two.safetensors");
  sg::io::load(model, folder.path);
  CHECK(weights_of(model) == Values{1, 2});
}

TEST_CASE("a damaged or foreign file is refused by name, with the model untouched") {
  const Scratch folder;
  const Named model{{"a", {2}}};
  const auto entry = [](const std::string& shape, const std::string& offsets, const std::string& name = "a") {
    return '"' + name + R"(":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const auto with = [](const std::string& entries) { return file_of("{" + entries + "}", {1, 2}); };
  const std::string good = with(entry("[2]", "[0,8]"));
  const std::pair<std::string, std::string> cases[] = {
      {"", "is cut off"},
      {good.substr(0, 20), "is cut off"},
      {good.substr(0, good.size() - 1), "is cut off"},
      {good + "x", "belong to no tensor"},
      {with(entry("[2]", "[0,8]") + "," + entry("[1]", "[4,8]", "b")), "'a' and 'b' overlap"},
      {with(entry("[2]", "[0,8]") + "," + entry("[2]", "[0,8]")), "the name 'a' twice"},
      {with(entry("[2]", "[8,0]")), "run backwards"},
      {with(entry("[2]", "[18446744073709551607,18446744073709551615]")), "has offsets up to"},
      {with(entry("[2]", "[-8,0]")), "whole numbers from 0 on"},
      {with(entry("[4611686018427387906,1]", "[0,8]")), "the shape of 'a' overflows"},
      {with(entry("[3]", "[0,8]")), "has 3 elements of F32 but offsets for 8 bytes"},
      {with(R"("__metadata__":{"n":1})"), "must map names to strings"},
      {with("\"\xFF\":1"), "not valid JSON"},
      {with("\"a\":" + std::string(100'000, '[')), "deeper than the limit of 8"},
      {std::string("\1\xE1\xF5\5\0\0\0\0{}", 10), "the limit is 100000000 bytes"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 548105171\n", "is a Git LFS pointer"},
      {"\x80\x02\x8A\x0Al\xFC\x9C"
       "F\xF9 j\xA8P\x19.",
       "is a pickle"},
      {"PK\3\4 and so on", "is a pickle"},
      {"<!DOCTYPE html>", "is a web page"}};
  for (const auto& [bytes, cause] : cases) {
    const std::filesystem::path path = folder.write(bytes);
    const std::string message = message_of<sg::FileError>([&] { sg::io::load(model, path); });
    CHECK_MESSAGE((message.find(cause) != std::string::npos && message.find(path) != std::string::npos), message);
  }
  CHECK(weights_of(model) == Values{-1, -1});
  // A header of 640 bytes starts the file as a pickle starts.
  sg::io::load(model, folder.write(with(entry("[2]", "[0,8]") + std::string(638 - entry("[2]", "[0,8]").size(), ' '))));
  CHECK(weights_of(model) == Values{1, 2});
}

TEST_CASE("large tensors stream through conversion and transposition in at most 32 MiB") {
  const Scratch folder;
  const std::filesystem::path path = folder.path / "model.safetensors";
  for (const Shape& shape : {Shape(3001, 1777), Shape(3, 600'001)}) {
    const Parameter from(Tensor::rand(shape));
    sg::io::save(from, path, {.transpose = {"*"}});
    CHECK(sg::max(sg::abs(sg::transpose(sg::io::read<float, Device>(path, ""), 0, 1) - from)).item() == 0);

    const ParameterOf<double> to(TensorOf<double>::zeros(shape));
    {
      const MemoryLimit limit(live_bytes() + to.size() * sizeof(double) - 1);
      CHECK_FAILS(OutOfMemory, "this load needs", sg::io::load(to, path, {.transpose = {"*"}}));
    }
    const sg::MemoryProfile<> host;
    sg::io::load(to, path, {.transpose = {"*"}});
    CHECK(host.peak_bytes() <= sg::live_bytes() + (32 << 20));
    CHECK(sg::max(sg::abs(sg::cast<float>(to) - from)).item() == 0);
  }
}
