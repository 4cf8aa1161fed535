"""The expectation over the noise along one axis, in three ways.

Each way turns bounds on cells into bounds on a lattice of means, which all cells share, and gives the lattice
coordinates of an interval of means. A mean beyond the lattice counts as at its end: either it cannot occur,
or both put all but `tail` of the mass outside the domain.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from abstraction.grid import kernels
from closedloop.arrays import Floats, Ints
from closedloop.jit import run_threaded
from closedloop.matmul import TILE, tiled
from closedloop.method import Budget
from closedloop.rounding import EPS, normal_tail

_WIDEST_SPACING = 0.4
"""Of smoothing nodes, in units of σ. Past it, the curvature term costs more than the sweep loses."""


class Axis(ABC):
    size: int
    """The lattice's length."""
    cells: slice
    """The cells that matter, counted with the outer ones."""
    curvature: float = 0.0
    """H²/(8σ²), if values are interpolated between nodes H apart."""

    @abstractmethod
    def locate(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Lattice coordinates that cover each interval of means. They are whole unless values are interpolated."""

    @abstractmethod
    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        """(cells, lines) bounds in [0, 1] -> (size, lines) bounds on their expectation, on the same side."""


class Noiseless(Axis):
    """The lattice is the cells. Their bounds hold on their faces too, so any cover of the image will do."""

    def __init__(self, edges: Floats, low: float, high: float) -> None:
        self._edges = edges
        first, last = self._cover(np.array([low]), np.array([high]))
        # One more on each side: a part of the image that is just an edge may be given to either neighbour.
        self.cells = slice(max(int(first[0]) - 1, 0), min(int(last[0]) + 1, len(edges)) + 1)
        self.size = self.cells.stop - self.cells.start

    def _cover(self, low: Floats, high: Floats) -> tuple[Ints, Ints]:
        # The domain's own faces belong to its cells alone.
        first = np.searchsorted(self._edges, low, "right") - (low == self._edges[-1])
        last = np.searchsorted(self._edges, high, "left") + (high == self._edges[0])
        return first, np.maximum(last, first)

    def locate(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        first, last = np.clip(np.array(self._cover(low, high), float) - self.cells.start, 0, self.size - 1)
        return first, last

    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        return values


class _Noisy(Axis, ABC):
    def __init__(self, edges: Floats, std: float, reach: float, low: Floats, high: Floats) -> None:
        """Give each interval [low, high] of means a window of cells, all of one length, that holds ± reach."""
        first = np.searchsorted(edges, np.nextafter(low - reach, -np.inf), "left")
        last = np.searchsorted(edges, np.nextafter(high + reach, np.inf), "right")
        self.cells = slice(int(first[0]), int(last[-1]) + 1)
        self._length = int((last - first).max()) + 1
        first = np.minimum(first, self.cells.stop - self._length)
        self._first = first - self.cells.start
        self._fences = np.r_[-np.inf, edges, np.inf][first[:, None] + np.arange(self._length + 1)]
        self._std = std
        self._rounding = (self._length + 8) * EPS


class Smoothing(_Noisy):
    """The exact expectation at nodes: a convolution. `lattice.py` bounds the error of interpolating it."""

    def __init__(self, edges: Floats, std: float, reach: float, nodes: Floats) -> None:
        self._nodes, self.size = nodes, len(nodes)
        self.curvature = float(np.diff(nodes).max() / std) ** 2 / 8 * (1 + 8 * EPS)
        groups = np.pad(nodes, (0, tiled(self.size) - self.size), "edge").reshape(-1, TILE)
        super().__init__(edges, std, reach, groups[:, 0], groups[:, -1])

        self._weights = np.zeros((2, len(groups), TILE, tiled(self._length)))
        arguments = (self._fences, groups, std, self._rounding, self._weights)
        run_threaded(kernels.masses, len(groups), *arguments, item_ns=30 * TILE * self._length)

    def locate(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        indices, error = np.arange(self.size, dtype=float), 8 * EPS * self.size
        first, last = (np.interp(low, self._nodes, indices) - error, np.interp(high, self._nodes, indices) + error)
        return np.maximum(first, 0.0), np.minimum(last, self.size - 1.0)

    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        out = np.empty((tiled(self.size), values.shape[1]))
        strips = -(-values.shape[1] // kernels.STRIP)
        item_ns = 0.3 * self._length * min(values.shape[1], kernels.STRIP) + 50
        arguments = (self._weights[int(upper)], self._first, self._length, values, out)
        run_threaded(kernels.smooth, strips * len(self._first), *arguments, item_ns=item_ns, check=budget.check)
        return out[: self.size]


class Sweep(_Noisy):
    """Bounds that hold all over each interval of means, for any ratio of cell to noise.

    From an anchor cell, the expectation is a sum of the steps between neighbouring values, each times the
    chance of landing beyond that edge. A chance is monotone in the mean, so it is extreme at an end.
    """

    def __init__(self, edges: Floats, std: float, reach: float, points: Floats) -> None:
        self._points, self.size = points, len(points) - 1
        low, high = points[:-1], points[1:]
        super().__init__(edges, std, reach, low, high)

        inner = self._fences[:, 1:-1]
        rightward = inner > (0.5 * low + 0.5 * high)[:, None]
        self._anchor = np.count_nonzero(~rightward, axis=1)
        with np.errstate(over="ignore"):
            nearest = np.where(rightward, inner - high[:, None], low[:, None] - inner) / std
            farthest = np.where(rightward, inner - low[:, None], high[:, None] - inner) / std
        # Each term of the sum is pushed outward by more than the whole sum's relative error.
        self._least = normal_tail(farthest)[0] * (1 - self._rounding)
        self._most = normal_tail(nearest)[1] * (1 + self._rounding)

    def locate(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        first = np.searchsorted(self._points[1:-1], low, "right")
        last = np.maximum(np.searchsorted(self._points[1:-1], high, "left"), first)
        return first.astype(float), last.astype(float)

    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        out = np.empty((self.size, values.shape[1]))
        strips = -(-values.shape[1] // kernels.STRIP)
        item_ns = 0.4 * self._length * min(values.shape[1], kernels.STRIP) + 50
        sign = 1.0 if upper else -1.0
        arguments = (self._least, self._most, self._first, self._anchor, sign, self._rounding, values, out)
        run_threaded(kernels.sweep, strips * self.size, *arguments, item_ns=item_ns, check=budget.check)
        return out


def window(tail: float) -> float:
    """How many σ leave less than `tail` beyond them, on one side."""
    return 0.01 - NormalDist().inv_cdf(tail)


@dataclass(frozen=True)
class AxisPlan:
    """The choice of method and lattice for an axis, made from sizes alone so that memory can be foreseen."""

    std: float
    reach: float
    low: float
    high: float
    smooth: bool
    size: int
    """About the lattice's length."""
    per_cell: int
    window: int
    """About how many cells lie within reach of a mean."""

    @staticmethod
    def of(
        domain: tuple[float, float], count: int, std: float, tail: float, means: tuple[float, float], axes: int
    ) -> "AxisPlan":
        side, reach = (domain[1] - domain[0]) / count, window(tail) * std
        if not std:
            return AxisPlan(std, reach, *means, smooth=False, size=count + 2, per_cell=1, window=0)
        ends = math.nextafter(domain[0] - reach, -math.inf), math.nextafter(domain[1] + reach, math.inf)
        low, high = (min(max(mean, ends[0]), ends[1]) for mean in means)
        pad = 1e-9 * std + 4 * math.ulp(max(-low, high))
        low, high = low - pad, high + pad
        covered = (high - low) / side + 1
        width = math.ceil(min(2 * reach / side, count)) + 2 * TILE
        # A lattice is worth a few entries a cell, and a small one costs nothing.
        per_cell, free, cheap = max(2, round(16 ** (1 / axes))), min(2 ** (14 / axes), 512), 2 ** (16 / axes)
        fewest = (high - low) / (_WIDEST_SPACING * std)
        if fewest <= max(per_cell * covered, min(cheap, 4096)) and std > 1e4 * math.ulp(max(-low, high, 1e-100)):
            # Cells cost about h/σ a step and curvature about (H/σ)², so H goes with the root of h.
            balanced = min((high - low) / (0.5 * math.sqrt(side) * math.sqrt(std)), max(per_cell * count, cheap))
            return AxisPlan(std, reach, low, high, True, math.ceil(max(fewest, balanced, free)) + 1, per_cell, width)
        # Values change only within reach of an edge, so only there do the intervals need to be short.
        per_cell = max(math.ceil(per_cell * min(2 * reach / side, 1)), min(int(free / covered), 64))
        size = math.ceil((covered + 1) * (per_cell + (2 * reach < side)))
        return AxisPlan(std, reach, low, high, False, size, per_cell, width)

    def build(self, edges: Floats) -> Axis:
        if not self.std:
            return Noiseless(edges, self.low, self.high)
        if self.smooth:
            return Smoothing(edges, self.std, self.reach, np.unique(np.linspace(self.low, self.high, self.size)))
        side = (edges[-1] - edges[0]) / (len(edges) - 1)
        if 2 * self.reach < side:
            spread = np.linspace(-1, 1, self.per_cell + 1) * (self.reach + 4 * np.spacing(np.abs(edges).max()))
            points = (edges[:, None] + spread).ravel()
        else:
            beyond = side * np.arange(1, math.ceil(self.reach / side) + 1)
            coarse = np.r_[edges[0] - beyond[::-1], edges, edges[-1] + beyond]
            points = np.linspace(coarse[:-1], coarse[1:], self.per_cell, endpoint=False).ravel()
        inside = points[(self.low < points) & (points < self.high)]
        return Sweep(edges, self.std, self.reach, np.unique(np.r_[self.low, inside, self.high]))
