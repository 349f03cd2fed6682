"""Turns what is known of a new group and its best clusters into the odds of each.

The terms do not simply add up: a good time says less in a dense crowd, and a close look less among
look-alikes. So a weighted sum is corrected by one small layer. `benchmarks.experiments.chooser`
fits both, and writes the weights.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

WEIGHTS_FILE = Path(__file__).with_suffix(".json")
_RULED_OUT = -50.0


class Chooser(NamedTuple):
    """For T terms and H hidden units, in float64."""

    terms: list[str]
    ranges: Tensor  # (T, 2): those that it was fitted on, beyond which a term says no more
    weights: Tensor  # (T, 1 + H): the sum's, and then each unit's
    biases: Tensor  # (1 + H,)
    outputs: Tensor  # (H,)
    rivalry: Tensor  # the weight of the other choices: below 1, as one person may be two clusters

    def odds(self, terms: Tensor, is_open: Tensor) -> Tensor:
        """(groups, offers): the log odds that the two are one person, from (groups, offers, T)."""
        sums = terms.clamp(*self.ranges.T) @ self.weights + self.biases
        own = (sums[..., 0] + sums[..., 1:].tanh() @ self.outputs).where(is_open, _RULED_OUT)
        # Being new, at log odds of 0, takes an offer's own place among its rivals.
        rivals = own[:, None] * (1 - torch.from_numpy(np.eye(own.shape[1])))
        return own - self.rivalry * rivals.logsumexp(2)


@functools.cache
def load_chooser() -> Chooser:
    saved = json.loads(WEIGHTS_FILE.read_bytes())
    arrays = (np.array(saved[name], float) for name in Chooser._fields[1:])
    return Chooser(saved["terms"], *map(torch.from_numpy, arrays))
