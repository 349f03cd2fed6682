"""Run by torchrun."""

import os
import sys
from pathlib import Path

import pytest

from reid_layers.data import ImageSet
from reid_layers.models import embed
from reid_layers.models.sharing import is_first, shared_map
from tests.threads import fail_if_gloo_outlives_us
from tests.training.people import drawn

fail_if_gloo_outlives_us()
folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
assert is_first() == (rank == 0)
rows, read = [], ImageSet.read
ImageSet.read = lambda images, row: rows.append(row) or read(images, row)
embed(drawn(), folder / "model.pt", device="cpu", shared=True).save(folder / f"{rank}.npz")
assert abs(len(rows) - len(drawn()) / 2) <= 32

assert shared_map(lambda job: (job, rank), "abc", [1, 1, 5]) == [("a", 1), ("b", 1), ("c", 0)]
assert shared_map(int, ["7"]) == [7]
with pytest.raises(ValueError, match="invalid literal"):
    shared_map(int, ["1", "x"])
with pytest.raises(ValueError, match="different inputs"):
    shared_map(int, ["1"] * (1 + rank))
