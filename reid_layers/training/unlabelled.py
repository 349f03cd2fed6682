"""Training with no labels: match the site, train on its confident identities, and repeat."""

import copy
import dataclasses
from typing import Any

import numpy as np
import torch

from reid_layers.core import processes
from reid_layers.core.files import CHECKPOINT_FILE, PathLike
from reid_layers.core.ids import UNKNOWN, as_codes, camera_codes, track_observations
from reid_layers.data.embeddings_file import EmbeddingsFile
from reid_layers.data.footage.clips import Footage
from reid_layers.data.footage.images import footage_images
from reid_layers.data.image_set import ImageSet
from reid_layers.data.loading import ImageLoader
from reid_layers.matching import match
from reid_layers.models import checkpoints, exposure
from reid_layers.models.backbones import Backbone
from reid_layers.models.model import Model, restored
from reid_layers.models.net import Head
from reid_layers.training import calibration
from reid_layers.training.course import Course
from reid_layers.training.objectives import people_in_several_cameras
from reid_layers.training.settings import FEWEST, ROUNDS
from reid_layers.training.start import untrained_model

# Of Market-1501's training images, named from ImageNet's features, this keeps 90%, and 95% of those
# are right. 0.9 keeps 75%, and is hardly purer.
LEAST_CONFIDENCE = 0.7
FEWEST_HELD_OUT = 10
# A later matching that leaves fewer people to train on has gone wrong, and is not used.
_FEWEST_LATER = 15
_METRIC_IMAGES = 4096


@dataclasses.dataclass
class _Progress:
    """Where a run stands. A checkpoint holds these fields."""

    names: torch.Tensor  # each row's identity in this round, or UNKNOWN
    held_out: torch.Tensor  # as the first round named them, and UNKNOWN in all other rows
    first_model: dict[str, Any]
    round: int = 0
    earlier_steps: int = 0


class Unlabelled:
    """Trains on tracks, or raises ValueError for images that cannot be matched."""

    def __init__(self, source: ImageSet | Footage, python_path: PathLike | None) -> None:
        if isinstance(source, ImageSet) and not source.has_cameras:
            raise ValueError(
                "training needs labels, or else cameras, and these images have neither"
            )
        self.source, self.python_path = source, python_path

    def describe(self) -> str:
        line = "Nobody is labelled, so training is on the identities that matching finds"
        if isinstance(self.source, ImageSet) and self.source.tracks is not None:
            line += " (if a track's name is its person's in every camera, say --tracks-are-people)"
        return line

    def train(self, model: Model, course: Course) -> Model:
        """The trained model, or the one that it started as if training did not help."""
        images = self.source
        if isinstance(images, Footage):
            images = footage_images(images, model.preprocessing.resized, course.progress)
        loader = course.loader(images, model)
        course.read_all(loader, *_columns(images))
        state = course.saved["training"] if course.saved else None
        course.saved = None
        if state:
            progress = _Progress(**state["progress"])
        else:
            first = untrained_model(model, course.settings, self.python_path)
            names = _confident_names(images, first, course)
            if (found := _count(names)) < (fewest := course.settings.fewest or FEWEST):
                course.tell(
                    f"Matching is confident of {found} identities that several cameras saw, and "
                    f"training needs {fewest}: the model stays as it was"
                )
                course.save(model, {})
                return first
            held_out = _held_out(names, course)
            progress = _Progress(names, held_out, copy.deepcopy(first.contents()))

        while True:
            steps = _train_round(model, loader, progress, course, state)
            if progress.round + 1 == (course.settings.rounds or ROUNDS):
                break
            names = _confident_names(images, model, course)
            if _count(_trainable(names, progress.held_out)) >= _FEWEST_LATER:
                progress.names = names
            progress.round, state = progress.round + 1, None
            progress.earlier_steps += steps

        if processes.rank() > 0 or not _count(progress.held_out):
            return model
        first = restored(progress.first_model, course.folder / CHECKPOINT_FILE, self.python_path)
        return _better(model, first, images, progress, course)


def _columns(images: ImageSet) -> list[np.ndarray]:
    """All that matching reads but the pixels, as integers."""
    tracks = track_observations(images.cameras, images.tracks, len(images)).of_row
    numbers = [x for table in (images.spans, images.boxes) if table is not None for x in table.T]
    bits = [column.astype(np.float64).view(np.int64) for column in numbers]
    return [camera_codes(images.cameras, len(images)), tracks, *bits]


def _confident_names(images: ImageSet, model: Model, course: Course) -> torch.Tensor:
    """Each row's identity, or UNKNOWN if that is doubtful or only one camera saw it."""

    def named() -> bytes:
        file = course.embedded(images, model)
        found = match(
            file.embeddings,
            file.cameras,
            metric=file.resolved_metric(),
            tracks=file.tracks,
            spans=file.spans,
            boxes=file.boxes,
        )
        identities = np.asarray(found.identities)
        sure = np.asarray(found.confidence) >= LEAST_CONFIDENCE
        cameras = camera_codes(images.cameras, len(images))
        sure &= np.isin(identities, people_in_several_cameras(identities[sure], cameras[sure]))
        return checkpoints.encoded({"names": torch.from_numpy(np.where(sure, identities, UNKNOWN))})

    return checkpoints.decoded(processes.from_first(named, course.device), "names")["names"]


def _count(names: torch.Tensor) -> int:
    return len(names[names != UNKNOWN].unique())


def _held_out(names: torch.Tensor, course: Course) -> torch.Tensor:
    people, share = names[names != UNKNOWN].unique().numpy(), course.settings.holdout
    count = min(max(FEWEST_HELD_OUT, round(share * len(people))), len(people) // 2) if share else 0
    chosen = np.random.default_rng(course.settings.seed).permutation(people)[:count]
    return names.where(torch.isin(names, torch.from_numpy(chosen)), UNKNOWN)


def _trainable(names: torch.Tensor, held_out: torch.Tensor) -> torch.Tensor:
    """`names` without the held-out rows, or the identities that are mostly made of them."""
    is_held = held_out != UNKNOWN
    people = names.unique(return_inverse=True)[1]
    mostly_held = 2 * people.bincount(is_held.float()) >= people.bincount()
    return names.where(~is_held & ~mostly_held[people], UNKNOWN)


def _train_round(
    model: Model,
    loader: ImageLoader,
    progress: _Progress,
    course: Course,
    state: dict[str, Any] | None,
) -> int:
    """Takes the round's steps, or those after `state`, and returns how many it has."""
    settings, images = course.settings, loader.images
    names = _trainable(progress.names, progress.held_out).numpy()
    rows = np.flatnonzero(names != UNKNOWN)
    number, rounds = progress.round + 1, settings.rounds or ROUNDS

    # Round n is n times as long as the first, since its names are better.
    def share_until(last: int) -> float:
        return last * (last + 1) / (rounds * (rounds + 1))

    begin, end = share_until(number - 1), share_until(number)
    length: dict[str, Any] = {"epochs": max(1e-9, settings.epochs * (end - begin))}
    if settings.steps is not None:
        length = {"steps": round(settings.steps * end) - round(settings.steps * begin)}
    trainer = course.trainer(
        model,
        lambda batch, seed: loader.batch(rows[batch].tolist(), seed),
        as_codes("names", names[rows], len(rows)),
        as_codes("cameras", images.cameras[rows], len(rows)),
        share=end - begin,
        seed=(settings.seed + progress.round) % 2**32,
        **length,
    )
    held = int((progress.held_out != UNKNOWN).sum())
    course.tell(
        f"Round {number} of {rounds}: training on {calibration.counted(names[rows])}, holding out "
        f"{held:,} images, and leaving out {len(images) - len(rows) - held:,} more"
    )
    if state:
        trainer.resume(state)
        course.tell(f"Resuming after step {trainer.step:,} of {trainer.steps:,}")
    else:
        model.exposure = exposure.extended(model.exposure, images.subset(rows))
        trainer.begin(fit_head=number == 1 and settings.start is None)
    course.take_steps(trainer, model, progress.earlier_steps, progress=vars(progress))
    # Several processes fix the weights that go unused. Each round must begin as a resumed one does.
    for weight in trainer.weights.values():
        weight.requires_grad_(True)
    return trainer.steps


def _better(
    trained: Model, first: Model, images: ImageSet, progress: _Progress, course: Course
) -> Model:
    """Whichever ranks the held-out people better, as the first matching named them."""
    names = progress.held_out.numpy()
    held_out = dataclasses.replace(images, labels=names).subset(names != UNKNOWN)
    plain, after = (course.embedded(held_out, x) for x in (first, trained))
    taught = _under_site_metric(plain, first, images, progress, course)
    before = max(calibration.scores(x)["mean_ap"] for x in (plain, taught))
    scores = calibration.scores(after)
    course.tell(
        f"{scores['people']} held-out people, as the first matching named them: mAP "
        f"{before:.1%} before training, and {scores['mean_ap']:.1%} after"
    )
    if scores["mean_ap"] > before:
        return trained
    course.tell("Training did not help, so the model stays as it was")
    return first


def _under_site_metric(
    file: EmbeddingsFile, model: Model, images: ImageSet, progress: _Progress, course: Course
) -> EmbeddingsFile:
    """`match` learns a metric for any model, so training must do better than that does."""
    names = _trainable(progress.names, progress.held_out)
    rows = np.flatnonzero(names != UNKNOWN)
    rows = rows[np.argsort(names[rows].numpy(), kind="stable")][:_METRIC_IMAGES]
    taught = course.embedded(images.subset(rows), model).embeddings
    # A head expects features of about unit size.
    scale = 1 / max(float(taught.std()), 1e-30)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        head = Head(model.dim, min(model.dim, Backbone.default_dim))
        head.fit(scale * torch.from_numpy(taught), names[rows].unique(return_inverse=True)[1])
        embeddings = head(scale * torch.from_numpy(file.embeddings)).numpy()
    return dataclasses.replace(file, embeddings=embeddings, metric="cosine")
