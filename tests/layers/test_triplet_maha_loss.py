import pytest
import torch
from torch.testing import assert_close

from reid_layers import functional
from reid_layers.layers import TripletMahaLoss


def learnt_loss(**options):
    loss = TripletMahaLoss(4, **options).double()
    torch.nn.init.normal_(loss.metric.offset, std=0.5)
    return loss


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("count", [3, 9])
def test_gradcheck(free, count):
    loss = learnt_loss(free=free)
    triplets = torch.randn(3, count, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, _: loss(*x), (triplets, loss.metric.offset))


def test_the_warm_up_is_euclidean_while_the_metric_learns():
    loss = learnt_loss(euclidean_steps=2)
    triplets = torch.randn(3, 20, 4, dtype=torch.float64, requires_grad=True)
    euclidean = functional.triplet_maha_loss(*triplets, torch.eye(4))
    learnt = functional.triplet_maha_loss(*triplets, loss.metric.matrix)
    to_triplets, to_metric = torch.autograd.grad(learnt, (triplets, loss.metric.offset))
    warm = euclidean, *torch.autograd.grad(euclidean, triplets), to_metric

    def step():
        value = loss(*triplets)
        return value, *torch.autograd.grad(value, (triplets, loss.metric.offset))

    for training in (True, False, False, True):
        loss.train(training)
        assert_close(step(), warm)
    assert loss.state_dict()["steps"] == 2
    assert_close(step(), (learnt, to_triplets, to_metric))


def test_statistics_count_the_ordered_and_those_beyond_the_margin():
    loss = TripletMahaLoss(1, margin=1)
    loss(torch.zeros(4, 1), torch.ones(4, 1), torch.tensor([[0.5], [1.0], [1.2], [3.0]]))
    assert [int(count) for count in loss.statistics] == [4, 3, 2]
    assert (loss.statistics.share_ordered, loss.statistics.share_beyond_margin) == (0.5, 0.25)
