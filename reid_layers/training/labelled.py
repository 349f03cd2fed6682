"""Training on images whose people are known."""

import numpy as np

from reid_layers.core import processes
from reid_layers.core.ids import is_unknown
from reid_layers.data.image_set import ImageSet
from reid_layers.models import exposure
from reid_layers.models.model import Model
from reid_layers.training import calibration
from reid_layers.training.course import Course
from reid_layers.training.settings import Settings


class Labelled:
    """Divides a set into the people to train on and those to hold out, or raises ValueError."""

    def __init__(self, everyone: ImageSet, settings: Settings) -> None:
        for name in ("rounds", "fewest"):
            if getattr(settings, name) is not None:
                raise ValueError(f"{name} is for images without labels, and these have labels")
        self.images = everyone.subset(~is_unknown(np.asarray(everyone.labels)))
        self.unknown = len(everyone) - len(self.images)
        if (people := len(np.unique(np.asarray(self.images.labels)))) < 2:
            raise ValueError(f"training needs images of two or more people, got {people}")
        self.held_out = calibration.held_out_rows(self.images, settings)

    def describe(self) -> str:
        labels, held_out = np.asarray(self.images.labels), self.held_out
        rest = "nobody out"
        if held_out.any():
            rest = f"out {calibration.counted(labels[held_out])}"
        line = f"Training on {calibration.counted(labels[~held_out])}, and holding {rest}"
        return line + f"; {self.unknown:,} without a label left out" * bool(self.unknown)

    def train(self, model: Model, course: Course) -> Model:
        """Trains `model` in place. Only the first process calibrates it."""
        images, held_out = self.images, self.held_out
        trained = images.subset(~held_out)
        # Held-out images come last, so that training rows keep their numbers.
        loader = course.loader(images.subset(np.argsort(held_out, kind="stable")), model)
        trainer = course.trainer(model, loader.batch, *calibration.codes(trained))
        course.read_all(loader, *calibration.codes(loader.images))
        model.exposure = exposure.extended(model.exposure, trained)
        if course.saved:
            trainer.resume(course.saved["training"])
            course.tell(f"Resuming after step {trainer.step:,} of {trainer.steps:,}")
            course.saved = None
        else:
            trainer.begin(fit_head=course.settings.start is None)
        course.take_steps(trainer, model)
        if held_out.any() and processes.rank() == 0:
            calibration.calibrate(model, course.embedded(images.subset(held_out), model))
            for line in calibration.describe(model):
                course.tell(line)
        return model
