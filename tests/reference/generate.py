#!/usr/bin/env python3
"""Writes pytorch.txt, the numbers that the tests compare with. Needs only PyTorch 2.13; later versions give clamp another gradient at its bounds.

Each line is `case role rank lengths... values...`. For an op the roles are in0, in1, ..., out, grad0, grad1, ...;
the gradients are those of sum(out * cos(0.4 + 1.3 * position)). The role `second` has, end to end, the gradients of a
sum of all the gradients of sum(out^3 * cos(...)), each weighted in the same way and by its number. Lengths are chosen to fit no SIMD packet.
"""

import pathlib
import random

import torch
import torch.nn.functional as F
from torch import nn

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
lines = []


def write(case, role, tensor):
    values = " ".join(f"{value:.11g}" for value in tensor.detach().flatten().tolist())
    lines.append(" ".join([case, role, str(tensor.dim()), *map(str, tensor.shape), values]).strip())


def real(*shape):
    return (2 * torch.randn(shape)).round(decimals=3)


def positive(*shape):
    return (0.1 + 3 * torch.rand(shape)).round(decimals=3)


def unit(*shape):
    return torch.rand(shape).round(decimals=3)


def weighted_sum(tensor):
    return (tensor * torch.cos(0.4 + 1.3 * torch.arange(tensor.numel()).double()).reshape(tensor.shape)).sum()


def op(case, function, *inputs):
    for i, tensor in enumerate(inputs):
        write(case, f"in{i}" if tensor.is_floating_point() else "ids", tensor)
    inputs = [tensor.clone().requires_grad_(tensor.is_floating_point()) for tensor in inputs]
    out = function(*inputs)
    write(case, "out", out)
    weighted_sum(out).backward(retain_graph=True)
    for i, tensor in enumerate(inputs):
        if tensor.grad is not None:
            write(case, f"grad{i}", tensor.grad)
    if "attention" not in case:
        reals = [tensor for tensor in inputs if tensor.requires_grad]
        first = torch.autograd.grad(weighted_sum(out**3), reals, create_graph=True)
        second = torch.autograd.grad(sum((i + 1) * weighted_sum(each) for i, each in enumerate(first)), reals, materialize_grads=True)
        write(case, "second", torch.cat([each.flatten() for each in second]))


def elementwise():
    for name in ["log", "log1p", "sqrt", "rsqrt"]:
        op(name, getattr(torch, name), positive(19))
    for name in ["exp", "abs", "sin", "cos", "tanh", "erf", "sigmoid", "neg"]:
        op(name, getattr(torch, name), real(19))
    activations = {
        "softplus": F.softplus, "relu": F.relu, "leaky_relu": F.leaky_relu, "elu": F.elu, "gelu": F.gelu,
        "leaky_relu_0.2": lambda x: F.leaky_relu(x, 0.2), "elu_0.5": lambda x: F.elu(x, 0.5),
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"), "swish": F.silu, "mish": F.mish,
        "hard_swish": F.hardswish, "swish_written_out": lambda x: x * torch.sigmoid(x),
    }
    for name, function in activations.items():
        op(name, function, real(19))
    kinks = torch.tensor([-3.0, -1, 0, 1, 3])
    for name in ["relu", "leaky_relu", "elu", "hard_swish"]:
        op(f"kinks_{name}", activations[name], kinks)
    op("kinks_abs", torch.abs, kinks)
    op("kinks_clamp", lambda x: x.clamp(-1, 1), kinks)
    op("kinks_maximum", lambda x: torch.maximum(x, -x) + 3 * torch.minimum(x, torch.tensor(1.0)), kinks)
    op("kinks_pow", lambda x: x**0 + x**1 + x**2, kinks)
    op("kinks_max", lambda x: x.abs().amax(), kinks)
    for name in ["add", "sub", "mul", "div", "minimum", "maximum"]:
        op(name, getattr(torch, name), real(3, 1, 5), positive(2, 1))
    op("scalars", lambda x: (2 - x) * 3 / (1.5 + x) + 1 / x - 4, positive(19))
    op("pow", torch.pow, positive(3, 5), real(5))
    op("pow_fixed", lambda x: x**3 + x**-2 + x**1.7 + 2**x, positive(19))
    op("clamp", lambda x: x.clamp(-1, 0.5), real(19))
    op("clamp_tensors", lambda x, a, b: x.clamp(-a, b), real(3, 7), positive(7), positive(3, 1))
    op("where", lambda a, b: torch.where(a > b, a * a, 3 * b), real(3, 7), real(7))
    op("compare", lambda a, b: a * ((a < b) + 2 * (a <= 0.5) + 4 * (a > b) + 8 * (b >= 1) + 16 * (a == a) + 32 * (a != b)) + 0 * b,
       real(19), real(19))
    op("large_tree", lambda a, b: sum(torch.tanh(a * k + b) * a for k in range(1, 8)), real(3, 7), real(7))
    op("aliased_views", lambda x: x * x.T + x[1:2] * x[:, 2:3], real(5, 5))


def ops():
    for name, function in [("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax)]:
        op(name, lambda x: function(x, (0, 1, 2)), real(3, 2, 5))
        op(f"{name}_axis", lambda x: function(x, 1), real(3, 2, 5))
        op(f"{name}_axes", lambda x, y: function(x * y, (0, -1), keepdim=True), real(3, 2, 5), real(5))
    op("reshape", lambda x: x.reshape(5, -1), real(3, 2, 5))
    op("reshape_copying", lambda x: x.transpose(0, 2).reshape(6, 5), real(3, 2, 5))
    op("transpose", lambda x: x.transpose(0, -1), real(3, 2, 5))
    op("slice", lambda x: x[:, 1:5] * x[:, -4:], real(3, 7))
    op("concat", lambda a, b: torch.cat([a, b, a], 1), real(3, 2, 3), real(3, 1, 3))
    op("detach", lambda x: x * x.detach().sin(), real(7))
    op("gather", lambda x, ids: x.gather(1, ids), real(3, 5), torch.tensor([[4, 0, 4], [1, 1, 2]]))
    op("embedding", lambda table, ids: F.embedding(ids, table), real(5, 7), torch.tensor([[4, 0, 4], [1, 1, 2]]))
    for name, a, b in [("", (7, 5), (5, 9)), ("_rows", (2, 3, 5), (5, 3)), ("_batched", (2, 1, 3, 5), (3, 5, 2)),
                       ("_shared_left", (3, 5), (2, 5, 3)), ("_dot", (19,), (19,)), ("_vector_left", (5,), (2, 5, 3)),
                       ("_vector_right", (2, 3, 5), (5,))]:
        op(f"matmul{name}", torch.matmul, real(*a), real(*b))
    op("matmul_self", lambda x: x @ x.T, real(5, 7))
    op("linear", F.linear, real(2, 3, 7), real(5, 7), real(5))
    op("linear_no_bias", F.linear, real(7), real(5, 7))
    op("softmax", lambda x: F.softmax(x, -1), real(3, 19))
    op("log_softmax", lambda x: F.log_softmax(x, -1), real(3, 19))
    op("layer_norm", lambda x, w, b: F.layer_norm(x, (7,), w, b, 1e-3), real(2, 3, 7), real(7), real(7))
    op("rms_norm", lambda x, w: F.rms_norm(x, (7,), w, 1e-3), real(2, 3, 7), real(7))
    op("batch_norm", lambda x, w, b: F.batch_norm(x.flatten(0, 1), None, None, w, b, True).reshape(x.shape),
       real(2, 3, 7), real(7), real(7))
    for reduction in ["mean", "sum", "none"]:
        op(f"mse_{reduction}", lambda a, b: F.mse_loss(a, b, reduction=reduction), real(3, 7), real(3, 7))
        op(f"bce_{reduction}", lambda a, b: F.binary_cross_entropy_with_logits(a, b, reduction=reduction), real(3, 7), unit(3, 7))
        op(f"cross_entropy_{reduction}",
           lambda x, ids: F.cross_entropy(x.transpose(1, 2), ids, reduction=reduction, ignore_index=2, label_smoothing=0.1),
           real(2, 3, 7), torch.tensor([[4, 0, 2], [6, 2, 1]]))
    op("cross_entropy", F.cross_entropy, real(3, 19), torch.tensor([18, -100, 0]))


def rules():
    """Five steps on the loss sum(sin(w * step) * w)."""
    optim = torch.optim
    start = real(19)
    write("rules", "start", start)
    for name, make in {
        "sgd": lambda p: optim.SGD(p, lr=0.1),
        "sgd_momentum": lambda p: optim.SGD(p, lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.05),
        "sgd_nesterov": lambda p: optim.SGD(p, lr=0.1, momentum=0.8, weight_decay=0.05, nesterov=True, maximize=True),
        "adam": lambda p: optim.Adam(p),
        "adam_options": lambda p: optim.Adam(p, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.2),
        "adamw": lambda p: optim.AdamW(p),
        "adamw_options": lambda p: optim.AdamW(p, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.2),
    }.items():
        weight = start.clone().requires_grad_()
        optimizer = make([weight])
        for step in range(1, 6):
            optimizer.zero_grad()
            (torch.sin(weight * step) * weight).sum().backward()
            optimizer.step()
        write("rules", name, weight)


def network():
    """Four clipped AdamW steps of a small Wide model, then its output in evaluation mode."""
    model = nn.ModuleDict({"up": nn.Linear(5, 11), "norm": nn.BatchNorm1d(11), "down": nn.Linear(11, 1)})
    x, y = real(7, 5), unit(7, 1)
    write("network", "x", x)
    write("network", "y", y)
    for name, parameter in model.named_parameters():
        parameter.data = parameter.data.round(decimals=3)
        write("network", name, parameter)

    def forward():
        return model["down"](model["norm"](F.silu(model["up"](x))))

    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        losses.append(F.binary_cross_entropy_with_logits(forward(), y))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
    model.eval()
    write("network", "losses", torch.stack(losses))
    write("network", "running_var", model["norm"].running_var)
    write("network", "evaluated", forward())


def attend(q, k, v, ids=None, causal=False):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    allowed = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool)
    if causal:
        allowed = allowed.tril(k.shape[2] - q.shape[2])
    if ids is not None:
        allowed = allowed & ids.bool()[:, None, None, :]
    return F.scaled_dot_product_attention(q, k, v, allowed, enable_gqa=True).transpose(1, 2)


def rotate(x, theta, interleaved, offset):
    """Each pair is a complex number, turned by its angle."""
    pairs = x.shape[-1] // 2
    angles = torch.outer(offset + torch.arange(x.shape[1]).double(), theta ** (-torch.arange(pairs).double() / pairs))
    parts = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = torch.complex(*parts) * torch.polar(torch.ones_like(angles), angles)[:, None]
    return torch.view_as_real(turned).flatten(-2) if interleaved else torch.cat([turned.real, turned.imag], -1)


def sequences():
    op("attention", attend, real(1, 5, 2, 3), real(1, 3, 2, 3), real(1, 3, 2, 2))
    op("attention_causal", lambda x: attend(*x.chunk(3, 2), causal=True), real(2, 7, 3, 3))
    op("attention_grouped", lambda *x: attend(*x, causal=True), real(1, 3, 4, 2), real(1, 7, 2, 2), real(1, 7, 2, 2))
    padding = torch.tensor([[0, 0, 0, 1, 1], [1, 1, 0, 1, 0]])
    op("attention_padded", lambda *x: attend(*x, causal=True), real(2, 5, 1, 2), real(2, 5, 1, 2), real(2, 5, 1, 2), padding)
    op("rope", lambda x: rotate(x, 10000, False, 0), real(2, 3, 2, 6))
    op("rope_interleaved", lambda x: rotate(x, 100, True, 5), real(1, 3, 2, 6))


def adafactor():
    for rank, shape in enumerate([(), (7,), (5, 7), (2, 3, 5)]):
        start = real(*shape) / 20 if shape else torch.tensor(0.3)
        write(f"adafactor{rank}", "start", start)
        unusual = dict(lr=0.6, beta2_decay=-0.5, eps=(0.05, 0.12), d=1.1, weight_decay=0.1, maximize=True)
        for name, options in {"usual": {}, "unusual": unusual}.items():
            weight = start.clone().requires_grad_()
            optimizer = torch.optim.Adafactor([weight], **options)
            for step in range(1, 6):
                optimizer.zero_grad()
                (torch.sin(weight * step) * weight).sum().backward()
                optimizer.step()
            write(f"adafactor{rank}", name, weight)


def lora():
    for name, inputs, outputs in [("lora_widening", 5, 7), ("lora_narrowing", 7, 5)]:
        op(name, lambda x, w, bias, a, b: F.linear(x, w, bias) + 1.5 * F.linear(F.linear(x, a), b),
           real(2, 3, inputs), real(outputs, inputs), real(outputs), real(2, inputs), real(outputs, 2))


def channels_last(function):
    return lambda x, *rest: function(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)


def images():
    conv = lambda **options: channels_last(lambda *inputs: F.conv2d(*inputs, **options))
    op("conv2d", conv(stride=(2, 1), padding=1, groups=2), real(2, 4, 3, 4), real(2, 2, 3, 2), real(2))
    op("conv2d_depthwise", conv(stride=2, padding=2, dilation=2, groups=3), real(2, 3, 5, 3), real(3, 1, 3, 3), real(3))
    op("conv2d_pointwise", conv(stride=2), real(2, 3, 3, 3), real(2, 3, 1, 1))
    op("max_pool2d", channels_last(lambda x: F.max_pool2d(x, 3, 2, 1)), real(2, 5, 3, 2))
    op("avg_pool2d", channels_last(lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)), real(2, 5, 3, 2))


def windows():
    """Random geometry. So that the file stays small, inputs are formulas, and each result is two weighted sums."""
    def wave(salt, *shape):
        positions = torch.arange(torch.Size(shape).numel()).double()
        return (torch.sin(salt + 0.7 * positions + 0.013 * positions**2) * 16).round().div(16).reshape(shape)

    dice = random.Random(0)
    pair = lambda least, most: [dice.randint(least, most), dice.randint(least, most)]
    case = 0
    while case < 140:
        kind = case % 7  # dense, grouped, depthwise, 1 x 1, max, mean, mean of the inside
        size, stride, dilation = pair(1, 9), pair(1, 3), pair(1, 2) if kind < 5 else [1, 1]
        kernel = [1, 1] if kind == 3 else pair(1, 5)
        padding = [dice.randint(0, k // 2 if kind > 2 else 4) for k in kernel]
        if any((k - 1) * d >= n + 2 * p for k, d, n, p in zip(kernel, dilation, size, padding)):
            continue
        groups = {1: dice.randint(2, 3), 2: dice.choice([2, 7, 16, 29, 59, 117])}.get(kind, 1)
        inputs, outputs = [groups * (1 if kind == 2 else dice.choice([1, 2, 3, 5, 32 if kind != 1 else 4])) for _ in range(2)]
        batch = dice.randint(1, 4)
        operands = [wave(0, batch, *size, inputs)]
        operands += [wave(1, outputs, inputs // groups, *kernel), wave(2, outputs)][: dice.randint(1, 2) if kind < 4 else 0]
        functions = [lambda x, w, b=None: F.conv2d(x, w, b, stride, padding, dilation, groups)] * 4
        functions += [lambda x: F.max_pool2d(x, kernel, stride, padding, dilation)]
        functions += [lambda x: F.avg_pool2d(x, kernel, stride, padding, count_include_pad=kind == 5)] * 2
        out = channels_last(functions[kind])(*[each.requires_grad_() for each in operands])
        if not out.isfinite().all():
            continue
        (out * wave(3, *out.shape)).sum().backward()
        write(f"window{case}", "geometry", torch.tensor([kind, len(operands), batch, inputs, outputs, groups, *size, *kernel, *stride, *padding, *dilation]))
        results = [out] + [each.grad for each in operands]
        write(f"window{case}", "sums", torch.stack([(each * wave(salt, *each.shape)).sum() for each in results for salt in (4, 5)]))
        case += 1


def attend_by_hand(q, k, v, segments=None, bias=None, sinks=None, causal=False, scale=None, window=0, softcap=0):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if bias is not None:
        scores = scores + bias
    queries, keys = scores.shape[-2:]
    behind = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    seen = (behind >= 0 if causal else torch.ones_like(behind).bool()) & (behind.abs() < (window or keys + queries))
    if segments is not None:
        seen = seen & ((segments[:, -queries:, None] == segments[:, None]) & (segments[:, None] != 0))[:, None]
    extra = torch.tensor(-1e300) if sinks is None else sinks[:, None, None]
    scores = torch.cat([scores.masked_fill(~seen, -torch.inf), extra.expand(*scores.shape[:-1], 1)], -1)
    return (scores.softmax(-1)[..., :-1] @ v).transpose(1, 2)


def attention_variants():
    def case(name, shapes, *extras, names=(), **options):
        batch, queries, keys, heads, key_heads = shapes
        operands = real(batch, queries, heads, 2) / 2, real(batch, keys, key_heads, 2) / 2, real(batch, keys, key_heads, 1)
        op(f"attention_{name}", lambda *x: attend_by_hand(*x[:3], **dict(zip(names, x[3:])), **options), *operands, *extras)

    case("window", (1, 7, 9, 1, 1), causal=True, window=3, scale=0.3)
    case("band", (1, 7, 5, 1, 1), window=2)
    case("softcap", (1, 5, 5, 2, 1), causal=True, softcap=0.7, scale=-1.1)
    case("segments", (2, 5, 7, 1, 1), torch.tensor([[1, 1, 1, 1, 0, 2**31, 2**31 + 1], [3, -5, 3, -5, -5, 0, 0]]), names=["segments"])
    for name, shape in {"whole": (2, 2, 3, 4), "by_head": (2, 3, 4), "by_key": (2, 1, 1, 4), "shared": (3, 1)}.items():
        case(f"bias_{name}", (2, 3, 4, 2, 2), real(*shape), names=["bias"])
    case("sinks", (2, 3, 3, 4, 2), real(4), names=["sinks"], causal=True)
    case("all", (2, 5, 5, 2, 1), real(2, 5, 5), real(2), torch.tensor([[1, 1, 2, 2, 2], [7, 7, 7, 7, 0]]),
         names=["bias", "sinks", "segments"], causal=True, window=3, softcap=1.5)

    def rotate_some(x, positions, interleaved):
        turn = torch.polar(torch.tensor(1.2), (positions + 1)[..., None, None] * torch.tensor([1, 0.3]))
        parts = (x[..., 0:4:2], x[..., 1:4:2]) if interleaved else (x[..., :2], x[..., 2:4])
        turned = torch.complex(*parts) * turn
        return torch.cat([*([torch.view_as_real(turned).flatten(-2)] if interleaved else [turned.real, turned.imag]), x[..., 4:]], -1)

    op("rope_positions", lambda *x: rotate_some(*x, False), real(2, 3, 1, 7), torch.tensor([[0, 1, 0], [5, 2, 9]]))
    op("rope_shared_positions", lambda *x: rotate_some(*x, True), real(2, 3, 1, 5), torch.tensor([[4, 1, 0]]))


def experts():
    def expert_linear(x, w, ids):
        return (w[ids] @ x[..., None]).squeeze(-1)

    def mixture(x, router, gate_up, down):
        weights, ids = F.linear(x, router).softmax(-1).topk(2)
        gate, up = expert_linear(x[:, None], gate_up, ids).chunk(2, -1)
        return (expert_linear(F.silu(gate) * up, down, ids) * weights[..., None]).sum(1)

    ids = torch.tensor([[[3, 1], [1, 1], [1, 3]], [[3, 1], [4, 1], [1, 4]]])
    op("experts_shared", expert_linear, real(2, 3, 1, 3), real(5, 2, 3), ids)
    op("experts_apart", expert_linear, real(2, 3, 2, 3), real(5, 1, 3), ids)
    op("experts_flipped", lambda x, w, ids: expert_linear(x, w.mT, ids), real(2, 1, 3), real(2, 3, 2), torch.tensor([[1], [0]]))
    op("mixture", mixture, real(5, 2) / 2, real(3, 2), real(3, 4, 2) / 2, real(3, 2, 2) / 2)
    op("topk", lambda x: x.topk(3).values * x.topk(3).indices, real(2, 2, 7))


def heads():
    """Reductions over the 7 classes of a head, whose operands are the first two."""
    def case(name, function, *rest):
        op(f"head_{name}", lambda x, w, *others: function(F.linear(x, w), x, *others), real(2, 3, 2) / 2, real(7, 2) / 2, *rest)

    def entropy(logits):
        return torch.distributions.Categorical(logits=logits).entropy()

    def kl(logits, target, reduction="none"):
        rows = F.kl_div(logits.log_softmax(-1), target.log_softmax(-1), reduction="none", log_target=True).sum(-1)
        return rows.mean() if reduction == "mean" else rows

    def cross_entropy(logits, target, *weight, **options):
        return F.cross_entropy(logits.transpose(1, 2), target.transpose(1, -1), *weight, **options)

    labels = torch.tensor([[4, -100, 2], [-100, 6, 0]])
    ids = torch.tensor([[[4], [0], [2]], [[6], [6], [1]]])
    case("logsumexp", lambda z, x: z.logsumexp(-1))
    case("entropy", lambda z, x: entropy(z / 2))
    case("kl", lambda z, x, other: kl(z, F.linear(x, other)), real(7, 2) / 2)
    case("kl_mean", lambda z, x, target: kl(z, target, "mean"), real(2, 3, 7))
    case("picked", lambda z, x, ids: z.log_softmax(-1)[:, 1:].gather(-1, ids[:, 1:]), ids)
    case("picked_twice", lambda z, x, ids: z.log_softmax(-1).gather(-1, ids), torch.cat([ids, ids // 2], -1))
    case("folds", lambda z, x, t: (z * t).mean(-1) + z.amax(-1) + z.amin(-1) + (z * z).sum(), real(2, 3, 1))
    case("ppo", lambda z, x, ids: (z.gather(-1, ids)[..., 0] - z.logsumexp(-1)).exp() + entropy(z) * z.argmax(-1), ids)
    case("greedy", lambda z, x: z.log_softmax(-1).gather(-1, z.argmax(-1, keepdim=True)))
    case("ignored", lambda z, x, labels: cross_entropy(z, labels, reduction="none") + x[..., 0], labels)
    case("shifted", lambda z, x, labels: cross_entropy(z[:, :-1].tanh(), labels[:, 1:], label_smoothing=0.1), labels)
    for reduction in ["mean", "none"]:
        options = dict(reduction=reduction, label_smoothing=0.2)
        weight = torch.arange(1.0, 8)
        case(f"weighted_{reduction}", lambda z, x, labels: cross_entropy(z, labels, weight, **options), labels)
        case(f"soft_weighted_{reduction}", lambda z, x, p: cross_entropy(z, p, weight, **options), unit(2, 3, 7))
    case("soft", lambda z, x, p: cross_entropy(z, p), unit(2, 3, 7))

    def gated(x, gate_up, bias, down):
        gate, up = F.linear(x, gate_up, bias).chunk(2, -1)
        return F.linear(F.silu(gate) * up, down)

    op("gate_and_up", gated, real(2, 2, 2) / 2, real(10, 2) / 2, real(10) / 2, real(2, 5))
    op("bce_pos_weight", lambda a, b: F.binary_cross_entropy_with_logits(a, b, pos_weight=torch.arange(5.0)), real(3, 5), unit(3, 5))


def everyday():
    op("permute", lambda x: x.permute(2, 0, 1).unsqueeze(-2).squeeze(1).unsqueeze(0).squeeze(), real(3, 2, 5))
    op("stepped", lambda x: x[:, 1::3] * x[::5, :3:2], real(3, 7))
    op("broadcast_to", lambda x: x.broadcast_to(2, 3, 5), real(3, 1))
    op("stack", lambda a, b: torch.stack([a, a * b, b], -2), real(2, 3), real(2, 3))
    op("split", lambda x: torch.cat(x.split([2, 0, 3], 1)[::-1], 1), real(2, 5))
    op("pad", lambda x: F.pad(F.pad(x, (2, 1)), (0, 0, -1, 2), value=1.5), real(3, 2))
    op("index_select", lambda x, ids: x.index_select(1, ids), real(2, 3, 2), torch.tensor([2, 0, 2, 2]))
    op("index_select_rows", lambda x, ids: x.index_select(0, ids), real(3, 5), torch.tensor([2, 0, 2, 2]))
    op("scatter_add", lambda x, v, ids: x.scatter_add(0, ids, v[:3, :2]), real(4, 3), real(4, 3), torch.tensor([[3, 0], [3, 1], [0, 0]]))
    op("cumsum", lambda x: x.cumsum(1) + x.cumsum(-1), real(2, 5, 3))
    op("min", lambda x: x.amin((0, 2)) + x.min(), real(3, 2, 5))
    op("var", lambda x: x.var(1, keepdim=True, correction=0) + x.var((0, 1)) + x.var(), real(3, 2, 5))
    op("normalize", lambda x: F.normalize(x, dim=-1) + F.normalize(x, dim=0, eps=3), real(3, 7))
    op("padding_idx", lambda table, ids: F.embedding(ids, table, padding_idx=-1), real(3, 5), torch.tensor([2, 0, 2, 1]))
    op("group_norm", channels_last(lambda x, w, b: F.group_norm(x, 2, w, b, 1e-3)), real(2, 3, 1, 6), real(6), real(6))
    op("conv1d", lambda x, *rest: F.conv1d(x.mT, *rest, 2, 1, 2, 2).mT, real(2, 7, 4), real(2, 2, 3), real(2))
    op("conv1d_depthwise", lambda x, w: F.conv1d(x.mT, w, None, 1, 2, 1, 3).mT, real(1, 4, 3), real(3, 1, 3))
    op("conv_transpose2d", channels_last(lambda *x: F.conv_transpose2d(*x, (2, 1), (1, 0), 1, 2, (1, 2))), real(2, 2, 2, 4), real(4, 1, 3, 2), real(2))
    op("conv_transpose2d_plain", channels_last(lambda *x: F.conv_transpose2d(*x, stride=2)), real(3, 1, 2, 2), real(2, 3, 2, 2))
    op("nearest", channels_last(lambda x: F.interpolate(x, (7, 2))), real(1, 3, 5, 2))
    op("bilinear", channels_last(lambda x: F.interpolate(x, (7, 2), mode="bilinear")), real(1, 3, 5, 2))
    op("bilinear_corners", channels_last(lambda x: F.interpolate(x, (1, 5), mode="bilinear", align_corners=True)), real(2, 2, 3, 1))
    op("max_pool2d_ceil", channels_last(lambda x: F.max_pool2d(x, (3, 2), 2, (0, 1), ceil_mode=True)), real(1, 6, 5, 1))
    for name, counts in [("", True), ("_inside", False)]:
        op(f"avg_pool2d_ceil{name}", channels_last(lambda x: F.avg_pool2d(x, 3, 2, (1, 0), True, counts)), real(1, 4, 4, 1))


def sparse_rules():
    """Five clipped steps on the loss sum(sin(rows * step) * rows), where the ids follow from the step and 1 is padding."""
    start = real(7, 3)
    write("sparse", "start", start)
    for name, make in {
        "sgd": lambda p: torch.optim.SGD(p, lr=0.1),
        "adam": lambda p: torch.optim.SparseAdam(p, lr=0.1, betas=(0.8, 0.9), eps=1e-2),
    }.items():
        table = start.clone().requires_grad_()
        optimizer = make([table])
        for step in range(1, 6):
            optimizer.zero_grad()
            rows = F.embedding(torch.tensor([step, 2 * step % 6, step, 1]), table, padding_idx=1, sparse=True)
            (torch.sin(rows * step) * rows).sum().backward()
            table.grad = table.grad.coalesce()
            table.grad *= min(1, 8 / (table.grad.values().norm().item() + 1e-6))
            optimizer.step()
        write("sparse", name, table)


elementwise()
ops()
rules()
network()
sequences()
adafactor()
lora()
images()
windows()
attention_variants()
experts()
heads()
everyday()
sparse_rules()
pathlib.Path(__file__).with_name("pytorch.txt").write_text(f"# PyTorch {torch.__version__}\n" + "\n".join(lines) + "\n")
