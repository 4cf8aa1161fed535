"""Convex polytopes in any dimension, in exact integer arithmetic.

A cut along a wall must leave no sliver on either side, and a cell must be known to lie exactly inside or outside
a set. Floating point gives neither.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import product

import numpy as np

from abstraction.polytope.linear import Linear
from closedloop.arrays import Floats

type Plane = tuple[int, ...]
"""(a, c), for the half-space a·x + c ≤ 0."""

type Vertex = tuple[int, ...]
"""(w·x, w) with w > 0."""


def whole(numbers: Sequence[Fraction | float]) -> tuple[int, ...]:
    """The smallest integers in the same proportion."""
    ratios = [number.as_integer_ratio() for number in numbers]
    scale = math.lcm(*(below for _, below in ratios))
    return _reduced([above * (scale // below) for above, below in ratios])


def plane_of(function: Linear, size: int) -> Plane:
    """Where the function is at most 0."""
    return whole([*(function.terms.get(axis, 0) for axis in range(size)), function.constant])


def axis_plane(size: int, axis: int, at: float, sign: int = 1) -> Plane:
    """x[axis] ≤ at, or ≥ if `sign` is −1."""
    return whole([*(sign * (other == axis) for other in range(size)), -sign * float(at)])


def height(plane: Plane, vertex: Vertex) -> int:
    return math.sumprod(plane, vertex)  # type: ignore[return-value]  # exact on integers


def moved(plane: Plane, axis: int, distance: Fraction) -> Plane:
    return whole([*plane[:-1], plane[-1] - plane[axis] * distance])


@dataclass(frozen=True, eq=False)
class Convex:
    """A bounded polytope with an interior. Bit i of a vertex's mask says that it lies on `planes[i]`."""

    planes: tuple[Plane, ...]
    vertices: tuple[Vertex, ...]
    masks: tuple[int, ...]

    @staticmethod
    def box(low: Floats, high: Floats) -> Convex:
        size, ends = len(low), list(zip(low.tolist(), high.tolist(), strict=True))
        planes = (axis_plane(size, axis, ends[axis][end], 2 * end - 1) for axis in range(size) for end in (0, 1))
        corners = list(product((0, 1), repeat=size))
        vertices = (whole([*(ends[axis][end] for axis, end in enumerate(corner)), 1]) for corner in corners)
        masks = (sum(1 << (2 * axis + end) for axis, end in enumerate(corner)) for corner in corners)
        return Convex(tuple(planes), tuple(vertices), tuple(masks))

    def moved(self, axis: int, distance: Fraction) -> Convex:
        vertices = (whole([*at[:axis], at[axis] + at[-1] * distance, *at[axis + 1 :]]) for at in self.vertices)
        return Convex(tuple(moved(plane, axis, distance) for plane in self.planes), tuple(vertices), self.masks)

    def extent(self, plane: Plane) -> tuple[int, int]:
        """Two numbers with the signs of the least and the greatest a·x + c."""
        heights = [height(plane, vertex) for vertex in self.vertices]
        return min(heights), max(heights)

    def cut(self, plane: Plane) -> tuple[Convex, Convex]:
        """The parts inside and outside a half-space whose plane passes through the interior."""
        heights, bit = [height(plane, vertex) for vertex in self.vertices], 1 << len(self.planes)
        inner, outer = ([i for i, value in enumerate(heights) if sign * value > 0] for sign in (-1, 1))
        assert inner and outer
        shared = [(self.vertices[i], self.masks[i] | bit) for i, value in enumerate(heights) if not value]
        for i, j in product(inner, outer):
            common = self.masks[i] & self.masks[j]
            # Two vertices span an edge if no third one lies on all the planes that they share.
            if common.bit_count() >= len(plane) - 2 and sum(mask & common == common for mask in self.masks) == 2:
                pairs = zip(self.vertices[i], self.vertices[j], strict=True)
                shared.append((_reduced([heights[j] * a - heights[i] * b for a, b in pairs]), common | bit))

        def part(kept: list[int], face: Plane) -> Convex:
            vertices, masks = zip(*((self.vertices[i], self.masks[i]) for i in kept), *shared, strict=True)
            return Convex((*self.planes, face), vertices, masks)

        return part(inner, plane), part(outer, tuple(-value for value in plane))

    @cached_property
    def centre(self) -> Vertex:
        """A point of the interior."""
        return tuple(map(sum, zip(*self.vertices, strict=True)))

    @cached_property
    def points(self) -> Floats:
        """The vertices, rounded to the nearest."""
        return np.array([[value / vertex[-1] for value in vertex[:-1]] for vertex in self.vertices])

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The smallest box of floats that holds the polytope."""
        ends = self.points.min(axis=0), self.points.max(axis=0)
        for sign, corner in zip((-1, 1), ends, strict=True):
            for axis, at in enumerate(corner):
                if self.extent(axis_plane(len(corner), axis, at, sign))[1] > 0:
                    corner[axis] = np.nextafter(at, sign * np.inf)
        return ends

    @cached_property
    def filled(self) -> float:
        """About the share of `bounds` that the polytope takes up."""
        from scipy.spatial import ConvexHull, QhullError  # slow to import

        low, high = self.bounds
        if len(low) > 4:  # Qhull takes up to a minute there, and cannot be stopped
            points = np.random.default_rng(0).uniform(low, high, (1024, len(low)))
            planes = np.array([[value / max(map(abs, plane[:-1])) for value in plane] for plane in self.planes])
            return float(np.all(points @ planes[:, :-1].T + planes[:, -1] <= 0, axis=1).mean())
        try:
            return float(ConvexHull((self.points - low) / (high - low)).volume) if len(low) > 1 else 1.0
        except QhullError:  # too thin to measure
            return 0.0

    @cached_property
    def slanted(self) -> list[Plane]:
        """The faces that `bounds` lacks."""
        size = len(self.planes[0]) - 1
        faces = (plane for i, plane in enumerate(self.planes) if sum(mask >> i & 1 for mask in self.masks) >= size)
        return [plane for plane in faces if not _is_side_of_a_box(plane)]


def _is_side_of_a_box(plane: Plane) -> bool:
    slopes = [value for value in plane[:-1] if value]
    return len(slopes) == 1 and Fraction(plane[-1], slopes[0]) == plane[-1] / slopes[0]


def _reduced(numbers: list[int]) -> tuple[int, ...]:
    divisor = math.gcd(*numbers) or 1
    return tuple(number // divisor for number in numbers)
