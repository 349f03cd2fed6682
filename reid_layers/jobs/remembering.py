"""The step of `reid-layers match --site` that names the rows by a site's file."""

import contextlib
import dataclasses
import math
import os
from typing import Any

import numpy as np

from reid_layers.core.files import PathLike
from reid_layers.core.words import counted
from reid_layers.data import EmbeddingsFile
from reid_layers.data.footage.recordings import FrameFolder
from reid_layers.data.footage.rows import BoxTable
from reid_layers.jobs.crops import reopened_recordings
from reid_layers.jobs.naming import Names, Rule, matching_bar
from reid_layers.matching import Site
from reid_layers.matching.problem import Problem
from reid_layers.matching.site.site import Added
from reid_layers.matching.summary import quality_lines

# Dated footage has seconds since 1970. The rest starts at 0, and is not three years long.
_FIRST_DATE = 1e8
_MERGES_LISTED = 50


@dataclasses.dataclass(frozen=True)
class Remembering:
    """A site's file, and the days for which it is to keep tracks from now on."""

    path: PathLike
    keep_days: float | None = None

    def check(self, rule: Rule) -> None:
        if not rule.learns or rule.effort != 1:
            raise ValueError(
                "--site learns by itself, so it takes no threshold, --complete or --effort"
            )
        if self.keep_days is not None and not 0 < self.keep_days <= math.inf:
            raise ValueError(f"--keep-days must be above 0, got {self.keep_days}")

    def check_model(self, file: EmbeddingsFile) -> None:
        """Reads none of the file's embeddings, so that a fault shows before those are made."""
        if self.keep_days not in (None, math.inf) and file.spans is None:
            raise ValueError("--keep-days needs times, and these rows have none")
        if os.path.exists(self.path) and os.path.getsize(self.path):
            with Site(self.path, read_only=True) as site:
                site.check_model(file.embeddings.shape[1], file.model)

    def name_rows(
        self, file: EmbeddingsFile, rule: Rule, images: PathLike, progress: bool
    ) -> Names:
        """Adds the rows to the site."""
        file = file.under(rule.metric)
        retention = self.keep_days and self.keep_days * 24 * 3600
        with Site(self.path, metric=file.resolved_metric(), retention=retention) as site:
            with matching_bar(progress) as report:
                found = add_file(site, file, images, travel=rule.travel, progress=report)
            everyone = len(site.identities())
        identities, labels = np.asarray(found.identities), rule.known_labels(file)
        problem = Problem.read(len(identities), file.cameras, tracks=file.tracks, spans=file.spans)
        here = counted(len(np.unique(identities)), "identities")
        lines = [
            f"{len(identities):,} rows, of which {found.repeated:,} were in {self.path} already",
            f"{here} here, and {everyone:,} in the site",
        ]
        merges = [f"{number} is now {heir}" for number, heir in sorted(found.merged.items())]
        if merges:
            more = f", and {len(merges) - _MERGES_LISTED:,} more" * (len(merges) > _MERGES_LISTED)
            lines.append(f"Turned out to be one person: {', '.join(merges[:_MERGES_LISTED])}{more}")
        if _is_undated(file):
            lines.append("The clips' names give no times, so new ones were put after all others")
        lines += quality_lines(identities, problem, labels)
        return Names(
            identities, np.asarray(found.confidence), None, labels, "\n".join(lines), found.merged
        )


def _is_undated(file: EmbeddingsFile) -> bool:
    return (
        file.footage is not None and file.spans is not None and not (file.spans > _FIRST_DATE).any()
    )


def add_file(site: Site, file: EmbeddingsFile, images: PathLike, **options: Any) -> Added:
    """Relative paths start from the folder `images`."""
    return site.add(
        file.embeddings,
        file.cameras,
        tracks=file.tracks,
        spans=file.spans,
        boxes=file.boxes,
        model=file.model,
        follows=_is_undated(file),
        paths=_picture_files(file, images),
        frames=file.frames,
        **options,
    )


def _picture_files(file: EmbeddingsFile, images: PathLike) -> list[str] | None:
    """Each row's video or image, by its whole path."""
    if file.paths is None:
        return None
    paths = [os.path.abspath(os.path.join(images, path)) for path in file.paths.tolist()]
    if file.footage is not None and any(map(os.path.isdir, set(paths))):
        table = BoxTable.from_arrays(file.footage, len(paths), "the file")
        # A site needs no pictures, so they may be gone.
        with contextlib.suppress(OSError, ValueError):
            recordings = reopened_recordings(table, images)
            for row, (clip, frame) in enumerate(
                zip(table.clips[table.embedded], np.asarray(file.frames), strict=True)
            ):
                if isinstance(folder := recordings[clip], FrameFolder):
                    paths[row] = os.path.abspath(folder.images[frame])
    return paths
