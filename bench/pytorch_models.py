"""The models of workloads.hpp in PyTorch. Each takes a batch and gives its loss. With `lean`, it saves what memory it can."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def maybe_checkpoint(lean: bool, function: Callable[..., Tensor], *args: Tensor) -> Tensor:
    return checkpoint(function, *args, use_reentrant=False) if lean else function(*args)


class Wide(nn.Module):
    def __init__(self, lean: bool, width: int = 2**19) -> None:
        super().__init__()
        self.lean = lean
        self.up, self.norm, self.down = nn.Linear(256, width), nn.BatchNorm1d(width), nn.Linear(width, 1)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        z = self.up(x)
        hidden = F.silu(z) if self.lean else z * torch.sigmoid(z)
        return F.binary_cross_entropy_with_logits(self.down(self.norm(hidden))[:, 0], y)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        b, t, c = x.shape
        q, k, v = self.qkv(self.ln_1(x)).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(b, t, c))
        return x + self.down(F.gelu(self.up(self.ln_2(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(self, lean: bool, vocab: int = 50257, width: int = 768, layers: int = 12, heads: int = 12) -> None:
        super().__init__()
        self.lean = lean
        self.wte, self.wpe = nn.Embedding(vocab, width), nn.Embedding(1024, width)
        nn.init.normal_(self.wte.weight, std=0.02)
        nn.init.normal_(self.wpe.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.ln_f = nn.LayerNorm(width)

    def summed_loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(hidden, self.wte.weight), targets, reduction="sum")

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = maybe_checkpoint(self.lean, block, x)
        hidden, targets = self.ln_f(x).flatten(0, 1), targets.flatten()
        rows = 512 if self.lean else len(targets)
        chunks = zip(hidden.split(rows), targets.split(rows))
        return sum(maybe_checkpoint(self.lean, self.summed_loss, *chunk) for chunk in chunks) / len(targets)


class LlamaBlock(nn.Module):
    def __init__(self, width: int, hidden: int, key_width: int) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        shapes = [(width, width), (width, key_width), (width, key_width), (width, width), (width, hidden), (width, hidden), (hidden, width)]
        self.q, self.k, self.v, self.out, self.gate, self.up, self.down = (nn.Linear(*shape, bias=False) for shape in shapes)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normed = self.before_attention(x)
        q, k, v = (project(normed).unflatten(-1, (-1, cos.shape[-1])).transpose(1, 2) for project in (self.q, self.k, self.v))
        q, k = (each * cos + each.roll(cos.shape[-1] // 2, -1) * sin for each in (q, k))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2))
        normed = self.before_mlp(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama1b(nn.Module):
    def __init__(self, steps: int, vocab: int = 128_256, width: int = 2048, layers: int = 16) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(vocab, width), nn.RMSNorm(width, 1e-6)
        nn.init.normal_(self.words.weight, std=0.02)
        self.blocks = nn.ModuleList(LlamaBlock(width, 4 * width, width // 4) for _ in range(layers))
        angles = torch.outer(torch.arange(steps), 10_000 ** -(torch.arange(32) / 32))
        self.register_buffer("cos", angles.cos().repeat(1, 2))
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], -1))

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return F.cross_entropy(F.linear(self.norm(x), self.words.weight).flatten(0, 1), targets.flatten())


class Head(nn.Module):
    def __init__(self, lean: bool, vocab: int = 50257, width: int = 768, tokens: int = 2048) -> None:
        super().__init__()
        self.lean = lean
        self.hidden, self.out = nn.Parameter(torch.randn(tokens, width)), nn.Linear(width, vocab, bias=False)

    def summed_loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.out(hidden), targets, reduction="sum")

    def forward(self, targets: Tensor) -> Tensor:
        rows = 512 if self.lean else len(targets)
        chunks = zip(self.hidden.split(rows), targets.split(rows))
        return sum(maybe_checkpoint(self.lean, self.summed_loss, *chunk) for chunk in chunks) / len(targets)


class MBConv(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int) -> None:
        super().__init__()
        wide = 6 * c_in
        self.residual = stride == 1 and c_in == c_out
        self.body = nn.Sequential(
            nn.Conv2d(c_in, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.SiLU(),
            nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False), nn.BatchNorm2d(wide), nn.SiLU(),
            nn.Conv2d(wide, c_out, 1, bias=False), nn.BatchNorm2d(c_out))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


class ConvNet(nn.Module):
    def __init__(self, lean: bool) -> None:
        super().__init__()
        self.lean = lean
        self.stem = nn.Sequential(nn.Conv2d(1, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.SiLU())
        plan = [(16, 24, 2), (24, 24, 1), (24, 48, 2), (48, 48, 1)]
        self.blocks = nn.ModuleList(MBConv(*step) for step in plan)
        self.head = nn.Linear(48, 10)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        x = self.stem(images)
        for block in self.blocks:
            x = maybe_checkpoint(self.lean, block, x)
        return F.cross_entropy(self.head(x.mean((2, 3))), labels)


class BasicBlock(nn.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(c_in, c_out, 3, c_out // c_in, 1, bias=False), nn.BatchNorm2d(c_out)
        self.conv2, self.bn2 = nn.Conv2d(c_out, c_out, 3, 1, 1, bias=False), nn.BatchNorm2d(c_out)
        shortcut = [nn.Conv2d(c_in, c_out, 1, 2, bias=False), nn.BatchNorm2d(c_out)] if c_out > c_in else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self, lean: bool) -> None:
        super().__init__()
        self.lean = lean
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for i, width in enumerate([64, 128, 256, 512], 1):
            self.add_module(f"layer{i}", nn.Sequential(BasicBlock(max(64, width // 2), width), BasicBlock(width, width)))
        self.fc = nn.Linear(512, 1000)

    def stem(self, images: Tensor) -> Tensor:
        return F.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)

    def logits(self, x: Tensor) -> Tensor:
        for part in [self.stem, *self.layer1, *self.layer2, *self.layer3, *self.layer4]:
            x = maybe_checkpoint(self.lean, part, x)
        return self.fc(x.mean((2, 3)))

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(images), labels)


class Tiny(nn.Linear):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(super().forward(x), y)


class ResidualMlp(nn.Module):
    def __init__(self, depth: int, width: int, hidden: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU("tanh"), nn.Linear(hidden, width))
            for _ in range(depth))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        for block in self.blocks:
            x = x + block(x)
        return F.mse_loss(x, y)


class Lstm(nn.LSTM):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(super().forward(x)[0], y)
