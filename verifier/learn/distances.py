"""How far states are from failing and from the goal, with gradients, for any kind of set."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from closedloop.arrays import Floats
from closedloop.specification import Property

_FAR = 1e6


def distances(question: Property, states: Tensor, times: Sequence[Fraction]) -> tuple[Tensor, Tensor]:
    """The clearance and the distance to `reach`, each (times, n), of (times, n, states) states."""
    points = states.detach().numpy()
    if question.uses_time:
        parts = [linearised(question, now, time) for now, time in zip(points, times, strict=True)]
        values, normals = (np.stack(part, axis=1) for part in zip(*parts, strict=True))
    else:
        values, normals = linearised(question, points.reshape(-1, points.shape[2]), times[0])
    moved = (torch.tensor(normals).reshape(2, *states.shape) * (states - states.detach())).sum(dim=3)
    clearance, to_goal = torch.tensor(values).reshape(moved.shape) + moved
    return clearance, to_goal


def linearised(question: Property, points: Floats, time: Fraction) -> tuple[Floats, Floats]:
    """Both distances (2, n), and the unit vectors (2, n, states) along which they grow.

    A set's margin is divided by its slope, so that an inequality's scale does not matter.
    """
    count, size = points.shape
    nudge = 1e-7 * (1 + np.abs(points))
    probes = points + np.eye(size + 1, size, -1)[:, None, :] * nudge
    margins = np.reshape(question.judge(probes.reshape(-1, size), time)[1:], (2, size + 1, count))
    with np.errstate(all="ignore"):
        slopes = np.nan_to_num((margins[:, 1:] - margins[:, :1]).swapaxes(1, 2) / nudge, posinf=0, neginf=0)
        steepness = np.linalg.norm(slopes, axis=2)
        steepness[~(steepness > 1e-12)] = 1.0
        return np.clip(margins[:, 0] / steepness, -_FAR, _FAR), slopes / steepness[..., None]
