"""Zonotopes cut down to the part that meets a linear condition on their symbols."""

from typing import NamedTuple

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.rounding import EPS, UNDERFLOW
from closedloop.zonotope import ball, outward, radius


class Narrowed(NamedTuple):
    """Each point that meets the condition is within `error` of the zonotope, and between the corners."""

    zonotopes: Floats
    error: Floats
    low: Floats
    high: Floats
    empty: Bools
    middle: Floats
    half: Floats
    """Each old symbol is middle + half·(the new one)."""


def narrow(zonotopes: Floats, slopes: Floats, least: Floats, most: Floats, fixed: slice) -> Narrowed:
    """The points with least ≤ slopes @ ξ ≤ most. The `fixed` symbols keep their values.

    Each symbol's range is contracted, which adds no point. The corners also use x = (x − λ·slopes @ ξ) + λ·slopes @ ξ,
    where the last term's range is known.
    """
    total = radius(slopes)
    least, most = np.fmax(least, -total), np.fmin(most, total)
    joint = np.concatenate([zonotopes, np.pad(slopes, ((0, 0), (1, 0)))[:, None]], axis=1)
    error = (joint.shape[2] + 8) * EPS * radius(joint) + UNDERFLOW

    middle, half = _contract(slopes, total, least, most)
    middle[:, fixed], half[:, fixed] = 0, 1
    joint[..., 0] += np.vecdot(joint[..., 1:], middle[:, None])
    joint[..., 1:] *= half[:, None]
    centre, slopes, zonotopes = joint[:, -1, 0], joint[:, -1, 1:], joint[:, :-1]
    total, slack, error = radius(slopes), 2 * error[:, -1], error[:, :-1]
    low, high = _corners(zonotopes, error)

    value, spread = ball(np.fmax(least - centre - slack, -total), np.fmin(most - centre + slack, total))
    shear = np.vecdot(zonotopes[..., 1:], slopes[:, None]) / (np.vecdot(slopes, slopes)[:, None] + 1e-300)
    sheared = np.concatenate([zonotopes, (shear * spread[:, None])[..., None]], axis=2)
    sheared[..., 0] += shear * value[:, None]
    sheared[..., 1:-1] -= shear[..., None] * slopes[:, None]
    bottom, top = _corners(sheared, 2 * error + 8 * EPS * np.abs(shear) * total[:, None])
    return Narrowed(zonotopes, error, np.fmax(low, bottom), np.fmin(high, top), least > most, middle, half)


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
