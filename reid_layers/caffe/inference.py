"""A net made ready for inference."""

import copy
from typing import Any

from torch import Tensor, nn

from reid_layers.caffe.net import Net


class InferenceNet(nn.Module):
    """A frozen copy of a net."""

    def __init__(self, net: Net) -> None:
        super().__init__()
        self.net = copy.deepcopy(net).eval().requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Any:
        return self.net(*inputs)
