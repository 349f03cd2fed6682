import dataclasses

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from reid_layers.cli.main import main
from reid_layers.data import load_footage
from reid_layers.data.footage.images import footage_images
from reid_layers.data.footage.synthetic import draw_footage
from reid_layers.jobs.embedding import embed_source
from reid_layers.training import embed, load_model, train
from reid_layers.training.unlabelled import _trainable
from tests.training.people import TINY, TINY_FLAGS, assert_same_model, mean_ap, unlabelled
from tests.training.test_recipes import log_of
from tests.training.test_resuming import assert_same_run, interrupted_in


@pytest.fixture(scope="module")
def start(people, tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    train(people, folder, **TINY, steps=10)
    return folder


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    draw_footage(folder, people=45, cameras=2, size=(320, 180), rate=5)
    return folder


@pytest.mark.parametrize("recipe", ["batch-hard", "cadl"])
def test_tracks_alone_teach_a_model_to_tell_strangers_apart(strangers, start, tmp_path, recipe):
    said, settings = [], {"start": start, "steps": 60, "rounds": 2, "fewest": 30, "recipe": recipe}
    model = train(unlabelled(), tmp_path, **settings, say=said.append)
    assert mean_ap(strangers, model) > mean_ap(strangers, load_model(start)) + 0.05
    assert [row["step"] for row in log_of(tmp_path)] == list(range(1, 61))
    assert [line[:12] for line in said[3:5]] == ["Round 1 of 2", "Round 2 of 2"]
    assert model.threshold is None


def test_resuming_in_any_round_gives_the_same_run(tmp_path):
    settings = {**TINY, "steps": 12, "rounds": 3, "holdout": 0, "checkpoint_seconds": 0}
    settings["fewest"] = 30
    train(unlabelled(), tmp_path / "whole", **settings)
    # The rounds have 2, 4 and 6 steps: within the first, between two, and within the last.
    for step in (1, 0, 5):
        with interrupted_in(step):
            train(unlabelled(), tmp_path / "cut", **settings)
    for _ in range(2):
        train(unlabelled(), tmp_path / "cut", **settings)
        assert_same_run(tmp_path / "cut", tmp_path / "whole")
    later = dataclasses.replace(unlabelled(), spans=unlabelled().spans + 1)
    with pytest.raises(ValueError, match="holds a different run"):
        train(later, tmp_path / "cut", **settings)


@pytest.mark.parametrize("rows", [slice(1), slice(72), slice(0, None, 9), slice(None)], ids=str)
def test_a_site_too_small_gives_the_start_back(start, tmp_path, rows):
    for _ in range(2):
        said = []
        model = train(unlabelled().subset(rows), tmp_path, start=start, say=said.append)
        assert_same_model(model, load_model(start))
        assert "the model stays as it was" in said[-2]


def test_training_that_does_harm_is_undone(start, tmp_path):
    said, settings = [], {"start": start, "steps": 6, "rounds": 1, "rate": 30, "weight_decay": 0}
    model = train(unlabelled(), tmp_path, **settings, fewest=30, say=said.append)
    assert len(log_of(tmp_path)) == 6 and "did not help" in said[-2]
    assert_same_model(model, load_model(start))


def test_held_out_people_stay_out_under_their_later_names():
    names = torch.tensor([7, 7, 7, 3, 3, 3, -1, 5])
    held_out = torch.tensor([1, 1, -1, 1, -1, -1, -1, -1])
    assert _trainable(names, held_out).tolist() == [-1, -1, -1, -1, 3, 3, -1, 5]


def test_footage_gives_the_rows_and_crops_that_embed_sees(footage, start):
    model = load_model(start)
    file = embed(footage_images(load_footage(footage), model.preprocessing.resized), model)
    expected = embed_source(footage, model=model)
    np.testing.assert_equal(file.columns(), expected.columns())
    np.testing.assert_allclose(file.embeddings, expected.embeddings, atol=1e-5)


def test_the_command_trains_on_footage(footage, tmp_path):
    arguments = ["train", str(footage), "-o", str(tmp_path / "a"), *TINY_FLAGS, "--steps", "10"]
    arguments += ["--fewest", "30"]
    said = CliRunner().invoke(main, [*arguments, "--rounds", "2"], catch_exceptions=False).output
    assert "Read as footage" in said and "Round 2 of 2" in said
    train(footage, tmp_path / "b", **TINY, steps=10, rounds=2, fewest=30)
    assert_same_run(tmp_path / "a", tmp_path / "b")
