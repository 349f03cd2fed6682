"""Synthetic camera networks, as embeddings and as images."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from reid_layers.data import ImageSet
from reid_layers.data.synthetic import draw_network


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


def random_retrieval(
    queries: int, gallery: int, width: int, noise: float, people: int = 0
) -> list[Any]:
    """The arguments of `evaluate`, for six cameras. By default a person has 15 gallery images."""
    random = torch.Generator().manual_seed(0)
    looks = torch.randn(people or gallery // 15, width, generator=random)
    labels, cameras = (
        [torch.randint(count, (size,), generator=random).numpy() for size in (queries, gallery)]
        for count in (len(looks), 6)
    )
    points = [looks[x] + noise * torch.randn(len(x), width, generator=random) for x in labels]
    return [*points, *labels, *cameras]


def jpeg_files(folder: Path) -> ImageSet:
    """384 crops of Market-1501's size and quality."""
    images, labels, cameras = draw_network(64, 3, images=2)
    paths = np.array([folder / f"{row}.jpg" for row in range(len(images))])
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 75])[1])
    return ImageSet(paths, cameras - 1, labels - 1)
