"""From the search's opinions, which change, to numbers, which stay."""

from collections.abc import Iterator

import numpy as np

from reid_layers.core import ids
from reid_layers.matching.learning.confidence import LEAST_CONFIDENCE
from reid_layers.matching.site import clock
from reid_layers.matching.site.memory import Memory
from reid_layers.matching.site.searching import Opinion

# A cluster may hand a number on only if it holds more than this share of those that were given it.
OWNING_SHARE = 0.5
# To merge, a number needs this share of its searched sightings in one group, this sure on average.
MERGING_SHARE, MERGING_CONFIDENCE = 0.75, 0.7
# If most of a number's sightings were not searched, this many must have been.
_ENOUGH_SEARCHED = 8
# Nor may the two fall more than this many spreads short of looking like one person.
MERGING_SHORTFALL = 2.5
# A track prefers a cluster's commonest number unless another is more alike by this cosine.
CLEARLY_LESS = 0.2


def runs(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct value, ascending, with its indices."""
    order = np.argsort(values, kind="stable")
    distinct, first = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, first[1:]), strict=False)


def commonest(
    keys: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """For each distinct key, ascending, the first index of its commonest value."""
    pairs = ids.observations(*(np.unique(x, return_inverse=True)[1] for x in (keys, values)))
    first = pairs.first[
        np.lexsort((pairs.first, -np.bincount(pairs.of_row, weights), keys[pairs.first]))
    ]
    return first[np.unique(keys[first], return_index=True)[1]]


def clusters_of(
    memory: Memory, places: np.ndarray, groups: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """A cluster for each `wanted` group, given the groups of the sightings at `places`.

    A cluster lives on in the group that has most of it, with its sightings that were not searched.
    """
    clusters = memory["cluster"][places]
    heirs = commonest(clusters, groups)
    inherits = groups == groups[heirs][np.searchsorted(clusters[heirs], clusters)]
    best = np.flatnonzero(inherits)[commonest(groups[inherits], clusters[inherits])]
    distinct, inverse = np.unique(wanted, return_inverse=True)
    found = np.empty(len(distinct), np.int64)
    is_new = ~np.isin(distinct, groups[best])
    found[is_new] = memory.fresh("next_cluster", np.count_nonzero(is_new))
    found[~is_new] = clusters[best][np.searchsorted(groups[best], distinct[~is_new])]
    return found[inverse]


class Seats:
    """Where and when some numbers were seen: rows of camera, start and end."""

    def __init__(self, memory: Memory, numbers: np.ndarray, bounds: np.ndarray | None) -> None:
        self._bounds, self._is_timed = bounds, memory.settings["clock"] != clock.NO_TIMES
        places = memory.among("number", numbers)
        seats = np.column_stack([memory[name][places] for name in ("camera", "start", "end")])
        self.held = {number: seats[own] for number, own in runs(memory["number"][places])}

    def take(self, number: int, seats: np.ndarray) -> bool:
        """Gives the number these seats, unless one person cannot have had all of them."""
        held = self.held.get(number, seats[:0])
        few, many = sorted((held, seats), key=len)
        for camera, start, end in few:
            gaps = np.maximum(many[:, 1] - end, start - many[:, 2])
            if self._is_timed and (gaps[many[:, 0] == camera] <= 0).any():
                return False
            if self._bounds is not None:
                least, most = self._bounds[int(camera), many[:, 0].astype(int)].T
                if ((gaps.clip(0) < least) | (gaps > most)).any():
                    return False
        self.held[number] = np.concatenate([held, seats])
        return True


def kept_apart(memory: Memory, number: int) -> set[int]:
    return {x for (x,) in memory.store.run("SELECT other FROM apart WHERE number = ?", number)}


def merge(memory: Memory, heir: int, number: int, places: np.ndarray) -> None:
    """`places` are those of the number's sightings."""
    memory.change("number", places, heir)
    run = memory.store.run
    run("UPDATE merges SET heir = ? WHERE heir = ?", heir, number)
    run("INSERT INTO merges VALUES (?, ?)", number, heir)
    for column in ("number", "other"):
        run(f"UPDATE OR REPLACE apart SET {column} = ? WHERE {column} = ?", heir, number)
    run("DELETE FROM apart WHERE number = ? AND other = number", heir)


def merge_numbers(memory: Memory, opinion: Opinion, bounds: np.ndarray | None) -> dict[int, int]:
    """Merges the numbers that are clearly one person. `opinion` has an entry for each sighting."""
    numbers = memory["number"][memory.places(opinion.owners)]
    best = commonest(numbers, opinion.groups)
    distinct, own, searched = np.unique(numbers, return_inverse=True, return_counts=True)
    agrees = (opinion.groups == opinion.groups[best][own]) & (
        opinion.cores == opinion.cores[best][own]
    )
    votes = np.bincount(own, agrees)
    sure = (
        np.bincount(own, np.nan_to_num(opinion.confidence) * agrees) >= MERGING_CONFIDENCE * votes
    )
    best = best[sure & (votes >= MERGING_SHARE * searched)]
    sets = ids.observations(opinion.cores[best], opinion.groups[best]).of_row
    best, sets = (x[np.bincount(sets)[sets] > 1] for x in (best, sets))
    if not len(best) or not (known := memory.knowledge):
        return {}
    seats, merged = Seats(memory, numbers[best], bounds), {}
    places = memory.among("number", numbers[best])
    places_of = {number: places[own] for number, own in runs(memory["number"][places])}
    counts = dict(zip(distinct.tolist(), searched.tolist(), strict=True))
    for _, own in runs(sets):
        ready = [
            n
            for n in numbers[best[own]].tolist()
            if counts[n] >= min(len(places_of[n]) / 2, _ENOUGH_SEARCHED)
        ]
        for number in ready[1:]:
            heir = ready[0]
            sums = (memory.vectors[places_of[x]].sum(0) for x in (heir, number))
            if heir in kept_apart(memory, number) or known.shortfalls(*sums) > MERGING_SHORTFALL:
                continue
            if seats.take(heir, seats.held[number]):
                merge(memory, heir, number, places_of[number])
                merged[number] = heir
    return merged


def welcomed(
    memory: Memory, clusters: np.ndarray, confidence: np.ndarray, opinion: Opinion
) -> tuple[np.ndarray, np.ndarray]:
    """New sightings' clusters and confidence, given the search's. Those who likely return take
    their partner's cluster, and newcomers leave any that was there before them."""
    returns, clusters = opinion.chances >= LEAST_CONFIDENCE, clusters.copy()
    leaves = (opinion.chances < LEAST_CONFIDENCE) & np.isin(clusters, memory["cluster"])
    distinct, own = np.unique(clusters[leaves], return_inverse=True)
    clusters[leaves] = memory.fresh("next_cluster", len(distinct))[own]
    clusters[returns] = memory["cluster"][memory.places(opinion.partners[returns])]
    return clusters, np.where(returns, opinion.chances, confidence)


def name(
    memory: Memory,
    clusters: np.ndarray,
    seats: np.ndarray,
    means: np.ndarray,
    bounds: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For new sightings in order of time: `number`, `given`, and whether it has company."""
    members = memory.among("cluster", clusters)
    kin = memory.among("given", memory["given"][members])
    holders = {given: kin[own] for given, own in runs(memory["given"][kin])}
    # A number that the user joined from two may be owned by two clusters, so votes go by `given`.
    pairs = ids.observations(
        *(np.unique(memory[x][members], return_inverse=True)[1] for x in ("cluster", "given"))
    )
    voters = members[pairs.first]
    totals = np.array([len(holders[x]) for x in memory["given"][voters].tolist()])
    gains = np.bincount(pairs.of_row) - OWNING_SHARE * totals
    voters = voters[np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]]
    offers: dict[int, list[tuple[int, int]]] = {}
    for cluster, number, given in zip(
        *(memory[x][voters].tolist() for x in ("cluster", "number", "given")), strict=True
    ):
        offers.setdefault(cluster, []).append((number, given))
    held, named = Seats(memory, memory["number"][voters], bounds), []
    for row, cluster in enumerate(clusters.tolist()):
        own = offers.setdefault(cluster, [])
        for offer in _by_looks(memory, own, holders, means[row : row + 1], int(seats[row, 0])):
            if held.take(offer[0], seats[row : row + 1]):
                break
        else:
            number = int(memory.fresh("next_number")[0])
            own.append(offer := (number, number))
            held.take(number, seats[row : row + 1])
        named.append(offer)
    numbers, given = np.array(named, np.int64).reshape(-1, 2).T
    return numbers, given, np.array([len(held.held[x]) > 1 for x in numbers.tolist()], bool)


def _by_looks(
    memory: Memory,
    offers: list[tuple[int, int]],
    holders: dict[int, np.ndarray],
    mean: np.ndarray,
    camera: int,
) -> list[tuple[int, int]]:
    """A cluster with several numbers may be several people, so those that look clearly less like
    the track come last. Where the user separated them, any difference counts."""
    if len(offers) < 2 or not (known := memory.knowledge):
        return offers
    is_corrected = not kept_apart(memory, offers[0][0]).isdisjoint(x for x, _ in offers)
    # In a crowded room, one crop often shows the wrong person.
    if known.norms.has_regulars and not is_corrected:
        return offers
    # A number from this very call has no stored look yet.
    if any(given not in holders for _, given in offers):
        return offers
    vector = known.vectors(mean, np.array([camera]))[0]
    looks = np.array([(memory.vectors[holders[x]] @ vector).mean() for _, x in offers])
    behind = (looks.max() - looks - (0 if is_corrected else CLEARLY_LESS)).clip(0)
    return [offers[index] for index in np.argsort(behind, kind="stable")]
