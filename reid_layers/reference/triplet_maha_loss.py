"""The Mahalanobis triplet loss, by the two-distance formula."""

import torch
from torch import Tensor


def distance(x: Tensor, y: Tensor, matrix: Tensor | None) -> Tensor:
    difference = x - y
    return ((difference if matrix is None else difference @ matrix) * difference).sum(-1)


def hinge(gaps: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """The mean loss of gaps d(a, p) - d(a, n), and the counts of all, active and ordered ones."""
    # An infinite gap has no meaning, and must not pass for a satisfied triplet.
    gaps = gaps + 0 * gaps.detach()
    losses = (margin + gaps).relu()
    counts = torch.stack([torch.ones_like(gaps, dtype=torch.bool), losses != 0, gaps < 0]).sum(1)
    return losses.sum() / counts[0].clamp_min(1), counts


def triplet_maha_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    matrix: Tensor,
    margin: float,
    euclidean: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss and its counts. `euclidean` is a boolean that holds during the warm-up."""

    def loss_of(a: Tensor, p: Tensor, n: Tensor, m: Tensor | None) -> tuple[Tensor, Tensor]:
        return hinge(distance(a, p, m) - distance(a, n, m), margin)

    if euclidean is None:
        return loss_of(anchor, positive, negative, matrix)
    a, p, n = (torch.where(euclidean, x.detach(), x) for x in (anchor, positive, negative))
    learnt, learnt_counts = loss_of(a, p, n, matrix)
    plain, plain_counts = loss_of(anchor, positive, negative, None)
    return (
        torch.where(euclidean, plain + (learnt - learnt.detach()), learnt),
        torch.where(euclidean, plain_counts, learnt_counts),
    )
