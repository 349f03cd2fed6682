"""This library's layers, with the blobs and tops that they have inside Caffe."""

from typing import Any

import torch
from torch import Tensor, nn

from reid_layers.caffe.modules.base import Module, Phased
from reid_layers.layers.statistics import TripletStatistics
from reid_layers.ops.cadl_loss import RelaxedOptions, cadl_loss
from reid_layers.ops.triplet_maha_loss import triplet_maha_loss
from reid_layers.ops.triplet_selection import triplet_selection


class TripletMahaLoss(Phased):
    """Gives the loss, the share of triplets beyond the margin, and the share ordered rightly.

    `matrix` is the author's unconstrained M. `tops` tells how many of the three to return.
    """

    steps: Tensor

    def __init__(
        self,
        dim: int,
        *,
        margin: float = 0.2,
        euclidean_steps: int = 0,
        tops: int = 3,
        phase: str | None = None,
    ) -> None:
        super().__init__(phase)
        self.margin, self.euclidean_steps, self.tops = margin, euclidean_steps, tops
        self.matrix = nn.Parameter(torch.zeros(dim, dim))
        self.matrix.data.diagonal().fill_(1)
        if euclidean_steps:
            self.register_buffer("steps", torch.zeros(1))

    def forward(
        self, anchor: Tensor, positive: Tensor, negative: Tensor
    ) -> Tensor | tuple[Tensor, ...]:
        triplets = anchor.flatten(1), positive.flatten(1), negative.flatten(1)
        early = self.steps[0].round() < self.euclidean_steps if self.euclidean_steps else None
        loss, counts = triplet_maha_loss(*triplets, self.matrix, self.margin, euclidean=early)
        if self.euclidean_steps and self.in_training:
            self.steps.add_(1)
        if self.tops == 1:
            return loss.reshape(1)
        statistics = TripletStatistics(*counts.unbind())
        results = loss, statistics.share_beyond_margin, statistics.share_ordered
        return tuple([result.reshape(1) for result in results[: self.tops]])


class TripletSelection(Phased):
    """Passes on the hardest triplets in training, and all of them otherwise."""

    def __init__(
        self, *, keep: float = 0.5, drop_misordered: bool = False, phase: str | None = None
    ) -> None:
        super().__init__(phase)
        self.keep, self.drop_misordered = keep, drop_misordered

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> tuple[Tensor, ...]:
        triplets = anchor.flatten(1), positive.flatten(1), negative.flatten(1)
        if not self.in_training:
            return triplets
        return triplet_selection(*triplets, self.keep, self.drop_misordered)


class CADLLoss(Module):
    """Gives the loss and, with `tops=2`, |H - H*|^2. `options` are those of the relaxed solver."""

    def __init__(
        self, *, margin: float = 0.1, solver: str = "discrete", tops: int = 1, **options: Any
    ) -> None:
        super().__init__()
        self.margin, self.solver, self.tops = margin, solver, tops
        self.options = RelaxedOptions(**options)

    def forward(
        self, embeddings: Tensor, labels: Tensor, cameras: Tensor
    ) -> Tensor | tuple[Tensor, Tensor]:
        batch = embeddings.flatten(1), labels.flatten().long(), cameras.flatten().long()
        loss, figures = cadl_loss(*batch, self.margin, self.solver, self.options)
        return loss.reshape(1) if self.tops == 1 else (loss.reshape(1), figures[1:])
