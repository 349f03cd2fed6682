"""Scores queries by sorting their whole gallery."""

import torch
from torch import Tensor


def rank_matches(
    distances: Tensor,
    query_labels: Tensor,
    gallery_labels: Tensor,
    query_cameras: Tensor,
    gallery_cameras: Tensor,
    trapezoid: bool,
    top: int,
) -> tuple[Tensor, Tensor]:
    """Orders each row of `distances`, ties by index, without the query's person in its camera.

    Returns each query's first rank, AP and INP, as (Q, 3) on the host; and its first gallery
    indices, padded with -1 to (Q, top). The rank is 0 where there is no match, and -1 where a
    distance is not finite.
    """
    order = distances.argsort(dim=1, stable=True)
    same = gallery_labels[order] == query_labels[:, None]
    kept = ~same | (gallery_cameras[order] != query_cameras[:, None])
    matches = (same & kept).sum(1).cpu()
    ranks = _first_where(same & kept, kept.cumsum(1), max(int(matches.max()), 1), 0).cpu().double()
    hits = torch.arange(1, ranks.shape[1] + 1, device="cpu")
    precisions = hits / ranks
    if trapezoid:
        precisions = (precisions + torch.where(ranks > 1, (hits - 1) / (ranks - 1), 1)) / 2
    scores = (
        ranks[:, 0].where(distances.isfinite().all(1).cpu(), -1),
        precisions.where(ranks > 0, 0).sum(1) / matches,
        matches / ranks.amax(1),
    )
    return torch.stack(scores, 1), _first_where(kept, order, top, -1).cpu()


def _first_where(mask: Tensor, values: Tensor, count: int, padding: int) -> Tensor:
    # All other values land in a spare last column.
    places = torch.where(mask, mask.cumsum(1) - 1, count).clamp_(max=count)
    return values.new_full((len(values), count + 1), padding).scatter_(1, places, values)[:, :count]
