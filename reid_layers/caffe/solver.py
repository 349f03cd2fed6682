"""Caffe's solvers, as a torch optimiser and a schedule."""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reid_layers.caffe import schema, sources, text
from reid_layers.caffe.definition import CaffeError, refuse_unknown
from reid_layers.caffe.loader import load
from reid_layers.caffe.net import Net, as_tuple
from reid_layers.files import PathLike

METHODS = ("sgd", "nesterov", "adagrad", "rmsprop", "adadelta", "adam")
Settings = dict[str, Any]


def _multistep(s: Settings, iteration: int) -> float:
    # Caffe passes at most one of the values in each iteration.
    steps = list(accumulate(s["stepvalue"], lambda before, value: max(before + 1, value)))
    return s["gamma"] ** bisect.bisect_right(steps, iteration)


# The share of base_lr at an iteration.
POLICIES: dict[str, Callable[[Settings, int], float]] = {
    "fixed": lambda s, i: 1.0,
    "step": lambda s, i: s["gamma"] ** (i // s["stepsize"]),
    "multistep": _multistep,
    "exp": lambda s, i: s["gamma"] ** i,
    "inv": lambda s, i: (1 + s["gamma"] * i) ** -s["power"],
    "poly": lambda s, i: max(1 - i / s["max_iter"], 0) ** s["power"],
    "sigmoid": lambda s, i: (1 + math.tanh(s["gamma"] * (i - s["stepsize"]) / 2)) / 2,
    "stepdecr": lambda s, i: 1 - s["gamma"] * (i // s["stepsize"]),
    "smoothstep": lambda s, i: s["gamma"] ** (i / s["stepsize"]),
}


class Schedule(torch.optim.lr_scheduler.LRScheduler):
    """A solver's lr_policy. Step it after each step of the optimiser."""

    def __init__(self, optimizer: torch.optim.Optimizer, settings: Settings) -> None:
        self.settings = settings
        super().__init__(optimizer)

    def rate(self, iteration: int) -> float:
        """The learning rate before any lr_mult."""
        settings = self.settings
        rate = settings["base_lr"] * POLICIES[settings["lr_policy"]](settings, iteration)
        return rate if settings["min_lr"] is None else max(rate, settings["min_lr"])

    def get_lr(self) -> list[float | Tensor]:
        rate = self.rate(self.last_epoch)
        return [rate * group.get("lr_mult", 1.0) for group in self.optimizer.param_groups]


class Optimizer(torch.optim.Optimizer):
    """Caffe's updates. Unlike torch's, its momentum holds steps that the rate has already scaled.

    It expects the mean gradient of the iter_size batches of an iteration.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], settings: Settings) -> None:
        names = "type", "momentum", "momentum2", "rms_decay", "delta", "regularization_type"
        defaults = {name: settings[name] for name in (*names, "weight_decay")}
        # Caffe clips the sum of the batches' gradients.
        limit = settings["clip_gradients"] / settings["iter_size"]
        super().__init__(groups, {**defaults, "lr": settings["base_lr"], "gradient_limit": limit})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        learnt = [
            (w, group) for group in self.param_groups for w in group["params"] if w.requires_grad
        ]
        gradients = [w.grad for w, _ in learnt if w.grad is not None]
        shrink = None
        if (limit := self.param_groups[0]["gradient_limit"]) >= 0 and gradients:
            norm = torch.nn.utils.get_total_norm(gradients)
            shrink = torch.where(norm > limit, limit / norm, 1)
        for weight, group in learnt:
            # Caffe also decays, and keeps moving, a weight that the loss does not reach.
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradient = gradient if shrink is None else gradient * shrink.to(gradient.device)
            if group["weight_decay"]:
                pull = weight.sign() if group["regularization_type"] == "L1" else weight
                gradient = gradient.add(pull, alpha=group["weight_decay"])
            weight.sub_(self._change(self.state[weight], gradient, group))
        return loss

    @staticmethod
    def _change(state: dict[str, Any], gradient: Tensor, group: dict[str, Any]) -> Tensor:
        def average(name: str, value: Tensor, decay: float, share: float) -> Tensor:
            if name not in state:
                state[name] = torch.zeros_like(value)
            return state[name].mul_(decay).add_(value, alpha=share)

        rate, momentum, delta = group["lr"], group["momentum"], group["delta"]
        match group["type"]:
            case "sgd":
                return average("velocity", gradient, momentum, rate)
            case "nesterov":
                velocity = average("velocity", gradient, momentum, rate)
                return (momentum * velocity).add_(gradient, alpha=rate)
            case "adagrad":
                return rate * gradient / (average("squares", gradient**2, 1, 1).sqrt() + delta)
            case "rmsprop":
                squares = average(
                    "squares", gradient**2, group["rms_decay"], 1 - group["rms_decay"]
                )
                return rate * gradient / (squares.sqrt() + delta)
            case "adadelta":
                squares = average("squares", gradient**2, momentum, 1 - momentum)
                change = gradient * ((state.get("changes", 0) + delta) / (squares + delta)).sqrt()
                average("changes", change**2, momentum, 1 - momentum)
                return rate * change
        count = state["step"] = state.get("step", 0) + 1
        mean = average("mean", gradient, momentum, 1 - momentum)
        squares = average("squares", gradient**2, group["momentum2"], 1 - group["momentum2"])
        correction = math.sqrt(1 - group["momentum2"] ** count) / (1 - momentum**count)
        return rate * correction * mean / (squares.sqrt() + delta)


def _read(path: PathLike) -> tuple[Any, Settings]:
    proto, unknown = text.parse(path, "Solver")
    names = [f.name for f in proto.DESCRIPTOR.fields if not f.message_type]
    settings = {name: getattr(proto, name) for name in names}
    settings = {k: v if isinstance(v, str | int | float) else list(v) for k, v in settings.items()}
    settings["min_lr"] = schema.optional(proto, "min_lr")
    older = proto.HasField("solver_type")
    method = settings["type"] = schema.choice(proto, "solver_type") if older else proto.type.lower()
    needs_stepsize = proto.lr_policy in ("step", "sigmoid", "stepdecr", "smoothstep")
    problems = {
        "this is a net, not a solver": any(place for place in unknown),
        "give type or solver_type, not both": older and proto.HasField("type"),
        f"type must be one of {', '.join(METHODS)}, got {proto.type!r}": method not in METHODS,
        f"lr_policy must be one of {', '.join(POLICIES)}, got {proto.lr_policy!r}": proto.lr_policy
        not in POLICIES,
        "base_lr must be given, and not negative": not (
            proto.HasField("base_lr") and 0 <= proto.base_lr < math.inf
        ),
        "this lr_policy needs a stepsize above 0": needs_stepsize and proto.stepsize < 1,
        "this lr_policy needs a max_iter above 0": proto.lr_policy == "poly" and proto.max_iter < 1,
        "iter_size must be above 0": proto.iter_size < 1,
        "momentum must be from 0 to below 1": not 0 <= proto.momentum < 1,
        f"{method} takes no momentum": method in ("adagrad", "rmsprop") and proto.momentum,
        "regularization_type must be L1 or L2": proto.regularization_type not in ("L1", "L2"),
    }
    try:
        if not any(place for place in unknown):
            refuse_unknown(unknown[()])
        for problem, applies in problems.items():
            if applies:
                raise ValueError(problem)
    except ValueError as error:
        raise CaffeError(f"{path}: {error}") from None
    return proto, settings


def _load_net(
    proto: Any, path: PathLike, caffemodel: PathLike | None, options: dict[str, Any]
) -> Net:
    def found(name: str) -> Path:
        if not (file := sources.named_file(name, path)):
            raise CaffeError(f"{path} names {name!r}, which is neither there nor beside the solver")
        return file

    name = proto.train_net or proto.net
    if not (name or proto.HasField("net_param") or proto.HasField("train_net_param")):
        raise CaffeError(f"{path} names no net, so give one")
    state = {
        "stages": proto.train_state.stage,
        "level": schema.optional(proto.train_state, "level"),
    }
    if caffemodel is None and proto.weights:
        if len(proto.weights) > 1:
            raise CaffeError(f"{path} names several weights files; give one as caffemodel")
        caffemodel, state["finetune"] = found(proto.weights[0]), True
    return load(found(name) if name else path, caffemodel, **{"phase": "train", **state, **options})


class Solver:
    """Trains as a solver prototxt says.

    Args:
        net: Any module. By default, the net that the solver names, in the train phase.
        caffemodel, options: Go to `load`, when it loads that net.

    Attributes:
        optimizer, schedule: An ordinary optimiser and scheduler, for a training loop of your own.
        iter_size: How many batches make an iteration.
        max_iter: How many iterations the solver asks for.
    """

    def __init__(
        self,
        prototxt: PathLike,
        net: nn.Module | None = None,
        *,
        caffemodel: PathLike | None = None,
        **options: Any,
    ) -> None:
        proto, settings = _read(prototxt)
        if net is not None and (caffemodel or options or not isinstance(net, nn.Module)):
            raise ValueError("give net as a module, or else caffemodel= and other options of load")
        self.net: Any = _load_net(proto, prototxt, caffemodel, options) if net is None else net
        self.iter_size, self.max_iter = proto.iter_size, proto.max_iter
        multipliers = {
            part.layers.get_parameter(name): pair
            for part in self.net.modules()
            if isinstance(part, Net)
            for name, pair in part.multipliers.items()
        }
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for weight in self.net.parameters():
            groups.setdefault(multipliers.get(weight, (1.0, 1.0)), []).append(weight)
        described = [
            {"params": weights, "lr_mult": rate, "weight_decay": proto.weight_decay * decay}
            for (rate, decay), weights in groups.items()
        ]
        self.optimizer = Optimizer(described, settings)
        self.schedule = Schedule(self.optimizer, settings)

    @property
    def iteration(self) -> int:
        return self.schedule.last_epoch

    def step(self, batches: Iterator[Sequence[Tensor] | Tensor]) -> Tensor:
        """One iteration on the next iter_size batches of inputs. Gives the mean loss."""
        if not isinstance(batches, Iterator):
            raise ValueError("batches must be an iterator, such as iter(loader)")
        self.optimizer.zero_grad()
        losses = []
        for _ in range(self.iter_size):
            if (batch := next(batches, None)) is None:
                raise ValueError(f"batches ran out in iteration {self.iteration}")
            loss = self.net.loss(*as_tuple(batch)) / self.iter_size
            loss.backward()
            losses.append(loss.detach())
        self.optimizer.step()
        self.schedule.step()
        return torch.stack(losses).sum()
