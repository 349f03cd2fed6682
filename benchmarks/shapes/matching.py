"""Identities, beside SciPy's clustering and assignment; and the relaxed solver."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.networks import random_network, similarities
from benchmarks.shapes.case import Case
from reid_layers import ConsistentAssociation, matching
from reid_layers.matching.search import total_within
from reid_layers.ops.consistent_association import choose_scheme
from reid_layers.reference import consistent_association as relaxed


def _scores(embeddings: Tensor) -> Tensor:
    unit = normalize(embeddings.float())
    return unit @ unit.T


def _average_linkage(scores: Tensor, cameras: Tensor, threshold: float) -> np.ndarray:
    distances = (1 - scores).masked_fill_(cameras[:, None] == cameras, 1e6).clamp_(min=0)
    tree = linkage(squareform(distances.numpy(), checks=False), "average")
    return fcluster(tree, 1 - threshold, "distance").astype(np.int64) - 1


def _open(work: str, embeddings: Tensor, cameras: Tensor, threshold: float) -> Case:
    ours = partial(matching.match, embeddings, cameras, threshold=threshold)
    scores = _scores(embeddings)
    linked = total_within(scores, None, _average_linkage(scores, cameras, threshold), threshold)
    return Case(
        f"`match`, {len(cameras):,} x {embeddings.shape[1]:,}, {work}",
        ours,
        {"average linkage": lambda: _average_linkage(_scores(embeddings), cameras, threshold)},
        embeddings.nbytes,
        len(cameras) * embeddings.numel() / 2,
        target=None,
        note=f"objectives {ours().objective:,.1f} and {linked:,.1f}",
    )


def _two_cameras(people: int, width: int) -> Case:
    embeddings, _, cameras = random_network(2, people, width, 1.5)

    def assign() -> object:
        first, second = normalize(embeddings).chunk(2)
        return linear_sum_assignment(first @ second.T, maximize=True)

    return Case(
        f"`match`, complete, 2 cameras by {people:,} people",
        partial(matching.match, embeddings, cameras, complete=True),
        {"SciPy's assignment": assign},
        embeddings.nbytes,
        people**2 * width,
    )


def _one_person(frames: int) -> Case:
    embeddings, times = 1 + 0.3 * torch.randn(frames, 64), torch.arange(frames)
    spans = torch.stack([times, times], 1)
    return Case(
        f"`match`, {frames:,} frames of one person, with spans",
        partial(matching.match, embeddings, times % 4, threshold=0.5, spans=spans),
        {},
        multiplications=frames * embeddings.numel() / 2,
    )


def _with_labels() -> Iterator[Case]:
    embeddings, labels, cameras = network = random_network(5, 701, 129, 1.5, 0.7)
    size, scores = len(labels), _scores(embeddings)
    yield Case(
        f"`match_scores`, {size:,} observations",
        partial(matching.match_scores, scores, cameras, threshold=0.2),
        {"average linkage": partial(_average_linkage, scores, cameras, 0.2)},
        scores.nbytes,
        target=None,
    )
    yield Case(
        f"`calibrate_threshold`, {size:,} observations",
        partial(matching.calibrate_threshold, *network),
        {},
        multiplications=size * embeddings.numel() / 2,
    )
    tracks = labels.repeat(100)
    frames = embeddings.repeat(100, 1) + 0.1 * torch.randn(len(tracks), 129)
    yield Case(
        f"`match`, {len(tracks):,} frames in {size:,} tracks",
        partial(matching.match, frames, cameras.repeat(100), threshold=0.2, tracks=tracks),
        {},
        frames.nbytes,
    )

    def plain_quality() -> object:
        apart = cameras[:, None] != cameras
        found, true = (apart & (x[:, None] == x) for x in (labels // 2, labels))
        return 2 * (found & true).count_nonzero() / (found.count_nonzero() + true.count_nonzero())

    ours = partial(matching.match_quality, labels // 2, labels, cameras)
    yield Case(f"`match_quality`, {size:,} observations", ours, {"eager torch": plain_quality})


def _solver(work: str, similarity: Tensor, unequal: bool = False) -> Case:
    batch, m, _, n, _ = similarity.shape
    counts = (n >> torch.arange(m) % 4).expand(batch, m) if unequal else None
    wide = similarity if similarity.itemsize > 2 else similarity.float()
    peer = partial(relaxed.consistent_association, wide, counts, choose_scheme(n, partial=unequal))
    return Case(
        f"`ConsistentAssociation`, {f'{batch:,} x ' * (batch > 1)}{m}x{n}{work and ', '}{work}",
        partial(ConsistentAssociation(partial=unequal), similarity, counts),
        {"the same scheme in torch": peer},
        2 * similarity.nbytes,
        target=2,
    )


def cases() -> Iterator[Case]:
    embeddings, _, cameras = random_network(3, 37, 67, 1.1, 0.8)
    yield _open("3 cameras", embeddings, cameras, 0.25)
    embeddings, _, cameras = random_network(2, 3000, 63, 1.0, 0.8)
    yield _open("2 cameras", embeddings, cameras, 0.25)
    embeddings, _, cameras = random_network(30, 500, 97, 1.3, 0.5)
    yield _open("30 cameras, float16", embeddings.half(), cameras, 0.2)
    embeddings, labels, cameras = random_network(7, 2500, 2049, 4.0)
    seen = labels < 2500 >> cameras
    strided = embeddings[seen].T.contiguous().T
    yield _open("cameras of 39 to 2,500, strided", strided, cameras[seen], 0.04)
    tied = torch.randn(7, 16)[labels[:6000] % 7]
    yield _open("7 distinct vectors", tied, torch.arange(6000) % 5, 0.5)
    yield _two_cameras(31, 33)
    yield _two_cameras(1501, 129)
    yield _one_person(20_000)
    yield from _with_labels()
    yield _solver("", similarities(2, 333, 1))
    yield _solver("", similarities(30, 9, 1))
    yield _solver("", similarities(3, 5, 1000))
    yield _solver("very unequal, float64", similarities(5, 67, 1).double(), unequal=True)
    yield _solver("float16, strided", similarities(4, 45, 1).half().mT.contiguous().mT)
    yield _solver("nearly all ties", similarities(4, 45, 1).round(decimals=1))
