"""How the PyTorch peers are timed and measured."""

import time
from collections.abc import Callable
from pathlib import Path


def seconds_of(step: Callable[[], None], count: int) -> list[float]:
    """The time of each of `count` steps."""
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return seconds


def status_mib(name: str) -> float:
    """A line of /proc/self/status, such as VmHWM."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024


def restart_peak_resident() -> None:
    """VmHWM starts again from what the process holds now."""
    Path("/proc/self/clear_refs").write_text("5")


def has_bfloat16_products() -> bool:
    """Without them, PyTorch is many times faster in float32."""
    return "bf16" in Path("/proc/cpuinfo").read_text()
