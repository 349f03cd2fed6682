import dataclasses
import itertools
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch

from benchmarks.sites import simulated_site
from benchmarks.suite_remembering import starts_of, turns_of
from reid_layers import MahalanobisMetric, Site
from reid_layers.matching.learning import fitting
from reid_layers.matching.learning.travel import Travel
from reid_layers.matching.site import adding, numbering, relearning
from reid_layers.matching.site.numbering import runs
from tests.matching.site.helpers import WIDTH, dump, filled, in_calls, looks, numbers, walk


def test_people_keep_their_numbers_and_strangers_get_new_ones():
    site = Site()
    named = filled(site)
    later = numbers(site, [5, 20, 2, 21], "a new camera", 2000)
    assert later[::2] == [named[5], named[2]]
    assert sorted(later[1::2]) == [8, 9]
    assert [x.camera for x in site.sightings(named[5])] == ["door", "hall", "a new camera"]


def test_the_first_call_is_as_good_as_match():
    rows = simulated_site(0, people=60, noise=1.2)
    assert rows.f1(Site().add(**rows.inputs).identities) >= rows.f1(rows.match().identities) - 1


@pytest.mark.parametrize("known", [0, 40])
def test_a_running_track_is_continued_frame_by_frame(known):
    site = Site()
    if known:
        filled(site, range(100, 100 + known))
    seen = [numbers(site, [0, 1], "door", 2000 + frame, rows=1) for frame in range(30)]
    assert seen == [seen[0]] * 30
    assert [(x.start, x.end) for x in site.sightings(seen[0][0])] == [(2000, 2029)]


@pytest.mark.parametrize("start", [1003, 1010, 1500, 0])
@pytest.mark.parametrize("crowd", [3, 40])
def test_a_tracker_that_restarts_continues_nobody(start, crowd):
    site = Site()
    named = filled(site, range(crowd))
    assert set(numbers(site, range(50, 50 + crowd), "hall", start)).isdisjoint(named)


def test_a_person_who_gets_their_old_track_number_much_later_has_two_sightings():
    site = Site()
    named = filled(site)
    numbers(site, range(8), "hall", 90_000)
    assert len([x for x in site.sightings() if (x.camera, x.track) == ("hall", 3)]) == 2
    assert [x.end for x in site.sightings(named[3])][:2] == [2, 1002]


@pytest.mark.parametrize(
    "absent",
    [(), ("boxes",), ("tracks", "boxes"), ("spans", "boxes"), ("tracks", "spans", "boxes")],
)
def test_adding_again_changes_nothing(tmp_path, absent):
    rows = simulated_site(1, people=15, swaps=0.2).without(*absent)
    with Site(tmp_path / "a.site") as site:
        first, before = site.add(**rows.inputs), dump(site.path)
        some = np.random.default_rng(0).permutation(len(rows))[:100]
        again = site.add(**rows.take(some).inputs)
        assert (again.repeated, again.merged) == (100, {})
        np.testing.assert_array_equal(again.identities, first.identities[some])
        np.testing.assert_array_equal(again.confidence, first.confidence[some])
        assert dump(site.path) == before


def test_footage_that_was_embedded_again_with_other_rounding_is_known():
    site, rows = Site(), walk(range(8), "door", 0)
    site.add(**rows)
    assert (
        site.add(
            **rows
            | {
                "embeddings": rows["embeddings"]
                * np.random.default_rng(0).normal(1, 1e-3, (24, WIDTH))
            }
        ).repeated
        == 24
    )


def test_recordings_with_their_own_clocks_follow_each_other():
    site, monday, tuesday = Site(), walk(range(8), "door", 0), walk(range(8, 16), "door", 0)
    site.add(**monday, follows=True)
    assert not site.add(**tuesday, follows=True).repeated
    assert site.add(**tuesday, follows=True).repeated == 24
    assert [x.start > 2 for x in site.sightings()] == [False] * 8 + [True] * 8


def test_two_numbers_that_turn_out_to_be_one_leave_the_older():
    site = Site()
    named = filled(site, range(20))
    glimpse = walk([3], "yard", 2000, rows=1)
    glimpse["embeddings"] = looks([3]) * 0.45 + looks([99])
    # Too unlike anyone at first, and like person 3 once more of the track is seen.
    first = int(site.add(**glimpse).identities[0])
    found = site.add(**walk([3], "yard", 2001, rows=11))
    assert first not in named
    assert found.merged == {first: named[3]}
    assert set(found.identities) == {named[3]} == {site.current(first)}


@pytest.mark.parametrize("seed", range(4))
def test_promises_hold_whatever_arrives(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(adding, "WINDOW", 40)
    rows = simulated_site(
        seed,
        people=20,
        staff=1,
        staff_visits=10,
        strangers=5,
        returns=True,
        noise=1.1,
        swaps=0.2,
        reuse=0.2,
        breaks=0.1,
        width=32,
    )
    site, said, retired, apart = Site(tmp_path / "a.site"), np.full(len(rows), -1), set(), []
    for call in in_calls(rows, random.uniform(50, 90)):
        living = set(site.identities().tolist())
        found = site.add(**rows.take(call).inputs)
        for number, heir in found.merged.items():
            assert heir < number and {number, heir} <= living
            said[said == number] = heir
        retired |= found.merged.keys()
        assert retired.isdisjoint(found.identities.tolist())
        said[call] = found.identities
        if random.random() < 0.2:
            site.close()
            site = Site(site.path)
        if random.random() < 0.2 and len(own := site.sightings(int(said[call[0]]))) > 1:
            apart.append((own[0].identity, site.separate(own[-1])))
            known = np.flatnonzero(said >= 0)
            said[known] = site.add(**rows.take(known).inputs).identities
    np.testing.assert_array_equal(site.add(**rows.inputs).identities, said)
    assert all(site.current(a) != site.current(b) for a, b in apart)
    for number in site.identities():
        for a, b in itertools.combinations(site.sightings(number), 2):
            assert a.camera != b.camera or a.end < b.start
    site.close()


@pytest.mark.parametrize("window", [6000, 100])
def test_a_stream_is_named_almost_as_well_as_the_whole(window, monkeypatch):
    monkeypatch.setattr(adding, "WINDOW", window)
    rows = simulated_site(2, people=70)
    said = named_in_turn(rows, in_calls(rows, 600))
    assert rows.f1(said) > rows.f1(rows.match().identities) - 5


def named_in_turn(rows, calls):
    site, said = Site(), np.empty(len(rows), int)
    for call in calls:
        said[call] = site.add(**rows.take(call).inputs).identities
    return said


def test_a_newcomers_first_track_is_seldom_given_to_someone_else():
    rows = simulated_site(9, people=45, strangers=15, width=128).without("boxes")
    turns = turns_of(rows)
    said = named_in_turn(rows, [own for _, own in runs(turns)])
    order = np.unique(turns, return_index=True)[1]
    is_first, is_new = (
        np.isin(np.arange(len(order)), np.unique(x[order], return_index=True)[1])
        for x in (rows.labels, said)
    )
    assert is_new[is_first][10:].mean() > 0.85
    assert is_new[~is_first][10:].mean() < 0.1


def test_a_stranger_is_not_the_nearest_person_on_a_clear_site():
    site = Site()
    named = filled(site, range(20))
    for person in range(90, 100):
        assert numbers(site, [person], "yard", 100 * person, rows=1)[0] not in named


def test_staff_keep_their_numbers_however_often_they_were_seen():
    rows = simulated_site(5, people=10, staff=8, staff_visits=120, cameras=4, noise=0.9)
    rows = rows.without("boxes")
    said = named_in_turn(rows, [own for _, own in runs(starts_of(rows) // 900)])
    assert rows.f1(said) > rows.f1(rows.match().identities) - 5


def test_matches_go_on_after_a_cameras_clock_jumps(monkeypatch):
    monkeypatch.setattr(relearning, "SMALL_SITE", 100)
    rows = simulated_site(4, people=260, cameras=3, visits=3, noise=1.9, row_noise=1.9)
    is_late = (rows.cameras == 0) & (starts_of(rows) > 2600)
    rows = dataclasses.replace(rows, spans=rows.spans + 900 * is_late[:, None], boxes=None)
    calls = [own for _, own in runs(starts_of(rows) // 400)]
    later = np.flatnonzero(np.isin(rows.labels, rows.labels[is_late & (rows.spans[:, 0] > 4300)]))
    afresh = rows.take(later).f1(named_in_turn(rows, calls)[later])
    monkeypatch.setattr(fitting, "_timed_afresh", lambda old, *_: (Travel.unknown(3), old))
    assert afresh > rows.take(later).f1(named_in_turn(rows, calls)[later]) + 5


def test_neither_reopening_nor_the_order_of_rows_changes_a_number(tmp_path):
    rows, kept = simulated_site(3, people=25, noise=1.2), Site()
    for call in in_calls(rows, 200):
        order = np.random.default_rng(0).permutation(len(call))
        with Site(tmp_path / "a.site") as site:
            found = site.add(**rows.take(call[order]).inputs)
        np.testing.assert_array_equal(
            found.identities, kept.add(**rows.take(call).inputs).identities[order]
        )


def test_a_forbidden_pair_of_cameras_shares_nobody():
    site, travel = Site(), {("door", "yard"): None}
    named = site.add(**walk(range(8), "door", 0), travel=travel).identities
    assert set(site.add(**walk(range(8), "yard", 50), travel=travel).identities).isdisjoint(named)


def test_dates_come_back_as_dates():
    site, noon = Site(), datetime(2026, 3, 1, 12, tzinfo=UTC)
    site.add(looks([0]), ["door"], spans=[(noon, noon + timedelta(seconds=1.5))])
    assert site.sightings()[0].end == np.datetime64("2026-03-01T12:00:01.5")
    with pytest.raises(ValueError, match="are dates, but these are numbers"):
        site.add(looks([1]), ["door"], spans=[(1, 2)])


@pytest.mark.parametrize("metric", ["euclidean", MahalanobisMetric(WIDTH)])
def test_the_file_keeps_its_metric(tmp_path, metric):
    with Site(tmp_path / "a.site", metric=metric) as site:
        named = filled(site)
    Site(site.path, metric=metric, read_only=True).close()
    with Site(site.path) as site:
        assert numbers(site, range(8), "yard", 2000) == named
    with pytest.raises(ValueError, match="another metric"):
        Site(site.path, metric="cosine")


def test_tensors_give_tensors_and_no_rows_give_none():
    site = Site()
    assert not len(site.add(np.empty((0, WIDTH)), []).identities)
    found = site.add(torch.from_numpy(looks([0, 1])).requires_grad_(), torch.tensor([4, 4]))
    assert found.identities.dtype == torch.int64 and found.confidence.isnan().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embeddings": np.ones((24, 5))}, "another model's embeddings .of width 128, not 5"),
        ({"model": "b"}, "another model's embeddings .a, not b"),
        ({"embeddings": np.full((24, WIDTH), np.nan)}, "NaN"),
        ({"spans": None}, "spans in every call or in none"),
        ({"spans": np.tile([0, np.inf], (24, 1))}, "finite"),
        ({"travel": {("door", "new"): (5, 1)}}, "least, most"),
        ({"paths": ["a"]}, "one for each row"),
    ],
)
def test_bad_rows_are_refused_and_leave_no_trace(tmp_path, change, message):
    with Site(tmp_path / "a.site") as site:
        named = site.add(**walk(range(8), "door", 0), model="a").identities[::3].tolist()
        before = dump(site.path)
        with pytest.raises(ValueError, match=message):
            site.add(**walk(range(8), "new", 500) | change)
        assert dump(site.path) == before
        assert numbers(site, range(8), "hall", 1000) == named


def test_a_cluster_of_two_people_hands_on_the_number_that_fits():
    site = Site()
    named = filled(site, range(20))
    memory = site._memory
    places = memory.among("number", named[:2])
    memory["cluster"][places] = cluster = memory["cluster"][places[0]]
    for person in (1, 0):
        mean = memory["mean"][memory.among("number", named[person])[:1]]
        seats = np.array([[0, 5000.0, 5001.0]])
        assert numbering.name(memory, np.array([cluster]), seats, mean, None)[0] == named[person]
    # Four at once need new numbers too, which have no stored looks.
    given = numbering.name(memory, np.full(4, cluster), seats.repeat(4, 0), mean.repeat(4, 0), None)
    assert given[0][:2].tolist() == named[:2]
    assert len({*given[0].tolist(), *named}) == len(named) + 2
