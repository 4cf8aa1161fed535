"""Shared sweeps, for many states: no lattice is stored, and each box keeps its own interval of means.

Sort the boxes by their interval on the first axis, then on the second, and so on. Those that agree on the first k
axes share the array that is left after k sweeps, so a walk through them holds only one array of each depth.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abstraction.grid import sweeps
from abstraction.grid.axes import AxisPlan, Sweep, Windows, cover
from abstraction.grid.image import Bounds
from closedloop.arrays import Floats, Ints
from closedloop.jit import run_threaded
from closedloop.method import Budget

_FINEST = 16
"""The most points of a noisy axis in one cell, to which intervals are widened so that more boxes share them."""


class Walk(NamedTuple):
    order: Ints
    rows: np.ndarray
    """(boxes, axes): each box's row in the tables, in that order."""
    windows: Ints
    """(axes, rows, 3): the first cell, the count of cells, and the anchor, which is −1 without noise."""
    chances: Floats
    """(axes, rows, 2, edges): the least and the most chance of landing beyond each."""
    undefined: Ints
    cost: float
    """The values that one side reads."""


class Tree:
    def __init__(self, plans: Sequence[AxisPlan], edges: Sequence[Floats], tail: float) -> None:
        self._plans, self._edges, self._tail = plans, edges, 2 * len(plans) * tail
        self._rounding = max(Sweep.rounding(len(axis) + 1) for axis in edges)
        self._lines = np.cumprod([1, *(len(axis) + 1 for axis in edges[::-1])])[::-1].copy()

    def locate(self, low: Floats, high: Floats, once: bool = True) -> Walk:
        """Arrange (n, axes) boxes of means as finely as is worth it, for a walk that is taken once or at each step."""
        defined = np.isfinite(low).all(axis=1) & np.isfinite(high).all(axis=1)
        low, high = (np.where(defined, end.T, 0.0) for end in (low, high))
        per_cell = _FINEST if any(plan.spread.scale for plan in self._plans) else 1
        while True:
            walk = self._arrange(low, high, per_cell, np.flatnonzero(~defined))
            if per_cell <= 2 or walk.cost <= max(3e9 * once, 1e8, 1500.0 * max(low.shape[1], self._lines[0] * once)):
                return walk
            per_cell //= 2

    def _arrange(self, low: Floats, high: Floats, per_cell: int, undefined: Ints) -> Walk:
        rows, tables, key = np.empty(low.shape[::-1], np.int32), [], np.zeros(low.shape[1], np.int64)
        for axis, (plan, edges) in enumerate(zip(self._plans, self._edges, strict=True)):
            if plan.spread.scale:
                points = plan.points(edges, per_cell)
                first, last = Sweep.between(points, low[axis], high[axis])
            else:
                points, (first, last) = edges, cover(edges, low[axis], high[axis])
            distinct, rows[:, axis] = np.unique(first * (len(points) + 1) + last, return_inverse=True)
            first, last = np.divmod(distinct, len(points) + 1)
            if plan.spread.scale:
                tables.append(self._tabulate(edges, plan, points[first], points[last + 1]))
            else:
                tables.append((np.column_stack([first, last - first + 1, 0 * first - 1]), np.empty((0, 2, 0))))
            if int(key.max()) * len(distinct) >= 2**62:
                key = np.unique(key, return_inverse=True)[1]
            key = key * len(distinct) + rows[:, axis]
        order = np.argsort(key, kind="stable")
        rows = rows[order]

        windows = np.zeros((len(tables), max(len(table) for table, _ in tables), 3), np.int64)
        chances = np.zeros((len(tables), *np.max([table.shape for _, table in tables], axis=0)))
        changed, cost = np.arange(len(rows)) == 0, 0.0
        for axis, (window, chance) in enumerate(tables):
            windows[axis, : len(window)], chances[axis, : len(chance), :, : chance.shape[2]] = window, chance
            changed[1:] |= rows[1:, axis] != rows[:-1, axis]
            cost += float(window[rows[changed, axis], 1].sum()) * (self._lines[axis + 1] + 16)
        return Walk(order, rows, windows, chances, undefined, cost)

    def _tabulate(self, edges: Floats, plan: AxisPlan, low: Floats, high: Floats) -> tuple[Ints, Floats]:
        windows = Windows(edges, plan.reach, low, high)
        rows = np.column_stack([windows.first + windows.cells.start, windows.lengths, windows.lengths])
        chances = np.zeros((len(rows), 2, windows.lengths.max()))
        arguments = (edges, low, high, plan.spread.law, self._rounding, rows, chances)
        run_threaded(sweeps.tabulate, len(rows), *arguments, item_ns=40 * chances.shape[2])
        return rows, chances

    def expect(self, values: Bounds, budget: Budget) -> Bounds:
        return values[0].flatten(), values[1].flatten()

    def extremes(self, field: Bounds, walk: Walk, budget: Budget) -> Bounds:
        """Bounds on W that hold all over each box."""
        count = len(walk.order)
        # Each block of boxes begins again at the root, so it must be worth several roots.
        blocks = min(max(int(walk.cost / max(8 * self._lines[0], 1e6)), 1), count)
        lower, upper = np.empty((2, count))
        for values, sign, out in zip(field, (-1.0, 1.0), (lower, upper), strict=True):
            arguments = (math.ceil(count / blocks), *walk[:4], self._lines, sign, self._rounding, values, out)
            run_threaded(sweeps.walk, blocks, *arguments, item_ns=0.5 * walk.cost / blocks, check=budget.check)
        if self._tail:
            lower, upper = (
                np.maximum(lower * (1 - 1e-15) - self._tail, 0),
                np.minimum(upper * (1 + 1e-15) + self._tail, 1),
            )
        lower[walk.undefined], upper[walk.undefined] = 0.0, 1.0
        return lower, upper
