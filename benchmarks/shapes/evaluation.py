"""Retrieval and CADL's protocol, beside sorting the whole matrix in torch and torchreid."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks import torchreid_peer
from benchmarks.networks import random_network, random_retrieval
from benchmarks.shapes.case import Call, Case
from reid_layers import MahalanobisMetric, evaluation


def _sorted_scores(distances: Tensor, *ids: Any) -> tuple[Tensor, Tensor]:
    """CMC and mAP."""
    labels, gallery_labels, cameras, gallery_cameras = map(torch.from_numpy, ids)
    order = distances.argsort(dim=1, stable=True)
    same = gallery_labels[order] == labels[:, None]
    kept = ~same | (gallery_cameras[order] != cameras[:, None])
    hits, ranks = (same & kept).cumsum(1), kept.cumsum(1).clamp_min(1)
    precisions = (hits / ranks * (same & kept)).sum(1) / hits[:, -1]
    return (hits > 0).float().mean(0), precisions.nanmean()


def _retrieval(work: str, task: list[Any], **options: Any) -> Case:
    query, gallery, *ids = task
    wide = [query.float(), gallery.float(), *ids]

    def plain() -> object:
        return _sorted_scores(-normalize(wide[0]) @ normalize(wide[1]).T, *ids)

    peers: dict[str, Call] = {"eager torch": plain}
    if torchreid_peer.is_installed():
        peers["torchreid"] = partial(torchreid_peer.score, wide)
    size = f"{len(query):,} x {len(gallery):,}, {query.shape[1]:,} wide"
    return Case(
        f"`evaluate`, {size}{work and ', '}{work}",
        partial(evaluation.evaluate, *task, **options),
        peers,
        query.nbytes + gallery.nbytes,
        query.numel() * len(gallery),
    )


def _distances(queries: int, gallery: int) -> Case:
    task = random_retrieval(queries, gallery, 33, 1.0)
    matrix, ids = torch.cdist(*task[:2]), task[2:]
    peers: dict[str, Call] = {"eager torch": partial(_sorted_scores, matrix, *ids)}
    if torchreid_peer.is_installed():
        peers["torchreid"] = partial(torchreid_peer.score_distances, matrix.numpy(), ids)
    ours = partial(evaluation.evaluate_distances, matrix, *ids)
    return Case(f"`evaluate_distances`, {queries:,} x {gallery:,}", ours, peers, matrix.nbytes)


def _reranking(work: str, task: list[Any]) -> Case:
    query, gallery = task[:2]
    images = len(query) + len(gallery)
    peer = {"torchreid": partial(torchreid_peer.reranked, query, gallery)}
    return Case(
        f"`reranked_distances`, {len(query):,} x {len(gallery):,}{work and ', '}{work}",
        partial(evaluation.reranked_distances, query, gallery),
        peer if torchreid_peer.is_installed() else {},
        4 * len(query) * len(gallery),
        images**2 * query.shape[1] / 2,
    )


def _network(cameras: int, people: int, width: int) -> Iterator[Case]:
    embeddings, labels, views = network = random_network(cameras, people, width, 1.2, 0.8)

    def plain() -> list[Tensor]:
        seen = [(normalize(embeddings[views == x]), labels[views == x]) for x in views.unique()]
        return [
            (theirs[(x @ y.T).argmax(1)] == ours).sum() / torch.isin(ours, theirs).sum()
            for (x, ours), (y, theirs) in itertools.permutations(seen, 2)
        ]

    for solver in ("nearest", "discrete", "relaxed"):
        threshold = 0.2 if solver == "discrete" else None
        yield Case(
            f"`evaluate_network`, {solver}, {cameras} cameras by {people:,} people",
            partial(evaluation.evaluate_network, *network, solver=solver, threshold=threshold),
            {"eager torch": plain} if solver == "nearest" else {},
            embeddings.nbytes,
            len(labels) ** 2 * width / 2,
        )


def cases() -> Iterator[Case]:
    yield _retrieval("", random_retrieval(9, 61, 33, 1.0))
    yield _retrieval("", random_retrieval(3, 200_001, 129, 1.5))
    yield _retrieval("", random_retrieval(20_001, 91, 65, 1.0))
    yield _retrieval("", random_retrieval(316, 316, 4097, 5.0))
    yield _retrieval("2 people", random_retrieval(501, 4001, 7, 2.0, people=2))
    query, gallery, *ids = task = random_retrieval(701, 5001, 257, 2.5)
    yield _retrieval("float16", [query.half(), gallery.half(), *ids])
    yield _retrieval("strided", [query.T.contiguous().T, gallery.T.contiguous().T, *ids])
    yield _retrieval("top 100", task, top=100)
    yield _retrieval("a learnt metric", task, metric=MahalanobisMetric(257))
    tied = [(x[:, :2] > 0) + 0.5 for x in (query, gallery)]
    yield _retrieval("nearly all ties", [*tied, *ids])
    yield _distances(9, 61)
    yield _distances(1001, 3001)
    yield _reranking("", random_retrieval(9, 61, 33, 1.0))
    yield _reranking("nearly all ties", [x[:401] for x in tied])
    yield from _network(2, 1501, 129)
    yield from _network(30, 21, 65)
