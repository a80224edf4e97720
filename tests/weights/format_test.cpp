// The expected values are those of llama.cpp's Python package; see io/generate_gguf.py.

#include "weights/support.hpp"

using sg::Format;

namespace {

const std::filesystem::path gguf_formats = io_files / "formats.gguf";

/// What a frozen matrix gives in products of every shape and direction, in an embedding, and in other ops.
template <class T>
Values uses_of(const ParameterOf<T>& w, Index rows) {
  using Value = TensorOf<T>;
  sg::seed(1);
  const Index outputs = w.shape()[0];
  const Index inputs = w.shape()[1];
  const ParameterOf<T> x(Value::randn({rows, inputs}));
  const ParameterOf<T> flipped(Value::randn({outputs, rows}));
  const Labels ids = Labels::from(std::vector<Index>{outputs - 1, 0, outputs - 1}, {3});
  const std::vector<Value> results{sg::linear(x, w),
                                   sg::matmul(sg::transpose(flipped, 0, 1), w),
                                   sg::linear(sg::slice(x, 1, 0, inputs - 7), sg::slice(w, 1, 5, inputs - 2)),
                                   sg::matmul(w, sg::transpose(x, 0, 1)),
                                   sg::embedding(w, ids),
                                   sg::slice(w, 0, 1, 2) * x};
  Value loss = Value::zeros({});
  for (const Value& result : results) loss += sg::mean(sg::sin(result));
  sg::backward(sg::keeping(loss, results));
  Values all = values_of(w);
  for (const Value& part : results) append_values(all, values_of(part));
  for (const auto* input : {&x, &flipped}) append_values(all, values_of(input->grad()));
  return all;
}

}  // namespace

TEST_CASE("every float16 survives a round trip, and the numbers between go to the nearest even one") {
  using sg::detail::Half;
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < 0x7C00; ++bits) {
    const float value = sg::detail::value_of(Half{bits});
    const float next = bits == 0x7BFF ? 65536 : sg::detail::value_of(Half{static_cast<std::uint16_t>(bits + 1)});
    wrong += Half::nearest(value).bits != bits || Half::nearest(-value).bits != (bits | 0x8000) ? 1 : 0;
    wrong += Half::nearest((value + next) / 2).bits != bits + bits % 2 ? 1 : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("every block format is decoded as ggml does, when it is read, kept in memory or left in its file") {
  for (const std::string name : {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"}) {
    INFO(name);
    const Parameter dense = frozen(sg::io::read<float, Device>(gguf_formats, name + ".values"));
    CHECK(values_of(sg::io::read<float, Device>(gguf_formats, name)) == values_of(dense));
    const Values expected = uses_of(dense, 3);
    for (const bool lazy : {false, true}) {
      const std::size_t before = live_bytes();
      const Parameter w = frozen(Tensor::zeros({2, 256}));
      load_one(w, gguf_formats, name, {.lazy = lazy});
      CHECK(live_bytes() - before == (lazy ? 0 : sg::detail::find_encoding(name)->bytes(512)));
      CHECK(uses_of(w, 3) == expected);
    }
  }
}

TEST_CASE("quantising gives ggml's bytes, in place, while loading, and before there is a value") {
  for (const Format format : {Format::Q8_0, Format::Q4_0, Format::F16, Format::BF16}) {
    const std::string name = std::string("source.") + sg::detail::info_of(format).name;
    INFO(name);
    const Parameter expected = frozen(Tensor::zeros({12, 32}));
    load_one(expected, gguf_formats, name, {.lazy = true});
    const Parameter in_place = frozen(sg::io::read<float, Device>(gguf_formats, "source"));
    CHECK(sg::quantize(in_place, format).converted.size() == 1);
    CHECK(stored_bytes(in_place) == stored_bytes(expected));
    for (const bool early : {false, true}) {
      const Parameter loaded = frozen(Tensor::zeros({12, 32}));
      if (early) sg::quantize(loaded, format);
      load_one(loaded, gguf_formats, "source", {.quantize = early ? std::nullopt : std::optional(format)});
      CHECK(stored_bytes(loaded) == stored_bytes(expected));
    }
  }
}

TEST_CASE("blocks of tiny numbers become zeros, and -8 to 7 become their own codes") {
  for (const Format format : {Format::Q8_0, Format::Q4_0}) {
    for (const float tiny : {0.0F, 1e-11F, 1e-38F, 1e-44F}) {
      const Parameter w = frozen(Tensor::full({1, 32}, tiny));
      sg::quantize(w, format);
      CHECK(values_of(w) == Values(32, 0));
    }
  }
  Values ramp;
  for (int i = 0; i < 32; ++i) ramp.push_back(i % 16 - 8);
  const Parameter w = frozen(Tensor::from(ramp, {1, 32}));
  sg::quantize(w, Format::Q4_0);
  CHECK(stored_bytes(w) == std::string("\x00\x3c\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff", 18));
}

TEST_CASE("quantize says what it left and why, and a quantised weight cannot be trained") {
  Named model{{"good", {2, 32}},    {"odd", {2, 33}},  {"vector", {32}},
              {"trained", {2, 32}}, {"huge", {1, 32}}, {"nan", {1, 32}}};
  model[4].assign(Tensor::ones({1, 32}) * 1e9);
  model[5].assign(Tensor::ones({1, 32}) * not_a_number);
  sg::set_trainable(model, false);
  model[3].set_trainable(true);
  const sg::QuantizeReport report = sg::quantize(model, Format::Q4_0);
  CHECK(report.converted == std::vector<std::string>{"good"});
  std::string left;
  for (const auto& [name, why] : report.left) left.append(name).append(" ").append(why).append("\n");
  CHECK(left ==
        "odd has rows of 33, which are not whole blocks of 32, so it stays float\nvector is not a matrix\ntrained is "
        "trainable\n"
        "huge has a value that is not finite, or too large for Q4_0\nnan has a value that is not finite, or too large "
        "for Q4_0\n");
  CHECK(values_of(model[4]) == Values(32, 1e9));
  CHECK(sg::quantize(model, Format::Q8_0).left[0].second == "is Q4_0 already");
  CHECK_FAILS(ValueError, "Q4_K can be read from a GGUF file but not made", sg::quantize(model, Format::Q4_K));

  model[0].set_trainable(true);
  CHECK_FAILS(ValueError,
              "'good' of shape [2, 32] is trainable, but is quantised to Q4_0. Freeze it and train an nn::Lora",
              sg::backward(sg::sum(model[0])));
  model[0].assign(Tensor(model[0]));
  sg::backward(sg::sum(model[0]));
  CHECK(values_of(model[0].grad()) == Values(64, 1));
}

TEST_CASE_TEMPLATE("a quantised weight gives the bits of its dequantised values, by every method of the product", T,
                   float, Bf16, double) {
  struct Size {
    Index outputs, inputs, rows;
  };
  const std::vector<Size> sizes =
      on_gpu || std::is_same_v<T, double>
          ? std::vector<Size>{{9, 64, 5}}
          : std::vector<Size>{{300, 832, 7}, {70, 1056, 1}, {3, 96, 9}, {20, 2112, 20}, {1100, 32, 3}};
  for (const auto [outputs, inputs, rows] : sizes) {
    for (const Format format : {Format::Q4_0, Format::F16}) {
      INFO(outputs, " x ", inputs, " with ", rows, " rows");
      const Threads threads(format == Format::Q4_0 ? 2 : 1);
      const ParameterOf<T> w = frozen(TensorOf<T>::randn({outputs, inputs}));
      sg::quantize(w, format);
      CHECK(uses_of(w, rows) == uses_of(frozen(TensorOf<T>(w)), rows));
    }
  }
}

TEST_CASE("on the CPU a product and an embedding make no dense copy, and merging gives dense weights") {
  const Slabs slabs(8);
  sg::nn::Lora<float, Device> layer(Linear<>(64, 40, {.bias = false}), {.rank = 2});
  layer.b.assign(Tensor::randn({40, 2}));
  sg::quantize(layer, Format::Q8_0);
  const Tensor x = Tensor::randn({3, 64});
  const Values expected = values_of(layer(x));
  CHECK(live_bytes(Category::Parameter) == 40 * 2 * 34 + 4 * 2 * (64 + 40));
  {
    const Profile profile;
    sg::backward(sg::sum(layer(x + sg::embedding(layer.weight, Labels::ones({3})))));
    CHECK(profile.peak_bytes(Category::Parameter) - live_bytes(Category::Parameter) == (on_gpu ? 40 * 64 * 4 : 0));
  }
  CHECK_FAILS(ValueError, "id 40 is out of range", values_of(sg::embedding(layer.weight, Labels::full({1}, 40))));
  layer.merge();
  CHECK(live_bytes(Category::Parameter) == 40 * 64 * 4);
  CHECK(difference(values_of(layer(x)), expected, 1e-5) == "");
}
