"""Fine-tunes one model under each of several memory budgets, beside PyTorch with PEFT, and draws the result.

usage: budgets.py BUILD_FOLDER MODEL PICTURE BUDGET_IN_MIB...

Both train adapters of rank 8 on every projection in bfloat16, with AdamW and clipping, on 1 x 512 tokens. Where the processor
has no bfloat16 products, PyTorch runs in float32. It needs torch, transformers and peft, and the targets slimgrad_cli and
bench_budgets_chart. Memory is the peak of the whole process, and a time is that of the fastest step.
"""

import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pytorch_timing import has_bfloat16_products, restart_peak_resident, seconds_of, status_mib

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


def pytorch(model: str, mode: str) -> Point:
    import torch
    from pytorch_lora import Lora
    from transformers import AutoTokenizer

    number = "bfloat16" if has_bfloat16_products() else "float32"
    net = Lora(mode, getattr(torch, number), model)
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-4, fused=True)
    rows = iter(torch.tensor([AutoTokenizer.from_pretrained(model)(TEXT.read_text())["input_ids"]]).split(TOKENS + 1, 1))

    def step() -> None:
        row = next(rows)
        net(row[:, :-1], row[:, 1:]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()

    restart_peak_resident()  # The peak of loading is not held against it.
    seconds = min(seconds_of(step, STEPS))
    return f"PyTorch, {number}{', checkpointed' * (mode == 'lean')}", status_mib("VmHWM"), seconds


def main() -> None:
    build, model, path, *budgets = sys.argv[1:]
    ours = [slimgrad(f"{build}/bin/slimgrad", model, int(budget)) for budget in budgets]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        theirs = [pool.apply(pytorch, (model, mode)) for mode in ("eager", "lean")]
    for name, mib, seconds in ours + theirs:
        print(f"| {name} | {mib:,.0f} | {seconds:.1f} |")
    points = [f"curve {mib} {seconds} slimgrad, under each budget" for _, mib, seconds in ours]
    points += [f"mark {mib} {seconds} {name}" for name, mib, seconds in theirs]
    Path(path).write_text(subprocess.check_output(f"{build}/bench/bench_budgets_chart", input="\n".join(points), text=True))


if __name__ == "__main__":
    main()
