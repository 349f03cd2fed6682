"""A whole training run: from images or footage to a model, resumable at any moment."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from reid_layers.core import devices, processes
from reid_layers.core.files import CHECKPOINT_FILE, MODEL_FILE, PathLike
from reid_layers.core.ids import is_unknown
from reid_layers.data.footage.clips import Footage
from reid_layers.data.footage.reading import is_footage, load_footage
from reid_layers.data.image_set import ImageSet
from reid_layers.data.loading import default_workers
from reid_layers.data.sources import load_images
from reid_layers.models import checkpoints
from reid_layers.models.model import Model, restored
from reid_layers.training import logs
from reid_layers.training.course import Course
from reid_layers.training.folder import check_same_run, claimed, earlier_checkpoint
from reid_layers.training.labelled import Labelled
from reid_layers.training.settings import Settings
from reid_layers.training.start import initial_model
from reid_layers.training.unlabelled import Unlabelled
from reid_layers.training.upgrade import DEFAULTS, as_first_begun


def train(
    images: ImageSet | Footage | PathLike,
    out: PathLike,
    *,
    device: str | torch.device | None = None,
    workers: int | None = None,
    checkpoint_seconds: float = 120.0,
    tensorboard: bool = False,
    progress: bool = False,
    python_path: PathLike | None = None,
    say: Callable[[str], object] | None = None,
    **settings: Any,
) -> Model:
    """Trains a model, and writes model.pt, checkpoint.pt and log.csv into the folder `out`.

    The same call resumes an interrupted run; a different one is refused, so that no run is
    overwritten. Images of unknown people are left out. If nobody is known, it trains on the
    identities that `match` finds, and gives the starting model back unless that helps.

    Args:
        images: images or footage. A path to a set that is divided gives its "train" part.
        out: the run's folder.
        device: by default a GPU if there is one.
        workers: threads that prepare images.
        checkpoint_seconds: the time between checkpoints.
        tensorboard: whether to log for TensorBoard too.
        progress: whether to show bars.
        python_path: the only folder from which a Caffe net's Python layers may be imported.
        say: gets lines on what is trained on and what came of it, in the first process alone.
        settings: the fields of `Settings`, which describes them: recipe, classify, backbone,
            weights, until, mean, scale, bn, stages, size, dim, mirror, start, freeze, epochs,
            steps, rounds, fewest, people, shots, cameras, triplets, augment, erase, shrink,
            dropout, optimizer, rate, head_rate, weight_decay, margin, solver, mu, repeats, keep,
            euclidean_steps, metric_rate, estimate_every, holdout, precision and seed.

    Returns:
        The model that model.pt holds.

    Raises:
        ValueError: The images or settings cannot be trained on, or `out` holds a different run.
        OSError: `out` cannot be written, or another run is training there.
    """
    chosen, folder, target = Settings(**settings), Path(out), devices.choose_device(device)
    if not checkpoint_seconds >= 0:
        raise ValueError(f"checkpoint_seconds must be at least 0, got {checkpoint_seconds}")
    if tensorboard:
        logs.summary_writer_class()
    workers = default_workers(target) if workers is None else workers
    source = images
    if not isinstance(source, ImageSet | Footage):
        source = load_footage(source) if is_footage(source) else load_images(source, part="train")

    with processes.process_group(target), claimed(folder, target), devices.repeatable(target):
        is_first = processes.rank() == 0
        tell = say if say and is_first else str
        tell(source.describe())
        plan = _plan(source, chosen, python_path)
        tell(plan.describe())
        content = processes.from_first(lambda: earlier_checkpoint(folder), target)
        saved = checkpoints.decoded(content, folder / CHECKPOINT_FILE) if content else None
        identity = dataclasses.asdict(chosen) | {"defaults": DEFAULTS}
        if saved and saved.get("run", identity).get("defaults", 1) < DEFAULTS:
            chosen, identity = as_first_begun(chosen, saved, target)
        identity["processes"] = processes.count()
        if saved:
            check_same_run(saved, identity, folder)
            model = restored(saved, folder / CHECKPOINT_FILE, python_path)
        else:
            devices.reseed(target, chosen.seed)
            model = initial_model(chosen, python_path)
        tell(f"Model: {model.describe()}")
        course = Course(
            settings=chosen,
            folder=folder,
            identity=identity,
            saved=saved,
            device=target,
            workers=workers,
            checkpoint_seconds=checkpoint_seconds,
            tensorboard=tensorboard,
            progress=progress and is_first,
            tell=tell,
        )
        del content, saved
        model = plan.train(model, course)

        def finish() -> bytes:
            finished = checkpoints.encoded(model.contents() | {"run": identity})
            checkpoints.write(folder / MODEL_FILE, finished)
            tell(f"Wrote {folder / MODEL_FILE}")
            return finished

        finished = processes.from_first(finish, target)
    return restored(checkpoints.decoded(finished, MODEL_FILE), MODEL_FILE, python_path)


def _plan(
    source: ImageSet | Footage, settings: Settings, python_path: PathLike | None
) -> Labelled | Unlabelled:
    if isinstance(source, Footage) or source.labels is None or is_unknown(source.labels).all():
        return Unlabelled(source, python_path)
    return Labelled(source, settings)
