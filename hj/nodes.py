"""The grid's nodes: where they lie, functions sampled on them, and values read between them."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.periodic import Circle
from closedloop.seams import wrap_near
from closedloop.sets import Box

_CHUNK = 1 << 15


@dataclass(frozen=True, eq=False)
class Nodes:
    """Evenly spaced from one edge of the domain to the other. On a whole circle the far edge is the first node."""

    domain: Box
    shape: tuple[int, ...]
    circles: Mapping[int, Circle]

    @cached_property
    def periodic(self) -> tuple[bool, ...]:
        """Whether the domain is a whole circle on each axis. A shorter arc has edges like any interval."""
        sides = enumerate(zip(self.domain.low, self.domain.high, strict=True))
        return tuple(axis in self.circles and self.circles[axis] == Circle(*ends) for axis, ends in sides)

    @cached_property
    def axes(self) -> tuple[Floats, ...]:
        sides = zip(self.domain.low, self.domain.high, self.shape, self.periodic, strict=True)
        return tuple(np.linspace(low, high, count, endpoint=not wraps) for low, high, count, wraps in sides)

    @cached_property
    def _intervals(self) -> Ints:
        return np.array(self.shape) - np.logical_not(self.periodic)

    @cached_property
    def spacing(self) -> Floats:
        return np.subtract(self.domain.high, self.domain.low) / self._intervals

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return " x ".join(f"{count:,}" for count in self.shape)

    def tabulate(
        self,
        function: Callable[[Floats], Floats],
        used: Collection[int],
        dtype: DTypeLike,
        check: Callable[[], None],
        anchor: Floats | None = None,
    ) -> np.ndarray:
        """A function from (n, states) to (n, outputs), as an array (outputs, ...) that broadcasts to the grid.

        It is sampled along the `used` axes only. The other states are held at `anchor`.
        """
        held = self.domain.low if anchor is None else anchor
        grid = Boxes.vertices(
            [axis if index in used else np.array([held[index]]) for index, axis in enumerate(self.axes)]
        )
        table, done = np.empty(0), 0
        for _, slab in grid.slabs(_CHUNK):
            points = slab.corners()[0]
            for start in range(0, len(points), _CHUNK):
                check()
                with np.errstate(all="ignore"):
                    values = function(points[start : start + _CHUNK]).T
                    if not done:
                        table = np.empty((len(values), math.prod(grid.shape)), dtype)
                    table[:, done : done + values.shape[1]] = values
                done += values.shape[1]
        return table.reshape(-1, *grid.shape)

    def wrap(self, points: Floats) -> Floats:
        """The same points, with periodic states brought as near to the domain as they get."""
        return wrap_near(self.circles, points, 0.5 * np.add(self.domain.low, self.domain.high))

    def _positions(self, points: Floats) -> Floats:
        return (self.wrap(points) - self.domain.low) / self.spacing

    def covers(self, points: Floats) -> Bools:
        """Which of the (n, states) points lie in the domain, to within rounding."""
        with np.errstate(all="ignore"):
            positions, slack = self._positions(points), 1e-6 * self._intervals
            return np.asarray(((positions >= -slack) & (positions <= self._intervals + slack)).all(axis=1))

    def _indices(self, whole: Ints) -> tuple[Ints, ...]:
        indices = np.where(self.periodic, whole % self.shape, np.clip(whole, 0, np.subtract(self.shape, 1)))
        return tuple(np.moveaxis(indices, -1, 0))

    def interpolate(self, values: np.ndarray, points: Floats) -> Floats:
        """Multilinear, at (n, states) points in the domain."""
        positions = self._positions(points)
        below = np.floor(positions).astype(np.int64)
        shares, sides = positions - below, (self._indices(below), self._indices(below + 1))
        total = np.zeros(len(points))
        for corner in product((0, 1), repeat=len(self.shape)):
            weights = np.where(corner, shares, 1 - shares).prod(axis=1)
            total += weights * values[tuple(sides[side][axis] for axis, side in enumerate(corner))]
        return total

    def gradient(self, values: np.ndarray, points: Floats) -> Floats:
        """(n, states) central differences of the interpolant, one-sided at the domain's edge."""
        slopes = np.empty_like(points)
        for axis, step in enumerate(np.diag(self.spacing)):
            ends = [points - step, points + step]
            if not self.periodic[axis]:
                for end in ends:
                    end[:, axis] = np.clip(end[:, axis], self.domain.low[axis], self.domain.high[axis])
            rise = self.interpolate(values, ends[1]) - self.interpolate(values, ends[0])
            slopes[:, axis] = rise / (ends[1] - ends[0])[:, axis]
        return slopes

    def around(self, values: np.ndarray, points: Floats) -> np.ndarray:
        """(n, 4^states): the values on each point's cell and on the cells next to it."""
        offsets = np.indices((4,) * len(self.shape)).reshape(len(self.shape), -1).T - 1
        return values[self._indices(np.floor(self._positions(points)).astype(np.int64)[:, None] + offsets)]
