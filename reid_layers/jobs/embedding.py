"""`reid-layers embed`: from footage or images to an embeddings file."""

import contextlib
import dataclasses
import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from reid_layers.core.files import PathLike, check_outputs, written_whole
from reid_layers.core.words import counted
from reid_layers.data import EmbeddingsFile, Footage, ImageSet
from reid_layers.data.footage.clips import Clip
from reid_layers.data.footage.rows import BoxTable, footage_rows
from reid_layers.jobs.sources import files_of, open_source
from reid_layers.models import Embedder, embed, embed_crops, load_model
from reid_layers.models.embedding import ModelLike
from reid_layers.models.sharing import is_first, shared_map

Say = Callable[[str], object]


def embed_source(
    source: PathLike | Footage | ImageSet,
    out: PathLike | None = None,
    *,
    model: ModelLike = None,
    source_options: Mapping[str, Any] | None = None,
    model_options: Mapping[str, Any] | None = None,
    say: Say | None = None,
    shared: bool = False,
    **running: Any,
) -> EmbeddingsFile:
    """Does what `reid-layers embed` does.

    Footage gives a row for each stretch of a track. Each finished clip is kept in a hidden folder
    beside `out` until that is written, so a call that was killed goes on where it stopped.

    Args:
        source: footage or images, or their path.
        out: the .npz file to write, if any.
        model: anything that `load_model` takes. None is the default model.
        source_options: keywords of `load_footage` or `load_images`.
        model_options: keywords of `load_model`.
        say: gets each line that the command prints; `print` will do.
        shared: under torchrun, share the work. Every process makes this call, and one writes.
        running: `batch_size`, `device`, `precision`, `workers` and `progress`, as for `embed`.

    Returns:
        The `EmbeddingsFile`, whether it was written or not.

    Raises:
        ValueError, OSError: An input is faulty, or `out` would replace one or cannot be written.
            All that can be is checked before the first image is embedded.
    """
    say = say if say and (not shared or is_first()) else str
    if out is not None and Path(out).suffix.lower() != ".npz":
        raise ValueError(f"--out {out} must end in .npz")
    check_outputs({"--out": out})
    opened = open_source(source, **source_options or {})
    if isinstance(opened, EmbeddingsFile):
        raise ValueError(f"{source} holds embeddings already; give footage or images")
    job = EmbeddingJob(opened, model, model_options, say)
    check_outputs({"--out": out}, [*job.model.files, *files_of(source, opened)])
    if out is None:
        return job.run(shared=shared, **running)

    parts = Path(out).with_name(f".{Path(out).name}.parts")
    file = job.run(parts=parts, shared=shared, **running)
    if shared:
        shared_map(file.save, [out])  # by the first process, while the others keep their parts
    else:
        file.save(out)
    shutil.rmtree(parts, ignore_errors=True)
    say(f"Wrote {counted(len(file.embeddings), 'embeddings')} of width {job.model.dim} to {out}")
    return file


class EmbeddingJob:
    """Embedding that is ready to run. `blank` is the file to come, with zeros for embeddings."""

    def __init__(
        self,
        source: Footage | ImageSet,
        model: ModelLike,
        model_options: Mapping[str, Any] | None,
        say: Say,
    ) -> None:
        say(source.describe())
        self.source, self.say = source, say
        self.model: Embedder = load_model(model, **model_options or {})
        say(f"Model: {self.model.describe()}")
        if isinstance(source, Footage):
            self.table, columns = footage_rows(source)
            columns["footage"] = vars(self.table)
        else:
            columns = source.columns()
        zeros = np.broadcast_to(np.float32(0), (len(columns["paths"]), self.model.dim))
        self.blank = EmbeddingsFile(zeros, **columns, **self.model.file_fields())

    def run(
        self,
        *,
        parts: Path | None = None,
        keep: Callable[[int, np.ndarray], None] | None = None,
        progress: bool = False,
        shared: bool = False,
        **running: Any,
    ) -> EmbeddingsFile:
        """Of footage, each clip's result is stored in `parts`, and `keep` gets each row's crop."""
        if isinstance(self.source, ImageSet):
            return embed(self.source, self.model, progress=progress, shared=shared, **running)
        clips, table = self.source.clips, self.table
        rows = [table.rows_of_clip(number) for number in range(len(clips))]
        settings = self.model.fingerprint, running.get("precision", "float32")
        reused: list[int] = []

        def crops(number: int) -> Iterator[np.ndarray]:
            with contextlib.closing(table.crops(clips[number].recording, rows[number])) as stream:
                for row, crop in zip(rows[number], stream, strict=False):
                    if keep:
                        keep(row, crop)
                    bar.update()
                    yield crop

        def embedded(number: int) -> np.ndarray:
            own = rows[number]
            if not len(own):
                return self.blank.embeddings[:0]
            part = parts and parts / _part_name(clips[number], table, own, settings)
            if part and (stored := _stored(part, (len(own), self.model.dim))) is not None:
                reused.append(number)
                bar.update(len(own))
                return stored
            values = np.concatenate(list(embed_crops(crops(number), self.model, **running)))
            if part:
                with written_whole(part) as scratch:
                    np.save(scratch, values)
            return values

        numbers, shown = range(len(clips)), progress and is_first()
        with tqdm(
            total=len(table.embedded), desc="embedding", unit="crop", disable=not shown
        ) as bar:
            if shared:
                values = shared_map(embedded, numbers, list(map(len, rows)))
            else:
                values = list(map(embedded, numbers))
        if reused:
            self.say(f"Took {counted(len(reused), 'clips')} from a run that was stopped")
        return dataclasses.replace(self.blank, embeddings=np.concatenate(values))


def _part_name(clip: Clip, table: BoxTable, rows: np.ndarray, settings: tuple[str, str]) -> str:
    """A name that changes with the video, its crops and the model."""
    statuses = [path.stat() for path in clip.recording.files]
    versions = [(status.st_size, status.st_mtime_ns) for status in statuses]
    digest = hashlib.sha256(ascii((clip.name, versions, settings)).encode())
    for column in (table.frames, table.boxes):
        digest.update(column[table.embedded[rows]].tobytes())
    return f"{digest.hexdigest()[:32]}.npy"


def _stored(part: Path, shape: tuple[int, int]) -> np.ndarray | None:
    try:
        values = np.load(part, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    return values if values.shape == shape else None
