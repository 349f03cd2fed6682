"""Squared distances between embeddings, a block at a time, so that no whole matrix is held."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import conv2d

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


def _products(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T"""
    if not (left.is_cpu and left.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
        return torch.mm(left, right.T, out=left.new_empty(len(left), len(right)))
    # As a 1 x 1 convolution the product runs in oneDNN, which on AMD is three times MKL's speed.
    with torch.autocast("cpu", enabled=False):
        pixels = conv2d(left[None, None].permute(0, 3, 1, 2), right[:, :, None, None])
    return pixels[0, :, 0].T.contiguous()


class Distances:
    """Squared Euclidean distances, up to one factor, among the queries and then the gallery.

    Every metric is Euclidean once its rows are projected: on unit vectors, that is 2 - 2 cos.
    Only an indefinite matrix has no projection: given as `form`, it weighs each product instead.
    """

    def __init__(self, query: Tensor, gallery: Tensor, form: Tensor | None = None) -> None:
        self.queries, self.size = len(query), len(query) + len(gallery)
        dtype = torch.promote_types(query.dtype, gallery.dtype)
        # A row is (x, |x|^2, 1), so that its product with (-2y, 1, |y|^2) is the whole distance.
        self.points = gallery.new_empty(self.size, gallery.shape[1] + 2, dtype=dtype)
        vectors = self.points[:, :-2]
        vectors[: self.queries], vectors[self.queries :] = query, gallery
        # Scaling keeps the squares in range, and centring keeps a large mean from swamping them.
        # A power of two and a median round nothing in quantised embeddings, so their ties stay.
        largest = max(abs(float(end)) for side in (query, gallery) for end in side.aminmax())
        least_normal = torch.finfo(dtype).tiny
        vectors.mul_(2.0 ** -math.frexp(min(max(largest, least_normal), 0.25 / least_normal))[1])
        vectors.sub_(vectors[:: 1 + self.size // 64].cpu().median(0).values.to(vectors.device))
        self.form = None if form is None else (form + form.T).to(vectors) / 2
        for rows in spans(self.size, TILE):
            self.points[rows, -2] = (vectors[rows] * self._weighed(vectors[rows])).sum(1)
        self.points[:, -1] = 1

    def _weighed(self, vectors: Tensor) -> Tensor:
        return vectors if self.form is None else _products(vectors.contiguous(), self.form)

    def _partners(self, rows: slice) -> Tensor:
        points = self.points[rows]
        return torch.cat([-2 * self._weighed(points[:, :-2]), points[:, -2:].flip(1)], 1)

    def tiles(self, rows: slice, columns: list[slice]) -> Iterator[Tensor]:
        partners = self._partners(rows)
        return (_products(partners, self.points[span]) for span in columns)

    def pairs(self, first: Tensor, second: Tensor) -> Tensor:
        """The distance from each first[i] to second[i]."""
        distances = self.points.new_empty(len(first))
        elements = TILE**2 // 4 if self.points.is_cpu else BLOCK_ELEMENTS
        for span in spans(len(first), 1 + elements // self.points.shape[1]):
            gaps = self.points.index_select(0, first[span])
            gaps -= self.points.index_select(0, second[span])
            distances[span] = gaps[:, :-2].mul_(self._weighed(gaps[:, :-2])).sum(1)
        return distances

    def query_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yields some queries' distances to the whole gallery. Each block overwrites the last."""
        gallery = self.points[self.queries :]
        blocks = row_blocks(self.queries, len(gallery))
        columns = spans(len(gallery), 2 * TILE if gallery.is_cpu else len(gallery))
        buffer = gallery.new_empty(math.ceil(self.queries / len(blocks)), len(gallery))
        for rows in blocks:
            block, partners = buffer[: rows.stop - rows.start], self._partners(rows)
            for span in columns:
                block[:, span] = _products(partners, gallery[span])
            yield rows, block
