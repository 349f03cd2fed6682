"""All that the kernels weigh when they ask whether tracks are one person."""

from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from reid_layers.core import native
from reid_layers.core.ids import UNKNOWN
from reid_layers.matching import candidates
from reid_layers.matching.learning.travel import Travel

NEIGHBOURS = 20
# Impostors blur the share of nearest pairs that are in one camera towards what chance gives, so
# its log odds are multiplied by this.
RETURN_CONTRAST = 3.0
# Sites whose people do return gave ratios of these odds from 0.7 up.
RARE_RETURNS = 0.6
_LANES = 16


class Links(NamedTuple):
    """Log odds for single pairs of pieces, from position and from the tracker's own numbers."""

    first: np.ndarray
    second: np.ndarray
    odds: np.ndarray

    @classmethod
    def joined(cls, *parts: "Links") -> "Links":
        empty = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Evidence(NamedTuple):
    """For N pieces that are sorted by camera, then by start. `gathered` makes one."""

    vectors: Tensor  # (N, D) of length 1, padded to whole vector registers
    weights: np.ndarray
    cameras: np.ndarray
    times: np.ndarray | None
    bounds: np.ndarray | None  # (cameras, cameras, 2): the least and the most gap
    routes: np.ndarray  # these three are `Travel`
    edges: np.ndarray
    ratios: np.ndarray
    taught: np.ndarray  # the identities that `Travel` was learnt from, or UNKNOWN
    link_starts: np.ndarray  # piece i's links are link_starts[i]:link_starts[i + 1] of the next two
    link_partners: np.ndarray
    link_odds: np.ndarray
    sharpness: float  # nats for a unit of Fisher's transform of the cosine
    return_odds: float  # for two groups that have a camera in common
    neighbours: np.ndarray  # (N, depth): the most alike pieces, best first, padded with -1

    def timed(self, travel: Travel, taught: np.ndarray) -> "Evidence":
        """The same with other travel times, which were learnt from the identities `taught`."""
        return self._replace(**travel._asdict(), taught=taught.astype(np.int32))


class Scales(NamedTuple):
    """The last two numbers of `Evidence`."""

    sharpness: float
    return_odds: float


def gathered(
    vectors: Tensor,
    weights: np.ndarray,
    cameras: np.ndarray,
    times: np.ndarray | None,
    *,
    neighbours: np.ndarray,
    scales: Scales,
    travel: Travel,
    bounds: np.ndarray | None,
    links: Links,
    taught: np.ndarray | None = None,
) -> Evidence:
    owners = np.append(links.first, links.second)
    order = np.argsort(owners, kind="stable")
    return Evidence(
        pad(vectors, (0, -vectors.shape[1] % _LANES)),
        weights,
        cameras.astype(np.int32),
        times,
        bounds,
        *travel,
        (np.full(len(weights), UNKNOWN) if taught is None else taught).astype(np.int32),
        np.searchsorted(owners[order], np.arange(len(weights) + 1)).astype(np.int32),
        np.append(links.second, links.first)[order].astype(np.int32),
        np.tile(links.odds, 2)[order].astype(np.float32),
        *scales,
        neighbours,
    )


def neighbours_of(vectors: Tensor, report: native.Progress) -> np.ndarray:
    return candidates.nearest(vectors, min(NEIGHBOURS, len(vectors) - 1), report)


def return_odds(cameras: np.ndarray, neighbours: np.ndarray) -> float:
    """If people return, mutual nearest neighbours share a camera as often as chance has it."""
    nearest = neighbours[:, 0]
    mutual = nearest[nearest] == np.arange(len(nearest))
    pairs = mutual.sum() / 2
    expected = (np.bincount(cameras)[cameras[mutual]] - 1).sum() / (len(cameras) - 1) / 2
    found = (cameras == cameras[nearest])[mutual].sum() / 2
    ratio = (found + 1) / (expected + 1) * (pairs - expected + 1) / (pairs - found + 1)
    return RETURN_CONTRAST * float(np.log(ratio)) if ratio < RARE_RETURNS else 0.0
