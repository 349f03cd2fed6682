"""Registers operators under `torch.ops.reid_layers`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

# A plain Library costs tens of microseconds less per call than `torch.library.custom_op`.
LIBRARY = torch.library.Library("reid_layers", "DEF")
_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter, type(None), bool, int, float, str})


def define(
    schema: str, run: Callable[..., Any], fake: Callable[..., Any], tags: Sequence[torch.Tag] = ()
) -> Any:
    """Defines an operator that calls `run` on every device, and `fake` to find shapes."""
    name = LIBRARY.define(schema, tags=tuple(tags))
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"reid_layers::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.reid_layers, name).default


def is_recorded() -> bool:
    """Whether this call is being compiled, exported or traced."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def unobserved(inputs: Sequence[Any]) -> bool:
    """Whether no tracer, dispatch mode or tensor subclass needs to see this call."""
    return (
        not is_recorded()
        and _PLAIN.issuperset(map(type, inputs))
        and not torch._C._len_torch_dispatch_stack()
    )
