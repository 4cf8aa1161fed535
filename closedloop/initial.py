"""The initial set: boxes that hold it, and points drawn from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError
from closedloop.sets import Box, Intersection, Region, Union

START = Fraction(0)
_FAR = 1e12  # inequalities must bound a set within this distance
_TILES = 4096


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

    @staticmethod
    def of(region: Region, states: Sequence[str]) -> Initial:
        """Raises if a member of the set is empty or unbounded."""
        return Initial(region, tuple(_bound(member, states) for member in _members(region)))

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


def _bound(region: Region, states: Sequence[str]) -> InitialPart:
    empty = ScenarioError("`initial`, or a member of it, is empty: no state meets its conditions. Loosen them.")
    if isinstance(region, Box):
        low, high = np.array(region.low), np.array(region.high)
    elif corners := _shrink(region, len(states)):
        low, high = corners
    else:
        raise empty
    if free := [name for name, far in zip(states, np.isinf(high - low), strict=True) if far]:
        raise ScenarioError(
            f"`initial` leaves `{'`, `'.join(free)}` unbounded. Give every state a value or an interval; "
            "join a box to inequalities with `{all: [...]}`."
        )
    part = InitialPart(region, low, high)
    if not len(part.sample(64, np.random.default_rng(0))):
        raise empty
    return part


def _shrink(region: Region, size: int) -> tuple[Floats, Floats] | None:
    """Tile a box, drop the tiles that miss the set, and repeat on the hull of the rest.

    The outermost tiles run to infinity until they are dropped, so nothing beyond the first box is lost.
    """
    low, high = np.full(size, -np.inf), np.full(size, np.inf)
    for member in region.members if isinstance(region, Intersection) else ():
        if isinstance(member, Box):
            low, high = np.array(member.low), np.array(member.high)
    tilings = [np.where(np.arange(size) == axis, 64, 1) for axis in range(size)]
    if size <= 6:
        tilings.append(np.full(size, round(_TILES ** (1 / size))))
    for _ in range(200):
        before = np.minimum(high - low, 2 * _FAR)
        for counts in tilings:
            cuts = map(np.linspace, np.maximum(low, -_FAR), np.minimum(high, _FAR), counts + 1)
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
