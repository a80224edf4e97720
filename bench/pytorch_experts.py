#!/usr/bin/env python3
"""The peer of `bench_layers --part experts`: transformers' Mixtral block, with each of its ways to run the experts."""

import statistics

import torch
from pytorch_timing import has_bfloat16_products, seconds_of
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock


def median_step(tokens: int, width: int, hidden: int, dtype: torch.dtype, way: str) -> float:
    config = MixtralConfig(hidden_size=width, intermediate_size=hidden, num_local_experts=8, num_experts_per_tok=2, experts_implementation=way)
    block = MixtralSparseMoeBlock(config).to(dtype)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    x = torch.randn(1, tokens, width, dtype=dtype, requires_grad=True)
    optimizer = torch.optim.SGD([x, *block.parameters()], lr=1e-6, foreach=False)

    def step() -> None:
        block(x).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return statistics.median(seconds_of(step, 6)[1:])


for shape in [(2048, 1024, 3584), (512, 512, 1024)]:
    for number in [torch.float32, torch.bfloat16] if has_bfloat16_products() else [torch.float32]:
        print(*shape, number, *(f"{way} {median_step(*shape, number, way):.3f} s" for way in ["eager", "grouped_mm"]), flush=True)
