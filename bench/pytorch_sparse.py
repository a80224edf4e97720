#!/usr/bin/env python3
"""The peer of bench_sparse: a step that updates 1,024 random rows of a 2M x 64 table, with one thread and with all."""

import statistics

import torch
from pytorch_timing import seconds_of


def median_step(optimizer_type: type[torch.optim.Optimizer]) -> float:
    table = torch.nn.Embedding(2_000_000, 64, sparse=True)
    optimizer = optimizer_type(table.parameters(), lr=1e-3)
    batches = iter(torch.randint(2_000_000, (202, 1024)))

    def step() -> None:
        table(next(batches)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return statistics.median(seconds_of(step, 202)[2:])


for threads in [torch.get_num_threads(), 1]:
    torch.set_num_threads(threads)
    for each in [torch.optim.SGD, torch.optim.SparseAdam]:
        print(f"{each.__name__} {median_step(each) * 1e3:.3f} ms with {threads} threads", flush=True)
