#!/usr/bin/env python3
"""The peer of examples/heat_equation.cpp, with the same network, points, loss and schedule."""

import argparse
import math
import time

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
for name, default in [("steps", 2000), ("points", 128), ("width", 32), ("seed", 0), ("threads", torch.get_num_threads())]:
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()
torch.set_num_threads(options.threads)
torch.manual_seed(options.seed)
width = options.width
layers = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))


def u(points: torch.Tensor) -> torch.Tensor:
    return layers(points * 4 - 2)


def loss_of(count: int) -> torch.Tensor:
    inside = torch.rand(count, 2, requires_grad=True)
    (slopes,) = torch.autograd.grad(u(inside).sum(), inside, create_graph=True)
    u_xx = torch.autograd.grad(slopes[:, :1].sum(), inside, create_graph=True)[0][:, :1]
    along = torch.rand(count // 16, 1)
    zero = torch.zeros_like(along)
    edge = torch.cat([torch.cat([zero, zero + 1, along]), torch.cat([along, along, zero])], 1)
    return F.mse_loss(slopes[:, 1:], u_xx / math.pi**2) + F.mse_loss(u(edge), torch.sin(edge[:, :1] * math.pi))


weights = list(layers.parameters())
adam = torch.optim.Adam(weights, fused=True)
start = time.perf_counter()
for step in range(options.steps):
    adam.param_groups[0]["lr"] = 1e-2 * (1 + math.cos(math.pi * step / options.steps)) / 2
    loss_of(options.points).backward(inputs=weights)
    adam.step()
    adam.zero_grad()
seconds = time.perf_counter() - start
points = torch.rand(10_000, 2)
exact = torch.exp(-points[:, 1:]) * torch.sin(points[:, :1] * math.pi)
print(f"relative error {((u(points) - exact).norm() / exact.norm()).item():.5f} after {seconds:.3f} s")
