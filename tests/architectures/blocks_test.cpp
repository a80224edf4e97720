// Tiny T5, Whisper and U-Net models, written as a user would, against the files of generate.py.
#include "io/support.hpp"

namespace {

constexpr sg::nn::LinearOptions unbiased{.bias = false};

Tensor in_two_heads(const Tensor& x) { return sg::reshape(x, {x.shape()[0], x.shape()[1], 2, -1}); }
Tensor heads_joined(const Tensor& x) { return sg::reshape(x, {x.shape()[0], x.shape()[1], -1}); }

struct T5Stack {
  struct Attention {
    RmsNorm<> norm{4, {.eps = 1e-6}};
    Linear<> q{4, 6, unbiased}, k{4, 6, unbiased}, v{4, 6, unbiased}, o{6, 4, unbiased};

    void visit_as(auto&& visit, const std::string& layer, const std::string& kind) {
      visit(layer + "layer_norm", norm);
      for (const auto& [name, linear] : {std::pair{"q", &q}, {"k", &k}, {"v", &v}, {"o", &o}})
        visit(layer + kind + name, *linear);
    }
  };

  bool is_decoder;
  Attention self{}, cross{};
  Embedding<> buckets{8, 2};
  RmsNorm<> before_mlp{4, {.eps = 1e-6}}, last{4, {.eps = 1e-6}};
  Linear<> gate{4, 5, unbiased}, up{4, 5, unbiased}, down{5, 4, unbiased};

  /// [heads, queries, keys]
  [[nodiscard]] Tensor position_bias(Index time) const {
    const Tensor ahead =
        Tensor::arange(static_cast<double>(time)) - sg::unsqueeze(Tensor::arange(static_cast<double>(time)), 1);
    const double count = is_decoder ? 8 : 4;
    const Tensor distance = is_decoder ? Tensor(sg::maximum(-ahead, 0)) : Tensor(sg::abs(ahead));
    const Tensor far = sg::minimum(count / 2 * (1 + sg::log(distance * 2 / count) / std::log(20 / count)), count - 1);
    const Tensor bucket = sg::where(distance < count / 2, distance, far) + (ahead > 0) * (8 - count);
    return sg::permute(buckets(sg::cast<std::int64_t>(bucket)), {2, 0, 1});
  }

  Tensor operator()(Tensor x, const Labels& counts, const Tensor& encoded = {}) const {
    const Tensor normed = self.norm(x);
    x += self.o(heads_joined(sg::attention(
        in_two_heads(self.q(normed)), in_two_heads(self.k(normed)), in_two_heads(self.v(normed)),
        {.segments = is_decoder ? std::nullopt : std::optional(counts), .bias = position_bias(x.shape()[1])},
        {.causal = is_decoder, .scale = 1})));
    if (is_decoder)
      x += cross.o(heads_joined(sg::attention(in_two_heads(cross.q(cross.norm(x))), in_two_heads(cross.k(encoded)),
                                              in_two_heads(cross.v(encoded)), counts, {.scale = 1})));
    const Tensor y = before_mlp(x);
    return last(x + down(sg::gelu_tanh(gate(y)) * up(y)));
  }

  void fields(auto&& visit) {
    self.visit_as(visit, "block.0.layer.0.", "SelfAttention.");
    visit("block.0.layer.0.SelfAttention.relative_attention_bias", buckets);
    if (is_decoder) cross.visit_as(visit, "block.0.layer.1.", "EncDecAttention.");
    const std::string mlp = is_decoder ? "block.0.layer.2." : "block.0.layer.1.";
    visit(mlp + "layer_norm", before_mlp);
    visit(mlp + "DenseReluDense.wi_0", gate);
    visit(mlp + "DenseReluDense.wi_1", up);
    visit(mlp + "DenseReluDense.wo", down);
    visit("final_layer_norm", last);
  }
};

struct T5 {
  Embedding<> shared{7, 4};
  T5Stack encoder{false}, decoder{true};

  Tensor operator()(const Labels& source, const Labels& target) const {
    return decoder(shared(target), source != 0, encoder(shared(source), source != 0));
  }

  void fields(auto&& visit) {
    visit("shared", shared);
    visit("encoder", encoder);
    visit("decoder", decoder);
  }
};

struct WhisperEncoder {
  sg::nn::Conv1d<float, Device> conv1{3, 4, 3, {.padding = 1}}, conv2{4, 4, 3, {.stride = 2, .padding = 1}};
  Embedding<> positions{4, 4};
  LayerNorm<> before_attention{4}, before_mlp{4}, last{4};
  Linear<> q{4, 4}, k{4, 4, unbiased}, v{4, 4}, out{4, 4}, fc1{4, 5}, fc2{5, 4};

  /// [batch, mel bins, frames] -> [batch, frames / 2, width]
  Tensor operator()(const Tensor& spectrum) const {
    Tensor x = sg::gelu(conv2(sg::gelu(conv1(sg::transpose(spectrum, 1, 2))))) + positions(Labels::arange(4));
    const Tensor normed = before_attention(x);
    x += out(heads_joined(sg::attention(in_two_heads(q(normed)), in_two_heads(k(normed)), in_two_heads(v(normed)))));
    return last(x + fc2(sg::gelu(fc1(before_mlp(x)))));
  }

  void fields(auto&& visit) {
    visit("conv1", conv1);
    visit("conv2", conv2);
    visit("embed_positions", positions);
    visit("layers.0.self_attn_layer_norm", before_attention);
    visit("layers.0.self_attn.q_proj", q);
    visit("layers.0.self_attn.k_proj", k);
    visit("layers.0.self_attn.v_proj", v);
    visit("layers.0.self_attn.out_proj", out);
    visit("layers.0.final_layer_norm", before_mlp);
    visit("layers.0.fc1", fc1);
    visit("layers.0.fc2", fc2);
    visit("layer_norm", last);
  }
};

struct UNet {
  sg::nn::Conv2d<float, Device> down{2, 4, 3, {.padding = 1}}, middle{4, 4, 3, {.padding = 1}}, out{10, 1, 1};
  sg::nn::GroupNorm<float, Device> norm{2, 4};
  sg::nn::ConvTranspose2d<float, Device> up{4, 2, 2, {.stride = 2}};

  /// Channels are first in `x` and in the result, as in PyTorch.
  Tensor operator()(const Tensor& x) const {
    const Tensor skip = sg::swish(norm(down(sg::permute(x, {0, 2, 3, 1}))));
    const Tensor low = sg::relu(middle(sg::max_pool2d(skip, 2, {.ceil_mode = true})));
    const Tensor resized = sg::interpolate(low, {skip.shape()[1], skip.shape()[2]}, {sg::Interpolation::Bilinear});
    return sg::permute(out(sg::concat({skip, resized, sg::pad(up(low), 1, 0, -1)}, -1)), {0, 3, 1, 2});
  }

  void fields(auto&& visit) {
    visit("down", down);
    visit("norm", norm);
    visit("middle", middle);
    visit("up", up);
    visit("out", out);
  }
};

template <class Model>
struct Recorded {
  Parameter output;
  Model weights{}, gradients{};

  void fields(auto&& visit) {
    visit("output", output);
    visit("weights", weights);
    visit("gradients", gradients);
  }
};

template <class Model, class... Arguments>
void check_model(const std::string& name, const Shape& output, const Arguments&... arguments) {
  Recorded<Model> recorded{Tensor::zeros(output)};
  sg::io::load(recorded, SLIMGRAD_TESTS_DIR + ("/architectures/" + name + ".safetensors"));
  const Tensor y = recorded.weights(arguments...);
  sg::backward(sg::keeping(sg::sum(y * y), y), sg::save::Recompute{});
  CHECK(relative_error(values_of(y), values_of(recorded.output)) < 1e-5);
  Values gradients;
  for (const sg::ParameterHandle& each : sg::parameters(recorded.weights))
    append_values(gradients, values_of(each.as<float, Device>().grad()));
  CHECK(difference(gradients, weights_of(recorded.gradients), 2e-4) == "");
}

Tensor wave_of(const Shape& shape) {
  return sg::reshape(sg::sin(Tensor::arange(static_cast<double>(shape.elements())) * 0.7), shape);
}

}  // namespace

TEST_CASE("T5, Whisper's encoder and a U-Net have PyTorch's outputs and gradients") {
  check_model<T5>("t5", {2, 6, 4}, Labels::from({3, 1, 4, 1, 5, 2, 6, 2, 6, 5, 3, 0, 0, 0}, {2, 7}),
                  Labels::from({0, 2, 1, 6, 1, 5, 0, 4, 4, 3, 2, 1}, {2, 6}));
  check_model<WhisperEncoder>("whisper", {2, 4, 4}, wave_of({2, 3, 8}));
  check_model<UNet>("unet", {2, 1, 5, 4}, wave_of({2, 2, 5, 4}));
}
