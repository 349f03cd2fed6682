"""Finds a threshold from labelled people."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from reid_layers.core import ids
from reid_layers.core.arrays import ArrayLike
from reid_layers.matching.embeddings import observed_points, read_input
from reid_layers.matching.observations import Observations
from reid_layers.matching.quality import cross_camera_pairs, observed_labels, quality_of
from reid_layers.matching.search import search_open_set
from reid_layers.scoring.points import Points
from reid_layers.scoring.projection import Metric, is_cosine
from reid_layers.scoring.tiles import squared_gaps

MAX_SAMPLE = 20_000
# A sample has room for this many people, however often each was seen.
SAMPLED_PEOPLE = 100
SAMPLED_PAIRS = 2_000
GRID = 9
HALVINGS = 3
EFFORT = 0.05
# Thresholds whose F1 is this near the best count as equally good.
PLATEAU = 0.002
# The F1 that may be given up for a threshold that also suits people who never return to a camera.
# On Market-1501 without times, that cost under 0.01, and gained up to 0.015 on such people.
CONCESSION = 0.01
# Past this ratio of squared distances, the finest even step would pass over the smaller one.
WIDE_RATIO = (GRID - 1) * 2**HALVINGS


def _sample(people: np.ndarray, cameras: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Every labelled observation or, of too many, those of some people."""
    known = np.flatnonzero(people != ids.UNKNOWN)
    if len(known) <= MAX_SAMPLE:
        return known
    seats = ids.observations(people[known], cameras[known])
    travels = np.bincount(people[known[seats.first]], minlength=people.max() + 1) > 1
    rank = random.permutation(len(travels))
    # F1 has no value without someone whom two cameras saw.
    rank[travels.argmax()] = -1
    order = random.permutation(known)
    order = order[np.argsort(rank[people[order]], kind="stable")]
    ranks = rank[people[order]]
    most = MAX_SAMPLE // min(len(np.unique(ranks)), SAMPLED_PEOPLE)
    return np.sort(order[ids.ranks_within(ranks) < most][:MAX_SAMPLE])


def _true_pairs(people: np.ndarray, cameras: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(2, SAMPLED_PAIRS) observations of one person in two cameras."""
    seats = ids.observations(people, cameras).of_row
    order = np.argsort(seats, kind="stable")
    seats, people = seats[order], people[order]
    # In this order, those who follow a person's observations in one camera are its partners.
    begin = np.searchsorted(seats, seats, side="right")
    partners = np.searchsorted(people, people, side="right") - begin
    first = random.choice(len(order), SAMPLED_PAIRS, p=partners / partners.sum())
    return order[np.stack([first, begin[first] + random.integers(partners[first])])]


def _false_pairs(people: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(2, SAMPLED_PAIRS) observations of two people."""
    order = np.argsort(people, kind="stable")
    first = random.integers(len(people), size=SAMPLED_PAIRS)
    own = np.bincount(people)[people[first]]
    steps = np.searchsorted(people[order], people[first]) + own + random.integers(len(people) - own)
    return np.stack([first, order[steps % len(people)]])


def _score_quantile(points: Points, metric: Metric, pairs: np.ndarray, share: float) -> float:
    first, second = torch.from_numpy(pairs).to(points.vectors.device)
    half_squares = squared_gaps(points.vectors, first, second) / 2
    return float(is_cosine(metric)) - float(half_squares.quantile(1 - share))


def _middle_of_best(
    f1_at: Callable[[float], float], low: float, high: float, halvings: int
) -> float:
    """Tries a grid, and then narrows down both ends of its best stretch."""
    tried: dict[float, float] = {}

    def near_best(*places: float) -> list[float]:
        tried.update({place: f1_at(place) for place in places})
        return sorted(place for place, f1 in tried.items() if f1 >= max(tried.values()) - PLATEAU)

    good, step = near_best(*np.linspace(low, high, GRID).tolist()), (high - low) / (GRID - 1)
    for _ in range(halvings):
        step /= 2
        good = near_best(good[0] - step, good[-1] + step)
    # The middle of a plateau is the safest for new people.
    middle = (good[0] + good[-1]) / 2
    return min(near_best(middle), key=lambda place: abs(place - middle))


class _Labelled(NamedTuple):
    """Observations, with the point and the person of each."""

    observations: Observations
    points: Points
    people: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Labelled":
        return _Labelled(
            self.observations.take(chosen), self.points.take(chosen), self.people[chosen]
        )

    def f1_at(self, threshold: float) -> float:
        found = search_open_set(self.points, self.observations, threshold, EFFORT, float)
        return quality_of(found.identities, self.people, self.observations.cameras).f1

    def best_threshold(self, metric: Metric, random: np.random.Generator) -> float:
        true_pairs = _true_pairs(self.people, self.observations.cameras, random)
        low = _score_quantile(self.points, metric, _false_pairs(self.people, random), 0.5)
        high = _score_quantile(self.points, metric, true_pairs, 0.9)
        if is_cosine(metric) or not low < WIDE_RATIO * high < 0:
            return _middle_of_best(self.f1_at, low, high, HALVINGS)
        # Distances of many orders of magnitude are searched by their logarithm.
        near, far = math.log(-high), math.log(-low)
        best = _middle_of_best(lambda log: self.f1_at(-math.exp(log)), near, far, 2 * HALVINGS)
        return -math.exp(best)


def calibrate_threshold(
    embeddings: ArrayLike,
    labels: ArrayLike,
    cameras: ArrayLike,
    *,
    metric: Metric = "cosine",
    tracks: ArrayLike | None = None,
    spans: ArrayLike | None = None,
) -> float:
    """The threshold at which `match`, with these arguments, gets the best F1 on these people.

    Use people whom the model was not trained on. Tracks and spans both move the best threshold, so
    pass them if you will match with them.

    Args:
        embeddings, cameras, metric, tracks, spans: as for `match`.
        labels: (N,) integers or text. A track has its commonest label, and is left out if it has
            no known one.

    Returns:
        A `threshold` for `match`. It is negative for a metric other than cosine.

    Raises:
        ValueError: as `match` does, or if the labels name fewer than two people, or nobody whom
            two cameras saw.

    >>> embeddings = [[1, 0], [0, 1], [1, 0.1], [-1, 0]]
    >>> 0 < calibrate_threshold(embeddings, [1, 2, 1, 3], [1, 1, 2, 2]) < 1
    True
    """
    matrix, problem = read_input(embeddings, cameras, tracks=tracks, spans=spans)
    observations, random = problem.observations, np.random.default_rng(0)
    people = observed_labels(labels, observations)
    chosen = _sample(people, observations.cameras, random)
    who, where = people[chosen], observations.cameras[chosen]
    if len(np.unique(who)) < 2 or not cross_camera_pairs(who, where):
        raise ValueError("labels must name at least two people, and put one in several cameras")
    points = observed_points(matrix, observations, metric)
    sample = _Labelled(observations, points, people).take(chosen)
    best = sample.best_threshold(metric, random)

    shuffled = random.permutation(len(chosen))
    drawn = np.sort(shuffled[ids.observations(who[shuffled], where[shuffled]).first])
    if problem.spans is not None or len(drawn) == len(chosen):
        return best
    # Without times, `match` must part one person's visits to a camera, so F1 hardly tells
    # thresholds apart. One visit of each does.
    sharper = sample.take(drawn).best_threshold(metric, random)
    return sharper if sample.f1_at(sharper) >= sample.f1_at(best) - CONCESSION else best
