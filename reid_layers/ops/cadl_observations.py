"""Groups a batch's rows by camera and person, on the host."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Observations(NamedTuple):
    """Those of the people whom two cameras or more saw, in order of camera, then person."""

    of_row: Tensor  # each row's observation, or -1
    members: Tensor  # the rows, observation after observation
    starts: Tensor  # where each observation begins in `members`, and where the last ends
    cameras: Tensor  # of each observation, numbered from 0, as are the people
    people: Tensor


class Grouping(NamedTuple):
    observations: Observations
    cameras: int
    people: int
    matches: int  # pairs of observations of one person


def _ranks(values: np.ndarray) -> tuple[np.ndarray, int]:
    distinct = np.unique(values)
    return distinct.searchsorted(values), len(distinct)


def _changes(values: np.ndarray) -> np.ndarray:
    changed = np.ones(len(values), bool)
    changed[1:] = values[1:] != values[:-1]
    return changed


def group(labels: np.ndarray, cameras: np.ndarray, device: torch.device) -> Grouping:
    order = np.lexsort((labels, cameras))
    people, everyone = _ranks(labels[order])
    cameras = cameras[order]
    first = _changes(people) | _changes(cameras)
    views = np.bincount(people[first], minlength=everyone)
    shared = views > 1
    kept = shared[people]
    members, first = order[kept], first[kept]

    of_row = np.full(len(order), -1)
    of_row[members] = first.cumsum() - 1
    new_camera = _changes(cameras[kept][first])
    columns = (
        of_row,
        members,
        np.append(first.nonzero()[0], len(members)),
        new_camera.cumsum() - 1,
        (shared.cumsum() - 1)[people[kept][first]],
    )
    packed = torch.from_numpy(np.concatenate(columns)).to(device, non_blocking=True)
    return Grouping(
        Observations(*packed.split_with_sizes([len(column) for column in columns])),
        cameras=int(new_camera.sum()),
        people=int(shared.sum()),
        matches=int(views @ (views - 1)) // 2,
    )
