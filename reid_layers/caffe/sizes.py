"""Works out each layer's top shapes without computing or allocating much."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from reid_layers.caffe import modules
from reid_layers.caffe.definition import Shape
from reid_layers.caffe.modules.base import per_axis
from reid_layers.caffe.modules.pooling import pooled_size
from reid_layers.caffe.table import Recipe

# Caffe's own limit for a blob, and twice what a .caffemodel file can hold.
LARGEST_BLOB = 2**31 - 1
MOST_WEIGHTS = 2**30
SMALL = 2**22
SAME_SHAPE = (nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.Dropout, modules.BN, modules.BatchNorm)
GROWING = (
    modules.Convolution,
    modules.DummyData,
    modules.Embed,
    modules.Im2col,
    modules.Tile,
    modules.BatchReindex,
    modules.Parameter,
)


def check_shape(what: str, shape: Sequence[int]) -> None:
    if min(shape, default=1) < 1 or len(shape) > 32 or math.prod(shape) > LARGEST_BLOB:
        raise ValueError(
            f"{what} has shape {tuple(shape)}; sizes must be above 0, and a blob holds at most "
            f"{LARGEST_BLOB:,} values"
        )


def pooling_window(module: nn.Module, size: Shape) -> tuple[Shape, Shape, Shape, bool]:
    """The kernel, stride, padding and rounding of torch's pooling modules or ours."""
    pool: Any = module
    return (
        per_axis(pool.kernel_size or size),
        per_axis(pool.stride),
        per_axis(pool.padding),
        pool.ceil_mode,
    )


def by_rule(module: nn.Module, shapes: Sequence[Shape]) -> Shape | None:
    """The top's shape for the common layers, or None."""
    shape = tuple(shapes[0]) if shapes else ()
    if isinstance(module, SAME_SHAPE):
        return shape
    if isinstance(module, modules.InnerProduct):
        return *shape[: module.axis], module.out_features
    if isinstance(module, nn.MaxPool2d | nn.AvgPool2d | modules.Pooling):
        if len(shape) != 4:
            raise ValueError(f"pooling needs a blob with 4 axes, got shape {shape}")
        return *shape[:2], *pooled_size(shape[2:], *pooling_window(module, shape[2:]))
    if isinstance(module, nn.modules.conv._ConvNd) and not isinstance(module.padding, str):
        axes = module.kernel_size, module.stride, module.padding, module.dilation
        sizes = [
            s * (n - 1) + d * (k - 1) + 1 - 2 * p
            if module.transposed
            else (n + 2 * p - d * (k - 1) - 1) // s + 1
            for n, k, s, p, d in zip(shape[2:], *axes, strict=True)
        ]
        return shape[0], module.out_channels, *sizes
    return None


def is_built_in(recipe: Recipe) -> bool:
    return recipe.module.__module__.startswith(("torch.", "reid_layers."))


def top_shapes(recipe: Recipe, on_meta: nn.Module, shapes: Sequence[Shape]) -> list[Shape]:
    """`on_meta` is the recipe's module on the meta device."""
    if (shape := by_rule(on_meta, shapes)) is not None:
        return [shape]
    if isinstance(on_meta, modules.PythonLayer):
        return on_meta.top_shapes()
    # The first arithmetic on the meta device imports for over a second: a trial is quicker.
    is_small = sum(map(math.prod, shapes)) <= SMALL and not isinstance(on_meta, GROWING)
    module, device = (
        (recipe.build(), "cpu") if is_small or not is_built_in(recipe) else (on_meta, "meta")
    )
    with torch.no_grad(), torch.random.fork_rng([]):
        tops = module(*(torch.zeros(shape, device=device) for shape in shapes))
    return [tuple(top.shape) for top in (tops if isinstance(tops, tuple | list) else [tops])]
