"""A site that remembers."""

import contextlib
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from torch import Tensor

from reid_layers.core import ids, native
from reid_layers.core.arrays import ArrayLike, as_matrix
from reid_layers.core.checks import as_finite, check_count
from reid_layers.core.files import PathLike
from reid_layers.matching.learning.bounds import TravelBounds, read_bounds
from reid_layers.matching.learning.rows import on_host
from reid_layers.matching.result import Matching, column_like
from reid_layers.matching.site import arrivals, clock, correcting, finding
from reid_layers.matching.site.adding import Adding, learn_stored
from reid_layers.matching.site.describing import description
from reid_layers.matching.site.memory import Memory
from reid_layers.matching.site.sightings import Sighting, sightings_at
from reid_layers.matching.site.store import Store
from reid_layers.scoring.projection import Metric, is_cosine

MAX_TOP = 10_000


class Added(Matching):
    """The `Matching` that `Site.add` returns. Its `site` is None, and its `objective` is how many
    of its sightings are expected to be rightly joined.

    Attributes:
        merged: for each number of an earlier call that gave way, the older one that it turned out
            to be.
        repeated: how many of the rows had been added before.
    """

    merged: dict[int, int]
    repeated: int


class Site:
    """Gives people numbers that stay as footage arrives, and finds them again.

    Threads may share a site, and processes its file. Use it in a `with` block, or `close` it.

    Args:
        path: the SQLite file, which is made if there is none. Without one, it lives in memory.
        metric: as for `match`. The file keeps it, and the default is "cosine".
        retention: forget each track once it ended this long before the site's latest time: a
            `timedelta`, or a number in the spans' unit. The file keeps it; `math.inf` ends it.
        read_only: change nothing, and make no file.
        timeout: the seconds to wait for another writer.

    Raises:
        ValueError: the file is no site's, is damaged or too new, or has another metric.
        OSError: it cannot be read or written. TimeoutError says that another writer held it.

    >>> site = Site()
    >>> door = site.add([[9, 1, 0], [1, 9, 0], [0, 1, 9]], ["door"] * 3, tracks=[1, 2, 3])
    >>> hall = site.add([[0, 9, 1], [1, 0, 9], [9, 0, 1]], ["hall"] * 3, tracks=[1, 2, 3])
    >>> [door.identities.tolist().index(number) for number in hall.identities]
    [1, 2, 0]
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        metric: Metric | None = None,
        retention: Any = None,
        read_only: bool = False,
        timeout: float = 60.0,
    ) -> None:
        if metric is not None:
            is_cosine(metric)
        period = None if retention is None else clock.period("retention", retention)
        if not 0 <= as_finite("timeout", timeout) <= 1e6:
            raise ValueError(f"timeout must be from 0 to 1,000,000 seconds, got {timeout!r}")
        self.path = None if path is None else os.fspath(path)
        self._store = Store(path, read_only=read_only, timeout=timeout)
        self._memory, self._lock = Memory(self._store), threading.RLock()
        self._log_holds_forgotten = self._has_expired = False
        try:
            self._configure(metric, period)
        except BaseException:
            self._store.close()
            raise

    def _configure(self, metric: Metric | None, period: float | None) -> None:
        stored = None if metric is None else arrivals.stored_metric(metric)

        def changes(settings: dict[str, Any]) -> dict[str, Any]:
            wanted: dict[str, Any] = {}
            if stored and not arrivals.is_same_metric(stored, settings["metric"] or "cosine"):
                if settings["width"]:
                    raise ValueError(f"{self._store.name} was made under another metric")
                wanted["metric"] = stored
            if period is not None and period != (settings["retention"] or math.inf):
                if settings["clock"] == clock.NO_TIMES:
                    raise ValueError(f"retention needs times, and {self._store.name} has none")
                wanted["retention"] = 0 if period == math.inf else period
            return wanted

        # Opening takes the writers' turn only if it has something to write.
        with self._using(writes=False) as memory:
            if not changes(memory.settings):
                return
        with self._using(writes=True) as memory:
            memory.settings.update(changes(memory.settings))
            expired = self._expire()
        if expired:
            self._wipe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "Site()" if self.path is None else f"Site({self.path!r})"

    def close(self) -> None:
        """Lets go of the file. All that was added is in it already.

        If retention has erased tracks, it first rewrites the file, as `forget` does.

        Raises:
            OSError: the file could not be rewritten. It is whole, and `forget([])` tries again.
        """
        with self._lock:
            try:
                if self._has_expired and self.path is not None:
                    self._store.rewrite()
                    self._store.empty_log(waits=False)
            finally:
                self._has_expired = False
                self._store.close()
                self._memory.clear()

    @contextlib.contextmanager
    def _using(self, *, writes: bool) -> Iterator[Memory]:
        memory = self._memory
        with self._lock:
            is_sound, changes = False, self._store.changes
            try:
                with self._store.transaction(writes=writes), on_host():
                    memory.catch_up()
                    is_sound, settings = True, dict(memory.settings)
                    yield memory
                    if writes and (self._store.changes != changes or memory.differs_from(settings)):
                        memory.commit()
            except BaseException:
                # The file is as it was, so memory must be too.
                if not is_sound or self._store.changes != changes or memory.differs_from(settings):
                    memory.clear()
                raise

    def add(
        self,
        embeddings: ArrayLike,
        cameras: ArrayLike,
        *,
        tracks: ArrayLike | None = None,
        spans: ArrayLike | None = None,
        boxes: ArrayLike | None = None,
        travel: TravelBounds | None = None,
        model: str | None = None,
        follows: bool = False,
        paths: ArrayLike | None = None,
        frames: ArrayLike | None = None,
        progress: native.Progress | None = None,
    ) -> Added:
        """Names new rows against all that came before, and remembers all of them or none.

        A track that is still running keeps its number. Rows that were added before change nothing,
        and get the number that they have now.

        Args:
            embeddings, cameras, tracks, spans, boxes, travel, progress: as for `match`. Spans are
                on one clock in all calls, such as `time.time()`. Give them always or never.
            model: names the model, as an embedder's `fingerprint` does. The site keeps the first
                name that it gets, and refuses any other.
            follows: the spans count from this recording's own start, so put it after all others.
            paths, frames: each row's file and frame, for `Sighting` to say where a picture is.

        Returns:
            An `Added`: each row's number and confidence, and the numbers that were `merged`.

        Raises:
            ValueError: an argument is unsound, or does not fit the site.
            OSError: the file cannot be written, or another writer held it for too long.
        """
        columns = {
            "tracks": tracks,
            "spans": spans,
            "boxes": boxes,
            "paths": paths,
            "frames": frames,
        }
        with self._lock:
            with self._using(writes=True) as memory:
                sightings, merged, repeated = np.zeros(0, np.int64), {}, 0
                first_new = memory.settings["next_number"]
                if new := arrivals.read_arrivals(memory, embeddings, cameras, model, **columns):
                    bounds = self._bounds(travel, spans is not None)
                    sightings = arrivals.recognise(memory, new, follows and spans is not None)
                    repeated = int((sightings >= 0).sum())
                    adding = Adding(memory, new, sightings, bounds)
                    adding.run(progress or float)
                    merged = {
                        number: correcting.current(memory, heir)
                        for number, heir in adding.merged.items()
                        if number < first_new
                    }
                    latest = float(memory["end"].max())
                    memory.settings["latest"] = max(latest, memory.settings.get("latest", latest))
                distinct, own = np.unique(sightings, return_inverse=True)
                numbers = memory["number"][memory.places(distinct)][own]
                saved = self._store.by_id("SELECT confidence FROM sightings", distinct)
                sure = np.array([x for (x,) in saved], np.float32)
                if self._expire():
                    self._log_holds_forgotten = self._has_expired = True
            if self._log_holds_forgotten:
                # The rows are in, so a failure here is left for the next call to mend.
                with contextlib.suppress(OSError):
                    self._log_holds_forgotten = not self._store.empty_log(waits=False)
        found = Added(
            column_like(numbers, embeddings),
            float(np.nansum(sure)),
            confidence=column_like(sure[own], embeddings),
        )
        assert isinstance(found, Added)
        found.merged, found.repeated = merged, repeated
        return found

    def _bounds(self, travel: TravelBounds | None, has_times: bool) -> np.ndarray | None:
        """Pairs with a camera that is yet to come are left out."""
        names = [str(name) for name in self._memory.cameras]
        if isinstance(travel, Mapping):
            named = {
                tuple(map(str, pair)) if isinstance(pair, tuple) else pair: x
                for pair, x in travel.items()
            }
            travel = {
                pair: x
                for pair, x in named.items()
                if not isinstance(pair, tuple) or set(pair) <= set(names)
            }
        return read_bounds(travel, np.array(names), has_times)

    def _expire(self) -> bool:
        memory = self._memory
        if not (memory.settings["retention"] and len(memory)):
            return False
        horizon = memory.settings["latest"] - memory.settings["retention"]
        if len(places := np.flatnonzero(memory["end"] < horizon)):
            correcting.erase(memory, places)
        return bool(len(places))

    def _wipe(self) -> None:
        self._store.rewrite()
        if not self._store.empty_log(waits=True):
            raise TimeoutError(
                f"{self._store.name} has forgotten, but a reader still holds its old bytes; call "
                "forget again when that has finished"
            )

    def find(
        self,
        embeddings: ArrayLike,
        *,
        top: int = 10,
        cameras: ArrayLike | None = None,
        model: str | None = None,
    ) -> finding.Found:
        """The identities that are likeliest to be the person in a few pictures.

        Args:
            embeddings: (N, D), a row for each picture of the person, or (D,) for one.
            top: the most identities to list.
            cameras: each picture's camera, if it is one of the site's, whose bias is then removed.
            model: as for `add`.

        Returns:
            A list of `Candidate`, best first. Its `best` is None if no one fits, and its
            `describe()` is a table.

        Raises:
            ValueError: there is no picture, or the embeddings are unsound or another model's.
        """
        top = check_count("top", top, 1, MAX_TOP)
        is_one = getattr(embeddings, "ndim", None) == 1 or (
            isinstance(embeddings, list | tuple) and len(embeddings) and np.isscalar(embeddings[0])
        )
        is_column = getattr(embeddings, "dtype", None) == np.dtype(object)
        if is_one and not is_column:
            embeddings = embeddings[None] if isinstance(embeddings, Tensor) else [embeddings]
        matrix = as_matrix("embeddings", embeddings)
        if not len(matrix):
            raise ValueError("find needs the embedding of at least one picture")
        names = (
            [""] * len(matrix)
            if cameras is None
            else ids.as_ids("cameras", cameras, len(matrix)).astype(str).tolist()
        )
        with self._using(writes=False) as memory:
            pictures = arrivals.in_site_metric(memory, matrix, model)
            if not len(memory):
                return finding.Found()
            if not memory.knowledge:
                learn_stored(memory, saves=False)
            codes = {str(name): code for code, name in enumerate(memory.cameras)}
            seen_by = np.array([codes.get(name, len(codes)) for name in names])
            return finding.find(memory, pictures, seen_by, top)

    def check_model(self, width: int, model: str | None = None) -> None:
        """Checks a model as `add` does, before you embed anything.

        Args:
            width: of its embeddings.
            model: as for `add`.

        Raises:
            ValueError: the site holds another model's embeddings.
        """
        with self._using(writes=False) as memory:
            arrivals.check_model(memory, width, model)

    def identities(self) -> np.ndarray:
        """The numbers that someone has now, ascending."""
        with self._using(writes=False) as memory:
            return np.unique(memory["number"])

    def current(self, identity: int) -> int:
        """Follows a number through all its merges.

        Args:
            identity: a number that the site once gave.

        Returns:
            The number that stands for it now.

        Raises:
            ValueError: it was never given, or its person was forgotten.
        """
        with self._using(writes=False) as memory:
            return correcting.current(memory, identity)

    def sightings(self, identity: int | None = None) -> list[Sighting]:
        """Where and when people were seen.

        Args:
            identity: a number, or None for everyone.

        Returns:
            The sightings, in order of time.

        Raises:
            ValueError: nobody has that number.
        """
        with self._using(writes=False) as memory:
            if identity is None:
                return sightings_at(memory, np.arange(len(memory)))
            return sightings_at(
                memory, memory.among("number", correcting.current(memory, identity))
            )

    def join(self, a: int, b: int, *others: int) -> int:
        """Says that these identities are one person, for good.

        Args:
            a, b, others: their numbers.

        Returns:
            The oldest number, which lives on.

        Raises:
            ValueError: nobody has one of the numbers.
        """
        with self._using(writes=True) as memory:
            return correcting.join(memory, (a, b, *others))

    def separate(self, track: Any, *others: Any) -> int:
        """Says that some tracks of one identity are someone else.

        Args:
            track, others: each a `Sighting` or its `id`, a pair `(camera, track)`, or
                `(camera, track, time)` where the tracker used that number twice; or a list of them.

        Returns:
            Their new number. Only `join` ever merges it with the old one.

        Raises:
            ValueError: a track is unknown or ambiguous, or they are not a part of one identity.
        """
        tracks = [x for own in (track, *others) for x in (own if isinstance(own, list) else [own])]
        if not tracks:
            raise ValueError("separate needs at least one track")
        with self._using(writes=True) as memory:
            return correcting.separate(memory, tracks)

    def forget(self, identity: int | Iterable[int] | None = None, *, before: Any = None) -> int:
        """Erases tracks from the site and from its file's bytes.

        It rewrites the file, so give several identities in one call. Their numbers are never used
        again.

        Args:
            identity: a number, or several.
            before: only the tracks that ended before this time.

        Returns:
            How many sightings were erased.

        Raises:
            ValueError: neither is given, a number was never given, or the site has no such times.
            OSError: the file could not be rewritten. Calling again finishes the work.
        """
        if identity is None and before is None:
            raise ValueError("forget needs identity=, before= or both")
        with self._lock:
            with self._using(writes=True) as memory:
                places = correcting.chosen(memory, identity, before)
                if len(places):
                    correcting.erase(memory, places)
                    self._store.run("DELETE FROM learnt")
                    memory.know(None)
                    memory.settings["lessons"] += 1
                    learn_stored(memory, saves=True)
            self._wipe()
        return len(places)

    def describe(self) -> str:
        """What `reid-layers info` prints. It reads the whole file; damage is a ValueError."""
        with self._using(writes=False) as memory:
            self._store.check_whole()
            if not memory.knowledge:
                learn_stored(memory, saves=False)
            return description(memory)
