#!/usr/bin/env python3
"""Runs each workload in PyTorch and in slimgrad in turn, and prints a table of times, ratios and peak memory.

Start it through bench/run.sh, which builds the programs and installs both of PyTorch's builds.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pytorch_timing import has_bfloat16_products

ALL_MODES = ("eager", "lean", "compiled")
BOTH = ("keep", "recompute")


class Workload(NamedTuple):
    steps: int  # That are timed in one run.
    modes: tuple[str, ...]  # PyTorch's.
    policies: tuple[str, ...]
    operations: int = 0  # Of its products, with none redone, half of causal attention's, and direct convolutions.
    traffic: int = 0  # The bytes that it must read and write.
    type: str = "float32"


GPT2 = 6 * 2048 * 768 * (50257 + 12 * (12 * 768 + 512))
RESNET18 = 32 * (6 * 1_814_073_344 - 2 * 118_013_952)
WORKLOADS = {
    "lora": Workload(1, ALL_MODES, BOTH, 2048 * (4 * 134_479_872 + 6 * 2_442_240 + 6 * 30 * 576 * 512), type="bfloat16"),
    "gpt2_bf16": Workload(1, ALL_MODES, BOTH, GPT2, type="bfloat16"),
    "gpt2": Workload(1, ALL_MODES, BOTH, GPT2),
    "wide": Workload(3, ALL_MODES, BOTH, 2 * 2 * 128 * 256 * 2**19),
    "head": Workload(1, ALL_MODES, BOTH, 6 * 2048 * 768 * 50257),
    "convnet": Workload(7, ALL_MODES, BOTH, 6 * 256 * 6_108_624),
    "resnet18": Workload(1, ALL_MODES, BOTH, RESNET18),
    "resnet18_bf16": Workload(1, ALL_MODES, ("keep",), RESNET18, type="bfloat16"),
    "lstm": Workload(7, ("eager",), ("keep",), 16_000 * 512 * (6 * 128 + 4 * 32)),
    "swish": Workload(9, ALL_MODES, ("keep",), traffic=3 * 4 * 2**26),
    "tiny": Workload(5000, ALL_MODES, ("keep",)),
    "batch1": Workload(15, ALL_MODES, ("keep",), traffic=7 * 4 * 8 * 768 * 3072),
    "odd": Workload(50, ALL_MODES, ("keep",), 6 * 37 * 8 * 333 * 1001),
    "thin": Workload(7, ALL_MODES, ("keep",)),
}
GPU_ONLY = ("gpt2_16x1024", "gpt2_64x128", "llama1b", "llama1b_8bit", "resnet18_128")
WORKLOADS |= {name: Workload(10, ("eager", "compiled"), BOTH, type="bfloat16") for name in GPU_ONLY}
# A set-up of PyTorch goes on only if its best run is this close to the fastest: after the first round, and after later ones.
CONTENDER = (1.75, 1.25)


class Job(NamedTuple):
    command: list[str]
    environment: dict[str, str]

    def run(self) -> dict[str, Any] | None:
        """The line of JSON that it prints, or None if it fails."""
        result = subprocess.run(self.command, env=self.environment, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            return json.loads(result.stdout.splitlines()[-1])
        print(f"failed: {' '.join(self.command)}\n{result.stderr[-500:]}", file=sys.stderr)
        return None


def our_job(args: argparse.Namespace, program: str, *options: str) -> Job:
    return Job([str(args.program.with_name(program)), *options], dict(os.environ, OMP_NUM_THREADS=str(args.threads)))


def pytorch_job(args: argparse.Namespace, python: Path, *options: str) -> Job:
    """PyTorch is at its best with huge pages, with tcmalloc, and with OpenBLAS left to pick its own kernels."""
    environment = {name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    environment |= {"OMP_NUM_THREADS": str(args.threads), "THP_MEM_ALLOC_ENABLE": "1", "USE_HUB_KERNELS": "0"}
    if (tcmalloc := python.parents[1] / "lib/libtcmalloc_minimal.so").exists():
        environment["LD_PRELOAD"] = str(tcmalloc)
    return Job([str(python), str(Path(__file__).with_name("pytorch_steps.py")), *options], environment)


def peer_of(name: str, args: argparse.Namespace) -> tuple[str, str]:
    """PyTorch's workload and type. On a processor without bfloat16 products it is far faster in float32."""
    return name.removesuffix("_bf16").removesuffix("_8bit"), WORKLOADS[name].type if args.has_bfloat16 else "float32"


def jobs_of(names: list[str], args: argparse.Namespace) -> dict[str, Job]:
    """The workloads have one peer. Each job is under the first two cells of its row."""
    workload = WORKLOADS[names[0]]
    on_gpu = args.device == "cuda"
    steps = ["--steps", str(max(workload.steps, 10) if on_gpu else workload.steps)]
    theirs, their_type = peer_of(names[0], args)
    jobs = {}
    for python in args.python:
        for mode in (mode for mode in workload.modes if mode in args.modes):
            options = [theirs, mode, "--type", their_type, *steps, "--device", args.device]
            jobs[f"{theirs} | PyTorch {python.parents[1].name}, {mode}, {their_type}"] = pytorch_job(args, python, *options)
    for name in names:
        policies = WORKLOADS[name].policies
        program = ["bench_lora"] if name == "lora" else [args.program.name, "--workload", name, "--device", args.device]
        for save in policies + ("offload",) * (on_gpu and "recompute" in policies) + ("budget",) * (on_gpu and args.must_win):
            jobs[f"{name} | slimgrad {save}"] = our_job(args, *program, "--save", save, *steps)
    return jobs


def limit_rate(workload: Workload, args: argparse.Namespace) -> float:
    """Bytes a second in a copy, or else operations a second: the processor's peak, or on a GPU those of a large product."""
    if not workload.operations + workload.traffic:
        return 1.0
    if args.device == "cpu" and not workload.traffic:
        return our_job(args, "bench_peak").run()[workload.type]
    probe, amount = ("copy", 2 * 4 * 2**26) if workload.traffic else ("product", 2 * 2048**3)
    timed = our_job(args, args.program.name, "--workload", probe, "--device", args.device).run()
    return amount / timed["step_seconds"] if timed else float("nan")


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 0.1 else f"{seconds:.3f} s"


Runs = dict[str, list[dict[str, Any] | None]]


def median_seconds(runs: Runs) -> dict[str, float]:
    """Of each job that has run, and never failed."""
    return {label: statistics.median(run["step_seconds"] for run in each) for label, each in runs.items() if each and all(each)}


def peak_mib(runs: Runs, label: str) -> float:
    return max(run["peak_mib"] for run in runs[label])


def fastest_peer(runs: Runs) -> tuple[float, float]:
    """The seconds and the peak of PyTorch's fastest set-up so far."""
    theirs = [(time, peak_mib(runs, label)) for label, time in median_seconds(runs).items() if "| PyTorch" in label]
    return min(theirs, default=(float("nan"), 0))


def compare(names: list[str], args: argparse.Namespace) -> bool:
    """Prints the rows of workloads that have one peer, and returns whether every run succeeded."""
    workload, jobs = WORKLOADS[names[0]], jobs_of(names, args)
    runs = {label: [] for label in jobs}
    rates = []
    for done in range(args.rounds):
        rates.append(limit_rate(workload, args))
        for label, job in jobs.items():
            if label.endswith("slimgrad budget"):
                job = job._replace(command=[*job.command, "--budget", str(int(fastest_peer(runs)[1] / 2))])
            runs[label].append(job.run())
            if args.device == "cuda":  # A GPU's time may run out before the table.
                print(label, runs[label][-1], file=sys.stderr, flush=True)
        seconds = median_seconds(runs)
        fastest, their_peak = fastest_peer(runs)
        slowest = CONTENDER[min(done, 1)] * fastest
        jobs = {label: job for label, job in jobs.items()
                if label in seconds and ("| slimgrad" in label or min(run["step_seconds"] for run in runs[label]) <= slowest)}
    rate = statistics.median(rates)
    limit = (workload.operations + workload.traffic) / rate
    if limit:
        print(f"| {peer_of(names[0], args)[0]} | Limit, at {rate / 1e9:.0f} {'GB' if workload.traffic else 'GFLOP'}/s | {duration(limit)} | | | |")
    for label in runs:
        if label not in seconds:
            print(f"| {label} | failed | | | |", flush=True)
            continue
        time, peak = seconds[label], peak_mib(runs, label)
        share = f"{limit / time:.0%}" if limit else ""
        print(f"| {label} | {duration(time)} | {fastest / time:.2f}x | {share} | {peak:,.0f} |", flush=True)
    # A Budget that does not fit has only lost.
    if any(label not in seconds and not label.endswith("slimgrad budget") for label in runs):
        return False
    if not args.must_win:
        return True
    winners = {label.split(" | ")[0] for label in seconds if seconds[label] <= fastest and 2 * peak_mib(runs, label) <= their_peak}
    for name in sorted(set(names) - winners):
        print(f"{name}: no policy has PyTorch's speed in half its memory", file=sys.stderr)
    return winners >= set(names)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"some of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--python", type=Path, action="append", help=argparse.SUPPRESS)
    parser.add_argument("--modes", type=lambda text: text.split(","), default=ALL_MODES, help=f"PyTorch's, some of {','.join(ALL_MODES)}")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each row, taken in turn; the median counts")
    parser.add_argument("--must-win", action="store_true", help="fail unless a policy has PyTorch's speed in half its memory; on a GPU, also run Budget in that")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.python = [python.absolute() for python in args.python or [Path(sys.executable)]]
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    if unknown := set(args.modes) - set(ALL_MODES):
        parser.error(f"there is no mode {unknown.pop()}")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

    print("Speed is relative to PyTorch's fastest set-up.")
    if args.device == "cuda":
        print("Memory is the peak of the bytes that tensors hold on the GPU.\n")
    else:
        print("Memory is the peak resident set: slimgrad's whole process, and PyTorch's less what it holds at the start.\n")
    print("| Workload | Run | Step | Speed | Of the limit | Peak MiB |\n|---|---|---|---|---|---|")
    names = args.workloads or [name for name in WORKLOADS if name not in (GPU_ONLY if args.device == "cpu" else ["lora"])]
    args.has_bfloat16 = args.device == "cuda" or has_bfloat16_products()
    groups = itertools.groupby(names, lambda name: peer_of(name, args))
    sys.exit(0 if all([compare(list(group), args) for _, group in groups]) else 1)


if __name__ == "__main__":
    main()
