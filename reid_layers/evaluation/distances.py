"""Squared distances between embeddings, a block at a time, so that no whole matrix is held."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from reid_layers.ops.products import dot_rows

# A CPU tile stays in the cache between the product and the kernel that reads it.
TILE = 1024
BLOCK_ELEMENTS = 1 << 23
# Wide galleries still get this many rows to a block, or reading the gallery would dominate.
LEAST_ROWS = 128


def has_kernels(values: Tensor) -> bool:
    """Other devices sort fast enough to rank in plain torch."""
    return values.is_cpu


def spans(length: int, most: int) -> list[slice]:
    """Cuts `length` into nearly equal pieces of at most `most`."""
    pieces = max(1, math.ceil(length / most))
    edges = [length * piece // pieces for piece in range(pieces + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def row_blocks(rows: int, columns: int) -> list[slice]:
    return spans(rows, max(LEAST_ROWS, BLOCK_ELEMENTS // columns))


def _cached_rows(vectors: Tensor) -> int:
    return 1 + (TILE**2 // 4 if vectors.is_cpu else BLOCK_ELEMENTS) // vectors.shape[1]


def _in_range(sides: list[Tensor]) -> list[Tensor]:
    """Copies whose squares neither overflow nor vanish. A power of two rounds nothing."""
    largest = max(abs(float(end)) for side in sides for end in side.aminmax())
    least_normal = torch.finfo(sides[0].dtype).tiny
    exponent = math.frexp(min(max(largest, least_normal), 0.25 / least_normal))[1]
    return [side * 2.0**-exponent for side in sides]


class Distances:
    """Squared Euclidean distances, up to one factor, from queries to a gallery.

    Every metric is Euclidean once its rows are projected: on unit vectors, that is 2 - 2 cos.
    Those are overwritten. Only an indefinite matrix has no projection, and is given as `form`.
    """

    def __init__(
        self, query: Tensor, gallery: Tensor, *, unit: bool, form: Tensor | None = None
    ) -> None:
        dtype = torch.promote_types(query.dtype, gallery.dtype)
        sides = [side.to(dtype).contiguous() for side in (query, gallery)]
        self.query, self.gallery = sides if unit else _in_range(sides)
        # Centring keeps a large mean from swamping the distances. Unlike a mean, a median rounds
        # nothing in quantised embeddings, so their ties stay ties.
        centre = self.gallery[:: 1 + len(gallery) // 7].cpu().median(0).values.to(gallery.device)
        self.query -= centre
        self.gallery -= centre
        self.form = None if form is None else (form + form.T).to(self.gallery) / 2

    def _weighed(self, vectors: Tensor) -> Tensor:
        return vectors if self.form is None else dot_rows(vectors, self.form)

    def _norms(self, vectors: Tensor) -> Tensor:
        pieces = vectors.split(_cached_rows(vectors))
        return torch.cat([(piece * self._weighed(piece)).sum(1) for piece in pieces])

    def query_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yields some queries' distances to the whole gallery. Each block overwrites the last."""
        gallery, norms = self.gallery, self._norms(self.gallery)
        blocks = row_blocks(len(self.query), len(gallery))
        columns = spans(len(gallery), 2 * TILE if gallery.is_cpu else len(gallery))
        buffer = gallery.new_empty(math.ceil(len(self.query) / len(blocks)), len(gallery))
        for rows in blocks:
            query = self.query[rows]
            block, left, own = buffer[: len(query)], -2 * self._weighed(query), self._norms(query)
            for span in columns:
                tile = dot_rows(left, gallery[span], norms[span])
                torch.add(tile, own[:, None], out=block[:, span])
            yield rows, block

    def among_all(self) -> "AllPairs":
        points = torch.cat([self.query, self.gallery])
        # The two parts become views, so that the embeddings are held once.
        self.query, self.gallery = points.tensor_split([len(self.query)])
        return AllPairs(points, self._norms(points))


class AllPairs(NamedTuple):
    """The squared Euclidean distances among the queries and then the gallery."""

    points: Tensor
    norms: Tensor

    def tiles(self, rows: slice, columns: list[slice]) -> Iterator[Tensor]:
        left, own = -2 * self.points[rows], self.norms[rows, None]
        return (dot_rows(left, self.points[x], self.norms[x]).add_(own) for x in columns)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """The distance from each first[i] to second[i]."""
        distances = self.points.new_empty(len(first))
        for span in spans(len(first), _cached_rows(self.points)):
            gaps = self.points.index_select(0, first[span])
            gaps -= self.points.index_select(0, second[span])
            distances[span] = gaps.square_().sum(1)
        return distances
