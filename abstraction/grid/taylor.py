"""The second-order step, for Gaussian noise on every axis: from affine bounds on V to affine bounds on W.

W and its first two derivatives at a node are separable convolutions of the cells' centres and slopes. Each image
takes the expansion at its nearest node, with a proved third-order remainder. docs/grid.md gives the argument.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from abstraction.grid import expansion
from abstraction.grid.axes import Windows
from abstraction.grid.expansion import DEPTH_STEPS, QUADRATURE_ERROR
from abstraction.grid.motion import Affine, Bounds
from abstraction.grid.spread import window
from abstraction.grid.values import Values
from closedloop.arrays import Floats, Ints
from closedloop.jit import run_threaded
from closedloop.matmul import TILE, tiled
from closedloop.method import Budget
from closedloop.rounding import EPS, normal_tail

_MOST_WEIGHTS = 4e6
"""For one axis. They would otherwise outgrow the cells, with one state above all."""

_Terms = dict[tuple[tuple[int, ...], int | None], Floats]
"""By the axes of the derivatives taken so far, and by the axis of a slope that is still to be summed."""


def suits(edges: Sequence[Floats], stds: Sequence[float]) -> bool:
    """Whether enough cells are small enough for the expansion, and none is too extreme for its rounding."""
    if not all(stds) or len(stds) > 4:
        return False
    sides = [np.diff(axis) / std for axis, std in zip(edges, stds, strict=True)]
    diagonal = math.hypot(*(np.median(side) for side in sides))
    in_range = all(side.min() > 1e-100 and side.max() < 1e3 for side in sides) and _misfit(edges) < 1e-4
    return in_range and diagonal <= (0.9 if len(stds) <= 2 else 0.45)


def _misfit(edges: Sequence[Floats]) -> float:
    """How far the ξ of an enclosure, whose box is rounded outward, may be from the cell's own."""
    return max(float(16 * EPS * np.abs(axis).max() / np.diff(axis).min()) for axis in edges)


def spacing(sides: Floats) -> Floats:
    """Of the nodes, in units of σ. A cell costs about side² a step, and the remainder spacing³."""
    return 0.5 * sides ** (2 / 3)


def place_nodes(edges: Floats, std: float, low: float, high: float, axes: int) -> Floats:
    fences = np.r_[edges[0] - 3 * std, edges, edges[-1] + 3 * std]
    sides = np.pad(np.diff(edges), 1, "edge") / std
    sides[[0, -1]] = np.maximum(sides[[0, -1]], np.median(sides))
    reached = np.r_[0, np.cumsum(np.minimum(np.diff(fences) / std / spacing(sides), np.r_[64, 2 + 0 * sides[2:], 64]))]
    first, last = np.interp([low, high], fences, reached)
    within_reach = min(16 / np.median(sides), len(edges))
    most = min(len(edges) * (2 if axes <= 2 else 1), _MOST_WEIGHTS / within_reach)
    count = max(min(last - first, most), min(2 ** (14 / axes), 512))
    return np.unique(np.interp(np.linspace(first, last, math.ceil(count) + 1), reached, fences))


@cache
def remainder_tables() -> Bounds:
    """At t = 0, 1/DEPTH_STEPS, ...: a lower bound on Φ(−t), and an upper one on |D³W| where W ≤ Φ(−t)."""
    t = np.arange(30 * DEPTH_STEPS) / DEPTH_STEPS
    least, most = normal_tail(t)
    deep = (t**2 - 1) * np.exp(-0.5 * t**2) / math.sqrt(2 * math.pi)
    return least, np.where(t >= 2, deep, np.minimum(0.7551, 0.1165 + 2 * most)) * (1 + 1e-9)


class Spots(NamedTuple):
    """Images in units of σ, from their nearest nodes."""

    nodes: Ints
    shapes: Floats


class _Axis:
    def __init__(self, edges: Floats, std: float, reach: float, nodes: Floats) -> None:
        self.nodes = nodes
        groups = np.pad(nodes, (0, tiled(len(nodes)) - len(nodes)), "edge").reshape(-1, TILE)
        self.windows = Windows(edges, reach * std, groups[:, 0], groups[:, -1])
        # The outer cells have no slope, so any far end will do for them.
        far = (reach + 2) * std
        fences = np.clip(self.windows.fences(), min(edges[0], nodes[0]) - far, max(edges[-1], nodes[-1]) + far)
        self._weights = np.zeros((2, 3, len(groups), TILE, tiled(fences.shape[1] - 1)))
        item_ns = 60.0 * TILE * (fences.shape[1] + 500)
        run_threaded(expansion.moments, len(groups), fences, groups, std, reach, self._weights, item_ns=item_ns)

    def convolve(self, values: Floats, is_slope: bool, order: int, budget: Budget) -> Floats:
        """Sum over the cells of the first dimension, which the nodes replace."""
        lines = values.reshape(len(values), -1)
        out = self.windows.convolve(self._weights[int(is_slope), order], lines, math.inf, budget)
        return out[: len(self.nodes)].reshape(-1, *values.shape[1:])


class Taylor:
    def __init__(self, edges: Sequence[Floats], stds: Sequence[float], means: Bounds, tail: float) -> None:
        size, reach = len(stds), window(tail)
        self._stds = np.array(stds)
        self._axes = [
            _Axis(axis, std, reach, place_nodes(axis, std, low, high, size))
            for axis, std, low, high in zip(edges, stds, *means, strict=True)
        ]
        self._shape = tuple(len(axis.nodes) for axis in self._axes)
        self._terms = [axes for order in range(3) for axes in combinations_with_replacement(range(size), order)]
        rounding = 2 * sum(QUADRATURE_ERROR + axis.windows.rounding for axis in self._axes) + _misfit(edges)
        self._allowances = (rounding, reach + 5, 2 * size * tail * (2 + 0.5 * reach**2))

    def locate(self, image: Affine) -> Spots:
        count, size = image.centre.shape
        indices = [
            np.searchsorted(0.5 * axis.nodes[1:] + 0.5 * axis.nodes[:-1], centre)
            for axis, centre in zip(self._axes, image.centre.T, strict=True)
        ]
        nodes = np.column_stack([axis.nodes[index] for axis, index in zip(self._axes, indices, strict=True)])
        shapes = np.empty((count, 1 + 3 * size + size**2 * (2 if image.jitter.size else 1)))
        arguments = (*(np.ascontiguousarray(part) for part in image), nodes, self._stds, shapes)
        run_threaded(expansion.describe, count, *arguments, item_ns=5 * shapes.shape[1])
        return Spots(np.ravel_multi_index(indices, self._shape), shapes)

    def expect(self, planes: Floats, budget: Budget) -> Floats:
        """A row for each node: the lower bound's terms, the upper's, the size of what they sum, and the depth."""
        planes = planes[:, :, *(axis.windows.cells for axis in self._axes)]
        count = len(self._terms)
        field = np.empty((*self._shape, 2 * count + 2))
        for side, (centres, *slopes) in enumerate(planes):
            sums = self._sum(
                {((), None): centres, **{((), axis): slope for axis, slope in enumerate(slopes)}}, 2, budget
            )
            for index, term in enumerate(self._terms):
                field[..., side * count + index] = sums.pop((term, None)).T
        sizes = np.maximum(np.abs(planes[0]).sum(axis=0), np.abs(planes[1]).sum(axis=0))
        field[..., -2] = self._sum({((), None): sizes}, 0, budget)[(), None].T
        field = field.reshape(-1, field.shape[-1])
        # The third derivatives of W and of 1 − W have one size, so the smaller of the two decides.
        rounding, _, tail = self._allowances
        error = rounding * field[:, -2] + tail
        rarer = np.minimum(field[:, count] + error, 1 + 4 * EPS - field[:, 0] + error)
        field[:, -1] = np.searchsorted(-remainder_tables()[0], -np.nan_to_num(rarer, nan=1.0), "right") - 1
        return field

    def _sum(self, terms: _Terms, orders: int, budget: Budget) -> _Terms:
        """Convolve along one axis after another. The results have their axes reversed."""
        for index, axis in enumerate(self._axes):
            sums: _Terms = {}
            while terms:
                (taken, slope), values = terms.popitem()
                values = np.ascontiguousarray(np.moveaxis(values, index, 0))
                for order in range(orders + 1 - len(taken)):
                    part = axis.convolve(values, slope == index, order, budget)
                    key = ((*taken, *(index,) * order), None if slope == index else slope)
                    sums[key] = np.add(sums[key], part, out=part) if key in sums else part
            terms = sums
        return terms

    def improve(self, field: Floats, spots: Spots, values: Values, budget: Budget) -> Values:
        """Add affine bounds to the constant ones, and tighten those in place."""
        count, size = len(spots.nodes), len(self._axes)
        planes = np.empty((2, 1 + size, count))
        arguments = ((0,) * size, field, *spots, remainder_tables()[1], self._allowances, values.lower, values.upper)
        run_threaded(expansion.expand, count, *arguments, planes, item_ns=15 * size**2, check=budget.check)
        return Values(values.lower, values.upper, planes)
