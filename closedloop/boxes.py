"""Batches of axis-aligned boxes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.decisions import enclose_joined
from closedloop.enclose import enclose
from closedloop.graph import Graph


@dataclass(frozen=True, eq=False)
class Boxes:
    """One array for each axis. They broadcast against each other, so a grid costs only its edges.

    Boxes are closed, except along the axes where `is_open` says otherwise.
    """

    low: tuple[Floats, ...]
    high: tuple[Floats, ...]
    is_open: tuple[Bools, ...]

    @staticmethod
    def between(low: Floats, high: Floats) -> Boxes:
        """From (n, axes) corners."""
        return Boxes(tuple(low.T), tuple(high.T), (np.zeros(1, bool),) * low.shape[1])

    @staticmethod
    def grid(edges: Sequence[Floats], is_open: Sequence[Bools] | None = None) -> Boxes:
        """The cells between consecutive edges."""
        flags = is_open or [np.zeros(1, bool)] * len(edges)
        return Boxes(_outer([axis[:-1] for axis in edges]), _outer([axis[1:] for axis in edges]), _outer(flags))

    @staticmethod
    def vertices(edges: Sequence[Floats]) -> Boxes:
        """The corners of a grid's cells, as boxes without width."""
        points = _outer([np.unique(axis) for axis in edges])
        return Boxes(points, points, _outer([np.zeros(1, bool)] * len(edges)))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(axis.shape for axis in self.low))

    def corners(self) -> tuple[Floats, Floats]:
        """The low and high corners as column-major (n, axes) arrays."""
        low, high = (np.stack(np.broadcast_arrays(*ends)).reshape(len(ends), -1).T for ends in (self.low, self.high))
        return low, high

    def bound(self, graph: Graph, time: Fraction) -> tuple[Floats, Floats]:
        """Bounds on a function of the states and the time. They broadcast to `shape`."""
        return self._bound_between(graph, time, time)

    def _bound_between(self, graph: Graph, start: Fraction, end: Fraction) -> tuple[Floats, Floats]:
        low, high = (
            (*(axis if index in graph.used_inputs else np.zeros(1) for index, axis in enumerate(ends)), np.array([t]))
            for ends, t in zip((self.low, self.high), float_range(start, end), strict=True)
        )
        needed = Boxes(low, high, ())  # the unused axes are not spread out
        lower, upper = (enclose_joined if graph.wraps else enclose)(graph, *needed.corners())
        return lower.reshape(needed.shape), upper.reshape(needed.shape)

    def slabs(self, size: int = 1 << 17) -> Iterator[tuple[slice, Boxes]]:
        """Cut along the first dimension into parts of about `size` boxes, to bound the memory of a pass."""
        shape = self.shape
        rows = max(1, size // math.prod(shape[1:]))
        for start in range(0, shape[0], rows):
            part = slice(start, min(start + rows, shape[0]))
            yield part, Boxes(_cut(self.low, part), _cut(self.high, part), _cut(self.is_open, part))


def float_range(start: Fraction, end: Fraction) -> tuple[float, float]:
    """The narrowest floats around an exact interval."""
    low, high = float(start), float(end)
    low = low if low <= start else math.nextafter(low, -math.inf)
    return low, high if high >= end else math.nextafter(high, math.inf)


def _outer(axes: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(np.meshgrid(*axes, indexing="ij", sparse=True))


def _cut(arrays: tuple[np.ndarray, ...], part: slice) -> tuple[np.ndarray, ...]:
    return tuple(array[part] if len(array) > 1 else array for array in arrays)
