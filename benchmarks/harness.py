"""Times contenders side by side, and describes a result."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

SHARED = Path(__file__).parents[2] / "shared"


class Row(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool | None = None  # None where there is no target, or it could not be measured


def devices() -> list[str]:
    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def time_once(call: Callable[[], object], repeats: int = 1) -> float:
    """Seconds per call, with the GPU's queue drained before and after."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def race(*calls: Callable[[], object], rounds: int = 5, seconds: float = 0.05) -> list[float]:
    """Median seconds of each call. They warm up, then take turns, so drift hits all alike."""
    repeats = []
    for call in calls:
        first = time_once(call)
        warm = time_once(call) if first < 1 else first
        repeats.append(max(1, int(seconds / warm)))
    times = [list(map(time_once, calls, repeats)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    value = seconds * scale
    return f"{value:.3g} {unit}" if value < 999 else f"{value:,.0f} {unit}"


def speedup(work: str, ours: float, peers: dict[str, float], target: float | None = None) -> Row:
    """Compares our seconds with the fastest peer's."""
    name = min(peers, key=peers.__getitem__)
    ratio = peers[name] / ours
    shown = f"{ratio:.1f}" if ratio < 100 else f"{ratio:,.0f}"
    measured = f"{duration(ours)}; {name} {duration(peers[name])}; {shown}x"
    if target is None:
        return Row(work, measured)
    return Row(work, measured, f"{target:g}x", ratio >= target)
