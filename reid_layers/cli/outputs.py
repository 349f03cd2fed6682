"""What the commands that write reports and pictures have in common."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np


def check_distinct(inputs: Iterable[Path | None], outputs: dict[str, Path | None]) -> None:
    """Refuses an output, named by its option, that is also an input or another output."""
    taken = {path.resolve() for path in inputs if path}
    for name, path in outputs.items():
        if path and path.resolve() in taken:
            raise ValueError(f"{name} {path} would overwrite an input or another output")
        taken |= {path.resolve()} if path else set()


def image_reader(paths: np.ndarray | None, folder: Path) -> Callable[[int], np.ndarray]:
    """Reads the image of an embeddings file's row, for --sheet."""
    from reid_layers.data.images import read_image

    if paths is None:
        raise ValueError("--sheet needs an embeddings file with paths")

    def read(row: int) -> np.ndarray:
        path = folder / str(paths[row])
        if not path.is_file():
            raise ValueError(
                f"--sheet cannot find {path}; --images names where relative paths start"
            )
        return read_image(path)

    return read
