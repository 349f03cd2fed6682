"""The relaxed solver beside the same arithmetic in torch, eager and compiled."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from benchmarks.harness import Row, compiled, devices, race, speedup, time_once
from benchmarks.networks import similarities
from reid_layers.ops.consistent_association import (
    PAPER_ITERATIONS,
    choose_scheme,
    consistent_association,
)
from reid_layers.reference import consistent_association as reference
from reid_layers.reference.consistent_association import Problem, Scheme

PAPER_SIZES = [(1, 3, 30), (1, 4, 21), (64, 3, 30)]
DEFAULT_SIZES = [(16, 3, 30), (8, 4, 21), (1, 3, 200), (1, 6, 750)]
# Past this many people, torch's runs are too long to sit through.
MOST_PEOPLE_RUN_WHOLE = 200


def _problem(similarity: Tensor, scheme: Scheme) -> Problem:
    counts = torch.full(similarity.shape[:2], similarity.shape[-1], device=similarity.device)
    return reference.prepare(similarity, counts, scheme)


def _looped(step: Callable[..., Tensor], problem: Problem, scheme: Scheme) -> Callable[[], Tensor]:
    def loop() -> Tensor:
        h = problem.start
        for _ in range(scheme.iterations):
            h = step(h, problem, scheme)
        return h

    return loop


def _replayed(call: Callable[[], object]) -> Callable[[], object]:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def _paper_row(device: str, batch: int, m: int, n: int) -> Row:
    similarity = similarities(m, n, batch).to(device)
    scheme = choose_scheme(n, iterations=PAPER_ITERATIONS)
    problem = _problem(similarity, scheme)
    fused = _looped(compiled(reference.paper_step), problem, scheme)
    peers: dict[str, Callable[[], object]] = {"torch.compile": fused}
    if device == "cuda":
        peers = {"torch.compile in a CUDA graph": _replayed(fused)}
    else:
        peers["eager torch"] = _looped(reference.paper_step, problem, scheme)
    ours, *times = race(
        lambda: consistent_association(similarity, step=scheme.step, iterations=scheme.iterations),
        *peers.values(),
        rounds=3,
    )
    work = f"The paper's {scheme.iterations:,} iterations, {batch} x {m}x{n}, {device}"
    return speedup(work, ours, dict(zip(peers, times, strict=True)), 5 if device == "cuda" else 10)


def _accuracy(h: Tensor) -> float:
    a, b = torch.triu_indices(h.shape[1], h.shape[1], 1)
    return float((h[:, a, b].argmax(-1).cpu() == torch.arange(h.shape[-1])).float().mean())


def _iterations_to_reach(similarity: Tensor, accuracy: float) -> int:
    """The fewest, on a ladder, after which the paper's iteration is within half a point."""
    n = similarity.shape[-1]
    for iterations in (round(n * 1.25**rung) for rung in range(4, 22)):
        reached = _accuracy(consistent_association(similarity, iterations=iterations))
        if reached >= accuracy - 0.005:
            break
    return iterations


def _default_rows(device: str, samples: int, m: int, n: int) -> Iterator[Row]:
    """Accuracy comes from several problems, and the times are for solving them one at a time."""
    problems = similarities(m, n, samples).to(device)
    accuracy = _accuracy(consistent_association(problems))
    work = f"The default solver, {m}x{n} ({accuracy:.1%} right), {device}"
    smaller = min(n, MOST_PEOPLE_RUN_WHOLE)
    proxy = similarities(m, smaller, samples).to(device)
    needed = _iterations_to_reach(proxy, _accuracy(consistent_association(proxy))) * n // smaller
    scheme, paper = choose_scheme(n), choose_scheme(n, iterations=3 if n > smaller else 100)
    loops = [
        _looped(step, _problem(problems[:1], paper), paper)
        for step in (reference.paper_step, compiled(reference.paper_step))
    ]
    ours, eager, fused = race(
        lambda: [consistent_association(problem) for problem in problems],
        *loops,
        rounds=1 if n > smaller else 3,
    )
    how = "extrapolated: " if n > smaller else ""
    peers = {
        f"the paper's in {name} ({how}{needed:,} iterations)": seconds / paper.iterations * needed
        for name, seconds in (("eager torch", eager), ("torch.compile", fused))
    }
    yield speedup(work, ours / samples, peers, 100)
    same = time_once(
        lambda: [reference.consistent_association(one[None], None, scheme) for one in problems]
    )
    yield speedup(work, ours / samples, {"the same scheme in torch": same / samples}, 2)


def run() -> Iterator[Row]:
    # Denormals would slow torch down for no reason of its own.
    torch.set_flush_denormal(True)
    for device in devices():
        for size in PAPER_SIZES + [(256, 3, 30)] * (device == "cuda"):
            yield _paper_row(device, *size)
        for size in DEFAULT_SIZES:
            yield from _default_rows(device, *size)
    torch.set_flush_denormal(False)
    if "cuda" not in devices():
        yield Row("The paper's iteration on a GPU", "not measured: no GPU", "5x")
