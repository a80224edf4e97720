"""The `lora` workload in transformers with PEFT: adapters of rank 8 on every projection of a language model."""

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, LlamaForCausalLM, logging  # noqa: F401 (loads before the baseline)


class Lora(nn.Module):
    def __init__(self, mode: str, dtype: torch.dtype, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
        super().__init__()
        logging.disable_progress_bar()
        self.lean = mode == "lean"
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation="sdpa")
        if self.lean:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        adapters = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
        get_peft_model(model, adapters, autocast_adapter_dtype=False).train()
        self.body, self.head = model.base_model, model.get_output_embeddings()
        self.loss_of = torch.compile(self.summed_loss) if mode == "compiled" else self.summed_loss
        if mode == "compiled":
            for block in self.body.layers:
                block.compile()

    def summed_loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.head(hidden).float(), targets, reduction="sum")

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        hidden, targets = self.body(input_ids=tokens, use_cache=False).last_hidden_state.flatten(0, 1), targets.flatten()
        if not self.lean:
            return self.loss_of(hidden, targets) / len(targets)
        chunks = zip(hidden.split(256), targets.split(256))
        return sum(checkpoint(self.loss_of, *chunk, use_reentrant=False) for chunk in chunks) / len(targets)
