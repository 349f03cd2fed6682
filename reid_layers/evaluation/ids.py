"""Checks labels and cameras, and the small options that the protocols share."""

import operator
from typing import Any

import numpy as np

from reid_layers.matching.quality import UNKNOWN, label_codes


def _is_text(ids: np.ndarray) -> bool:
    return ids.dtype.kind in "UST"


def is_junk(labels: np.ndarray) -> np.ndarray:
    """Market-1501 labels an image that should count neither way -1. Empty text is the same."""
    readable = np.char.decode(labels, "latin-1") if labels.dtype.kind == "S" else labels
    return label_codes(readable, len(labels)) == UNKNOWN


def shared_codes(name: str, query: np.ndarray, gallery: np.ndarray) -> list[np.ndarray]:
    """The query's and the gallery's ids in one numbering from 0."""
    if _is_text(query) != _is_text(gallery):
        raise ValueError(
            f"query_{name} and gallery_{name} must both be integers or both be text, "
            f"got {query[:1].tolist()[0]!r} and {gallery[:1].tolist()[0]!r}"
        )
    if not _is_text(query):
        query, gallery = query.astype(np.int64), gallery.astype(np.int64)
    codes = np.unique(np.concatenate([query, gallery]), return_inverse=True)[1]
    return np.split(codes.astype(np.int32), [len(query)])


def observations(labels: np.ndarray, cameras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups rows by their codes of person and camera: each group's first row, each row's group."""
    keys = labels.astype(np.int64) * (int(cameras.max()) + 1) + cameras
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def as_count(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        raise ValueError(f"{name} must be an integer from {least} to {most:,}, got {value!r}")
    return operator.index(value)


def seeded(seed: int) -> np.random.RandomState:
    # NumPy freezes RandomState's stream, and no other.
    return np.random.RandomState(as_count("seed", seed, 0, 2**32 - 1))
