"""Joins an operator to its backward operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from reid_layers import native
from reid_layers.ops.library import LIBRARY


def register_gradient(
    op: Any, backward_op: Any, save: Callable[..., None], backward: Callable[..., Any]
) -> None:
    """Makes `op` differentiable once.

    `backward_op` must take the inputs that the gradient depends on, even those it does not read:
    otherwise a second derivative would pass it by, and be wrong rather than refused.
    """

    def refuse(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(
            f"{op.name()} has no second derivative; its twin in reid_layers.reference has"
        )

    torch.library.register_autograd(op, backward, setup_context=save, lib=LIBRARY)
    torch.library.register_autograd(backward_op, refuse, lib=LIBRARY)


def only_for_backward(ctx: Any, *outputs: Tensor) -> None:
    """Spares these outputs a gradient of zeros."""
    ctx.mark_non_differentiable(*outputs)
    ctx.set_materialize_grads(False)


def kernels(tensor: Tensor) -> native.Kernels:
    found = native.kernels_for(tensor)
    if found is None:
        raise RuntimeError(f"this operator has no kernels for {tensor.device}; call the layer")
    return found
