"""Takes new rows into a site: continues, searches, names and stores their tracks."""

import dataclasses

import numpy as np

from reid_layers.core import native
from reid_layers.core.ids import UNKNOWN
from reid_layers.matching.learning.rows import run_numbers
from reid_layers.matching.site import extending, numbering
from reid_layers.matching.site.arrivals import Arrivals, in_turn, remember
from reid_layers.matching.site.continuing import continued
from reid_layers.matching.site.knowledge import save_knowledge
from reid_layers.matching.site.memory import Memory
from reid_layers.matching.site.relearning import relearn
from reid_layers.matching.site.searching import Opinion
from reid_layers.matching.site.stretches import MOST_STRETCHES, Stretches, save_stretches

# The site is learnt from its latest sightings, up to these many, rows and numbers. That takes
# under a second on two cores.
WINDOW, WINDOW_ROWS, WINDOW_NUMBERS = 6000, 30_000, 30_000_000
# It is learnt again when it has grown by this share, or by this many tracks.
GROWTH, MOST_NEWS = 0.03, 2500
# A call's tracks are taken this many at a time: when the site is learnt with them, and otherwise.
LEARNT_AT_ONCE, EXTENDED_AT_ONCE = 20_000, 100
# Fewer tracks may all be one person, whose changes of look then seem to be other people.
FEWEST_TO_CUT = 12


def window(memory: Memory) -> np.ndarray:
    latest = memory.by_age(np.arange(len(memory)))[::-1][:WINDOW]
    most = min(WINDOW_ROWS, WINDOW_NUMBERS // max(memory.settings["width"], 1))
    return latest[: max(np.count_nonzero(memory["stretches"][latest].cumsum() <= most), 2)]


def learn_stored(
    memory: Memory, bounds: np.ndarray | None = None, *, saves: bool
) -> Opinion | None:
    """Learns the site from its window, if that has two sightings."""
    if len(memory) < 2:
        return None
    rows = memory.stretches(window(memory))
    return _learn(memory, rows, memory["camera"][memory.places(rows.owners)], 0, bounds, saves)


def _learn(
    memory: Memory,
    rows: Stretches,
    cameras: np.ndarray,
    fresh: int,
    bounds: np.ndarray | None,
    saves: bool,
) -> Opinion:
    knowledge, opinion = relearn(memory, rows, cameras, fresh, bounds)
    memory.know(knowledge)
    if saves:
        stored = rows.owners[rows.owners >= 0]
        save_knowledge(
            memory.store, knowledge, int(stored.min(initial=memory.settings["next_sighting"]))
        )
        memory.settings["lessons"] += 1
        memory.settings["news"] = 0
    return opinion


@dataclasses.dataclass(eq=False)
class Adding:
    """One call. `sightings` gets each row's, and `merged` the numbers that gave way."""

    memory: Memory
    arrivals: Arrivals
    sightings: np.ndarray
    bounds: np.ndarray | None
    merged: dict[int, int] = dataclasses.field(default_factory=dict)

    def run(self, report: native.Progress) -> None:
        memory, done = self.memory, 0
        new = np.flatnonzero(self.sightings < 0)
        tracks = in_turn(self.arrivals, new) if len(new) else []
        while done < len(tracks):
            # The whole site is searched with the new tracks for as long as it fits the window.
            is_whole = len(memory) <= WINDOW and len(window(memory)) == len(memory)
            learns = is_whole and self._is_due(len(tracks) - done)
            some = tracks[done : done + (LEARNT_AT_ONCE if learns else EXTENDED_AT_ONCE)]
            self._take(some, is_whole)
            done += len(some)
            report(done / len(tracks))

    def _is_due(self, news: float) -> bool:
        settings = self.memory.settings
        enough = min(GROWTH * settings["next_sighting"], len(self.memory) / 2, MOST_NEWS)
        return not self.memory.knowledge or settings["news"] + news >= max(enough, 1)

    def _take(self, tracks: list[np.ndarray], is_whole: bool) -> None:
        memory, rows = self.memory, np.concatenate(tracks)
        firsts, sizes = np.array([own[0] for own in tracks]), list(map(len, tracks))
        new = self.arrivals.rows.take(rows)._replace(owners=np.arange(len(tracks)).repeat(sizes))
        places = np.full(len(tracks), -1)
        if not self.arrivals.is_new_recording:
            names = [self.arrivals.tracks[row] for row in firsts]
            places = continued(memory, new.pooled(new.owners), self.arrivals.cameras[firsts], names)
        self._note_step(new)
        goes_on = places[places >= 0]
        owners = -1 - np.arange(len(tracks))
        owners[places >= 0] = memory["id"][goes_on]
        new = new._replace(owners=owners[new.owners])
        # A young track's new rows teach a little, and an old one's nothing.
        growing = np.count_nonzero(memory["stretches"][goes_on] < MOST_STRETCHES)
        news = len(tracks) - len(goes_on) + growing / 4
        is_due = self._is_due(news) or len(tracks) > EXTENDED_AT_ONCE
        memory.settings["news"] += float(news)
        if is_due and not is_whole and (opinion := learn_stored(memory, self.bounds, saves=True)):
            self._merge(self._regroup(opinion, np.zeros(0, np.int64))[0])

        learns, beside = is_due and is_whole, goes_on
        if learns:
            beside = np.arange(len(memory))
        elif not np.isnan(new.boxes).any():
            beside = np.union1d(goes_on, extending.nearby(memory, new.times))
        old = memory.stretches(beside)
        given = Stretches.joined(new, old)
        cameras = np.append(
            self.arrivals.cameras[rows], memory["camera"][memory.places(old.owners)]
        )
        if len(memory) + len(tracks) - len(goes_on) < 2:
            opinion = Opinion.alone(given.owners)
        elif learns:
            opinion = _learn(memory, given, cameras, len(rows), self.bounds, True)
        else:
            opinion = extending.extend(memory, given, cameras, len(rows), self.bounds)
        if len(memory) + len(tracks) < FEWEST_TO_CUT:
            whole = numbering.commonest(opinion.owners, opinion.groups)
            whole = whole[np.searchsorted(opinion.owners[whole], opinion.owners)]
            opinion = opinion.take(whole)
        self._keep(rows, new, old, opinion, learns)

    def _note_step(self, rows: Stretches) -> None:
        """The usual time from one row of a track to the next."""
        steps = np.diff(rows.times[:, 0])[np.diff(rows.owners) == 0]
        if len(steps := steps[steps > 0]):
            self.memory.settings["step"] = float(np.median(steps))

    def _regroup(
        self, opinion: Opinion, wanted: np.ndarray, moved: np.ndarray | None = None
    ) -> tuple[Opinion, np.ndarray]:
        """Moves sightings to the clusters that `opinion` gives: all, or those with `moved` ids.

        Returns that opinion for each sighting, and the clusters of the `wanted` groups.
        """
        memory = self.memory
        stored = np.flatnonzero((opinion.owners >= 0) & (opinion.groups != UNKNOWN))
        best = stored[numbering.commonest(opinion.owners[stored], opinion.groups[stored])]
        own = opinion.take(best)
        places = memory.places(own.owners)
        moves = np.ones(len(best), bool) if moved is None else np.isin(own.owners, moved)
        votes = moves if moved is None else ~moves
        clusters = numbering.clusters_of(
            memory, places[votes], own.groups[votes], np.append(wanted, own.groups[moves])
        )
        memory.change("cluster", places[moves], clusters[len(wanted) :])
        return own, clusters[: len(wanted)]

    def _merge(self, opinion: Opinion) -> None:
        if len(opinion.owners):
            self.merged |= numbering.merge_numbers(self.memory, opinion, self.bounds)

    def _keep(
        self, rows: np.ndarray, new: Stretches, old: Stretches, opinion: Opinion, learns: bool
    ) -> None:
        """Stores the `new` rows, which `opinion` has first. Each run of one group is a sighting."""
        memory, size = self.memory, len(rows)
        part = run_numbers(run_numbers(new.owners) + run_numbers(opinion.groups[:size]))
        first = np.unique(part, return_index=True)[1]
        owners, groups = new.owners[first], opinion.groups[first]
        confidence = np.bincount(part, opinion.confidence[:size]) / np.bincount(part)
        rest = opinion.take(slice(size, None))
        stored, clusters = self._regroup(rest, groups, None if learns else owners)

        goes_on = (owners >= 0) & np.append(True, owners[1:] != owners[:-1])
        goes_on[goes_on] = (
            stored.groups[np.searchsorted(stored.owners, owners[goes_on])] == groups[goes_on]
        )
        starts = np.flatnonzero(~goes_on)
        starts = starts[np.argsort(new.times[first[starts], 0], kind="stable")]
        owners[starts] = memory.fresh("next_sighting", len(starts))
        memory.settings["sightings"] += len(starts)
        self.sightings[rows] = owners[part]
        kept = Stretches.joined(
            old.take(np.isin(old.owners, owners[goes_on])), new._replace(owners=owners[part])
        ).shortened()
        _, of_row, sizes = np.unique(kept.owners, return_inverse=True, return_counts=True)
        means, order = kept.pooled(of_row), np.argsort(owners)
        columns = {
            "id": means.owners,
            "camera": self.arrivals.cameras[rows[first[order]]],
            "start": means.times[:, 0],
            "end": means.times[:, 1],
            "rows": means.counts.astype(np.int64),
            "stretches": sizes,
        }
        # Those that go on are older, so they come first.
        going, starting = slice(np.count_nonzero(goes_on)), slice(np.count_nonzero(goes_on), None)
        memory.put({name: x[going] for name, x in columns.items()}, means.vectors[going])
        if learns or goes_on.any():
            self._merge(stored)

        seats = np.column_stack([columns["camera"], means.times])[starting]
        clusters, confidence[starts] = numbering.welcomed(
            memory, clusters[starts], confidence[starts], opinion.take(first[starts])
        )
        numbers, given, is_joined = numbering.name(
            memory, clusters, seats, means.vectors[starting], self.bounds
        )
        named = {"number": numbers, "given": given, "cluster": clusters}
        memory.put(
            {name: x[starting] for name, x in columns.items()} | named, means.vectors[starting]
        )
        confidence[starts[~is_joined]] = np.nan
        tracks = [self.arrivals.tracks[row] for row in rows[first[order]]]
        memory.save(memory.places(means.owners), confidence[order], tracks)
        save_stretches(memory.store, kept, means)
        remember(memory, self.arrivals, rows, owners[part])
