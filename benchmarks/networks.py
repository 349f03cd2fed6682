"""Synthetic camera networks, as embeddings."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize


class Network(NamedTuple):
    embeddings: Tensor
    labels: Tensor
    cameras: Tensor


def random_network(
    cameras: int, people: int, width: int, noise: float, visibility: float = 1.0, seed: int = 0
) -> Network:
    """Each person is a random direction, which each camera sees through noise."""
    random = torch.Generator().manual_seed(seed)
    seen_by, labels = (torch.rand(cameras, people, generator=random) < visibility).nonzero().T
    looks = torch.randn(people, width, generator=random)[labels]
    looks += noise * torch.randn(len(labels), width, generator=random)
    return Network(normalize(looks), labels, seen_by)


def similarities(cameras: int, people: int, batch: int) -> Tensor:
    """(batch, m, m, n, n), in which person i of every camera is the same. More people get a wider
    embedding, so that the nearest neighbour stays right about three times in four."""
    width = round(32 * (people / 30) ** 0.3)
    networks = [random_network(cameras, people, width, 1.1, seed=seed) for seed in range(batch)]
    seen = torch.stack([network.embeddings for network in networks])
    seen = seen.view(batch, cameras, people, width)
    return (seen[:, :, None] @ seen[:, None].mT + 1) / 2
