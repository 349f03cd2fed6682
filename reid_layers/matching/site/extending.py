"""Searches a few new tracks among their likeliest partners, under what the site last learnt."""

import numpy as np
import torch

from reid_layers.core.ids import UNKNOWN
from reid_layers.core.products import dot_rows
from reid_layers.matching.learning import grouping, position
from reid_layers.matching.learning.confidence import judge
from reid_layers.matching.learning.cuts import across_cuts, find_cuts
from reid_layers.matching.learning.evidence import Evidence, Links, gathered, neighbours_of
from reid_layers.matching.learning.pieces import Pieces, pieces_of, trust_of
from reid_layers.matching.learning.rows import Rows
from reid_layers.matching.site import returning
from reid_layers.matching.site.knowledge import Knowledge
from reid_layers.matching.site.memory import Memory
from reid_layers.matching.site.searching import (
    Opinion,
    as_rows,
    cores_of,
    new_pieces,
    partition,
    stored_values,
)
from reid_layers.matching.site.stretches import Stretches

# A new track is offered this many clusters, found among so many nearest sightings, and each
# cluster is represented by its latest sightings.
CANDIDATES, NEAREST, MEMBERS = 6, 32, 24
# Up to this many tracks get twice as many, since they bring too few to be each other's rivals.
FEW = 25
# It is offered as many more among this many of the latest, for whom their times may speak.
LATEST = 100
# Position is weighed against this many of the sightings that are nearest in time.
NEARBY = 48
# With fewer rows, the usual likeness within a track is too uncertain to cut by.
_FEWEST_TO_CUT = 64


def nearby(memory: Memory, times: np.ndarray) -> np.ndarray:
    """The places of the sightings that are nearest in time to these spans."""
    gaps = np.maximum(times.min() - memory["end"], memory["start"] - times.max())
    if len(gaps) <= NEARBY:
        return np.arange(len(gaps))
    near = memory.by_age(np.flatnonzero(gaps <= np.partition(gaps, NEARBY)[NEARBY]))
    return near[np.argsort(gaps[near], kind="stable")[:NEARBY]]


def extend(
    memory: Memory,
    given: Stretches,
    cameras: np.ndarray,
    fresh: int,
    bounds: np.ndarray | None,
) -> Opinion:
    """Finds the clusters of the fresh rows' owners. Others' rows only tell where those were."""
    known = memory.knowledge
    assert known
    rows, _ = as_rows(memory, given, cameras, known.axes)
    owners, cuts, asked = given.owners[rows.order], None, given.owners[:fresh]
    look = known.look_among(len(memory.cameras))
    if len(owners) >= _FEWEST_TO_CUT:
        cuts = find_cuts(rows, look.vectors(rows.vectors, rows.cameras)) & np.isin(owners, asked)
    pieces = pieces_of(rows, cuts)
    vectors, of_piece = look.vectors(pieces.means, pieces.cameras), owners[pieces.first]
    is_asked, links = np.isin(of_piece, asked), _links(rows, pieces, known)
    helps = (links.odds > 0) & (is_asked[links.first] | is_asked[links.second])
    linked = of_piece[
        np.concatenate([links.first[helps], links.second[helps], np.flatnonzero(is_asked)])
    ]
    others = _candidates(
        memory, vectors[np.flatnonzero(is_asked)], memory.places(linked[linked >= 0])
    )
    others = others[~np.isin(memory["id"][others], of_piece)]

    def both(own: np.ndarray, stored: np.ndarray) -> np.ndarray:
        return np.concatenate([own, stored[others]])

    times = None
    if pieces.times is not None:
        stored_times = np.column_stack([memory["start"][others], memory["end"][others]])
        times = np.concatenate([pieces.times, stored_times - given.times.min()])
    all_cameras, all_owners = both(pieces.cameras, memory["camera"]), both(of_piece, memory["id"])
    order = np.lexsort((all_cameras,) if times is None else (times[:, 0], all_cameras))
    place = np.argsort(order)
    vectors = torch.cat([vectors, memory.vectors[others]])[order]
    weights = trust_of(both(pieces.counts, memory["stretches"])) / known.norms.trust
    evidence = gathered(
        vectors,
        weights[order].astype(np.float32),
        all_cameras[order],
        None if times is None else times[order],
        neighbours=neighbours_of(vectors, float),
        scales=known.scales,
        travel=known.travel_among(len(memory.cameras)),
        bounds=bounds,
        links=Links(place[links.first], place[links.second], links.odds),
    )
    all_owners = all_owners[order]
    is_asked = np.isin(all_owners, asked)
    clusters = stored_values(memory, "cluster", all_owners)
    start = partition(np.where(is_asked, UNKNOWN, clusters))
    bars = grouping.bars_down_to(known.norms.bar, 4)
    grown = grouping.grow(evidence, start, bars, 0.0).groups[-1]
    standing = grouping.settle(evidence, grown, 0)
    groups, confidence = _judged(known, standing, evidence, all_owners, is_asked)
    cores = np.arange(len(order))
    if (asked >= 0).any():
        cores = cores_of(evidence, stored_values(memory, "number", all_owners), known.norms.bar)
    piece = place[
        np.append(pieces.of_row[np.argsort(rows.order)], len(pieces) + np.arange(len(others)))
    ]
    is_new = np.append(new_pieces(rows, pieces, fresh), np.zeros(len(others), bool))[order]
    partners, chances = returning.offers(
        evidence,
        is_new,
        returning.Searched(groups, confidence, clusters, all_owners),
        known.norms_among(len(memory.cameras)),
    )
    return Opinion(all_owners, groups, confidence, cores, all_owners[partners], chances).take(piece)


def _links(rows: Rows, pieces: Pieces, known: Knowledge) -> Links:
    moments = position.shared_moments(rows, pieces) if known.overlaps else None
    return Links.joined(
        across_cuts(rows, pieces),
        position.motion_links(rows, pieces),
        position.ground_links(moments, pieces, known.overlaps),
    )


def _candidates(memory: Memory, vectors: torch.Tensor, linked: np.ndarray) -> np.ndarray:
    """The places of the latest sightings in the most alike clusters, and in those of `linked`."""
    reach = 2 if len(vectors) <= FEW else 1
    cosines = dot_rows(vectors, memory.vectors)
    nearest = cosines.topk(min(reach * NEAREST, len(memory))).indices.numpy()
    chosen = set(memory["cluster"][linked].tolist())
    for clusters in memory["cluster"][nearest].tolist():
        chosen.update(list(dict.fromkeys(clusters))[: reach * CANDIDATES])
    if len(latest := np.flatnonzero(memory["id"] >= memory.settings["next_sighting"] - LATEST)):
        nearest = cosines[:, latest].topk(min(reach * CANDIDATES, len(latest))).indices.numpy()
        chosen.update(memory["cluster"][latest[nearest]].ravel().tolist())
    return memory.latest("cluster", list(chosen), MEMBERS)


def _judged(
    known: Knowledge,
    standing: grouping.Standing,
    evidence: Evidence,
    owners: np.ndarray,
    is_asked: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Groups and confidence. So few pieces show no norms, so the last search stands beside them.

    The group is UNKNOWN where no asked piece is in it, since its rivals are not all here.
    """
    kept = np.flatnonzero(np.isin(standing.identities, standing.identities[is_asked]))
    own = grouping.Standing(*(column[kept] for column in standing))
    own = own._replace(identities=own.identities + len(known.sample.weights))
    both = grouping.Standing(*map(np.concatenate, zip(own, known.standing, strict=True)))
    tracks = np.unique(owners[kept], return_inverse=True)[1]
    tracks = np.append(tracks, len(kept) + np.arange(len(known.sample.weights)))
    weights = np.append(evidence.weights[kept], known.sample.weights)
    verdict = judge(both, tracks, weights, np.append(evidence.cameras[kept], known.sample.cameras))
    groups, confidence = np.full(len(owners), UNKNOWN), np.full(len(owners), np.nan)
    groups[kept], confidence[kept] = (
        verdict.identities[: len(kept)],
        verdict.confidence[: len(kept)],
    )
    return groups, confidence
