"""Footage as it has been read: clips, each a recording with the people that a tracker saw in it."""

import dataclasses
import itertools
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from reid_layers.core.words import counted
from reid_layers.data.footage.boxes import TrackedBoxes
from reid_layers.data.footage.recordings import Recording

_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_./]?(\d\d)[-_T /]?(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
)


@dataclasses.dataclass(eq=False)
class Clip:
    """One recording of one camera.

    Attributes:
        name: its path in the footage without a suffix, such as "door" or "door/monday".
        boxes: the people, with frames counted from 1.
        track_files: what the boxes were read from.
        read_as: their format, and how its frames were counted.
        start: the time of the first frame, in seconds.
    """

    name: str
    camera: str
    recording: Recording
    boxes: TrackedBoxes
    track_files: list[Path]
    read_as: str
    start: float = 0.0

    @property
    def times(self) -> np.ndarray:
        """Each box's time in seconds."""
        return self.start + self.recording.times[self.boxes.frames - 1]


@dataclasses.dataclass(eq=False)
class Footage:
    """What `load_footage` gives.

    Attributes:
        clips: each recording, with its camera, its start and its tracker's boxes.
        notes: what was left out or assumed.
    """

    clips: list[Clip]
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        """All that is read."""
        return [path for clip in self.clips for path in clip.recording.files + clip.track_files]

    def describe(self) -> str:
        """What the input was taken for, with its counts."""
        tracks = [clip.boxes.tracks for clip in self.clips]
        counts = {
            "cameras": len({clip.camera for clip in self.clips}),
            "clips": len(self.clips),
            "frames": sum(len(clip.recording) for clip in self.clips),
            "tracks": sum(len(np.unique(own[own >= 0])) for own in tracks),
            "boxes": sum(map(len, tracks)),
        }
        formats = Counter(clip.read_as for clip in self.clips)
        lines = [
            "Read as footage: " + ", ".join(counted(n, name) for name, n in counts.items()),
            *(f"{counted(n, 'clips')} with {read_as}" for read_as, n in formats.items()),
            *self.notes,
        ]
        return "\n  ".join(lines)


def set_starts(clips: list[Clip], stated: list[float | None]) -> list[str]:
    """Puts each camera's clips on one clock, in place, and says how.

    A clip starts when `stated` or the date and time in its name say. Without them, a camera's clips
    follow each other in their order.
    """
    by_camera: dict[str, list[Clip]] = {}
    for clip in clips:
        by_camera.setdefault(clip.camera, []).append(clip)
    stamps = {
        clip.name: _stamp(clip.name) if start is None else start
        for clip, start in zip(clips, stated, strict=True)
    }
    all_dated = not np.isnan(list(stamps.values())).any()
    notes = ["clips start at the times that their names or their list give"] * all_dated
    for camera, own in by_camera.items():
        starts = np.array([stamps[clip.name] for clip in own])
        if not np.isnan(starts).any():
            for clip, start in zip(own, starts - (0 if all_dated else starts.min()), strict=True):
                clip.start = float(start)
        elif len(own) > 1:
            notes.append(f"the {len(own):,} clips of {camera} follow each other, in order of name")
        for earlier, later in itertools.pairwise(sorted(own, key=lambda clip: clip.start)):
            later.start = max(later.start, earlier.start + earlier.recording.duration)
    return notes


def _stamp(name: str) -> float:
    found = _STAMP.search(name)
    try:
        moment = datetime.strptime("".join(found.groups()) if found else "", "%Y%m%d%H%M%S")
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=UTC).timestamp()
