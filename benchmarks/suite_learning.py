"""Whether the losses learn: a metric on PRID2011, and a linear head on WARD.

REID_WARD names the folder of WARD's images, which an ImageNet ResNet-18 from timm then embeds, or
an embeddings file of them. The rates and the baselines' margins were chosen on splits from 100 up.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from benchmarks.harness import SHARED, Row
from reid_layers.data.embeddings_file import EmbeddingsFile
from reid_layers.data.images import read_image
from reid_layers.data.samplers import CameraSampler, TripletSampler
from reid_layers.evaluation import evaluate, evaluate_network, prid2011_split
from reid_layers.layers import BatchTripletLoss, CADLLoss, MahalanobisMetric, TripletMahaLoss

SPLITS = range(10)
Data = tuple[Tensor, Tensor, Tensor]  # embeddings, labels, cameras
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def load(path: Path) -> Data:
    file = EmbeddingsFile.load(path)
    labels, cameras = (
        torch.tensor(np.unique(np.asarray(ids), return_inverse=True)[1])
        for ids in (file.labels, file.cameras)
    )
    return normalize(torch.tensor(file.embeddings).float()), labels, cameras


def descend(module: nn.Module, rate: float, losses: Iterable[Tensor]) -> None:
    optimiser = torch.optim.Adam(module.parameters(), rate, fused=True)
    for loss in losses:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def mean_and_error(fractions: Any) -> tuple[float, float]:
    """In percent: the mean over splits, and its standard error."""
    values = 100 * np.asarray(fractions)
    return float(values.mean()), float(values.std(ddof=1) / len(values) ** 0.5)


def percent(fractions: Any) -> str:
    return "{:.1f} ± {:.1f}".format(*mean_and_error(fractions))


def lead(work: str, ours: Any, theirs: Any, least: float | None) -> Row:
    """Our gain, split by split. With no `least`, a tie will do."""
    gain, error = mean_and_error(np.subtract(ours, theirs))
    measured = f"{gain:+.1f} ± {error:.1f} points"
    if least is None:
        return Row(work, measured, "no loss beyond the error", gain >= -error)
    return Row(work, measured, f"above {least:g}", gain > least)


def prid_split(data: Data, seed: int, rate: float = 3e-4, steps: int = 100) -> list[float]:
    """Rank-1 under the Euclidean, the estimated and the learnt metric."""
    embeddings, labels, cameras = data
    train, query, gallery = prid2011_split(labels, cameras, seed=seed)
    probes = int(cameras[query[0]])
    sampler = TripletSampler(
        labels[train], cameras[train], anchor_camera=probes, batches=steps, seed=seed
    )
    batches = train[torch.tensor(list(sampler))].unflatten(1, (3, -1))
    loss = TripletMahaLoss(embeddings.shape[1])
    descend(loss, rate, (loss(*embeddings[rows]) for rows in batches))
    estimated = MahalanobisMetric.estimate(*embeddings[batches[:20].transpose(0, 1).flatten(1)])
    sides = [column[rows] for column in data for rows in (query, gallery)]
    metrics: list[Any] = ["euclidean", estimated, loss.metric]
    return [evaluate(*sides, metric=metric).rank(1) for metric in metrics]


def prid2011() -> Iterator[Row]:
    path = SHARED / "embeddings" / "prid2011.npz"
    if not path.exists():
        yield Row("PRID2011", "../shared/embeddings/prid2011.npz is absent")
        return
    data = load(path)
    euclidean, estimated, learnt = zip(*(prid_split(data, seed) for seed in SPLITS), strict=True)
    yield Row("PRID2011 rank-1, Euclidean", percent(euclidean))
    yield Row("PRID2011 rank-1, MahalanobisMetric.estimate", percent(estimated))
    yield Row("PRID2011 rank-1, TripletMahaLoss", percent(learnt))
    yield lead("TripletMahaLoss over Euclidean", learnt, euclidean, 3)


def embed_ward(folder: Path) -> Data:
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, std = (
        torch.tensor(timm.data.resolve_model_data_config(network)[k]) for k in ("mean", "std")
    )
    paths = sorted(folder.glob("*.png"))
    images = torch.tensor(np.stack([cv2.resize(read_image(path), (64, 128)) for path in paths]))
    with torch.no_grad():
        parts = [network(((x / 255 - mean) / std).permute(0, 3, 1, 2)) for x in images.split(32)]
    labels, cameras = torch.tensor([(int(x.name[:4]), int(x.name[4:8])) for x in paths]).T
    return normalize(torch.cat(parts)), labels, cameras


def contrastive(margin: float) -> Loss:
    """Pulls true pairs together, and pushes the others out to the margin; both weigh the same."""

    def loss(embeddings: Tensor, labels: Tensor, cameras: Tensor) -> Tensor:
        units = normalize(embeddings)
        squared = (2 - 2 * units @ units.T).clamp_min(1e-12)
        same, apart = labels[:, None] == labels, cameras[:, None] != cameras
        pushes = (margin - squared[apart & ~same].sqrt()).relu().square()
        return squared[apart & same].mean() + pushes.mean()

    return loss


def batch_hard(margin: float) -> Loss:
    loss = BatchTripletLoss(margin, squared=False)
    return lambda embeddings, labels, cameras: loss(normalize(embeddings), labels, cameras)


def ward_split(data: Data, seed: int, loss: Loss | None, rate: float, steps: int = 200) -> float:
    """Trains on half the people, and matches single images of the others, in ten draws."""
    embeddings, labels, cameras = data
    people = np.random.default_rng(seed).permutation(labels.unique().numpy())
    training = torch.isin(labels, torch.tensor(people[: len(people) // 2]))
    head = nn.Linear(embeddings.shape[1], embeddings.shape[1], bias=False)
    nn.init.eye_(head.weight)
    if loss is not None:
        x, y, c = (column[training] for column in data)
        batches = map(torch.tensor, CameraSampler(y, c, batches=steps, seed=seed))
        descend(head, rate, (loss(head(x[rows]), y[rows], c[rows]) for rows in batches))
    test = head(embeddings[~training]).detach(), labels[~training], cameras[~training]
    return float(np.mean([evaluate_network(*test, seed=draw).mean for draw in range(10)]))


def ward() -> Iterator[Row]:
    source = Path(os.environ.get("REID_WARD", ""))
    if not source.name or (source.is_dir() and not find_spec("timm")):
        yield Row("WARD", "needs REID_WARD: an embeddings file, or the images' folder and timm")
        return
    data = embed_ward(source) if source.is_dir() else load(source)
    contenders: dict[str, tuple[Loss | None, float]] = {
        "frozen embeddings": (None, 0),
        "contrastive loss": (contrastive(0.7), 2e-4),
        "batch-hard triplets": (batch_hard(0.2), 5e-4),
        "CADLLoss": (CADLLoss(), 3e-4),
        "CADLLoss, relaxed": (CADLLoss(solver="relaxed"), 3e-4),
        "CADLLoss, margin 0": (CADLLoss(0), 3e-4),
        "CADLLoss, relaxed, margin 0 (the paper)": (CADLLoss(0, solver="relaxed"), 3e-4),
    }
    results = {}
    for name, (loss, rate) in contenders.items():
        results[name] = [ward_split(data, seed, loss, rate) for seed in SPLITS]
        yield Row(f"WARD, consistent matching, {name}", percent(results[name]))
    for name, least in (
        ("frozen embeddings", 0),
        ("contrastive loss", 0),
        ("batch-hard triplets", None),
    ):
        yield lead(f"CADLLoss over {name}", results["CADLLoss"], results[name], least)


def run() -> Iterator[Row]:
    return itertools.chain(prid2011(), ward())
