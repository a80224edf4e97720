"""Prints lists of headers to compile together, such that each header is checked as if it were alone.

usage: header_chains.py HUB...

A header gains nothing from coming after those that it includes anyway. So each line is a chain, in which every header includes the one before it. A line starts with
the first hub that all of them include, or with "none". A header for the GPU gets "gpu".
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path("include")


def included_by(header: str) -> set[str]:
    """Only the project's own headers are followed."""
    flags = ["-DSLIMGRAD_CUDA"] * is_for_gpu(header) + ["-DSLIMGRAD_COMPILED", "-DSLIMGRAD_COMPILED_IO"] * ("/lm/" in header)
    rule = subprocess.run(["g++", "-nostdinc", f"-I{ROOT}", "-M", "-MG", "-w", *flags, "-x", "c++", ROOT / header], check=True, text=True, stdout=subprocess.PIPE).stdout
    return {word.removeprefix(f"{ROOT}/") for word in rule.split()}


def is_for_gpu(header: str) -> bool:
    return "/cuda" in header or "/nccl" in header


def fewest_chains(headers: list[str], includes: dict[str, set[str]]) -> list[list[str]]:
    """By a maximum matching of each header with one that it includes."""
    after: dict[str, str] = {}

    def match(header: str, tried: set[str]) -> bool:
        for earlier in headers:
            if earlier != header and earlier in includes[header] and earlier not in tried:
                tried.add(earlier)
                if earlier not in after or match(after[earlier], tried):
                    after[earlier] = header
                    return True
        return False

    chains = [[header] for header in headers if not match(header, set())]
    for chain in chains:
        while chain[-1] in after:
            chain.append(after[chain[-1]])
    return chains


def main() -> None:
    includes = {header: included_by(header) for header in sorted(str(path.relative_to(ROOT)) for path in ROOT.rglob("*.hpp"))}
    groups: dict[str, list[str]] = {}
    for header, included in includes.items():
        for other in included:
            if other != header and header in includes.get(other, ()):
                sys.exit(f"FAILED: {header} and {other} include each other")
        hub = "gpu" if is_for_gpu(header) else next((hub for hub in sys.argv[1:] if hub in included), "none")
        groups.setdefault(hub, []).append(header)
    for hub, headers in groups.items():
        for chain in fewest_chains(headers, includes):
            print(hub, *chain)


if __name__ == "__main__":
    main()
