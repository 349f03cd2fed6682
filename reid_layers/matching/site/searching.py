"""What a site's two searches share: that of its recent past, and that of new tracks.

Both take rows whose owners are sightings' ids, or negative for tracks that are new. The first
`fresh` rows came with this call.
"""

from typing import NamedTuple

import numpy as np
import torch

from reid_layers.core.ids import UNKNOWN
from reid_layers.matching.learning import grouping
from reid_layers.matching.learning.evidence import Evidence
from reid_layers.matching.learning.pieces import Pieces
from reid_layers.matching.learning.rows import Axes, Rows, axes_of, run_numbers
from reid_layers.matching.site import clock
from reid_layers.matching.site.memory import Memory
from reid_layers.matching.site.stretches import Stretches

# Two numbers merge only if their groups would at a bar that is this many nats above the site's.
MERGE_ODDS = 2.0


class Opinion(NamedTuple):
    """For each row that was searched, then for each sighting that stood beside them whole."""

    owners: np.ndarray
    groups: np.ndarray
    confidence: np.ndarray
    cores: np.ndarray  # groups of whole numbers, under the higher bar for merges
    partners: np.ndarray  # for a fresh row, a sighting of the person that it most likely is
    chances: np.ndarray  # that it is that person, or NaN if `groups` has the last word

    @classmethod
    def alone(cls, owners: np.ndarray) -> "Opinion":
        """Of the only track that a site has seen."""
        zeros, unknown = np.zeros(len(owners), np.int64), np.full(len(owners), np.nan)
        return cls(owners, zeros, unknown, zeros, owners, unknown)

    def take(self, rows: np.ndarray | slice) -> "Opinion":
        return Opinion(*(column[rows] for column in self))


def as_rows(
    memory: Memory, given: Stretches, cameras: np.ndarray, axes: Axes | None
) -> tuple[Rows, Axes]:
    owners = np.unique(given.owners, return_inverse=True)[1]
    starts = np.full(owners.max() + 1, np.inf)
    np.minimum.at(starts, owners, given.times[:, 0])
    order = np.lexsort((given.times[:, 0], owners, starts[owners], cameras))
    vectors, is_timed = torch.from_numpy(given.vectors), memory.settings["clock"] != clock.NO_TIMES
    axes = axes or axes_of(vectors, order)
    rows = Rows(
        order,
        axes.narrowed(vectors)[order],
        cameras[order],
        run_numbers(owners[order]),
        given.times[order] - given.times.min() if is_timed else None,
        given.boxes[order] if is_timed and not np.isnan(given.boxes).any() else None,
    )
    return rows, axes


def stored_values(memory: Memory, column: str, owners: np.ndarray) -> np.ndarray:
    """The owners' values, and UNKNOWN for new tracks."""
    values = np.full(len(owners), UNKNOWN)
    values[owners >= 0] = memory[column][memory.places(owners[owners >= 0])]
    return values


def partition(labels: np.ndarray) -> np.ndarray:
    """Numbered from 0. Each UNKNOWN stands alone."""
    labels = np.where(labels == UNKNOWN, -1 - np.arange(len(labels)), labels)
    return np.unique(labels, return_inverse=True)[1]


def cores_of(evidence: Evidence, numbers: np.ndarray, bar: float) -> np.ndarray:
    bars = grouping.bars_down_to(bar + MERGE_ODDS, 4)
    return grouping.grow(evidence, partition(numbers), bars, 0.0).groups[-1]


def new_pieces(rows: Rows, pieces: Pieces, fresh: int) -> np.ndarray:
    """The pieces that have only the first `fresh` of the given rows."""
    return np.bincount(pieces.of_row, rows.order >= fresh) == 0
