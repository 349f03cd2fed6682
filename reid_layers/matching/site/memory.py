"""A site's sightings as arrays, which follow its file whoever writes to that."""

import collections
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reid_layers.core.ids import ranks_within
from reid_layers.matching.learning.rows import WIDTH
from reid_layers.matching.site.knowledge import Knowledge, load_knowledge
from reid_layers.matching.site.store import Store
from reid_layers.matching.site.stretches import Stretches, load_stretches

# `number` is the identity today, and `given` the one that the sighting first got. `cluster` is the
# search's latest opinion, which unlike a number may change.
_NAMES = ("id", "camera", "start", "end", "rows", "stretches", "number", "given", "cluster")
_COLUMNS = np.dtype([(name, float if name in ("start", "end") else np.int64) for name in _NAMES])
_BLOCK = 4096


def _hashed(track: str | None) -> int | None:
    return None if track is None else zlib.crc32(track.encode())


class Memory:
    """A *sighting* is a track, or a part of one that was cut. Their *places* here have no order.

    Attributes:
        settings: the file's, with 0 for any that is not set. `commit` writes them back.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.clear()

    def clear(self) -> None:
        self.settings: dict[str, Any] = collections.defaultdict(int)
        self.cameras: list[Any] = []
        self.knowledge: Knowledge | None = None
        self._places: dict[int, int] = {}
        self._columns = {name: np.empty(0, _COLUMNS[name]) for name in _NAMES}
        self._columns |= {name: np.empty((0, 0), np.float32) for name in ("mean", "vector")}

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column][: len(self)]

    @property
    def vectors(self) -> Tensor:
        """Of the means, under the look that was last learnt."""
        return torch.from_numpy(self["vector"])

    def places(self, ids: np.ndarray) -> np.ndarray:
        return np.array([self._places[own] for own in ids.tolist()], np.int64)

    def among(self, column: str, values: Any) -> np.ndarray:
        """The places that have one of these values, oldest first."""
        return self.by_age(np.flatnonzero(np.isin(self[column], values)))

    def latest(self, column: str, values: Any, most: int) -> np.ndarray:
        """The places of the newest sightings that have each of these values, up to `most`."""
        places = self.among(column, values)
        return places[ranks_within(self[column][places], -self["id"][places]) < most]

    def of_track(self, camera: int, track: str | None, most: int = -1) -> np.ndarray:
        """The places of the sightings that have this track's name, newest first."""
        query = "SELECT id FROM sightings WHERE track_hash = ? AND camera = ? AND track = ?"
        found = self.store.run(
            f"{query} ORDER BY id DESC LIMIT ?", _hashed(track), camera, track, most
        )
        return self.places(np.array([own for (own,) in found]))

    def by_age(self, places: np.ndarray) -> np.ndarray:
        return places[np.argsort(self["id"][places])]

    def stretches(self, places: np.ndarray) -> Stretches:
        """Owned by their sightings' ids, which ascend."""
        places = self.by_age(places)
        means = self["mean"][places].reshape(len(places), self.settings["width"])
        return load_stretches(self.store, self["id"][places], means)

    def fresh(self, counter: str, count: int | np.integer = 1) -> np.ndarray:
        """Values that the counter never gave before."""
        self.settings[counter] += int(count)
        return np.arange(self.settings[counter] - count, self.settings[counter])

    def change(self, column: str, places: np.ndarray, values: Any) -> None:
        """In the file too."""
        values = np.broadcast_to(values, len(places))
        differs = self[column][places] != values
        places, values = places[differs], values[differs]
        self[column][places] = values
        self.store.run_many(
            f"UPDATE sightings SET {column} = ?, revision = {self.revision} WHERE id = ?",
            zip(values.tolist(), self["id"][places].tolist(), strict=True),
        )

    def save(self, places: np.ndarray, confidence: np.ndarray, tracks: list[str | None]) -> None:
        """Writes sightings that were `put` here to the file."""
        names = [*_NAMES, "confidence", "track", "track_hash", "revision"]
        columns = [self[name][places].tolist() for name in _NAMES]
        self.store.run_many(
            f"INSERT INTO sightings ({', '.join(names)}) VALUES ({', '.join('?' * len(names))}) "
            f"ON CONFLICT DO UPDATE SET {', '.join(f'{x} = excluded.{x}' for x in names[1:])}",
            zip(
                *columns,
                confidence.tolist(),
                tracks,
                map(_hashed, tracks),
                [self.revision] * len(places),
                strict=True,
            ),
        )

    @property
    def revision(self) -> int:
        """What marks the sightings that this transaction writes."""
        return self.settings["revision"] + 1

    def differs_from(self, settings: dict[str, Any]) -> bool:
        return any(settings.get(name, 0) != value for name, value in self.settings.items())

    def commit(self) -> None:
        self.settings["revision"] += 1
        self.store.save_settings(self.settings)

    def catch_up(self) -> None:
        """Reads what others wrote since the last call."""
        before, now = self.settings, collections.defaultdict(int, self.store.settings())
        if now["revision"] == before["revision"]:
            return
        self.settings = now
        self.cameras = [x for (x,) in self.store.run("SELECT name FROM cameras ORDER BY code")]
        if now["erasures"] != before["erasures"] and len(self):
            kept = np.array(self.store.run("SELECT id FROM sightings").fetchall())
            self.drop(np.flatnonzero(~np.isin(self["id"], kept)))
        if is_relearnt := now["lessons"] != before["lessons"]:
            self.knowledge = None
        query = f"SELECT {', '.join(_NAMES)} FROM sightings WHERE revision > ?"
        try:
            changed = np.array(self.store.run(query, before["revision"]).fetchall(), _COLUMNS)
            self._read(np.sort(changed, order="id"))
        except (TypeError, ValueError) as error:
            raise self.store.damaged("its tracks do not fit its settings") from error
        if len(self) != now["sightings"]:
            raise self.store.damaged(f"it has {len(self):,} of its {now['sightings']:,} tracks")
        if is_relearnt:
            self.know(load_knowledge(self.store))

    def _read(self, changed: np.ndarray) -> None:
        self._reserve(len(self) + len(changed))
        for block in np.split(changed, range(_BLOCK, len(changed), _BLOCK)):
            saved = self.store.by_id("SELECT mean FROM means", block["id"])
            means = np.frombuffer(bytearray().join(x for (x,) in saved), "<f4")
            means = means.reshape(len(block), self.settings["width"])
            is_sound = np.isin(block["camera"], range(len(self.cameras))).all()
            if not (is_sound and np.isfinite(means).all()):
                raise ValueError("unsound values")
            self.put({name: block[name] for name in _NAMES}, means)

    def put(self, columns: dict[str, np.ndarray], means: np.ndarray) -> None:
        """Adds or replaces sightings here, and not in the file."""
        if not len(means):
            return
        self._reserve(len(self) + len(means))
        places = [self._places.setdefault(own, len(self)) for own in columns["id"].tolist()]
        columns = columns | {"mean": means}
        if self.knowledge:
            columns["vector"] = self.knowledge.vectors(means, columns["camera"]).numpy()
        for name, values in columns.items():
            self._columns[name][places] = values

    def drop(self, places: np.ndarray) -> None:
        """The last sightings fill the holes, so that few are copied."""
        size = len(self) - len(places)
        holes, last = places[places < size], np.setdiff1d(np.arange(size, len(self)), places)
        for own in self["id"][places].tolist():
            del self._places[own]
        for column in self._columns.values():
            column[holes] = column[last]
        self._places.update(zip(self["id"][holes].tolist(), holes.tolist(), strict=True))

    def know(self, knowledge: Knowledge | None) -> None:
        self.knowledge = knowledge
        if knowledge and len(self):
            knowledge.vectors(self["mean"], self["camera"], self.vectors)

    def _reserve(self, size: int) -> None:
        if size <= len(self._columns["id"]):
            return
        width = self.settings["width"]
        widths = {"mean": (width,), "vector": (min(width, WIDTH),)}
        for name, old in self._columns.items():
            # Pages that are never written to cost nothing.
            self._columns[name] = np.empty((2 * size, *widths.get(name, ())), old.dtype)
            if len(self):
                self._columns[name][: len(self)] = old[: len(self)]
