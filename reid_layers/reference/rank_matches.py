"""Ranks a gallery by sorting it."""

import torch
from torch import Tensor


def rank_matches(
    distances: Tensor,
    query_labels: Tensor,
    gallery_labels: Tensor,
    query_cameras: Tensor,
    gallery_cameras: Tensor,
    width: int,
    top: int,
) -> tuple[Tensor, Tensor]:
    """Orders each row of `distances`, ties by index, without the query's person in its camera.

    Returns the 1-based ranks of each query's matches, padded with 0 to (Q, width), and its first
    gallery indices, padded with -1 to (Q, top).
    """
    order = distances.argsort(dim=1, stable=True)
    same = gallery_labels[order] == query_labels[:, None]
    kept = ~same | (gallery_cameras[order] != query_cameras[:, None])
    ranks = _first_where(same & kept, kept.cumsum(1), width, 0)
    return ranks, _first_where(kept, order, top, -1)


def _first_where(mask: Tensor, values: Tensor, count: int, padding: int) -> Tensor:
    # All other values land in a spare last column, so that a GPU need not report any count.
    places = torch.where(mask, mask.cumsum(1) - 1, count).clamp_(max=count)
    return values.new_full((len(values), count + 1), padding).scatter_(1, places, values)[:, :count]
