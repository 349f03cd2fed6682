import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from benchmarks import suite_learning
from reid_layers.layers import BatchTripletLoss, CADLLoss


def test_the_learnt_metric_beats_euclidean_distance_on_prid2011(shared):
    data = suite_learning.load(shared / "embeddings" / "prid2011.npz")
    euclidean, _, learnt = np.mean([suite_learning.prid_split(data, x) for x in range(10)], axis=0)
    assert learnt >= euclidean + 0.03


@pytest.mark.parametrize(
    "loss", [CADLLoss(), CADLLoss(solver="relaxed"), BatchTripletLoss(mining="semihard")], ids=repr
)
def test_a_head_learns_to_ignore_noise(loss):
    rows = torch.arange(60 * 3 * 4)
    labels, cameras = rows % 60, rows // 60 % 3
    identity, noise = torch.randn(60, 12)[labels], 3 * torch.randn(len(rows), 4)
    data = normalize(torch.cat([identity, noise], dim=1)), labels, cameras
    assert suite_learning.ward_split(data, 0, None, 0) < 0.5
    assert suite_learning.ward_split(data, 0, loss, 2e-2, steps=80) > 0.9
