"""The second-order step, for Gaussian noise on some axes and none on the rest: affine bounds on V, then W.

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
from abstraction.grid.image import Bounds, Image
from abstraction.grid.slices import Slices, Spans
from abstraction.grid.spread import Spread, window
from abstraction.grid.values import NO_PLANES, Values
from closedloop.arrays import Floats, Ints
from closedloop.jit import run_threaded
from closedloop.matmul import TILE, tiled
from closedloop.method import Budget
from closedloop.rounding import EPS, normal_tail

_BLOCK = 4096
_MOST_WEIGHTS = 4e6
"""For one axis. They would otherwise outgrow the cells, with one state above all."""

type _Terms = dict[tuple[tuple[int, ...], int | None], Floats]
"""By the axes of the derivatives taken so far, and by the axis of a slope that is still to be summed."""


def suits(edges: Sequence[Floats], spreads: Sequence[Spread], continuous: list[int], tail: float) -> bool:
    """Whether enough cells are small enough for the expansion, and none is too extreme for its rounding."""
    noisy = [axis for axis in continuous if spreads[axis].std]
    if not noisy or len(continuous) > 4 or any(spread.half for spread in spreads):
        return False
    sides = [np.diff(edges[axis]) / spreads[axis].std for axis in noisy]
    diagonal = math.hypot(*(np.median(side) for side in sides))
    in_range = all(side.min() > 1e-100 and side.max() < 1e3 for side in sides)
    is_fine = diagonal <= (0.9 if len(noisy) <= 2 else 0.45)
    return in_range and is_fine and _misfit(edges, spreads, continuous, tail) < 1e-4


def _misfit(edges: Sequence[Floats], spreads: Sequence[Spread], continuous: list[int], tail: float) -> float:
    """How far the ξ of an enclosure or an image may be from the cell's own, and the error of copied edges."""
    widths = (np.abs(edges[axis]).max() / max(np.diff(edges[axis]).min(), 1e-300) for axis in continuous)
    copies = sum(spread.misfit(axis, tail) for axis, spread in zip(edges, spreads, strict=True))
    return (16 if all(spreads[axis].std for axis in continuous) else 128) * EPS * float(max(widths)) + 4 * copies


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


def field_size(
    edges: Sequence[Floats], spreads: Sequence[Spread], continuous: list[int], means: Bounds
) -> tuple[list[int], int]:
    """The nodes or cells along each axis, and the terms of each side's expansion."""
    counts = [
        len(place_nodes(axis, spread.std, low, high, len(continuous))) if spread.std else len(axis) + 1
        for axis, spread, low, high in zip(edges, spreads, *means, strict=True)
    ]
    noisy = sum(spread.std > 0 for spread in spreads)
    return counts, (noisy + 1) * (noisy + 2) // 2 * (1 + len(continuous) - noisy)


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
    spans: Spans | None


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
    def __init__(
        self, edges: Sequence[Floats], spreads: Sequence[Spread], continuous: list[int], means: Bounds, tail: float
    ) -> None:
        """The planes have a slope for each `continuous` axis."""
        self._continuous, self._noisy = continuous, [axis for axis in continuous if spreads[axis].std]
        self._sloped = [axis for axis in continuous if axis not in self._noisy]
        self._still = self._sloped + [axis for axis in range(len(edges)) if axis not in continuous]
        self._slices = Slices(self._still, len(self._sloped), edges, means)
        size, reach = len(self._noisy), window(tail)
        self._stds = np.array([spreads[axis].std for axis in self._noisy])
        self._axes = [
            _Axis(
                edges[axis], std, reach, place_nodes(edges[axis], std, means[0][axis], means[1][axis], len(continuous))
            )
            for axis, std in zip(self._noisy, self._stds, strict=True)
        ]
        self._shape = (*(len(axis.nodes) for axis in self._axes[::-1]), math.prod(self._slices.shape))
        self._terms = [axes for order in range(3) for axes in combinations_with_replacement(range(size), order)]
        rounding = 2 * sum(QUADRATURE_ERROR + axis.windows.rounding for axis in self._axes)
        rounding += _misfit(edges, spreads, continuous, tail)
        self._allowances = (rounding, reach + 5, 2 * size * tail * (2 + 0.5 * reach**2))

    def locate(self, image: Image) -> Spots:
        assert image.affine
        form, size = image.affine, len(self._noisy)
        parts = [np.ascontiguousarray(part[:, self._noisy] if self._still else part) for part in form[:4]]
        indices = [
            np.searchsorted(0.5 * axis.nodes[1:] + 0.5 * axis.nodes[:-1], centre)
            for axis, centre in zip(self._axes, parts[0].T, strict=True)
        ]
        nodes = np.column_stack([axis.nodes[index] for axis, index in zip(self._axes, indices, strict=True)])
        shapes = np.empty((len(nodes), 1 + size * (3 + len(self._continuous) + size * bool(form.jitter.size))))
        arguments = (*parts, np.ascontiguousarray(form.variances), nodes, self._stds, shapes)
        run_threaded(expansion.describe, len(nodes), *arguments, item_ns=5 * shapes.shape[1])
        rows = np.ravel_multi_index([*indices[::-1], 0], self._shape)
        if not self._still:
            return Spots(rows, shapes, None)
        spans, usable = self._slices.locate(image.low, image.high, form)
        shapes[~usable, 0] = np.inf
        if (offsets := self._slices.sole_rows(spans)) is not None:
            return Spots(rows + offsets, shapes, None)
        return Spots(rows, shapes, spans)

    def expect(self, planes: Floats, budget: Budget) -> Floats:
        """A row for each node: the lower bound's terms, the upper's, the size of what they sum, and the depth.

        With noiseless axes there is a row for each of their cells too, and each of their slopes has its own terms.
        """
        planes = planes.transpose(0, 1, *(2 + axis for axis in self._noisy + self._still))
        planes = planes[:, :, *(axis.windows.cells for axis in self._axes), *self._slices.cells]
        planes = planes.reshape(*planes.shape[: 2 + len(self._axes)], -1)
        columns = []
        for centres, *others in planes:
            slopes = dict(zip(self._continuous, others, strict=True))
            parts: list[_Terms] = [{((), None): part} for part in (centres, *(slopes[axis] for axis in self._sloped))]
            parts[0].update({((), index): slopes[axis] for index, axis in enumerate(self._noisy)})
            for sums in (self._sum(terms, 2, budget) for terms in parts):
                columns += [sums[term, None].ravel() for term in self._terms]
        sizes = np.maximum(np.abs(planes[0]).sum(axis=0), np.abs(planes[1]).sum(axis=0))
        sizes = self._sum({((), None): sizes}, 0, budget)[(), None].ravel()
        # The third derivatives of W and of 1 − W have one size, so the smaller of the two decides.
        rounding, _, tail = self._allowances
        (least, *falls), (most, *rises) = np.split(np.array(columns[:: len(self._terms)]), 2)
        rarer = np.minimum(most + sum(map(np.abs, rises)), 1 + 4 * EPS - least + sum(map(np.abs, falls)))
        rarer = np.nan_to_num(rarer + (rounding * sizes + tail), nan=1.0)
        columns += [sizes, np.searchsorted(-remainder_tables()[0], -rarer, "right") - 1]
        field = np.empty((len(sizes), len(columns)))
        for first in range(0, len(sizes), _BLOCK):  # a block stays in the cache while its columns are filled
            field[first : first + _BLOCK] = np.array([column[first : first + _BLOCK] for column in columns]).T
        return field

    def _sum(self, terms: _Terms, orders: int, budget: Budget) -> _Terms:
        """Convolve along one noisy axis after another. The results have those axes reversed."""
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
        (nodes, shapes, spans), size, symbols = spots, len(self._axes), len(self._continuous)
        planes, added = np.empty((2, 1 + symbols, len(nodes))), NO_PLANES
        if spans:
            field, added = self._slices.gather(size, field, nodes, shapes, spans, symbols, budget)
            nodes = np.arange(len(nodes))
        tables = (remainder_tables()[1], self._allowances)
        arguments = ((0,) * size, field, nodes, shapes, added, *tables, values.lower, values.upper, planes)
        run_threaded(expansion.expand, len(nodes), *arguments, item_ns=15 * size * symbols, check=budget.check)
        return Values(values.lower, values.upper, planes)
