"""Learns a site in turns: the identities found so far teach the evidence for the next search."""

from typing import NamedTuple

import numpy as np

from reid_layers.core import native
from reid_layers.core.ids import UNKNOWN
from reid_layers.matching.learning import grouping, position
from reid_layers.matching.learning.confidence import History, Verdict, history_of, judge
from reid_layers.matching.learning.cuts import across_cuts, find_cuts
from reid_layers.matching.learning.evidence import (
    Evidence,
    Links,
    Scales,
    gathered,
    neighbours_of,
    return_odds,
)
from reid_layers.matching.learning.looks import Look, LookLearner
from reid_layers.matching.learning.pieces import Pieces, pieces_of
from reid_layers.matching.learning.regulars import Followed, encounters, follow_regulars
from reid_layers.matching.learning.rows import Rows
from reid_layers.matching.learning.travel import Travel, learn_travel
from reid_layers.matching.search import stage

# Nats for a unit of look: at first, and at least and most. Later turns set them so that impostors
# get e times rarer in TAIL_SCALE nats.
FIRST_SHARPNESS, SHARPNESSES = 9.0, (7.5, 27.0)
TAIL_SCALE = 0.7
# Below this clarity, the site may be a crowded room whose tracks are too broken to stand out.
UNCLEAR = 1.0
# People are taken to return to cameras if that makes the tracks' leads this many times longer,
# and longer than the next.
RETURNS_LEAD, CLEAR_LEAD = 1.3, 4.5


class Lessons(NamedTuple):
    """What one turn hands to the next."""

    identities: np.ndarray  # for each row, or UNKNOWN where it is in doubt
    sharpness: float
    overlaps: list[position.Overlap]


class Fitted(NamedTuple):
    pieces: Pieces
    look: Look
    travel: Travel
    overlaps: list[position.Overlap]
    evidence: Evidence
    standing: grouping.Standing
    bar: float
    lessons: Lessons
    history: History | None = None
    # Where regulars were followed: the confidence of their pieces, and NaN for the others.
    regulars: np.ndarray | None = None


def turns_for(tracks: int, effort: float) -> int:
    """Many tracks teach more in each turn, and their turns take longer."""
    return int(np.clip(round((5 if tracks <= 20_000 else 3) * effort**0.5), 1, 20))


def fit(
    rows: Rows,
    bounds: np.ndarray | None,
    turns: int,
    report: native.Progress,
    lessons: Lessons | None = None,
) -> Fitted:
    """For two or more tracks. The first turn starts from `lessons`, if there are any."""
    is_taught = lessons is not None
    lessons = lessons or Lessons(np.full(len(rows.tracks), UNKNOWN), FIRST_SHARPNESS, [])
    look = untaught = LookLearner(rows, pieces_of(rows)).untaught()[0]
    people_return = False
    results: list[np.ndarray] = []
    for turn in range(turns):
        own = stage(report, turn / (turns + 1), (turn + 1) / (turns + 1))
        # Cuts hardly change once the look has been taught.
        if turn in (0, 2):
            pieces = pieces_of(rows, find_cuts(rows, look.vectors(rows.vectors, rows.cameras)))
            scene = _Scene(rows, pieces, bounds)
        look, travel, overlaps, evidence = scene.weighed(lessons, people_return, stage(own, 0, 0.5))
        if turn == 0 and is_taught:
            travel, evidence = _timed_afresh(evidence, pieces, stage(own, 0.5, 0.5))
        found = grouping.search(evidence, stage(own, 0.5, 1))
        if turn == 0 and (freer := _search_with_returns(evidence, found, stage(own, 1, 1))):
            evidence, found, people_return = evidence._replace(return_odds=0.0), freer, True
        results.append(found.standing.identities[pieces.of_row])
        lessons = _lessons_of(found.standing, pieces, lessons.sharpness, overlaps)

    # A turn's mistakes depend on its chance details, so the last three vote.
    latest, standing = [result[pieces.first] for result in results[-4:]], found.standing
    if turns > 3:
        standing = grouping.settle(evidence, grouping.majority(latest[-3:]), grouping.PASSES)
    history = history_of(found._replace(standing=standing), latest[:-1])
    fitted = Fitted(pieces, look, travel, overlaps, evidence, standing, found.bar, lessons, history)
    if found.clarity >= UNCLEAR:
        return fitted
    last = stage(report, turns / (turns + 1), 1)
    followed = follow_regulars(rows, pieces, untaught, found.groups, stage(last, 0, 0.5))
    return _with_regulars(rows, fitted, followed, stage(last, 0.5, 1)) if followed else fitted


def _timed_afresh(
    evidence: Evidence, pieces: Pieces, report: native.Progress
) -> tuple[Travel, Evidence]:
    """Travel times from a search by look alone. Once a camera's clock has jumped, those of earlier
    lessons would keep out the very matches that show the new delay."""
    untimed = evidence._replace(routes=np.full_like(evidence.routes, -1))
    taught = _teachers(grouping.search(untimed, report).standing)
    travel = learn_travel(pieces, taught)
    return travel, evidence.timed(travel, taught)


def _search_with_returns(
    evidence: Evidence, found: grouping.Search, report: native.Progress
) -> grouping.Search | None:
    """The search with no cost for a return, if that is much clearer. Where people do return, the
    cost splits them, and their halves blur each other."""
    if not evidence.return_odds:
        return None
    freer = grouping.search(evidence._replace(return_odds=0.0), report)
    needed = max(RETURNS_LEAD * found.standing.leads.mean(), CLEAR_LEAD)
    return freer if freer.standing.leads.mean() > needed else None


def _lessons_of(
    standing: grouping.Standing, pieces: Pieces, sharpness: float, overlaps: list[position.Overlap]
) -> Lessons:
    sharpness = float(np.clip(sharpness * TAIL_SCALE / standing.tail_scale, *SHARPNESSES))
    return Lessons(_teachers(standing)[pieces.of_row], sharpness, overlaps)


def _teachers(standing: grouping.Standing) -> np.ndarray:
    """Each piece's identity, or UNKNOWN where it is in doubt."""
    return np.where((standing.sizes > 1) & (standing.margins > 0), standing.identities, UNKNOWN)


def verdict_of(fitted: Fitted, tracks: np.ndarray) -> Verdict:
    """`tracks` has the track of each piece."""
    return judge(
        fitted.standing,
        tracks,
        fitted.evidence.weights,
        fitted.evidence.cameras,
        return_odds=fitted.evidence.return_odds,
        history=fitted.history,
        regulars=fitted.regulars,
    )


class _Scene:
    """What no turn changes while the pieces stay the same."""

    def __init__(self, rows: Rows, pieces: Pieces, bounds: np.ndarray | None) -> None:
        self.pieces, self.bounds = pieces, bounds
        self.learner = LookLearner(rows, pieces)
        self.moments = position.shared_moments(rows, pieces)
        self.links = Links.joined(across_cuts(rows, pieces), position.motion_links(rows, pieces))

    def weighed(
        self, lessons: Lessons, people_return: bool, report: native.Progress
    ) -> tuple[Look, Travel, list[position.Overlap], Evidence]:
        pieces = self.pieces
        taught = lessons.identities[(pieces.first + pieces.last) // 2]
        look, vectors = self.learner.taught(taught)
        travel = learn_travel(pieces, taught)
        overlaps = position.learn_overlaps(self.moments, pieces, taught, lessons.overlaps)
        neighbours = neighbours_of(vectors, report)
        # On a sphere of few dimensions, chance brings looks close too often for more than this.
        sharpness = min(lessons.sharpness, max(vectors.shape[1] - 1, 0.1))
        returning = 0.0 if people_return else return_odds(pieces.cameras, neighbours)
        evidence = gathered(
            vectors,
            pieces.weights,
            pieces.cameras,
            pieces.times,
            neighbours=neighbours,
            scales=Scales(sharpness, returning),
            travel=travel,
            bounds=self.bounds,
            links=Links.joined(self.links, position.ground_links(self.moments, pieces, overlaps)),
            taught=taught,
        )
        return look, travel, overlaps, evidence


def _with_regulars(
    rows: Rows, fitted: Fitted, followed: Followed, report: native.Progress
) -> Fitted:
    """The rows that are none of the regulars keep the identities that they had."""
    is_regular = followed.people != UNKNOWN
    before = fitted.standing.identities[fitted.pieces.of_row]
    names = np.where(is_regular, len(fitted.pieces) + followed.people, before)
    cuts = np.diff(names, prepend=0) != 0
    runs = pieces_of(rows, cuts)
    # A run may span a gap that another track of its person fills.
    met = encounters(runs, rows.tracks[runs.first])
    clashing = met[:, np.equal(*names[runs.first[met]])]
    pieces = pieces_of(rows, cuts | followed.starts & np.isin(runs.of_row, clashing))
    lessons = Lessons(followed.people, fitted.lessons.sharpness, followed.overlaps)
    scene = _Scene(rows, pieces, fitted.evidence.bounds)
    look, travel, overlaps, evidence = scene.weighed(lessons, True, report)
    standing = grouping.settle(evidence, np.unique(names[pieces.first], return_inverse=True)[1], 0)
    totals = np.bincount(pieces.of_row, np.where(is_regular, followed.confidence, np.nan))
    found = Fitted(pieces, look, travel, overlaps, evidence, standing, fitted.bar, lessons)
    return found._replace(regulars=totals / pieces.counts)
