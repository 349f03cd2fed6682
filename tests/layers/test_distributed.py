"""Two processes under DistributedDataParallel, beside one process on the whole batch."""

import datetime

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from reid_layers.core import processes
from reid_layers.data.samplers import PersonSampler
from reid_layers.ops.gather import _transport
from tests.layers.models import NAMES, Model, batch

# How many of the batch's 21 rows the first process gets, at each step.
SPLITS = (6, 21, 15)


def train(name, rank=None, gather=False, compiled=False):
    """The gradients of each step, and the final state."""
    torch.manual_seed(0)
    model = Model(name, gather=gather).double()
    optimiser = torch.optim.SGD(model.parameters(), 0.05)
    if compiled:
        torch.compiler.reset()
        model.compile(fullgraph=True, backend="aot_eager")
    wrapped = model if rank is None else DistributedDataParallel(model)
    grads = []
    for split in SPLITS:
        inputs, _, cameras = batch(7)
        # People cross from one process's share to the other's. Three rows are unknown.
        columns = inputs.double(), torch.arange(21) % 7 - 1, cameras
        if rank is not None:
            columns = [x.tensor_split([split])[rank] for x in columns]
        optimiser.zero_grad()
        wrapped(*columns).backward()
        grads.append([x.grad for x in model.parameters()])
        optimiser.step()
    return grads, model.state_dict()


def work(rank, folder):
    torch.set_num_threads(1)
    store, timeout = f"file://{folder}/store", datetime.timedelta(minutes=5)
    # Left to itself torch takes gloo too, unless there is a GPU, but then gives it no name.
    backend = "gloo" if torch.cuda.is_available() else None
    processes.join(backend, init_method=store, timeout=timeout, world_size=2, rank=rank)
    results = {name: train(name, rank, gather=True) for name in NAMES}
    results["apart"] = train("maha", rank)
    twice = DistributedDataParallel(Model("maha"))
    (twice(*batch(2)) + twice(*batch(2))).backward()
    results["twice"] = twice.module.loss.metric.offset.grad
    results["compiled"] = {name: train(name, rank, True, compiled=True) for name in NAMES}
    results["batches"] = list(PersonSampler(torch.arange(16) // 2, 2, 2))
    torch.save(results, folder / f"{rank}.pt")
    processes.leave()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(pytestconfig.rootpath)
        torch.multiprocessing.spawn(work, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_gathering_gives_the_gradient_of_the_whole_batch(ranks, name):
    expected = train(name)
    assert all(grad.any() for grad in expected[0][0])
    for results in ranks:
        assert_close(results[name], expected)
        assert_close(results["compiled"][name], expected)


def test_the_metric_moves_and_is_equal_across_ranks(ranks):
    first, second = (results["apart"][1]["loss.metric.offset"] for results in ranks)
    assert first.abs().max() > 0.01
    assert torch.equal(first, second)


def test_two_forward_calls_can_share_a_backward_pass(ranks):
    assert ranks[0]["twice"].any()
    assert torch.equal(ranks[0]["twice"], ranks[1]["twice"])


def test_gathering_in_a_lone_process_changes_nothing():
    assert_close(train("hard", gather=True), train("hard"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("config", "batch_device", "expected"),
    [
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cpu:gloo,cuda:nccl", "cuda:1", "cuda:1"),
        ("cpu:gloo,cuda:nccl", "cpu", "cpu"),
        ("cuda:nccl", "cpu", "cuda"),
        ("cpu:gloo,cuda:gloo", "mps", "cpu"),
    ],
)
def test_a_batch_travels_from_its_own_device_if_it_can(monkeypatch, config, batch_device, expected):
    monkeypatch.setattr(dist, "get_backend_config", lambda: config)
    assert _transport(torch.device(batch_device)) == torch.device(expected)


def test_samplers_take_their_rank_from_the_process_group(ranks):
    for rank, results in enumerate(ranks):
        sampler = PersonSampler(torch.arange(16) // 2, 2, 2, rank=rank, world_size=2)
        assert results["batches"] == list(sampler)
