"""The model that a run starts from."""

import dataclasses
from pathlib import Path
from typing import Any

from reid_layers.core.files import PathLike
from reid_layers.models import hub
from reid_layers.models.backbones import tiny_backbone
from reid_layers.models.exposure import Exposure
from reid_layers.models.model import Model
from reid_layers.models.opening import DEFAULT_MODEL, is_caffe, load_model
from reid_layers.models.resnet import ARCHITECTURES, ResNet
from reid_layers.models.timm_backbone import SIZE, timm_backbone
from reid_layers.training.settings import RESNET_SIZE, Settings


def initial_model(settings: Settings, python_path: PathLike | None) -> Model:
    if settings.start is not None:
        model = _trainable(settings.start, python_path=python_path)
        # These describe the weights as they were.
        model.threshold, model.track_threshold, model.validation = None, None, {}
        model.unit_length = True
        if not settings.mirror:
            model.backbone = model.backbone.varied(mirrors=False)
        return model
    name = _backbone_name(settings)

    def refuse(*options: str) -> None:
        for option in options:
            if getattr(settings, option) is not None:
                raise ValueError(f"{option} does not apply to the backbone {name}")

    exposure: Exposure = {}
    if name == "tiny":
        refuse("weights", "until", "mean", "scale", "bn", "stages")
        backbone, preprocessing = tiny_backbone(settings.size)
    elif name.startswith("timm:"):
        refuse("until", "mean", "scale", "bn")
        size = RESNET_SIZE if _is_enlarged(settings) else settings.size
        backbone, preprocessing = timm_backbone(
            name.removeprefix("timm:"), settings.weights, settings.stages, size
        )
    elif is_caffe(name):
        from reid_layers.models.caffe_backbone import caffe_backbone

        refuse("stages")
        backbone, preprocessing = caffe_backbone(
            name,
            None if settings.weights == "random" else settings.weights,
            until=settings.until,
            mean=settings.mean,
            scale=settings.scale,
            bn=settings.bn,
            size=settings.size,
            python_path=python_path,
        )
    elif hub.is_on_hub(name) or Path(name).exists():
        refuse("weights", "until", "mean", "scale", "bn", "stages")
        opened = _trainable(name, size=settings.size, python_path=python_path)
        backbone, preprocessing = opened.backbone, opened.preprocessing
        exposure = opened.exposure
    else:
        raise ValueError(
            "backbone must be dgd, vgg11, tiny, timm:NAME, a .prototxt file or a model's file, "
            f"got {name!r}"
        )
    dim = backbone.default_dim if settings.dim is None else settings.dim
    if dim and isinstance(backbone.net, ResNet):
        backbone = backbone.varied(peaks=True, mirrors=settings.mirror)
    model = Model(backbone, preprocessing, dim)
    model.exposure = exposure
    return model


def untrained_model(model: Model, settings: Settings, python_path: PathLike | None) -> Model:
    """The start as its user has it, or the backbone without the head that is still random."""
    if settings.start is not None:
        return load_model(settings.start, python_path=python_path)
    preprocessing = model.preprocessing
    if _is_enlarged(settings):
        preprocessing = dataclasses.replace(preprocessing, size=SIZE)
    untrained = Model(model.backbone.varied(peaks=False, mirrors=False), preprocessing, 0)
    untrained.exposure = model.exposure
    return untrained


def _backbone_name(settings: Settings) -> str:
    return settings.backbone or ("dgd" if _is_for_caffe(settings) else DEFAULT_MODEL)


def _is_enlarged(settings: Settings) -> bool:
    """Whether a ResNet is to train on larger images than it embeds untrained."""
    source, _, name = _backbone_name(settings).partition(":")
    is_resnet = source == "timm" and name.partition(".")[0] in ARCHITECTURES
    return is_resnet and settings.size is None


def _is_for_caffe(settings: Settings) -> bool:
    given = settings.until, settings.mean, settings.scale, settings.bn
    is_caffemodel = (settings.weights or "").lower().endswith(".caffemodel")
    return is_caffemodel or any(value is not None for value in given)


def _trainable(name: str, **options: Any) -> Model:
    model = load_model(name, **options)
    if not isinstance(model, Model):
        raise ValueError(
            f"{name} is {model.title}, which cannot be trained; give its torch weights"
        )
    return model
