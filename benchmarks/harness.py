"""Times contenders side by side, and describes a result."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

SHARED = Path(__file__).parents[2] / "shared"
# A call quicker than this has no target: its microseconds are not worth obscure code.
LEAST_TARGETED_SECONDS = 1e-3


class Row(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool | None = None  # None where there is no target, or it could not be measured


def devices() -> list[str]:
    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def step(
    layer: Callable[..., Any], *inputs: Tensor, parameters: Sequence[Tensor] = (), grads: Any = None
) -> Callable[[], object]:
    """A call that runs the layer forward and backward."""
    leaves = [x for x in (*inputs, *parameters) if x.requires_grad]
    return lambda: torch.autograd.grad(layer(*inputs), leaves, grads)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def keep_freed_memory() -> None:
    """Until it has freed a large block, as any training process soon has, glibc returns memory to
    the system after each call, and page faults then swamp every contender's small sizes."""
    torch.empty(30 << 20, dtype=torch.uint8)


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
    table = [list(map(time_once, calls, repeats)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*table, strict=True)]


def held_gigabytes(field: str = "VmRSS:") -> float:
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024 / 1e9


def peak_gigabytes() -> float:
    """The most memory that this process has held. Unlike getrusage's, it is not inherited."""
    return held_gigabytes("VmHWM:")


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    value = seconds * scale
    return f"{value:.3g} {unit}" if value < 999 else f"{value:,.0f} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 100 else f"{ratio:,.0f}x"


def fastest(peers: dict[str, float]) -> str:
    return min(peers, key=peers.__getitem__)


def speedup(work: str, ours: float, peers: dict[str, float], target: float | None = None) -> Row:
    """Compares our seconds with the fastest peer's."""
    name = fastest(peers)
    ratio = peers[name] / ours
    measured = f"{duration(ours)}; {name} {duration(peers[name])}; {times(ratio)}"
    if target is None or ours < LEAST_TARGETED_SECONDS:
        return Row(work, measured)
    return Row(work, measured, f"{target:g}x", ratio >= target)
