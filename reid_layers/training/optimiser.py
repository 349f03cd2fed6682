"""The optimiser, its rate for each weight, and the schedule."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reid_layers.training.settings import Settings

_WARM_UP = 0.1
_CLASSIFIER_RATE = 2.5
_DEFAULTS = {"adam": (0.02, 0.02), "sgd": (0.01, 0.0005)}  # the rate and the weight decay


def _rate_and_decay(settings: Settings) -> tuple[float, float]:
    rate, decay = _DEFAULTS[settings.optimizer]
    return (
        rate if settings.rate is None else settings.rate,
        decay if settings.weight_decay is None else settings.weight_decay,
    )


def peak_rates(settings: Settings, weights: dict[str, nn.Parameter]) -> list[float]:
    """Each weight's rate. Adam's is in proportion to the weight's size at the start.

    Published weights differ tenfold in size, so no absolute rate suits every backbone.
    """
    rates = []
    for name, weight in weights.items():
        rate = _rate_and_decay(settings)[0]
        if not name.startswith("network.backbone."):
            rate *= settings.head_rate
        if settings.optimizer == "adam":
            rate *= _size(weight) * (_CLASSIFIER_RATE if name == "objective.classifier" else 1)
        rates.append(settings.metric_rate if name.startswith("objective.recipe.") else rate)
    return rates


def _size(weight: Tensor) -> float:
    """The root mean square, to the nearest half octave, so that weights fall into few groups."""
    floor = 0.1 if weight.squeeze().ndim <= 1 else 1e-3
    size = max(floor, weight.detach().square().mean().sqrt().item())
    return 2 ** (round(2 * math.log2(size)) / 2)


def make_optimiser(
    settings: Settings, weights: Sequence[nn.Parameter], rates: Sequence[float]
) -> torch.optim.Optimizer:
    rate, decay = _rate_and_decay(settings)
    grouped = defaultdict(list)
    for weight, peak in zip(weights, rates, strict=True):
        grouped[peak, weight.squeeze().ndim > 1].append(weight)
    groups = []
    for (peak, decays), members in grouped.items():
        # AdamW multiplies the decay by the group's rate; every group should shrink alike.
        own_decay = decay * rate / peak if settings.optimizer == "adam" and peak else decay
        groups.append({"params": members, "peak": peak, "weight_decay": own_decay * decays})
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9)
    return torch.optim.AdamW(groups, fused=weights[0].device.type in ("cpu", "cuda"))


def schedule(step: int, steps: int) -> float:
    """The share of the peak rate: it rises for a tenth of the run, and then falls to 0."""
    return min(1.0, (step + 1) / (_WARM_UP * steps), (steps - step) / ((1 - _WARM_UP) * steps))
