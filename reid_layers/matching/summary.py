"""Describes a matching in a few lines."""

import itertools

import numpy as np

from reid_layers.core import ids
from reid_layers.core.arrays import ArrayLike, as_array, as_matrix
from reid_layers.core.words import counted
from reid_layers.matching.embeddings import observed_points
from reid_layers.matching.far_groups import resolved
from reid_layers.matching.problem import Problem
from reid_layers.matching.quality import observed_identities, observed_labels, quality_of
from reid_layers.matching.result import Matching
from reid_layers.scoring.points import Points
from reid_layers.scoring.projection import Metric
from reid_layers.scoring.tiles import TILE


def _same_camera_pairs_above(points: Points, cameras: np.ndarray, threshold: float) -> int:
    count, (points, _) = 0, resolved(points, threshold)
    for begin, end in itertools.pairwise([0, *np.bincount(cameras).cumsum()]):
        tiles = [points.take(slice(i, min(i + TILE, end))) for i in range(begin, end, TILE)]
        for rows, columns in itertools.combinations_with_replacement(tiles, 2):
            above = rows.scores(columns) > threshold
            count += int((above.triu_(1) if rows is columns else above).count_nonzero())
    return count


def summarise(
    matching: Matching,
    embeddings: ArrayLike,
    problem: Problem,
    *,
    threshold: float | None,
    metric: Metric,
    labels: ArrayLike | None = None,
) -> str:
    """The counts, the objective and, with known labels, the quality.

    The arguments are those that `match` got. A cut track counts under its commonest identity.
    """
    identities = as_array("identities", matching.identities)
    observations = problem.observations
    reach = np.bincount(identities[ids.observations(identities, problem.cameras).first])
    rule = "complete" if matching.site is None else "learnt from the input"
    if threshold is not None:
        rule = f"threshold {threshold:.4g}"
    lines = [
        f"{counted(len(identities), 'rows')}, {counted(observations.size, 'observations')}, "
        + counted(len(problem.camera_names), "cameras"),
        f"{counted(len(reach), 'identities')}, {(reach > 1).sum():,} of them in several cameras",
        f"objective {matching.objective:.6g} ({rule})",
    ]
    if threshold is not None and problem.spans is None:
        points = observed_points(as_matrix("embeddings", embeddings), observations, metric)
        count = _same_camera_pairs_above(points, observations.cameras, threshold)
        advice = "; each may be one person split in two, whom spans would let join" if count else ""
        lines.append(f"{count:,} same-camera pairs above the threshold{advice}")
    if matching.site is not None:
        lines.append(matching.site.describe())
    return "\n".join(lines + quality_lines(identities, problem, labels))


def quality_lines(identities: np.ndarray, problem: Problem, labels: ArrayLike | None) -> list[str]:
    """A line on the quality, if any label is known."""
    observations = problem.observations
    if labels is None or ((people := observed_labels(labels, observations)) == ids.UNKNOWN).all():
        return []
    found = observed_identities(identities, observations)
    return [quality_of(found, people, observations.cameras).describe()]
