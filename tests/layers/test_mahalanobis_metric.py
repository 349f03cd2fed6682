import numpy as np
import pytest
import torch
from torch.testing import assert_close

from reid_layers.layers import MahalanobisMetric, TripletMahaLoss
from reid_layers.reference.triplet_maha_loss import distance

INDEFINITE = torch.tensor([[1.0, 2.0], [2.0, 1.0]])


def semidefinite(width, rank):
    factor = torch.randn(rank, width)
    return factor.T @ factor


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("rank", [3, 40])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_matrix_transform_and_pairwise_agree(device, free, rank, scale):
    matrix = semidefinite(20, rank).to(device) / rank
    metric = MahalanobisMetric.from_matrix(scale * matrix, free=free)
    x, y = torch.randn(2, 7, 20, device=device)
    expected = distance(x[:, None], y, matrix)
    close = {"rtol": 1e-4, "atol": 1e-4}
    assert_close(metric.matrix / scale, matrix)
    assert_close(metric.pairwise(x, y) / scale, expected, **close)
    assert_close(torch.cdist(metric.transform(x), metric(y)).square() / scale, expected, **close)


def test_from_matrix_keeps_every_scale_of_feature():
    diagonal = torch.tensor([1e8, 1.0, 1e-8])
    matrix = MahalanobisMetric.from_matrix(diagonal.diag()).matrix
    assert_close(matrix.diagonal(), diagonal, rtol=1e-6, atol=0)


def test_from_matrix_reads_what_savetxt_wrote(tmp_path):
    matrix = semidefinite(30, 4)
    np.savetxt(tmp_path / "m.txt", matrix.numpy())
    metric = MahalanobisMetric.from_matrix(np.loadtxt(tmp_path / "m.txt"))
    assert not metric.free
    assert_close(metric.matrix.float(), matrix)
    assert metric.transform(torch.randn(2, 30)).dtype == torch.float32


def test_an_indefinite_matrix_is_kept_but_cannot_transform():
    metric = MahalanobisMetric.from_matrix(INDEFINITE)
    assert metric.pairwise(torch.eye(2)).tolist() == [[0, -2], [-2, 0]]
    with pytest.raises(ValueError, match=r"indefinite.*projected\(\)"):
        metric.transform(torch.eye(2))
    assert_close(metric.projected().matrix, torch.full((2, 2), 1.5))


def test_pairwise_takes_an_asymmetric_matrix_and_has_gradients():
    matrix = torch.randn(4, 4, dtype=torch.float64)
    metric = MahalanobisMetric.from_matrix(matrix, free=True)
    x, y = (torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (3, 2))
    assert_close(metric.pairwise(x, y), distance(x[:, None], y, matrix))
    assert torch.autograd.gradcheck(metric.pairwise, (x, y))


def test_pairwise_keeps_its_precision_far_from_the_origin_and_under_autocast():
    x = torch.randn(5, 2048) * 5 + 1000
    with torch.autocast("cpu", torch.float16):
        distances = MahalanobisMetric(2048).pairwise(x[:2], x[2:])
    assert_close(distances, distance(x[:2, None], x[2:], None), rtol=1e-5, atol=0)


def test_estimate_is_the_papers_baseline():
    anchor = torch.randn(200, 4, dtype=torch.float64)
    positive = anchor + torch.randn_like(anchor) * torch.tensor([0.1, 0.5, 1, 5])
    negative = torch.randn_like(anchor)
    same, different = (
        np.linalg.inv(np.cov((anchor - x).numpy().T) + 0.01 * np.eye(4))
        for x in (positive, negative)
    )
    values, vectors = np.linalg.eigh(same - different)
    assert values[0] < 0
    expected = torch.tensor(vectors * values.clip(0) @ vectors.T)
    assert_close(MahalanobisMetric.estimate(anchor, positive, negative).matrix, expected)


@pytest.mark.parametrize("free", [False, True])
def test_on_a_metric_the_constructors_overwrite_it(free):
    metric, triplets = MahalanobisMetric(3, free=free), torch.randn(3, 20, 3)
    triplets[1] = triplets[0] + 0.1 * triplets[1]
    parameter = metric.offset
    assert metric.estimate(*triplets) is metric
    assert metric.offset is parameter
    assert_close(metric.matrix, MahalanobisMetric.estimate(*triplets).matrix, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_weight_decay_pulls_towards_the_identity(free, optimiser):
    loss = TripletMahaLoss(3, free=free)
    torch.nn.init.normal_(loss.metric.offset, std=0.1)
    steps = optimiser(loss.parameters(), lr=0.02, weight_decay=5)
    for _ in range(100):
        steps.zero_grad()
        loss(*torch.zeros(3, 2, 3)).backward()
        steps.step()
    assert_close(loss.metric.matrix, torch.eye(3), rtol=0, atol=0.01)


@pytest.mark.parametrize("free", [False, True])
def test_only_a_free_matrix_turns_indefinite(free):
    loss = TripletMahaLoss(2, free=free)
    optimiser = torch.optim.SGD(loss.parameters(), 0.1)
    for _ in range(30):
        optimiser.zero_grad()
        loss(torch.zeros(1, 2), torch.tensor([[1.0, 0.0]]), torch.zeros(1, 2)).backward()
        optimiser.step()
    assert (torch.linalg.eigvalsh(loss.metric.matrix)[0] < 0) == free


def test_the_state_of_a_free_matrix_does_not_load_as_a_factor():
    with pytest.raises(RuntimeError, match="factor_diagonal"):
        MahalanobisMetric(2).load_state_dict(MahalanobisMetric(2, free=True).state_dict())


def test_a_saved_state_keeps_its_meaning():
    loss = TripletMahaLoss(2)
    offset, diagonal = torch.tensor([[1.0, 1.0], [0.0, 0.0]]), torch.tensor([1.0, 3.0])
    state = {"steps": torch.tensor(4), "metric.offset": offset, "metric.factor_diagonal": diagonal}
    loss.load_state_dict(state)
    assert loss.metric.matrix.tolist() == [[4, 2], [2, 10]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MahalanobisMetric(0), "dim must be a whole number"),
        (lambda: MahalanobisMetric(3).transform(torch.zeros(2, 4)), "x must be 3 wide"),
        (lambda: MahalanobisMetric(3).from_matrix(torch.eye(2)), "must be 3 wide, got 2"),
        (lambda: MahalanobisMetric(2).from_matrix(INDEFINITE), "positive semi-definite"),
        (lambda: MahalanobisMetric.from_matrix(torch.ones(2, 3)), "matrix must be a square"),
        (lambda: MahalanobisMetric.from_matrix([[torch.nan]]), "matrix must be finite"),
        (lambda: MahalanobisMetric.estimate(*torch.zeros(3, 1, 2)), "2 rows or more"),
        (lambda: MahalanobisMetric.estimate(*torch.zeros(3, 4, 2) / 0), "must be finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_few_rows_get_the_values_and_gradients_of_many():
    metric = MahalanobisMetric.from_matrix(torch.randn(20, 60).cov())
    x = torch.randn(30, 20, requires_grad=True)
    few, many = metric.transform(x[:2]), metric.transform(x)[:2]
    torch.testing.assert_close(few, many)
    grads = [torch.autograd.grad(y.square().sum(), (x, metric.offset)) for y in (few, many)]
    torch.testing.assert_close(*grads)
