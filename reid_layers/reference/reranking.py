"""The neighbour search of k-reciprocal re-ranking."""

import torch
from torch import Tensor


def nearest_neighbours(distances: Tensor, first_row: int, count: int) -> tuple[Tensor, Tensor]:
    """Each row's nearest columns, itself first and ties by index, and its greatest distance.

    `distances` holds the rows from `first_row` of a square matrix, and is overwritten.
    """
    farthest = distances.amax(1)
    distances.diagonal(first_row).fill_(-torch.inf)
    # topk breaks ties at will, so it only finds the last distance that gets in.
    last = distances.topk(count, largest=False).values[:, -1:]
    closer, tied = distances < last, distances == last
    chosen = closer | (tied & (tied.cumsum(1) <= count - closer.sum(1, keepdim=True)))
    columns = chosen.nonzero()[:, 1].view(-1, count)
    return columns.gather(1, distances.gather(1, columns).argsort(dim=1, stable=True)), farthest
