"""CADL's relaxed solver as a module."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from reid_layers.ops.consistent_association import choose_scheme, consistent_association


class ConsistentAssociation(nn.Module):
    """`functional.consistent_association` with fixed options. It has no parameters.

    >>> import torch
    >>> ConsistentAssociation(partial=True)(torch.rand(3, 3, 5, 5), [5, 2, 4]).shape
    torch.Size([3, 3, 5, 5])
    """

    def __init__(
        self,
        *,
        partial: bool = False,
        alpha: float = 0.01,
        beta: float = 1.0,
        mu: float = 1.0,
        step: float | None = None,
        iterations: int | None = None,
    ) -> None:
        super().__init__()
        self.partial, self.alpha, self.beta, self.mu = partial, alpha, beta, mu
        self.step, self.iterations = step, iterations
        choose_scheme(1, **self._options())

    def _options(self) -> dict[str, Any]:
        names = ("partial", "alpha", "beta", "mu", "step", "iterations")
        return {name: getattr(self, name) for name in names}

    def forward(self, similarity: Tensor, counts: Tensor | Sequence[int] | None = None) -> Tensor:
        return consistent_association(similarity, counts, **self._options())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._options().items())
