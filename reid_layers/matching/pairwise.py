"""The baseline that matches each pair of cameras alone, and so can contradict itself."""

import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment

from reid_layers.matching.quality import MatchQuality, cross_camera_pairs


def links_by_pair(scores: np.ndarray, cameras: np.ndarray, threshold: float) -> np.ndarray:
    """(N, N) booleans: the best assignment for each pair of cameras."""
    links = np.zeros(scores.shape, bool)
    rows = [np.flatnonzero(cameras == camera) for camera in np.unique(cameras)]
    for ours, theirs in itertools.combinations(rows, 2):
        gains = np.maximum(scores[np.ix_(ours, theirs)] - threshold, 0)
        i, j = linear_sum_assignment(gains, maximize=True)
        links[ours[i], theirs[j]] = gains[i, j] > 0
    return links | links.T


def links_of(identities: np.ndarray) -> np.ndarray:
    return (identities[:, None] == identities) & ~np.eye(len(identities), dtype=bool)


def contradictions(links: np.ndarray) -> int:
    """Triples in which a is b and b is c, yet a is not c."""
    partners = map(np.flatnonzero, links)
    return sum(int((~links[np.ix_(own, own)]).sum()) - len(own) for own in partners) // 2


def link_quality(links: np.ndarray, labels: np.ndarray, cameras: np.ndarray) -> MatchQuality:
    right = int((links & (labels[:, None] == labels)).sum()) // 2
    return MatchQuality.from_counts(
        right, int(links.sum()) // 2, cross_camera_pairs(labels, cameras)
    )
