"""Fits the chooser by which a `Site` tells newcomers from people who return, and scores it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import click
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.experiments.common import print_table
from benchmarks.experiments.streams import Stream, random_stream
from benchmarks.labelled import LabelledSite
from benchmarks.suite_remembering import load_site, streamed
from reid_layers.matching.site import returning
from reid_layers.matching.site.adding import Adding
from reid_layers.matching.site.chooser import WEIGHTS_FILE, Chooser

# The loss on held-out people is level around these.
HIDDEN, DECAY, STEPS = 16, 5e-4, 300
# A stream counts by the root of its choices, and a tiny one as if it had this many more.
_PADDING = 300

MARKET = click.argument("market", nargs=-1, type=click.Path(exists=True))
SEEDS = click.option("--seeds", type=(int, int), required=True, help="The first, and the end.")


class Choices(NamedTuple):
    terms: np.ndarray  # (groups, OFFERS, T)
    is_open: np.ndarray  # (groups, OFFERS)
    truths: np.ndarray  # (groups, OFFERS): the share of the two's pairs that are one person
    weights: np.ndarray  # (groups,)


def choices_in(stream: Stream) -> tuple[list[str], list[Choices]]:
    """The terms' names, and every choice that a `Site` meets in the stream."""
    people = stream.rows.per_track(stream.rows.labels)
    take, weighed_offers = Adding._take, returning.weighed_offers
    stored: dict[int, int] = {}
    arriving: list[int] = []
    names: list[str] = []
    choices: list[Choices] = []

    def noting_people(adding: Adding, tracks: list[np.ndarray], is_whole: bool) -> None:
        query = "SELECT id, track FROM sightings WHERE id >= ?"
        stored.update(
            (x, people[int(own)]) for x, own in adding.memory.store.run(query, len(stored))
        )
        arriving[:] = (people[int(str(adding.arrivals.tracks[own[0]]))] for own in tracks)
        take(adding, tracks, is_whole)

    def noting_offers(evidence: Any, sets: Any, is_new: Any, searched: Any, norms: Any) -> Any:
        offered, is_open, terms = weighed_offers(evidence, sets, is_new, searched, norms)
        names[:], sizes = terms, np.bincount(sets)
        labels = np.array([stored[x] if x >= 0 else arriving[-1 - x] for x in searched.owners])
        truths = [
            (np.bincount(sets, (labels == labels[sets == group, None]).mean(0)) / sizes)[own]
            for group, own in enumerate(offered)
        ]
        missing = (0, 0), (0, returning.OFFERS - offered.shape[1])
        table = np.pad(returning.stacked(terms, names), (*missing, (0, 0)))
        weights = np.sqrt(sizes[: len(offered)])
        choices.append(Choices(table, np.pad(is_open, missing), np.pad(truths, missing), weights))
        return offered, is_open, terms

    with (
        mock.patch.object(Adding, "_take", noting_people),
        mock.patch.object(returning, "weighed_offers", noting_offers),
    ):
        streamed(stream.rows, stream.calls)
    return names, choices


def joined(choices: list[Choices]) -> Choices:
    return Choices(*map(np.concatenate, zip(*choices, strict=True)))


def loss_of(chooser: Chooser, choices: Choices) -> Tensor:
    terms, is_open, truths, weights = map(torch.from_numpy, choices)
    losses = binary_cross_entropy_with_logits(
        chooser.odds(terms, is_open), truths, reduction="none"
    )
    return (losses * is_open).sum(1) @ weights / weights.sum()


def fitted(names: list[str], choices: Choices) -> Chooser:
    terms = torch.from_numpy(choices.terms[choices.is_open])
    # Of distinct values, so that a term which is nearly always 0 keeps a range.
    ranges = torch.stack([x.unique().quantile(x.new_tensor([0.0005, 0.9995])) for x in terms.T])
    means, spreads = terms.mean(0), terms.std(0).clamp(min=1e-3)
    random = torch.Generator().manual_seed(0)
    weights, biases, outputs, rivalry = parameters = [
        (0.1 * torch.randn(shape, generator=random, dtype=torch.float64)).requires_grad_()
        for shape in ((len(names), 1 + HIDDEN), (1 + HIDDEN,), (HIDDEN,), ())
    ]

    def chooser() -> Chooser:
        """The weights that are fitted are for terms of mean 0 and spread 1."""
        own = weights / spreads[:, None]
        return Chooser(names, ranges, own, biases - means @ own, outputs, rivalry)

    def loss() -> Tensor:
        optimiser.zero_grad()
        size = weights[:, 1:].square().sum() + weights[:, 0].square().sum() / 3
        total = loss_of(chooser(), choices) + DECAY * (size + outputs.square().sum() / 10)
        total.backward()
        return total

    optimiser = torch.optim.LBFGS(parameters, max_iter=STEPS, line_search_fn="strong_wolfe")
    optimiser.step(loss)
    return chooser()


def save(chooser: Chooser) -> None:
    fields = {"terms": chooser.terms} | {
        name: getattr(chooser, name).detach().numpy().round(4).tolist()
        for name in Chooser._fields[1:]
    }
    text = json.dumps(fields).replace("], ", "],\n")
    WEIGHTS_FILE.write_text(text + "\n")


def _streams(market: tuple[str, ...], seeds: tuple[int, int]) -> Iterator[Stream]:
    sites = [load_site(Path(file)) for file in market]
    return (random_stream(seed, sites) for seed in range(*seeds))


def _is_of_strangers(rows: LabelledSite) -> bool:
    return rows.joined(rows.labels) == 0


@click.group()
def main() -> None:
    """MARKET is files from `market tracks`: the training people to gather, and others to score."""


@main.command()
@click.argument("out", type=click.Path(path_type=Path))
@MARKET
@SEEDS
def gather(out: Path, market: tuple[str, ...], seeds: tuple[int, int]) -> None:
    """Streams sites under today's chooser, and writes its choices into the folder OUT."""
    out.mkdir(parents=True, exist_ok=True)
    for seed, stream in enumerate(_streams(market, seeds), seeds[0]):
        names, choices = choices_in(stream)
        if choices:
            np.savez(out / f"{seed}.npz", *joined(choices), names=names)


@main.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
def fit(folder: Path) -> None:
    """Replaces the library's chooser with one that is fitted on the choices in FOLDER."""
    save(fitted(*load_choices(folder)))


def load_choices(folder: Path) -> tuple[list[str], Choices]:
    choices = []
    for file in sorted(folder.glob("*.npz")):
        arrays = dict(np.load(file))
        names, own = arrays.pop("names").tolist(), Choices(*arrays.values())
        choices.append(own._replace(weights=own.weights / (len(own.weights) + _PADDING) ** 0.5))
    return names, joined(choices)


@main.command()
@MARKET
@SEEDS
def score(market: tuple[str, ...], seeds: tuple[int, int]) -> None:
    """The mean F1, by the root of the sites' tracks. Give seeds that `gather` did not have."""
    scores = defaultdict(list)
    for kind, rows, calls in _streams(market, seeds):
        if not _is_of_strangers(rows):
            own = *streamed(rows, calls), rows.f1(rows.match().identities)
            scores[kind].append([(rows.track_codes.max() + 1) ** 0.5, *np.nan_to_num(own)])
    tables = {kind: np.array(own) for kind, own in sorted(scores.items())}
    lines = (
        [kind, len(x), *np.average(x[:, 1:], 0, x[:, 0]).round(1)] for kind, x in tables.items()
    )
    print_table("F1", ["Sites", "Count", "As first given", "Once merged", "match"], lines)


if __name__ == "__main__":
    main()
