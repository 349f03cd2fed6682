"""Learns each camera's bias, and the metric under which one person's tracks look most alike."""

import math
import operator
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from reid_layers.core.ids import UNKNOWN, ranks_within
from reid_layers.matching.learning.pieces import Pieces
from reid_layers.matching.learning.rows import Rows, group_sums

# A camera's bias is shrunk as if it had also seen some average tracks: the fewer, the more that
# cameras are found to differ.
BIAS_PRIORS = (2.0, 30.0)
# Shares of the mean variance that are added to the spread within tracks, within identities, and
# among one person's single rows.
TRACK_RIDGE, IDENTITY_RIDGE, ROW_RIDGE = 0.1, 0.05, 0.5
# The spread within tracks counts as this many samples of the spread within identities, for each
# dimension.
TRACK_PRIOR = 2
# The least variance between people that a direction is granted, in units of that within them.
LEAST_BETWEEN = 0.05
# Each track is seen through a metric learnt without its fold, so that no guess confirms itself.
FOLDS = 3
# Large identities are dealt to the folds in chunks of this many tracks. Else a site of ten people
# would have too few to learn from.
CHUNK = 8
# With this many chunks, the taught metric and the untaught one count alike.
CHUNKS_PER_DIMENSION = 0.45
_LEAST_SHARE = 0.1
_SAMPLED_ROWS = 50_000


class Look(NamedTuple):
    """Takes narrowed embeddings to unit vectors, whose dot product is how alike they look."""

    biases: Tensor  # (cameras, D)
    mapping: Tensor  # (D, D)

    def vectors(self, means: Tensor, cameras: np.ndarray) -> Tensor:
        return normalize((means - self.biases[cameras]) @ self.mapping)


class LookLearner:
    """Starts from the spread within tracks, which needs no identities."""

    def __init__(self, rows: Rows, pieces: Pieces) -> None:
        self.weights = torch.from_numpy(pieces.weights)
        self.biases = _biases(pieces)
        self.centred = pieces.means - self.biases[pieces.cameras]
        self.total = _scatter(self.centred, self.weights) / len(pieces)
        self.within = _halving(_spread_within_tracks(rows, pieces), self.total)
        self.first = _discriminant(self.within, self.total, len(pieces))

    def untaught(self) -> tuple[Look, Tensor]:
        """The look, and the pieces' vectors under it."""
        mapping = self.first.float()
        return Look(self.biases, mapping), normalize(self.centred @ mapping)

    def taught(self, identities: np.ndarray) -> tuple[Look, Tensor]:
        """The same, given the identities of the pieces that are not UNKNOWN."""
        size, width = self.centred.shape
        known = identities != UNKNOWN
        chunks = _chunks(identities)
        count = len(np.unique(chunks[known]))
        share = count**2 / (count**2 + (CHUNKS_PER_DIMENSION * width) ** 2)
        if share < _LEAST_SHARE:
            return self.untaught()
        groups = np.unique(identities, return_inverse=True)[1]
        sizes, masses = np.bincount(groups), np.bincount(groups, self.weights.numpy())
        sums = group_sums(self.centred * self.weights[:, None], groups, len(sizes))
        residuals = self.centred - (sums / torch.from_numpy(masses[:, None]).float())[groups]
        freedom = known * (1 - 1 / sizes[groups])
        members = [np.flatnonzero(chunks % FOLDS == fold) for fold in range(FOLDS)]
        weights = self.weights * torch.from_numpy(known)
        folds = [
            _Sums(
                _scatter(residuals[own], weights[own]),
                _scatter(self.centred[own], self.weights[own]),
                freedom[own].sum(),
                len(own),
            )
            for own in members
        ]
        untaught = (1 - share) * self._form(self.first)

        def form_from(parts: list[_Sums]) -> Tensor:
            within, total, freedom, tracks = reduce(_Sums.plus, parts)
            prior = TRACK_PRIOR * width
            spread = _ridged((within + prior * self.within) / (freedom + prior), IDENTITY_RIDGE)
            mapping = _discriminant(spread, total / tracks, 2 * count * tracks / size)
            return untaught + share * self._form(mapping)

        forms = [form_from(folds[:k] + folds[k + 1 :]) for k in range(FOLDS)]
        mean = torch.stack(forms).mean(0)
        mapping = torch.linalg.cholesky(mean)
        vectors = torch.empty_like(self.centred)
        for own, form in zip(members, forms, strict=True):
            # To first order this is the form's root that is nearest to `mapping`, so that vectors
            # from different folds can be compared.
            root = torch.linalg.solve_triangular(mapping.T, mean + form, upper=True, left=False)
            vectors[own] = normalize(self.centred[own] @ root.float())
        return Look(self.biases, mapping.float()), vectors

    def _form(self, mapping: Tensor) -> Tensor:
        """The Mahalanobis matrix of a mapping, scaled to give the tracks a variance of 1."""
        form = mapping @ mapping.T
        return form / (form * self.total).sum().clamp(min=1e-30)


def row_mapping(centred: Tensor, shares: Tensor) -> Tensor:
    """The discriminant of rows, given each one's chance of being each of a few people."""
    total = _scatter(centred, shares.sum(1)) / len(centred)
    sums = (shares.T @ centred).double()
    within = total - sums.T @ (sums / shares.sum(0)[:, None]) / len(centred)
    return _discriminant(_ridged(within, ROW_RIDGE), total, math.inf).float()


class _Sums(NamedTuple):
    within: Tensor
    total: Tensor
    freedom: float
    tracks: int

    def plus(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(operator.add, self, other))


def _biases(pieces: Pieces) -> Tensor:
    weights = torch.from_numpy(pieces.weights)[:, None]
    centre = (pieces.means * weights).mean(0)
    counts = group_sums(weights, pieces.cameras, int(pieces.cameras[-1]) + 1)
    sums = group_sums((pieces.means - centre) * weights, pieces.cameras, len(counts))
    explained = float((sums.square() / counts.clamp(min=1e-9)).sum())
    within = float(((pieces.means - centre).square() * weights).sum()) - explained
    within /= max(len(pieces) - len(counts), 1)
    between = (explained - (len(counts) - 1) * within) / len(pieces)
    return centre + sums / (counts + float(np.clip(within / max(between, 1e-30), *BIAS_PRIORS)))


def _chunks(identities: np.ndarray) -> np.ndarray:
    order = np.argsort(identities, kind="stable")
    ranked = identities[order]
    place = ranks_within(ranked)
    sizes = np.bincount(ranked + 1)[ranked + 1]
    # An identity is cut only if that leaves whole chunks.
    starts = (place % CHUNK == 0) & ((place == 0) | (sizes - place >= CHUNK)) | (ranked == UNKNOWN)
    return starts.cumsum()[np.argsort(order)]


def _scatter(vectors: Tensor, weights: Tensor) -> Tensor:
    return (vectors.T @ (vectors * weights[:, None])).double()


def _ridged(spread: Tensor, share: float) -> Tensor:
    ridge = share * float(spread.diagonal().mean()) or 1.0
    return spread + ridge * torch.eye(len(spread), dtype=spread.dtype)


def _spread_within_tracks(rows: Rows, pieces: Pieces) -> Tensor:
    pooled = np.flatnonzero(pieces.counts[pieces.of_row] > 1)
    pooled = pooled[:: 1 + len(pooled) // _SAMPLED_ROWS].copy()
    residuals = rows.vectors[pooled] - pieces.means[pieces.of_row[pooled]]
    freedom = (1 - 1 / pieces.counts[pieces.of_row[pooled]]).sum()
    ridge = TRACK_RIDGE + residuals.shape[1] / max(freedom, 1)
    return _ridged(_scatter(residuals, residuals.new_ones(len(pooled))), ridge)


def _halving(within: Tensor, total: Tensor) -> Tensor:
    """`within`, scaled to explain half of `total`, as the spread within people roughly does."""
    inverse = torch.linalg.inv(_ridged(total, TRACK_RIDGE))
    return within * (float((inverse * total).sum()) or 1.0) / (2 * (inverse * within).sum())


def _discriminant(within: Tensor, total: Tensor, samples: float) -> Tensor:
    """Whitens the spread within people, and weights each direction as the likelihood ratio of the
    two-covariance model does. With few samples, the directions' variances are evened out."""
    identity = torch.eye(len(within), dtype=within.dtype)
    whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(within).T, identity, upper=True)
    variances, directions = torch.linalg.eigh((whiten.T @ total @ whiten).float())
    variances = variances.mean().lerp(variances, 1 / (1 + len(within) / samples))
    between = (variances - 1).clamp(min=0) + LEAST_BETWEEN
    return whiten @ (directions * (between / (2 * between + 1)).sqrt()).double()
