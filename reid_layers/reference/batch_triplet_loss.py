"""The triplet loss over a labelled batch."""

import torch
from torch import Tensor

from reid_layers.reference.triplet_maha_loss import hinge


def batch_triplet_loss(
    embeddings: Tensor,
    labels: Tensor,
    cameras: Tensor | None,
    matrix: Tensor | None,
    margin: float,
    mining: str,
    squared: bool,
    over_active: bool,
) -> tuple[Tensor, Tensor]:
    """The loss, and the counts of all, active and ordered triplets."""
    centred = embeddings - embeddings.detach().mean(0)
    gram = (centred if matrix is None else centred @ (matrix + matrix.T) / 2) @ centred.T
    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    if not squared:
        apart = distances > 0
        distances = torch.where(apart, torch.where(apart, distances, 1).sqrt(), 0)

    views = torch.arange(len(labels), device=labels.device) if cameras is None else cameras
    negatives = labels[:, None] != labels
    positives = ~negatives & (views[:, None] != views) & negatives.any(1, keepdim=True)
    gaps = [distances.new_zeros(0)]
    for anchor in positives.any(1).nonzero()[:, 0].tolist():
        row = distances[anchor]
        gaps.append(_mine(row[positives[anchor]], row[negatives[anchor]], mining))

    loss, counts = hinge(torch.cat(gaps), margin)
    if over_active:
        loss = loss * counts[0] / counts[1].clamp_min(1)
    # Keeps an empty loss differentiable, and shows a NaN that is in no triplet.
    return loss + (0 * gram.diagonal()).sum(), counts


def _mine(to_positives: Tensor, to_negatives: Tensor, mining: str) -> Tensor:
    """One anchor's gaps d(a, p) - d(a, n). Of equal distances, the first is taken."""
    if mining == "hard":
        return (to_positives.max(0).values - to_negatives.min(0).values)[None]
    if mining == "all":
        return (to_positives[:, None] - to_negatives).flatten()
    beyond = to_negatives > to_positives[:, None]
    nearest = torch.where(beyond, to_negatives, torch.inf).min(1).values
    return to_positives - torch.where(beyond.any(1), nearest, to_negatives.max(0).values)
