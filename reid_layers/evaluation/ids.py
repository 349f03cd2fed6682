"""What the protocols do with labels, cameras and seeds."""

import numpy as np

from reid_layers.ops.arguments import check_count


def _is_text(ids: np.ndarray) -> bool:
    return ids.dtype.kind in "UT"


def shared_codes(name: str, query: np.ndarray, gallery: np.ndarray) -> list[np.ndarray]:
    """The query's and the gallery's ids as int32, equal where they were equal."""
    is_text = _is_text(query)
    if is_text != _is_text(gallery):
        raise ValueError(
            f"query_{name} and gallery_{name} must both be integers or both be text, "
            f"got {query[:1].tolist()[0]!r} and {gallery[:1].tolist()[0]!r}"
        )
    ids = np.concatenate([query, gallery], dtype=None if is_text else np.int64, casting="unsafe")
    if is_text or np.count_nonzero((codes := ids.astype(np.int32)) != ids):
        codes = np.unique(ids, return_inverse=True)[1].astype(np.int32)
    return [codes[: len(query)], codes[len(query) :]]


def observations(labels: np.ndarray, cameras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups rows by their codes of person and camera: each group's first row, each row's group."""
    keys = (labels.astype(np.int64) << 32) + cameras
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def seeded(seed: int) -> np.random.RandomState:
    # NumPy freezes RandomState's stream, and no other.
    return np.random.RandomState(check_count("seed", seed, 0, 2**32 - 1))
