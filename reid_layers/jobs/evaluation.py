"""The work of `reid-layers evaluate`: reads files, scores them and writes the outputs."""

import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reid_layers.core.arrays import as_matrix
from reid_layers.core.checks import check_choice
from reid_layers.core.devices import choose_device
from reid_layers.core.files import PathLike, check_outputs, written_whole
from reid_layers.core.ids import is_unknown
from reid_layers.core.words import counted
from reid_layers.data.embeddings_file import TRAINED_IMAGE, TRAINED_NAME, EmbeddingsFile
from reid_layers.evaluation import (
    Ranking,
    Reranking,
    evaluate,
    evaluate_network,
    evaluate_tracks,
    prid2011_split,
)
from reid_layers.evaluation.camera_pairs import is_complete
from reid_layers.evaluation.mot_files import find_mot_files
from reid_layers.evaluation.tables import (
    HEADINGS,
    Report,
    describe_network,
    describe_rankings,
    describe_tracking,
)
from reid_layers.pictures.rankings import plot_format, save_cmc_plot, save_ranked_sheet
from reid_layers.pictures.sheet import image_paths, image_reader, sheet_format

FORMAT_VERSION = 1
PROTOCOLS = ("retrieval", "cadl", "prid2011", "tracks")
SHEET_RESULTS = 10


@dataclasses.dataclass(kw_only=True)
class Options:
    """The command's options, as docs/evaluation.md describes them. `report` is --json."""

    protocol: str
    metric: str | None = None
    multi_query: bool = False
    rerank: bool = False
    rerank_with: tuple[int, int, float] | None = None
    average_precision: str = "torchreid"
    solver: str = "discrete"
    threshold: float | None = None
    mu: float | None = None
    seed: int = 0
    splits: Sequence[int] | None = None
    device: str | torch.device = "cpu"
    report: PathLike | None = None
    plot: PathLike | None = None
    sheet: PathLike | None = None
    images: PathLike = "."

    def reranking(self) -> Reranking | None:
        return Reranking(*self.rerank_with or ()) if self.rerank or self.rerank_with else None

    def check_outputs(self, reads: Iterable[PathLike]) -> None:
        check_outputs({"--json": self.report, "--plot": self.plot, "--sheet": self.sheet}, reads)


def protocol_for(path: PathLike) -> str:
    """The protocol that a first file or folder asks for."""
    return "tracks" if os.path.isdir(path) or Path(path).suffix.lower() == ".txt" else "retrieval"


def evaluate_files(
    query: PathLike,
    gallery: PathLike | None = None,
    *,
    protocol: str | None = None,
    say: Callable[[str], object] | None = None,
    **options: Any,
) -> Report:
    """Scores an embeddings file against another or itself, or MOT files against their truth.

    Args:
        query: an embeddings file; or a MOT file, or a folder of them.
        gallery: the embeddings file to search, which is by default `query`; or the tracks' truth.
        protocol: "retrieval", "cadl", "prid2011" or "tracks". By default it is "tracks" for a
            folder or a .txt file, and otherwise "retrieval".
        say: gets the text that the command prints.
        options: the command's other options, with `_` for `-`. `report` is --json, and `splits`, a
            list, is --split.

    Returns:
        The settings and the scores, as --json writes them.

    Raises:
        ValueError: A file cannot be scored, the two come from different models, or an output
            would replace an input.
        OSError: A file cannot be read or written.
    """
    chosen = Options(protocol=protocol or protocol_for(query), **options)
    paths, tell = [query] if gallery is None else [query, gallery], say or str
    _check(chosen, paths)
    score = _score_tracks if chosen.protocol == "tracks" else _score_embeddings
    scores, text = score(paths, chosen, tell)
    header = {"format_version": FORMAT_VERSION, "protocol": chosen.protocol}
    report = header | {"files": [os.fspath(path) for path in paths]} | scores
    if chosen.report:
        with written_whole(chosen.report) as scratch:
            scratch.write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
    tell(text)
    return report


def _check(options: Options, paths: list[PathLike]) -> None:
    """All that can be checked before a file is read."""
    protocol = options.protocol
    check_choice("protocol", protocol, PROTOCOLS)
    if Path(paths[0]).suffix.lower() == ".csv" and protocol != "tracks":
        raise ValueError(
            f"{paths[0]} cannot be scored. Give the MOT files of `match --tracks-out` and their "
            "truth, or embeddings files"
        )
    if protocol == "tracks" and len(paths) < 2:
        raise ValueError(
            f"{paths[0]} is taken for MOT files, whose truth must follow it; to score images, give "
            "the embeddings file that `reid-layers embed` makes of them"
        )
    if protocol in ("cadl", "prid2011") and len(paths) > 1:
        raise ValueError(f"--protocol {protocol} scores one file, but got two")
    if protocol in ("cadl", "tracks") and (options.plot or options.sheet):
        raise ValueError(f"--protocol {protocol} draws no pictures")
    if (protocol == "prid2011") != bool(options.splits):
        raise ValueError(
            "--protocol prid2011 needs --split, as no other does: the one that the model was "
            "trained on, or 0-9 if it saw none of these people"
        )
    options.check_outputs(paths)
    if options.report and Path(options.report).suffix.lower() == ".npz":
        raise ValueError(
            f"--json needs a name for the report, but got the embeddings file {options.report}"
        )
    if options.plot:
        plot_format(options.plot)
    if options.sheet:
        sheet_format(options.sheet)
    options.reranking()
    choose_device(options.device)


def _score_tracks(
    paths: list[PathLike], options: Options, tell: Callable[[str], object]
) -> tuple[Report, str]:
    for path, role in zip(paths, ("the result", "the truth"), strict=True):
        files = find_mot_files(path)
        options.check_outputs(files.values())
        tell(f"Read {path} as {role}: {len(files):,} MOT file{'s' * (len(files) > 1)}")
    scores = evaluate_tracks(*paths)
    return scores.as_dict(), describe_tracking(scores)


def _score_embeddings(
    paths: list[PathLike], options: Options, tell: Callable[[str], object]
) -> tuple[Report, str]:
    files = [_load(path, options) for path in paths]
    roles = ["the queries", "the gallery"] if len(files) > 1 else ["queries and gallery alike"]
    roles = ["one network of cameras"] if options.protocol == "cadl" else roles
    for path, file, role in zip(paths, files, roles, strict=True):
        tell(f"Read {path} as {role}: {_describe(file)}")
    options.check_outputs(itertools.chain(*(image_paths(file, options.images) for file in files)))
    query, gallery = files[0], files[-1]
    query.check_same_model(gallery, names=(paths[0], paths[-1]))
    if not np.array_equal(query.metric, gallery.metric):
        raise ValueError(
            f"{paths[0]} and {paths[-1]} hold different metrics, so they may come from "
            "different models; if that is meant, choose one with --metric"
        )
    if query.has_cameras != gallery.has_cameras:
        raise ValueError(
            f"only one of {paths[0]} and {paths[-1]} has cameras; give both or neither"
        )
    if options.protocol == "cadl":
        scores, text = _match(query, paths[0], options)
    else:
        scores, text = _rank(query, gallery, options)
    if counts := _trained_on(files, options):
        scores, text = scores | {"trained_on": counts}, text + _describe_trained_on(**counts)
    return {"metric": _metric_name(query), "multi_query": options.multi_query} | scores, text


def _load(path: PathLike, options: Options) -> EmbeddingsFile:
    file = EmbeddingsFile.load(path)
    if file.labels is None or is_unknown(file.labels).all():
        raise ValueError(f"{path} has no labels, so there is nothing to score it against")
    if options.protocol != "retrieval" and not file.has_cameras:
        raise ValueError(f"--protocol {options.protocol} needs cameras, and {path} has none")
    if options.sheet and file.paths is None:
        raise ValueError(f"--sheet needs the images' paths, and {path} has none")
    return file.under(options.metric)


def _describe(file: EmbeddingsFile) -> str:
    labels = np.asarray(file.labels)
    unknown = is_unknown(labels)
    facts = [
        "{:,} embeddings of width {:,}".format(*file.embeddings.shape),
        counted(len(np.unique(labels[~unknown])), "people"),
        unknown.any() and f"{unknown.sum():,} without a label",
        counted(len(np.unique(file.cameras)), "cameras") if file.has_cameras else "no cameras",
        f"model {file.model or 'not recorded'}",
    ]
    return ", ".join(fact for fact in facts if isinstance(fact, str))


def _trained_on(files: list[EmbeddingsFile], options: Options) -> dict[str, int]:
    """How many test people the model was trained on, where the files record that."""
    marked = [(np.asarray(x.labels), x.trained) for x in files if x.trained is not None]
    if not marked:
        return {}
    labels = np.asarray(files[0].labels)
    if options.splits:
        splits = (prid2011_split(labels, files[0].cameras, seed=seed) for seed in options.splits)
        labels = labels[np.concatenate([split.query for split in splits])]
    people = set(labels[~is_unknown(labels)].tolist())
    by_image, by_name = (
        people.intersection(x for names, trained in marked for x in names[trained == mark].tolist())
        for mark in (TRAINED_IMAGE, TRAINED_NAME)
    )
    return {"people": len(people), "by_image": len(by_image), "by_name": len(by_name - by_image)}


def _describe_trained_on(people: int, by_image: int, by_name: int) -> str:
    text = ""
    if by_image:
        text += f"\nThe model was trained on {by_image:,} of the {people:,} test people, "
        text += "so these scores are too high."
    if by_name:
        text += f"\nOf the {people:,} test people, {by_name:,} share a label but no image with "
        text += "the training set. If a label is the same person in both, the scores are too high."
    return text


def _metric_name(file: EmbeddingsFile) -> str:
    return file.metric if isinstance(file.metric, str) else "mahalanobis"


def _columns(file: EmbeddingsFile, options: Options) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
    embeddings = as_matrix("embeddings", file.embeddings).to(choose_device(options.device))
    return embeddings, np.asarray(file.labels), file.cameras


def _match(file: EmbeddingsFile, path: PathLike, options: Options) -> tuple[Report, str]:
    embeddings, labels, cameras = _columns(file, options)
    threshold = options.threshold
    if options.solver == "discrete" and threshold is None and not is_complete(labels, cameras):
        threshold = file.track_threshold if options.multi_query else file.threshold
        if threshold is None:
            raise ValueError(
                f"not everyone is in every camera, and {path} holds no threshold for "
                f"{'pooled' if options.multi_query else 'single'} images under this metric: give "
                "--threshold, or choose --solver relaxed or nearest"
            )
    settings: Report = {"solver": options.solver, "threshold": threshold, "seed": options.seed}
    settings |= {} if options.mu is None else {"mu": options.mu}
    found = evaluate_network(
        embeddings,
        labels,
        cameras,
        metric=file.resolved_metric(),
        multi_query=options.multi_query,
        **settings,
    )
    return settings | found.as_dict(), describe_network(found)


def _rank(query: EmbeddingsFile, gallery: EmbeddingsFile, options: Options) -> tuple[Report, str]:
    rerank = options.reranking()
    readers = [image_reader(file, options.images) for file in (query, gallery) if options.sheet]
    sides = _columns(query, options), _columns(gallery, options)
    metric = query.resolved_metric()

    def score(*rows: Any) -> Ranking:
        (x, x_labels, x_cameras), (y, y_labels, y_cameras) = (
            [column[taken] for column in side] for side, taken in zip(sides, rows, strict=True)
        )
        return evaluate(
            x,
            y,
            x_labels,
            y_labels,
            x_cameras,
            y_cameras,
            metric=metric,
            rerank=rerank or False,
            multi_query=options.multi_query,
            average_precision=options.average_precision,
            top=SHEET_RESULTS if options.sheet else 0,
        )

    def score_split(seed: int) -> Ranking:
        _, probes, others = prid2011_split(*sides[0][1:], seed=seed)
        found = score(probes.numpy(), others.numpy())
        retrieved = others[found.retrieved].where(found.retrieved >= 0, -1)
        return dataclasses.replace(found, query_rows=probes[found.query_rows], retrieved=retrieved)

    if options.splits is None:
        rankings = [score(slice(None), slice(None))]
        report = rankings[0].as_dict()
    else:
        rankings = [score_split(seed) for seed in options.splits]
        report = _over_splits(rankings, options.splits)
    if options.sheet:
        save_ranked_sheet(options.sheet, rankings[0], *readers)
    if options.plot:
        save_cmc_plot(options.plot, {_metric_name(query) + ", re-ranked" * bool(rerank): rankings})
    settings = {
        "rerank": rerank and dataclasses.asdict(rerank),
        "average_precision": options.average_precision,
    }
    return settings | report, describe_rankings(report, rankings[0], _metric_name(query))


def _over_splits(rankings: list[Ranking], seeds: Sequence[int]) -> Report:
    splits = [{"split": seed, **x.as_dict()} for seed, x in zip(seeds, rankings, strict=True)]
    scores = {key: [split[key] for split in splits] for key in HEADINGS}
    report: Report = {key: float(np.mean(values)) for key, values in scores.items()}
    if len(splits) > 1:
        report["standard_deviation"] = {k: float(np.std(v, ddof=1)) for k, v in scores.items()}
    return report | {"splits": splits}
