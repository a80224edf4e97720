"""Fine-tunes one model under each of several memory budgets, beside PyTorch with PEFT, and draws the result.

usage: budgets.py PROGRAM MODEL PICTURE BUDGET_IN_MIB...

Both train adapters of rank 8 on every projection in bfloat16, with AdamW and clipping, on 1 x 512 tokens. It needs torch,
transformers and peft. Memory is the peak of the whole process, and a time is that of the fastest step.
"""

import json
import math
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TEXT = Path("/usr/share/common-licenses/GPL-3")
TOKENS = 512
STEPS = 3

Point = tuple[str, float, float]  # A name, MiB and seconds.


def slimgrad(program: str, model: str, budget: int) -> Point:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as out:
        options = f"--lora 8 --type bfloat16 --context {TOKENS} --steps {STEPS} --memory {budget}M --samples 0 --json".split()
        run = subprocess.run([program, "finetune", model, TEXT, "--out", out, *options], check=True, capture_output=True, text=True)
    whole = [step for step in map(json.loads, run.stdout.splitlines()) if step["tokens"] == TOKENS]
    chosen, peak = re.findall(r"MiB of \d+: (.*)|peak was (\d+)", run.stderr)
    return f"{budget} MiB: {chosen[0]}", float(peak[1]), min(step["seconds"] for step in whole)


def pytorch(model: str, saves_memory: bool) -> Point:
    import peft
    import torch
    import transformers
    from torch.utils.checkpoint import checkpoint

    net = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    if saves_memory:
        net.gradient_checkpointing_enable({"use_reentrant": False})
    tuned = peft.get_peft_model(net, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"), autocast_adapter_dtype=False).train()
    trained = [parameter for parameter in tuned.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-4, fused=True)
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(model)(TEXT.read_text())["input_ids"])

    def head(hidden: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(net.lm_head(hidden).float(), targets, reduction="sum") / TOKENS

    seconds = []
    for row in ids.split(TOKENS + 1)[:STEPS]:
        start = time.perf_counter()
        hidden = net.model(input_ids=row[None, :-1], use_cache=False).last_hidden_state[0]
        parts = zip(hidden.split(128), row[1:].split(128))
        loss = sum(checkpoint(head, *part, use_reentrant=False) for part in parts) if saves_memory else head(hidden, row[1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return "PyTorch, checkpointed" if saves_memory else "PyTorch with PEFT", peak, min(seconds)


def picture(ours: list[Point], theirs: list[Point]) -> str:
    """Memory is on a logarithmic axis."""
    first = math.floor(math.log2(min(mib for _, mib, _ in ours)))
    last = math.ceil(math.log2(max(mib for _, mib, _ in ours + theirs)))
    slowest = max(seconds for _, _, seconds in ours + theirs)
    tick = next(size for size in (0.5, 1, 2, 5, 10, 20, 50, 100, 1000) if slowest / size < 6)
    top = (slowest // tick + 1) * tick

    def at(mib: float, seconds: float) -> tuple[int, int]:
        return round(70 + (math.log2(mib) - first) / (last - first) * 620), round(290 - seconds / top * 250)

    def text(x: int, y: int, words: object, anchor: str = "middle", colour: str = "#333") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = ['<rect width="720" height="340" fill="white"/>', text(70, 24, "Seconds for a step", "start"), text(380, 332, "Peak memory of the whole process, in MiB")]
    for power in range(first, last + 1):
        x = at(2**power, 0)[0]
        parts += [f'<path d="M{x} 40V290" stroke="#e4e4e4"/>', text(x, 308, f"{2**power:,}")]
    for i in range(round(top / tick) + 1):
        y = at(1, i * tick)[1]
        parts += [f'<path d="M70 {y}H690" stroke="#e4e4e4"/>', text(62, y + 4, f"{i * tick:g}", "end")]
    places = [at(mib, seconds) for _, mib, seconds in ours]
    parts.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in places)}" fill="none" stroke="#1f6fb2" stroke-width="2"/>')
    parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="#1f6fb2"/>' for x, y in places]
    parts.append(text(places[0][0] + 10, places[0][1] + 24, "slimgrad, under each budget", "start", "#1f6fb2"))
    for name, mib, seconds in theirs:
        x, y = at(mib, seconds)
        parts += [f'<circle cx="{x}" cy="{y}" r="5" fill="#c8501e"/>', text(x - 10, y - 6, name, "end", "#c8501e")]
    return '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 340" font-family="sans-serif" font-size="14">\n' + "\n".join(parts) + "\n</svg>\n"


def main() -> None:
    program, model, path, *budgets = sys.argv[1:]
    ours = [slimgrad(program, model, int(budget)) for budget in budgets]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        theirs = [pool.apply(pytorch, (model, saves_memory)) for saves_memory in (False, True)]
    for name, mib, seconds in ours + theirs:
        print(f"| {name} | {mib:,.0f} | {seconds:.1f} |")
    Path(path).write_text(picture(ours, theirs))


if __name__ == "__main__":
    main()
