# ruff: noqa: UP031
"""Runs nets in real Caffe for the tests and benchmarks. Caffe's Python may be as old as 3.6.

It reads a job from each line of its input, and answers with a line.
"""

import json
import os
import sys
import time
import traceback

import caffe
import numpy as np


def set_inputs(net, path):
    for name, array in np.load(path).items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array
    net.reshape()


def blobs_of(net, part):
    return {
        "%s:%s:%d" % (part, name, i): getattr(blob, part).copy()
        for name, blobs in net.params.items()
        for i, blob in enumerate(blobs)
    }


def load(prototxt, weights, inputs, phase="test"):
    net = caffe.Net(prototxt, getattr(caffe, phase.upper()))
    if weights:
        net.copy_from(weights)
    if inputs:
        set_inputs(net, inputs)
    return net


def run(result, save=None, **job):
    """One pass forward and back."""
    net = load(**job)
    if save:
        net.save(save)
    net.forward()
    found = {"top:" + name: blob.data.copy() for name, blob in net.blobs.items()}
    net.backward()
    np.savez(result, **dict(found, **dict(blobs_of(net, "diff"), **blobs_of(net, "data"))))


def solve(solver, weights, inputs, steps, result, save=None):
    """The weights after each step."""
    solver = caffe.get_solver(solver)
    if weights:
        solver.net.copy_from(weights)
    if inputs:
        set_inputs(solver.net, inputs)
    history = []
    for _ in range(steps):
        solver.step(1)
        history.append(blobs_of(solver.net, "data"))
    np.savez(result, **{key: np.stack([step[key] for step in history]) for key in history[0]})
    if save:
        solver.net.save(save)


def seconds(budget, **job):
    """The median time of a forward pass."""
    net, times = load(**job), []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        net.forward()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


if __name__ == "__main__":
    for line in sys.stdin:
        job = json.loads(line)
        os.chdir(job.pop("folder"))
        caffe.set_random_seed(1)
        try:
            answer = {"value": globals()[job.pop("task")](**job)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), flush=True)
