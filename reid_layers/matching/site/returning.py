"""Whether new tracks are someone whom the site has seen, or a newcomer.

The search assumes that a track's partners are all there. A newcomer's are yet to come, so it offers
their first tracks to whoever looks most alike. Here being new is one of the choices.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from reid_layers.core.ids import ranks_within
from reid_layers.matching.learning import grouping
from reid_layers.matching.learning.confidence import LEAST_CONFIDENCE, chance
from reid_layers.matching.learning.evidence import Evidence
from reid_layers.matching.learning.rows import group_sums
from reid_layers.matching.site.knowledge import Norms

# A logistic fit over streams of Market-1501's training people and of simulated sites, from 30 to
# 5,000 tracks, in calls of one track to ten minutes.
WEIGHTS = {
    "look": 0.17,  # in nats, as in the search
    "likeness": 0.35,  # the same in tenths of Fisher's transform, whatever the site's scale
    "shortfall": 0.31,  # of that, below what is usual for one person here
    "own_crowd": -0.26,  # the looks of the new group's rivals
    "crowd": -0.21,  # and of the cluster's
    "travel": 0.61,  # in nats
    "position": 0.13,  # in nats
    "size": -1.06,  # the log of the cluster's
    "own_size": -0.51,  # and of the new group's
    "own_trust": -1.71,  # the log of its weight: a short track's look understates
    "same_camera": -1.04,  # whether one camera saw both
    "same_camera_travel": -0.22,
    "same_camera_size": 0.46,
    "entrance": -0.24,  # the log odds that a track in these cameras is its person's first
    "mostly_entrance": -0.25,  # the same where it is above 0
    "searched": 0.34,  # the search's log odds, for the cluster that it chose
    "bias": -0.34,
}
# The weight of the other choices' summed odds. It is below 1, as one person may be two clusters.
RIVALRY = 0.35
# A group of new pieces is weighed against this many clusters, and a crowd is this many rivals.
OFFERS, _CROWD = 6, 5
# A camera's share of newcomers is that among this many of its latest pieces.
_LATEST = 100
# What one person's tracks are held to at most, and before anyone has been seen twice.
_MOST_KINSHIP = 0.9
# Staff who were seen more often than this are no less likely to be seen again.
_FULL_SIZE = 24
_MOST_ODDS, _TOP_COSINE = 8, 0.995


class Searched(NamedTuple):
    """For each piece. New pieces go by their groups, and old ones by their clusters."""

    groups: np.ndarray
    confidence: np.ndarray
    clusters: np.ndarray


def newcomer_odds(identities: np.ndarray, cameras: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` cameras, from pieces in order of arrival. An entrance's are high."""
    is_first = ranks_within(identities) == 0
    latest = ranks_within(cameras, -np.arange(len(cameras))) < _LATEST
    firsts, others = (np.bincount(cameras, latest & x, count) for x in (is_first, ~is_first))
    return np.log((firsts + 1) / (others + 2))


def offers(
    evidence: Evidence, is_new: np.ndarray, searched: Searched, norms: Norms
) -> tuple[np.ndarray, np.ndarray]:
    """For each new piece, an old piece of the cluster that its group most likely belongs to, and
    the chance of that. It is NaN where the search's word stands."""
    partners, chances = np.arange(len(is_new)), np.full(len(is_new), np.nan)
    # In a crowded room, everyone's partners are there already.
    if is_new.all() or not is_new.any() or norms.has_regulars:
        return partners, chances
    keys = np.where(is_new, -1 - searched.groups, searched.clusters)
    _, first, sets = np.unique(keys, return_index=True, return_inverse=True)
    offered, is_open, terms = weighed_offers(evidence, sets, is_new, searched, norms)
    odds = np.where(is_open, sum(WEIGHTS[name] * x for name, x in terms.items()), -np.inf)
    best = np.arange(len(odds)), odds.argmax(1)
    own, odds[best] = odds[best], 0  # being new takes its place among the rivals
    partners[is_new] = first[offered[best]][sets[is_new]]
    chances[is_new] = chance(own - RIVALRY * np.logaddexp.reduce(odds, 1))[sets[is_new]]
    return partners, chances


def weighed_offers(
    evidence: Evidence, sets: np.ndarray, is_new: np.ndarray, searched: Searched, norms: Norms
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """`sets` numbers the new groups, and then the clusters. Each result is (new groups, OFFERS):
    the best clusters, whether one person can be both, and the terms of WEIGHTS."""
    asked, sizes = int(sets[is_new].max()) + 1, np.bincount(sets)

    def own_mean(values: np.ndarray) -> np.ndarray:
        return (np.bincount(sets, values) / sizes)[:asked, None]

    weighed = grouping.weigh(evidence, sets, asked)
    is_found = _found(sets, searched.groups, asked)
    ranks = torch.from_numpy(np.where(is_found, np.inf, weighed.sum(2)))
    best = ranks.topk(min(OFFERS, ranks.shape[1])).indices.numpy()
    pairs, offered = (np.arange(asked)[:, None], best), asked + best
    look, travel, position = weighed[pairs].transpose(2, 0, 1)
    is_open, look = np.isfinite(travel), look.clip(0)
    travel = np.where(is_open, travel, 0)
    usual = np.arctanh(np.fmin(norms.kinship, _MOST_KINSHIP))
    sure = own_mean(np.nan_to_num(searched.confidence)).clip(LEAST_CONFIDENCE, 0.99)
    seen = np.zeros((len(sizes), len(norms.newcomers)), bool)
    seen[sets, evidence.cameras] = True
    same_camera = (seen[:asked, None] & seen[offered]).any(2)
    size = np.log(sizes[offered].clip(max=_FULL_SIZE))
    likeness, entrance = 10 * look / evidence.sharpness, own_mean(norms.newcomers[evidence.cameras])
    terms = {
        "look": look,
        "likeness": likeness,
        "shortfall": np.minimum(likeness - 10 * usual, 0),
        "own_crowd": _crowds(torch.from_numpy(weighed[..., 0]), 1)[:, None],
        "crowd": _cluster_crowds(evidence, sets, asked, best),
        "travel": travel,
        "position": position.clip(-_MOST_ODDS, _MOST_ODDS),
        "size": size,
        "own_size": np.log(sizes[:asked, None]),
        "own_trust": np.log(own_mean(evidence.weights)),
        "same_camera": same_camera,
        "same_camera_travel": same_camera * travel,
        "same_camera_size": same_camera * size,
        "entrance": entrance,
        "mostly_entrance": entrance.clip(0),
        "searched": is_found[pairs] * np.log(sure / (1 - sure)),
        "bias": np.ones(1),
    }
    return offered, is_open, terms


def _found(sets: np.ndarray, groups: np.ndarray, asked: int) -> np.ndarray:
    """(new groups, clusters): whether the search put some of the cluster in the group."""
    set_of = dict(zip(groups[sets < asked].tolist(), sets[sets < asked].tolist(), strict=True))
    old = np.flatnonzero((sets >= asked) & np.isin(groups, list(set_of)))
    is_found = np.zeros((asked, sets.max() + 1 - asked), bool)
    is_found[[set_of[group] for group in groups[old].tolist()], sets[old] - asked] = True
    return is_found


def _crowds(looks: Tensor, skipped: int) -> np.ndarray:
    """The mean of each row's nearest rivals, after its `skipped` best."""
    top = looks.topk(min(skipped + _CROWD, looks.shape[1])).values
    return top[:, skipped:].clamp(min=0).sum(1).numpy() / _CROWD


def _cluster_crowds(
    evidence: Evidence, sets: np.ndarray, asked: int, best: np.ndarray
) -> np.ndarray:
    weighted = evidence.vectors * torch.from_numpy(evidence.weights)[:, None]
    means = normalize(group_sums(weighted, sets, int(sets.max()) + 1)[asked:])
    distinct, inverse = np.unique(best, return_inverse=True)
    cosines = _crowds(means[distinct] @ means.T, 2).clip(max=_TOP_COSINE)
    return evidence.sharpness * np.arctanh(cosines)[inverse.reshape(best.shape)]
