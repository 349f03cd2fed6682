"""The search: grows groups under a falling bar, keeps the clearest, and settles them."""

import itertools
from typing import NamedTuple

import numpy as np

from reid_layers.core import ids, native
from reid_layers.matching.learning.evidence import Evidence

# The values below were chosen together on two dozen problems of every size and kind, in the middle
# of a plateau. docs/learning.md says what each does.

# Nats that a merge costs for each e-fold of either group's size.
SIZE_COST = 1.5
# The share of a group's weight that may clash with the group that it joins.
TOLERANCE = 0.05
FIRST_BAR, STEP = 8.0, 0.5
# A margin beyond this is hardly more certain, and one below the next is what chance gives.
SURE_MARGIN, CHANCE_MARGIN = 8.0, 0.7
# Pictures from one camera are alike for many reasons, so such a group earns only this share.
ONE_CAMERA_SHARE = 0.3
# Where a site has too few people to show its own bar, it is drawn to the usual one.
USUAL_WIDTH, USUAL_PULL = 1.25, 4.5
# That is lower where people are seen more often, as their groups then pay more for size.
USUAL_LOG_SIZES, USUAL_BARS = (1.4, 2.0), (0.0, -1.8)
# Where people do not return, that already keeps groups small.
USUAL_WITHOUT_RETURNS = -0.75
# What a group must gain to be taken from a lower bar than the site's, or from a higher one.
COARSER_COST, FINER_COST = 3.5, 1.2
# It pays this many times more for what its parts were worth: one person's parts are worth nothing.
PARTS_COST = 2.0
# A track moves at most this often, and pays this many nats for each e-fold of a group's size.
PASSES, SIZE_PRIOR = 3, -0.7


class Growth(NamedTuple):
    """(steps, N) each but `bars`: each piece's group, with its look and margin, by step."""

    bars: np.ndarray
    groups: np.ndarray
    looks: np.ndarray
    margins: np.ndarray


class Standing(NamedTuple):
    """Identities free of clashes, and each piece's log odds as (N, 3): look, travel, position."""

    identities: np.ndarray
    own: np.ndarray  # in the rest of its identity
    rival: np.ndarray  # for what fits it best outside that
    open_rival: np.ndarray  # (N,): the total for the best identity that it could move to
    spacings: np.ndarray  # (N,): between the looks of its successive rivals, or NaN

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.identities)[self.identities]

    @property
    def tail_scale(self) -> float:
        """The look by which impostors get e times rarer, drawn a little to what Gaussians give."""
        scale = (np.nansum(self.spacings) + 5 * 0.4) / (np.isfinite(self.spacings).sum() + 5)
        # A handful of people are no tail, however far apart; nor are ties, however close.
        return float(np.clip(scale, 0.4, 1.0))

    @property
    def leads(self) -> np.ndarray:
        """In tail scales, over the best identity that the piece could move to. 0 if it is alone."""
        return (self.sizes > 1) * (self.own.sum(1) - self.open_rival) / self.tail_scale

    @property
    def margins(self) -> np.ndarray:
        return self.own.sum(1) - self.rival.sum(1)


def bars_down_to(last: float, every: int = 1) -> np.ndarray:
    """With `every`, only one step in so many."""
    return np.arange(last, max(FIRST_BAR, last) + STEP, STEP)[::every][::-1].copy()


def grow(
    evidence: Evidence,
    start: np.ndarray,
    bars: np.ndarray,
    tolerance: float,
    report: native.Progress | None = None,
) -> Growth:
    shape = len(bars), len(start)
    growth = Growth(bars, np.empty(shape, np.int32), *np.empty((2, *shape), np.float32))
    native.HOST.grow_identities(
        **evidence._asdict(),
        identities=start.astype(np.int32),
        bars=bars,
        size_cost=SIZE_COST,
        tolerance=tolerance,
        history=growth.groups,
        looks=growth.looks,
        margins=growth.margins,
        progress=report,
    )
    return growth


def settle(
    evidence: Evidence, identities: np.ndarray, passes: int, report: native.Progress | None = None
) -> Standing:
    identities, fits = identities.astype(np.int32), np.empty((len(identities), 8), np.float32)
    native.HOST.settle_identities(
        **evidence._asdict(),
        identities=identities,
        passes=passes,
        size_prior=SIZE_PRIOR,
        fits=fits,
        progress=report,
    )
    return Standing(identities.astype(np.int64), fits[:, :3], fits[:, 3:6], *fits[:, 6:].T)


def weigh(evidence: Evidence, groups: np.ndarray, asked: int) -> np.ndarray:
    """(asked, others, 3): look, travel and position between each of the first groups and each of
    the rest. Groups are numbered without gaps. Travel is minus infinity where two clash."""
    odds = np.empty((asked, groups.max() + 1 - asked, 3), np.float32)
    native.HOST.weigh_groups(**evidence._asdict(), identities=groups.astype(np.int32), odds=odds)
    return odds


class Search(NamedTuple):
    standing: Standing
    bar: float  # the site's
    clarity: float  # the pieces' mean worth at that bar
    bars: np.ndarray
    groups: np.ndarray  # all that were tried, as in `Growth`


def search(evidence: Evidence, report: native.Progress) -> Search:
    size = len(evidence.weights)
    # At this bar, the costs of size hold back no merge.
    last = STEP * np.floor((-2 * SIZE_COST * np.log(size) - 3) / STEP)
    bars = bars_down_to(last)
    # Far from the usual bar, whole steps are fine enough.
    bars = bars[(bars % 1 == 0) | (abs(bars + 1) < 3)]
    growth = grow(evidence, np.arange(size), bars, TOLERANCE, report)
    identities, bar, clarity = clearest(growth, evidence)
    standing = settle(evidence, identities, PASSES, lambda _: report(1.0))
    return Search(standing, bar, clarity, growth.bars, growth.groups)


def clearest(growth: Growth, evidence: Evidence) -> tuple[np.ndarray, float, float]:
    """The groups at the bar where they stand out most, that bar, and their clarity. A person who
    was seen far more or less often than the rest is taken from another step."""
    changed = np.append(True, (growth.groups[1:] != growth.groups[:-1]).any(1))
    steps = np.flatnonzero(changed)
    worths = np.array([_worth(growth.groups[k], growth.margins[k], evidence) for k in steps])
    clarity = worths.mean(1)[changed.cumsum() - 1]
    sizes = np.bincount(growth.groups[clarity.argmax()])[growth.groups[clarity.argmax()]]
    usual = np.interp(np.log(sizes).mean(), USUAL_LOG_SIZES, USUAL_BARS)
    usual = USUAL_WITHOUT_RETURNS if evidence.return_odds else usual
    people = (1 / sizes).sum()
    pull = USUAL_PULL / np.sqrt(people) / (1 + ((growth.bars - usual) / USUAL_WIDTH) ** 2)
    chosen = int((clarity + pull).argmax())
    own = changed[: chosen + 1].sum() - 1

    joined = growth.looks[chosen] != 0
    usual_look = np.median(growth.looks[chosen, joined]) if joined.any() else np.inf
    worths[:own] -= FINER_COST * evidence.weights
    # People who dress alike stand out as a group too, but are less alike than one person is.
    worths[own + 1 :] *= growth.looks[steps[own + 1 :]] >= usual_look
    worths[own + 1 :] -= COARSER_COST * evidence.weights + PARTS_COST * worths[own].clip(0)
    best, source = worths[0], np.zeros(len(joined), np.int64)
    for step, worth in zip(steps[1:], worths[1:], strict=True):
        gains = np.bincount(growth.groups[step], worth - best)[growth.groups[step]] > 0
        best, source = np.where(gains, worth, best), np.where(gains, step, source)
    names = source * len(source) + growth.groups[source, np.arange(len(source))]
    identities = np.unique(names, return_inverse=True)[1]
    return identities, float(growth.bars[chosen]), float(clarity[chosen])


def majority(partitions: list[np.ndarray]) -> np.ndarray:
    """The groups that are linked by pairs which share an identity in two of the partitions."""
    agreed = [ids.observations(a, b) for a, b in itertools.combinations(partitions, 2)]
    groups, before = np.arange(len(partitions[0])), np.zeros(0, np.int64)
    while not np.array_equal(groups, before):
        before = groups
        for first, of_row in agreed:
            least = groups[first]
            np.minimum.at(least, of_row, groups)
            groups = least[of_row]
    return groups


def _worth(groups: np.ndarray, margins: np.ndarray, evidence: Evidence) -> np.ndarray:
    """For each piece. Groups that grew from single pieces have the number of one of them."""
    groups = groups.astype(np.intp)
    worth = SURE_MARGIN * np.tanh(margins / SURE_MARGIN) - CHANCE_MARGIN
    crosses = np.bincount(groups, evidence.cameras != evidence.cameras[groups])[groups] > 0
    worth = np.where(crosses | (worth < 0), worth, ONE_CAMERA_SHARE * worth)
    return worth * evidence.weights * (np.bincount(groups)[groups] > 1)
