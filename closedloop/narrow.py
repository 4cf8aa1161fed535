"""Zonotopes cut down to the part that meets a linear condition on their symbols."""

from typing import NamedTuple

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.rounding import EPS, UNDERFLOW
from closedloop.zonotope import ball, outward, radius

_WORTH_SHEARING = 0.9


class Narrowed(NamedTuple):
    """Each point that meets the condition is within `error` of the zonotope, and between the corners."""

    zonotopes: Floats
    error: Floats
    low: Floats
    high: Floats
    empty: Bools


def narrow(zonotopes: Floats, slopes: Floats, least: Floats, most: Floats, fixed: slice) -> Narrowed:
    """The points with least ≤ slopes @ ξ ≤ most, with one more symbol. The `fixed` symbols keep their values.

    First each symbol's range is contracted, which adds no point. If the condition still cuts much off, then
    x = (x − λ·slopes @ ξ) + λ·(slopes @ ξ) shears the set flat, and the new symbol spans the last term's range.
    """
    total = radius(slopes)
    least, most = np.fmax(least, -total), np.fmin(most, total)
    empty = least > most
    joint = np.concatenate([zonotopes, np.pad(slopes, ((0, 0), (1, 0)))[:, None]], axis=1)
    error = (joint.shape[2] + 8) * EPS * radius(joint) + UNDERFLOW

    middle, half = _contract(slopes, total, least, most)
    middle[:, fixed], half[:, fixed] = 0, 1
    joint[..., 0] += np.vecdot(joint[..., 1:], middle[:, None])
    joint[..., 1:] *= half[:, None]
    low, high = _corners(joint[:, :-1], error[:, :-1])

    centre, slopes, zonotopes = joint[:, -1, 0], joint[:, -1, 1:], joint[:, :-1]
    total, slack = radius(slopes), 2 * error[:, -1]
    middle, half = ball(np.fmax(least - centre - slack, -total), np.fmin(most - centre + slack, total))
    shear = np.vecdot(zonotopes[..., 1:], slopes[:, None]) / (np.vecdot(slopes, slopes)[:, None] + 1e-300)
    sheared = np.concatenate([zonotopes, (shear * half[:, None])[..., None]], axis=2)
    sheared[..., 0] += shear * middle[:, None]
    sheared[..., 1:-1] -= shear[..., None] * slopes[:, None]
    error = 2 * error[:, :-1] + 8 * EPS * np.abs(shear) * total[:, None]
    least, most = _corners(sheared, error)

    whole = ~(half < _WORTH_SHEARING * total)
    sheared[whole, :, :-1], sheared[whole, :, -1] = zonotopes[whole], 0
    return Narrowed(sheared, error, np.fmax(low, least), np.fmin(high, most), empty)


def _contract(slopes: Floats, total: Floats, least: Floats, most: Floats) -> tuple[Floats, Floats]:
    """The middle and the radius of each symbol's range, with the others at their most favourable."""
    sizes = np.abs(slopes)
    others = total[:, None] * (1 + 8 * EPS) - sizes + UNDERFLOW
    bottom, top = (np.clip(end / sizes, -1, 1) for end in (least[:, None] - others, most[:, None] + others))
    middle, half = ball(bottom, top)
    return np.sign(slopes) * middle, half


def _corners(zonotopes: Floats, error: Floats) -> tuple[Floats, Floats]:
    reach = (radius(zonotopes[..., 1:]) + error) * (1 + 2 * EPS)
    return outward(zonotopes[..., 0] - reach, zonotopes[..., 0] + reach)
