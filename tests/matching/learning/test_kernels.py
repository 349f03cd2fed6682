"""The kernels that grow, settle and weigh identities, against plain loops over every pair."""

import itertools
import math

import numpy as np
import pytest
import torch

from reid_layers.matching.learning import grouping
from reid_layers.matching.learning.evidence import Links, Scales, gathered
from reid_layers.matching.learning.travel import CELLS, Travel

pytestmark = pytest.mark.usefixtures("instruction_set")


def random_evidence(seed, size):
    """Few enough tracks that the kernels' short lists hold everyone."""
    random = np.random.default_rng(seed)
    cameras, starts = np.sort(random.integers(3, size=size)), random.integers(60, size=size)
    starts = starts[np.lexsort((starts, cameras))]
    times = np.c_[starts, starts + random.integers(8, size=size)].astype(float)
    looks = random.normal(size=(3, 20))[random.integers(3, size=size)]
    looks += 0.8 * random.normal(size=looks.shape)
    vectors = torch.nn.functional.normalize(torch.from_numpy(looks).float())
    bounds = np.tile([0, math.inf], (3, 3, 1))
    bounds[0, 1] = bounds[1, 0] = 3, 40
    bounds[0, 2] = bounds[2, 0] = math.inf if seed % 4 == 3 else 0, math.inf
    linked = random.permutation(list(itertools.combinations(range(size), 2)))[:size]
    return gathered(
        vectors,
        random.uniform(0.5, 1.5, size).astype(np.float32),
        cameras,
        times if seed % 3 else None,
        neighbours=(vectors @ vectors.T).argsort(descending=True)[:, 1:].int().numpy(),
        scales=Scales(6.0, -1.5 * (seed % 2)),
        travel=Travel(
            random.integers(-1, 4, (3, 3), np.int32),
            np.sort(random.integers(-70, 70, (4, CELLS - 1))).astype(float),
            random.lognormal(size=(4, CELLS, 2)).astype(np.float32),
        ),
        bounds=bounds if seed % 2 and seed % 3 else None,
        links=Links(*linked.T, random.normal(size=size)),
        taught=random.integers(-1, 3, size),
    )


class Oracle:
    """Groups are lists of tracks."""

    def __init__(self, evidence):
        self.e = evidence
        self.size = len(evidence.weights)
        self.times = np.zeros((self.size, 2)) if evidence.times is None else evidence.times
        self.links = np.zeros((self.size, self.size))
        owners = np.arange(self.size).repeat(np.diff(evidence.link_starts))
        self.links[owners, evidence.link_partners] = evidence.link_odds

    def weight(self, group):
        return self.e.weights[group].sum()

    def look(self, a, b):
        x, y = (self.e.weights[own] @ self.e.vectors.double().numpy()[own] for own in (a, b))
        cosine = x @ y / math.sqrt((x @ x) * (y @ y))
        return self.e.sharpness * math.atanh(np.clip(cosine, -0.995, 0.995))

    def ratio(self, i, j):
        if (route := self.e.routes[self.e.cameras[i], self.e.cameras[j]]) < 0:
            return 1
        cell = (self.e.edges[route] <= self.times[j, 0] - self.times[i, 1]).sum()
        return self.e.ratios[route, cell, int(self.e.taught[i] == self.e.taught[j] >= 0)]

    def odds(self, a, b, whole=None):
        """Look, travel and position."""
        ratios = [self.ratio(i, j) + self.ratio(j, i) for i in a for j in b]
        returns = bool(set(self.e.cameras[a]) & set(self.e.cameras[b]))
        returns &= not (self.keeps_returning(whole or b) or self.keeps_returning(a))
        travel = math.log(np.mean(ratios) / 2) + returns * self.e.return_odds
        return np.array([self.look(a, b), travel, self.links[np.ix_(a, b)].sum()])

    def clash(self, a, b):
        for i, j in itertools.product(a, b):
            pair = self.e.cameras[i], self.e.cameras[j]
            gap = max(self.times[i, 0] - self.times[j, 1], self.times[j, 0] - self.times[i, 1], 0)
            least, most = (0, math.inf) if self.e.bounds is None else self.e.bounds[pair]
            at_once = self.e.times is not None and pair[0] == pair[1] and gap == 0
            if at_once or not least <= gap <= most:
                return True
        return False

    def own(self, track, group):
        rest = [other for other in group if other != track]
        return self.odds([track], rest, group) if rest else np.zeros(3)

    def best_outside(self, track, group, rivals):
        looks = [self.look([track], [other]) for other in range(self.size) if other not in group]
        return max([0, *looks, *(self.odds([track], rival).sum() for rival in rivals)])

    def rivals(self, group, groups):
        return sorted((g for g in groups if g != group), key=lambda g: -self.look(group, g))

    def crowd(self, group, groups):
        return sum(max(self.look(group, g), 0) for g in self.rivals(group, groups)[1:5]) / 4

    def keeps_returning(self, group):
        return len(group) - len(set(self.e.cameras[group])) >= 2

    def burden(self, group, groups):
        usual = np.mean([self.crowd(other, groups) for other in groups])
        crowd = 0.85 * self.crowd(group, groups) + 0.15 * usual
        trust = 0.3 * math.log(self.weight(group) / len(group))
        return crowd / 2 + grouping.SIZE_COST * math.log(len(group)) - trust

    def grown(self, groups, bar):
        while True:
            burdens = {group[0]: self.burden(group, groups) for group in groups}
            pairs = [
                (self.odds(a, b).sum() - burdens[a[0]] - burdens[b[0]], a, b)
                for a, b in itertools.combinations(groups, 2)
                if not self.clash(a, b)
            ]
            merged = []
            for odds, a, b in sorted(pairs, reverse=True):
                if odds > bar and a in groups and b in groups:
                    groups = [group for group in groups if group not in (a, b)]
                    merged.append(sorted(a + b))
            if not merged:
                return sorted(groups)
            groups += merged


def groups_of(identities):
    return sorted(np.flatnonzero(identities == own).tolist() for own in np.unique(identities))


@pytest.mark.parametrize("seed", range(12))
def test_growth_merges_the_best_pairs_under_each_bar(seed):
    evidence, bars = random_evidence(seed, 12), np.array([4.0, 2, 0, -3, -30])
    growth, oracle = grouping.grow(evidence, np.arange(12), bars, 0.0), Oracle(evidence)
    groups = groups_of(np.arange(12))
    for step, bar in enumerate(bars):
        groups = oracle.grown(groups, bar)
        assert groups_of(growth.groups[step]) == groups
        for group in (group for group in groups if len(group) > 1):
            rivals = oracle.rivals(group, groups)[:3]
            sample = group[:: math.ceil(len(group) / 8)]
            own = np.array([oracle.own(track, group) for track in sample])
            margins = own.sum(1) - [oracle.best_outside(track, group, rivals) for track in sample]
            for found, values in ((growth.looks, own[:, 0]), (growth.margins, margins)):
                mean = np.average(values, weights=evidence.weights[sample])
                assert found[step, group] == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("passes", [0, 50])
@pytest.mark.parametrize("seed", range(12))
def test_settling_leaves_no_clash_and_reports_each_tracks_odds(seed, passes):
    evidence, start = random_evidence(seed, 9), np.random.default_rng(seed).integers(3, size=9)
    standing, oracle = grouping.settle(evidence, start, passes), Oracle(evidence)
    groups = groups_of(standing.identities)
    for group in groups:
        rivals = oracle.rivals(group, groups)
        assert not any(oracle.clash([i], [j]) for i, j in itertools.combinations(group, 2))
        for track in group:
            company = np.clip(len(group) - 1, 1, 6)
            offers = [
                oracle.odds([track], g).sum()
                + grouping.SIZE_PRIOR * math.log(min(len(g), 6) / company)
                for g in rivals
                if not oracle.clash([track], g)
            ]
            best = oracle.best_outside(track, group, rivals)
            assert standing.own[track] == pytest.approx(oracle.own(track, group), abs=1e-3)
            assert standing.rival[track].sum() == pytest.approx(best, abs=1e-3)
            assert standing.open_rival[track] == pytest.approx(max([0, *offers]), abs=1e-3)
    if passes == 0:
        for group in groups_of(start):
            kept = []
            worth = {t: evidence.weights[t] * oracle.own(t, group).sum() for t in group}
            for track in sorted(group, key=worth.get, reverse=True):
                kept += [] if oracle.clash([track], kept) else [track]
            assert sorted(kept) in groups


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_settling_moves_a_misplaced_track_home(seed):
    evidence = random_evidence(0, 9)
    people = np.arange(9) % 3
    vectors = torch.nn.functional.normalize(torch.eye(32)[people] + 0.1 * evidence.vectors)
    start = people.copy()
    start[seed] = (start[seed] + 1) % 3
    standing = grouping.settle(evidence._replace(vectors=vectors), start, 3)
    assert groups_of(standing.identities) == groups_of(people)


@pytest.mark.parametrize(("tolerance", "groups"), [(0.2, 2), (0.3, 1)])
def test_growth_lets_only_the_tolerated_share_clash(tolerance, groups):
    starts = np.array([0.0, 1, 2, 3, 3, 4, 5, 6])
    evidence = random_evidence(2, 8)._replace(
        cameras=np.zeros(8, np.int32), times=np.c_[starts, starts], weights=np.ones(8, np.float32)
    )
    growth = grouping.grow(evidence, np.arange(8) // 4, np.array([-99.0]), tolerance)
    assert len(np.unique(growth.groups)) == groups


@pytest.mark.parametrize("seed", range(12))
def test_weighing_gives_each_asked_groups_odds_against_each_other_one(seed):
    evidence = random_evidence(seed, 14)
    names = grouping.settle(
        evidence, np.random.default_rng(seed).integers(7, size=14), 0
    ).identities
    groups, oracle = (
        [np.flatnonzero(names == k).tolist() for k in np.unique(names)],
        Oracle(evidence),
    )
    odds = grouping.weigh(evidence, names, 3)
    assert odds.shape == (3, len(groups) - 3, 3)
    for (i, a), (j, b) in itertools.product(enumerate(groups[:3]), enumerate(groups[3:])):
        expected = oracle.odds(a, b)
        expected[1] = -math.inf if oracle.clash(a, b) else expected[1]
        assert odds[i, j] == pytest.approx(expected, abs=1e-3)
