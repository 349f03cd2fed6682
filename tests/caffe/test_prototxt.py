"""The networks and solvers that come with the library."""

import runpy

import cv2
import numpy as np
import pytest
import torch

from reid_layers import caffe
from tests.caffe.helpers import assert_close, randomize

MODELS = ["cadl_dgd", "cadl_dgd_stock", "vgg11_triplet"]


def small_batch(net):
    ids = {"label": torch.tensor([0, 1, 2] * 2), "camera": torch.tensor([0] * 3 + [1] * 3)}
    count = 6 if "label" in net.inputs else 2
    return [
        ids[name] if name in ids else torch.randn(count, *net.input_shapes[name][1:])
        for name in net.inputs
    ]


@pytest.mark.parametrize("model", MODELS)
def test_each_converts_trains_and_deploys(model, tmp_path):
    path = caffe.prototxt_path(f"{model}_solver")
    caffe.convert(caffe.Solver(path).net, tmp_path)
    net = runpy.run_path(tmp_path / "model.py")["load"]()
    first = next(net.parameters())
    before = first.detach().clone()
    solver = caffe.Solver(path, net)
    assert solver.step(iter([small_batch(net)])) > 0
    assert first.grad.abs().max() > 0
    assert first.isfinite().all()
    assert not torch.equal(first, before)
    caffe.save_caffemodel(net, tmp_path / "trained.caffemodel")
    deploy = caffe.load(caffe.prototxt_path(f"{model}_deploy"), tmp_path / "trained.caffemodel")
    assert torch.equal(next(deploy.parameters()), first)
    assert deploy.descriptions[-1].top_shapes == [(1, 1000 if "vgg" in model else 256)]


@pytest.fixture(scope="module")
def carried(tmp_path_factory):
    """Seeded weights of the fork's net, moved to the stock form; an input, and its feature."""
    folder = tmp_path_factory.mktemp("carried")
    torch.manual_seed(0)
    fork = randomize(caffe.load(caffe.prototxt_path("cadl_dgd_deploy")))
    caffe.save_caffemodel(fork, folder / "fork")
    stock = caffe.load(caffe.prototxt_path("cadl_dgd_stock_deploy"), folder / "fork")
    caffe.save_caffemodel(stock, folder / "stock")
    x = torch.randn(1, 3, 144, 56)
    return folder / "stock", x, fork(x)


def test_dgd_weights_carry_over_to_the_stock_form(carried):
    weights, x, expected = carried
    assert_close(caffe.load(caffe.prototxt_path("cadl_dgd_stock_deploy"), weights)(x), expected)


def test_real_caffe_runs_the_carried_weights(real_caffe, carried, tmp_path):
    weights, x, expected = carried
    np.savez(tmp_path / "x.npz", data=x)
    job = {"weights": weights, "inputs": "x.npz", "result": "r.npz"}
    real_caffe.ask("run", tmp_path, prototxt=caffe.prototxt_path("cadl_dgd_stock_deploy"), **job)
    assert_close(np.load(tmp_path / "r.npz")["top:fc7_bn"], expected)


@pytest.mark.parametrize("model", MODELS[1:])
def test_real_caffe_takes_a_step_from_image_lists(real_caffe, model, tmp_path, write):
    for i in range(4):
        cv2.imwrite(
            tmp_path / f"{i}.png",
            np.random.default_rng(i).integers(256, size=(20, 8, 3), dtype=np.uint8),
        )
    lists = {
        "people": [0, 1, 0, 1],
        "cameras": [0, 0, 1, 1],
        "anchors": [0],
        "positives": [0, 0],
        "negatives": [0] * 3,
    }
    for name, numbers in lists.items():
        lines = [f"{len(numbers) - 1 - i}.png {number}\n" for i, number in enumerate(numbers)]
        write("".join(lines), f"{name}.txt")
    text = caffe.prototxt_path(f"{model}_train").read_text()
    text = text.replace("batch_size: 90", "batch_size: 4").replace(
        "batch_size: 32", "batch_size: 1"
    )
    # At this margin the truth cannot win by chance, which would leave no gradient.
    text = text.replace("'margin': 0.1", "'margin': 1")
    write(text.replace("num_output: 4096", "num_output: 64"), f"{model}_train.prototxt")
    solver = write(caffe.prototxt_path(f"{model}_solver").read_text() + "solver_mode: CPU")
    real_caffe.ask(
        "solve", tmp_path, solver=solver, steps=1, weights=None, inputs=None, result="r.npz"
    )
    result = np.load(tmp_path / "r.npz")
    assert np.isfinite(result["data:fc7:0"]).all()
    assert result["data:fc7_scale:1" if "cadl" in model else "data:fc7:1"].any()


def test_an_unknown_name_lists_the_others():
    with pytest.raises(ValueError, match="vgg11_triplet_deploy"):
        caffe.prototxt_path("resnet")
