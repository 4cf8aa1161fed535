"""One step back in time: bounds on W(μ) = E[V(μ + noise)] over boxes of means μ, from bounds on V.

The axes' expectations are taken one after another, onto a lattice. Along the smoothed axes, with nodes H apart,
q_a = H²/(8σ²) and q = Σ q_a, the multilinear interpolant p of W then satisfies

    |W − p| ≤ 2φ(1)·q,    W ≤ e^q·p,    1 − W ≤ e^q·(1 − p),    W ≥ p^(1 + a)·e^−b.

docs/grid.md derives them. Each bound rises with p, so bounds on the nodes' values may stand in for them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abstraction.grid import kernels
from abstraction.grid.axes import AxisPlan
from abstraction.grid.image import Bounds
from closedloop.arrays import Floats
from closedloop.jit import run_threaded
from closedloop.method import Budget


@dataclass(frozen=True, eq=False)
class Places:
    """Boxes of means in lattice coordinates, (axes, boxes). A box that may be undefined starts with NaN."""

    first: Floats
    last: Floats
    largest: int
    """The most lattice entries around one box."""
    total: float
    """The entries around all boxes together."""


class Lattice:
    def __init__(self, plans: Sequence[AxisPlan], edges: Sequence[Floats], tail: float) -> None:
        self._axes = [plan.build(axis) for plan, axis in zip(plans, edges, strict=True)]
        sizes = [axis.size for axis in self._axes]
        # Shrinking axes go first, to keep the arrays small. Each pass leaves its axis outermost.
        self._order = sorted(range(len(sizes)), key=lambda index: sizes[index] / len(edges[index]))
        self._strides = np.empty(len(sizes), np.int64)
        self._strides[self._order] = np.cumprod([1, *(sizes[index] for index in self._order[:-1])])
        # Each axis drops a tail on both sides of its window. Those tails cover a mean beyond the lattice too.
        self._allowances = (*_curvature_terms([axis.curvature for axis in self._axes]), 2 * len(sizes) * tail)

    def locate(self, low: Floats, high: Floats, once: bool = True) -> Places:
        """Place boxes of means, given by their (n, axes) corners."""
        first, last = np.empty((2, *low.T.shape))
        defined = np.isfinite(low).all(axis=1) & np.isfinite(high).all(axis=1)
        for index, axis in enumerate(self._axes):
            first[index], last[index] = axis.locate(low[:, index], high[:, index])
        entries = np.prod(np.ceil(last) - np.floor(first) + 1, axis=0)
        first[0, ~defined] = np.nan
        return Places(first, last, int(entries.max(where=defined, initial=1)), entries.sum(where=defined))

    def expect(self, values: Bounds, budget: Budget) -> Bounds:
        """From bounds on the cells, the outside included, to flat arrays of bounds on the lattice."""
        fields = []
        for field, upper in zip(values, (False, True), strict=True):
            field = field[tuple(axis.cells for axis in self._axes)]
            layout = list(range(field.ndim))
            for index in self._order:
                field = np.moveaxis(field, layout.index(index), 0)
                layout = [index, *(other for other in layout if other != index)]
                lines = np.ascontiguousarray(field).reshape(len(field), -1)
                field = self._axes[index].expect(lines, upper, budget).reshape(-1, *field.shape[1:])
            fields.append(field.ravel())
        return fields[0], fields[1]

    def extremes(self, field: Bounds, places: Places, budget: Budget) -> Bounds:
        """Bounds on W that hold all over each box."""
        count = places.first.shape[1]
        lower, upper = np.empty((2, count))
        arguments = (*field, self._strides, places.first, places.last, places.largest, self._allowances)
        item_ns = 20 + 4 * places.total / max(count, 1)
        run_threaded(kernels.extremes, count, *arguments, lower, upper, item_ns=item_ns, check=budget.check)
        return lower, upper


def _curvature_terms(curvatures: list[float]) -> tuple[float, float, float, float]:
    """q, e^q − 1, a and b, rounded up. a and b come from Hölder's inequality with exponents 1 + a and `dual`."""
    total, pad = sum(curvatures), 1 + 1e-9
    if not total:
        return 0.0, 0.0, 0.0, 0.0
    dual = 0.75 / (2 * max(curvatures))
    loss = -sum(math.log1p(-2 * dual * curvature) for curvature in curvatures) / (2 * (dual - 1))
    return total * pad, math.expm1(total) * pad, pad / (dual - 1), loss * pad
