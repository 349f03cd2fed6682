"""The random draws behind the samplers."""

import numpy as np


class Buckets:
    """The positions that hold each distinct key, in the order of the keys."""

    def __init__(self, keys: np.ndarray) -> None:
        self.members = np.argsort(keys, kind="stable")
        self.keys, self.sizes = np.unique(keys, return_counts=True)
        self.starts = self.sizes.cumsum() - self.sizes

    def draw(self, groups: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """`count` members of each group, repeating them only once all are used."""
        sizes = self.sizes[groups]
        orders = np.concatenate([random.permutation(size) for size in sizes.tolist()])
        turns = (sizes.cumsum() - sizes)[:, None] + np.arange(count) % sizes[:, None]
        return self.members[(self.starts[groups, None] + orders[turns]).ravel()]

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Every ordered pair of different members of one group."""
        group = np.repeat(np.arange(len(self.keys)), self.sizes**2)
        within = np.arange(len(group)) - ((self.sizes**2).cumsum() - self.sizes**2)[group]
        first, second = self.members[self.starts[group] + np.divmod(within, self.sizes[group])]
        return first[first != second], second[first != second]


def shuffled(numbers: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Applies a random permutation of range(count), without building it.

    A Feistel network permutes the next power of four, and is applied until it lands in range.
    """
    bits = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    keys = random.integers(1 << 64, size=6, dtype=np.uint64)
    values = numbers.astype(np.uint64)
    outside = np.ones(len(values), bool)
    while outside.any():
        left, right = np.divmod(values[outside], np.uint64(1) << bits)
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ mixed >> (np.uint64(64) - bits)
        values[outside] = left << bits | right
        outside = values >= np.uint64(count)
    return values.astype(np.int64)
