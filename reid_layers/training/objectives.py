"""Each recipe's batches and loss."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reid_layers import layers
from reid_layers.data.samplers import CameraSampler, PersonSampler, TripletSampler
from reid_layers.training.settings import CAMERA_RECIPES, TRIPLET_RECIPES, Settings

Figures = dict[str, Tensor]
_REMEMBERED_TRIPLETS = 2048


def make_sampler(
    settings: Settings, labels: np.ndarray, cameras: np.ndarray, **options: Any
) -> tuple[PersonSampler | CameraSampler | TripletSampler, int]:
    """The recipe's sampler, and the images in a full batch. Defaults shrink to fit small data."""
    options["seed"] = settings.seed
    camera_count = len(np.unique(cameras))
    if settings.recipe in TRIPLET_RECIPES:
        # The paper's anchors all come from the probe camera, where there is one.
        anchor_camera = cameras.min().item() if camera_count == 2 else None
        triplets = TripletSampler(
            labels, cameras, settings.triplets, anchor_camera=anchor_camera, **options
        )
        return triplets, 3 * settings.triplets
    if settings.recipe in CAMERA_RECIPES:
        linked = len(people_in_several_cameras(labels, cameras))
        if linked < 2:
            raise ValueError(
                f"the recipe {settings.recipe} needs two or more people whom several cameras saw"
            )
        views = min(settings.cameras, camera_count)
        people, images = settings.people or min(30, linked), settings.shots or 1
        return CameraSampler(labels, cameras, views, people, images, **options), (
            views * people * images
        )
    people, images = settings.people or min(32, len(np.unique(labels))), settings.shots or 2
    return PersonSampler(labels, people, images, **options), people * images


def people_in_several_cameras(labels: np.ndarray, cameras: np.ndarray) -> np.ndarray:
    """Takes integer codes."""
    seen = np.unique(np.column_stack([labels, cameras]), axis=0)
    people, counts = np.unique(seen[:, 0], return_counts=True)
    return people[counts > 1]


class RecipeLoss(nn.Module):
    """Takes a batch's embeddings, labels and cameras to its "loss" and other figures."""

    def metric(self) -> str | Tensor:
        """What the embeddings should be compared by: a name, or a Mahalanobis matrix."""
        return "cosine"


class BatchHard(RecipeLoss):
    def __init__(self, margin: float = 0.3) -> None:
        super().__init__()
        self.loss = layers.BatchTripletLoss(margin, "hard", squared=False)

    def forward(self, embeddings: Tensor, labels: Tensor, cameras: Tensor) -> Figures:
        loss = self.loss(embeddings, labels.to(embeddings.device, non_blocking=True))
        return {"loss": loss, "ordered": self.loss.statistics.share_ordered}


class Consistent(RecipeLoss):
    def __init__(self, settings: Settings, margin: float = 0.1) -> None:
        super().__init__()
        self.loss = layers.CADLLoss(margin, solver=settings.solver, mu=settings.mu)

    def forward(self, embeddings: Tensor, labels: Tensor, cameras: Tensor) -> Figures:
        loss = self.loss(embeddings, labels, cameras)
        return {"loss": loss, "mismatch": self.loss.statistics.errors}


class Contrastive(RecipeLoss):
    """Caffe's contrastive loss on every pair across cameras, weighted as two negatives to one."""

    def __init__(self, margin: float = 1.0) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, embeddings: Tensor, labels: Tensor, cameras: Tensor) -> Figures:
        across, same = cameras[:, None] != cameras, labels[:, None] == labels
        pairs = torch.stack([across & same, across & ~same]).float()
        pairs /= pairs.sum((1, 2), keepdim=True).clamp_min(1)
        positive, negative = pairs.to(embeddings.device, non_blocking=True)
        squared = (2 - 2 * embeddings @ embeddings.T).clamp_min(1e-8)
        shortfall = (self.margin - squared.sqrt()).relu()
        return {"loss": (positive * squared + 2 * negative * shortfall.square()).sum() / 6}


class Triplets(RecipeLoss):
    """The Euclidean triplet loss on anchors, positives and negatives, after selection."""

    def __init__(self, settings: Settings, dim: int, margin: float = 0.2) -> None:
        super().__init__()
        self.selection = layers.TripletSelection(settings.keep) if settings.keep < 1 else None
        self.loss = layers.TripletMahaLoss(dim, margin, settings.euclidean_steps)
        self.loss.metric.requires_grad_(settings.recipe == "mahalanobis")
        self.has_metric = settings.recipe != "euclidean"

    def forward(self, embeddings: Tensor, labels: Tensor, cameras: Tensor) -> Figures:
        triplets = embeddings.chunk(3)
        loss = self.loss(*(self.selection(*triplets) if self.selection else triplets))
        return {"loss": loss, "ordered": self.loss.statistics.share_ordered}

    def metric(self) -> str | Tensor:
        return self.loss.metric.matrix.detach().cpu() if self.has_metric else "euclidean"


class EstimatedTriplets(Triplets):
    """Estimates the metric again every few steps, from the latest triplets."""

    memory: Tensor

    def __init__(self, settings: Settings, dim: int, margin: float = 0.2) -> None:
        super().__init__(settings, dim, margin)
        self.every = settings.estimate_every
        self.register_buffer("memory", torch.zeros(3, _REMEMBERED_TRIPLETS, dim))

    def forward(self, embeddings: Tensor, labels: Tensor, cameras: Tensor) -> Figures:
        steps, latest = int(self.loss.steps), torch.stack(embeddings.detach().chunk(3))
        # Estimating before this batch is remembered gives every process the same metric.
        if steps and steps % self.every == 0:
            self.loss.metric.estimate(*self.memory[:, : steps * latest.shape[1]])
        self.memory.copy_(torch.cat([latest, self.memory], 1)[:, :_REMEMBERED_TRIPLETS])
        return super().forward(embeddings, labels, cameras)


class Objective(nn.Module):
    """The recipe's loss, plus cross-entropy on the cosines to one vector for each person."""

    def __init__(self, settings: Settings, dim: int, people: int) -> None:
        super().__init__()
        self.recipe = _recipe_loss(settings, dim)
        self.classifier = nn.Parameter(torch.randn(people, dim)) if settings.classify else None

    def forward(self, embeddings: Tensor, labels: Tensor, cameras: Tensor) -> Figures:
        """`labels` and `cameras` are on the CPU, where grouping them does not wait for a GPU."""
        figures = self.recipe(embeddings, labels, cameras) if self.recipe else {}
        if self.classifier is None:
            return figures
        labels = labels.to(embeddings.device, non_blocking=True)
        # A larger scale, or label smoothing, is content before a person's images lie together.
        scale = max(4.0, 2 * math.log(len(self.classifier)))
        logits = scale * embeddings @ functional.normalize(self.classifier).T
        entropy = functional.cross_entropy(logits, labels)
        return figures | {
            "loss": figures.get("loss", 0) + entropy,
            "classification": entropy,
            "accuracy": (logits.argmax(1) == labels).float().mean(),
        }

    def metric(self) -> str | Tensor:
        return self.recipe.metric() if self.recipe else "cosine"


def _recipe_loss(settings: Settings, dim: int) -> RecipeLoss | None:
    margin = {} if settings.margin is None else {"margin": settings.margin}
    match settings.recipe:
        case "batch-hard":
            return BatchHard(**margin)
        case "cadl":
            return Consistent(settings, **margin)
        case "contrastive":
            return Contrastive(**margin)
        case "mahalanobis" | "euclidean":
            return Triplets(settings, dim, **margin)
        case "estimated":
            return EstimatedTriplets(settings, dim, **margin)
    return None
