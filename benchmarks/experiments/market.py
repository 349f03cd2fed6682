"""Market-1501: both protocols, training with no labels, and the three losses side by side."""

import dataclasses
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.experiments.common import percent, print_table
from reid_layers import evaluate, evaluate_network
from reid_layers.data import EmbeddingsFile, ImageSet, load_images
from reid_layers.matching import match, match_quality
from reid_layers.training import Settings, embed, train

FRAMES_A_SECOND, LONGEST_GAP_SECONDS = 25, 20
NEW_PEOPLE, TRAINED_PEOPLE = 150, 300
LOSSES: dict[str, dict[str, Any]] = {
    "classification": {"recipe": "classification"},
    "cadl": {"recipe": "cadl", "classify": False},
    "both": {"recipe": "cadl"},
}
NETWORK_HEADER = [
    f"{query}, {solver}"
    for query in ("Single", "Multiple")
    for solver in ("nearest", "discrete", "relaxed")
]


def places(images: ImageSet) -> np.ndarray:
    """The camera, the sequence and the frame in each image's name."""
    names = (re.findall(r"_c(\d)s(\d)_(\d+)_", Path(path).name)[0] for path in images.paths)
    return np.array(list(names), int).T


def with_tracks(market: str, part: str) -> ImageSet:
    """A part with times, and with tracks that are cut by its labels, so purer than a tracker's."""
    lengths = np.zeros((10, 10), int)
    for name in ("train", "gallery"):
        camera, sequence, frame = places(load_images(market, part=name))
        np.maximum.at(lengths, (camera, sequence), frame)
    images = load_images(market, part=part)
    camera, sequence, frame = places(images)
    times = ((lengths.cumsum(1) - lengths)[camera, sequence] + frame) / FRAMES_A_SECOND
    seats = np.asarray(images.labels) * 10 + camera
    order = np.lexsort((times, seats))
    breaks = (np.diff(seats[order]) != 0) | (np.diff(times[order]) > LONGEST_GAP_SECONDS)
    tracks = np.append(0, breaks.cumsum())[np.argsort(order)]
    # Neither the tracks' numbers nor the rows' order may give the people away.
    random = np.random.default_rng(0)
    tracks = random.permutation(tracks.max() + 1)[tracks]
    timed = dataclasses.replace(images, tracks=tracks, spans=np.column_stack([times, times]))
    return timed.subset(np.lexsort((tracks, times, camera)))


def embedded(market: str, run: Path, part: str) -> EmbeddingsFile:
    """Kept in the run's folder, so that a second report is quick."""
    file = run / f"{part}.npz"
    if not file.exists():
        embed(load_images(market, part=part), run).save(file)
    return EmbeddingsFile.load(file)


def matched(images: ImageSet, model: Path | None) -> str:
    """The F1 of `match`, over pairs of tracks from different cameras."""
    file = embed(images, model)
    found = match(file.embeddings, file.cameras, tracks=file.tracks, spans=file.spans)
    labels = np.asarray(file.labels)
    return percent(match_quality(found.identities, labels, file.cameras, tracks=file.tracks).f1)


def retrieval(query: EmbeddingsFile, gallery: EmbeddingsFile, **options: Any) -> list[str]:
    names = "embeddings", "labels", "cameras"
    found = evaluate(*(getattr(side, n) for n in names for side in (query, gallery)), **options)
    return [percent(x) for x in (found.rank(1), found.rank(5), found.mean_ap, found.mean_inp)]


def network_scores(market: str, run: Path) -> Iterator[str]:
    """The weighted accuracy, and in brackets the variance, under each of NETWORK_HEADER."""
    for part, pooled in (("query", False), ("multi-query", True)):
        file = embedded(market, run, part)
        threshold = file.track_threshold if pooled else file.threshold
        for solver in ("nearest", "discrete", "relaxed"):
            found = evaluate_network(
                file.embeddings,
                np.asarray(file.labels),
                file.cameras,
                solver=solver,
                multi_query=pooled,
                threshold=threshold if solver == "discrete" else None,
            )
            yield f"{percent(found.mean)} ({found.variance:.4f})"


@click.group()
def main() -> None:
    """Experiments on Market-1501."""


@main.command()
@click.argument("market", type=click.Path(exists=True))
@click.argument("run", type=click.Path(exists=True, path_type=Path))
def report(market: str, run: Path) -> None:
    """Scores the model in the folder RUN under both protocols."""
    query, gallery = (embedded(market, run, part) for part in ("query", "gallery"))

    def rows() -> Iterator[list[str]]:
        yield ["single query", *retrieval(query, gallery)]
        yield ["single query, re-ranked", *retrieval(query, gallery, rerank=True)]
        several = embedded(market, run, "multi-query")
        yield ["multiple query", *retrieval(several, gallery, multi_query=True)]

    print_table("Retrieval", ["", "Rank 1", "Rank 5", "mAP", "mINP"], rows())
    print_table("CADL's protocol", NETWORK_HEADER, [list(network_scores(market, run))])


@main.command()
@click.argument("market", type=click.Path(exists=True))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--model", type=click.Path(exists=True), help="As for `reid-layers embed`.")
def tracks(market: str, out: Path, model: str | None) -> None:
    """Writes the training people's embeddings, with tracks and times, to the file OUT."""
    embed(with_tracks(market, "train"), model).save(out)


@main.command()
@click.argument("market", type=click.Path(exists=True))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--epochs", default=Settings.epochs, show_default=True)
def unlabelled(market: str, out: Path, epochs: float) -> None:
    """Trains from ImageNet on tracks and times alone, into the folder OUT, for `report`."""
    images = dataclasses.replace(with_tracks(market, "train"), labels=None)
    train(images, out, epochs=epochs, say=click.echo)


@main.command()
@click.argument("market", type=click.Path(exists=True))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("sizes", nargs=-1, required=True, type=click.IntRange(2, 751 - NEW_PEOPLE))
@click.option("--recipe", default=Settings.recipe, show_default=True)
@click.option("--fewest", type=int, help="As for `reid-layers train`.")
def small(market: str, out: Path, sizes: tuple[int, ...], **settings: Any) -> None:
    """Trains with no labels on sites of so many training people, and matches other such people."""
    everyone = with_tracks(market, "train")
    labels = np.asarray(everyone.labels)
    people = np.random.default_rng(0).permutation(np.unique(labels))
    new = everyone.subset(np.isin(labels, people[-NEW_PEOPLE:]))

    def rows() -> Iterator[list[str]]:
        before = matched(new, None)
        for size in sizes:
            site, run = everyone.subset(np.isin(labels, people[:size])), out / str(size)
            train(dataclasses.replace(site, labels=None), run, say=click.echo, **settings)
            yield [str(size), matched(site, None), matched(site, run), before, matched(new, run)]

    print_table("F1", ["People", "Site, before", "after", "New people, before", "after"], rows())


@main.command()
@click.argument("market", type=click.Path(exists=True))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("runs", nargs=-1, required=True)
def sizes(market: str, out: Path, runs: tuple[str, ...]) -> None:
    """Trains on some training people, and scores the rest. Each of RUNS is HEIGHTxWIDTHxEPOCHS."""
    everyone = with_tracks(market, "train")
    people = np.random.default_rng(0).permutation(np.unique(np.asarray(everyone.labels)))
    is_trained = np.isin(np.asarray(everyone.labels), people[:TRAINED_PEOPLE])

    def rows() -> Iterator[list[str]]:
        for run in runs:
            *size, epochs = map(int, run.split("x"))
            begin = time.process_time()
            train(everyone.subset(is_trained), out / run, size=size, epochs=epochs, holdout=0)
            minutes = (time.process_time() - begin) / 60
            file = embed(everyone.subset(~is_trained), out / run)
            file.save(out / run / "others.npz")
            yield [run, *retrieval(file, file), f"{minutes:.0f}"]

    print_table("Other people", ["", "Rank 1", "Rank 5", "mAP", "mINP", "CPU minutes"], rows())


@main.command()
@click.argument("market", type=click.Path(exists=True))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--steps", default=500, show_default=True)
@click.option("--seed", default=0, show_default=True)
def losses(market: str, out: Path, steps: int, seed: int) -> None:
    """Trains from ImageNet with each loss, into folders below OUT, and scores each model."""

    def rows() -> Iterator[list[str]]:
        for name, recipe in LOSSES.items():
            settings: dict[str, Any] = {**recipe, "steps": steps, "seed": seed}
            settings |= {"erase": 0, "shrink": 0, "dropout": 0, "mirror": False}
            settings |= {"size": (128, 64)}
            train(market, out / name, holdout=0.05, precision="float32", **settings)
            yield [name, *network_scores(market, out / name)]

    print_table("CADL's protocol", ["Loss", *NETWORK_HEADER], rows())


if __name__ == "__main__":
    main()
