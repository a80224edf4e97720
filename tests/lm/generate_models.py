"""Writes files/models: a tiny random model of each family, with transformers' loss, gradients and greedy tokens.

It needs torch, transformers and peft.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

FOLDER = Path(__file__).parent / "files" / "models"
SEQUENCES = [[3, 17, 5, 1, 9, 12, 7, 19, 4, 11], [8, 2, 14, 6, 1, 10]]
PROMPTS = [[3, 17, 5, 13, 9], [8]]

SHAPE: dict[str, Any] = dict(
    vocab_size=20, hidden_size=8, intermediate_size=12, num_hidden_layers=2, num_attention_heads=2,
    num_key_value_heads=1, head_dim=8, max_position_embeddings=64, bos_token_id=None, eos_token_id=None, pad_token_id=None,
)
GPT2: dict[str, Any] = dict(vocab_size=20, n_embd=8, n_layer=2, n_head=2, n_positions=24, bos_token_id=None, eos_token_id=None)
EXPERTS: dict[str, Any] = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=4)
ONE_LAYER: dict[str, Any] = dict(num_hidden_layers=1)

CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", dict(attention_bias=True, mlp_bias=True, pad_token_id=1, hidden_act="swish")),
    "llama3": ("llama", dict(ONE_LAYER, tie_word_embeddings=True, rope_parameters=dict(
        rope_type="llama3", rope_theta=50.0, factor=4.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=32))),
    "linear": ("llama", dict(ONE_LAYER, rope_parameters=dict(rope_type="linear", factor=4.0, rope_theta=100.0))),
    "mistral": ("mistral", dict(ONE_LAYER, sliding_window=3)),
    "mixtral": ("mixtral", dict(ONE_LAYER, num_local_experts=3, intermediate_size=4)),
    "qwen2": ("qwen2", dict(use_sliding_window=True, sliding_window=4, max_window_layers=1, rope_parameters=dict(
        rope_type="yarn", rope_theta=30.0, factor=2.0, original_max_position_embeddings=32))),
    "qwen2_moe": ("qwen2_moe", dict(EXPERTS, shared_expert_intermediate_size=6, mlp_only_layers=[0])),
    "qwen3": ("qwen3", dict(ONE_LAYER, tie_word_embeddings=True)),
    "qwen3_moe": ("qwen3_moe", dict(EXPERTS, **ONE_LAYER, norm_topk_prob=True)),
    "gemma2": ("gemma2", dict(sliding_window=3, query_pre_attn_scalar=5, attn_logit_softcapping=1.5, final_logit_softcapping=3.0, pad_token_id=1)),
    "gemma3": ("gemma3_text", dict(sliding_window=3, query_pre_attn_scalar=8, layer_types=["sliding_attention", "full_attention"], rope_parameters=dict(
        full_attention=dict(rope_type="linear", factor=2.0, rope_theta=900.0), sliding_attention=dict(rope_type="default", rope_theta=20.0)))),
    "phi3": ("phi3", dict(ONE_LAYER, hidden_size=16, sliding_window=5, original_max_position_embeddings=32, rope_parameters=dict(
        rope_type="longrope", rope_theta=100.0, partial_rotary_factor=0.5, short_factor=[1.0, 1.5], long_factor=[2.0, 4.0]))),
    "gpt2": ("gpt2", {}),
    "gpt2_untied": ("gpt2", dict(activation_function="gelu", tie_word_embeddings=False, scale_attn_by_inverse_layer_idx=True, n_inner=12)),
}

ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "adapter": ("llama", dict(r=2, lora_alpha=5, use_rslora=True, target_modules=["q_proj", "k_proj", "down_proj", "lm_head", "embed_tokens"], rank_pattern={"k_proj": 3})),
    "adapter_gpt2": ("gpt2", dict(r=2, lora_alpha=3, target_modules=r".*\.1\.(attn|mlp)\.c_proj", alpha_pattern={"mlp.c_proj": 7}, fan_in_fan_out=True, modules_to_save=["lm_head"])),
}


def randomize(parameters: list[torch.nn.Parameter]) -> None:
    for parameter in parameters:
        parameter.data = torch.randn_like(parameter) * 0.5


def write_answers(model: Any, folder: Path) -> None:
    """Leaves the gradients in the model."""
    model.eval()
    terms = []
    for sequence in SEQUENCES:
        ids = torch.tensor([sequence])
        terms.append(torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="none"))
    loss = torch.cat(terms).mean()
    loss.backward()
    greedy = [model.generate(torch.tensor([p]), attention_mask=torch.ones(1, len(p)), max_new_tokens=10, do_sample=False)[0, len(p):].tolist() for p in PROMPTS]
    (folder / "expected.json").write_text(json.dumps({"sequences": SEQUENCES, "loss": loss.item(), "prompts": PROMPTS, "greedy": greedy}) + "\n")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    os.chdir(FOLDER)
    for name, (family, settings) in CASES.items():
        torch.manual_seed(len(name))
        config = transformers.AutoConfig.for_model(family, **{**(GPT2 if family == "gpt2" else SHAPE), **settings})
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager", experts_implementation="eager")
        randomize(list(model.parameters()))
        model.save_pretrained(name)
        if name == "llama3":
            model.model.save_pretrained("bare")
        if name == "mixtral":
            model.save_pretrained("fused_experts", save_original_format=False)
        write_answers(model, Path(name))
        for parameter in model.parameters():
            parameter.data = parameter.grad
        model.save_pretrained("gradients")
        os.rename("gradients/model.safetensors", f"{name}/gradients.safetensors")
    shutil.rmtree("gradients")

    for name, (base, settings) in ADAPTERS.items():
        model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), peft.LoraConfig(task_type="CAUSAL_LM", **settings))
        randomize([parameter for parameter in model.parameters() if parameter.requires_grad])
        model.save_pretrained(name)
        write_answers(model, Path(name))
    for path in [*FOLDER.glob("*/generation_config.json"), *FOLDER.glob("*/README.md")]:
        path.unlink()
    for path in FOLDER.glob("*/*config.json"):
        path.write_text(json.dumps(json.loads(path.read_text())) + "\n")


if __name__ == "__main__":
    main()
