"""A user's own Python layers."""

import copy
import runpy
import sys

import pytest
import torch

from reid_layers import caffe
from tests.caffe.helpers import assert_close, inputs, layer

SOURCE = """
import caffe
import numpy as np
from helper import FACTOR

class Square(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)
        self.seen = np.zeros_like(bottom[0].data)
        top[0].reshape(*bottom[0].shape)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        import helper
        self.seen[...] = bottom[0].data
        top[0].data[...] = helper.FACTOR * self.blobs[0].data * self.seen**2 + self.phase

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += FACTOR * (top[0].diff * self.seen**2).sum()
        if propagate_down[0]:
            bottom[0].diff[...] = FACTOR * 2 * self.blobs[0].data * self.seen * top[0].diff
"""


def python(top="y", module="mine", name="Square"):
    options = f'python_param {{ module: "{module}" layer: "{name}" param_str: "3" }}'
    return inputs(x=(2, 2)) + layer("Python", "x", top, options, name="square")


@pytest.fixture
def folder(write, tmp_path):
    write(SOURCE, "mine.py")
    write("FACTOR = 2", "helper.py")
    return tmp_path


@pytest.mark.parametrize("top", ["y", "x"])
def test_two_forward_passes_before_one_backward(load, folder, device, top):
    net = load(python(top), python_path=folder, phase="train").to(device)
    a, b = (torch.randn(2, 2, device=device, requires_grad=True) for _ in range(2))
    (net(a).sum() + 5 * net(b).sum()).backward()
    assert_close(a.grad, 12 * a)
    assert_close(b.grad, 60 * b)
    assert_close(next(net.parameters()).grad[0], 2 * (a**2).sum() + 10 * (b**2).sum())
    assert_close(copy.deepcopy(net).eval()(a), 6 * a**2 + 1)
    assert not {"caffe", "mine", "helper"} & sys.modules.keys()


def test_written_compiled_and_frozen(load, folder):
    net, x = load(python(), python_path=folder), torch.randn(2, 2)
    caffe.convert(net, folder / "out")
    written = runpy.run_path(folder / "out" / "model.py")["load"]()
    for form in (written, torch.compile(net, backend="eager"), net.for_inference()):
        assert_close(form(x), 6 * x**2 + 1)


def test_nothing_is_imported_from_elsewhere(load, folder, write):
    write("raise SystemExit('imported')", "trap.py")
    with pytest.raises(ValueError, match="python_path"):
        load(python(module="trap"))
    with pytest.raises(ValueError, match="holds no module 'os'"):
        load(python(module="os", name="abort"), python_path=folder)
    with pytest.raises(ValueError, match=r"'square'.*no subclass of caffe\.Layer named 'np'"):
        load(python(name="np"), python_path=folder)


def test_code_for_python_2_gets_a_clear_error(load, folder, write):
    write("print 'hello'", "old.py")
    with pytest.raises(ValueError, match=r"'square'.*'old' does not import"):
        load(python(module="old"), python_path=folder)
