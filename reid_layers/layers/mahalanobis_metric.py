"""A learnt distance between embeddings."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from reid_layers.ops import arguments
from reid_layers.ops.arguments import cast, without_autocast, working_dtype


class _builds_or_updates:
    """A classmethod that, called on a metric, overwrites that metric with what it built."""

    def __init__(self, build: Callable[..., "MahalanobisMetric"]) -> None:
        self.build = build

    def __get__(self, metric: Any, owner: type) -> Callable[..., "MahalanobisMetric"]:
        @functools.wraps(self.build)
        def update(*inputs: Any, **options: Any) -> "MahalanobisMetric":
            built = self.build(owner, *inputs, **options, free=metric.free)
            if built.dim != metric.dim:
                raise ValueError(f"the input must be {metric.dim} wide, got {built.dim}")
            metric.load_state_dict(built.state_dict())
            return metric

        return self.build.__get__(owner) if metric is None else update


class MahalanobisMetric(nn.Module):
    """The squared distance d(x, y) = (x - y)' M (x - y), with M learnt from the identity.

    By default M = L'L, so that no distance is negative. `free=True` learns M itself, as the paper
    does. The parameter `offset` is L, or the free M, less the diagonal that it started with: so
    weight decay pulls the metric back to that diagonal, rather than to nothing.

    >>> metric = MahalanobisMetric.from_matrix(torch.tensor([[4.0, 0.0], [0.0, 1.0]]))
    >>> metric.pairwise(torch.zeros(1, 2), torch.eye(2)).tolist()
    [[4.0, 1.0]]
    """

    def __init__(
        self, dim: int, *, free: bool = False, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        arguments.check_count("dim", dim)
        self.dim = int(dim)
        self.free = free
        self.offset = nn.Parameter(torch.zeros(dim, dim, device=device, dtype=dtype))
        # Named by kind, so that the state of one kind cannot be loaded into the other.
        self._diagonal_name = "matrix_diagonal" if free else "factor_diagonal"
        self.register_buffer(self._diagonal_name, torch.ones(dim, device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.offset)
        nn.init.ones_(self.diagonal)

    @property
    def diagonal(self) -> Tensor:
        """What `offset` is added to."""
        return getattr(self, self._diagonal_name)

    def _weight(self, dtype: torch.dtype) -> Tensor:
        return cast(self.offset, dtype) + torch.diag(cast(self.diagonal, dtype))

    @property
    def matrix(self) -> Tensor:
        """M, of shape (dim, dim), in float32 or wider. Gradients flow through it."""
        weight = self._weight(working_dtype(self.offset))
        with without_autocast(weight):
            return weight if self.free else weight.T @ weight

    def transform(self, x: Tensor) -> Tensor:
        """Maps (N, dim) rows to a space where the squared Euclidean distance is this metric.

        A free matrix is factored on each call, gets no gradient, and must not be indefinite.
        """
        self.check_rows("x", x)
        dtype = working_dtype(x)
        if self.free:
            factor = _factor(self.matrix.detach())
            if factor is None:
                raise ValueError(
                    "this free matrix is indefinite, so no Euclidean space has its distances; use "
                    "pairwise(), or the nearest metric that has one, from projected()"
                )
            weight = factor.to(x.device, dtype)
        else:
            weight = self._weight(dtype)
        with without_autocast(x):
            return cast(x, dtype) @ weight.T

    def pairwise(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """The (N, K) squared distances from the rows of x to those of y, or of x itself."""
        y = x if y is None else y
        self.check_rows("x", x)
        self.check_rows("y", y)
        dtype = working_dtype(x, y)
        x, y = cast(x, dtype), cast(y, dtype)
        # Expanding the square loses digits far from the origin.
        centre = y.detach().nan_to_num(0, 0, 0).sum(0) / max(len(y), 1)
        x, y = x - centre, y - centre
        with without_autocast(x):
            weight = self._weight(dtype)
            if self.free:
                weight = (weight + weight.T) / 2
                mapped_x, mapped_y = x @ weight, y @ weight
            else:
                x, y = mapped_x, mapped_y = x @ weight.T, y @ weight.T
            norms = (x * mapped_x).sum(1, keepdim=True) + (y * mapped_y).sum(1)
            distances = torch.addmm(norms, mapped_x, y.T, alpha=-2)
        return distances if self.free else distances.clamp_min(0)

    def forward(self, x: Tensor) -> Tensor:
        """The same as `transform`, so that the metric can end a network."""
        return self.transform(x)

    def projected(self) -> "MahalanobisMetric":
        """A new metric, whose M is the positive semi-definite matrix nearest to this one."""
        matrix = self.matrix.detach()
        return type(self).from_matrix(_clip_eigenvalues(matrix).to(matrix), free=False)

    @_builds_or_updates
    def from_matrix(cls: Any, matrix: Any, *, free: bool | None = None) -> "MahalanobisMetric":
        """The metric with this M, a tensor or array. Called on a metric, it overwrites that one.

        Unless `free` says otherwise, the result is free only if M is indefinite.
        """
        matrix = matrix.detach() if isinstance(matrix, Tensor) else torch.tensor(matrix)
        matrix = cast(matrix, working_dtype(matrix))
        arguments.check_matrix(matrix)
        if not matrix.isfinite().all():
            raise ValueError("matrix must be finite, but holds NaN or infinity")
        factor = None if free else _factor(matrix)
        if factor is None and free is False:
            raise ValueError(
                "matrix must be positive semi-definite unless the metric is free; "
                "MahalanobisMetric.from_matrix(matrix).projected() gives the nearest that is"
            )
        metric = cls(len(matrix), free=factor is None, device=matrix.device, dtype=matrix.dtype)
        weight = matrix if factor is None else factor
        with torch.no_grad():
            metric.diagonal.copy_(weight.diagonal())
            metric.offset.copy_(weight).fill_diagonal_(0)
        return metric

    @_builds_or_updates
    def estimate(
        cls: Any,
        anchor: Tensor,
        positive: Tensor,
        negative: Tensor,
        *,
        ridge: float = 0.01,
        free: bool = False,
    ) -> "MahalanobisMetric":
        """The paper's baseline, from (B, dim) triplets. Called on a metric, it overwrites that one.

        M = inv(cov(anchor - positive) + ridge I) - inv(cov(anchor - negative) + ridge I), with its
        negative eigenvalues set to 0.
        """
        arguments.check_triplets(anchor, positive, negative)
        if len(anchor) < 2:
            raise ValueError(f"anchor must have 2 rows or more, got {len(anchor)}")
        if not ridge > 0:
            raise ValueError(f"ridge must be above 0, got {ridge!r}")

        def precision(name: str, other: Tensor) -> Tensor:
            differences = _precise(anchor) - _precise(other)
            if not differences.isfinite().all():
                raise ValueError(f"anchor and {name} must be finite, but hold NaN or infinity")
            covariance = torch.atleast_2d(differences.T.cov())
            covariance.diagonal().add_(ridge)
            return torch.linalg.inv(covariance)

        matrix = precision("positive", positive) - precision("negative", negative)
        matrix = _clip_eigenvalues(matrix).to(anchor.device, working_dtype(anchor))
        return cls.from_matrix(matrix, free=free)

    def check_rows(self, name: str, rows: Tensor) -> None:
        arguments.check_rows(name, rows, self.dim)
        arguments.check_device(name, rows, self.offset.device)

    def extra_repr(self) -> str:
        return f"{self.dim}, free={self.free}"


def _precise(tensor: Tensor) -> Tensor:
    """In float64, which not every device has."""
    return (tensor if tensor.is_cuda else tensor.cpu()).detach().double()


def _symmetric(matrix: Tensor) -> Tensor:
    matrix = _precise(matrix)
    return (matrix + matrix.T) / 2


def _clip_eigenvalues(matrix: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(_symmetric(matrix))
    return vectors * values.clamp_min(0) @ vectors.T


def _factor(matrix: Tensor) -> Tensor | None:
    """An L whose L'L is the symmetric part of the matrix, or None if that is indefinite."""
    symmetric = _symmetric(matrix)
    factor, failed = torch.linalg.cholesky_ex(symmetric, upper=True)
    if not failed:
        return factor
    values, vectors = torch.linalg.eigh(symmetric)
    # Rounding to float32, even if widened since, leaves a singular matrix slightly indefinite.
    if values[0] < -8 * torch.finfo(torch.float32).eps * values.norm():
        return None
    return vectors * values.clamp_min(0).sqrt() @ vectors.T
