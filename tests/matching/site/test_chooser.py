import math

import numpy as np
import pytest
import torch

from benchmarks.experiments import chooser as fitting
from benchmarks.experiments.streams import Stream
from benchmarks.sites import simulated_site
from benchmarks.suite_remembering import turns_of
from reid_layers.matching.site.chooser import Chooser, load_chooser


def test_an_offer_competes_with_being_new_and_with_open_rivals():
    numbers = [[-5, 5]], [[2, 1]], [1, 0], [3], 0.5
    chooser = Chooser(["look"], *(torch.tensor(x, dtype=torch.float64) for x in numbers))
    looks = torch.tensor([[[1], [0], [4]], [[9], [0], [0]]], dtype=torch.float64)
    odds = chooser.odds(looks, torch.tensor([[True, True, False], [True, False, False]]))
    own = 2 + 1 + 3 * math.tanh(1)
    assert odds[0, 0].item() == pytest.approx(own - 0.5 * math.log(1 + math.e))
    assert odds[0, 1].item() == pytest.approx(1 - 0.5 * math.log(1 + math.exp(own)))
    assert odds[0, 2] < -40
    # A look beyond the fitted range counts as its end.
    assert odds[1, 0].item() == pytest.approx(10 + 1 + 3 * math.tanh(5))


@pytest.fixture(scope="module")
def met():
    rows = simulated_site(0, people=25, strangers=10, noise=0.9).without("boxes")
    names, choices = fitting.choices_in(Stream("simulated", rows, turns_of(rows)))
    return names, fitting.joined(choices)


def test_the_stored_weights_are_for_todays_terms_and_know_their_chances(met):
    names, choices = met
    assert names == load_chooser().terms
    assert (load_chooser().ranges.diff() > 0).all()
    odds = load_chooser().odds(*map(torch.from_numpy, choices[:2])).sigmoid().numpy()
    assert choices.truths[odds > 0.8].mean() > 0.8
    assert choices.truths[choices.is_open & (odds < 0.1)].mean() < 0.05


def test_a_fit_can_be_saved_and_read(met, tmp_path, monkeypatch):
    stored = load_chooser()
    for module in ("benchmarks.experiments.chooser", "reid_layers.matching.site.chooser"):
        monkeypatch.setattr(f"{module}.WEIGHTS_FILE", tmp_path / "chooser.json")
    fitted = fitting.fitted(*met)
    fitting.save(fitted)
    loss = fitting.loss_of(fitted, met[1]).item()
    assert loss < fitting.loss_of(stored, met[1])
    np.testing.assert_allclose(
        fitting.loss_of(load_chooser.__wrapped__(), met[1]), loss, atol=0.005
    )
