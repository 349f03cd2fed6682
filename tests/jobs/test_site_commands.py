import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from reid_layers import Site
from reid_layers.cli.main import main
from reid_layers.data import EmbeddingsFile
from reid_layers.data.footage.synthetic import draw_footage
from reid_layers.jobs import embed_source, find_person, match_source
from reid_layers.jobs.demo import demo_model
from reid_layers.jobs.finding import _pictures
from tests.matching.site.helpers import dump, looks, numbers, walk


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, camera, start in ("door", "door", 0), ("hall", "hall", 90_000):
        rows = {key: np.asarray(x) for key, x in walk(range(8), camera, start).items()}
        EmbeddingsFile(**rows, model="a").save(f"{name}.npz")
    for name, person in ("known", 3), ("stranger", 50):
        EmbeddingsFile(looks([person]), np.zeros(1, int), model="a").save(f"{name}.npz")


def invoke(arguments, code=0):
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def column(path, name):
    with open(path, newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_numbers_stay_from_run_to_run():
    for name in "door", "hall":
        invoke(f"match {name}.npz --site a.site -o {name}.csv")
    assert column("door.csv", "identity") == column("hall.csv", "identity")
    assert "24 rows, of which 24 were in a.site already" in invoke("match door.npz --site a.site")
    said = invoke("info a.site")
    assert all(
        x in said for x in ("identities: 8,", "door (8), hall (8)", "0 to 90002", "a, of width 128")
    )

    said = invoke("find a.site known.npz -o found.csv --top 2 --sheet found.png")
    assert f"Identity {column('door.csv', 'identity')[9]} fits" in said
    assert column("found.csv", "camera")[:2] == ["door", "hall"]
    assert "The pictures of 4 sightings" in said
    assert "No one fits" in invoke("find a.site stranger.npz")

    invoke("match hall.npz --site a.site --keep-days 1")
    assert "door (0), hall (8)" in invoke("info a.site")


def test_people_are_joined_separated_and_forgotten():
    noon = np.datetime64("2026-03-01T12:00:00").astype(int)
    with Site("a.site") as site:
        named = numbers(site, range(8), "door", noon)
        numbers(site, range(8), "hall", noon + 3600)
    assert f"now identity {min(named[:2])}" in invoke(f"join a.site {named[1]} {named[0]}")
    assert "no such track" in invoke("separate a.site hall 2 --at 2026-03-01T12:00:01", 1)
    assert "now identity 8" in invoke("separate a.site hall 2 --at 2026-03-01T13:00:01")
    assert "Erased 5 tracks" in invoke(f"forget a.site 8 {named[0]}")
    assert "Erased 1 track\n" in invoke(f"forget a.site {named[3]} --before 2026-03-01T12:30:00")
    assert "Erased 5 tracks" in invoke("forget a.site --before 2026-03-01T12:30:00")
    assert "give some identities" in invoke("forget a.site", 2)
    assert "door (0), hall (5)" in invoke("info a.site")


def test_find_reads_a_plain_embeddings_file():
    assert find_person("door.npz", "known.npz").best.sightings[0].track == 3
    assert "No one fits" in invoke("find door.npz stranger.npz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "match other.npz --site a.site --keep-days 0.001",
            "another model's embeddings (a, not b)",
        ),
        ("find a.site other.npz", "another model's embeddings (a, not b)"),
        ("match hall.npz --site a.site --threshold 0.5", "takes no threshold"),
        ("match hall.npz --site a.site -o a.site", "would overwrite another output"),
        ("match hall.npz --site hall.npz", "would overwrite an input"),
        ("match hall.npz --site door.npz", "not a site's file"),
        ("match hall.npz --keep-days 3", "needs --site"),
        ("match hall.npz -o a.site", "needs a name for a CSV file"),
        ("find a.site known.npz -o a.site", "would overwrite an input"),
        ("find . known.npz", "is a folder"),
        ("forget a.site 99", "never gave the number 99"),
        ("forget a.site --before 2026-03-01", "like this site's times"),
        ("join a.site 1 99", "has no identity 99"),
        ("separate a.site door 1", "no other track"),
        ("forget door.npz 1", "not a site's file"),
        ("info door.npz", "not a site's file"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(arguments, message):
    invoke("match door.npz --site a.site")
    other = EmbeddingsFile.load("hall.npz")
    other.model = "b"
    other.save("other.npz")
    before = dump("a.site")
    assert message in invoke(arguments, 1)
    assert dump("a.site") == before


def test_footage_is_remembered_and_a_person_found_in_it():
    model = demo_model()
    for day, seed in ("monday", 1), ("tuesday", 2):
        draw_footage(day, people=5, cameras=2, size=(240, 136), seed=seed)
    with open("monday/cam1.txt", "a") as file:
        file.write("3,-1,5,5,10,20,1,-1,-1,-1\n")
    first = match_source("monday", model=model, site="a.site", report="r.html").columns
    assert np.count_nonzero(first["identity"] == -1) == 1
    with Site("a.site") as site:
        monday = site.sightings()

    # Tuesday's clocks start at 0 too, and its tracker uses the same numbers.
    embed_source("tuesday", "tuesday.npz", model=model)
    merged = match_source("tuesday.npz", site="a.site").merged
    with Site("a.site") as site:
        everyone = site.sightings()
    assert [x[2:6] for x in everyone[: len(monday)]] == [x[2:6] for x in monday]
    assert everyone[len(monday)].start > max(x.end for x in monday)
    before = dump("a.site")
    again = match_source("monday", model=model, site="a.site").columns
    assert again["identity"].tolist() == [merged.get(x, x) for x in first["identity"].tolist()]
    assert dump("a.site") == before

    Path("sought").mkdir()
    Image.fromarray(_pictures(monday[:1])[monday[0].id]).save("sought/1.png")
    shutil.rmtree("tuesday")
    lines = []
    found = find_person("a.site", "sought", model=model, sheet="s.png", say=lines.append)
    assert monday[0].id in [x.id for x in found.best.sightings]
    assert "sightings could not be read" in lines[-1] and Image.open("s.png").height > 400
