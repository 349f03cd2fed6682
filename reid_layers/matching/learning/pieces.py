"""Tracks, or the parts of those that were cut: the units that get an identity."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reid_layers.matching.learning.rows import Rows, group_sums

# A piece of this many rows counts half as much as an endless one. From 1 to 4 served equally.
HALF_TRUST = 1.0


@dataclass(frozen=True, eq=False)
class Pieces:
    """Sorted by camera, then by start. Each is a run of `Rows`, from `first` to `last`."""

    of_row: np.ndarray
    first: np.ndarray
    last: np.ndarray
    means: Tensor
    cameras: np.ndarray
    times: np.ndarray | None

    def __len__(self) -> int:
        return len(self.first)

    @property
    def counts(self) -> np.ndarray:
        return self.last - self.first + 1

    @property
    def weights(self) -> np.ndarray:
        """How far each is trusted. They average 1."""
        trust = trust_of(self.counts)
        return (trust / trust.mean()).astype(np.float32)


def trust_of(counts: np.ndarray) -> np.ndarray:
    return counts / (counts + HALF_TRUST)


def pieces_of(rows: Rows, cuts: np.ndarray | None = None) -> Pieces:
    """`cuts` marks the rows at which a new piece starts within a track."""
    starts = np.append(True, np.diff(rows.tracks) != 0)
    first = np.flatnonzero(starts if cuts is None else starts | cuts)
    last = np.append(first[1:], len(starts)) - 1
    counts, order, times = last - first + 1, np.arange(len(first)), None
    if rows.times is not None:
        times = np.column_stack(
            [rows.times[first, 0], np.maximum.reduceat(rows.times[:, 1], first)]
        )
        order = np.lexsort((times[:, 0], rows.cameras[first]))
        times = times[order]
    of_row = np.repeat(np.argsort(order), counts)
    means = group_sums(rows.vectors, of_row, len(first))
    means /= torch.from_numpy(counts[order, None])
    return Pieces(of_row, first[order], last[order], means, rows.cameras[first[order]], times)
