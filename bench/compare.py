#!/usr/bin/env python3
"""Runs each workload in PyTorch and in slimgrad in turn, and prints a table of times, ratios and peak memory.

Start it through bench/run.sh, which builds the programs and finds a Python that has PyTorch.
"""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys

ALL_MODES = ["eager", "lean", "compiled"]
BOTH = ["keep", "recompute"]

# Timed steps in one run, PyTorch's modes, our save policies, and what a step cannot do without: the floating-point
# operations of its products (none redone, and half of causal attention's), and the bytes that it must read and write.
WORKLOADS = {
    "wide": (5, ALL_MODES, BOTH, 2 * 2 * 128 * 256 * 2**19, 0),
    "head": (1, ["eager", "lean"], BOTH, 6 * 2048 * 768 * 50257, 0),
    "gpt2": (2, ALL_MODES, BOTH, 6 * 2048 * 768 * (50257 + 12 * (12 * 768 + 512)), 0),
    "convnet": (7, ALL_MODES, BOTH, 6 * 256 * 6_108_624, 0),
    "resnet18": (2, ALL_MODES, BOTH, 32 * (6 * 1_814_073_344 - 2 * 118_013_952), 0),
    "swish": (9, ALL_MODES, ["keep"], 0, 3 * 4 * 2**26),
    "tiny": (5000, ALL_MODES, ["keep"], 0, 0),
    "batch1": (15, ["eager", "lean"], ["keep"], 0, 7 * 4 * 8 * 768 * 3072),
    "odd": (50, ["eager", "lean"], ["keep"], 6 * 37 * 8 * 333 * 1001, 0),
    "thin": (7, ["eager", "lean"], ["keep"], 0, 0),
    "lstm": (7, ["eager"], BOTH, 16_000 * 512 * (6 * 128 + 4 * 32), 0),
}
# The operations of the product probe, and the bytes of the copy probe.
PROBES = {"product": 2 * 2048**3, "copy": 2 * 4 * 2**26}


def measure(command, environment):
    """The JSON line that the command prints, or None if it fails."""
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return json.loads(result.stdout.splitlines()[-1])
    print(f"failed: {' '.join(command)}\n{result.stderr[-500:]}", file=sys.stderr)
    return None


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 0.1 else f"{seconds:.3f} s"


def compare(workload, args):
    """Prints the workload's rows, and returns whether every run succeeded."""
    steps, modes, policies, operations, traffic = WORKLOADS[workload]
    if args.device == "cuda":
        steps, policies = max(steps, 20), policies + ["offload"] * ("recompute" in policies)
    ours = dict(os.environ, OMP_NUM_THREADS=str(args.threads))
    # Huge pages, and OpenBLAS left to pick its own kernels, are PyTorch's best.
    theirs = {name: value for name, value in ours.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    theirs["THP_MEM_ALLOC_ENABLE"] = "1"
    script = str(pathlib.Path(__file__).with_name("pytorch_steps.py"))
    jobs = {f"PyTorch {mode}": ([sys.executable, script, workload, mode], theirs) for mode in modes}
    jobs |= {f"slimgrad {save}": ([args.program, "--workload", workload, "--save", save], ours) for save in policies}
    if workload == "gpt2":  # gpt2_bf16 is set against the same runs of PyTorch.
        jobs |= {f"slimgrad {save}, gpt2_bf16": ([args.program, "--workload", "gpt2_bf16", "--save", save], ours) for save in policies}

    runs = {name: [] for name in jobs}
    probe = "copy" if traffic else "product"
    rates = []
    for _ in range(args.rounds):
        for name, (command, environment) in jobs.items():
            if timed := measure([args.program, "--workload", probe, "--device", args.device], ours):
                rates.append(PROBES[probe] / timed["step_seconds"])
            runs[name].append(measure([*command, "--steps", str(steps), "--device", args.device], environment))
    seconds = {name: statistics.median(run["step_seconds"] for run in each) for name, each in runs.items() if all(each)}
    fastest = min((time for name, time in seconds.items() if name.startswith("PyTorch")), default=float("nan"))
    rate = statistics.median(rates or [float("nan")])
    limit = (operations + traffic) / rate
    if limit:
        print(f"| {workload} | Limit, at {rate / 1e9:.0f} {'GB' if traffic else 'GFLOP'}/s | {duration(limit)} | | | |")
    for name, each in runs.items():
        if name not in seconds:
            print(f"| {workload} | {name} | failed | | | |", flush=True)
            continue
        share = f"{limit / seconds[name]:.0%}" if limit else ""
        peak = max(run["peak_mib"] for run in each)
        print(f"| {workload} | {name} | {duration(seconds[name])} | {fastest / seconds[name]:.2f}x | {share} | {peak:,.0f} |", flush=True)
    return len(seconds) == len(runs)


def main():
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"some of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each row, taken in turn; the median counts")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

    print("Speed is relative to PyTorch's fastest mode.")
    if args.device == "cuda":
        print("Memory is the peak of the bytes that tensors hold on the GPU.\n")
    else:
        print("Memory is the peak resident set: slimgrad's whole process, and PyTorch's less what it holds at the start.\n")
    print("| Workload | Run | Step | Speed | Of the limit | Peak MiB |\n|---|---|---|---|---|---|")
    sys.exit(0 if all([compare(workload, args) for workload in args.workloads or WORKLOADS]) else 1)


if __name__ == "__main__":
    main()
