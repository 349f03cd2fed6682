"""Each job through Python and through the command, on a usual input and on one ten times as large.

The command's time includes starting Python and torch. Ten times the input should take at most 15
times as long.
"""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import run_command
from benchmarks.harness import Row, duration, time_once, times
from benchmarks.sites import simulated_site
from reid_layers import Site
from reid_layers.data import EmbeddingsFile
from reid_layers.data.footage.synthetic import draw_footage
from reid_layers.training import train

MOST_GROWTH = 15
# For each job, its call in Python and its command.
Jobs = dict[str, tuple[Callable[[], object], tuple[object, ...]]]


def _site_jobs(folder: Path, scale: int) -> Jobs:
    rows = simulated_site(71, people=150 * scale, cameras=8, width=256, returns=True, swaps=0.02)
    assert rows.spans is not None
    is_late = rows.spans[:, 0] > np.quantile(rows.spans[:, 0], 0.9)
    parts = {"all": rows, "early": rows.take(~is_late), "late": rows.take(is_late)}
    for name, part in (parts | {"one": rows.take(rows.track_codes == 0)}).items():
        EmbeddingsFile(**part.inputs).save(folder / f"{name}.npz")
    stored = folder / "command.site"

    def on_site(method: Callable[..., object], *values: Any, **options: Any) -> None:
        with Site(folder / "python.site") as site:
            method(site, *values, **options)

    def adding(name: str) -> tuple[Callable[[], object], tuple[object, ...]]:
        call = functools.partial(on_site, Site.add, **parts[name].inputs)
        return call, ("match", folder / f"{name}.npz", "--site", stored, "-o", folder / "a.csv")

    return {
        "match": (rows.match, ("match", folder / "all.npz", "-o", folder / "a.csv")),
        "A new site": adding("early"),
        "A tenth more": adding("late"),
        "All of it again": adding("all"),
        "find": (
            functools.partial(on_site, Site.find, rows.embeddings[:3]),
            ("find", stored, folder / "one.npz"),
        ),
        "forget": (functools.partial(on_site, Site.forget, 0), ("forget", stored, 0)),
    }


def _training_jobs(folder: Path, scale: int) -> Jobs:
    """The tiny net, so that what surrounds the steps shows."""
    draw_footage(
        footage := folder / "footage", people=30 * scale, cameras=2, size=(240, 136), rate=5
    )
    settings: dict[str, Any] = {"backbone": "tiny", "epochs": 2, "rounds": 2, "fewest": 20}
    flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
    call = functools.partial(train, footage, folder / "python", **settings)
    return {"train on footage": (call, ("train", footage, "-o", folder / "command", *flags))}


def _seconds(jobs_of: Callable[[Path, int], Jobs], scale: int) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (call, words) in jobs_of(Path(folder), scale).items():
            seconds[f"{name}, in Python"] = time_once(call)
            seconds[f"{name}, by the command"] = run_command(*words).seconds
    return seconds


def run() -> Iterator[Row]:
    for jobs_of in _site_jobs, _training_jobs:
        usual, large = (_seconds(jobs_of, scale) for scale in (1, 10))
        for name, seconds in usual.items():
            growth = large[name] / seconds
            measured = (
                f"{duration(seconds)}; {duration(large[name])} for ten times: {times(growth)}"
            )
            yield Row(name, measured, f"at most {MOST_GROWTH}x", growth <= MOST_GROWTH)
