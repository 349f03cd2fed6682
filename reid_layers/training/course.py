"""What every kind of run does in its folder: reads the images, takes steps and saves them."""

import contextlib
import dataclasses
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from reid_layers.core import processes
from reid_layers.core.files import CHECKPOINT_FILE
from reid_layers.data.embeddings_file import EmbeddingsFile
from reid_layers.data.image_set import ImageSet
from reid_layers.data.loading import ImageLoader, prefetched
from reid_layers.data.preprocessing import Augmentation
from reid_layers.models import checkpoints
from reid_layers.models.embedder import blank_crops
from reid_layers.models.embedding import embed
from reid_layers.models.model import Model
from reid_layers.models.resnet import ResNet
from reid_layers.training import logs
from reid_layers.training.folder import check_same_run
from reid_layers.training.settings import DROPOUT, SHRINK, Settings
from reid_layers.training.trainer import ZOOM, Fetch, Trainer

_CACHE_BYTES = 2 << 30
_FLUSH_SECONDS = 1.0


@dataclasses.dataclass(kw_only=True)
class Course:
    """One run's circumstances.

    Attributes:
        identity: All that makes it this run and no other.
        saved: The checkpoint that it goes on from, if any.
    """

    settings: Settings
    folder: Path
    identity: dict[str, Any]
    saved: dict[str, Any] | None
    device: torch.device
    workers: int
    checkpoint_seconds: float
    tensorboard: bool
    progress: bool
    tell: Callable[[str], object]

    def loader(self, images: ImageSet, model: Model) -> ImageLoader:
        return ImageLoader(
            images,
            model.preprocessing,
            augmentation=Augmentation(self.settings.erasing) if self.settings.augment else None,
            cache_bytes=_CACHE_BYTES,
            pinned=self.device.type == "cuda",
        )

    def read_all(self, loader: ImageLoader, *columns: np.ndarray) -> None:
        """Reads every image, so that a corrupt one stops the run now.

        The pixels and the integer `columns` become part of the run's identity.
        """
        rows = range(len(loader.images))

        def checksums(start: int) -> list[int]:
            return [zlib.crc32(loader.resized(row).data) for row in rows[start : start + 64]]

        sums: list[int] = []
        with tqdm(desc="reading", total=len(rows), unit="image", disable=not self.progress) as bar:
            for chunk in prefetched(checksums, rows[::64], self.workers):
                sums += chunk
                bar.update(len(chunk))
        self.identity["data"] = zlib.crc32(np.stack([sums, *columns]).astype("<i8").tobytes())
        if self.saved:
            check_same_run(self.saved, self.identity, self.folder)

    def trainer(
        self,
        model: Model,
        fetch: Fetch,
        people: np.ndarray,
        cameras: np.ndarray,
        share: float = 1,
        **changes: Any,
    ) -> Trainer:
        """For this `share` of the run. `changes` are settings that differ from the run's."""
        settings = self.settings
        # Frozen statistics, and a model that is trained already, belong to the full size.
        is_new = settings.start is None and settings.freeze is None
        is_new_resnet = is_new and isinstance(model.backbone.net, ResNet)
        for name, usual in (("shrink", SHRINK), ("dropout", DROPOUT)):
            if getattr(settings, name) is None:
                changes[name] = usual * is_new_resnet
        if settings.dropout and not model.head:
            raise ValueError(f"dropout needs a head, and {model.title} has none; give dim")
        if settings.shrink:
            _check_any_size(model)
        return Trainer(
            model,
            model.dim,
            fetch,
            people,
            cameras,
            dataclasses.replace(settings, **changes),
            device=self.device,
            frozen=model.frozen_parts(settings.freeze),
            workers=self.workers,
            share=share,
        )

    def embedded(self, images: ImageSet, model: Model) -> EmbeddingsFile:
        return embed(
            images, model, device=self.device, workers=self.workers, progress=self.progress
        )

    def save(self, model: Model, training: dict[str, Any]) -> None:
        if processes.rank() == 0:
            contents = model.contents() | {"run": self.identity, "training": training}
            checkpoints.write(self.folder / CHECKPOINT_FILE, checkpoints.encoded(contents))

    def take_steps(self, trainer: Trainer, model: Model, earlier: int = 0, **state: Any) -> None:
        """Finishes a trainer's steps, which follow `earlier` ones. Checkpoints hold `state` too."""
        folder = self.folder if processes.rank() == 0 else None

        def save() -> None:
            log.flush()
            model.metric = trainer.objective.metric()
            if not all(weight.isfinite().all() for weight in trainer.weights.values()):
                raise ValueError(f"the weights diverged by step {log.step}; try a lower rate")
            self.save(model, trainer.state() | state)

        flushed = saved = time.monotonic()
        with (
            contextlib.closing(logs.Log(folder, earlier + trainer.step, self.tensorboard)) as log,
            contextlib.closing(trainer.run()) as steps,
            tqdm(
                desc="training",
                total=trainer.steps,
                initial=trainer.step,
                disable=not self.progress,
            ) as bar,
        ):
            for figures in steps:
                log.add(figures)
                bar.update()
                if time.monotonic() - flushed >= _FLUSH_SECONDS:
                    bar.set_postfix(log.flush(), refresh=False)
                    flushed = time.monotonic()
                if time.monotonic() - saved >= self.checkpoint_seconds:
                    save()
                    saved = time.monotonic()
            save()
        model.eval()


def _check_any_size(model: Model) -> None:
    crops = blank_crops(model.preprocessing).to(next(model.parameters()).device)
    with contextlib.suppress(RuntimeError, AssertionError, ValueError), torch.no_grad():
        if model.eval().features(crops, ZOOM).shape == model.features(crops).shape:
            return
    raise ValueError(f"shrink needs a backbone that takes any size, unlike {model.title}")
