"""Each training layer behind one interface, attached to a small model."""

import torch
from torch import nn

from reid_layers import layers

LOSSES = {
    "maha": lambda width, **more: layers.TripletMahaLoss(width, **more),
    "warm-up": lambda width, **more: layers.TripletMahaLoss(width, 0.2, 2, free=True, **more),
    "selection": lambda width, **more: layers.TripletMahaLoss(width),
    "hard": lambda width, **more: layers.BatchTripletLoss(
        metric=layers.MahalanobisMetric(width), **more
    ),
    "all": lambda width, **more: layers.BatchTripletLoss(
        mining="all", metric=layers.MahalanobisMetric(width, free=True), **more
    ),
    "cadl": lambda width, **more: layers.CADLLoss(**more),
    "relaxed": lambda width, **more: layers.CADLLoss(solver="relaxed", **more),
}
NAMES = list(LOSSES)


class Model(nn.Module):
    def __init__(self, name, width=5, head=True, gather=False):
        super().__init__()
        self.head = nn.Linear(width, width, bias=False) if head else nn.Identity()
        self.selection = layers.TripletSelection(gather=gather) if name == "selection" else None
        self.loss = LOSSES[name](width, gather=gather)

    def forward(self, inputs, labels, cameras):
        embeddings = self.head(inputs)
        if not isinstance(self.loss, layers.TripletMahaLoss):
            return self.loss(embeddings, labels, cameras)
        triplets = embeddings.unflatten(0, (-1, 3)).unbind(1)
        return self.loss(*(self.selection(*triplets) if self.selection else triplets))


def batch(people, width=5, device="cpu"):
    """Three rows for each person: a triplet, or one view from each of three cameras."""
    rows = torch.arange(3 * people, device=device)
    return torch.randn(3 * people, width, device=device), rows // 3, rows % 3


def loss_and_grads(model, inputs, labels, cameras):
    inputs = inputs.clone().requires_grad_()
    loss = model(inputs, labels, cameras)
    return loss, torch.autograd.grad(loss, [inputs, *model.parameters()])
