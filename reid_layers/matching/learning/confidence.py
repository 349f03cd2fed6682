"""How likely each join is to be right, and which are too unlikely to keep."""

from typing import NamedTuple

import numpy as np

from reid_layers.core import ids
from reid_layers.matching.learning.grouping import Search, Standing

# A logistic fit of `features`, over 46 real and simulated problems of 90 to 5,000 tracks.
WEIGHTS = (
    0.16,  # the piece's lead
    0.44,  # its identity's mean margin
    -0.88,  # the log of its identity's size
    -1.44,  # the share of that identity in its own camera, beyond chance
    5.90,  # the share of the site's pieces that are joined
    -0.65,  # the spread of their looks
    0.63,  # the log of the size again, beside the site's mean
    0.41,  # firmness
    1.05,  # stability
)
BIAS = -3.87
# Leads and margins level off at this many tail scales.
_LEVEL = 8
_USUAL_HISTORY = 3.0, 0.9
# Among strangers the search still finds groups. On 20 such sites, the middle half of their tracks
# had a mean lead of 2 to 3.2, and on sites with real matches, of 3.4 or more.
CHANCE_LEAD = 3.05
# Chance seldom keeps alike tracks out of one camera, so a costly return lowers that bar.
NO_RETURN_COSTS, NO_RETURN_CREDITS = (3.0, 4.5), (0.0, 0.35)
# A single track with a lead beyond this is believed whatever the rest of its site shows.
LONE_LEAD = 8.0
# A track that is less likely than this to be right is left alone. F1 is flat from 0.25 to 0.5.
LEAST_CONFIDENCE = 0.35


class Verdict(NamedTuple):
    """For each piece. `confidence` is NaN for one whose identity has no other track."""

    identities: np.ndarray
    confidence: np.ndarray
    belief: float  # that the site's groups are people at all


class History(NamedTuple):
    """How each piece came by its identity."""

    firmness: np.ndarray  # how far above the site's bar it first met half of its companions
    stability: np.ndarray  # the share of them that it had in earlier turns too


def history_of(found: Search, earlier: list[np.ndarray]) -> History:
    identities, companions = found.standing.identities, np.maximum(found.standing.sizes - 1, 1)

    def shared(groups: np.ndarray) -> np.ndarray:
        both = ids.observations(identities, groups).of_row
        return (np.bincount(both)[both] - 1) / companions

    firmness = np.full(len(identities), -2.0)
    for above, groups in zip(found.bars[::-1] - found.bar, found.groups[::-1], strict=True):
        if above > -2:
            firmness[shared(groups) >= 0.5] = min(above, 6)
    return History(firmness, np.mean([shared(names) for names in earlier or [identities]], 0))


def chance(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _site_odds(standing: Standing, return_odds: float) -> float:
    """The log odds that the groups are people, and not what chance makes of strangers."""
    leads = np.sort(standing.leads[standing.sizes > 1])
    if not len(leads):
        return -np.inf
    middling = leads[len(leads) // 4 : len(leads) - len(leads) // 4].mean()
    credit, noise = np.interp(-return_odds, NO_RETURN_COSTS, NO_RETURN_CREDITS), len(leads) ** -0.5
    return float(middling + credit - CHANCE_LEAD - 1.5 * noise) / (0.04 + 0.6 * noise)


def features(standing: Standing, cameras: np.ndarray, history: History | None) -> np.ndarray:
    """(N, 9) for a site on which some pieces are joined. WEIGHTS names them."""
    sizes, groups = standing.sizes, standing.identities
    joined = sizes > 1
    margins = _LEVEL * np.tanh(standing.margins / standing.tail_scale / _LEVEL)
    seats = ids.observations(groups, cameras).of_row
    in_own_camera = (np.bincount(seats)[seats] - 1) / np.maximum(sizes - 1, 1)
    columns = np.broadcast_arrays(
        _LEVEL * np.tanh(standing.leads / _LEVEL),
        np.bincount(groups, margins)[groups] / sizes,
        np.minimum(np.log(sizes), 3),
        in_own_camera - np.bincount(cameras)[cameras] / len(cameras),
        (joined.sum() + 9) / (len(joined) + 10),
        min(standing.own[joined, 0].std() / standing.tail_scale, 4),
        np.minimum(np.log(sizes) - np.log(sizes[joined]).mean(), 1),
        *(history or _USUAL_HISTORY),
    )
    return np.column_stack(columns)


def judge(
    standing: Standing,
    tracks: np.ndarray,
    weights: np.ndarray,
    cameras: np.ndarray,
    *,
    return_odds: float = 0.0,
    history: History | None = None,
    regulars: np.ndarray | None = None,
) -> Verdict:
    """The pieces of one track within one identity stay or go together. `regulars` is as in
    `Fitted`."""
    parts = ids.observations(standing.identities, tracks)
    odds = _site_odds(standing, return_odds) if regulars is None else np.inf
    confidence = np.zeros(len(tracks))
    if (standing.sizes > 1).any():
        belief = chance(max(odds, -4) + (standing.leads - LONE_LEAD).clip(0))
        confidence = (
            (belief > 0.5) * belief * chance(features(standing, cameras, history) @ WEIGHTS + BIAS)
        )
        if regulars is not None:
            confidence = np.where(np.isnan(regulars), confidence, regulars)
        totals, masses = (np.bincount(parts.of_row, weights * x) for x in (confidence, 1))
        confidence = (totals / masses)[parts.of_row]
    identities = np.where(
        confidence < LEAST_CONFIDENCE, len(tracks) + parts.of_row, standing.identities
    )
    identities = np.unique(identities, return_inverse=True)[1]
    is_alone = np.bincount(identities[parts.first])[identities] == 1
    return Verdict(
        identities, np.where(is_alone, np.nan, confidence), float(chance(np.array(odds)))
    )
