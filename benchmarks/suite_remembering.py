"""A site that remembers: its accuracy beside `match` on the whole, and beside a greedy gallery."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import SHARED, Row, times
from benchmarks.labelled import LabelledSite
from reid_layers import Site
from reid_layers.matching.site.numbering import runs

MARKET = {
    "another site's model": "market_osnet_msmt",
    "ImageNet features": "market_imagenet",
    "its own model": "market_osnet_market",
}


def load_site(file: Path) -> LabelledSite:
    arrays = dict(np.load(file))
    columns = (arrays[x] for x in ("cameras", "labels", "tracks", "spans"))
    return LabelledSite(arrays["embeddings"].astype(np.float32), *columns)


def starts_of(rows: LabelledSite) -> np.ndarray:
    """Of each row's track."""
    assert rows.spans is not None
    starts = np.full(rows.track_codes.max() + 1, np.inf)
    np.minimum.at(starts, rows.track_codes, rows.spans[:, 0])
    return starts[rows.track_codes]


def turns_of(rows: LabelledSite) -> np.ndarray:
    """For each row, how many tracks started before its own."""
    keys = np.column_stack([starts_of(rows), rows.track_codes])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def streamed(rows: LabelledSite, calls: np.ndarray) -> tuple[float, float]:
    """The F1 of the numbers as first given, and after the merges."""
    site, given = Site(), np.empty(len(rows), np.int64)
    for _, own in runs(calls):
        given[own] = site.add(**rows.take(own).inputs).identities
    numbers, of_row = np.unique(given, return_inverse=True)
    return rows.f1(given), rows.f1(np.array(list(map(site.current, numbers)))[of_row])


def greedy_gallery(rows: LabelledSite) -> float:
    """The best F1 of giving each track in turn to the nearest mean identity above a threshold."""
    turns = turns_of(rows)
    looks = np.zeros((turns.max() + 1, rows.embeddings.shape[1]), np.float32)
    np.add.at(looks, turns, rows.embeddings / np.linalg.norm(rows.embeddings, axis=1)[:, None])
    looks /= np.linalg.norm(looks, axis=1)[:, None]

    def f1(threshold: float) -> float:
        sums, lengths, named = np.zeros_like(looks), np.ones(len(looks)), []
        count = 0
        for look in looks:
            scores = np.append(sums[:count] @ look / lengths[:count], threshold)
            named.append(best := int(scores.argmax()))
            sums[best] += look
            lengths[best], count = np.linalg.norm(sums[best]), max(count, best + 1)
        return rows.f1(np.array(named)[turns])

    return max(map(f1, np.arange(0.4, 1, 0.025).tolist()))


def run() -> Iterator[Row]:
    if not (SHARED / "sites").exists():
        yield Row("Market-1501", "needs ../shared")
        return
    for name, file in MARKET.items():
        rows = load_site(SHARED / "sites" / f"{file}.npz")
        whole, greedy = rows.f1(rows.match().identities), greedy_gallery(rows)
        for way, calls, most in (
            ("ten minutes", starts_of(rows) // 600, 5),
            ("one track", turns_of(rows), 8),
        ):
            first, merged = streamed(rows, calls)
            measured = f"F1 {first:.1f} as first given, {merged:.1f} once merged; match {whole:.1f}"
            yield Row(
                f"Market, {name}, {way} at a time",
                measured,
                f"within {most}",
                first >= whole - most,
            )
            if most == 5:
                measured = f"F1 {greedy:.1f}; {times(first / greedy)}"
                target = ("3x", first >= 3 * greedy) if "another" in name else ()
                yield Row("The same, by a greedy gallery at its best threshold", measured, *target)
