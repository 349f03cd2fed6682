"""The Mahalanobis triplet loss."""

import torch
from torch import Tensor

from reid_layers.ops import arguments
from reid_layers.reference import triplet_maha_loss as reference


def triplet_maha_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    weight: Tensor,
    margin: float,
    *,
    diagonal: Tensor | None = None,
    factored: bool = False,
    euclidean: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss and its counts. weight + diag(diagonal) is M, or if `factored` the L of M = L'L."""
    arguments.check_matrix(weight)
    arguments.check_triplets(anchor, positive, negative, weight.shape[0])
    arguments.check_device("matrix", weight, anchor.device)
    arguments.check_margin(margin)
    dtype = arguments.working_dtype(anchor, positive, negative)
    a, p, n, weight = (arguments.cast(x, dtype) for x in (anchor, positive, negative, weight))
    with arguments.without_autocast(anchor):
        weight = weight if diagonal is None else weight + torch.diag(diagonal).to(dtype)
        matrix = weight.T @ weight if factored else weight
        return reference.triplet_maha_loss(a, p, n, matrix, margin, euclidean)
