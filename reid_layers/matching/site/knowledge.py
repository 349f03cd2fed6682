"""What a site has learnt. The file keeps a copy only to save time: it can be learnt again."""

import io
import zipfile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from reid_layers import __version__
from reid_layers.matching.learning.evidence import Scales
from reid_layers.matching.learning.grouping import Standing
from reid_layers.matching.learning.looks import Look
from reid_layers.matching.learning.position import Overlap
from reid_layers.matching.learning.rows import Axes
from reid_layers.matching.learning.travel import Travel
from reid_layers.matching.site.store import Store

_BLOCK = 1024


class Norms(NamedTuple):
    """What was usual when the site was last learnt."""

    bar: float
    trust: float  # the mean by which pieces' weights were divided
    likeness: float  # of one track's last row and the rest of it, or NaN
    kinship: float  # the cosine between a piece and the rest of its identity, or NaN
    spread: float  # of that
    newcomers: np.ndarray  # for each camera, the log odds that a track is its person's first
    has_regulars: bool  # whether a few people are in view much of the time
    findings: str


class Sample(NamedTuple):
    weights: np.ndarray
    cameras: np.ndarray


class Knowledge(NamedTuple):
    axes: Axes
    look: Look
    travel: Travel
    scales: Scales
    norms: Norms
    # Of the pieces that it was learnt from, beside which new ones are judged.
    standing: Standing
    sample: Sample
    overlaps: list[Overlap]

    def vectors(self, means: np.ndarray, cameras: np.ndarray, out: Tensor | None = None) -> Tensor:
        """Of whole embeddings, under the look."""
        look = self.look_among(int(cameras.max()) + 1)
        if len(means) <= _BLOCK:
            vectors = look.vectors(self.axes.narrowed(torch.from_numpy(means)), cameras)
            return vectors if out is None else out.copy_(vectors)
        # For a whole site, it pays to make the axes and the look one product.
        out = torch.empty(len(means), len(look.mapping)) if out is None else out
        mapping, biases = self.axes.basis @ look.mapping, look.biases @ look.mapping
        for begin in range(0, len(means), _BLOCK):
            own = slice(begin, begin + _BLOCK)
            centred = torch.from_numpy(means[own]) - self.axes.centre
            normalize(torch.addmm(biases[cameras[own]], centred, mapping, beta=-1), out=out[own])
        return out

    def shortfalls(self, sums: Tensor, others: Tensor) -> np.ndarray:
        """By how many spreads two groups' summed vectors are less alike than one person's are."""
        cosines = torch.cosine_similarity(sums, others, -1).numpy()
        return np.nan_to_num((self.norms.kinship - cosines) / self.norms.spread)

    def look_among(self, cameras: int) -> Look:
        """A camera that is new has the mean bias."""
        biases = self.look.biases
        new = biases.mean(0).expand(max(cameras - len(biases), 0), -1)
        return self.look._replace(biases=torch.cat([biases, new]))

    def norms_among(self, cameras: int) -> Norms:
        new = cameras - len(self.norms.newcomers)
        return self.norms._replace(newcomers=np.pad(self.norms.newcomers, (0, new), "mean"))

    def travel_among(self, cameras: int) -> Travel:
        new = cameras - len(self.travel.routes)
        return self.travel._replace(routes=np.pad(self.travel.routes, (0, new), constant_values=-1))


_PARTS: tuple[Any, ...] = Axes, Look, Travel, Scales, Norms, Standing, Sample


def save_knowledge(store: Store, knowledge: Knowledge, oldest: int) -> None:
    """`oldest` is the lowest id among the sightings that it was learnt from."""
    arrays: dict[str, Any] = {"overlaps": np.array(len(knowledge.overlaps))}
    parts: dict[Any, Any] = {kind.__name__: x for kind, x in zip(_PARTS, knowledge, strict=False)}
    for name, part in (parts | dict(enumerate(knowledge.overlaps))).items():
        arrays |= {f"{name}.{field}": np.asarray(x) for field, x in part._asdict().items()}
    np.savez(buffer := io.BytesIO(), **arrays)
    store.run("DELETE FROM learnt")
    store.run("INSERT INTO learnt VALUES (?, ?, ?)", __version__, oldest, buffer.getvalue())


def load_knowledge(store: Store) -> Knowledge | None:
    """None if the file has none that this release can use."""
    if (saved := store.value("SELECT arrays FROM learnt WHERE release = ?", __version__)) is None:
        return None

    def part(kind: Any, name: object) -> Any:
        values = [arrays[f"{name}.{field}"] for field in kind._fields]
        wrap = torch.from_numpy if kind in (Axes, Look) else np.asarray
        return kind(*(wrap(x) if x.ndim else x.item() for x in values))

    try:
        # NumPy would parse a damaged header before it reached the checksum.
        if zipfile.ZipFile(io.BytesIO(saved)).testzip():
            return None
        arrays = np.load(io.BytesIO(saved), allow_pickle=False)
        overlaps = [part(Overlap, number) for number in range(arrays["overlaps"])]
        parts: list[Any] = [part(kind, kind.__name__) for kind in _PARTS]
        return Knowledge._make([*parts, overlaps])
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile):
        return None
