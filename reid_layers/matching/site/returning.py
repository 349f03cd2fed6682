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
from reid_layers.matching.site.chooser import load_chooser
from reid_layers.matching.site.knowledge import Norms

# A group of new pieces is weighed against this many clusters, and a crowd is this many rivals.
OFFERS, _CROWD = 6, 5
# A camera's share of newcomers is that among this many of its latest pieces.
_LATEST = 100
# What one person's tracks are held to at most, and before anyone has been seen twice.
_MOST_KINSHIP = 0.9
# These stand in for norms that a site has not shown yet.
_USUAL_SPREAD, _USUAL_LIKENESS = 0.1, 0.7
# Staff who were seen more often than this are no less likely to be seen again.
_FULL_SIZE = 24
_MOST_BAR, _TOP_COSINE = 5, 0.995

# Each is a number, or an array that fits (new groups, OFFERS).
Terms = dict[str, np.ndarray | float]


class Searched(NamedTuple):
    """For each piece. New pieces go by their groups, and old ones by their clusters."""

    groups: np.ndarray
    confidence: np.ndarray
    clusters: np.ndarray
    owners: np.ndarray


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
    chooser = load_chooser()
    table = stacked(terms, chooser.terms)
    odds, best = chooser.odds(torch.from_numpy(table), torch.from_numpy(is_open)).max(1)
    partners[is_new] = first[offered[np.arange(len(best)), best.numpy()]][sets[is_new]]
    chances[is_new] = chance(odds.numpy())[sets[is_new]]
    return partners, chances


def stacked(terms: Terms, names: list[str]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*(terms[name] for name in names)), 2, dtype=float)


def weighed_offers(
    evidence: Evidence, sets: np.ndarray, is_new: np.ndarray, searched: Searched, norms: Norms
) -> tuple[np.ndarray, np.ndarray, Terms]:
    """`sets` numbers the new groups, and then the clusters. Each result is (new groups, OFFERS):
    the best clusters, whether one person can be both, and what the chooser weighs."""
    asked, sizes = int(sets[is_new].max()) + 1, np.bincount(sets)
    weighed = grouping.weigh(evidence, sets, asked)
    totals, is_found = weighed.sum(2), _found(sets, searched.groups, asked)
    ranks = torch.from_numpy(np.where(is_found, np.inf, totals))
    best = ranks.topk(min(OFFERS, ranks.shape[1])).indices.numpy()
    pairs, offered = (np.arange(asked)[:, None], best), asked + best
    look, travel, _ = weighed[pairs].transpose(2, 0, 1)
    is_open, look = np.isfinite(travel), look.clip(0)

    masses = np.bincount(sets, evidence.weights)
    weighted = evidence.vectors * torch.from_numpy(evidence.weights)[:, None]
    sums = group_sums(weighted, sets, len(sizes))
    seen, latest = np.zeros((len(sizes), len(norms.newcomers)), bool), np.full(len(sizes), -1)
    seen[sets, evidence.cameras] = True
    np.maximum.at(latest, sets, searched.owners)
    shared = (seen[:asked, None] & seen[offered]).sum(2) / seen[:asked].sum(1, keepdims=True)
    sure = np.bincount(sets, np.nan_to_num(searched.confidence)) / sizes
    sure = sure[:asked, None].clip(LEAST_CONFIDENCE, 0.99)
    of_sets = {
        "size": np.log(sizes.clip(max=_FULL_SIZE)),
        "cameras": np.log(seen.sum(1)),
        "trust": np.log(masses / sizes),  # a short track's look understates
        "entrance": np.bincount(sets, norms.newcomers[evidence.cameras]) / sizes,
    }
    terms: Terms = {
        "look": look,  # in nats, as in the search
        "likeness": 10 * look / evidence.sharpness,  # the same, whatever the site's scale
        "travel": np.where(is_open, travel, 0),
        # Position counts through this alone: a term of its own predicted no better.
        "searched": is_found[pairs] * np.log(sure / (1 - sure)),
        "same_camera": shared > 0,
        "shared_cameras": shared,
        "own_crowd": _crowds(torch.from_numpy(weighed[..., 0]), 1)[:, None],
        "own_timed_crowd": _crowds(torch.from_numpy(totals), 1)[:, None],
        "crowd": evidence.sharpness * _cluster_crowds(normalize(sums[asked:]), best),
        "looseness": 10 * (1 - sums.norm(dim=1).numpy() / masses)[offered],
        "age": np.log1p(latest.max() - latest[offered]),  # in the sightings since its last
    }
    for name, values in of_sets.items():
        terms |= {name: values[offered], f"own_{name}": values[:asked, None]}
    return offered, is_open, terms | _site_terms(evidence, norms)


def _site_terms(evidence: Evidence, norms: Norms) -> Terms:
    likeness = np.clip(np.nan_to_num(norms.likeness, nan=_USUAL_LIKENESS), 0, 0.99)
    return {
        "site_kinship": 10 * np.arctanh(np.fmin(norms.kinship, _MOST_KINSHIP)),
        "site_spread": np.nan_to_num(norms.spread, nan=_USUAL_SPREAD),
        "site_likeness": np.arctanh(likeness),
        "site_sharpness": np.log(evidence.sharpness),
        "site_returns": evidence.return_odds,
        "site_bar": np.clip(norms.bar, -_MOST_BAR, _MOST_BAR),
        "site_trust": np.log(norms.trust),
        "site_entrance": norms.newcomers.mean(),
        "site_is_timed": evidence.times is not None,
    }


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


def _cluster_crowds(means: Tensor, best: np.ndarray) -> np.ndarray:
    """The same for the `best` clusters among their peers, in Fisher's transform of the cosine."""
    distinct, inverse = np.unique(best, return_inverse=True)
    cosines = _crowds(means[distinct] @ means.T, 2).clip(max=_TOP_COSINE)
    return np.arctanh(cosines)[inverse.reshape(best.shape)]
