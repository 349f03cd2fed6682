"""The module that a Caffe net becomes."""

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from reid_layers.caffe.definition import Shape
from reid_layers.caffe.preprocessing import Preprocessing

if TYPE_CHECKING:
    from reid_layers.caffe.inference import InferenceNet


class Net(nn.Module):
    """A Caffe net: `net(*inputs)` gives one tensor, or a tuple in the order of `outputs`.

    Attributes:
        layers: The modules, under their names in Caffe, with "_" for ".".
        inputs, outputs: Names of blobs.
        renamed: The name in Caffe of each layer whose key differs from it.
        input_shapes: The shapes that the file declares. Other sizes work wherever they do in Caffe.
        loss_weights: The weight in the objective of each output that has one.
        multipliers: Each parameter's lr_mult and decay_mult, where they are not both 1.
        preprocessing: How each input is made from images, where that is known.
    """

    # The format of the state dict, which torch stores in it.
    _version = 1
    layers: nn.ModuleDict
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.renamed: dict[str, str] = {}
        self.input_shapes: dict[str, Shape] = {}
        self.loss_weights: dict[str, float] = {}
        self.multipliers: dict[str, tuple[float, float]] = {}
        self.preprocessing: dict[str, Preprocessing] = {}

    def objective(self, outputs: Tensor | Sequence[Tensor]) -> Tensor:
        """What Caffe minimises: the weighted sum of the losses among `outputs`."""
        if not self.loss_weights:
            raise ValueError(f"none of the outputs {self.outputs} has a loss_weight")
        blobs = dict(zip(self.outputs, as_tuple(outputs), strict=True))
        first, *rest = (blobs[name].sum() * weight for name, weight in self.loss_weights.items())
        return sum(rest, first)

    def loss(self, *inputs: Tensor) -> Tensor:
        """Runs the net, and gives its objective."""
        return self.objective(self(*inputs))

    def share(self, name: str, owner: str) -> None:
        """Makes a parameter, such as "conv2.weight", the same as another with as many values."""
        key, _, attribute = name.partition(".")
        shared, own = self.layers.get_parameter(owner), self.layers.get_parameter(name)
        path, _, attribute = attribute.rpartition(".")
        module = self.layers[key].get_submodule(path)
        setattr(module, attribute, shared)
        if own.shape != shared.shape:
            reshaped = _Reshaped(own.shape)
            nn.utils.parametrize.register_parametrization(module, attribute, reshaped, unsafe=True)

    def set_multipliers(self, multipliers: Mapping[str, tuple[float, float]]) -> None:
        """Sets lr_mult and decay_mult by names such as "conv1.bias". A rate of 0 freezes."""
        for name, (rate, _) in multipliers.items():
            self.layers.get_parameter(name).requires_grad_(rate != 0)
        self.multipliers.update(multipliers)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        if metadata.get("version", 1) > self._version:
            raise ValueError("these weights were written by a later release of reid_layers")
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def for_inference(self) -> "InferenceNet":
        """A faster copy that cannot be trained, with the weights as they are now."""
        from reid_layers.caffe.inference import InferenceNet

        return InferenceNet(self)


class _Reshaped(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, weight: Tensor) -> Tensor:
        return weight.reshape(self.shape)


class Step(NamedTuple):
    """One call of a layer, on numbered values."""

    key: str
    bottoms: tuple[int, ...]
    tops: tuple[int, ...]


class Program:
    """Calls layers in order, and lets go of each value after its last use."""

    def __init__(
        self, inputs: Iterable[int], steps: Iterable[Step], outputs: Iterable[int]
    ) -> None:
        self.inputs, self.steps, self.outputs = tuple(inputs), list(steps), tuple(outputs)
        last_use = {v: i for i, step in enumerate(self.steps) for v in step.tops + step.bottoms}
        self.finished: list[list[int]] = [[] for _ in self.steps]
        for value, i in last_use.items():
            if value not in self.outputs:
                self.finished[i].append(value)

    def run(
        self, layers: Mapping[str, Callable[..., Any]] | nn.ModuleDict, inputs: Sequence[Any]
    ) -> Any:
        values = dict(zip(self.inputs, inputs, strict=True))
        for (key, bottoms, tops), finished in zip(self.steps, self.finished, strict=True):
            try:
                result = layers[key](*[values[value] for value in bottoms])
            except (RuntimeError, ValueError, IndexError, TypeError) as error:
                error.add_note(f"in layer {key!r}")
                raise
            for i, value in enumerate(tops):
                values[value] = result if len(tops) == 1 else result[i]
            for value in finished:
                del values[value]
        if len(self.outputs) == 1:
            return values[self.outputs[0]]
        return tuple([values[value] for value in self.outputs])


class Description(NamedTuple):
    """A layer in plain values, with the class and the arguments that build its module."""

    key: str
    name: str
    type: str
    module: builtins.type[nn.Module]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    top_shapes: list[Shape | None]
    weight_count: int
    shares: dict[str, str]
    twin: str | None


class LoadedNet(Net):
    """A net that follows its prototxt step by step."""

    program: Program
    # What the prototxt said, for writing the net out again.
    descriptions: list[Description]
    blob_names: list[str]

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleDict()

    def forward(self, *inputs: Tensor) -> Any:
        check_inputs(self.inputs, inputs)
        return self.program.run(self.layers, inputs)


def check_inputs(names: Sequence[str], inputs: Sequence[Tensor]) -> None:
    if len(inputs) != len(names):
        raise ValueError(f"the net takes the inputs {tuple(names)}, got {len(inputs)} of them")


def as_tuple(outputs: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
