import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from reid_layers import Site
from tests.matching.site.helpers import dump, filled, looks, numbers, walk

FORMAT_1 = [0, 1, 6, 2, 4, 7, 3, 5]  # the numbers that `filled` gave in format_1.site
# Each child is killed at one statement of an `add`. They are forked before torch has any threads.
KILLING = """
import os, shutil, signal, sys
from reid_layers import Site
from tests.matching.site.helpers import walk

def add(path, fatal):
    site, statements = Site(path), []
    def trace(statement):
        statements.append(statement)
        if len(statements) == fatal or statement == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
    # A tiny cache, so that unfinished work reaches the disk.
    site._store.run("PRAGMA cache_size = 1")
    site._store._connection.set_trace_callback(trace)
    site.add(**walk(range(30), "yard", 2000))
    os.kill(os.getpid(), signal.SIGKILL)

for fatal in (3, 140, 200, 300, "COMMIT", "after"):
    path = shutil.copy(sys.argv[1], f"{sys.argv[1]}.{fatal}")
    if not (child := os.fork()):
        add(path, fatal)
    print(fatal, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture
def stored(tmp_path):
    with Site(tmp_path / "a.site") as site:
        return tmp_path / "a.site", filled(site)


def test_a_killed_writer_leaves_the_file_as_before_or_after(stored):
    path, named = stored
    said = subprocess.check_output(
        [sys.executable, "-c", KILLING, path], cwd=Path(__file__).parents[3], text=True
    )
    ends = dict(map(str.split, said.splitlines()))
    assert list(ends.values()) == [str(-signal.SIGKILL)] * 6
    for fatal in ends:
        assert (dump(f"{path}.{fatal}") == dump(path)) == (fatal != "after")
        with Site(f"{path}.{fatal}") as site:
            assert len(site.sightings()) == (46 if fatal == "after" else 16)
            assert numbers(site, range(30), "yard", 2000)[:8] == named


def test_a_full_disk_leaves_the_site_as_it_was(stored):
    path, named = stored
    before = dump(path)
    with Site(path) as site:
        site._store.run(f"PRAGMA max_page_count = {site._store.value('PRAGMA page_count')}")
        with pytest.raises(OSError, match=r"a\.site: the disk is full"):
            site.add(**walk(range(200), "yard", 2000))
        assert dump(path) == before and len(site.sightings()) == 16
        site._store.run("PRAGMA max_page_count = 100000")
        assert numbers(site, range(8), "yard", 2000) == named


def test_a_write_that_the_system_refuses_leaves_it_as_it_was(stored):
    import resource

    path, named = stored
    before, limits = dump(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with Site(path) as site:
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
        try:
            with pytest.raises(OSError, match=r"disk"):
                site.add(**walk(range(50), "yard", 2000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert dump(path) == before
        assert numbers(site, range(8), "yard", 2000) == named


def test_an_interrupted_call_adds_nothing(stored):
    def interrupt(_):
        raise KeyboardInterrupt

    with Site(stored[0]) as site:
        with pytest.raises(KeyboardInterrupt):
            site.add(**walk(range(9), "yard", 2000), progress=interrupt)
        assert site.identities().tolist() == list(range(8))


def test_readers_work_during_a_write_and_a_second_writer_is_refused(stored):
    path, named = stored

    def meanwhile(_):
        with Site(path, timeout=0.05) as other:
            assert len(other.find(looks([2])).best.sightings) == 2
            with pytest.raises(TimeoutError, match="another writer"):
                other.add(**walk([30], "gate", 3000))
        assert len(reader.sightings()) == 16

    with Site(path) as site, Site(path, read_only=True) as reader:
        site.add(**walk(range(8), "yard", 2000), progress=meanwhile)
        assert len(reader.find(looks([2])).best.sightings) == 3
        site.forget(named[2])
        assert reader.find(looks([2])).best is None
        with pytest.raises(PermissionError, match="read_only"):
            reader.join(0, 1)


def test_writers_take_turns_and_never_give_one_number_twice(stored):
    path, _ = stored
    with Site(path) as one, Site(path) as other, ThreadPoolExecutor(4) as pool:

        def add(turn):
            return numbers(
                (one, other)[turn % 2],
                range(10 * turn, 10 * turn + 5),
                "door",
                2000,
                first_track=10 * turn,
            )

        given = [number for own in pool.map(add, range(1, 7)) for number in own]
    assert sorted(given) == list(range(8, 38))


def test_only_the_owner_can_read_it(stored):
    with Site(stored[0]) as site:
        numbers(site, [1], "yard", 2000)
        modes = [own.stat().st_mode & 0o777 for own in stored[0].parent.iterdir()]
    assert modes == [0o600] * 3
    with pytest.raises(ValueError, match="is closed"):
        site.identities()


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def swap(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.write_text("person,camera\n" * 50), "not a site's file"),
        (lambda path: path.write_bytes(path.read_bytes()[:50_000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(200_000, b"x")), "damaged"),
        (lambda path: swap(path, b"TABLE cameras", b"TABL\xa8 cameras"), "damaged"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "not a site's file"),
        (lambda path: execute(path, "PRAGMA user_version = 2"), "version 2, which needs a newer"),
        (lambda path: execute(path, "DROP TABLE cameras"), "damaged"),
        (lambda path: execute(path, "DELETE FROM sightings WHERE id = 3"), "15 of its 16"),
        (lambda path: execute(path, "UPDATE means SET mean = x'00' WHERE id = 3"), "damaged"),
        (lambda path: execute(path, "UPDATE stretches SET facts = NULL WHERE id = 3"), "damaged"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_and_left_alone(stored, harm, message):
    path, _ = stored
    harm(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message), Site(path) as site:
        numbers(site, range(8), "yard", 2000)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: execute(path, "UPDATE learnt SET arrays = x'00'"),
        lambda path: execute(path, "UPDATE learnt SET release = '0.0'"),
        lambda path: swap(path, b"(128, 128), }", b"(128, 128), {"),
    ],
)
def test_what_was_learnt_can_be_lost(stored, harm):
    path, named = stored
    harm(path)
    with Site(path) as site:
        assert site.find(looks([4])).best.identity == named[4]
        assert numbers(site, range(8), "yard", 2000) == named


def test_a_file_of_format_1_opens_whole(tmp_path):
    """It was `filled`, 0 and 1 were joined, 2's hall track separated, and 3 forgotten."""
    with Site(shutil.copy(Path(__file__).with_name("format_1.site"), tmp_path)) as site:
        named = {(x.camera, x.track): x.identity for x in site.sightings()}
        assert len(named) == 14 and ("door", 3) not in named
        assert named["door", 0] == named["hall", 1] == site.current(max(FORMAT_1[:2]))
        assert (named["door", 2], named["hall", 2]) == (FORMAT_1[2], 8)
        assert site.add(**walk(range(3), "hall", 1000)).repeated >= 3
        assert numbers(site, [4, 5, 6, 7, 3], "yard", 2000) == [*FORMAT_1[4:], 9]
        assert "1 pairs of identities" in site.describe()
