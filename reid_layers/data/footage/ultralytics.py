"""Reads Ultralytics' `labels` folder: one file for each frame that has a box.

A line is the class; the box's centre, width and height as shares of the frame; with
`save_conf=True` the confidence; and the track, if the box has one. A pose model adds its points
after the box, and a segmenting or oriented model writes a polygon in place of the box.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from reid_layers.data.footage.boxes import TrackedBoxes, checked_boxes, is_whole, read_text

ULTRALYTICS = "Ultralytics' labels"
_BOX, _POSE = 5, 5 + 17 * 3  # values up to the confidence


def read_labels(files: Mapping[int, Path], size: tuple[int, int]) -> TrackedBoxes:
    """From each frame's file, by the frame's number, and the frames' width and height."""
    places, frames, rows = [], [], []
    for frame, path in sorted(files.items()):
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if not line.strip():
                continue
            places.append(f"{number} of {path}")
            frames.append(frame)
            try:
                rows.append([float(value) for value in line.split()])
            except ValueError as error:
                raise ValueError(f"line {places[-1]} must hold only numbers") from error
            if len(rows[-1]) < _BOX:
                raise ValueError(f"line {places[-1]} needs a class and a box, got {line!r}")
    widths = {len(row) for row in rows}
    fixed = next((own for own in (_BOX, _POSE) if widths <= {own, own + 1, own + 2}), None)
    table = np.array(_boxes(rows, fixed) if fixed else _polygons(rows)).reshape(-1, 7)
    if (beyond := np.abs(table[:, 1:5]).max(1, initial=0) > 2).any():
        raise ValueError(f"line {places[beyond.argmax()]} needs its box as shares of the frame")
    boxes = table[:, 1:5] * np.tile(size, 2)
    if not (whole := is_whole(kinds := np.nan_to_num(table[:, 0], nan=-1))).all():
        raise ValueError(f"line {places[whole.argmin()]} needs a whole number as its class")
    classes = kinds.astype(np.int64)
    return checked_boxes(places, np.array(frames), table[:, 6], boxes, table[:, 5], classes)


def _boxes(rows: list[list[float]], fixed: int) -> list[list[float]]:
    """Class, left, top, width, height, confidence and track."""
    scored = any(len(row) == fixed + 2 or not all(map(_is_track, row[fixed:])) for row in rows)
    return [
        [kind, x - width / 2, y - height / 2, width, height, *_ending(row[fixed:], scored)]
        for row in rows
        for kind, x, y, width, height in [row[:_BOX]]
    ]


def _polygons(rows: list[list[float]]) -> list[list[float]]:
    # Points come in pairs, so a tracked line with a confidence has an odd number of values.
    tracked = [row for row in rows if _is_track(row[-1])]
    scored = 2 * sum(len(row) % 2 for row in tracked) > len(tracked)
    table = []
    for row in rows:
        end = len(row) - (1 if len(row) % 2 == 0 else 2 * scored)
        xs, ys = row[1:end:2], row[2:end:2]
        box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
        table.append([row[0], *box, *_ending(row[end:] if tracked else [], scored)])
    return table


def _is_track(value: float) -> bool:
    return value.is_integer()


def _ending(values: list[float], scored: bool) -> list[float]:
    """The confidence and the track, each NaN if it is absent."""
    return [*([] if scored else [np.nan]), *values, np.nan, np.nan][:2]
