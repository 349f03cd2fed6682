"""What users tell a site: who is one person, who is not, and whom to forget."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from reid_layers.core.checks import check_count
from reid_layers.matching.site import clock, numbering
from reid_layers.matching.site.memory import Memory
from reid_layers.matching.site.sightings import Sighting

_MOST = 2**63 - 1


def _heir(memory: Memory, number: int) -> int:
    heir = memory.store.value("SELECT heir FROM merges WHERE number = ?", number)
    return number if heir is None else heir


def _moment(memory: Memory, name: str, value: Any) -> float:
    settings = memory.settings
    return clock.moment(name, value, settings["clock"] or clock.NO_TIMES, settings.get("latest", 0))


def current(memory: Memory, number: Any) -> int:
    """The number that stands for this one today. One that nobody has is a ValueError."""
    number = check_count("an identity", number, 0, _MOST)
    if (memory["number"] == (heir := _heir(memory, number))).any():
        return heir
    why = "it was forgotten" if number < memory.settings["next_number"] else "it was never given"
    raise ValueError(f"{memory.store.name} has no identity {number}: {why}")


def join(memory: Memory, numbers: Iterable[Any]) -> int:
    heir, *others = sorted({current(memory, number) for number in numbers})
    for number in others:
        numbering.merge(memory, heir, number, memory.among("number", number))
    return heir


def place_of(memory: Memory, track: Any) -> int:
    """Of a `Sighting`, its id, (camera, track), or (camera, track, time)."""
    if isinstance(track, Sighting) or not isinstance(track, tuple):
        own = (
            track.id
            if isinstance(track, Sighting)
            else check_count("a sighting's id", track, 0, _MOST)
        )
        places = memory.among("id", own)
    elif len(track) in (2, 3):
        names = [str(name) for name in memory.cameras]
        camera = names.index(str(track[0])) if str(track[0]) in names else -1
        places = memory.of_track(camera, str(track[1]))
        if len(track) == 3:
            time = _moment(memory, "a track's time", track[2])
            places = places[(memory["start"][places] <= time) & (time <= memory["end"][places])]
    else:
        raise ValueError(f"a track must be (camera, track) or (camera, track, time), got {track!r}")
    if not len(places):
        raise ValueError(f"{memory.store.name} has no such track: {track!r}")
    if len(places) > 1:
        raise ValueError(
            f"{len(places)} sightings are {track!r}, since the number was used again or the track "
            "was cut; give (camera, track, time), or one of `sightings`"
        )
    return int(places[0])


def separate(memory: Memory, tracks: Iterable[Any]) -> int:
    places = np.unique([place_of(memory, track) for track in tracks])
    numbers = np.unique(memory["number"][places]).tolist()
    if len(numbers) > 1:
        raise ValueError(f"separate takes tracks of one identity, but these have {numbers}")
    if len(places) == len(memory.among("number", numbers)):
        raise ValueError(f"identity {numbers[0]} has no other track to separate these from")
    number = int(memory.fresh("next_number")[0])
    for column, value in (
        ("number", number),
        ("given", number),
        ("cluster", memory.fresh("next_cluster")),
    ):
        memory.change(column, places, value)
    memory.store.run("UPDATE sightings SET confidence = NULL WHERE number = ?", number)
    # What the old number was kept apart from, these tracks were too.
    for other in {numbers[0], *numbering.kept_apart(memory, numbers[0])}:
        memory.store.run_many(
            "REPLACE INTO apart VALUES (?, ?)", itertools.permutations([number, other])
        )
    return number


def chosen(memory: Memory, identity: Any, before: Any) -> np.ndarray:
    """The places of what `Site.forget` is to erase. A number that is forgotten already has none."""
    places = np.arange(len(memory))
    if identity is not None:
        numbers = []
        for number in identity if np.ndim(identity) or isinstance(identity, set) else [identity]:
            number = check_count("an identity", number, 0, _MOST)
            if number >= memory.settings["next_number"]:
                raise ValueError(f"{memory.store.name} never gave the number {number}")
            numbers.append(_heir(memory, number))
        places = memory.among("number", numbers)
    if before is not None and memory.settings["clock"]:
        places = places[memory["end"][places] < _moment(memory, "before", before)]
    return places


def erase(memory: Memory, places: np.ndarray) -> None:
    """Deletes sightings, what was learnt from them, and the numbers that had no others."""
    store, gone, numbers = memory.store, memory["id"][places], np.unique(memory["number"][places])
    store.run_many("DELETE FROM sightings WHERE id = ?", np.sort(gone)[:, None].tolist())
    store.run("DELETE FROM learnt WHERE oldest <= ?", int(gone.max()))
    memory.drop(places)
    ended = numbers[~np.isin(numbers, memory["number"])][:, None].tolist()
    store.run_many("DELETE FROM merges WHERE heir = ?", ended)
    store.run_many("DELETE FROM apart WHERE ? IN (number, other)", ended)
    memory.settings["sightings"] = len(memory)
    memory.settings["erasures"] += 1
