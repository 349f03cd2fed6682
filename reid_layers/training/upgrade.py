"""Lets a run that an earlier release began go on under that release's defaults."""

import dataclasses
from typing import Any

import torch

from reid_layers.models.timm_backbone import SIZE
from reid_layers.training.optimiser import RATES
from reid_layers.training.settings import Settings

# Counts the meanings that a setting left to its default has had: 0.1.1 records none, and 0.2.0 2.
DEFAULTS = 3
_OLD_EPOCHS = 30.0


def as_first_begun(
    settings: Settings, saved: dict[str, Any], device: torch.device
) -> tuple[Settings, dict[str, Any]]:
    """The settings to train with, and the identity that the run's release would have given them.

    The old command is the same run, and so is one that spells out the old defaults.
    """
    before, rate = saved["run"], RATES[settings.optimizer]
    settings = dataclasses.replace(settings, mirror=True, dropout=settings.dropout or None)
    if (settings.epochs, before["epochs"]) == (Settings.epochs, _OLD_EPOCHS):
        settings = dataclasses.replace(settings, epochs=_OLD_EPOCHS)
    if (settings.rate, before["rate"]) == (rate, None):
        settings = dataclasses.replace(settings, rate=None)
    if (settings.size, before["size"]) == (SIZE, None):
        settings = dataclasses.replace(settings, size=None)
    if "defaults" in before:
        identity = dataclasses.asdict(settings) | {"defaults": before["defaults"]}
    else:
        settings, identity = _as_in_0_1_1(settings, saved, device)
    rate = rate if settings.rate is None else settings.rate
    return dataclasses.replace(settings, rate=rate, dropout=0), identity


def _as_in_0_1_1(
    settings: Settings, saved: dict[str, Any], device: torch.device
) -> tuple[Settings, dict[str, Any]]:
    before = saved["run"]
    settings = dataclasses.replace(settings, erase=settings.erase or 0.0)
    identity = dataclasses.asdict(settings)
    old_defaults = {
        "backbone": "dgd",
        "stages": saved["backbone"].get("options", {}).get("out_indices"),
        "precision": "float32" if device.type == "cpu" else "auto",
    }
    for name, default in old_defaults.items():
        if identity[name] == default and before[name] in (None, "auto"):
            identity[name] = before[name]
    identity["shrink"] = settings.shrink or None
    precision: Any = (
        old_defaults["precision"] if settings.precision == "auto" else settings.precision
    )
    return dataclasses.replace(settings, precision=precision, shrink=0), identity
