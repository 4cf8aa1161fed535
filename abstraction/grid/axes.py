"""The expectation over the noise along one axis, in three ways.

Each way turns bounds on cells into bounds on a lattice of means, which all cells share, and gives the lattice
coordinates of an interval of means. A mean beyond the lattice counts as at its end: either it cannot occur,
or both put all but `tail` of the mass outside the domain.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from abstraction.grid import kernels, sweeps
from abstraction.grid.spread import Spread
from closedloop.arrays import Floats, Ints
from closedloop.jit import run_threaded
from closedloop.matmul import TILE, tiled
from closedloop.method import Budget
from closedloop.rounding import EPS

_WIDEST_SPACING = 0.4
"""Of smoothing nodes, in units of σ. Past it, the curvature term costs more than the sweep loses."""


class Windows:
    """For each interval [low, high] of means, the run of cells that holds ± reach around it."""

    def __init__(self, edges: Floats, reach: float, low: Floats, high: Floats) -> None:
        first = np.searchsorted(edges, np.nextafter(low - reach, -np.inf), "left")
        last = np.searchsorted(edges, np.nextafter(high + reach, np.inf), "right")
        self.cells = slice(int(first.min()), int(last.max()) + 1)
        self.first, self.lengths = first - self.cells.start, last - first + 1
        self.rounding, self._edges = Sweep.rounding(int(self.lengths.max())), edges

    def fences(self) -> Floats:
        """(windows, cells + 1). A short run repeats its last fence."""
        steps = np.minimum(np.arange(self.lengths.max() + 1), self.lengths[:, None])
        return np.r_[-np.inf, self._edges, np.inf][self.cells.start + self.first[:, None] + steps]

    def convolve(self, weights: Floats, values: Floats, cap: float, budget: Budget) -> Floats:
        """(windows, TILE, cells) weights times (cells, lines) values, and no more than `cap`."""
        out = np.empty((TILE * len(self.first), values.shape[1]))
        strips = -(-values.shape[1] // kernels.STRIP)
        item_ns = 0.3 * weights.shape[2] * min(values.shape[1], kernels.STRIP) + 50
        arguments = (weights, self.first, self.lengths, values, cap, out)
        run_threaded(kernels.smooth, strips * len(self.first), *arguments, item_ns=item_ns, check=budget.check)
        return out


class Axis(ABC):
    size: int
    """The lattice's length."""
    cells: slice
    """The cells that matter, counted with the outer ones."""
    curvature: float = 0.0
    """H²/(8σ²), if values are interpolated between nodes H apart."""

    @abstractmethod
    def locate(self, low: Floats, high: Floats) -> tuple[np.ndarray, np.ndarray]:
        """Lattice coordinates that cover each interval of means. They are whole unless values are interpolated."""

    @abstractmethod
    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        """(cells, lines) bounds in [0, 1] -> (size, lines) bounds on their expectation, on the same side."""


def cover(edges: Floats, low: Floats, high: Floats) -> tuple[Ints, Ints]:
    """The first and last of the closed cells that cover each interval. The domain's faces belong to its cells."""
    first = np.searchsorted(edges, low, "right") - (low == edges[-1])
    last = np.searchsorted(edges, high, "left") + (high == edges[0])
    return first, np.maximum(last, first)


class Noiseless(Axis):
    """The lattice is the cells. Their bounds hold on their faces too, so any cover of the image will do."""

    def __init__(self, edges: Floats, low: float, high: float) -> None:
        self._edges = edges
        first, last = cover(edges, np.array([low]), np.array([high]))
        # One more on each side: a part of the image that is just an edge may be given to either neighbour.
        start = max(int(first[0]) - 1, int(low >= edges[0]))
        self.cells = slice(start, min(int(last[0]) + 1, len(edges) - int(high <= edges[-1])) + 1)
        self.size = self.cells.stop - self.cells.start

    def locate(self, low: Floats, high: Floats) -> tuple[Ints, Ints]:
        first, last = np.clip(np.array(cover(self._edges, low, high)) - self.cells.start, 0, self.size - 1)
        return first, last

    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        return values


class Smoothing(Axis):
    """The exact expectation at nodes: a convolution. `lattice.py` bounds the error of interpolating it."""

    def __init__(self, edges: Floats, plan: AxisPlan, nodes: Floats) -> None:
        self._nodes, self.size, std = nodes, len(nodes), plan.spread.std
        self.curvature = float(np.diff(nodes).max() / std) ** 2 / 8 * (1 + 8 * EPS)
        groups = np.pad(nodes, (0, tiled(self.size) - self.size), "edge").reshape(-1, TILE)
        self._windows = windows = Windows(edges, plan.reach, groups[:, 0], groups[:, -1])
        self.cells, fences = windows.cells, windows.fences()

        self._weights = np.zeros((2, len(groups), TILE, tiled(fences.shape[1] - 1)))
        arguments = (fences, groups, std, windows.rounding + plan.misfit, self._weights)
        run_threaded(kernels.masses, len(groups), *arguments, item_ns=30 * TILE * fences.shape[1])

    def locate(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        indices, error = np.arange(self.size, dtype=float), 8 * EPS * self.size
        first, last = (np.interp(low, self._nodes, indices) - error, np.interp(high, self._nodes, indices) + error)
        return np.maximum(first, 0.0), np.minimum(last, self.size - 1.0)

    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        return self._windows.convolve(self._weights[int(upper)], values, 1.0, budget)[: self.size]


class Sweep(Axis):
    """Bounds that hold all over each interval of means, for any ratio of cell to noise.

    From an anchor cell, the expectation is a sum of the steps between neighbouring values, each times the
    chance of landing beyond that edge. A chance is monotone in the mean, so it is extreme at an end.
    """

    def __init__(self, edges: Floats, plan: AxisPlan, points: Floats) -> None:
        self._points, self.size, self._law = points, len(points) - 1, plan.spread.law
        self._windows = Windows(edges, plan.reach, points[:-1], points[1:])
        self.cells = self._windows.cells
        self._edges = edges[self.cells.start :]

    @staticmethod
    def rounding(terms: int) -> float:
        return (terms + 8) * EPS

    @staticmethod
    def between(points: Floats, low: Floats, high: Floats) -> tuple[Ints, Ints]:
        """The first and the last of the intervals between `points` that cover each of the given ones."""
        first = np.searchsorted(points[1:-1], low, "right")
        return first, np.maximum(np.searchsorted(points[1:-1], high, "left"), first)

    def locate(self, low: Floats, high: Floats) -> tuple[Ints, Ints]:
        return self.between(self._points, low, high)

    def expect(self, values: Floats, upper: bool, budget: Budget) -> Floats:
        out, windows = np.empty((self.size, values.shape[1])), self._windows
        item_ns = windows.lengths.mean() * (0.4 * values.shape[1] + 30) + 50
        rows = (self._edges, self._points, windows.first, windows.lengths, self._law)
        arguments = (*rows, 1.0 if upper else -1.0, windows.rounding, values, out)
        run_threaded(sweeps.sweep, self.size, *arguments, item_ns=item_ns, check=budget.check)
        return out


@dataclass(frozen=True)
class AxisPlan:
    """The choice of method and lattice for an axis, made before any table so that memory can be foreseen."""

    spread: Spread
    reach: float
    low: float
    high: float
    smooth: bool
    size: int
    """About the lattice's length."""
    per_cell: int
    window: int
    """About how many cells lie within reach of a mean."""
    misfit: float = 0.0

    @staticmethod
    def of(edges: Floats, spread: Spread, tail: float, means: tuple[float, float], axes: int) -> AxisPlan:
        count, side, reach, std = len(edges) - 1, float(np.median(np.diff(edges))), spread.reach(tail), spread.std
        if not spread.scale:
            return AxisPlan(spread, reach, *means, smooth=False, size=count + 2, per_cell=1, window=0)
        ends = math.nextafter(edges[0] - reach, -math.inf), math.nextafter(edges[-1] + reach, math.inf)
        low, high = (min(max(mean, ends[0]), ends[1]) for mean in means)
        pad = 1e-9 * spread.scale + 4 * math.ulp(max(-low, high))
        low, high = low - pad, high + pad
        covered = min((high - low) / side, count + 2 * min(reach / side, count)) + 1
        width = math.ceil(min(2 * reach / side, count)) + 2 * TILE
        # A lattice is worth a few entries a cell, and a small one costs nothing.
        per_cell, free, cheap = max(2, round(16 ** (1 / axes))), min(2 ** (14 / axes), 512), 2 ** (16 / axes)
        fewest = (high - low) / (_WIDEST_SPACING * std) if std > 1e4 * math.ulp(max(-low, high, 1e-100)) else math.inf
        if fewest <= max(per_cell * covered, min(cheap, 4096)) and (misfit := spread.misfit(edges, tail)) < 1e-4:
            # Cells cost about h/σ a step and curvature about (H/σ)², so H goes with the root of h.
            balanced = min(
                (high - low) / (0.5 * math.sqrt(side) * math.sqrt(std)), max(per_cell * count, cheap), 8e6 / width
            )
            size = math.ceil(max(fewest, balanced, free)) + 1
            return AxisPlan(spread, reach, low, high, True, size, per_cell, width, misfit)
        # Values change only within reach of an edge, so only there do the intervals need to be short.
        per_cell = min(per_cell, 2) if width > 64 else math.ceil(per_cell * min(2 * reach / side, 1))
        per_cell = max(per_cell, min(int(free / covered), 64))
        size = math.ceil((covered + 1) * (per_cell + 2 * (2 * reach < side)))
        return AxisPlan(spread, reach, low, high, False, size, per_cell, width)

    def points(self, edges: Floats, per_cell: int) -> Floats:
        """The ends of a sweep's intervals."""
        rings = max(math.ceil(min(self.reach / np.median(np.diff(edges)), len(edges))), 1)
        beyond = (self.reach + 4 * np.spacing(np.abs(edges).max())) * np.arange(1, rings + 1) / rings
        coarse = np.r_[edges[0] - beyond[::-1], edges, edges[-1] + beyond]
        used = (coarse[1:] >= self.low) & (coarse[:-1] <= self.high)
        left, right = coarse[:-1][used], coarse[1:][used]
        wide = right - left > 2 * beyond[-1]
        near = np.linspace(0, beyond[-1], -(-per_cell // 2) + 1)
        parts = np.linspace(left[~wide], right[~wide], per_cell, endpoint=False), left[wide, None] + near
        points = np.concatenate([part.ravel() for part in (*parts, right[wide, None] - near)])
        return np.unique(np.r_[self.low, points[(self.low < points) & (points < self.high)], self.high])

    def build(self, edges: Floats) -> Axis:
        if not self.spread.scale:
            return Noiseless(edges, self.low, self.high)
        if self.smooth:
            return Smoothing(edges, self, np.unique(np.linspace(self.low, self.high, self.size)))
        return Sweep(edges, self, self.points(edges, self.per_cell))
