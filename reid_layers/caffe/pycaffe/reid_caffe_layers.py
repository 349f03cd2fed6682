# ruff: noqa: UP006, UP035
"""TripletMahaLoss, TripletSelection and CADLLoss as Python layers for real Caffe.

This file stands alone: it needs NumPy and Python 3.6. Put its folder on PYTHONPATH, and write

    layer {
      name: "loss" type: "Python" bottom: "a" bottom: "p" bottom: "n" top: "loss" loss_weight: 1
      python_param {
        module: "reid_caffe_layers" layer: "TripletMahaLoss" param_str: "{'margin': 0.5}"
      }
    }
"""

import ast
import json
import math
from typing import Any, Dict, List

import numpy as np

try:
    from caffe import Layer
except ImportError:
    # The converter reads the layers' options through this file.
    Layer = object

TEST = 1


class ReidLayer(Layer):
    """Each subclass lists its options with their defaults, and its numbers of tops."""

    DEFAULTS: Dict[str, Any] = {}  # noqa: RUF012
    TOPS: Any = (1,)

    @classmethod
    def read_options(cls, param_str: str) -> Dict[str, Any]:
        """The defaults, updated from a dictionary in Python or JSON."""
        try:
            given = json.loads(param_str.strip() or "{}")
        except ValueError:
            try:
                given = ast.literal_eval(param_str.strip())
            except (ValueError, SyntaxError, TypeError):
                given = None
        if not isinstance(given, dict) or not set(given) <= set(cls.DEFAULTS):
            raise ValueError(
                f"param_str must be a dictionary with keys among {list(cls.DEFAULTS)}, "
                f"got {param_str!r}"
            )
        for name, value in given.items():
            if not IS_VALID[name][0](value):
                raise ValueError(f"{name} must be {IS_VALID[name][1]}, got {value!r}")
        return {**cls.DEFAULTS, **given}

    def setup(self, bottom: Any, top: Any) -> None:
        if len(bottom) != 3 or len(top) not in self.TOPS:
            raise ValueError(
                f"{type(self).__name__} takes 3 bottoms and {' or '.join(map(str, self.TOPS))} "
                f"tops, got {len(bottom)} and {len(top)}"
            )
        self.options = self.read_options(self.param_str)
        # DGD's fork does not tell a layer its phase.
        self.is_training = getattr(self, "phase", None) != TEST


def is_number(value: Any, least: float, most: float = 1e30) -> bool:
    return type(value) in (int, float) and least <= value <= most


IS_VALID = {
    "margin": (lambda value: is_number(value, 0), "a number, 0 or more"),
    "euclidean_steps": (
        lambda value: is_number(value, 0, 2**24) and value % 1 == 0,
        "a count up to 2**24",
    ),
    "keep": (lambda value: is_number(value, 1e-30, 1), "above 0 and at most 1"),
    "drop_misordered": (lambda value: value in (False, True), "True or False"),
}


def rows(blob: Any) -> np.ndarray:
    return blob.data.reshape(len(blob.data), -1)


def triplets(bottom: Any) -> List[np.ndarray]:
    found = [rows(blob) for blob in bottom]
    if len({x.shape for x in found}) > 1:
        raise ValueError(f"the three bottoms must have one shape, got {[x.shape for x in found]}")
    return found


def send_down(bottom: Any, propagate_down: Any, gradients: Any) -> None:
    for i, gradient in enumerate(gradients):
        if propagate_down[i]:
            bottom[i].diff[...] = gradient.reshape(bottom[i].diff.shape)


class TripletMahaLoss(ReidLayer):
    """The mean of relu(margin + d(a, p) - d(a, n)), with d(x, y) = (x - y)' M (x - y).

    The tops are the loss, the share of triplets beyond the margin, and the share ordered rightly.
    Blob 0 is M. With euclidean_steps, blob 1 counts the training passes; give it lr_mult 0.
    """

    DEFAULTS = {"margin": 0.2, "euclidean_steps": 0}  # noqa: RUF012
    TOPS = (1, 2, 3)

    def setup(self, bottom: Any, top: Any) -> None:
        super().setup(bottom, top)
        dim = rows(bottom[0]).shape[1]
        self.blobs.add_blob(dim, dim)
        self.blobs[0].data[...] = np.eye(dim)
        self.steps: Any = None
        if self.options["euclidean_steps"]:
            self.blobs.add_blob(1)

    def reshape(self, bottom: Any, top: Any) -> None:
        for blob in top:
            blob.reshape(1)

    def is_early(self) -> bool:
        if not self.options["euclidean_steps"]:
            return False
        counter = self.blobs[1].data
        # In training the blob is read only once, so that weight decay cannot hold the count back.
        steps = round(float(counter[0])) if self.steps is None else self.steps
        if self.is_training:
            counter[0] = self.steps = steps + 1
        return steps < self.options["euclidean_steps"]

    def forward(self, bottom: Any, top: Any) -> None:
        anchor, positive, negative = triplets(bottom)
        near, far, margin = anchor - positive, anchor - negative, self.options["margin"]
        matrix = self.blobs[0].data
        # Only the symmetric part of M counts.
        matrix = (matrix + matrix.T) / 2
        pull, push = near @ matrix, far @ matrix
        gaps = (pull * near).sum(1) - (push * far).sum(1)
        learning = (margin + gaps > 0)[:, None]
        if self.is_early():
            pull, push, gaps = near, far, (near * near).sum(1) - (far * far).sum(1)
        active = (margin + gaps > 0)[:, None]
        self.saved = near * learning, far * learning, pull * active, push * active
        results = np.maximum(margin + gaps, 0), margin + gaps <= 0, gaps < 0
        for i, blob in enumerate(top):
            blob.data[0] = results[i].mean()

    def backward(self, top: Any, propagate_down: Any, bottom: Any) -> None:
        near, far, pull, push = self.saved
        weight = top[0].diff[0] / len(near)
        self.blobs[0].diff[...] += weight * (near.T @ near - far.T @ far)
        send_down(bottom, propagate_down, [2 * weight * x for x in (pull - push, -pull, push)])


class TripletSelection(ReidLayer):
    """In training, passes on the share `keep` of the triplets whose negative is nearest."""

    DEFAULTS = {"keep": 0.5, "drop_misordered": False}  # noqa: RUF012
    TOPS = (3,)

    def reshape(self, bottom: Any, top: Any) -> None:
        count, dim = triplets(bottom)[0].shape
        if self.is_training:
            count = max(1, math.floor(self.options["keep"] * count + 1e-9))
        for blob in top:
            blob.reshape(count, dim)

    def forward(self, bottom: Any, top: Any) -> None:
        anchor, positive, negative = triplets(bottom)
        self.kept = np.arange(len(anchor))
        self.learning = np.ones(len(anchor), bool)
        if self.is_training:
            near, far = (np.square(anchor - other).sum(1) for other in (positive, negative))
            # A triplet that is not finite comes first, so that it is not hidden.
            keys = np.where(np.isfinite(near + far), far, -1)
            self.kept = np.argsort(keys, kind="mergesort")[: len(top[0].data)]
            if self.options["drop_misordered"]:
                self.learning = (near < far) | (keys < 0)
        for i, blob in enumerate(top):
            blob.data[...] = rows(bottom[i])[self.kept]

    def backward(self, top: Any, propagate_down: Any, bottom: Any) -> None:
        gradients = [np.zeros_like(rows(blob)) for blob in bottom]
        for i, gradient in enumerate(gradients):
            gradient[self.kept] = top[i].diff
            gradient[~self.learning] = 0
        send_down(bottom, propagate_down, gradients)


# The author's name for it.
TripletSelectLayer = TripletSelection
