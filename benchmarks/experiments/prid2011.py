"""The Euclidean, estimated and learnt metrics side by side, and what triplet selection saves."""

from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor

from benchmarks.experiments.common import backbone_features, percent, print_table, tune_head
from reid_layers import evaluate
from reid_layers.data import ImageSet, load_images
from reid_layers.data.public_sets import Parts, split_two_cameras
from reid_layers.training import Model, load_model
from reid_layers.training.trainer import Trainer

RANKS = (1, 5, 10, 20)
PAPER = {"classify": False, "triplets": 128}
FIXED_HEAD = {**PAPER, "head_rate": 0}
RECIPES: dict[str, dict[str, Any]] = {
    "before training": {"recipe": "euclidean", "steps": 0, **PAPER},
    "Euclidean": {"recipe": "euclidean", **PAPER},
    "estimated": {"recipe": "estimated", **PAPER},
    "learnt": {"recipe": "mahalanobis", **PAPER},
    "learnt, with selection": {"recipe": "mahalanobis", "keep": 0.5, **PAPER},
    "estimated, head fixed": {"recipe": "estimated", **FIXED_HEAD},
    "learnt, head fixed": {"recipe": "mahalanobis", **FIXED_HEAD},
    "batch-hard and classification": {},
}
OPTIMISERS: list[dict[str, Any]] = [{"optimizer": "adam"}, {"optimizer": "sgd"}]
KEEPS = (1.0, 0.5, 0.25)
LOSS_SHARES = (0.5, 0.1, 0.01)
MARGIN = 0.2


def all_triplets_loss(trainer: Trainer, features: Tensor, images: ImageSet) -> float:
    """The mean loss of every triplet with its anchor in the first camera, selected or not."""
    with torch.no_grad():
        embeddings, first = trainer.network(features), images.cameras == images.cameras.min()
        labels = np.asarray(images.labels)
        same = torch.from_numpy(labels[first][:, None] == labels[~first])
        metric: Any = trainer.objective.get_submodule("recipe.loss.metric")
        distances = metric.pairwise(embeddings[first], embeddings[~first])
        return (MARGIN + distances[same][:, None] - distances)[~same].relu().mean().item()


def loss_curve(model: Model, features: Tensor, train: ImageSet, **settings: Any) -> np.ndarray:
    curve: list[float] = []

    def watch(trainer: Trainer) -> None:
        curve.append(all_triplets_loss(trainer, features, train))

    tune_head(model, features, train, watch, recipe="mahalanobis", **PAPER, **settings)
    return np.array(curve)


def cmc(embeddings: Tensor, images: ImageSet, parts: Parts, metric: Any) -> list[float]:
    columns = embeddings, np.asarray(images.labels), images.cameras
    pairs = [column[parts[name]] for column in columns for name in ("query", "gallery")]
    ranking = evaluate(*pairs, metric=metric)
    return [ranking.rank(k) for k in RANKS]


def metric_rows(
    model: Model, features: Tensor, images: ImageSet, splits: int, steps: int
) -> Iterator[list[str]]:
    for name, recipe in RECIPES.items():
        curves = []
        for split in range(splits):
            parts = split_two_cameras(images, split)
            settings = {"steps": steps, "seed": split, **recipe}
            if recipe.get("recipe") in ("estimated", "mahalanobis"):
                settings["euclidean_steps"] = steps // 4
            rows = parts["train"]
            network, metric = tune_head(model, features[rows], images.subset(rows), **settings)
            curves.append(cmc(network(features), images, parts, metric))
        yield [name, *map(percent, np.transpose(curves))]


def selection_rows(
    model: Model, features: Tensor, images: ImageSet, splits: int, **settings: Any
) -> Iterator[list[str]]:
    """The steps that each share of kept triplets needs to reach each of LOSS_SHARES."""
    trains = [split_two_cameras(images, split)["train"] for split in range(splits)]
    losses = {
        keep: np.array(
            [
                loss_curve(
                    model, features[rows], images.subset(rows), seed=split, keep=keep, **settings
                )
                for split, rows in enumerate(trains)
            ]
        )
        for keep in KEEPS
    }
    for keep, curves in losses.items():
        cells = []
        for share in LOSS_SHARES:
            below = curves <= share * losses[1.0][:, :1]
            taken = below.argmax(1) + 1
            never = (~below.any(1)).sum()
            spread = f"{taken.mean():.1f} ± {taken.std(ddof=1):.1f}"
            cells.append(f"not reached in {never} splits" if never else spread)
        yield [settings["optimizer"], f"{keep:g}", *cells]


@click.command()
@click.argument("data", type=click.Path(exists=True))
@click.argument("model_path", metavar="MODEL", type=click.Path(exists=True))
@click.option("--splits", default=10, show_default=True)
@click.option("--steps", default=200, show_default=True)
def main(data: str, model_path: str, splits: int, steps: int) -> None:
    """Fine-tunes MODEL's head on the training people of DATA: PRID2011, or VIPeR."""
    images, model = load_images(data), load_model(model_path)
    features = backbone_features(model, images)
    problem = model, features, images, splits
    print_table("CMC", ["Metric", *(f"Rank {k}" for k in RANKS)], metric_rows(*problem, steps))
    print_table(
        "Steps to a share of the first step's loss",
        ["Optimiser", "Kept", *(f"{share:.0%}" for share in LOSS_SHARES)],
        (row for each in OPTIMISERS for row in selection_rows(*problem, steps=steps, **each)),
    )


if __name__ == "__main__":
    main()
