"""Samplers, and the readers and writers of files."""

import csv
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.shapes.case import Call, Case
from reid_layers import data

IMAGES, PEOPLE, CAMERAS, BATCHES = 126_441, 4101, 15, 100


def _samplers(labels: np.ndarray, cameras: np.ndarray) -> Iterator[Case]:
    peers: dict[str, Call] = {}
    if find_spec("pytorch_metric_learning"):
        from pytorch_metric_learning.samplers import MPerClassSampler

        peers["pytorch-metric-learning"] = lambda: list(
            MPerClassSampler(labels, 4, 64, length_before_new_iter=64 * BATCHES)
        )
    work = f"built on {IMAGES:,} images, and {BATCHES} batches"
    yield Case(
        f"`PersonSampler`, {work}", lambda: list(data.PersonSampler(labels, batches=BATCHES)), peers
    )
    yield Case(
        f"`CameraSampler`, {work}",
        lambda: list(data.CameraSampler(labels, cameras, 3, batches=BATCHES)),
        {},
    )
    yield Case(
        f"`TripletSampler`, {work}",
        lambda: list(data.TripletSampler(labels, cameras, batches=BATCHES)),
        {},
    )


def _embeddings_file(folder: Path, labels: np.ndarray, cameras: np.ndarray) -> Case:
    file = data.EmbeddingsFile(np.ones((IMAGES, 257), np.float32), cameras, labels)
    file.save(path := folder / "embeddings.npz")
    return Case(
        f"`EmbeddingsFile.load`, {IMAGES:,} x 257",
        partial(data.EmbeddingsFile.load, path),
        {"numpy.load, unchecked": lambda: dict(np.load(path))},
        2 * file.embeddings.nbytes,
        target=None,
    )


def _listings(folder: Path, labels: np.ndarray, cameras: np.ndarray) -> Iterator[Case]:
    rows = [
        (f"crops/{camera}/{label}/{row}.jpg", camera, label, row)
        for row, (label, camera) in enumerate(zip(labels % 100, cameras, strict=True))
    ]
    for name, *_ in rows:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    with (listing := folder / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "camera", "person", "time"), *rows])

    def read_and_look() -> list[bool]:
        with listing.open() as file:
            return [os.path.isfile(f"{folder}/{row[0]}") for row in csv.reader(file)]

    for work, source, peers in (
        ("folders", folder / "crops", {"os.walk alone": lambda: list(os.walk(folder / "crops"))}),
        ("a CSV list", listing, {"csv.reader and a look at each file": read_and_look}),
    ):
        ours = partial(data.load_images, source)
        yield Case(f"`load_images`, {work} of {len(rows):,}", ours, peers, target=None)


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    labels, cameras = random.integers(PEOPLE, size=IMAGES), random.integers(CAMERAS, size=IMAGES)
    yield from _samplers(labels, cameras)
    with tempfile.TemporaryDirectory() as folder:
        yield _embeddings_file(Path(folder), labels, cameras)
        yield from _listings(Path(folder), labels[:30_000], cameras[:30_000])
