"""Every door on shapes that nothing was tuned to, beside plain torch or SciPy; and start-up."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from benchmarks.harness import Row, duration, race, speedup
from benchmarks.networks import random_network, similarities
from reid_layers import functional, match
from reid_layers.matching.search import total_of_scores
from reid_layers.ops.consistent_association import choose_scheme
from reid_layers.reference import consistent_association as relaxed

Contenders = tuple[Callable[[], object], Callable[[], object]]


def _average_linkage(embeddings: Tensor, cameras: Tensor, threshold: float) -> np.ndarray:
    unit = torch.nn.functional.normalize(embeddings.float())
    distances = (1 - unit @ unit.T).masked_fill_(cameras[:, None] == cameras, 1e6).clamp_(min=0)
    tree = linkage(squareform(distances.numpy(), checks=False), "average")
    return fcluster(tree, 1 - threshold, "distance")


def _match_row(work: str, embeddings: Tensor, cameras: Tensor, threshold: float) -> Row:
    ours, quick, theirs = race(
        lambda: match(embeddings, cameras, threshold=threshold),
        lambda: match(embeddings, cameras, threshold=threshold, effort=0.05),
        lambda: _average_linkage(embeddings, cameras, threshold),
        rounds=3,
    )
    unit = torch.nn.functional.normalize(embeddings.float())
    linked = total_of_scores(
        unit @ unit.T, _average_linkage(embeddings, cameras, threshold), threshold
    )
    full, short = (
        match(embeddings, cameras, threshold=threshold, effort=effort).objective
        for effort in (1, 0.05)
    )
    measured = (
        f"{duration(ours)}, objective {full:.1f}; at effort 0.05 {duration(quick)}, {short:.1f}; "
        f"SciPy's average linkage {duration(theirs)}, {linked:.1f}"
    )
    return Row(f"`match`, {len(cameras):,} x {embeddings.shape[1]:,}, {work}", measured)


def _matching() -> Iterator[Row]:
    embeddings, _, cameras = random_network(3, 37, 67, 1.1, 0.8)
    yield _match_row("3 cameras", embeddings, cameras, 0.25)
    embeddings, _, cameras = random_network(2, 3000, 63, 1.0, 0.8)
    yield _match_row("2 cameras", embeddings, cameras, 0.25)
    embeddings, _, cameras = random_network(30, 500, 97, 1.3, 0.5)
    yield _match_row("30 cameras, float16", embeddings.half(), cameras, 0.2)
    embeddings, labels, cameras = random_network(7, 2500, 2049, 4.0)
    seen = labels < 2500 >> cameras
    yield _match_row(
        "cameras of 39 to 2,500, strided", embeddings[seen].T.contiguous().T, cameras[seen], 0.04
    )
    yield _match_row(
        "7 distinct vectors", torch.randn(7, 16)[labels[:6000] % 7], torch.arange(6000) % 5, 0.5
    )


def _solver(m: int, n: int, batch: int, dtype: torch.dtype, partial: bool) -> Contenders:
    similarity = similarities(m, n, batch).to(dtype)
    counts = (n >> torch.arange(m) % 4).expand(batch, m) if partial else None
    scheme = choose_scheme(n, partial=partial)
    return (
        lambda: functional.consistent_association(similarity, counts, partial=partial),
        lambda: relaxed.consistent_association(similarity, counts, scheme),
    )


def _operators() -> Iterator[tuple[str, Contenders]]:
    yield "2x333", _solver(2, 333, 1, torch.float32, False)
    yield "30x9", _solver(30, 9, 1, torch.float32, False)
    yield "5x67, very unequal, float64", _solver(5, 67, 1, torch.float64, True)
    yield "1,000 x 3x5", _solver(3, 5, 1000, torch.float32, False)


def _start_up() -> Iterator[Row]:
    def python(*arguments: str) -> Callable[[], object]:
        root = Path(__file__).parents[1]
        return lambda: subprocess.check_output([sys.executable, *arguments], cwd=root)

    helping, ours, bare = race(
        python("-m", "reid_layers.cli", "--help"),
        python("-c", "from reid_layers import *"),
        python("-c", "import torch"),
        rounds=3,
    )
    yield Row("`reid-layers --help`", duration(helping), "0.3 s", helping < 0.3)
    yield Row("Importing every public name", f"{duration(ours)}; torch alone {duration(bare)}")


def run() -> Iterator[Row]:
    torch.manual_seed(0)
    yield from _start_up()
    yield from _matching()
    threads = torch.get_num_threads()
    for work, contenders in _operators():
        for count in sorted({threads, 1}, reverse=True):
            torch.set_num_threads(count)
            ours, theirs = race(*contenders, rounds=1)
            name = f"The default solver, {work}{', one thread' if count == 1 else ''}"
            yield speedup(name, ours, {"the same scheme in torch": theirs}, 2)
    torch.set_num_threads(threads)
