"""The training layers, forward plus backward, and the learnt metric."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.harness import step
from benchmarks.shapes.case import Case
from reid_layers import functional, layers
from reid_layers.ops.consistent_association import choose_scheme
from reid_layers.reference import cadl_loss, consistent_association, triplet_selection
from reid_layers.reference.triplet_maha_loss import distance

MARGIN = 0.2
Form = Callable[[Tensor], Tensor]
FORMS: dict[str, Form] = {
    "": lambda x: x,
    "float16": Tensor.half,
    "bfloat16": Tensor.bfloat16,
    "float64": Tensor.double,
    "strided": lambda x: x.T.contiguous().T,
    "nearly all ties": lambda x: (x > 2.5).float(),
}


def _named(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _rows(count: int, width: int, form: str) -> Tensor:
    return FORMS[form](torch.randn(count, width)).requires_grad_()


def _wide(x: Tensor) -> Tensor:
    return x if x.itemsize > 2 else x.float()


def _mahalanobis(count: int, width: int, form: str = "") -> Iterator[Case]:
    batch = [_rows(count, width, form) for _ in range(3)]
    layer = layers.TripletMahaLoss(width).to(_wide(batch[0]).dtype)
    matrix = layer.metric.matrix.detach().requires_grad_()

    def plain(a: Tensor, p: Tensor, n: Tensor, m: Tensor) -> Tensor:
        a, p, n = map(_wide, (a, p, n))
        return (MARGIN + distance(a, p, m) - distance(a, n, m)).relu().mean()

    peers = {"eager torch": step(plain, *batch, matrix)}
    floor = 6 * batch[0].nbytes + 2 * matrix.nbytes, 2 * count * width**2
    size = _named(f"{count:,} x {width:,}", form)
    ours = step(layer, *batch, parameters=[layer.metric.offset])
    yield Case(f"`TripletMahaLoss`, {size}", ours, peers, *floor)
    if not form:
        ours = step(functional.triplet_maha_loss, *batch, matrix)
        yield Case(f"`triplet_maha_loss`, {size}", ours, peers, *floor)


def _selection(count: int, width: int, form: str = "") -> Case:
    batch = [_rows(count, width, form) for _ in range(3)]
    grads = torch.randn(3, count // 2, width).to(batch[0].dtype).unbind()
    plain = partial(triplet_selection.triplet_selection, count=count // 2)
    return Case(
        _named(f"`TripletSelection`, {count:,} x {width:,}", form),
        step(layers.TripletSelection(), *batch, grads=grads),
        {"eager torch": step(plain, *batch, grads=grads)},
        9 * batch[0].nbytes,
    )


def _mined(embeddings: Tensor, labels: Tensor, mining: str) -> Tensor:
    """By masks, without a loop."""
    embeddings = _wide(embeddings)
    norms = embeddings.square().sum(1)
    distances = norms[:, None] + norms - 2 * embeddings @ embeddings.T
    same = labels[:, None] == labels
    to_negatives = distances.masked_fill(same, torch.inf)
    if mining == "hard":
        gaps = distances.masked_fill(~same, 0).max(1).values - to_negatives.min(1).values
        return (MARGIN + gaps).relu().mean()
    anchors, positives = same.clone().fill_diagonal_(False).nonzero().T
    gaps = distances[anchors, positives, None] - to_negatives.index_select(0, anchors)
    if mining == "semihard":
        gaps = gaps.masked_fill(gaps >= 0, -torch.inf).max(1).values
    return (MARGIN + gaps).relu().mean()


def _batch(mining: str, count: int, width: int, images: int, form: str = "") -> Case:
    embeddings, labels = _rows(count, width, form), torch.arange(count) // images
    return Case(
        _named(f"`BatchTripletLoss`, {mining}, {count:,} x {width:,}, {images} a person", form),
        step(layers.BatchTripletLoss(MARGIN, mining), embeddings, labels),
        {"eager torch": step(lambda x, y: _mined(x, y, mining), embeddings, labels)},
        2 * embeddings.nbytes,
        count**2 * width * (0.5 if mining == "hard" else 1.5),
    )


def _cadl(cameras: int, people: int, width: int, images: int, seen: float) -> Iterator[Case]:
    views, labels = (torch.rand(cameras, people) < seen).nonzero().repeat(images, 1).T
    embeddings = torch.randn(people, width)[labels] + 2 * torch.randn(len(labels), width)
    batch = embeddings.requires_grad_(), labels, views

    def solve(scores: Tensor, matched: Tensor) -> Tensor:
        similarity = (scores.clamp(0, 1) * matched)[None]
        scheme = choose_scheme(scores.shape[-1])
        return consistent_association.consistent_association(similarity, None, scheme)[0]

    peers = {
        "eager torch": step(lambda x, y, z: cadl_loss.cadl_loss(x, y, z, 0.1, solve)[0], *batch)
    }
    size = _named(
        f"{cameras} cameras by {people} people",
        f"{images} images each" * (images > 1),
        f"{seen:.0%} seen" * (seen < 1),
    )
    for solver in ("discrete", "relaxed"):
        ours = step(layers.CADLLoss(solver=solver), *batch)
        floor = 2 * embeddings.nbytes, 1.5 * len(labels) ** 2 * width
        yield Case(f"`CADLLoss`, {solver}, {size}", ours, peers, *floor)


def _metric(count: int, others: int, width: int) -> Iterator[Case]:
    metric = layers.MahalanobisMetric(width).requires_grad_(False)
    factor, x, y = torch.eye(width), torch.randn(count, width), torch.randn(others, width)
    yield Case(
        f"`MahalanobisMetric.transform`, {count:,} x {width:,}",
        lambda: metric.transform(x),
        {"the bare product": lambda: x @ factor.T},
        factor.nbytes + 2 * x.nbytes,
        count * width**2,
        target=None,
    )
    yield Case(
        f"`MahalanobisMetric.pairwise`, {count:,} to {others:,}, {width:,} wide",
        lambda: metric.pairwise(x, y),
        {"torch.cdist": lambda: torch.cdist(x @ factor.T, y @ factor.T).square()},
        4 * count * others + y.nbytes,
        (count * others + (count + others) * width) * width,
    )


def _estimate(count: int, width: int) -> Case:
    anchor, positive, negative = torch.randn(3, count, width)

    def plain() -> Tensor:
        same, different = (
            torch.linalg.inv((anchor - x).double().T.cov() + 0.01 * torch.eye(width))
            for x in (positive, negative)
        )
        values, vectors = torch.linalg.eigh(same - different)
        return vectors * values.clamp_min(0) @ vectors.T

    return Case(
        f"`MahalanobisMetric.estimate`, {count:,} x {width:,}",
        lambda: layers.MahalanobisMetric.estimate(anchor, positive, negative),
        {"eager torch": plain},
        3 * anchor.nbytes,
        count * width**2,
    )


def cases() -> Iterator[Case]:
    for size in ((7, 33), (48, 257), (16, 2049), (30_001, 31)):
        yield from _mahalanobis(*size)
    for form in ("float16", "float64", "strided"):
        yield from _mahalanobis(333, 197, form)
    yield _selection(7, 33)
    yield _selection(200_001, 3)
    for form in ("bfloat16", "strided", "nearly all ties"):
        yield _selection(777, 129, form)
    for mining in ("hard", "semihard", "all"):
        yield _batch(mining, 17, 33, 3)
        yield _batch(mining, 99, 2049, 3, "float16")
        yield _batch(mining, 1501, 31, 5, "nearly all ties")
        yield _batch(mining, 300, 129, 100, "strided")
    yield from _cadl(2, 5, 33, 1, 1)
    yield from _cadl(2, 333, 129, 1, 1)
    yield from _cadl(30, 9, 65, 1, 0.3)
    yield from _cadl(5, 31, 2049, 4, 0.7)
    yield from _metric(1, 5001, 513)
    yield from _metric(2001, 3001, 65)
    yield _estimate(2001, 257)
