"""A list of person images, with what is known about each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from reid_layers.core.arrays import as_array
from reid_layers.core.ids import is_unknown, track_observations
from reid_layers.core.words import counted
from reid_layers.data.columns import Columns
from reid_layers.data.images import cut_out, read_frame, read_image


@dataclasses.dataclass(eq=False)
class ImageSet(Columns):
    """Images of people, with one row for each. No file is read until `read` asks for it.

    Attributes:
        paths: (N,), the images' files; or with `pixels`, only their names.
        cameras, labels: (N,) integers or text. A label of -1 is unknown.
        tracks: (N,) integers or text, numbered within each camera.
        spans: (N, 2), each row's start and end.
        pixels: the images as RGB bytes, if they are in memory already.
        boxes: (N, 4), left, top, width and height, in pixels. Each image is then a frame, from
            which `read` cuts the row's box.
        frames: (N,) frame numbers.
        cropped: the boxes were cut out already, and only say where each person was.
        taken_for: what the reader took its input for.

    Raises:
        ValueError: A column has the wrong shape or kind.
    """

    paths: np.ndarray
    cameras: np.ndarray
    labels: np.ndarray | None = None
    tracks: np.ndarray | None = None
    spans: np.ndarray | None = None
    pixels: np.ndarray | Sequence[np.ndarray] | None = dataclasses.field(default=None, repr=False)
    boxes: np.ndarray | None = None
    frames: np.ndarray | None = None
    cropped: bool = False
    taken_for: str | None = None

    def __post_init__(self) -> None:
        if (paths := as_array("paths", self.paths)).ndim != 1:
            raise ValueError(f"paths must be a list of files, got shape {paths.shape}")
        self._check_columns(len(paths))
        if self.pixels is not None and len(self.pixels) != len(self):
            raise ValueError(f"pixels must hold {len(self)} images, got {len(self.pixels)}")

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, row: int) -> np.ndarray:
        """One person's image.

        Args:
            row: its number in the set.

        Returns:
            (height, width, 3) RGB bytes.

        Raises:
            ValueError: The image is corrupt, or its box lies outside it.
            OSError: Its file cannot be read.
        """
        path = self.paths[row]
        box = None if self.boxes is None or self.cropped else self.boxes[row]
        if self.pixels is None:
            return read_image(path) if box is None else cut_out(read_frame(path), box, path)
        image = np.ascontiguousarray(self.pixels[row])
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise ValueError(
                f"pixels of {path} must be uint8 of shape (height, width, 3), "
                f"got {image.dtype} of shape {image.shape}"
            )
        return image if box is None else cut_out(image, box, path)

    def reading_order(self) -> np.ndarray:
        """The rows in an order in which `read` decodes each frame once for all of its boxes."""
        if self.boxes is None or self.cropped or self.pixels is not None:
            return np.arange(len(self))
        return np.argsort(self.paths, kind="stable")

    def subset(self, rows: Any) -> "ImageSet":
        """Picks some rows.

        Args:
            rows: a mask, a slice or a list of indices.

        Returns:
            A new set of them.
        """
        picked = np.arange(len(self))[
            rows if isinstance(rows, slice) else as_array("rows", rows).tolist()
        ]
        columns: dict[str, Any] = {name: values[picked] for name, values in self.columns().items()}
        if self.pixels is not None:
            columns["pixels"] = [self.pixels[row] for row in picked]
        return dataclasses.replace(self, **columns)

    def describe(self) -> str:
        """One line: what the input was taken for, and how much of everything it holds."""
        counts = [counted(len(self), "images")]
        if self.has_cameras:
            counts.append(counted(len(np.unique(self.cameras)), "cameras"))
        else:
            counts.append("no cameras")
        if self.tracks is not None and self.has_cameras:
            first, _ = track_observations(self.cameras, self.tracks, len(self))
            counts.append(counted(len(first), "tracks"))
        if self.labels is None:
            counts.append("no labels")
        else:
            unknown = is_unknown(self.labels)
            counts.append(counted(len(np.unique(self.labels[~unknown])), "people"))
            if unknown.any():
                counts.append(counted(unknown.sum(), "images") + " without a label")
        counts.append("no times" if self.spans is None else "with times")
        return (f"Read as {self.taken_for}: " if self.taken_for else "") + ", ".join(counts)
