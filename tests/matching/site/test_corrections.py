import math
from datetime import datetime, timedelta

import numpy as np
import pytest

from reid_layers import Site
from tests.matching.site.helpers import all_bytes, dump, filled, looks, numbers, walk


def test_joined_identities_stay_joined_in_either_look(tmp_path):
    with Site(tmp_path / "a.site") as site:
        named = filled(site)
        numbers(site, [1], "yard", 1500)
        heir = site.join(named[1], named[2])
        assert heir == min(named[1:3]) == site.current(max(named[1:3]))
    with Site(site.path) as site:
        for turn, person in enumerate([1, 2, 2, 1]):
            assert numbers(site, [person, 5], f"camera {turn}", 2000 + 500 * turn) == [
                heir,
                named[5],
            ]
        assert [site.find(looks([person])).best.identity for person in (1, 2)] == [heir, heir]


def test_separated_tracks_stay_apart_until_they_are_joined(tmp_path):
    with Site(tmp_path / "a.site") as site:
        named = filled(site)
        other = site.separate(("hall", 3))
        assert other not in named
    with Site(site.path) as site:
        assert numbers(site, range(8), "hall", 1003)[3] == other
        for turn in range(3):
            found = site.add(**walk(range(8), f"camera {turn}", 2000 + 500 * turn))
            assert not found.merged
        assert site.current(other) == other
        assert site.join(other, named[3]) == named[3]
        assert len(site.sightings(other)) == 5


def test_new_tracks_go_to_the_nearer_of_two_who_were_separated():
    site = Site()
    twins = looks([0, 0], noise=0) + 0.3 * looks([50, 51], noise=0)

    def add(twin, camera, start):
        rows = walk(range(12), camera, start)
        rows["embeddings"][:3] += twins[twin] - looks([0], noise=0)
        return site.add(**rows).identities[0]

    first = add(0, "a", 0)
    assert add(0, "b", 500) == add(1, "c", 1000) == first
    second = site.separate(("c", 0))
    assert [add(1, "d", 1500), add(0, "e", 2000)] == [second, first]


def test_corrections_name_what_is_wrong():
    site = Site()
    named = filled(site)
    numbers(site, range(20, 28), "hall", 50_000)
    for call, message in [
        (lambda: site.join(0, 99), "no identity 99: it was never given"),
        (lambda: site.join(0, "1"), "whole number"),
        (lambda: site.separate(("door", 99)), "no such track"),
        (lambda: site.separate(("hall", 1)), "2 sightings"),
        (lambda: site.separate(("door", 1), ("door", 2)), "one identity"),
        (lambda: site.separate(site.sightings(named[0])), "no other track"),
        (site.forget, "identity=, before="),
        (lambda: site.forget(99), "never gave"),
        (lambda: site.forget(before="noon"), "before must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert site.separate(("hall", 1, 1001)) == 16


def marked(people, start):
    """Tracks of one row, so that under "euclidean" the file holds their very bytes."""
    rows = walk(people, "door", start + 0.123, rows=1, width=256)
    rows["tracks"] = [f"<track {person}>" for person in people]
    return rows | {"paths": [f"<path {person}>" for person in people]}


def traces(data, rows):
    """Which rows have any part of their embedding, their track or their path in `data`."""
    found = []
    for vector, *texts in zip(rows["embeddings"], rows["tracks"], rows["paths"], strict=True):
        parts = [part.tobytes() for part in np.split(vector, 16)] + [x.encode() for x in texts]
        found.append(any(part in data for part in parts))
    return found


@pytest.mark.parametrize("how", ["identity", "before", "retention", "new retention"])
def test_what_is_forgotten_is_gone_from_the_bytes(tmp_path, how):
    path, calls = tmp_path / "a.site", [marked(range(k, k + 25), 10 * k) for k in range(0, 200, 25)]
    with Site(
        path, metric="euclidean", retention=timedelta(seconds=800) if how == "retention" else None
    ) as site:
        for rows in calls:
            site.add(**rows, travel={("door", "door"): None})
        named = np.array([seen.identity for seen in site.sightings()])
        if how == "identity":
            assert site.forget(named[:100]) == 100
        elif how == "before":
            assert site.forget(before=900) == 100
        elif how == "new retention":
            Site(path, retention=800).close()
        data = all_bytes(path)
        assert (
            np.concatenate([traces(data, rows) for rows in calls]).tolist()
            == [False] * 100 + [True] * 100
        )
        assert site.find(calls[0]["embeddings"][:1]).best is None
        assert (
            site.add(**marked([0], 2000), travel={("door", "door"): None}).identities[0]
            > named.max()
        )


@pytest.mark.parametrize("retention", [None, 100])
def test_nothing_that_was_learnt_from_the_forgotten_stays(tmp_path, retention):
    with Site(tmp_path / "a.site", retention=retention) as site:
        numbers(site, range(8), "door", 0)
        numbers(site, range(8, 16), "hall", 50)
        (learnt,) = [line for line in dump(site.path) if 'INTO "learnt"' in line]
        if retention:
            numbers(site, [20], "hall", 120)
        else:
            site.forget(before=10)
        assert learnt not in dump(site.path)
        # The mean of camera "door" was that of the forgotten alone.
        with Site(site.path) as reopened:
            reopened.find(looks([0]))
            biases = reopened._memory.knowledge.look.biases
            np.testing.assert_allclose(biases[0], biases[1])


def test_the_file_keeps_its_retention_and_stops_growing(tmp_path):
    path, sizes = tmp_path / "a.site", []
    Site(path, retention=250).close()
    for turn in range(16):
        with Site(path) as site:
            numbers(
                site, range(10 * turn, 10 * turn + 10), "door", 100 * turn, first_track=10 * turn
            )
            assert len(site.sightings()) == min(turn + 1, 3) * 10
        sizes.append(path.stat().st_size)
    assert max(sizes[8:]) <= 1.1 * max(sizes[:8])
    with Site(path, retention=math.inf) as site:
        numbers(site, [500], "door", 1e6)
        assert len(site.sightings()) == 31


def test_retention_needs_times():
    with pytest.raises(ValueError, match="needs spans"):
        Site(retention=5).add(looks([0]), [0])
    with pytest.raises(ValueError, match="above 0"):
        Site(retention=0)


@pytest.mark.parametrize("start", [0, 1.77e12])
def test_a_date_is_refused_where_the_numbers_are_not_seconds_since_1970(start):
    site = Site()
    site.add(looks([0, 1]), ["door", "hall"], spans=[(start, start + 1)] * 2)
    with pytest.raises(ValueError, match="like this site's times, which are numbers such as 1"):
        site.forget(before=datetime(2026, 6, 1))
    assert len(site.sightings()) == 2


def test_closing_leaves_no_page_that_retention_freed(tmp_path):
    with Site(tmp_path / "a.site", retention=100) as site:
        site.add(**marked(range(50), 0))
        site.add(**marked([50], 500))
        assert site._store.value("PRAGMA freelist_count") > 0
    with Site(site.path) as site:
        assert site._store.value("PRAGMA freelist_count") == 0
        assert len(site.sightings()) == 1
