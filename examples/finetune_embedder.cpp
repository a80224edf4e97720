// Fine-tunes a BERT sentence embedder, such as sentence-transformers/all-MiniLM-L6-v2, on pairs of texts that belong
// together. The loss is contrastive: each anchor must pick its own positive out of the batch's.
// prepare_pairs.py fetches the model and turns the texts into tokens.

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <slimgrad/io.hpp>
#include <span>
#include <vector>

#include "support/command_line.hpp"
#include "support/model_folder.hpp"

namespace sg = slimgrad;

namespace {

using Tensor = sg::Tensor<>;
using Ids = sg::Tensor<std::int64_t>;
using Pair = std::array<std::vector<std::int64_t>, 2>;

/// BERT, with the field names of transformers.
struct Bert {
  struct Layer {
    sg::nn::Linear<> query, key, value, out, up, down;
    sg::nn::LayerNorm<> after_attention, after_mlp;

    Layer(sg::Index width, sg::Index hidden, double eps)
        : query(width, width),
          key(width, width),
          value(width, width),
          out(width, width),
          up(width, hidden),
          down(hidden, width),
          after_attention(width, {eps}),
          after_mlp(width, {eps}) {}

    void fields(auto&& visit) {
      visit("attention.self.query", query);
      visit("attention.self.key", key);
      visit("attention.self.value", value);
      visit("attention.output.dense", out);
      visit("attention.output.LayerNorm", after_attention);
      visit("intermediate.dense", up);
      visit("output.dense", down);
      visit("output.LayerNorm", after_mlp);
    }
  };

  sg::Index width, heads;
  sg::nn::Embedding<> words, positions, types;
  sg::nn::LayerNorm<> norm;
  std::vector<Layer> layers;
  sg::nn::Linear<> pooler;  // Not used, but part of the files.

  explicit Bert(const examples::ModelFolder& folder)
      : width(folder.setting<sg::Index>("hidden_size", 768)),
        heads(folder.setting<sg::Index>("num_attention_heads", 12)),
        words(folder.setting<sg::Index>("vocab_size", 30'522), width,
              {.padding_idx = folder.setting<sg::Index>("pad_token_id", 0)}),
        positions(folder.setting<sg::Index>("max_position_embeddings", 512), width),
        types(folder.setting<sg::Index>("type_vocab_size", 2), width),
        norm(width, {folder.setting("layer_norm_eps", 1e-12)}),
        pooler(width, width) {
    for (sg::Index i = 0; i < folder.setting<sg::Index>("num_hidden_layers", 12); ++i)
      layers.emplace_back(width, folder.setting<sg::Index>("intermediate_size", 3072), norm.options.eps);
  }

  /// ids, mask: [batch, time] -> the mean over each text's tokens, of length 1: [batch, width]
  Tensor operator()(const Ids& ids, const Ids& mask, double dropout) const {
    const sg::Index time = ids.shape()[1];
    const auto in_heads = [&](const Tensor& x) { return sg::reshape(x, {ids.shape()[0], time, heads, -1}); };
    Tensor x = sg::dropout(norm(words(ids) + positions(Ids::arange(time)) + types(Ids::zeros({1}))), dropout);
    for (const Layer& l : layers) {
      const Tensor mixed =
          sg::attention(in_heads(l.query(x)), in_heads(l.key(x)), in_heads(l.value(x)), mask, {.dropout = dropout});
      x = l.after_attention(x + sg::dropout(l.out(sg::reshape(mixed, x.shape())), dropout));
      x = l.after_mlp(x + sg::dropout(l.down(sg::gelu(l.up(x))), dropout));
    }
    return sg::normalize(sg::sum(x * sg::cast<float>(sg::unsqueeze(mask, -1)), 1));
  }

  void fields(auto&& visit) {
    visit("embeddings.word_embeddings", words);
    visit("embeddings.position_embeddings", positions);
    visit("embeddings.token_type_embeddings", types);
    visit("embeddings.LayerNorm", norm);
    visit("encoder.layer", layers);
    visit("pooler.dense", pooler);
  }
};

Tensor contrastive_loss(const Bert& model, std::span<const Pair> batch, double dropout) {
  const sg::Index count = std::ssize(batch);
  sg::Index time = 1;
  for (const Pair& pair : batch) time = std::max({time, std::ssize(pair[0]), std::ssize(pair[1])});
  std::vector<std::int64_t> ids(2 * count * time);
  std::vector<std::int64_t> mask(ids.size());
  for (sg::Index row = 0; row < 2 * count; ++row) {
    const std::vector<std::int64_t>& text = batch[row % count][row / count];
    std::ranges::copy(text, ids.begin() + row * time);
    std::fill_n(mask.begin() + row * time, text.size(), 1);
  }
  const Tensor embedded = model(Ids::from(ids, {2 * count, time}), Ids::from(mask, {2 * count, time}), dropout);
  const std::vector sides = sg::split(embedded, 0, {count, count});
  return sg::cross_entropy(20 * sg::linear(sides[0], sides[1]), Ids::arange(count));
}

std::vector<Pair> read_pairs(const std::string& path) try {
  return nlohmann::json::parse(std::ifstream(path)).get<std::vector<Pair>>();
} catch (const nlohmann::json::exception&) {
  throw std::invalid_argument("--tokens is '" + path + "' but must be a file that prepare_pairs.py has written");
}

void finetune(const examples::Options& options) {
  const examples::ModelFolder folder(options.text("--model"));
  folder.require<std::string>("model_type", "bert");
  folder.require<std::string>("hidden_act", "gelu");
  folder.require<std::string>("position_embedding_type", "absolute");
  const auto steps = options.number<sg::Index>("--steps", 0);
  const auto batch = options.number<std::size_t>("--batch", 2);
  const double rate = options.number("--lr", 0.0);
  const double dropout = options.number("--dropout", 0.0);
  std::vector<Pair> pairs = read_pairs(options.text("--tokens"));
  if (pairs.size() / 2 < batch)
    throw std::invalid_argument("there are " + std::to_string(pairs.size()) +
                                " pairs, but they must fill at least two batches");
  const examples::Path out = options.text("--out");
  std::filesystem::create_directories(out);
  if (std::filesystem::equivalent(out, folder.path))
    throw std::invalid_argument("--out must not be the folder of --model");

  const Bert model(folder);
  sg::io::load(model, folder.path, {.ignore = {"position_ids"}});

  // The last batch is held out.
  const std::span training = std::span(pairs).first(pairs.size() - batch);
  const auto held_out_loss = [&] { return contrastive_loss(model, std::span(pairs).last(batch), 0).item(); };
  std::printf("held-out loss before: %.4f\n", held_out_loss());
  std::mt19937 dice(0);  // NOLINT(cert-msc32-c, cert-msc51-cpp): runs repeat
  sg::AdamW adamw;
  for (sg::Index step = 0; step < steps; ++step) {
    const std::size_t first = step % (training.size() / batch) * batch;
    if (first == 0) std::ranges::shuffle(training, dice);
    adamw.lr = rate * sg::linear_schedule(step, steps, {.warmup = steps / 10});
    const Tensor loss = sg::backward(contrastive_loss(model, training.subspan(first, batch), dropout),
                                     sg::save::Recompute{}, sg::update::InBackward{adamw});
    if (step % 10 == 9) std::printf("step %ld  loss %.4f\n", static_cast<long>(step + 1), loss.item());
  }
  std::printf("held-out loss after: %.4f\n", held_out_loss());
  sg::io::save(model, out / "model.safetensors");
  folder.complete<float>(out);
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "Fine-tunes a BERT sentence embedder on pairs of texts.",
                       {{"--model", "", "the folder that prepare_pairs.py prints"},
                        {"--tokens", "", "the file that it writes"},
                        {"--out", "embedder", "the folder for the tuned model"},
                        {"--steps", "100", "of AdamW"},
                        {"--batch", "32", "pairs in a step"},
                        {"--lr", "2e-5", "the rate after the warm-up, from which it falls to 0"},
                        {"--dropout", "0.1", "the probability"}},
                       finetune);
}
