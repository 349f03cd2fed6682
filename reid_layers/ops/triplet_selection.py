"""Triplet selection."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from reid_layers import native
from reid_layers.ops import arguments
from reid_layers.ops.differentiable import kernels, register_gradient
from reid_layers.ops.library import define
from reid_layers.ops.memory import empty
from reid_layers.reference import triplet_selection as reference


@functools.lru_cache
def _ratio(keep: float) -> tuple[int, int]:
    """As the fraction that was meant: in floating point, 0.29 * 100 is below 29."""
    return Fraction(keep).limit_denominator(10**9).as_integer_ratio()


def _kept(count: Any, keep: float) -> Any:
    numerator, denominator = _ratio(keep)
    return torch.sym_min(count, torch.sym_max(1, count * numerator // denominator))


def _move(
    sources: Sequence[Tensor], origins: Tensor, slots: Tensor | None, count: int
) -> list[Tensor]:
    first = sources[0]
    targets = [empty(first, count, first.shape[1]) for _ in sources]
    words = [*sources, *targets]
    if first.element_size() == 2:
        words = [x.view(torch.int16) for x in words]
    kernels(first).selection_move(*words[:3], origins, slots, *words[3:])
    return targets


def _forward(
    anchor: Tensor, positive: Tensor, negative: Tensor, keep: float, drop_misordered: bool
) -> tuple[Tensor, ...]:
    """The kept triplets, and for each input row the output row whose gradient it gets, or -1."""
    count = anchor.shape[0]
    triplets = anchor.contiguous(), positive.contiguous(), negative.contiguous()
    wide = [x.float() for x in triplets] if anchor.element_size() == 2 else triplets
    keys, slots = wide[0].new_empty(count), anchor.new_empty(count, dtype=torch.int64)
    kernels(anchor).selection_keys(*wide, drop_misordered, keys, slots)
    # The keys' bits are in the same order, and torch sorts integers faster.
    order = keys.view(torch.int32 if keys.element_size() == 4 else torch.int64).argsort(stable=True)
    return *_move(triplets, order, slots, _kept(count, keep)), slots


def _forward_fake(
    anchor: Tensor, positive: Tensor, negative: Tensor, keep: float, drop_misordered: bool
) -> tuple[Tensor, ...]:
    count, width = anchor.shape
    kept = (anchor.new_empty(_kept(count, keep), width) for _ in range(3))
    return *kept, anchor.new_empty(count, dtype=torch.int64)


def _backward(
    anchor: Tensor, positive: Tensor, negative: Tensor, slots: Tensor
) -> tuple[Tensor, ...]:
    grads = anchor.contiguous(), positive.contiguous(), negative.contiguous()
    return tuple(_move(grads, slots, None, slots.shape[0]))


def _backward_fake(
    anchor: Tensor, positive: Tensor, negative: Tensor, slots: Tensor
) -> tuple[Tensor, ...]:
    return tuple(anchor.new_empty(slots.shape[0], anchor.shape[1]) for _ in range(3))


_forward_op = define(
    "triplet_selection(Tensor anchor, Tensor positive, Tensor negative, float keep, "
    "bool drop_misordered) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _forward_fake,
)
_backward_op = define(
    "_triplet_selection_backward(Tensor anchor, Tensor positive, Tensor negative, Tensor slots) "
    "-> (Tensor, Tensor, Tensor)",
    _backward,
    _backward_fake,
)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.save_for_backward(output[3])


def _differentiate(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward_op(*grads[:3], *ctx.saved_tensors), None, None


register_gradient(_forward_op, _backward_op, _save, _differentiate)


def check_keep(keep: float) -> None:
    if not 0 < keep <= 1:
        raise ValueError(f"keep must be a share above 0 and at most 1, got {keep!r}")


def triplet_selection(
    anchor: Tensor, positive: Tensor, negative: Tensor, keep: float, drop_misordered: bool
) -> tuple[Tensor, Tensor, Tensor]:
    arguments.check_triplets(anchor, positive, negative)
    check_keep(keep)
    if not anchor.dtype == positive.dtype == negative.dtype:
        dtype = arguments.working_dtype(anchor, positive, negative)
        anchor, positive, negative = anchor.to(dtype), positive.to(dtype), negative.to(dtype)
    if native.kernels_for(anchor) is not None:
        return _forward_op(anchor, positive, negative, keep, drop_misordered)[:3]
    count = _kept(len(anchor), keep)
    return reference.triplet_selection(anchor, positive, negative, count, drop_misordered)
