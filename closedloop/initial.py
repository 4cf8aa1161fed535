"""The initial set: boxes that hold it, and points drawn from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError
from closedloop.noise import Noise
from closedloop.periodic import one_copy
from closedloop.sets import Box, Intersection, Region, Union

if TYPE_CHECKING:
    from closedloop.scenario import Loop

START = Fraction(0)
_FAR = 1e12  # inequalities must bound a set within this distance
_TILES = 4096
_MOST_PARTS = 1024


@dataclass(frozen=True, eq=False)
class InitialPart:
    """A member of the initial set's union, which lies between `low` and `high`."""

    region: Region
    low: Floats
    high: Floats

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        """About `count` points, spread over the part and its boundary."""
        share = generator.random((16 * count if self.is_shaped else count, len(self.low)))
        share[::2] = share[::2].round()  # the worst start is often a corner
        points = np.clip(self.low * (1 - share) + self.high * share, self.low, self.high)
        if not self.is_shaped:
            return points
        contained = self._contains(points)
        if not contained[1::2].any():
            return np.vstack([np.unique(points[contained], axis=0), self._descend(count, generator)])
        inner = generator.choice(points[contained], count)
        if not contained.all():  # move every other point out to the boundary
            outer = generator.choice(points[~contained], len(inner[::2]))
            for _ in range(30):
                middle = 0.5 * (inner[::2] + outer)
                within = self._contains(middle)[:, None]
                inner[::2], outer = np.where(within, middle, inner[::2]), np.where(within, outer, middle)
        return inner

    @property
    def is_shaped(self) -> bool:
        return not isinstance(self.region, Box)

    def _contains(self, points: Floats) -> Bools:
        return self.region.margin(points, START, np.inf) <= 0

    def _descend(self, count: int, generator: np.random.Generator) -> Floats:
        """Reach a thin set, to within rounding, by halving boxes that may meet it."""
        low, high = self.low[None], self.high[None]
        for axis in np.tile(np.flatnonzero(self.high > self.low), 52):
            middle, half = 0.5 * (low[:, axis] + high[:, axis]), len(low)
            low, high = np.vstack([low, low]), np.vstack([high, high])
            high[:half, axis] = low[half:, axis] = middle
            kept = generator.permutation(np.flatnonzero(_may_meet(self.region, Boxes.between(low, high))))
            low, high = low[kept[:_TILES]], high[kept[:_TILES]]
        points = 0.5 * (low + high)
        return points[np.isfinite(self.region.margin(points, START, np.inf))][:count]


@dataclass(frozen=True, eq=False)
class Initial:
    region: Region
    parts: tuple[InitialPart, ...]
    """They hold one value for each periodic state, and have no width on a discrete axis."""
    noise: Mapping[str, Noise] = field(default_factory=dict)
    """A random start, by state. It is added to the worst point of the set, before anything is checked."""

    @staticmethod
    def of(region: Region, loop: Loop, noise: Mapping[str, Noise]) -> Initial:
        """Raises if a member of the set is empty or unbounded."""
        size = len(loop.states)
        discrete = {axis: values for axis, values in loop.discrete.items() if loop.states[axis] not in noise}
        parts = [part for member in _members(region) for part in _bound(member, loop, discrete)]
        listed = (Union(tuple(Box.on(size, {axis: (x, x)}) for x in values)) for axis, values in discrete.items())
        return Initial(Intersection((region, *listed)) if discrete else region, tuple(parts), noise)

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        """About `count` points, in random order."""
        each = -(-count // len(self.parts))
        return generator.permutation(np.vstack([part.sample(each, generator) for part in self.parts]))


def _members(region: Region) -> Iterator[Region]:
    if isinstance(region, Union):
        for member in region.members:
            yield from _members(member)
    else:
        yield region


def _may_meet(region: Region, boxes: Boxes) -> Bools:
    return ~np.broadcast_to(region.classify(boxes, START)[1], boxes.shape)


def _bound(region: Region, loop: Loop, discrete: Mapping[int, tuple[float, ...]]) -> list[InitialPart]:
    """A part for each choice of the discrete states."""
    low, high = np.full(len(loop.states), -np.inf), np.full(len(loop.states), np.inf)
    for member in map(one_copy, region.members) if isinstance(region, Intersection) else [one_copy(region)]:
        if isinstance(member, Box):  # arcs may name one place by different numbers, so they are not intersected
            bounded = np.isfinite(member.low) | np.isfinite(member.high)
            low, high = np.where(bounded, member.low, low), np.where(bounded, member.high, high)
    for axis, circle in loop.periodic.items():
        if np.isinf(low[axis]):
            low[axis], high[axis] = circle.low, circle.high
    choices = [[value for value in values if low[axis] <= value <= high[axis]] for axis, values in discrete.items()]
    if math.prod(map(len, choices)) > _MOST_PARTS:
        raise ScenarioError(f"`initial` allows more than {_MOST_PARTS:,} choices of the discrete states. Fix some.")
    parts = []
    for choice in product(*choices):
        low[list(discrete)] = high[list(discrete)] = choice
        parts.append(_part(region, low.copy(), high.copy(), loop.states))
    if not any(parts):
        raise ScenarioError("`initial`, or a member of it, is empty: no state meets its conditions. Loosen them.")
    return list(filter(None, parts))


def _part(region: Region, low: Floats, high: Floats, states: Sequence[str]) -> InitialPart | None:
    if isinstance(one_copy(region), Box):
        region = Box(tuple(low.tolist()), tuple(high.tolist()))
    elif corners := _shrink(region, low, high):
        low, high = corners
    else:
        return None
    if free := [name for name, far in zip(states, np.isinf(low) | np.isinf(high), strict=True) if far]:
        raise ScenarioError(
            f"`initial` leaves `{'`, `'.join(free)}` unbounded. Give every state a value or an interval; "
            "join a box to inequalities with `{all: [...]}`."
        )
    if max(-low.min(), high.max()) > 1e100:
        raise ScenarioError("`initial` must lie within ±1e100. Rescale the states.")
    part = InitialPart(region, low, high)
    if not len(part.sample(64, np.random.default_rng(0))):
        raise ScenarioError("`initial`, or a member of it, seems empty: no state was found in it. Loosen it.")
    return part


def _shrink(region: Region, low: Floats, high: Floats) -> tuple[Floats, Floats] | None:
    """Tile a box, drop the tiles that miss the set, and repeat on the hull of the rest.

    The outermost tiles run to infinity until they are dropped, so nothing beyond the first box is lost.
    """
    size = len(low)
    tilings = [np.where(np.arange(size) == axis, 64, 1) for axis in range(size)]
    if size <= 6:
        tilings.append(np.full(size, round(_TILES ** (1 / size))))
    for _ in range(200):
        before = np.minimum(high - low, 2 * _FAR)
        for counts in tilings:
            cuts = map(np.linspace, np.maximum(low, -_FAR), np.minimum(high, _FAR), counts + 1, strict=True)
            edges = [
                np.r_[low[axis], np.clip(cut, low[axis], high[axis]), high[axis]]
                if counts[axis] > 1
                else np.array([low[axis], high[axis]])
                for axis, cut in enumerate(cuts)
            ]
            tiles = Boxes.grid(edges)
            kept = _may_meet(region, tiles).ravel()
            if not kept.any():
                return None
            lows, highs = tiles.corners()
            low, high = lows[kept].min(axis=0), highs[kept].max(axis=0)
        if np.all(high - low >= 0.99 * before):
            break
    return low, high
