"""Turns what users pass (tensors, arrays, lists, text ids) into checked tensors and codes."""

import math
from typing import Any

import numpy as np
import torch

# A tensor on any device, a NumPy array or nested lists.
ArrayLike = Any
# The label of someone who is not known. Market-1501 gives it to images that count neither way.
UNKNOWN = -1


def as_array(name: str, values: ArrayLike) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must be a tensor or a rectangular array: {error}") from error


def as_matrix(name: str, values: ArrayLike, max_rows: float = math.inf) -> torch.Tensor:
    """Real numbers with two axes, detached and on their own device."""
    array = values if isinstance(values, torch.Tensor) else as_array(name, values)
    check_limit(name, array.shape[0] if array.ndim else 0, max_rows, "rows")
    if isinstance(array, np.ndarray):
        if array.dtype.kind not in "fiub":
            raise ValueError(f"{name} must hold real numbers, got {array.dtype}")
        if array.dtype not in (np.float16, np.float32, np.float64):
            array = array.astype(np.float64)
        if not array.flags.writeable or any(s < 0 or s % array.itemsize for s in array.strides):
            array = array.copy()
        values = torch.from_numpy(array)
    if values.is_complex() or values.layout != torch.strided:
        raise ValueError(f"{name} must be dense and real, got {values.layout} {values.dtype}")
    if values.ndim == 1 and not len(values):
        values = values.reshape(0, 0)
    if values.ndim != 2:
        raise ValueError(f"{name} must have two axes, got shape {tuple(values.shape)}")
    return values.detach() if values.requires_grad else values


def widened(values: torch.Tensor) -> torch.Tensor:
    """Float64 stays; everything else becomes float32."""
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def as_ids(name: str, values: ArrayLike, length: int) -> np.ndarray:
    """`length` integers or strings."""
    array = as_array(name, values)
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), one for each row, got {array.shape}")
    if array.dtype == object:
        if any(item is None or item != item for item in array):
            raise ValueError(f"{name} must hold integers or text, got a missing value")
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        whole = (array == np.round(array)) & (np.abs(array) <= np.float64(2**53))
        if not whole.all():
            raise ValueError(f"{name} must hold integers or text, got {array[~whole][0]}")
        return array.astype(np.int64)
    if array.dtype.kind not in "iubUST":
        raise ValueError(f"{name} must hold integers or text, got {array.dtype}")
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def is_unknown(labels: np.ndarray) -> np.ndarray:
    """Which of `as_ids`' labels are UNKNOWN, as a number or as text, or are empty."""
    if labels.dtype.kind in "UT":
        return (labels == str(UNKNOWN)) | (labels == "")
    return labels == UNKNOWN


def as_codes(name: str, values: ArrayLike, length: int) -> np.ndarray:
    """Ids renumbered from 0, in their sorted order."""
    ids = as_ids(name, values, length)
    # Counting small numbers is several times quicker than sorting them.
    if ids.dtype == np.int64 and length and ids.view(np.uint64).max() < 4 * length + 256:
        return (np.bincount(ids).astype(bool).cumsum() - 1)[ids]
    return np.unique(ids, return_inverse=True)[1]


def as_finite(name: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, str | bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    return number


def check_limit(name: str, count: int, limit: float, unit: str) -> None:
    if count > limit:
        raise ValueError(f"{name} has {count:,} {unit}, past the limit of {limit:,}")
