"""Labels, cameras and tracks: integers or text, their codes, and the rows that they group."""

from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from reid_layers.core.arrays import ArrayLike, as_array, is_missing
from reid_layers.core.checks import check_count

# A label or a track that is not known. Trackers write it for "no track", and Market-1501 for
# images that count neither way. So do "-1", empty text, None, NaN and pandas' NA.
UNKNOWN = -1
# The last four are what `.astype(str)` makes of those, as it must before a column is saved.
_UNKNOWN_TEXTS = ("", "-1", "-1.0", "None", "nan", "<NA>")


def as_ids(name: str, values: ArrayLike, length: int | None = None) -> np.ndarray:
    """`length` integers or strings. A missing one becomes -1 among integers, and "" among text."""
    array = as_array(name, values)
    if array.ndim != 1 or length not in (None, len(array)):
        wanted = "N" if length is None else length
        raise ValueError(f"{name} must have shape ({wanted},), one for each row, got {array.shape}")
    if np.ma.is_masked(values):
        return _from_items(name, np.ma.asarray(values).tolist())
    if array.dtype.kind in "iub":
        return array
    if array.dtype.kind in "OT":
        return _from_items(name, array.tolist())
    if array.dtype.kind not in "fUS":
        raise ValueError(f"{name} must hold integers or text, got {array.dtype}")
    # NumPy turns a NaN beside text into "nan", and rounds long integers beside a gap.
    if isinstance(values, list | tuple) or hasattr(values, "isna"):
        return _from_items(name, np.asarray(values, dtype=object).tolist())
    if array.dtype.kind == "f":
        return _from_floats(name, array)
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _from_floats(name: str, array: np.ndarray) -> np.ndarray:
    array = np.where(np.isnan(array), UNKNOWN, array)
    whole = (array == np.round(array)) & (np.abs(array) <= np.float64(2**53))
    if not whole.all():
        raise ValueError(f"{name} must hold integers or text, got {array[~whole][0]}")
    return array.astype(np.int64)


def _from_items(name: str, items: list[Any]) -> np.ndarray:
    ids = [item if type(item) in (int, str) else _plain_id(name, item) for item in items]
    distinct = set(ids)
    known: set[Any] = distinct - {None, UNKNOWN, *_UNKNOWN_TEXTS}
    small = all(isinstance(item, int) and abs(item) < 2**63 for item in known)
    if small and (known or distinct.isdisjoint(_UNKNOWN_TEXTS)):
        return np.array([item if item in known else UNKNOWN for item in ids], np.int64)
    return np.array(["" if item is None else str(item) for item in ids], str)


def _plain_id(name: str, item: Any) -> int | str | None:
    if getattr(item, "ndim", None) == 0:  # a NumPy scalar, or a tensor of one value
        item = item.item()
    if is_missing(item):
        return None
    if isinstance(item, bytes):
        return item.decode()
    if isinstance(item, str | UUID):
        return str(item)
    if isinstance(item, float) and item.is_integer() and abs(item) <= 2**53:
        return int(item)
    if isinstance(item, int):
        return int(item)
    raise ValueError(f"{name} must hold integers or text, got {item!r}")


def is_unknown(ids: np.ndarray) -> np.ndarray:
    """Which of `as_ids`' labels or tracks are unknown."""
    return np.isin(ids, _UNKNOWN_TEXTS) if _is_text(ids) else ids == UNKNOWN


def as_cameras(name: str, values: ArrayLike, length: int | None = None) -> np.ndarray:
    """As `as_ids`, but an unknown one is an error: its row may or may not clash with any other."""
    cameras = as_ids(name, values, length)
    if (unknown := is_unknown(cameras)).any():
        where = "every row" if unknown.all() else f"row {unknown.argmax()}"
        raise ValueError(
            f"{name} must hold each row's camera, but it is unknown (-1, empty or a missing "
            f"value) in {where}"
        )
    return cameras


def as_codes(name: str, values: ArrayLike, length: int) -> np.ndarray:
    """Ids renumbered from 0, in their sorted order. Unknown ones get no special treatment."""
    ids = as_ids(name, values, length)
    # Counting small numbers is several times quicker than sorting them, at any size.
    if ids.dtype == np.int64 and length and ids.view(np.uint64).max() < 4 * length + 256:
        return (np.bincount(ids).astype(bool).cumsum() - 1)[ids]
    return np.unique(ids, return_inverse=True)[1]


def camera_codes(cameras: ArrayLike, rows: int, name: str = "cameras") -> np.ndarray:
    """Codes from 0. An unknown camera is an error."""
    return as_codes(name, as_cameras(name, cameras, rows), rows)


def label_codes(labels: ArrayLike, rows: int, name: str = "labels") -> np.ndarray:
    """Codes from 0 without gaps for the known labels or tracks, and UNKNOWN for the others."""
    ids = as_ids(name, labels, rows)
    known = ~is_unknown(ids)
    codes = np.full(rows, UNKNOWN)
    codes[known] = as_codes(name, ids[known], int(known.sum()))
    return codes


def _is_text(ids: np.ndarray) -> bool:
    return ids.dtype.kind in "UT"


def shared_codes(name: str, query: np.ndarray, gallery: np.ndarray) -> list[np.ndarray]:
    """The query's and the gallery's ids as int32, equal where they were equal, or UNKNOWN."""
    is_text = _is_text(query)
    if is_text != _is_text(gallery):
        raise ValueError(
            f"query_{name} and gallery_{name} must both be integers or both be text, "
            f"got {query[:1].tolist()[0]!r} and {gallery[:1].tolist()[0]!r}"
        )
    ids = np.concatenate([query, gallery], dtype=None if is_text else np.int64, casting="unsafe")
    if is_text or np.count_nonzero((codes := ids.astype(np.int32)) != ids):
        codes = label_codes(ids, len(ids), name).astype(np.int32)
    return [codes[: len(query)], codes[len(query) :]]


class Grouping(NamedTuple):
    first: np.ndarray  # each group's first row
    of_row: np.ndarray  # each row's group


def observations(major: np.ndarray, minor: np.ndarray) -> Grouping:
    """Groups the rows that agree in two columns of codes, such as person and camera.

    Groups are numbered by `major`, then by `minor`. A row whose `minor` is UNKNOWN stands alone.
    """
    keys = (major.astype(np.int64) << 32) + minor
    order = np.argsort(keys, kind="stable")
    starts = minor[order] == UNKNOWN
    starts[:1] = True
    starts[1:] |= np.diff(keys[order]) != 0
    of_row = np.empty(len(keys), np.int64)
    of_row[order] = starts.cumsum() - 1
    return Grouping(order[starts], of_row)


def track_observations(cameras: ArrayLike, tracks: ArrayLike | None, rows: int) -> Grouping:
    """Groups rows by camera, then by track. Without tracks, group i is row i."""
    codes = camera_codes(cameras, rows)
    if tracks is None:
        return Grouping(np.arange(rows), np.arange(rows))
    return observations(codes, label_codes(tracks, rows, "tracks"))


def ranks_within(groups: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
    """For each entry, how many of its group come before it: by `keys`, or else as they stand."""
    order = np.lexsort((groups,) if keys is None else (keys, groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def seeded(seed: int) -> np.random.RandomState:
    # NumPy freezes RandomState's stream, and no other.
    return np.random.RandomState(check_count("seed", seed, 0, 2**32 - 1))
