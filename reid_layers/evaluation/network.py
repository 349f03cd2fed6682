"""CADL's protocol (Lin, Ren, Lu, Feng and Zhou, CVPR 2017): accuracy for each pair of cameras."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reid_layers.evaluation.distances import row_blocks
from reid_layers.evaluation.ids import is_junk, observations, seeded
from reid_layers.matching import match
from reid_layers.matching.inputs import ArrayLike, as_ids, as_matrix, check_limit
from reid_layers.matching.scoring import Metric, Points, as_points, is_cosine, pool, project
from reid_layers.ops.consistent_association import MAX_ENTRIES, consistent_association

SOLVERS = ("discrete", "relaxed", "nearest")
MAX_CAMERAS = 1000

# For each ordered pair of cameras (a, b): which of b's people each of a's is taken for, or -1.
Choices = dict[tuple[int, int], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NetworkAccuracy:
    """What `evaluate_network` found. Row a, column b is about finding a's people in camera b."""

    cameras: list[Any]  # their names, sorted
    correct: Tensor  # (m, m): the people matched rightly
    counts: Tensor  # (m, m): the people whom both cameras saw; 0 on the diagonal

    @property
    def accuracy(self) -> Tensor:
        """(m, m) fractions; NaN where the count is 0."""
        return self.correct.double() / self.counts

    @property
    def mean(self) -> float:
        """The mean accuracy, with each pair weighted by its count."""
        return int(self.correct.sum()) / int(self.counts.sum())

    @property
    def variance(self) -> float:
        """The sample variance of the pairs' accuracies."""
        return float(self.accuracy[self.counts > 0].var())

    def as_dict(self) -> dict[str, Any]:
        """The scores as JSON holds them."""
        accuracy = self.accuracy.tolist()
        pairs = [
            {
                "from": self.cameras[a],
                "to": self.cameras[b],
                "accuracy": accuracy[a][b],
                "people": int(self.counts[a, b]),
            }
            for a, b in self.counts.nonzero().tolist()
        ]
        return {"mean": self.mean, "variance": self.variance, "pairs": pairs}

    def __repr__(self) -> str:
        return (
            f"NetworkAccuracy(mean={self.mean:.4f}, variance={self.variance:.4f}, "
            f"cameras={self.cameras})"
        )


def evaluate_network(
    embeddings: ArrayLike,
    labels: ArrayLike,
    cameras: ArrayLike,
    *,
    solver: str = "discrete",
    metric: Metric = "cosine",
    threshold: float | None = None,
    multi_query: bool = False,
    seed: int = 0,
    **relaxed_options: Any,
) -> NetworkAccuracy:
    """Matches the people of all cameras at once, and scores each ordered pair of cameras.

    A pair's accuracy is the share of the people seen by both who are matched rightly. Everyone
    else takes part as a distractor, and rows labelled -1 are dropped.

    Args:
        solver: "discrete" is `match`; "relaxed" is `consistent_association`, read by its rows'
            maxima; "nearest" takes each person's nearest neighbour, with no consistency.
        threshold: for "discrete", which needs one unless everyone is in every camera.
        multi_query: pools each person's rows in each camera. Otherwise `seed` draws one of them.
        relaxed_options: for `consistent_association`, such as `mu`.

    >>> points = [[0.0], [3.0], [2.0], [5.0]]
    >>> for solver in ("nearest", "discrete"):
    ...     evaluate_network(points, [1, 2, 1, 2], [1, 1, 2, 2], solver=solver, metric="euclidean")
    NetworkAccuracy(mean=0.5000, variance=0.0000, cameras=[1, 2])
    NetworkAccuracy(mean=1.0000, variance=0.0000, cameras=[1, 2])
    """
    if solver not in SOLVERS:
        raise ValueError(f"solver must be 'discrete', 'relaxed' or 'nearest', got {solver!r}")
    if threshold is not None and solver != "discrete":
        raise ValueError(f"threshold is for the discrete solver, got solver={solver!r}")
    if relaxed_options and solver != "relaxed":
        raise ValueError(f"solver={solver!r} takes no option {next(iter(relaxed_options))!r}")
    vectors = project("embeddings", as_matrix("embeddings", embeddings), metric)
    labels = as_ids("labels", labels, len(vectors))
    kept = np.flatnonzero(~is_junk(labels))
    people = np.unique(labels[kept], return_inverse=True)[1]
    names, views = np.unique(as_ids("cameras", cameras, len(vectors))[kept], return_inverse=True)
    check_limit("cameras", len(names), MAX_CAMERAS, "cameras")
    if len(kept) == 0 or len(observations(people, views)[0]) == people.max() + 1:
        raise ValueError("labels must have a person in two cameras, but no one is")

    rows, groups = _observe(people, views, seed)
    vectors = (
        pool("embeddings", vectors[kept], groups, metric)[groups[rows]]
        if multi_query
        else vectors[kept[rows]]
    )
    people, views = people[rows], views[rows]
    members = [np.flatnonzero(views == view) for view in range(len(names))]
    complete = is_complete(people, views)
    if solver == "discrete":
        identities = _identities(vectors, views, metric, threshold, complete)
        choices = {
            (a, b): _find(identities[members[a]], identities[members[b]])
            for a, b in _pairs(members)
        }
    else:
        points = as_points("embeddings", vectors, metric)
        by_camera = [points.take(rows) for rows in members]
        choices = (
            _nearest(by_camera)
            if solver == "nearest"
            else _relaxed(by_camera, metric, {"partial": not complete, **relaxed_options})
        )
    correct, counts = np.zeros((2, len(names), len(names)), np.int64)
    for (a, b), chosen in choices.items():
        truth = _find(people[members[a]], people[members[b]])
        correct[a, b], counts[a, b] = np.sum((chosen == truth) & (truth >= 0)), np.sum(truth >= 0)
    return NetworkAccuracy(names.tolist(), torch.from_numpy(correct), torch.from_numpy(counts))


def is_complete(labels: np.ndarray, cameras: np.ndarray) -> bool:
    """Whether everyone is in every camera."""
    kept = ~is_junk(labels)
    people, views = labels[kept].tolist(), cameras[kept].tolist()
    return len(set(zip(people, views, strict=True))) == len(set(people)) * len(set(views))


def _observe(people: np.ndarray, views: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One random row of each person in each camera, and every row's group."""
    random = seeded(seed)
    shuffled = random.permutation(len(people))
    drawn = shuffled[observations(people[shuffled], views[shuffled])[0]]
    # In the order of their labels, a solver's way of breaking ties would give the answer away.
    return random.permutation(drawn), observations(people, views)[1]


def _pairs(cameras: list[Any]) -> list[tuple[int, int]]:
    return list(itertools.permutations(range(len(cameras)), 2))


def _find(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each wanted value is among some distinct ones, or -1."""
    order = among.argsort()
    places = order[among.searchsorted(wanted, sorter=order) % len(among)]
    return np.where(among[places] == wanted, places, -1)


def _identities(
    vectors: Tensor, views: np.ndarray, metric: Metric, threshold: float | None, complete: bool
) -> np.ndarray:
    if threshold is None and not complete:
        raise ValueError(
            "not everyone is in every camera, so the discrete solver needs a threshold: get one "
            "from calibrate_threshold on other people, or choose the relaxed or nearest solver"
        )
    found = match(
        vectors,
        views,
        threshold=threshold,
        complete=threshold is None,
        metric="cosine" if is_cosine(metric) else "euclidean",
    )
    return found.identities.cpu().numpy()


def _nearest(by_camera: list[Points]) -> Choices:
    def choose(probes: Points, others: Points) -> np.ndarray:
        blocks = row_blocks(len(probes.vectors), len(others.vectors))
        return torch.cat([probes.take(x).scores(others).argmax(1) for x in blocks]).cpu().numpy()

    return {(a, b): choose(by_camera[a], by_camera[b]) for a, b in _pairs(by_camera)}


def _relaxed(by_camera: list[Points], metric: Metric, options: dict[str, Any]) -> Choices:
    sizes = [len(points.vectors) for points in by_camera]
    shape = len(sizes), len(sizes), max(sizes), max(sizes)
    check_limit("the relaxed solver's input", math.prod(shape), MAX_ENTRIES, "scores")
    scores = by_camera[0].vectors.new_zeros(shape)
    for a, b in itertools.combinations(range(len(sizes)), 2):
        scores[a, b, : sizes[a], : sizes[b]] = by_camera[a].scores(by_camera[b])
    if is_cosine(metric):
        similarity = scores.add_(1).div_(2)
    else:
        similarity = scores.div_(float(-scores.min()) or 1).add_(1)
    counts = torch.tensor(sizes, device=scores.device)
    found = consistent_association(similarity.clamp_(0, 1), counts, **options).cpu()
    return {(a, b): found[a, b, : sizes[a], : sizes[b]].argmax(1).numpy() for a, b in _pairs(sizes)}
