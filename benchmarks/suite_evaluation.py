"""Retrieval and re-ranking, beside torchreid where it imports with its Cython evaluator built.

torchreid's re-ranking of Market-1501 takes about a minute and 9 GB, so it runs only with
REID_LAYERS_SLOW_PEERS=1.
"""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from benchmarks.harness import SHARED, Row, devices, duration, race, speedup, time_once
from benchmarks.networks import random_retrieval
from benchmarks.torchreid_peer import Figures, score_distances
from benchmarks.torchreid_peer import is_installed as has_peer
from benchmarks.torchreid_peer import score as theirs
from reid_layers.evaluation import evaluate, evaluate_distances

# The arguments of `evaluate`.
Task = list[Any]

FILES = [SHARED / "embeddings" / f"market_{part}.npz" for part in ("query", "gallery")]
# torchreid's figures for those files, for when it cannot be run.
RECORDED = {False: (0.91360, 0.96882, 0.77185), True: (0.93141, 0.96289, 0.89487)}
NO_PEER = "torchreid with its Cython evaluator does not import"
MOST_GIGABYTES = 1.5


def market(copies: int = 1) -> Task:
    """The shared embeddings. Each further copy of the gallery is blurred by its own noise."""
    files = [np.load(path) for path in FILES]
    task = [file[name] for name in ("embeddings", "labels", "cameras") for file in files]
    query, gallery = (torch.from_numpy(x).float() for x in task[:2])
    random = torch.Generator().manual_seed(0)
    noise = (
        gallery.std() / 2 * torch.randn(gallery.shape, generator=random) for _ in range(copies - 1)
    )
    task[:2] = query, torch.cat([gallery, *(gallery + x for x in noise)])
    task[3], task[5] = np.tile(task[3], copies), np.tile(task[5], copies)
    return task


def ours(task: Task, rerank: bool = False) -> Figures:
    ranking = evaluate(*task, rerank=rerank)
    return ranking.rank(1), ranking.rank(5), ranking.mean_ap


def _measure(
    score: Callable[..., Figures], rerank: bool, copies: int
) -> tuple[Figures, float, float]:
    task = market(copies)
    if score is theirs:
        import_module("torchreid")
    start = time.perf_counter()
    figures = score(task, rerank)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return figures, seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def alone(
    score: Callable[..., Figures], rerank: bool, copies: int = 1
) -> tuple[Figures, float, float]:
    """The figures, seconds and whole peak gigabytes of a first call in a new process."""
    # A spawned process would inherit this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure, score, rerank, copies).result()


def timing(work: str, calls: list[Callable[[], object]], target: float, rounds: int = 3) -> Row:
    """Races our call against the peer's."""
    if not has_peer():
        return Row(work, f"{duration(race(calls[0], rounds=rounds)[0])}; {NO_PEER}", f"{target:g}x")
    seconds = race(*calls, rounds=rounds)
    return speedup(work, seconds[0], {"torchreid": seconds[1]}, target)


def both(task: Task, device: str = "cpu", rerank: bool = False) -> list[Callable[[], object]]:
    moved = [x.to(device) for x in task[:2]] + task[2:]
    return [partial(score, moved, rerank) for score in (ours, theirs)]


def retrieval_rows() -> Iterator[Row]:
    task = market()
    found, _, gigabytes = alone(ours, False)
    expected, _, peer_gigabytes = alone(theirs, False) if has_peer() else (RECORDED[False], 0, 0)
    gap = max(abs(a - b) for a, b in zip(found, expected, strict=True))
    source = "torchreid" if has_peer() else "torchreid's recorded figures"
    figures = ", ".join(f"{x:.5f}" for x in found)
    yield Row(
        "Market-1501: rank-1, rank-5, mAP",
        f"{figures}; {gap:.0e} from {source}",
        "1e-4",
        gap <= 1e-4,
    )
    for device in devices():
        yield timing(f"Market-1501, `evaluate`, {device}", both(task, device), 5)
    peer_memory = f"; torchreid {peer_gigabytes:.2f} GB" if has_peer() else ""
    yield Row("Market-1501, peak memory with torch", f"{gigabytes:.2f} GB{peer_memory}")
    matrix, ids = torch.cdist(*task[:2]).numpy(), task[2:]
    calls: list[Callable[[], object]] = [
        lambda: evaluate_distances(matrix, *ids),
        lambda: score_distances(matrix, ids),
    ]
    yield timing("Market-1501, `evaluate_distances`", calls, 2, rounds=1)


def reranking_rows() -> Iterator[Row]:
    found, seconds, gigabytes = alone(ours, True)
    work = "Re-ranking Market-1501"
    if has_peer() and os.environ.get("REID_LAYERS_SLOW_PEERS") == "1":
        expected, peer_seconds, peer_gigabytes = alone(theirs, True)
        yield speedup(f"{work}, first call", seconds, {"torchreid": peer_seconds}, 10)
        source, peer_memory = "torchreid", f"; torchreid {peer_gigabytes:.1f} GB"
    else:
        reason = "torchreid runs only with REID_LAYERS_SLOW_PEERS=1" if has_peer() else NO_PEER
        yield Row(f"{work}, first call", f"{duration(seconds)}; {reason}", "10x")
        expected, source, peer_memory = RECORDED[True], "torchreid's recorded", ""
    close = abs(found[2] - expected[2]) <= 2e-3
    yield Row(f"{work}: mAP", f"{found[2]:.5f}; {source} {expected[2]:.5f}", "2e-3", close)
    memory, small = f"{gigabytes:.2f} GB{peer_memory}", gigabytes < MOST_GIGABYTES
    yield Row(f"{work}, peak memory with torch", memory, f"{MOST_GIGABYTES} GB", small)
    for device in devices()[1:]:
        yield Row(f"{work}, {device}", duration(race(both(market(), device, True)[0], rounds=3)[0]))
    seconds = time_once(partial(ours, market(10)))
    yield Row("Ten times the gallery (159,130), `evaluate`", duration(seconds))
    found, seconds, gigabytes = alone(ours, True, 10)
    measured = f"{duration(seconds)}, {gigabytes:.2f} GB, mAP {found[2]:.3f}"
    yield Row(
        "Ten times the gallery, re-ranking", measured, "runs", found[2] > RECORDED[False][2] / 2
    )


def run() -> Iterator[Row]:
    if all(path.exists() for path in FILES):
        yield from retrieval_rows()
        yield from reranking_rows()
    else:
        yield Row("Market-1501", "the embeddings in ../shared are absent")
    for queries, gallery, width, noise, rerank in (
        (100, 649, 512, 2.5, False),
        (1000, 10_000, 2048, 3.5, False),
        (1000, 10_000, 256, 100, False),
        (100, 649, 512, 2.5, True),
    ):
        work = f"{'Re-ranking ' * rerank}{queries:,} x {gallery:,} synthetic, {width:,} wide"
        calls = both(random_retrieval(queries, gallery, width, noise), rerank=rerank)
        yield timing(work + ", untrained" * (noise > 10), calls, 2)
