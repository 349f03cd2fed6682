"""Converted nets beside real Caffe and OpenCV 4's dnn module, and the cost of loading.

REID_LAYERS_CAFFE_PYTHON names a Python that has Caffe. REID_LAYERS_OPENCV4 names a folder made by
`pip install --no-deps --target FOLDER "opencv-python-headless<5"`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import SHARED, Row, duration, race, speedup
from reid_layers import caffe
from tests.caffe.oracle import VARIABLE, RealCaffe

OPENCV = "REID_LAYERS_OPENCV4"
# Idle threads spin for a while, and would slow whoever is timed next.
SETTLE = 0.2
TIME_OPENCV = """
import sys, timeit, cv2, numpy
net, x = cv2.dnn.readNetFromCaffe(*sys.argv[1:3]), numpy.load(sys.argv[3])["data"]
def forward():
    net.setInput(x)
    net.forward()
print(numpy.median(timeit.repeat(forward, number=1, repeat=2 + max(3, 20 // len(x)))[2:]))
"""
MEASURE_LOAD = """
import re, sys, time
from reid_layers import caffe
def memory(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
before, start = memory("VmRSS"), time.perf_counter()
caffe.load(*sys.argv[1:])
print(time.perf_counter() - start, memory("VmHWM") - before)
"""


def _numbers(script: str, path: str | Path, *arguments: Path) -> list[float]:
    environment = os.environ | {"PYTHONPATH": str(path)}
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], env=environment)
    return list(map(float, output.split()))


def _beside_caffe(
    work: str, ours: float, peer: RealCaffe, prototxt: Path, weights: Path | None, inputs: Path
) -> Row:
    if not peer.python:
        return Row(work, f"{duration(ours)}; set {VARIABLE} to compare with Caffe", "2x")
    job = {"prototxt": prototxt, "weights": weights, "inputs": inputs, "budget": 0.1}
    time.sleep(SETTLE)
    theirs = peer.ask("seconds", inputs.parent, **job)
    time.sleep(SETTLE)
    return speedup(work, ours, {"Caffe 1.0": theirs}, 2)


@torch.no_grad()
def _seconds(net: torch.nn.Module, *inputs: Tensor) -> float:
    return race(lambda: net(*inputs), rounds=3, seconds=0.04)[0]


def _papers_nets(peer: RealCaffe, folder: Path) -> Iterator[Row]:
    weights, inputs = folder / "net.caffemodel", folder / "inputs.npz"
    for name, stem in (("DGD", "cadl_dgd_stock"), ("VGG11", "vgg11_triplet")):
        prototxt = caffe.prototxt_path(f"{stem}_deploy")
        net = caffe.load(prototxt, phase="train")
        size = net.input_shapes["data"][1:]
        with torch.no_grad():
            net(torch.randn(4, *size))  # gives batch norm its statistics
        caffe.save_caffemodel(net.eval(), weights)
        fast = net.for_inference()
        for batch in (1, 16):
            x, work = torch.randn(batch, *size), f"{name}, batch of {batch}"
            np.savez(inputs, data=x)
            ours = _seconds(fast, x)
            if opencv := os.environ.get(OPENCV):
                (theirs,) = _numbers(TIME_OPENCV, opencv, prototxt, weights, inputs)
                yield speedup(work, ours, {"OpenCV 4": theirs}, 1 if name == "DGD" else None)
            else:
                yield Row(work, f"{duration(ours)}; set {OPENCV} to compare with OpenCV")
            yield _beside_caffe(work, ours, peer, prototxt, weights, inputs)
            yield Row(f"{work}, without for_inference", duration(_seconds(net, x)))


def _real_models(peer: RealCaffe, folder: Path) -> Iterator[Row]:
    cases = sorted((SHARED / "caffe" / "real").glob("*/net.prototxt"))
    if not cases:
        yield Row("Third-party models", "../shared is absent")
    for prototxt in cases:
        name_of_case = prototxt.parent.name
        weights = next(prototxt.parent.glob("*.caffemodel"), None)
        net, recorded = caffe.load(prototxt, weights), np.load(prototxt.with_name("expected.npz"))
        given: dict[str, Any] = {
            name: torch.from_numpy(recorded[f"in:{name}"]) for name in net.inputs
        }
        batches = [given]
        if len(net.input_shapes) < len(net.inputs):
            prototxt = _with_input_layers(prototxt, given, folder)
        elif any(given[name].shape != shape for name, shape in net.input_shapes.items()):
            batches.append({name: torch.randn(shape) for name, shape in net.input_shapes.items()})
        for batch in batches:
            np.savez(folder / "inputs.npz", **batch)
            shape = " x ".join(map(str, batch[net.inputs[0]].shape))
            ours = _seconds(net.for_inference(), *batch.values())
            work = f"{name_of_case}, {shape}"
            yield _beside_caffe(work, ours, peer, prototxt, weights, folder / "inputs.npz")


def _call_alone(folder: Path) -> Row:
    (prototxt := folder / "relu.prototxt").write_text(
        'input: "x" input_shape { dim: [1, 1] } layer { type: "ReLU" bottom: "x" top: "y" }'
    )
    seconds = _seconds(caffe.load(prototxt).for_inference(), torch.zeros(1, 1))
    return Row("A net of one ReLU on one value", duration(seconds))


def _with_input_layers(prototxt: Path, given: dict[str, Tensor], folder: Path) -> Path:
    """A copy that Caffe can run without the databases of its data layers."""
    declared = [f'input: "{n}" input_shape {{ dim: {list(x.shape)} }}\n' for n, x in given.items()]
    head, *layers = prototxt.read_text().split("layer {")
    kept = [text for text in layers if 'type: "Data"' not in text]
    (copy := folder / "net.prototxt").write_text("layer {".join([head + "".join(declared), *kept]))
    return copy


def _loading(folder: Path) -> Iterator[Row]:
    prototxt, weights = folder / "vgg.prototxt", folder / "vgg.caffemodel"
    text = caffe.prototxt_path("vgg11_triplet_deploy").read_text()
    prototxt.write_text(text.replace("dim: 128 dim: 64", "dim: 224 dim: 224"))
    caffe.save_caffemodel(caffe.load(prototxt), weights)
    size = weights.stat().st_size
    work = f"Loading a VGG file of {size / 1e6:.0f} MB"
    if sys.platform != "linux":
        yield Row(work, "measured on Linux only")
        return
    seconds, memory = _numbers(MEASURE_LOAD, Path(__file__).parents[1], prototxt, weights)
    yield Row(work, duration(seconds), "under 5 s", seconds < 5)
    measured = f"{memory / 1e6:,.0f} MB, {memory / size:.1f} times the file"
    yield Row(f"{work}, rise in peak memory", measured, "under 3 times", memory < 3 * size)


def run() -> Iterator[Row]:
    peer = RealCaffe()
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield from _papers_nets(peer, Path(folder))
            yield from _real_models(peer, Path(folder))
            yield _call_alone(Path(folder))
            yield from _loading(Path(folder))
    finally:
        peer.close()
