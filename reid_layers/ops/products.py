"""Matrix products at the inputs' precision. Autocast leaves alone what writes to `out`."""

import torch
from torch import Tensor

from reid_layers.ops.memory import empty


def dot_rows(
    left: Tensor, right: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Tensor:
    """left @ right.T + bias, for tensors that need no gradient."""
    out = empty(left, left.shape[0], right.shape[0]) if out is None else out
    if bias is None:
        return torch.mm(left, right.T, out=out)
    return torch.addmm(bias, left, right.T, out=out)
