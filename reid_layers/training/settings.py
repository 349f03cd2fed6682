"""Everything that decides a training run's result. The command's options are made from it."""

# ruff: noqa: RUF009 (`_setting` is `dataclasses.field`)
import dataclasses
import inspect
import math
import operator
import os
import types
import typing
from typing import Any, Literal

from reid_layers.core.precision import Precision

Recipe = Literal[
    "batch-hard", "cadl", "contrastive", "mahalanobis", "estimated", "euclidean", "classification"
]

CAMERA_RECIPES = ("cadl", "contrastive")
TRIPLET_RECIPES = ("mahalanobis", "estimated", "euclidean")
_SETTLED_BY_START = ("backbone", "weights", "until", "mean", "scale", "bn", "stages", "size", "dim")
_MANY = 10**9
ROUNDS = 4
# A site of 50 people may end worse than it began, and too few can be held out to tell.
FEWEST = 100
SHRINK, DROPOUT = 0.7, 0.3
# For the same work, this beat twice the epochs at 128 x 64 by 4.5 mAP on Market's training people.
RESNET_SIZE = (192, 96)
_ERASE = 0.5


def _setting(default: Any, about: str, least: float = 0, most: float = _MANY, **more: Any) -> Any:
    """`recipes`, if given, are the only ones that the setting means something to."""
    return dataclasses.field(
        default=default, metadata={"about": about, "least": least, "most": most, **more}
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of `train`. None leaves the choice to the recipe or the backbone.

    Raises:
        ValueError: A setting is out of its range, or means nothing beside the others.
    """

    recipe: Recipe = _setting("batch-hard", "The loss, and the batches that it needs.")
    classify: bool = _setting(True, "Add identity classification to the recipe's loss.")

    backbone: str | None = _setting(
        None,
        "timm:NAME, a model's file, dgd, vgg11, tiny or a Caffe .prototxt file. By default, "
        "ImageNet's ResNet-18.",
    )
    weights: str | None = _setting(
        None, "The backbone's first weights: a .caffemodel, a file for timm, or 'random'."
    )
    until: str | None = _setting(None, "The last layer to keep of a Caffe net.")
    mean: str | None = _setting(None, "A Caffe net's mean, as B,G,R or a .binaryproto file.")
    scale: float | None = _setting(None, "What a Caffe net's input is multiplied by.", 1e-9)
    bn: Literal["variance", "inverse_std"] | None = _setting(
        None, "What the fourth blob of a Caffe net's BN layers holds."
    )
    stages: tuple[int, ...] | None = _setting(
        None, "The stages of a timm net that feed the embedding, such as 1,2,3.", 0, 99
    )
    size: tuple[int, ...] | None = _setting(
        None, "The input's height and width: {}x{} for a new ResNet.".format(*RESNET_SIZE), 8, 4096
    )
    dim: int | None = _setting(
        None, "The embedding's width; 0 keeps the backbone's output as it is.", 0, 8192
    )
    mirror: bool = _setting(
        True, "A new ResNet embeds each image with its mirror image, which takes twice as long."
    )
    start: str | None = _setting(None, "A trained model to fine-tune, in place of a backbone.")
    freeze: str | None = _setting(
        None, "Hold the backbone fixed up to and including this module, or 'all' of it."
    )

    epochs: float = _setting(24.0, "The length of the run, in passes over the images.", 1e-9)
    steps: int | None = _setting(None, "The length in batches, in place of epochs.")
    rounds: int | None = _setting(
        None, f"With no labels, how often to match and then train: {ROUNDS}.", 1, 100
    )
    fewest: int | None = _setting(
        None, f"With no labels, the fewest confident identities to train on: {FEWEST}.", 20
    )
    people: int | None = _setting(
        None,
        "People in a batch: 32, or 30 in batches of cameras.",
        2,
        4096,
        recipes=("batch-hard", "classification", *CAMERA_RECIPES),
    )
    shots: int | None = _setting(
        None,
        "Images of each person: 2, or 1 from each camera.",
        1,
        256,
        recipes=("batch-hard", "classification", *CAMERA_RECIPES),
    )
    cameras: int = _setting(3, "Cameras in a batch.", 2, 256, recipes=CAMERA_RECIPES)
    triplets: int = _setting(32, "Triplets in a batch.", 2, 65536, recipes=TRIPLET_RECIPES)
    augment: bool = _setting(True, "Shift and mirror the images at random.")
    erase: float | None = _setting(
        None, f"The chance of blanking a random box of an image: {_ERASE}.", 0, 1
    )
    shrink: float | None = _setting(
        None,
        "The first share of the steps, which see the images at three quarters of their size: "
        f"{SHRINK} for a new ResNet, and otherwise 0.",
        0,
        1,
    )
    dropout: float | None = _setting(
        None,
        f"The share of the head's inputs that each step drops: {DROPOUT} for a new ResNet, and "
        "otherwise 0.",
        0,
        0.9,
    )

    optimizer: Literal["adam", "sgd"] = _setting("adam", "Adam, or SGD with momentum 0.9.")
    rate: float | None = _setting(
        None,
        "The peak rate: for adam 0.02 of each weight's size, or less in a long run; 0.01 for sgd.",
        0,
        100,
    )
    head_rate: float = _setting(1.0, "The rate of the layers after the backbone, as a multiple.")
    weight_decay: float | None = _setting(None, "0.02 for adam, or 0.0005 for sgd.", 0, 1)

    margin: float | None = _setting(
        None,
        "0.3 for batch-hard, 0.1 for cadl, 1 for contrastive, and otherwise 0.2.",
        recipes=("batch-hard", *CAMERA_RECIPES, *TRIPLET_RECIPES),
    )
    solver: Literal["discrete", "relaxed"] = _setting(
        "discrete", "How CADL matches a batch.", recipes=("cadl",)
    )
    mu: float = _setting(1.0, "The relaxed solver's weight on consistency.", recipes=("cadl",))
    repeats: int = _setting(
        1, "The most updates on a batch; CADL moves on once it is matched.", 1, recipes=("cadl",)
    )
    keep: float = _setting(
        1.0, "The share of triplets that selection keeps.", 1e-9, 1, recipes=TRIPLET_RECIPES
    )
    euclidean_steps: int = _setting(
        0, "Steps before the metric takes over.", recipes=("mahalanobis", "estimated")
    )
    metric_rate: float = _setting(1e-3, "The learnt metric's peak rate.", recipes=("mahalanobis",))
    estimate_every: int = _setting(
        50, "Steps between estimates of the metric.", 1, recipes=("estimated",)
    )

    holdout: float = _setting(0.1, "The share of people kept back to test the model.", 0, 0.9)
    precision: Precision = _setting("auto", "The backbone's; auto is mixed where that is faster.")
    seed: int = _setting(0, "Seeds the weights, the batches and the held-out people.", 0, 2**32 - 1)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _checked(field, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            recipes = field.metadata.get("recipes")
            if recipes and self.recipe not in recipes and value != field.default:
                raise ValueError(
                    f"{field.name} is for the recipes {', '.join(recipes)}, not {self.recipe}"
                )
        if self.size is not None and len(self.size) != 2:
            raise ValueError(f"size must be a height and a width, got {self.size}")
        if self.recipe == "classification" and not self.classify:
            raise ValueError("the recipe classification needs classify")
        if self.recipe == "batch-hard" and self.shots == 1:
            raise ValueError("shots must be at least 2 for the recipe batch-hard, got 1")
        if self.erase and not self.augment:
            raise ValueError("erase needs augment")
        if self.mu != 1 and self.solver != "relaxed":
            raise ValueError("mu needs the solver relaxed")
        for name in _SETTLED_BY_START:
            if self.start is not None and getattr(self, name) is not None:
                raise ValueError(f"{name} cannot be given with start, whose model settles it")

    @property
    def erasing(self) -> float:
        """The chance that an augmented image gets a blanked box."""
        return _ERASE if self.erase is None else self.erase


# Each setting is described once, for the command's help and for Python's.
Settings.__doc__ = f"{inspect.getdoc(Settings)}\n\nAttributes:\n" + "".join(
    f"    {field.name}: {field.metadata['about']}\n" for field in dataclasses.fields(Settings)
)


def kind_of(field: "dataclasses.Field[Any]") -> Any:
    """A setting's type without None: int, float, bool, str, tuple, or a tuple of choices."""
    kind = field.type
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kind = typing.get_args(kind)[0]
    origin = typing.get_origin(kind)
    return typing.get_args(kind) if origin is Literal else origin or kind


def _checked(field: "dataclasses.Field[Any]", value: Any) -> Any:
    """The value as a plain Python one, which a checkpoint can hold."""
    kind, least, most = kind_of(field), field.metadata["least"], field.metadata["most"]

    def number(item: Any, convert: Any) -> Any:
        result = math.nan if isinstance(item, bool | str) else convert(item)
        if not least <= result <= most:
            raise TypeError
        return result

    if value is None and field.default is None:
        return None
    wanted = "text"
    try:
        if kind is str:
            return str(os.fspath(value))
        if isinstance(kind, tuple) or kind is bool:
            choices = (True, False) if kind is bool else kind
            wanted = f"one of {', '.join(map(str, choices))}"
            return choices[choices.index(value)]
        wanted = {int: "a whole number", float: "a number", tuple: "whole numbers"}[kind]
        wanted += f" from {least:g} to {most:,}"
        if kind is tuple:
            if not len(value):
                raise TypeError
            return tuple(number(item, operator.index) for item in value)
        return number(value, float if kind is float else operator.index)
    except (TypeError, ValueError):
        raise ValueError(f"{field.name} must be {wanted}, got {value!r}") from None
