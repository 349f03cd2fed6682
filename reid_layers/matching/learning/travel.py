"""Learns how long people take from camera to camera, in any unit and on clocks that disagree.

A *route* is an ordered pair of cameras, and its *delays* run from a track's end in the first to a
track's start in the second. A delay is measured by its rank among the delays of all pairs, from 0
to 1. Ranks are uniform for two different people, so their density for one person is the ratio of
the likelihoods.
"""

from typing import NamedTuple

import numpy as np

from reid_layers.core.ids import UNKNOWN, ranks_within
from reid_layers.matching.learning.pieces import Pieces

CELLS = 64
# The density is a mixture of a flat part and of windows with these half-widths in rank.
_WIDTHS = 4.0 ** -np.arange(1, 10)
_RANKS = np.linspace(0, 1, 33)
_RANDOM_PAIRS = 512
_MOST_PARTNERS = 12
_MOST_PAIRS_PER_ROUTE = 1000
_MIXING_STEPS = 12
# In pairs: the pull of a route's mixture towards that of all routes, and of its traffic towards
# the site's mean.
_POOLED_PRIOR = _TRAFFIC_PRIOR = 10
# The share of delays that are taken to be arbitrary, whatever was seen.
_LEAST_FLAT = 0.03
# With fewer matches a route has no table.
_FEWEST_MATCHES = 2


class Travel(NamedTuple):
    """For each route, a step function of the delay: how much likelier one person is than two."""

    routes: np.ndarray  # (cameras, cameras): each route's row in the next two, or -1
    edges: np.ndarray  # (routes, CELLS - 1)
    ratios: np.ndarray  # (routes, CELLS, 2): for any pair, and for one that it was learnt from

    @classmethod
    def unknown(cls, cameras: int) -> "Travel":
        return cls(
            np.full((cameras, cameras), -1, np.int32),
            np.zeros((0, CELLS - 1)),
            np.ones((0, CELLS, 2), np.float32),
        )


def _pairs_within(identities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of pieces with one known identity, each way round. Large identities give a sample."""
    known = np.flatnonzero(identities != UNKNOWN)
    shuffled = np.random.default_rng(0).permutation(known)
    order = shuffled[np.argsort(identities[shuffled], kind="stable")]
    pairs = np.hstack([[order[:-gap], order[gap:]] for gap in range(1, _MOST_PARTNERS + 1)])
    first, second = pairs[:, identities[pairs[0]] == identities[pairs[1]]]
    return np.append(first, second), np.append(second, first)


def learn_travel(pieces: Pieces, identities: np.ndarray, latest: int | None = None) -> Travel:
    """With `latest`, each route's delays are those of its last so many matches."""
    counts = np.bincount(pieces.cameras)
    first, second = _pairs_within(identities)
    route = pieces.cameras[first] * len(counts) + pieces.cameras[second]
    matches = np.bincount(route, minlength=len(counts) ** 2)
    traffic = _traffic(matches, counts)
    timed = np.flatnonzero((matches >= _FEWEST_MATCHES) & (pieces.times is not None))
    used = np.append(timed, np.setdiff1d(np.flatnonzero(abs(np.log(traffic)) > 0.2), timed))
    routes = np.full(len(matches), -1, np.int32)
    routes[used] = np.arange(len(used))
    edges, ratios = np.zeros((len(used), CELLS - 1)), np.ones((len(used), CELLS, 2), np.float32)
    if pieces.times is not None and len(timed):
        random = np.random.default_rng(0)
        if latest is None:
            kept = matches[route] * random.random(len(route)) < _MOST_PAIRS_PER_ROUTE
        else:
            starts = np.maximum(pieces.times[first, 0], pieces.times[second, 0])
            kept = ranks_within(route, -starts) < latest
        kept &= matches[route] >= _FEWEST_MATCHES
        delays = pieces.times[second[kept], 0] - pieces.times[first[kept], 1]
        chance = _chance_quantiles(pieces.times, counts, timed, random)
        tick = _tick(pieces.times)
        tables = _tables(delays, routes[route[kept]], identities[first[kept]], chance, tick, random)
        edges[: len(timed)], ratios[: len(timed)] = tables
    ratios *= traffic[used, None, None]
    return Travel(routes.reshape(len(counts), -1), edges, ratios)


def _traffic(matches: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How much more often than the mean each route's pairs are one person. Returns count as 1."""
    crossing = ~np.eye(len(counts), dtype=bool).ravel()
    possible = np.outer(counts, counts).ravel()
    expected = possible * matches[crossing].sum() / max(possible[crossing].sum(), 1)
    return np.where(crossing, (matches + _TRAFFIC_PRIOR) / (expected + _TRAFFIC_PRIOR), 1)


def _tick(times: np.ndarray) -> float:
    """The clock's resolution. Delays are known no better, however often they coincide."""
    steps = np.diff(np.unique(times))
    return float(steps.min()) if len(steps) else 1.0


def _chance_quantiles(
    times: np.ndarray, counts: np.ndarray, routes: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """(routes, ranks): the delays of random pairs."""
    starts, shape = counts.cumsum() - counts, (len(routes), _RANDOM_PAIRS)
    first, second = (
        starts[own, None] + (random.random(shape) * counts[own, None]).astype(int)
        for own in np.divmod(routes, len(counts))
    )
    delays = np.sort(times[second, 0] - times[first, 1])
    return delays[:, (_RANKS * (_RANDOM_PAIRS - 1)).astype(int)]


def _tables(
    delays: np.ndarray,
    route: np.ndarray,
    people: np.ndarray,
    chance: np.ndarray,
    tick: float,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The edges and ratios of `Travel`, from the matches' delays, routes and identities."""
    order = np.lexsort((delays, route))
    delays, route, people, sizes = delays[order], route[order], people[order], np.bincount(route)
    starts = sizes.cumsum() - sizes
    chance[:, 0] = np.minimum(chance[:, 0], delays[starts]) - tick / 2
    chance[:, -1] = np.maximum(chance[:, -1], delays[starts + sizes - 1]) + tick / 2

    def ranked(values: list[np.ndarray]) -> np.ndarray:
        """(2, N): the ranks half a tick before and after each route's values."""
        reach = np.array([[-tick], [tick]]) / 2
        return np.hstack(
            [np.interp(x + reach, q, _RANKS) for x, q in zip(values, chance, strict=True)]
        )

    lows, highs = ranked(np.split(delays, starts[1:]))
    ranks = (lows + highs) / 2

    def windows(
        lows: np.ndarray, highs: np.ndarray, asked: np.ndarray, sets: np.ndarray
    ) -> list[np.ndarray]:
        """(widths, N) each: the matches of the set `asked` in windows round some ranks, and the
        windows' lengths. The sets lie side by side on one line, so one search serves them all."""
        line = np.sort(ranks + 2 * sets)
        low = np.maximum(lows - _WIDTHS[:, None], 0) + 2 * asked
        high = np.minimum(highs + _WIDTHS[:, None], 1) + 2 * asked
        return [np.searchsorted(line, high, "right") - np.searchsorted(line, low), high - low]

    # Each match is predicted from other identities alone: a wrong one agrees with itself.
    found, lengths = windows(lows, highs, route, route)
    _, kin, kin_sizes = np.unique(route * (people.max() + 1) + people, False, True, True)
    several = np.flatnonzero(kin_sizes[kin] > 1)
    several = several[np.argsort(kin[several], kind="stable")]
    found -= 1
    found[:, several] -= windows(lows[several], highs[several], kin[several], kin)[0] - 1
    mixture = _mixture(found / (lengths * np.maximum(sizes[route] - kin_sizes[kin], 1)), sizes)

    # Cells are narrow where the density is high: their edges are quantiles of draws from it.
    shape = len(sizes), 8 * CELLS
    centres = ranks[starts[:, None] + np.arange(shape[1]) * sizes[:, None] // shape[1]]
    parts = (random.random((*shape, 1)) > mixture.T.cumsum(1)[:, None, :-1]).sum(2)
    near = centres + random.uniform(-1.3, 1.3, shape) * _WIDTHS[parts - 1]
    cuts = np.sort(np.where(parts == 0, random.random(shape), near).clip(0, 1))[:, 8::8]
    bounds = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(0, 1))
    middles = (bounds[:, 1:] + bounds[:, :-1]) / 2
    edges, inner = (
        np.array([np.interp(x, _RANKS, q) for x, q in zip(levels, chance, strict=True)])
        for levels in (cuts, middles)
    )
    owner, (lows, highs) = np.arange(len(sizes)).repeat(CELLS), ranked(list(inner))
    found, lengths = windows(lows, highs, owner, route)
    weights = mixture[1:, owner] / lengths
    ratios = mixture[0, owner] + [
        (weights * found).sum(0) / sizes[owner],
        (weights * np.maximum(found - 1, 0)).sum(0) / np.maximum(sizes[owner] - 1, 1),
    ]
    return edges, ratios.T.reshape(-1, CELLS, 2)


def _mixture(densities: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(1 + widths, routes): the weights, flat part first, that best predict each match from the
    others. Times that tell nothing end up with all the weight on the flat part."""
    parts = np.vstack([np.ones(densities.shape[1]), densities]).astype(np.float32)
    weights = np.full((len(parts), len(sizes)), 0.5 / len(densities))
    weights[0] = 0.5
    for _ in range(_MIXING_STEPS):
        shares = parts * weights.astype(np.float32).repeat(sizes, 1)
        weights = np.add.reduceat(shares / shares.sum(0), sizes.cumsum() - sizes, 1).astype(float)
        weights += _POOLED_PRIOR * weights.sum(1, keepdims=True) / weights.sum()
        weights[0] += 1 + _LEAST_FLAT * sizes
        weights /= weights.sum(0)
    return weights
