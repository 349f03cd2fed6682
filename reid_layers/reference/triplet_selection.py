"""Triplet selection."""

import torch
from torch import Tensor


def triplet_selection(
    anchor: Tensor, positive: Tensor, negative: Tensor, count: int, drop_misordered: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` triplets whose negative is nearest, and first any that is not finite."""
    dtype = torch.promote_types(anchor.dtype, torch.float32)
    a, p, n = (x.detach().to(dtype) for x in (anchor, positive, negative))
    to_positive, to_negative = (a - p).square().sum(1), (a - n).square().sum(1)
    keys = torch.where((to_positive + to_negative).isfinite(), to_negative, -1)
    rows = keys.argsort(stable=True)[:count]
    a, p, n = (x.index_select(0, rows) for x in (anchor, positive, negative))
    if drop_misordered:
        dropped = ((to_positive >= to_negative) & (keys >= 0))[rows, None]
        a, p, n = (torch.where(dropped, x.detach(), x) for x in (a, p, n))
    return a, p, n
