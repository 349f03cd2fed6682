"""The time, memory and size of a site that remembers many simulated tracks.

REID_SITE_TRACKS sets how many it remembers, and REID_SITE_STREAM how many pass through it under a
retention period. A stream of 1000000 takes about half an hour.
"""

import dataclasses
import functools
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, duration, held_gigabytes, peak_gigabytes, time_once
from benchmarks.labelled import LabelledSite
from benchmarks.sites import simulated_site
from benchmarks.suite_remembering import turns_of
from reid_layers import Site
from reid_layers.matching.site.numbering import runs

REMEMBERED = int(os.environ.get("REID_SITE_TRACKS", 100_000))
STREAM = int(os.environ.get("REID_SITE_STREAM", 50_000))
_PEOPLE_IN_A_DAY = 2500


def _days() -> Iterator[LabelledSite]:
    """Endless calls of 100 tracks, from 20 cameras. Each day's people are new."""
    day = simulated_site(0, people=_PEOPLE_IN_A_DAY, cameras=20, width=512, arrival_gap=5).without(
        "boxes"
    )
    assert day.spans is not None and day.tracks is not None
    calls = [own for _, own in runs(turns_of(day) // 100)]
    random, length = np.random.default_rng(0), np.ptp(day.spans)
    for number in itertools.count():
        shifts = 0.04 * random.standard_normal((_PEOPLE_IN_A_DAY, 512), np.float32)
        for own in calls:
            rows = day.take(own)
            yield dataclasses.replace(
                rows,
                embeddings=rows.embeddings + shifts[rows.labels],
                tracks=day.tracks[own] + number * len(day),
                spans=day.spans[own] + number * length,
            )


def _adding(site: Site, calls: Iterator[LabelledSite], count: int) -> list[float]:
    return [
        time_once(functools.partial(site.add, **rows.inputs))
        for rows in itertools.islice(calls, count)
    ]


def _large(path: Path) -> list[Row]:
    calls, size = _days(), REMEMBERED // 100
    with Site(path) as site:
        filling = _adding(site, calls, size)
    start = time.perf_counter()
    with Site(path) as site:
        opening = time.perf_counter() - start
        batches = _adding(site, calls, 60)
        tracks = (rows.take(own) for rows in calls for _, own in runs(turns_of(rows)))
        singles = _adding(site, tracks, 1600)
        sought = [rows.embeddings for rows in itertools.islice(tracks, 50)]
        finding = float(np.median([time_once(functools.partial(site.find, x)) for x in sought]))
    rate, single = 100 / np.mean(batches), float(np.median(singles))
    longest, peak = max(filling + batches + singles), peak_gigabytes()
    return [
        Row(
            f"{100 * size:,} tracks of width 512: adding 100 at a time",
            f"{rate:,.0f} a second",
            "500",
            bool(rate >= 500),
        ),
        Row("The same: one track", duration(single), "20 ms", single <= 0.02),
        Row("The same: the longest call", duration(longest), "2 s", longest <= 2),
        Row("The same: find", duration(finding), "50 ms", finding <= 0.05),
        Row("The same: opening", duration(opening), "2 s", opening <= 2),
        Row(
            "The same: memory",
            f"{peak:.2f} GB; file {path.stat().st_size / 1e9:.2f} GB",
            "2 GB",
            peak < 2,
        ),
    ]


def _endless(path: Path) -> list[Row]:
    calls, tenths = _days(), []
    with Site(path, retention=STREAM / 40) as site:
        for _ in range(10):
            seconds = np.mean(_adding(site, calls, STREAM // 1000))
            tenths.append((seconds * 1e3, held_gigabytes() * 1e3, path.stat().st_size / 1e6))
    early, late = np.mean(tenths[2:5], 0), np.mean(tenths[7:], 0)
    return [
        Row(
            f"{STREAM:,} tracks under a retention period: {what}",
            f"{before:,.0f} {unit} early, {after:,.0f} {unit} late",
            "within 15%",
            bool(after <= 1.15 * before),
        )
        for what, unit, before, after in zip(
            ("a call", "memory", "the file"), ("ms", "MB", "MB"), early, late, strict=True
        )
    ]


def run() -> Iterator[Row]:
    for measure in _large, _endless:
        # A new process, so that its memory is the site's.
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            yield from pool.submit(measure, Path(folder, "a.site")).result()
