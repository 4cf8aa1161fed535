"""Upper bounds on the chance that a set's Gaussian part carries it into, or out of, a region."""

from functools import reduce

import numpy as np

from abstraction.flowpipe.randomness import Randomness
from closedloop.arrays import Floats
from closedloop.cover import Cover
from closedloop.rounding import EPS, normal_tail
from closedloop.sets import Box, Inequality, Intersection, Region, Timed, Union


def mass(region: Region, inside: bool, cover: Cover, randomness: Randomness) -> Floats:
    """For each set of the cover, at its worst point. An intersection takes its best member; a union adds them."""
    within, beyond = region.classify(cover, cover.time)
    possible = np.broadcast_to(~(beyond if inside else within), cover.shape).astype(float)
    if not possible.any() or (not randomness.symbols and isinstance(region, Box | Inequality)):
        return possible
    if isinstance(region, Timed):
        return mass(region.at(cover.time), inside, cover, randomness)
    if isinstance(region, Union | Intersection):
        parts = [mass(member, inside, cover, randomness) for member in region.members]
        summed = isinstance(region, Union) == inside
    else:
        parts, summed = _faces(region, inside, cover, randomness), not inside
    if not parts:
        return possible
    total = np.sum(parts, axis=0) * (1 + len(parts) * EPS) if summed else reduce(np.minimum, parts)
    return np.where(cover.lost, possible, np.fmin(total, possible))


def _faces(region: Region, inside: bool, cover: Cover, randomness: Randomness) -> list[Floats]:
    """The mass on one side of each face g ≤ 0. The region lies within them all and, unless `inside`, fills them."""
    if isinstance(region, Inequality):
        forms = cover.forms(region.graph)
        centre, slopes, slack = forms.centre, forms.slopes, forms.remainder
    else:
        normals, offsets = _half_spaces(region, inside, len(cover.low))
        projected = normals @ cover.zonotopes
        centre, slopes = projected[..., 0] - offsets, projected[..., 1:]
        sizes = np.abs(cover.zonotopes).sum(axis=2) @ np.abs(normals).T + np.abs(offsets)
        slack = (len(cover.low) + 8) * EPS * sizes
    spread, rest = randomness.split(slopes)
    margin = (centre if inside else -centre) - (rest + slack) * (1 + 4 * EPS)
    if not randomness.symbols:
        return list(np.where(margin > 0, 0.0, 1.0).T)
    z = np.nan_to_num(randomness.reach * margin / spread, nan=-np.inf)
    # `spread` is only an upper bound, which says nothing of a face that the set has reached already.
    return list(np.where(margin > 0, normal_tail(z * (1 - 4 * EPS))[1], 1.0).T)


def _half_spaces(region: Region, covering: bool, size: int) -> tuple[Floats, Floats]:
    """normals @ x ≤ offsets: sides that hold the region or, unless `covering`, that it holds. None if not convex."""
    if isinstance(region, Box):
        normals, offsets = np.vstack([np.eye(size), -np.eye(size)]), np.r_[region.high, np.negative(region.low)]
        return normals[np.isfinite(offsets)], offsets[np.isfinite(offsets)]
    from closedloop.polygon import Polygon

    if not isinstance(region, Polygon):
        return np.empty((0, size)), np.empty(0)
    planar, offsets = region.half_planes(covering)
    normals = np.zeros((len(planar), size))
    normals[:, region.axes] = planar
    return normals, offsets
