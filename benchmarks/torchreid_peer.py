"""torchreid's evaluation and re-ranking, where it imports with its Cython evaluator built."""

from importlib import import_module
from typing import Any

import numpy as np
from torch import Tensor

Figures = tuple[float, float, float]  # rank-1, rank-5 and mAP


def is_installed() -> bool:
    try:
        return import_module("torchreid.metrics.rank").IS_CYTHON_AVAI
    except ImportError:
        return False


def _distances(x: Tensor, y: Tensor) -> np.ndarray:
    return import_module("torchreid.metrics").compute_distance_matrix(x, y, "cosine").cpu().numpy()


def reranked(query: Tensor, gallery: Tensor) -> np.ndarray:
    pairs = (query, gallery), (query, query), (gallery, gallery)
    return import_module("torchreid.utils").re_ranking(*(_distances(*pair) for pair in pairs))


def score_distances(matrix: np.ndarray, ids: list[Any]) -> Figures:
    cmc, mean_ap = import_module("torchreid.metrics").evaluate_rank(matrix, *ids)
    return float(cmc[0]), float(cmc[4]), float(mean_ap)


def score(task: list[Any], rerank: bool = False) -> Figures:
    """Takes the arguments of `evaluate`."""
    query, gallery, *ids = task
    return score_distances((reranked if rerank else _distances)(query, gallery), ids)
