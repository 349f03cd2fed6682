"""The triplet loss over a labelled batch."""

from torch import Tensor

from reid_layers.ops import arguments
from reid_layers.reference import batch_triplet_loss as reference

MININGS = ("hard", "semihard", "all")
REDUCTIONS = ("mean", "mean_active")


def check_options(margin: float, mining: str, reduction: str) -> None:
    arguments.check_margin(margin)
    arguments.check_choice("mining", mining, MININGS)
    arguments.check_choice("reduction", reduction, REDUCTIONS)


def batch_triplet_loss(
    embeddings: Tensor,
    labels: Tensor,
    cameras: Tensor | None,
    matrix: Tensor | None,
    margin: float,
    mining: str,
    squared: bool,
    reduction: str,
) -> tuple[Tensor, Tensor]:
    embeddings = arguments.cast(embeddings, arguments.working_dtype(embeddings))
    with arguments.without_autocast(embeddings):
        return reference.batch_triplet_loss(
            embeddings, labels, cameras, matrix, margin, mining, squared, reduction != "mean"
        )
