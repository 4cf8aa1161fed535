"""The second-order step across axes without noise. `taylor.py` does the noisy ones.

Fix the noiseless coordinates m, within a cell j. Then the expansion along the noisy axes holds, and is
P_j(d) + Σ ξ_k(m)·S_jk(d), with quadratics P and S. An image meets a few such cells. One function Q(d) + s·m, their
mean, stands for them all, and is moved out by the most that any of them differs from it on its part of the image.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abstraction.grid.axes import Noiseless
from abstraction.grid.image import Affine, Bounds
from closedloop.arrays import Bools, Floats, Ints
from closedloop.jit import kernel, run_threaded
from closedloop.method import Budget

_MOST_CELLS = 64
"""An image that meets more keeps its constant bounds."""


class Spans(NamedTuple):
    """Images along the noiseless axes. Those that have slopes come first."""

    cells: np.ndarray
    """(images, axes, 2): the first and the last."""
    forms: Floats
    """(images, axes with slopes, 4 + symbols): the low and high end, the centre, the remainder and the slopes."""


class Slices:
    def __init__(self, axes: list[int], sloped: int, edges: Sequence[Floats], means: Bounds) -> None:
        """The first `sloped` of the `axes` are continuous."""
        self._axes, self._sloped = axes, sloped
        self._lattice = [Noiseless(edges[axis], means[0][axis], means[1][axis]) for axis in axes]
        self.cells = [axis.cells for axis in self._lattice]
        self.shape = tuple(axis.size for axis in self._lattice)
        self._strides = np.array([math.prod(self.shape[index + 1 :]) for index in range(len(axes))], np.int64)
        self._fences = np.zeros((sloped, max(self.shape, default=0) + 1))
        for row, axis, cells in zip(self._fences, axes, self.cells, strict=False):
            row[: cells.stop + 1 - cells.start] = np.r_[-np.inf, edges[axis], np.inf][cells.start : cells.stop + 1]

    def locate(self, low: Floats, high: Floats, form: Affine) -> tuple[Spans, Bools]:
        """Also says which images are of use."""
        cells = np.empty((len(low), len(self._axes), 2), np.int32)
        for index, (axis, lattice) in enumerate(zip(self._axes, self._lattice, strict=True)):
            cells[:, index, 0], cells[:, index, 1] = lattice.locate(low[:, axis], high[:, axis])
        is_small = np.prod(cells[..., 1] - cells[..., 0] + 1.0, axis=1) <= _MOST_CELLS
        usable = is_small & np.isfinite(low).all(axis=1) & np.isfinite(high).all(axis=1)
        cells[~usable] = 0
        low, high, centre, remainder, slopes = (
            part[:, self._axes[: self._sloped]] for part in (low, high, form.centre, form.remainder, form.slopes)
        )
        with np.errstate(invalid="ignore"):
            is_close = np.abs(centre - low) + remainder <= 4 * (high - low)
            centre, remainder = np.where(is_close, centre, low), np.where(is_close, remainder, high - low)
        ends = np.stack([low, high, centre, remainder], axis=2)
        return Spans(cells, np.concatenate([ends, np.where(is_close[..., None], slopes, 0.0)], axis=2)), usable

    def sole_rows(self, spans: Spans) -> Ints | None:
        """Each image's offset in the field, if all have one value of each discrete state and there is no more to do."""
        first, last = spans.cells[..., 0], spans.cells[..., 1]
        return first @ self._strides if not self._sloped and np.array_equal(first, last) else None

    def gather(
        self, size: int, field: Floats, nodes: Ints, shapes: Floats, spans: Spans, symbols: int, budget: Budget
    ) -> tuple[Floats, Floats]:
        """For each image, a row of a field with `size` noisy axes and no others, and planes to add to its expansion."""
        count = len(nodes)
        rows, planes = np.empty((count, (size + 1) * (size + 2) + 2)), np.empty((count, 2, 1 + symbols))
        arguments = ((0,) * size, field, nodes, shapes, *spans, self._strides, self._fences, rows, planes)
        run_threaded(_gather, count, *arguments, item_ns=40 * size * 3**self._sloped, check=budget.check)
        return rows, planes


@kernel
def _gather(
    start: int,
    stop: int,
    axes: tuple[int, ...],
    field: Floats,
    nodes: Ints,
    shapes: Floats,
    cells: Ints,
    forms: Floats,
    strides: Ints,
    fences: Floats,
    rows: Floats,
    planes: Floats,
) -> None:
    """A row of `field` holds P and each S for the lower bound, the same for the upper, their size and the depth."""
    size, sloped = len(axes), forms.shape[1]
    terms = (size + 1) * (size + 2) // 2
    places, weights = np.empty(_MOST_CELLS, np.int64), np.empty(_MOST_CELLS)
    parts = np.empty((_MOST_CELLS, sloped, 4))
    slices, tilts, difference = np.empty((_MOST_CELLS, terms)), np.empty(sloped), np.empty(terms)
    for box in range(start, stop):
        count = _list_cells(box, nodes[box], cells, forms, strides, fences, places, parts, weights)
        largest, depth = 0.0, math.inf
        for cell in range(count):
            largest, depth = max(largest, field[places[cell], -2]), min(depth, field[places[cell], -1])
        rows[box, -2], rows[box, -1] = largest, depth
        for side in range(2):
            sign, first, out = 2.0 * side - 1.0, side * terms * (1 + sloped), side * terms
            for term in range(terms):
                mean = 0.0
                for cell in range(count):
                    value = field[places[cell], first + term]
                    for k in range(sloped):
                        value += parts[cell, k, 2] * field[places[cell], first + (1 + k) * terms + term]
                    slices[cell, term] = value
                    mean += weights[cell] * value
                rows[box, out + term] = mean
            for k in range(sloped):
                tilts[k] = 0.0
                for cell in range(count):
                    for term in range(terms):
                        difference[term] = field[places[cell], first + (1 + k) * terms + term] * parts[cell, k, 3]
                    tilts[k] += weights[cell] * _quadratic(axes, difference, shapes, box)[0]
            worst = -math.inf
            for cell in range(count if sloped or count > 1 else 0):
                for term in range(terms):
                    difference[term] = slices[cell, term] - rows[box, out + term]
                value, spread = _quadratic(axes, difference, shapes, box)
                excess = sign * value + spread
                for k in range(sloped):
                    for term in range(terms):
                        difference[term] = field[places[cell], first + (1 + k) * terms + term] * parts[cell, k, 3]
                    value, spread = _quadratic(axes, difference, shapes, box)
                    middle, half = parts[cell, k, 0], parts[cell, k, 1]
                    excess += half * (abs(value - tilts[k]) + spread) - sign * tilts[k] * middle
                    excess += 1e-12 * abs(tilts[k]) * (abs(middle) + half)
                worst = worst if excess <= worst or math.isnan(worst) else excess
            worst = worst if sloped or count > 1 else 0.0
            for symbol in range(planes.shape[2] - 1):
                total = 0.0
                for k in range(sloped):
                    total += tilts[k] * forms[box, k, 4 + symbol]
                    worst += 1e-12 * abs(tilts[k] * forms[box, k, 4 + symbol])
                planes[box, side, 1 + symbol] = total
            for k in range(sloped):
                worst += abs(tilts[k]) * forms[box, k, 3] * (1.0 + 1e-12)
            planes[box, side, 0] = sign * worst


@kernel
def _list_cells(
    box: int,
    node: int,
    cells: Ints,
    forms: Floats,
    strides: Ints,
    fences: Floats,
    places: Ints,
    parts: Floats,
    weights: Floats,
) -> int:
    """For each cell that an image meets: its row of the field, its share of the image, and its part of each axis.

    A part is its middle (from the form's centre), its radius, the cell's ξ at that middle, and dξ/dm.
    """
    count, total = 1, 0.0
    for k in range(len(strides)):
        count *= cells[box, k, 1] - cells[box, k, 0] + 1
    for cell in range(count):
        rest, places[cell], weights[cell] = cell, node, 1.0
        for k in range(len(strides)):
            rest, index = divmod(rest, cells[box, k, 1] - cells[box, k, 0] + 1)
            index += cells[box, k, 0]
            places[cell] += index * strides[k]
            if k < forms.shape[1]:
                left, right = fences[k, index] - forms[box, k, 2], fences[k, index + 1] - forms[box, k, 2]
                low, high = (
                    max(left, forms[box, k, 0] - forms[box, k, 2]),
                    min(right, forms[box, k, 1] - forms[box, k, 2]),
                )
                low, high = min(low, right), max(high, left)
                middle, scale = 0.5 * low + 0.5 * high, 2.0 / (fences[k, index + 1] - fences[k, index])
                parts[cell, k, 0], parts[cell, k, 1], parts[cell, k, 3] = middle, 0.5 * abs(high - low), scale
                parts[cell, k, 2] = (middle - 0.5 * left - 0.5 * right) * scale if scale else 0.0
                weights[cell] *= abs(high - low) + 1e-100
        total += weights[cell]
    for cell in range(count):
        weights[cell] /= total
    return count


@kernel
def _quadratic(axes: tuple[int, ...], terms: Floats, shapes: Floats, box: int) -> tuple[float, float]:
    """An expansion's value at an image's centre, and how far from that it can be on the image."""
    size = len(axes)
    value, spread = terms[0], 0.0
    for a in range(size):
        gradient, bend = terms[1 + a], 0.0
        for b in range(size):
            i, j = min(a, b), max(a, b)
            second = terms[1 + size + i * size - i * (i + 1) // 2 + j]
            gradient += second * shapes[box, 1 + b]
            bend += abs(second) * shapes[box, 1 + 2 * size + b]
        value += 0.5 * (terms[1 + a] + gradient) * shapes[box, 1 + a]
        spread += (abs(gradient) + 0.5 * bend) * shapes[box, 1 + 2 * size + a]
    return value, spread
