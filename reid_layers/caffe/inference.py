"""A net made ready for inference."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from reid_layers.caffe.engine import Engine
from reid_layers.caffe.folding import folded
from reid_layers.caffe.net import Net, check_count


class InferenceNet(nn.Module):
    """A frozen copy of a net in test mode, with batch norm folded away. It gives no gradients.

    In float32 on the CPU, the common layers run together in one native call. Elsewhere, and when
    compiled or exported, torch runs the folded layers with the channels last.
    """

    _engine: Engine | None

    def __init__(self, net: Net) -> None:
        super().__init__()
        self.inputs, self.outputs = net.inputs, net.outputs
        self.input_shapes, self.preprocessing = dict(net.input_shapes), dict(net.preprocessing)
        self.layers, self.program = folded(net)
        for layer in self.layers.values():
            if type(layer) is nn.Conv2d:
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        self._forget_engine()
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        check_count(self.inputs, inputs)
        if self._is_plain_call(inputs):
            if self._engine is None:
                self._engine = Engine(self.layers, self.program)
            return self._engine.run(*inputs)
        with torch.no_grad():
            results = self.program.run(self.layers, inputs)
        if isinstance(results, Tensor):
            return results.contiguous()
        return tuple(result.contiguous() for result in results)

    def _is_plain_call(self, inputs: tuple[Tensor, ...]) -> bool:
        if not self._is_float32_on_cpu or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return False
        return all(type(x) is Tensor and x.is_cpu and not x.requires_grad for x in inputs)

    def _forget_engine(self) -> None:
        """It holds packed copies of the weights, which must not outlive a change to them."""
        self._engine = None
        self._is_float32_on_cpu = all(
            x.is_cpu and x.dtype == torch.float32 for x in self.parameters()
        )

    def train(self, mode: bool = True) -> Self:
        """Stays in test mode, as a frozen part of a model in training should."""
        return super().train(False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._forget_engine()
        return self

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._forget_engine()
        super()._load_from_state_dict(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_engine": None}
