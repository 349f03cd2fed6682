"""Every door on shapes that no target names, beside its best peer and its floor; and start-up."""

from collections.abc import Iterator

import torch

from benchmarks.harness import Row, keep_freed_memory
from benchmarks.shapes import commands, data, evaluation, layers, matching, nets
from benchmarks.shapes.case import measure


def run() -> Iterator[Row]:
    keep_freed_memory()
    for doors in (matching, layers, evaluation, nets, data):
        torch.manual_seed(0)
        yield from map(measure, doors.cases())
    yield from commands.rows()
