"""Upper bounds on the chance that a set's Gaussian part carries it into, or out of, a region."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from abstraction.flowpipe.randomness import Randomness, seam_events
from closedloop.arrays import Floats
from closedloop.branches import MOST_ENCLOSURES, follow
from closedloop.cover import Cover
from closedloop.decisions import Decisions
from closedloop.periodic import Repeated
from closedloop.rounding import EPS, normal_tail, tail_bounds
from closedloop.sets import Box, Inequality, Intersection, Region, Timed, Union


class Faces(NamedTuple):
    """Functions g within `slack` of `centre + slopes @ ξ`: (sets, faces), and symbols for the slopes."""

    centre: Floats
    slopes: Floats
    slack: Floats

    def depths(self, inside: bool, randomness: Randomness) -> Floats:
        """How many deviations the Gaussian part must go for g ≤ 0 or, unless `inside`, g ≥ 0. At least."""
        least, most, rest = randomness.split(self.slopes)
        margin = (self.centre if inside else -self.centre) - (rest + self.slack) * (1 + 4 * EPS)
        deviations = margin / np.where(margin > 0, most * (1 + 8 * EPS), least * (1 - 8 * EPS))
        return np.nan_to_num(randomness.reach * deviations, nan=-np.inf)

    def masses(self, inside: bool, randomness: Randomness) -> Floats:
        depths = self.depths(inside, randomness)
        return normal_tail(depths)[1] if randomness.symbols else np.where(depths > 0, 0.0, 1.0)


def mass(region: Region, inside: bool, cover: Cover, randomness: Randomness) -> Floats:
    """For each set of the cover, at its worst point. An intersection takes its best member; a union adds them."""
    within, beyond = region.classify(cover, cover.time)
    possible = np.broadcast_to(~(beyond if inside else within), cover.shape).astype(float)
    wraps = isinstance(region, Inequality) and region.graph.wraps
    if not possible.any() or (not randomness.symbols and isinstance(region, Box | Inequality) and not wraps):
        return possible
    if isinstance(region, Timed):
        return mass(region.at(cover.time), inside, cover, randomness)
    if isinstance(region, Union | Intersection):
        parts = [mass(member, inside, cover, randomness) for member in region.members]
        summed = isinstance(region, Union) == inside
    elif isinstance(region, Repeated):
        parts, summed = [_copy_mass(region, copy, inside, cover, randomness) for copy in (-1, 0, 1)], inside
    elif isinstance(region, Inequality) and wraps:
        parts, summed = [_wrapped_mass(region, inside, cover, randomness)], True
    else:
        parts, summed = list(faces(region, inside, cover).masses(inside, randomness).T), not inside
    if not parts:
        return possible
    total = np.sum(parts, axis=0) * (1 + len(parts) * EPS) if summed else reduce(np.minimum, parts)
    return np.where(cover.lost, possible, np.fmin(total, possible))


def faces(region: Region, covering: bool, cover: Cover) -> Faces:
    """The region lies within all the faces g ≤ 0 or, unless `covering`, holds what does. None, if it has no such."""
    if isinstance(region, Inequality):
        forms = cover.forms(region.graph)
        return Faces(forms.centre, forms.slopes, forms.remainder)
    normals, offsets = _half_spaces(region, covering, len(cover.low))
    projected = normals @ cover.zonotopes
    sizes = np.abs(cover.zonotopes).sum(axis=2) @ np.abs(normals).T + np.abs(offsets)
    return Faces(projected[..., 0] - offsets, projected[..., 1:], (len(cover.low) + 8) * EPS * sizes)


def _copy_mass(region: Repeated, copy: int, inside: bool, cover: Cover, randomness: Randomness) -> Floats:
    """Of the nearest copy or a neighbour. A short set meets no other."""
    low, high = cover.low[region.axis], cover.high[region.axis]
    turns = region.nearest(0.5 * low + 0.5 * high)
    is_short = (high - low < 1.5 * region.circle.period) & (np.abs(turns) < 1e9)
    turned = cover.turned(region.axis, region.circle, np.where(is_short, turns + copy, 0))
    return np.where(is_short, mass(region.region, inside, turned, randomness), 1.0)


def _wrapped_mass(region: Inequality, inside: bool, cover: Cover, randomness: Randomness) -> Floats:
    """Each side of a seam apart."""
    (zonotopes, within), count = cover.inputs(), cover.shape[0]
    decisions, gaussian = Decisions.of(region.graph), slice(randomness.columns.start - 1, randomness.columns.stop - 1)
    if not decisions.nodes:
        return faces(region, inside, cover).masses(inside, randomness)[:, 0]
    sides = follow(decisions, zonotopes, within, np.zeros((count, 0, 2)), gaussian, None)
    value = Faces(sides.zonotopes[:, -1, 0], sides.zonotopes[:, -1, 1:], sides.slack[:, -1])
    is_finite = np.isfinite(sides.high[:, -1] - sides.low[:, -1])
    masses = np.where(is_finite, value.masses(inside, randomness), 1.0)
    masses[sides.low[:, -1] > 0 if inside else sides.high[:, -1] <= 0] = 0
    if randomness.symbols:
        reached = np.where(sides.rarity > 0, normal_tail(randomness.reach * sides.rarity * (1 - 4 * EPS))[1], 1)
        tails = seam_events(region) * tail_bounds(randomness.reach)[1]
        return (np.bincount(sides.parents, np.minimum(masses, reached), count) + tails) * (1 + MOST_ENCLOSURES * EPS)
    return np.bincount(sides.parents, masses, count).astype(float)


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
