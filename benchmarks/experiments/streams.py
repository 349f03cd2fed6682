"""Random sites of every kind and size, each cut into the calls that a `Site` might get."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.labelled import LabelledSite
from benchmarks.sites import simulated_site
from benchmarks.suite_remembering import starts_of, turns_of

# The most tracks that come in each kind of call, so that a stream takes seconds.
MOST_TRACKS = {"3 s": 200, "track": 700, "20 s": 900, "60 s": 2000, "600 s": 6000, "camera": 3000}
# Market-1501's sixth camera loses this many seconds, at about this time.
_SLIP, _SLIP_TIME = 3180, 3500


class Stream(NamedTuple):
    kind: str
    rows: LabelledSite  # its tracks are numbered from 0
    calls: np.ndarray  # for each row


def random_stream(seed: int, market: Sequence[LabelledSite]) -> Stream:
    """`market` is one part of Market-1501, under several models. Without it, the site is plain."""
    random = np.random.default_rng(seed)
    kind = random.choice(["Market-1501", "simulated", "plain"], p=[0.5, 0.25, 0.25])
    kind = kind if market else "plain"
    if kind == "Market-1501":
        rows = _cut(_people(market[int(random.integers(len(market)))], random), random)
        way = random.choice(list(MOST_TRACKS), p=[0, 0.47, 0.08, 0.08, 0.34, 0.03])
    else:
        rows = _walking(random) if kind == "simulated" else _plain(random)
        way = random.choice(list(MOST_TRACKS), p=[0.25, 0.3, 0, 0.15, 0.2, 0.1])
    # A site that is too large for its calls may begin with a backlog, which comes at once.
    spare = max(rows.track_codes.max() + 1 - MOST_TRACKS[way], 0)
    backlog = int(spare * max(random.uniform(-0.3, 1), 0))
    rows = rows.take(np.flatnonzero(turns_of(rows) < backlog + MOST_TRACKS[way]))
    rows, turns = replace(rows, tracks=rows.track_codes), turns_of(rows)
    assert rows.spans is not None
    calls = {"3 s": rows.spans[:, 0] // 3, "track": turns, "camera": rows.cameras}.get(way)
    if calls is None:
        calls = starts_of(rows) // int(way.removesuffix(" s"))
    may_lack_times = way != "3 s" and rows.boxes is None
    if may_lack_times and random.random() < (0.35 if kind == "plain" else 0.12):
        rows = rows.without("spans")
    return Stream(kind, rows, np.where(turns < backlog, calls.min() - 1, calls))


def _between(low: float, high: float, random: Generator) -> float:
    """Each factor is as likely as any other."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _people(rows: LabelledSite, random: Generator) -> LabelledSite:
    """Everyone, or some people: any, or those who passed one after another."""
    order = rows.labels[np.argsort(starts_of(rows))]
    people = order[np.sort(np.unique(order, return_index=True)[1])]
    is_sparse, shift = random.random() < 0.4, random.integers(len(people))
    people = random.permutation(people) if is_sparse else np.roll(people, shift)
    chosen = people[: int(_between(15, 6000, random))]
    return rows.take(np.flatnonzero(np.isin(rows.labels, chosen)))


def _cut(rows: LabelledSite, random: Generator) -> LabelledSite:
    """With other clocks, fewer cameras, missed tracks, strangers or single images, by chance."""
    assert rows.spans is not None
    spans, clocks = rows.spans.astype(float), random.random()
    if clocks < 0.3:
        spans += _SLIP * ((rows.cameras == 6)[:, None] & (spans > _SLIP_TIME))
    elif clocks < 0.45:
        spans += random.choice([60, 2000]) * random.uniform(-1, 1, 7)[rows.cameras, None]
    people, cameras = rows.per_track(rows.labels), rows.per_track(rows.cameras)
    kept = np.ones(len(people), bool)
    if random.random() < 0.25:
        kept &= np.isin(cameras, random.permutation(np.unique(cameras))[: random.integers(2, 6)])
    if random.random() < 0.25:
        kept &= random.random(len(kept)) < random.uniform(0.3, 0.8)
    if random.random() < 0.2:
        order = random.permutation(len(kept))
        firsts = order[np.unique(people[order], return_index=True)[1]]
        strangers = people[firsts][random.random(len(firsts)) < random.choice([0.5, 0.8, 1])]
        kept &= ~np.isin(people, strangers) | np.isin(np.arange(len(kept)), firsts)
    rows = replace(rows, spans=spans).take(np.flatnonzero(kept[rows.track_codes]))
    if random.random() < 0.12:
        rows = rows.take(np.unique(rows.track_codes, return_index=True)[1])
    return rows


def _walking(random: Generator) -> LabelledSite:
    """A simulated site, with a real model's noise and some of a real tracker's faults."""
    people, width = int(_between(8, 300, random)), int(random.choice([32, 64, 128, 256, 512]))
    plan: dict[str, Any] = {
        "people": people,
        "cameras": int(random.integers(2, 13)),
        "visits": random.uniform(2, 6),
        "returns": random.random() < 0.5,
        "arrival_gap": _between(4, 120, random),
        "dawdling": random.uniform(0.05, 0.5),
        "rows": random.uniform(2, 10),
        "width": width,
        "noise": random.uniform(0.4, 1.3) * (width / 64) ** 0.2,
        "row_noise": random.uniform(0.3, 1.2),
        "bias": random.uniform(0.1, 0.7),
    }
    for name, share, value in (
        ("staff", 0.25, int(random.integers(1, 6))),
        ("strangers", 0.5, int(people * random.uniform(0.1, 1.5))),
        ("look_alikes", 0.25, random.uniform(0.05, 0.25)),
        ("clock_offset", 0.3, 300),
        ("breaks", 0.3, 0.15),
        ("swaps", 0.2, 0.1),
        ("overlaps", 0.2, (0,)),
    ):
        if random.random() < share:
            plan[name] = value
    if random.random() < 0.15:
        plan |= {"people": 0, "staff": 0, "strangers": people + 40}
    rows = simulated_site(int(random.integers(10**6)), **plan)
    return rows if random.random() < 0.35 else rows.without("boxes")


def _plain(random: Generator) -> LabelledSite:
    """A small site with a very good model, whose times may tell nothing."""
    people, noise = int(_between(2, 80, random)), _between(0.02, 0.7, random)
    rows = simulated_site(
        int(random.integers(10**6)),
        people=people,
        strangers=int(people * random.choice([0, 0, 0.3, 1.5])),
        cameras=int(random.integers(2, 7)),
        visits=_between(2, 8, random),
        returns=random.random() < 0.5,
        arrival_gap=_between(5, 500, random),
        rows=float(random.choice([1, 2, 4, 10])),
        width=int(random.choice([16, 32, 64, 128, 512])),
        noise=noise,
        row_noise=noise * _between(0.3, 3, random),
        bias=noise * random.uniform(0, 1),
    ).without("boxes")
    if random.random() < 0.5:
        return rows
    assert rows.spans is not None
    starts = 30.0 * random.permutation(rows.track_codes.max() + 1)[rows.track_codes]
    return replace(rows, spans=rows.spans + (starts - starts_of(rows))[:, None])
