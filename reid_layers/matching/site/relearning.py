"""Learns a site again from its latest tracks, with the search of `match`."""

import numpy as np
import torch

from reid_layers.core.ids import UNKNOWN
from reid_layers.matching.learning import grouping
from reid_layers.matching.learning.confidence import Verdict
from reid_layers.matching.learning.evidence import Scales
from reid_layers.matching.learning.fitting import (
    FIRST_SHARPNESS,
    Fitted,
    Lessons,
    fit,
    turns_for,
    verdict_of,
)
from reid_layers.matching.learning.learnt import LearntSite
from reid_layers.matching.learning.pieces import trust_of
from reid_layers.matching.learning.rows import Axes, Rows
from reid_layers.matching.learning.travel import learn_travel
from reid_layers.matching.site import returning
from reid_layers.matching.site.knowledge import Knowledge, Norms, Sample
from reid_layers.matching.site.memory import Memory
from reid_layers.matching.site.searching import (
    Opinion,
    as_rows,
    cores_of,
    new_pieces,
    partition,
    stored_values,
)
from reid_layers.matching.site.stretches import Stretches

# Learning starts from the stored clusters only if they cover this many tracks, and this share.
SMALL_SITE, WARM_SHARE = 600, 0.6
# New tracks are timed by this many of each route's latest matches, since clocks drift and jump.
LATEST_WALKS = 200
# New pieces are judged beside about this many of those that the site was learnt from.
_SAMPLED = 1500
# However alike a site's tracks have been, a new camera or a short track may differ by this cosine.
_LEAST_SPREAD = 0.08


def relearn(
    memory: Memory, given: Stretches, cameras: np.ndarray, fresh: int, bounds: np.ndarray | None
) -> tuple[Knowledge, Opinion]:
    """Learns the site from two or more tracks, and searches them all."""
    present, dense = np.unique(cameras, return_inverse=True)
    rows, axes = as_rows(memory, given, dense, None)
    if bounds is not None:
        bounds = np.ascontiguousarray(bounds[np.ix_(present, present)])
    fitted = _fitted(memory, rows, given.owners[rows.order], bounds)
    pieces, owners = fitted.pieces, given.owners[rows.order[fitted.pieces.first]]
    verdict = verdict_of(fitted, rows.tracks[pieces.first])
    cores = cores_of(fitted.evidence, stored_values(memory, "number", owners), fitted.bar)

    taught = fitted.lessons.identities[pieces.first]
    travel = learn_travel(pieces, taught, LATEST_WALKS)
    fitted = fitted._replace(travel=travel, evidence=fitted.evidence.timed(travel, taught))
    known = _knowledge(memory, rows, owners, axes, present, fitted, verdict)
    partners, chances = returning.offers(
        fitted.evidence,
        new_pieces(rows, pieces, fresh),
        returning.Searched(verdict.identities, verdict.confidence, verdict.identities, owners),
        known.norms._replace(newcomers=known.norms.newcomers[present]),
    )
    opinion = Opinion(owners, *verdict[:2], cores, owners[partners], chances)
    return known, opinion.take(pieces.of_row[np.argsort(rows.order)])


def _fitted(memory: Memory, rows: Rows, owners: np.ndarray, bounds: np.ndarray | None) -> Fitted:
    of_track = owners[np.unique(rows.tracks, return_index=True)[1]]
    lessons, turns = None, turns_for(len(of_track), 1.0)
    stored = int((of_track >= 0).sum())
    if stored > max(SMALL_SITE, WARM_SHARE * len(of_track)):
        clusters = partition(stored_values(memory, "cluster", of_track))
        teachers = np.where(np.bincount(clusters)[clusters] > 1, clusters, UNKNOWN)
        lessons = Lessons(
            teachers[rows.tracks], memory.settings["sharpness"] or FIRST_SHARPNESS, []
        )
        # New tracks need a turn to teach in, before the one that names them.
        turns = 1 + (stored < len(of_track))
    fitted = fit(rows, bounds, turns, float, lessons)
    memory.settings["sharpness"] = fitted.lessons.sharpness
    return fitted


def _knowledge(
    memory: Memory,
    rows: Rows,
    owners: np.ndarray,
    axes: Axes,
    present: np.ndarray,
    fitted: Fitted,
    verdict: Verdict,
) -> Knowledge:
    """With the site's codes for the cameras that are `present`. `owners` are the pieces'."""
    count, pieces, look = len(memory.cameras), fitted.pieces, fitted.look
    biases, routes = look.biases.mean(0).repeat(count, 1), np.full((count, count), -1, np.int32)
    biases[present], routes[np.ix_(present, present)] = look.biases, fitted.travel.routes
    names = [memory.cameras[code] for code in present]
    learnt = LearntSite(names, rows.order, rows.tracks[pieces.first], fitted, verdict)
    arrival = np.lexsort((abs(owners), owners < 0))
    norms = Norms(
        fitted.bar,
        float(trust_of(pieces.counts).mean()),
        _usual_likeness(rows, fitted),
        *_kinship(fitted, verdict),
        returning.newcomer_odds(
            verdict.identities[arrival], present[pieces.cameras[arrival]], count
        ),
        fitted.regulars is not None,
        # The last line counts the tracks of this one search.
        learnt.describe().rpartition("\n")[0],
    )
    stride = 1 + len(pieces) // _SAMPLED
    sampled = partition(fitted.standing.identities) % stride == 0
    standing = grouping.Standing(*(column[sampled] for column in fitted.standing))
    return Knowledge(
        axes,
        look._replace(biases=biases),
        fitted.travel._replace(routes=routes),
        Scales(fitted.evidence.sharpness, fitted.evidence.return_odds),
        norms,
        standing._replace(identities=partition(standing.identities)),
        Sample(fitted.evidence.weights[sampled], present[pieces.cameras[sampled]]),
        [
            x._replace(first=int(present[x.first]), second=int(present[x.second]))
            for x in fitted.overlaps
        ],
    )


def _kinship(fitted: Fitted, verdict: Verdict) -> tuple[float, float]:
    looks = fitted.standing.own[~np.isnan(verdict.confidence), 0]
    if not len(looks):
        return np.nan, np.nan
    cosines = np.tanh(looks / fitted.evidence.sharpness)
    usual = float(np.median(cosines))
    return usual, max(1.48 * float(np.median(abs(cosines - usual))), _LEAST_SPREAD)


def _usual_likeness(rows: Rows, fitted: Fitted) -> float:
    pieces = fitted.pieces
    if not len(long := np.flatnonzero(pieces.counts > 1)):
        return np.nan
    last, counts = rows.vectors[pieces.last[long]], torch.from_numpy(pieces.counts[long, None])
    rest = (pieces.means[long] * counts - last) / (counts - 1)
    last, rest = (fitted.look.vectors(x, pieces.cameras[long]) for x in (last, rest))
    return float(torch.linalg.vecdot(last, rest).median())
