// For check_llama_cpp.py: gguf_copy MODEL OUT FORMAT [IN] writes a Llama's weights, or those of IN, under llama.cpp's
// names. It leaves the rows of queries and keys in transformers' order.

#include <cstdint>
#include <iostream>
#include <slimgrad/io.hpp>
#include <string>

#include "support/llama_config.hpp"

namespace sg = slimgrad;

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("usage: gguf_copy MODEL OUT FORMAT [IN]");
  const examples::LlamaConfig config = examples::read_llama_config(examples::ModelFolder(argv[1]));
  const examples::Llama<> model(config);
  sg::set_trainable(model, false);
  sg::io::SaveOptions saving{.rename = {{"model.embed_tokens", "token_embd"},
                                        {"model.layers", "blk"},
                                        {"model.norm", "output_norm"},
                                        {"lm_head", "output"},
                                        {"input_layernorm", "attn_norm"},
                                        {"post_attention_layernorm", "ffn_norm"},
                                        {"self_attn.q_proj", "attn_q"},
                                        {"self_attn.k_proj", "attn_k"},
                                        {"self_attn.v_proj", "attn_v"},
                                        {"self_attn.o_proj", "attn_output"},
                                        {"mlp.gate_proj", "ffn_gate"},
                                        {"mlp.up_proj", "ffn_up"},
                                        {"mlp.down_proj", "ffn_down"}}};
  const auto count = [](sg::Index number) { return static_cast<std::uint32_t>(number); };
  saving.metadata = {{"general.architecture", "llama"},
                     {"tokenizer.ggml.model", "no_vocab"},
                     {"llama.vocab_size", count(config.vocabulary)},
                     {"llama.context_length", count(config.positions)},
                     {"llama.embedding_length", count(config.width)},
                     {"llama.feed_forward_length", count(config.hidden)},
                     {"llama.block_count", count(config.layers)},
                     {"llama.attention.head_count", count(config.heads)},
                     {"llama.attention.head_count_kv", count(config.key_heads)},
                     {"llama.attention.layer_norm_rms_epsilon", static_cast<float>(config.eps)}};

  const std::string format = argv[3];
  sg::io::LoadOptions loading;
  if (format != "F32") loading.quantize = format == "Q8_0" ? sg::Format::Q8_0 : sg::Format::Q4_0;
  if (argc > 4) {
    for (const auto& [ours, theirs] : saving.rename) loading.rename.emplace_back(theirs + ".", ours + ".");
  }
  sg::io::load(model, argv[argc > 4 ? 4 : 1], loading);
  for (const sg::ParameterHandle& parameter : sg::parameters(model)) {
    if (argc > 4) parameter.assign(parameter.as<>());
  }
  sg::io::save(model, argv[2], saving);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
