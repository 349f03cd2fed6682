"""Scores queries against a gallery under Market-1501's rules."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reid_layers import native
from reid_layers.evaluation.distances import Distances, has_kernels, row_blocks
from reid_layers.evaluation.ids import as_count, is_junk, observations, shared_codes
from reid_layers.evaluation.ranking import (
    AVERAGE_PRECISIONS,
    Ranking,
    cumulative_matches,
    query_scores,
)
from reid_layers.evaluation.reranking import Reranking, reranked_blocks
from reid_layers.matching.inputs import ArrayLike, as_ids, as_matrix, widened
from reid_layers.matching.scoring import Metric, is_cosine, pool, project
from reid_layers.reference import rank_matches as reference

MAX_TOP = 1000


def evaluate(
    query: ArrayLike,
    gallery: ArrayLike,
    query_labels: ArrayLike,
    gallery_labels: ArrayLike,
    query_cameras: ArrayLike,
    gallery_cameras: ArrayLike,
    *,
    metric: Metric = "cosine",
    rerank: bool | Reranking = False,
    multi_query: bool = False,
    average_precision: str = "torchreid",
    top: int = 0,
) -> Ranking:
    """Ranks a (G, D) gallery for each of (Q, D) queries, and gives CMC, mAP and mINP.

    Gallery images labelled -1 are dropped, as are, for each query, those of its own person in its
    own camera. Equal distances keep the gallery's order.

    Args:
        metric: "cosine", "euclidean" or a `MahalanobisMetric`.
        rerank: True or a `Reranking`, for k-reciprocal re-ranking.
        multi_query: pools the query rows of each person and camera into one query.
        average_precision: "torchreid", the mean precision at the matches, or "trapezoid", the rule
            of Market-1501's own code.
        top: how many of each query's results to keep in `Ranking.retrieved`.

    >>> gallery = [[1.0, 0.1], [1.0, 0.5], [0.0, 1.0]]
    >>> ranking = evaluate([[1.0, 0.0]], gallery, ["Ann"], ["Bo", "Ann", "Cy"], [1], [2, 2, 2])
    >>> ranking.cmc.tolist(), ranking.mean_ap
    ([0.0, 1.0, 1.0], 0.5)
    """
    query, gallery = _embeddings(query, gallery)
    sizes = len(query), len(gallery)
    task = _task(sizes, query_labels, gallery_labels, query_cameras, gallery_cameras)
    _check_options(average_precision, top)
    settings = _settings(rerank)
    # Re-ranking squares distances, so it leaves an indefinite matrix for `project` to refuse.
    form = _free_matrix(metric, query.shape[1]) if settings is None else None
    metric = metric if form is None else "euclidean"
    query, gallery = project("query", query, metric), project("gallery", gallery, metric)
    if multi_query:
        rows, groups = observations(task.query_labels, task.query_cameras)
        query = pool("query", query, groups, metric)
        task = task._replace(
            query_labels=task.query_labels[rows],
            query_cameras=task.query_cameras[rows],
            query_rows=rows,
        )
    if len(task.gallery_rows) < len(gallery):
        gallery = gallery[task.gallery_rows]
    distances = Distances(query, gallery, unit=is_cosine(metric), form=form)
    del query, gallery
    blocks = reranked_blocks(distances, settings) if settings else distances.query_blocks()
    return _score(blocks, task, distances.gallery.device, average_precision, top)


def evaluate_distances(
    distances: ArrayLike,
    query_labels: ArrayLike,
    gallery_labels: ArrayLike,
    query_cameras: ArrayLike,
    gallery_cameras: ArrayLike,
    *,
    average_precision: str = "torchreid",
    top: int = 0,
) -> Ranking:
    """As `evaluate`, on a finite (Q, G) matrix of your own in which less means more alike."""
    matrix = _filled("distances", distances)
    task = _task(matrix.shape, query_labels, gallery_labels, query_cameras, gallery_cameras)
    _check_options(average_precision, top)

    def block(rows: slice) -> Tensor:
        values = matrix[rows]
        if len(task.gallery_rows) < matrix.shape[1]:
            values = values[:, task.gallery_rows]
        # Float32 would round large integers into ties.
        values = widened(values) if values.is_floating_point() else values.double()
        if not all(end.isfinite() for end in values.aminmax()):
            row = rows.start + int(values.isfinite().logical_not().nonzero()[0, 0])
            raise ValueError(f"distances has NaN or infinity in row {row}")
        return values.contiguous()

    blocks = ((rows, block(rows)) for rows in row_blocks(*matrix.shape))
    return _score(blocks, task, matrix.device, average_precision, top)


def reranked_distances(
    query: ArrayLike,
    gallery: ArrayLike,
    *,
    metric: Metric = "cosine",
    settings: Reranking | None = None,
) -> Tensor:
    """The (Q, G) distances after k-reciprocal re-ranking, from 0 to 1. It needs no labels."""
    if not isinstance(settings, Reranking | None):
        raise ValueError(f"settings must be a Reranking, got {settings!r}")
    settings = settings or Reranking()
    query, gallery = _embeddings(query, gallery)
    distances = Distances(
        project("query", query, metric), project("gallery", gallery, metric), unit=is_cosine(metric)
    )
    result = distances.gallery.new_empty(len(query), len(gallery))
    for rows, block in reranked_blocks(distances, settings):
        torch.add(block, 1 - settings.original_weight, out=result[rows]).clamp_(0, 1)
    return result


class _Task(NamedTuple):
    """Ids as int32 codes, and the caller's row for each query and each gallery image kept."""

    query_labels: np.ndarray
    gallery_labels: np.ndarray
    query_cameras: np.ndarray
    gallery_cameras: np.ndarray
    query_rows: np.ndarray
    gallery_rows: np.ndarray


def _filled(name: str, values: ArrayLike) -> Tensor:
    matrix = as_matrix(name, values)
    if matrix.numel() == 0:
        raise ValueError(f"{name} must not be empty, got shape {tuple(matrix.shape)}")
    return matrix


def _embeddings(query: ArrayLike, gallery: ArrayLike) -> tuple[Tensor, Tensor]:
    query, gallery = _filled("query", query), _filled("gallery", gallery)
    if query.shape[1] != gallery.shape[1]:
        raise ValueError(
            f"query and gallery must have one width, got {query.shape[1]} and {gallery.shape[1]}"
        )
    if query.device != gallery.device:
        raise ValueError(
            f"query and gallery must be on one device, got {query.device} and {gallery.device}"
        )
    return query, gallery


def _check_options(average_precision: str, top: int) -> None:
    if average_precision not in AVERAGE_PRECISIONS:
        raise ValueError(
            f"average_precision must be 'torchreid' or 'trapezoid', got {average_precision!r}"
        )
    as_count("top", top, 0, MAX_TOP)


def _settings(rerank: bool | Reranking) -> Reranking | None:
    if isinstance(rerank, Reranking):
        return rerank
    if rerank not in (True, False):
        raise ValueError(f"rerank must be True, False or a Reranking, got {rerank!r}")
    return Reranking() if rerank else None


def _free_matrix(metric: Metric, width: int) -> Tensor | None:
    """A free metric's matrix, scaled to at most 1. `project` has the errors for an unfit one."""
    if not getattr(metric, "free", False):
        return None
    matrix = metric.matrix.detach()
    largest = float(matrix.abs().max())
    return matrix / largest if len(matrix) == width and 0 < largest < np.inf else None


def _task(
    sizes: tuple[int, ...],
    query_labels: ArrayLike,
    gallery_labels: ArrayLike,
    query_cameras: ArrayLike,
    gallery_cameras: ArrayLike,
) -> _Task:
    query_labels = as_ids("query_labels", query_labels, sizes[0])
    gallery_labels = as_ids("gallery_labels", gallery_labels, sizes[1])
    query_cameras = as_ids("query_cameras", query_cameras, sizes[0])
    gallery_cameras = as_ids("gallery_cameras", gallery_cameras, sizes[1])
    kept = np.flatnonzero(~is_junk(gallery_labels))
    labels = shared_codes("labels", query_labels, gallery_labels)
    cameras = shared_codes("cameras", query_cameras, gallery_cameras)
    task = _Task(
        labels[0], labels[1][kept], cameras[0], cameras[1][kept], np.arange(sizes[0]), kept
    )
    if _most_matches(task) == 0:
        cause = (
            "each query's person is in the gallery only under the query's own camera"
            if np.isin(task.query_labels, task.gallery_labels).any()
            else "query_labels and gallery_labels share no person"
        )
        raise ValueError(f"no query has a match to find: {cause}")
    return task


def _most_matches(task: _Task) -> int:
    def counts(of_query: np.ndarray, of_gallery: np.ndarray) -> np.ndarray:
        ordered = np.sort(of_gallery)
        return ordered.searchsorted(of_query, "right") - ordered.searchsorted(of_query)

    own_camera = counts(
        task.query_labels.astype(np.int64) << 32 | task.query_cameras,
        task.gallery_labels.astype(np.int64) << 32 | task.gallery_cameras,
    )
    return int((counts(task.query_labels, task.gallery_labels) - own_camera).max())


def _rank_matches(
    block: Tensor, ids: tuple[Tensor, Tensor, Tensor, Tensor], width: int, top: int
) -> tuple[Tensor, Tensor]:
    if not has_kernels(block):
        ranks, retrieved = reference.rank_matches(block, *ids, width, top)
        return ranks.cpu(), retrieved.cpu()
    ranks = torch.zeros(len(block), width, dtype=torch.int64, device="cpu")
    retrieved = ranks.new_full((len(block), top), -1)
    native.CPU.rank_matches(block, *ids, ranks, retrieved)
    return ranks, retrieved


def _score(
    blocks: Iterable[tuple[slice, Tensor]],
    task: _Task,
    device: torch.device,
    average_precision: str,
    top: int,
) -> Ranking:
    labels, gallery_labels, cameras, gallery_cameras = (
        torch.from_numpy(ids).to(device) for ids in task[:4]
    )
    width = _most_matches(task)
    parts = []
    for rows, block in blocks:
        ids = labels[rows], gallery_labels, cameras[rows], gallery_cameras
        ranks, retrieved = _rank_matches(block, ids, width, top)
        parts.append((*query_scores(ranks, average_precision), retrieved))
    first_ranks, precisions, penalties, retrieved = map(torch.cat, zip(*parts, strict=True))
    found = retrieved >= 0
    return Ranking(
        cmc=cumulative_matches(first_ranks, len(gallery_labels)),
        mean_ap=float(precisions.nanmean()),
        mean_inp=float(penalties.nanmean()),
        query_rows=torch.from_numpy(task.query_rows),
        first_ranks=first_ranks,
        average_precisions=precisions,
        retrieved=torch.from_numpy(task.gallery_rows)[retrieved].where(found, -1),
        correct=found & (gallery_labels.cpu()[retrieved] == labels.cpu()[:, None]),
    )
