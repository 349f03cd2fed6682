"""Triplet selection."""

from torch import Tensor

from reid_layers.ops import arguments
from reid_layers.reference import triplet_selection as reference


def check_keep(keep: float) -> None:
    if not 0 < keep <= 1:
        raise ValueError(f"keep must be a share above 0 and at most 1, got {keep!r}")


def triplet_selection(
    anchor: Tensor, positive: Tensor, negative: Tensor, keep: float, drop_misordered: bool
) -> tuple[Tensor, Tensor, Tensor]:
    arguments.check_triplets(anchor, positive, negative)
    check_keep(keep)
    count = max(1, int(keep * len(anchor) + 1e-9))
    return reference.triplet_selection(anchor, positive, negative, count, drop_misordered)
