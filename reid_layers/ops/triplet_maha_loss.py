"""The Mahalanobis triplet loss.

With u = n - p, v = 2a - p - n and S the symmetric part of M, d(a, p) - d(a, n) is u'Sv. That takes
one product forward, vS, and two backward, over the active triplets: uS and u'v. A batch with no
more rows than a factor L is "thin": it goes through (Lu)'(Lv), which is cheaper than forming L'L.

Every product writes to `out` or in place, which autocast leaves alone.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from reid_layers import native
from reid_layers.ops import arguments
from reid_layers.ops.differentiable import kernels, only_for_backward, register_gradient
from reid_layers.ops.library import define
from reid_layers.ops.memory import empty
from reid_layers.reference import triplet_maha_loss as reference

# On the CPU, this many rows at a time stay in the cache between the kernels and the products.
CHUNK_ROWS = 4096


def _chunk_rows(anchor: Tensor, thin: bool) -> int:
    return len(anchor) if thin or kernels(anchor).on_gpu else min(len(anchor), CHUNK_ROWS)


def _chunks(rows: int, *tensors: Tensor) -> Iterator[Sequence[Tensor]]:
    if rows == len(tensors[0]):
        yield tensors
    else:
        yield from zip(*(x.split(rows) for x in tensors), strict=True)


def _forward(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    weight: Tensor,
    diagonal: Tensor | None,
    euclidean: Tensor | None,
    margin: float,
    factored: bool,
) -> tuple[Tensor, ...]:
    """The loss, its counts, and for the backward pass the slopes, S or L, and the products.

    The products are vS, followed for a factor by S itself; or for a thin batch, Lv and Lu.
    """
    run = kernels(anchor)
    count, width = anchor.shape
    thin = factored and count <= width
    matrix = empty(weight, width, width)
    if factored:
        matrix.copy_(weight)
    else:
        run.symmetrize(weight.contiguous(), 0.5, matrix)
    if diagonal is not None:
        matrix.diagonal().add_(diagonal)
    products = empty(anchor, count + factored * min(count, width), width)
    s_v, rest = products.tensor_split([count])
    symmetric = torch.mm(matrix.T, matrix, out=rest) if factored and not thin else matrix

    tallies = anchor.new_empty((count, 4), dtype=torch.float64)
    slopes = anchor.new_empty((count, 2))
    rows = _chunk_rows(anchor, thin)
    scratch = empty(anchor, 2 * rows, width)
    triplets = anchor.contiguous(), positive.contiguous(), negative.contiguous()
    for a, p, n, right, tally, slope in _chunks(rows, *triplets, s_v, tallies, slopes):
        v, u = scratch[: len(a)], scratch[rows : rows + len(a)]
        run.triplet_differences(a, p, n, None, None, None, None, False, u, v)
        if thin:
            torch.mm(scratch, matrix.T, out=products)
        else:
            torch.mm(v, symmetric, out=right)
        left = rest if thin else u
        run.triplet_gaps(left, right, u, v, euclidean, margin, 1 / max(count, 1), tally, slope)

    loss, counts = anchor.new_empty(()), anchor.new_empty(3, dtype=torch.int64)
    run.triplet_totals(tallies, False, loss, counts, None)
    return loss, counts, slopes, matrix, products


def _forward_fake(anchor: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    count, width = anchor.shape
    factored = rest[-1]
    return (
        anchor.new_empty(()),
        anchor.new_empty(3, dtype=torch.int64),
        anchor.new_empty(count, 2),
        anchor.new_empty(width, width),
        anchor.new_empty(count + torch.sym_min(count, width) if factored else count, width),
    )


def _backward(
    grad: Tensor,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    weight: Tensor,
    euclidean: Tensor | None,
    slopes: Tensor,
    matrix: Tensor,
    products: Tensor,
    factored: bool,
    for_triplets: bool,
    for_weight: bool,
) -> tuple[Tensor, ...]:
    """The four gradients. Those that are not asked for have no columns."""
    run = kernels(anchor)
    count, width = anchor.shape
    thin = factored and count <= width
    grads = [empty(anchor, count, width * for_triplets) for _ in range(3)]
    to_weight = empty(weight, width, width * for_weight)
    saved, rest = products.tensor_split([count])
    symmetric = rest if factored else matrix

    rows = _chunk_rows(anchor, thin)
    scratch = empty(anchor, 4 * rows if thin else 3 * rows, width)
    triplets = anchor.contiguous(), positive.contiguous(), negative.contiguous()
    chunks = _chunks(rows, *triplets, saved, slopes, *grads)
    for index, (a, p, n, s_v, slope, *outputs) in enumerate(chunks):
        # Counting the active rows would wait for a GPU, so there they are masked by their slopes.
        active = None if run.on_gpu else slope[:, 0].nonzero()[:, 0]
        size = len(a if active is None else active)
        slots = None if active is None else active.new_empty(len(a))
        u, v, s_u = (scratch[i * size : (i + 1) * size] for i in range(3))
        run.triplet_differences(a, p, n, active, slots, slope, grad, thin, u, v)
        if thin:
            mapped = products
            if active is not None:
                mapped = products.view(2, count, width).index_select(1, active).flatten(0, 1)
            if for_weight:
                torch.mm(mapped.T, scratch[: 2 * size], out=to_weight)
            if for_triplets:
                both = torch.mm(mapped, matrix, out=scratch[2 * size : 4 * size])
                s_v, s_u = both.tensor_split([size])
        else:
            if for_weight:
                to_weight.addmm_(u.T, v, beta=min(index, 1))
            if for_triplets:
                torch.mm(u, symmetric, out=s_u)
        if for_triplets:
            run.triplet_gradients(a, p, n, s_v, s_u, thin, slots, slope, grad, euclidean, *outputs)

    if for_weight and not thin:
        run.symmetrize(to_weight, 1.0 if factored else 0.5, to_weight)
        if factored:
            to_weight = torch.mm(matrix, to_weight, out=empty(weight, width, width))
    return *grads, to_weight


def _backward_fake(grad: Tensor, anchor: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    count, width = anchor.shape
    for_triplets, for_weight = rest[-2:]
    grads = (anchor.new_empty(count, width if for_triplets else 0) for _ in range(3))
    return *grads, anchor.new_empty(width, width if for_weight else 0)


_forward_op = define(
    "triplet_maha_loss(Tensor anchor, Tensor positive, Tensor negative, Tensor weight, "
    "Tensor? diagonal, Tensor? euclidean, float margin, bool factored) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _forward_fake,
)
_backward_op = define(
    "_triplet_maha_loss_backward(Tensor grad, Tensor anchor, Tensor positive, Tensor negative, "
    "Tensor weight, Tensor? euclidean, Tensor slopes, Tensor matrix, Tensor products, "
    "bool factored, bool for_triplets, bool for_weight) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _backward_fake,
)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    *tensors, _, euclidean, _, ctx.factored = inputs
    ctx.save_for_backward(*tensors, euclidean, *output[2:])
    only_for_backward(ctx, *output[1:])


def _differentiate(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 8
    needed = ctx.needs_input_grad
    grads = _backward_op(grad, *ctx.saved_tensors, ctx.factored, any(needed[:3]), needed[3])
    return *(x if needed[i] else None for i, x in enumerate(grads)), None, None, None, None


register_gradient(_forward_op, _backward_op, _save, _differentiate)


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
    """The loss and its counts. weight + diag(diagonal) is M, or if `factored` the L of M = L'L.

    `euclidean` is a boolean that holds during the warm-up.
    """
    arguments.check_matrix(weight)
    arguments.check_triplets(anchor, positive, negative, weight.shape[0])
    arguments.check_device("matrix", weight, anchor.device)
    arguments.check_margin(margin)
    dtype = arguments.working_dtype(anchor, positive, negative)
    a, p, n, weight = (arguments.cast(x, dtype) for x in (anchor, positive, negative, weight))
    if native.kernels_for(anchor) is not None:
        return _forward_op(a, p, n, weight, diagonal, euclidean, margin, factored)[:2]
    with arguments.without_autocast(anchor):
        weight = weight if diagonal is None else weight + torch.diag(diagonal).to(dtype)
        matrix = weight.T @ weight if factored else weight
        return reference.triplet_maha_loss(a, p, n, matrix, margin, euclidean)
