"""Shares jobs among the processes that torchrun starts, on one machine or several."""

import atexit
import datetime
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch.distributed as dist

from reid_layers.core import processes
from reid_layers.core.devices import in_process_group

Job = TypeVar("Job")
Result = TypeVar("Result")
# A process with short videos may wait long for one with long ones. torchrun ends all if one dies.
_PATIENCE = datetime.timedelta(days=7)


def process_count() -> int:
    """How many processes torchrun started, or 1."""
    if in_process_group():
        return dist.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def is_first() -> bool:
    """Whether this is the process that writes and prints."""
    if in_process_group():
        return dist.get_rank() == 0
    return process_count() == 1 or int(os.environ["RANK"]) == 0


def shared_map(
    function: Callable[[Job], Result], jobs: Sequence[Job], costs: Sequence[float] | None = None
) -> list[Result]:
    """`[function(job) for job in jobs]` in every process, each of which does a share.

    Every process must call it with the same jobs. `costs` help to make the shares even. A
    ValueError or an OSError in one process is raised in all.
    """
    count = process_count()
    if count == 1:
        return [function(job) for job in jobs]
    if not in_process_group():
        processes.join("gloo", timeout=_PATIENCE)
        atexit.register(processes.leave)
    group = _host_group(dist.group.WORLD)
    weights = [1.0] * len(jobs) if costs is None else [float(cost) for cost in costs]
    if any(other != weights for other in _gathered(weights, group)):
        raise ValueError("the processes found different inputs; every machine needs the same files")
    own: dict[int, Result] | Exception
    try:
        own = {index: function(jobs[index]) for index in _shares(weights, count)[dist.get_rank()]}
    except (ValueError, OSError) as error:
        own = error
    results: dict[int, Result] = {}
    for share in _gathered(own, group):
        if isinstance(share, Exception):
            raise share
        results |= share
    return [results[index] for index in range(len(jobs))]


def _shares(costs: Sequence[float], count: int) -> list[list[int]]:
    """The dearest job first, each to the process that has least so far."""
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        least = loads.index(min(loads))
        shares[least].append(index)
        loads[least] += costs[index]
    return [sorted(share) for share in shares]


@functools.cache
def _host_group(world: Any) -> Any:
    """Results are on the CPU, whichever backend the caller's own group has."""
    # A group that is still held at exit may abort the process.
    atexit.register(_host_group.cache_clear)
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


def _gathered(value: Any, group: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value, group)
    return values
