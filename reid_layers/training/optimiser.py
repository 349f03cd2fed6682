"""The optimiser, its rate for each weight, and the schedule."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reid_layers.training.settings import Settings

_WARM_UP = 0.1
_CLASSIFIER_RATE = 2.5
RATES, _DECAYS = {"adam": 0.02, "sgd": 0.01}, {"adam": 0.02, "sgd": 0.0005}
# Adam moves a weight by about its rate times the root of the steps. Past this many, the full rate
# would carry pretrained weights further than they are large, and what they knew would be lost.
_SHORT_RUN, _LEAST_SHARE = 600, 0.25


def default_rate(optimizer: str, steps: float) -> float:
    share = math.sqrt(_SHORT_RUN / max(steps, _SHORT_RUN)) if optimizer == "adam" else 1
    return RATES[optimizer] * max(share, _LEAST_SHARE)


def peak_rates(settings: Settings, peak: float, weights: dict[str, nn.Parameter]) -> list[float]:
    """Each weight's rate. Adam's is in proportion to the weight's size at the start.

    Published weights differ tenfold in size, so no absolute rate suits every backbone.
    """
    rates = []
    for name, weight in weights.items():
        rate = peak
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
    settings: Settings, rate: float, weights: Sequence[nn.Parameter], rates: Sequence[float]
) -> torch.optim.Optimizer:
    decay = _DECAYS[settings.optimizer] if settings.weight_decay is None else settings.weight_decay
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
