"""Works with the other processes under torchrun."""

import contextlib
import gc
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from reid_layers.core.devices import in_process_group


def count() -> int:
    return dist.get_world_size() if in_process_group() else 1


def rank() -> int:
    return dist.get_rank() if in_process_group() else 0


def join(backend: str | None, **options: Any) -> None:
    """`init_process_group`, for a group that `leave` can free."""
    # torch imports this late, and it keeps whichever group there is then as its functions' default.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group(backend, **options)


def leave() -> None:
    """A group's threads end only once nothing refers to it. One that is still dropping its last
    tensor when Python exits aborts the process."""
    gc.collect()
    if in_process_group():
        dist.destroy_process_group()


@contextlib.contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins torchrun's processes for the block, unless the caller already has."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if not in_process_group() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            join("nccl" if device.type == "cuda" else "gloo")
            stack.callback(leave)
        yield


def from_first(produce: Callable[[], bytes], device: torch.device) -> bytes:
    """What the first process produces, in all of them, since machines need not share a disk."""
    content = produce() if rank() == 0 else b""
    if count() == 1:
        return content
    size = torch.tensor(len(content), device=device)
    dist.broadcast(size, 0)
    if not size:
        return b""
    buffer = torch.frombuffer(bytearray(content or int(size)), dtype=torch.uint8).to(device)
    dist.broadcast(buffer, 0)
    return buffer.cpu().numpy().tobytes()
