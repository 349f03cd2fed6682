"""Embeddings under a metric, as points whose dot products give the scores."""

from typing import Any, NamedTuple

import numpy as np
import torch

from reid_layers.matching.inputs import widened
from reid_layers.ops.products import dot_rows

# "cosine", "euclidean" or a MahalanobisMetric.
Metric = Any


class Points(NamedTuple):
    """score(i, j) = vectors[i] . vectors[j] + offsets[i] + offsets[j]"""

    vectors: torch.Tensor
    offsets: torch.Tensor

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.vectors[rows], self.offsets[rows])

    def scores(self, others: "Points") -> torch.Tensor:
        return dot_rows(self.vectors, others.vectors, others.offsets).add_(self.offsets[:, None])


def is_cosine(metric: Metric) -> bool:
    if metric in ("cosine", "euclidean") if isinstance(metric, str) else hasattr(metric, "matrix"):
        return metric == "cosine"
    raise ValueError(f"metric must be 'cosine', 'euclidean' or a MahalanobisMetric, got {metric!r}")


def _first_row(flags: torch.Tensor) -> int:
    return int(flags.nonzero()[0])


def _unit_length(name: str, vectors: torch.Tensor, largest: torch.Tensor) -> torch.Tensor:
    if not largest.all():
        row = _first_row(largest == 0)
        raise ValueError(f"{name} has a zero vector, which has no cosine, in row {row}")
    # Dividing by the largest value first keeps the squares in range.
    vectors = vectors / largest[:, None]
    return vectors.div_(torch.linalg.vector_norm(vectors, dim=1, keepdim=True))


def _largest(vectors: torch.Tensor) -> torch.Tensor:
    return torch.maximum(vectors.amax(1), vectors.amin(1).neg_())


def project(name: str, embeddings: torch.Tensor, metric: Metric) -> torch.Tensor:
    """Checked rows in the metric's own space: unit length for cosine, else Euclidean."""
    cosine = is_cosine(metric)
    vectors = widened(embeddings).contiguous()
    if len(vectors) == 0:
        return vectors
    if vectors.shape[1] == 0:
        raise ValueError(f"{name} must have at least one column, got shape {tuple(vectors.shape)}")
    largest = _largest(vectors)
    if not largest.isfinite().all():
        raise ValueError(f"{name} has NaN or infinity in row {_first_row(~largest.isfinite())}")
    if isinstance(metric, str):
        return _unit_length(name, vectors, largest) if cosine else vectors
    with torch.no_grad():
        matrix = metric.matrix
        if len(matrix) != vectors.shape[1]:
            raise ValueError(
                f"{name} must have the metric's width, {len(matrix)}, got {vectors.shape[1]}"
            )
        if not matrix.isfinite().all():
            raise ValueError("metric has NaN or infinity in its matrix")
        return metric.transform(vectors.to(matrix.device)).to(vectors)


def pool(name: str, vectors: torch.Tensor, groups: np.ndarray, metric: Metric) -> torch.Tensor:
    """The mean of each group's projected rows, with groups numbered from 0."""
    sizes = torch.from_numpy(np.bincount(groups))
    # On the host, where the order of the sums is fixed.
    means = torch.zeros(len(sizes), vectors.shape[1], dtype=vectors.dtype)
    means.index_add_(0, torch.from_numpy(groups), vectors.cpu()).div_(sizes[:, None])
    if is_cosine(metric) and len(means):
        means = _unit_length(f"{name}, once pooled,", means, _largest(means))
    return means.to(vectors.device)


def as_points(name: str, vectors: torch.Tensor, metric: Metric) -> Points:
    """Projected rows as points. The score is the cosine, or minus the squared distance."""
    if is_cosine(metric):
        return Points(vectors, vectors.new_zeros(len(vectors)))
    # Centring changes no distance, and keeps a large mean from swamping them.
    centred = vectors - vectors.mean(0)
    offsets = centred.square().sum(1).neg_()
    if not (offsets > -1e30).all():
        raise ValueError(f"{name} is too large: its squared distances pass 1e30")
    return Points(centred.mul_(2**0.5), offsets)
