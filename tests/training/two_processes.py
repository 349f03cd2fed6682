"""Run by torchrun. Each process has its own folders, as on machines that share no disk."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from reid_layers.core import processes
from reid_layers.core.files import RUN_LOCK, locked
from reid_layers.training import train
from reid_layers.training.trainer import Trainer
from tests.threads import fail_if_gloo_outlives_us
from tests.training.people import TINY, drawn, unlabelled
from tests.training.test_resuming import interrupted_in

fail_if_gloo_outlives_us()
folder, rank, update = Path(sys.argv[1]), os.environ["RANK"], Trainer._update


def checked_update(self, inputs, *rest):
    figures = update(self, inputs, *rest)
    weights = torch.cat([weight.detach().flatten() for weight in self.weights.values()])
    mine, both = torch.cat([inputs.sum()[None], weights]), torch.empty(2, len(weights) + 1)
    dist.all_gather(list(both), mine)
    assert both[0, 0] != both[1, 0], "the processes have the same batch"
    assert torch.equal(both[0, 1:], both[1, 1:]), "the processes have different weights"
    return figures


Trainer._update = checked_update
with processes.process_group(torch.device("cpu")):
    for recipe, more in (("cadl", {"repeats": 3}), ("estimated", {"estimate_every": 2})):
        settings = {**TINY, **more, "recipe": recipe, "steps": 6, "checkpoint_seconds": 0}
        train(drawn(), folder / f"{recipe}-whole-{rank}", **settings)
        with interrupted_in(3):
            train(drawn(), folder / f"{recipe}-cut-{rank}", **settings)
        model = train(drawn(), folder / f"{recipe}-cut-{rank}", **settings)
        model.save(folder / f"{recipe}-{rank}.pt")

    site = {**TINY, "steps": 6, "rounds": 2, "fewest": 30, "checkpoint_seconds": 0}
    train(unlabelled(), folder / f"site-whole-{rank}", **site)
    with interrupted_in(3):
        train(unlabelled(), folder / f"site-cut-{rank}", **site)
    train(unlabelled(), folder / f"site-cut-{rank}", **site).save(folder / f"site-{rank}.pt")

    # Every process hears that the first one's folder is taken.
    with (
        locked(folder / f"cadl-whole-{rank}" / RUN_LOCK) if rank == "0" else nullcontext(),
        pytest.raises(OSError, match="another run is training"),
    ):
        train(drawn(), folder / f"cadl-whole-{rank}", **settings)
