"""A site's times: users' numbers, dates or durations, kept as float64 on one absolute scale."""

from datetime import timedelta
from typing import Any

import numpy as np

from reid_layers.core.checks import as_finite
from reid_layers.core.times import as_spans

NO_TIMES, NUMBERS, DATES, DURATIONS = "no times", "numbers", "dates", "durations"
_SECOND, _EPOCH = np.timedelta64(1, "s"), np.datetime64(0, "s")


def absolute(spans: np.ndarray, name: str = "spans") -> tuple[np.ndarray, str]:
    """`as_spans`' times as numbers, and their kind. Dates become seconds since 1970."""
    kind = {"M": DATES, "m": DURATIONS}.get(spans.dtype.kind, NUMBERS)
    if kind == NUMBERS:
        times = spans.astype(np.float64)
    else:
        times = (spans - _EPOCH if kind == DATES else spans) / _SECOND
    if not np.isfinite(times).all():
        raise ValueError(f"{name} must be finite; for a running track, give the time so far")
    return times, kind


def _is_date(time: float) -> bool:
    """Seconds since 1970, from 2001 to 2096, as dated footage has them."""
    return 1e9 < time < 4e9


def moment(name: str, value: Any, kind: str, latest: float) -> float:
    """One time on a site's clock. A date fits numbers only if the `latest` of them is one too."""
    if kind == NO_TIMES:
        raise ValueError(f"{name} needs times, and this site's tracks came without spans")
    times, own = absolute(as_spans(np.array([[value, value]], object), 1, name), name)
    if own != kind and not ((own, kind) == (DATES, NUMBERS) and _is_date(latest)):
        raise ValueError(
            f"{name} must be like this site's times, which are {kind} such as "
            f"{in_words(shown(latest, kind))}; got {value}"
        )
    return float(times[0, 0])


def period(name: str, value: Any) -> float:
    """A length of time above 0, which may be infinite."""
    if isinstance(value, timedelta | np.timedelta64):
        value = np.timedelta64(value) / _SECOND
    if value != np.inf and not as_finite(name, value) > 0:
        raise ValueError(f"{name} must be above 0, got {value!r}")
    return float(value)


def shown(time: float, kind: str) -> Any:
    """A stored time as the kind that the user gave."""
    if kind in (NO_TIMES, NUMBERS):
        return time if kind == NUMBERS else None
    since = np.timedelta64(round(time * 1e6), "us")
    return _EPOCH + since if kind == DATES else since


def in_words(time: Any) -> str:
    """A time as `shown` gives it, for people to read."""
    if isinstance(time, float) and _is_date(time):
        time = shown(time, DATES)
    if isinstance(time, np.datetime64):
        return str(time.astype("datetime64[s]")).replace("T", " ")
    if isinstance(time, np.timedelta64):
        time = time / _SECOND
    return "" if time is None else f"{round(time, 2):.15g}"
