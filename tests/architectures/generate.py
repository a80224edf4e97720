#!/usr/bin/env python3
"""Writes the files beside it: tiny models' weights, and their gradients and outputs. Needs PyTorch and transformers."""

import json
import pathlib

import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from transformers.models.whisper.modeling_whisper import WhisperEncoder


def write(name, model, run):
    """The gradients are those of the sum of the output's squares, and the output follows the model's own fields."""
    model.eval().requires_grad_()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.randn_like(parameter) / 2)
    output = run(model)
    output.square().sum().backward()
    tensors = {"output": output.detach()}
    for field, parameter in model.named_parameters():
        tensors |= {f"weights.{field}": parameter.detach(), f"gradients.{field}": parameter.grad}
    safetensors.torch.save_file({key: each.contiguous() for key, each in tensors.items()}, pathlib.Path(__file__).with_name(f"{name}.safetensors"))


def wave(*shape):
    return torch.arange(torch.Size(shape).numel()).mul(0.7).sin().reshape(shape)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.norm, self.middle = nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 3, padding=1)
        self.up, self.out = nn.ConvTranspose2d(4, 2, 2, stride=2), nn.Conv2d(10, 1, 1)

    def forward(self, x):
        skip = F.silu(self.norm(self.down(x)))
        low = F.relu(self.middle(F.max_pool2d(skip, 2, ceil_mode=True)))
        resized = F.interpolate(low, skip.shape[2:], mode="bilinear")
        return self.out(torch.cat([skip, resized, F.pad(self.up(low), (0, 0, 0, -1))], 1))


def write_embedder():
    """A folder for examples/finetune_embedder.cpp, and what it must print with `--batch 3 --steps 2 --lr 0.05 --dropout 0`."""
    folder = pathlib.Path(__file__).with_name("bert")
    model = transformers.BertModel(transformers.BertConfig(vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=2,
                                                           intermediate_size=5, max_position_embeddings=6, initializer_range=0.5)).eval()
    model.save_pretrained(folder)
    pairs = [[torch.randint(1, 9, (length,)).tolist() for length in (2 + i % 3, 5 - i % 4)] for i in range(6)]
    (folder / "tokens.json").write_text(json.dumps(pairs))

    def loss(batch):
        anchors, positives = (torch.cat([F.normalize(model(torch.tensor([pair[side]]))[0].mean(1)) for pair in batch]) for side in (0, 1))
        return F.cross_entropy(20 * anchors @ positives.T, torch.arange(3))

    before = loss(pairs[3:]).item()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, 2)
    for _ in range(2):
        optimizer.zero_grad()
        loss(pairs[:3]).backward()
        optimizer.step()
        schedule.step()
    (folder / "expected.txt").write_text(f"before: {before:.4f}"[:-1] + ".*" + f"after: {loss(pairs[3:]).item():.4f}"[:-1])


torch.manual_seed(0)
t5 = transformers.T5Config(vocab_size=7, d_model=4, d_kv=3, d_ff=5, num_layers=1, num_heads=2, relative_attention_num_buckets=8,
                           relative_attention_max_distance=10, feed_forward_proj="gated-gelu")
source, target = torch.tensor([[3, 1, 4, 1, 5, 2, 6], [2, 6, 5, 3, 0, 0, 0]]), torch.tensor([[0, 2, 1, 6, 1, 5], [0, 4, 4, 3, 2, 1]])
write("t5", transformers.T5Model(t5), lambda model: model(source, source != 0, target, use_cache=False).last_hidden_state)
whisper = transformers.WhisperConfig(num_mel_bins=3, d_model=4, encoder_layers=1, encoder_attention_heads=2, encoder_ffn_dim=5, max_source_positions=4)
write("whisper", WhisperEncoder(whisper), lambda model: model(wave(2, 3, 8)).last_hidden_state)
write("unet", UNet(), lambda model: model(wave(2, 2, 5, 4)))
write_embedder()
