"""The nets that turn an image into one vector of features."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from reid_layers.data.preprocessing import Preprocessing
from reid_layers.models.conventions import as_size as as_size

STRIPES = 4
# The cube root has no gradient at 0.
_LEAST_CUBE = 1e-6
# Plain values, from which a checkpoint's backbone is built again.
Spec = dict[str, Any]


class Backbone(nn.Module):
    """Wraps `net`, and takes (B, channels, height, width) floats to (B, width) features.

    Where `spec` has `peaks`, the last stage is pooled by its cubic mean, in which a small bag or
    logo still shows. With `mirrors`, evaluation averages each image and its mirror image.

    Attributes:
        title: What it is, in a few words.
        default_dim: The width of the head that training gives it; 0 is no head.
        is_traceable: Whether `net` is one of ours, which `acceleration` can take apart.
        prefers_channels_last: Whether its kernels may be stored so, which is faster.
        fixed_batch: The only size of batch that `net` takes, if there is one.
    """

    title = "a net"
    default_dim = 256
    is_traceable = False
    prefers_channels_last = True
    fixed_batch: int | None = None

    def __init__(self, net: nn.Module, spec: Spec) -> None:
        super().__init__()
        self.net, self.spec = net, spec

    def forward(self, images: Tensor) -> Tensor:
        if self.spec.get("mirrors") and not self.training:
            return (self._pooled(images) + self._pooled(images.flip(3))) / 2
        return self._pooled(images)

    def _pooled(self, images: Tensor) -> Tensor:
        features = self.net(images)
        if isinstance(features, Tensor):
            return pooled_stripes([features]) if features.ndim == 4 else features
        if not self.spec.get("peaks"):
            return pooled_stripes(features)
        *early, last = features
        cubes = pooled_stripes([last.float() ** 3]).clamp(min=_LEAST_CUBE)
        return torch.cat([*(pooled_stripes([maps]) for maps in early), cubes ** (1 / 3)], 1)

    def varied(self, **changes: bool) -> "Backbone":
        """The same net, shared, with these entries of `spec` on or off."""
        kept = {key: value for key, value in self.spec.items() if key not in changes}
        other = copy.copy(self)
        other.spec = kept | {key: True for key, is_on in changes.items() if is_on}
        return other

    def parts(self) -> dict[str, nn.Module]:
        """The modules in order, by the names that `freeze` takes."""
        return {name: module for name, module in self.net.named_modules() if name}

    def structure(self) -> Any:
        """Plain values that tell it from another backbone with the same weights."""
        return sorted(self.spec.items())

    def for_inference(self) -> nn.Module:
        """A faster form, with no gradients, which need not follow a later change of weights."""
        if not self.is_traceable:
            return self
        from reid_layers.models.acceleration import accelerated

        return Backbone(accelerated(self.net), self.spec).eval()


def pooled_stripes(maps: Iterable[Tensor]) -> Tensor:
    """The mean of each feature map over horizontal stripes, side by side.

    Early stages keep the colours that ImageNet's last stage learns to ignore, and stripes keep a
    shirt apart from trousers.
    """
    means = []
    for features in maps:
        # With the channels last, the gradient is stored as the maps are, which is faster.
        rows = features.permute(0, 2, 3, 1).mean(2, dtype=torch.float32)
        if rows.shape[1] % STRIPES:
            # Adaptive pooling has no deterministic gradient on a GPU.
            rows = rows[:, :, None].expand(-1, -1, STRIPES, -1).flatten(1, 2)
        means.append(rows.unflatten(1, (STRIPES, -1)).mean(2).transpose(1, 2).flatten(1))
    return torch.cat(means, 1)


class TinyNet(nn.Sequential):
    """Three small stages, which a CPU trains in seconds."""

    def __init__(self) -> None:
        super().__init__()
        for number, (before, after) in enumerate([(3, 16), (16, 32), (32, 64)], 1):
            convolution = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
            stage = nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))
            self.add_module(f"stage{number}", stage)

    def forward(self, features: Tensor) -> Any:
        return [features := stage(features) for stage in self]


def tiny_backbone(size: Sequence[int] | None = None) -> tuple[Backbone, Preprocessing]:
    backbone = Backbone(TinyNet(), {"kind": "tiny"})
    backbone.title, backbone.default_dim = "the tiny net", 64
    return backbone, Preprocessing(size=as_size(size or (64, 32)))


def rebuilt_tiny_backbone(spec: Spec, **_: Any) -> Backbone:
    return tiny_backbone()[0]


def built_within(most_values: int, build: Callable[[], nn.Module]) -> nn.Module:
    """What `build` makes, unless it would take more memory than the file's weights can fill."""
    with torch.device("meta"):
        check_filled(sum(weight.numel() for weight in build().parameters()), most_values)
    return build()


def check_filled(needed: int, most_values: int) -> None:
    if needed > most_values:
        raise ValueError(f"it declares {needed:,} weights, but holds only {most_values:,}")
