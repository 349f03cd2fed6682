import copy
import io

import numpy as np
import pytest
import torch
from torch import nn

from reid_layers import caffe
from tests.caffe.helpers import assert_close, dense, inputs, layer, read_case, write_weights

NET = (
    inputs(x=(1, 1), t=(1, 1))
    + dense("x", "y", 1, "param { lr_mult: 2 decay_mult: 3 } param { lr_mult: 0 }")
    + layer("EuclideanLoss", "y t", "loss")
)
BATCH = torch.ones(1, 1), torch.zeros(1, 1)


def test_momentum_holds_steps_that_are_already_scaled(write, tmp_path):
    write(NET, "n.prototxt")
    write_weights(tmp_path / "w", y=[[[1.0]], [0.0]])
    settings = (
        'base_lr: 0.1 lr_policy: "step" gamma: 0.1 stepsize: 1 momentum: 0.5 weight_decay: 0.1'
    )
    solver = caffe.Solver(write(f'net: "old/n.prototxt" weights: "w" iter_size: 2 {settings}'))
    weight, velocity = 1.0, 0.0
    for step in range(3):
        assert solver.step(iter([BATCH] * 2)).item() == pytest.approx(weight**2 / 2)
        velocity = 0.5 * velocity + 2 * 0.1 ** (step + 1) * (weight + 0.3 * weight)
        weight -= velocity
        assert [p.item() for p in solver.net.parameters()] == pytest.approx([weight, 0])
    assert solver.iteration == 3
    with pytest.raises(ValueError, match="batches ran out"):
        solver.step(iter([BATCH]))


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        (
            '"stepdecr" gamma: 0.04 stepsize: 2000 min_lr: 0.005',
            {1999: 1, 2000: 0.96, 54000: 0.005},
        ),
        ('"smoothstep" gamma: 0.25 stepsize: 10', {0: 1, 5: 0.5}),
        ('"multistep" gamma: 0.5 stepvalue: [2, 2, 9]', {1: 1, 2: 0.5, 3: 0.25, 9: 0.125}),
        ('"poly" power: 0.5 max_iter: 4', {3: 0.5, 9: 0}),
        ('"sigmoid" gamma: -1 stepsize: 5', {5: 0.5, 10**6: 0}),
    ],
)
def test_policies(write, settings, rates):
    schedule = caffe.Solver(write(f"base_lr: 1 lr_policy: {settings}"), nn.Linear(1, 1)).schedule
    assert {i: schedule.rate(i) for i in rates} == pytest.approx(rates)


@pytest.mark.parametrize("method", ["SGD", "Nesterov", "AdaDelta", "Adam"])
def test_training_resumes_from_state_dicts(write, method):
    settings = f'base_lr: 0.1 lr_policy: "exp" gamma: 0.9 momentum: 0.9 type: "{method}"'
    path = write(f"net_param {{ {NET} }} {settings}")
    first = caffe.Solver(path)
    first.step(iter([BATCH]))
    saved = io.BytesIO()
    torch.save([first.optimizer.state_dict(), first.schedule.state_dict()], saved)
    second = caffe.Solver(path, copy.deepcopy(first.net))
    states = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    second.optimizer.load_state_dict(states[0])
    second.schedule.load_state_dict(states[1])
    for solver in (first, second) * 2:
        solver.step(iter([BATCH]))
    assert torch.equal(first.net.layers["y"].weight, second.net.layers["y"].weight)


def test_multipliers_hold_inside_a_larger_module(write, load):
    model = nn.Sequential(load(NET, until="y"), nn.Linear(1, 1))
    groups = caffe.Solver(write('base_lr: 1 lr_policy: "fixed"'), model).optimizer.param_groups
    assert [(group["lr"], len(group["params"])) for group in groups] == [(2, 1), (0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NET, "a net, not a solver"),
        ('base_lr: 1 lr_policy: "cosine"', "lr_policy must be one of"),
        ('base_lr: 1 lr_policy: "step"', "stepsize"),
        ('lr_policy: "fixed"', "base_lr"),
        ('base_lr: 1 lr_policy: "fixed" type: "LARS"', "type must be one of"),
        ('base_lr: 1 lr_policy: "fixed" rampup_interval: 5', "rampup_interval"),
        ('base_lr: 1 lr_policy: "fixed" net: "gone"', "'gone'"),
        ('base_lr: 1 lr_policy: "fixed"', "names no net"),
    ],
)
def test_bad_solvers(write, text, message):
    with pytest.raises(ValueError, match=f"s.prototxt.*{message}"):
        caffe.Solver(write(text, "s.prototxt"))


def test_steps_recorded_from_caffe(shared):
    folder = shared / "caffe/traps/sgd_momentum"
    solver = caffe.Solver(folder / "solver.prototxt", caffemodel=folder / "net.caffemodel")
    (given, _), expected = read_case(folder / "expected.npz"), np.load(folder / "steps.npz")
    for step in range(solver.max_iter):
        solver.step(iter([[given[name] for name in solver.net.inputs]]))
        for i, weight in enumerate(solver.net.parameters()):
            assert_close(weight, expected[f"fc:{i}"][step])


def test_dgds_own_solver(shared):
    solver = caffe.Solver(shared / "caffe/dgd/jstl_solver.prototxt", nn.Linear(1, 1))
    assert (solver.iter_size, solver.schedule.rate(50000)) == (2, 0.0005)
