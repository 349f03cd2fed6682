"""The input as the learning sees it: narrow vectors, in an order that is not the user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reid_layers.core.float32 import full_float32
from reid_layers.core.times import elapsed
from reid_layers.matching.problem import Problem
from reid_layers.scoring.projection import Metric, is_cosine, project, transformed

# Wider embeddings keep this many principal directions. More gained nothing on Market-1501, and
# cost time with the square.
WIDTH = 192
_SAMPLED_FOR_AXES = 4096
_BLOCK = 1 << 22
_MOST_AT_ONCE = 20


class Axes(NamedTuple):
    """Takes embeddings to at most WIDTH numbers of ordinary size: (x - centre) @ basis."""

    centre: Tensor
    basis: Tensor

    def narrowed(self, embeddings: Tensor) -> Tensor:
        blocks = embeddings.split(1 + _BLOCK // embeddings.shape[1])
        return torch.cat([((x - self.centre) @ self.basis).float() for x in blocks])


@dataclass(frozen=True, eq=False)
class Rows:
    """Sorted by camera, then by their track's start, then by time.

    Attributes:
        order: the user's index of each row.
        tracks: codes that ascend from 0 without gaps.
        times: (N, 2) float64 start and end, or None.
    """

    order: np.ndarray
    vectors: Tensor
    cameras: np.ndarray
    tracks: np.ndarray
    times: np.ndarray | None
    boxes: np.ndarray | None


@contextmanager
def on_host() -> Iterator[None]:
    """Keeps the caller's default device, autocast and lowered precision out of the learning."""
    with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.no_grad(), full_float32:
        yield


def in_metric(embeddings: Tensor, metric: Metric) -> Tensor:
    """Checked rows on the host, in the space where the metric is Euclidean."""
    rows = transformed("embeddings", embeddings, metric)
    return project("embeddings", rows, unit=is_cosine(metric)).vectors.cpu()


def axes_of(embeddings: Tensor, order: np.ndarray) -> Axes:
    """From an even sample of the rows, taken in `order`."""
    sample = embeddings[order[:: 1 + len(order) // _SAMPLED_FOR_AXES].copy()]
    centre = sample.mean(0)
    # Rows that differ by rounding alone must not be made to look different.
    spread, noise = float((sample - centre).abs().max()), 1e-6 * float(centre.abs().max())
    scale = 1 / spread if spread > noise else 0.0
    if len(centre) <= WIDTH:
        return Axes(centre, torch.eye(len(centre), dtype=centre.dtype) * scale)
    sample = ((sample - centre) * scale).float()
    # Subspace iteration, as in torch.svd_lowrank, which would draw on the user's random state.
    basis = torch.randn(
        len(centre), WIDTH, generator=torch.Generator().manual_seed(0), dtype=torch.float32
    )
    for _ in range(3):
        basis = torch.linalg.qr(sample.T @ (sample @ basis))[0]
    return Axes(centre, basis.to(centre.dtype) * scale)


def finite_times(problem: Problem) -> np.ndarray | None:
    """Since the earliest. A span without a start or an end stops at the outermost known time.

    A clock that stands still for many tracks tells nothing, not that they were all there at once.
    """
    if problem.spans is None:
        return None
    if (
        problem.track_count > _MOST_AT_ONCE * len(problem.camera_names)
        and (problem.spans == problem.spans[0]).all()
    ):
        return None
    times = elapsed(problem.spans)
    return times.clip(0, times.max(where=np.isfinite(times), initial=0))


def own_order(
    embeddings: Tensor, cameras: np.ndarray, tracks: np.ndarray, times: np.ndarray | None
) -> np.ndarray:
    """Sorts by the rows' contents alone, so that shuffling the input changes no result."""
    columns = embeddings[:, :: 1 + embeddings.shape[1] // 16].numpy()
    content = np.einsum("ij,j->i", columns, np.sqrt(np.arange(2, columns.shape[1] + 2)))
    starts = np.zeros(len(content)) if times is None else times[:, 0]
    least = np.full((2, tracks.max() + 1), np.inf)
    np.minimum.at(least[0], tracks, content)
    np.minimum.at(least[1], tracks, starts)
    rank = np.argsort(np.lexsort(least))
    return np.lexsort((content, starts, rank[tracks], cameras))


def read_rows(embeddings: Tensor, problem: Problem, metric: Metric) -> tuple[Rows, Axes]:
    embeddings, times = in_metric(embeddings, metric), finite_times(problem)
    order = own_order(embeddings, problem.cameras, problem.tracks, times)
    axes = axes_of(embeddings, order)
    rows = Rows(
        order,
        axes.narrowed(embeddings)[order],
        problem.cameras[order],
        run_numbers(problem.tracks[order]),
        None if times is None else times[order],
        None if problem.boxes is None or times is None else problem.boxes[order],
    )
    return rows, axes


def run_numbers(values: np.ndarray) -> np.ndarray:
    """Numbers the runs of equal values from 0."""
    return np.append(0, values[1:] != values[:-1]).cumsum()


def group_sums(vectors: Tensor, groups: np.ndarray, count: int) -> Tensor:
    sums = vectors.new_zeros(count, vectors.shape[1])
    return sums.index_add_(0, torch.from_numpy(groups), vectors)


def ranges(begins: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each k with each index from begins[k] to before ends[k]."""
    sizes = np.maximum(ends - begins, 0)
    owners = np.arange(len(sizes)).repeat(sizes)
    return owners, np.arange(len(owners)) + (begins + sizes - sizes.cumsum())[owners]
