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

    Each symbol's range is contracted, which adds no point. The corners also come from `shear`.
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

    ends = np.fmax(least - centre - slack, -total), np.fmin(most - centre + slack, total)
    sheared, rounding = shear(zonotopes, slopes, *ball(*ends))
    bottom, top = _corners(sheared, error + rounding)
    return Narrowed(zonotopes, error, np.fmax(low, bottom), np.fmin(high, top), least > most, middle, half)


def shear(zonotopes: Floats, slopes: Floats, middle: Floats, half: Floats) -> tuple[Floats, Floats]:
    """The points with slopes @ ξ = middle + half·ζ, for one more symbol ζ. Also gives the rounding error.

    In x = (x − λ·slopes @ ξ) + λ·(slopes @ ξ), the first term is made as small as can be.
    """
    factors = np.vecdot(zonotopes[..., 1:], slopes[:, None]) / (np.vecdot(slopes, slopes)[:, None] + 1e-300)
    sheared = np.concatenate([zonotopes, (factors * half[:, None])[..., None]], axis=2)
    sheared[..., 0] += factors * middle[:, None]
    sheared[..., 1:-1] -= factors[..., None] * slopes[:, None]
    sizes = radius(zonotopes) + np.abs(factors) * (radius(slopes) + np.abs(middle) + half)[:, None]
    return sheared, 4 * EPS * sizes + UNDERFLOW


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
