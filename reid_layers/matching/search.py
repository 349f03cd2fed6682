"""Runs the native searches on observations, and totals what they found."""

from collections.abc import Iterator

import numpy as np
import torch

from reid_layers import native
from reid_layers.matching import candidates
from reid_layers.matching.observations import Observations
from reid_layers.matching.scoring import Points
from reid_layers.ops import memory

# For wide embeddings, looking a gain up beats computing it again, while a table of them is small.
TABLE_FROM_WIDTH = 256
TABLE_UP_TO_SIZE = 10_000


def stage(report: native.Progress, begin: float, end: float) -> native.Progress:
    return lambda fraction: report(begin + (end - begin) * fraction)


def _search_open(
    rows: torch.Tensor,
    offsets: torch.Tensor | None,
    lists: candidates.Candidates,
    observations: Observations,
    effort: float,
    report: native.Progress,
) -> np.ndarray:
    identities = np.empty(observations.size, np.int64)
    network = map(torch.from_numpy, (observations.first_free, observations.bands))
    native.HOST.match_open(
        rows, offsets, *network, *lists, effort, torch.from_numpy(identities), progress=report
    )
    return identities


def search_points(
    points: Points,
    observations: Observations,
    threshold: float,
    effort: float,
    report: native.Progress,
) -> np.ndarray:
    """Open-set identities, from points in the observations' order."""
    offsets = (points.offsets.double() - threshold / 2).clamp_(-1e30, 1e30)
    gains = Points(points.vectors.float().contiguous(), offsets.float())
    size, width = gains.vectors.shape
    table = None
    if gains.vectors.is_cpu and width >= TABLE_FROM_WIDTH and size <= TABLE_UP_TO_SIZE:
        table = memory.empty(gains.vectors, size, size)
    scoring_share = 0.7 if size > 20_000 else 0.2
    lists = candidates.from_points(gains, observations, stage(report, 0, scoring_share), table)
    rows, terms = (gains.vectors.cpu(), gains.offsets.cpu()) if table is None else (table, None)
    return _search_open(rows, terms, lists, observations, effort, stage(report, scoring_share, 1))


def search_scores(
    scores: torch.Tensor,
    order: np.ndarray,
    observations: Observations,
    threshold: float | None,
    tolerance: float,
    effort: float,
    report: native.Progress,
) -> np.ndarray:
    """Identities from host scores, where observation i is row order[i]. No threshold: complete."""
    gains = memory.empty(scores.new_empty(0, dtype=torch.float32), *scores.shape)
    network = map(torch.from_numpy, (order, observations.first_free))
    native.HOST.prepare_gains(
        scores, *network, threshold or 0.0, threshold is None, tolerance, gains
    )
    if threshold is not None:
        lists = candidates.from_gains(gains, observations)
        return _search_open(gains, None, lists, observations, effort, report)
    identities = np.arange(observations.size)
    if (cameras := int(observations.cameras[-1]) + 1) > 1:
        native.HOST.match_complete(
            gains, cameras, effort, torch.from_numpy(identities), progress=report
        )
    return identities


def pairs_within(identities: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every pair of indices that share an identity, once, in batches."""
    order = np.argsort(identities, kind="stable")
    grouped = identities[order]
    firsts, gap = np.arange(len(order)), 1
    while len(firsts := firsts[firsts + gap < len(order)]):
        firsts = firsts[grouped[firsts] == grouped[firsts + gap]]
        yield order[firsts], order[firsts + gap]
        gap += 1


def total_of_scores(scores: torch.Tensor, identities: np.ndarray, threshold: float) -> float:
    values = scores.numpy()
    return sum(
        (
            float(((values[a, b].astype(np.float64) + values[b, a]) / 2 - threshold).sum())
            for a, b in pairs_within(identities)
        ),
        0.0,
    )


def total_of_points(points: Points, identities: np.ndarray, threshold: float) -> float:
    """Uses the sum of each identity's vectors, so it never lists the pairs."""
    sizes = np.bincount(identities)
    joined = np.flatnonzero(sizes[identities] > 1)
    joined = joined[np.argsort(identities[joined], kind="stable")]
    partners = torch.from_numpy(sizes[identities] - 1)
    total = float(points.offsets.cpu().double() @ partners.double())
    vectors = points.vectors.cpu()
    # Whole identities at a time, in pieces that stay in the cache.
    starts = np.flatnonzero(np.diff(identities[joined], prepend=-1))
    pieces = np.unique(starts // max(1, (1 << 18) // vectors.shape[1]), return_index=True)[1]
    for rows in np.split(joined, starts[pieces[1:]]):
        piece = vectors.index_select(0, torch.from_numpy(rows)).double()
        names, groups = np.unique(identities[rows], return_inverse=True)
        sums = piece.new_zeros(len(names), piece.shape[1])
        sums.index_add_(0, torch.from_numpy(groups), piece)
        total += float(sums.square_().sum() - piece.square_().sum()) / 2
    return total - threshold * int(partners.sum()) / 2
