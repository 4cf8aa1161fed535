"""Where the next grid should have its cells. All here is an estimate: any edges give sound bounds.

A cell's error reaches the answer in proportion to the chance of passing through it. Weighted runs from the worst
starts measure that chance, and the differences between neighbouring cells measure the error, axis by axis.
"""

import math

import numpy as np

from abstraction.grid.axes import cover
from abstraction.grid.cells import Cells, place_edges
from abstraction.grid.faces import SLIVER
from abstraction.grid.kernels import GOES_ON
from abstraction.grid.motion import all_means
from abstraction.grid.rings import wrap
from abstraction.grid.scatter import Scatter
from abstraction.grid.scheme import Scheme
from abstraction.grid.spread import Spread
from abstraction.grid.taylor import spacing
from abstraction.grid.values import Values
from abstraction.grid.visits import Images
from closedloop.arrays import Floats, Ints
from closedloop.method import Budget

_LONGEST_RUN = 200
_LEAST_KEPT = 0.5
"""No stretch keeps a smaller share of its cells: its error may be small only because they are."""
_EVEN_SHARE = 0.15
"""Of each axis's cells are spread evenly, which keeps the map useful where no run goes."""


class Focus:
    def __init__(self, scheme: Scheme, starts: Floats, budget: Budget) -> None:
        self._scheme, self._cells = scheme, scheme.cells
        self._widths = [np.pad(np.diff(axis), 1, "edge") for axis in scheme.cells.edges]
        self._errors = {axis: np.zeros(len(self._widths[axis])) for axis in scheme.problem.continuous}
        self._pending = {axis: errors.copy() for axis, errors in self._errors.items()}
        self._plans = scheme.plan(all_means(scheme.problem))
        self._clouds = self._run(starts, budget)

    def _locate(self, points: Floats) -> Ints:
        return np.array([cover(axis, place, place)[0] for axis, place in zip(self._cells.edges, points.T, strict=True)])

    def _run(self, starts: Floats, budget: Budget) -> list[tuple[Ints, Floats]]:
        """After each step, the cells of the runs and their weights. Runs in rare places are many and light."""
        problem, branches, generator = self._scheme.problem, self._scheme.branches, np.random.default_rng(0)
        most = 2048 if problem.scenario.loop.continuous else 16384
        count = min(max(math.prod(self._cells.counts) // 4, 2048), most)
        points, weights = starts[generator.integers(len(starts), size=count)], np.full(count, 1 / count)
        if problem.scenario.initial.noise:
            points, likelihoods = Scatter(self._scheme, 1 / 4).draw(points, generator)
            weights *= likelihoods
        points, stretch, clouds = wrap(problem.rings, points), 1 + 2 / max(len(problem.continuous), 2), []
        # The bounds let a run land anywhere in its cell's image, step after step, so each run leans one way.
        leaning = 0.5 + 0.5 * generator.choice([-1, 1], points.shape) * generator.random((count, 1))
        images, places = Images(self._scheme, budget), None
        for step in range(min(problem.steps, _LONGEST_RUN)):
            picks = generator.integers(branches.count, size=count)
            ends = images.of_points(points, picks) if places is None else images.of_cells(places, picks, step)
            first, last = ends.transpose(1, 2, 0, 3)
            low, high = np.where(leaning[:, :1] < 0.5, first, last)
            weights = weights * branches.masses[1, picks % branches.shape[1]] * branches.shape[1]
            with np.errstate(invalid="ignore", over="ignore"):
                points = low + leaning * (high - low)
            for axis, spread in enumerate(problem.spreads):
                noise, likelihood = spread.sample(count, generator, stretch)
                points[:, axis], weights = points[:, axis] + noise, weights * likelihood
            points = wrap(problem.rings, points)
            indices = self._locate(points)
            going = ((indices > 0).T & (self._cells.counts >= indices.T)).all(axis=1) & (weights > 0)
            clouds.append((indices[:, going], weights[going]))
            fails, _, to_goal = problem.scenario.property.judge(points, problem.instant(step + 1))
            if not (going := going & ~fails & (to_goal > 0)).any():
                break
            chosen, weights = _resample(points[going], weights[going], count, generator)
            chosen = np.flatnonzero(going)[chosen]
            places, leaning = indices[:, chosen] - 1, leaning[chosen]
        return clouds

    def watch(self, step: int | None, values: Values, endings: np.ndarray) -> None:
        """Take in the cells' bounds at a step, or at all of them."""
        clouds = self._clouds if step is None else self._clouds[step - 1 : step]
        if step and step > _LONGEST_RUN == len(self._clouds):
            clouds = self._clouds[-1:]
        for indices, weights in clouds:
            here = tuple(indices)
            weights = weights * (endings[here] & GOES_ON)
            for axis, errors in self._pending.items():
                errors += np.bincount(indices[axis], weights * self._error(values, endings, here, axis), len(errors))

    def _error(self, values: Values, endings: np.ndarray, here: tuple[Ints, ...], axis: int) -> Floats:
        """How badly each cell's bounds foretell those of its neighbours along an axis."""
        problem = self._scheme.problem
        widths, spread, planes = self._widths[axis], problem.spreads[axis], values.planes
        width = widths[here[axis]]
        gap, order = np.abs(values.upper[here] - values.lower[here]), 1 + (planes is not None)
        # What differences cannot show: bounds that are stuck at 0 and 1, and the lattice's own error.
        error = 0.5 * gap**2 * (width / widths[1:-1].sum()) ** order
        rarer = np.clip(np.minimum(values.upper[here], 1 - values.lower[here]), 1e-200, 0.1)
        if planes is not None:  # this axis's share of the remainder
            radii = [_radius(*axis) for axis in zip(self._widths, problem.spreads, here, strict=True)]
            radius = np.sqrt(sum(part**2 for part in radii))
            error += (
                np.minimum(rarer * (-1.6 * np.log(rarer)) ** 1.5 * radius**3 / 3, gap) * (radii[axis] / radius) ** 2
            )
        elif (plan := self._plans[axis]).smooth:
            error += rarer * ((plan.high - plan.low) / plan.size / spread.std) ** 2 / 2
        for offset in (-1, 1):
            there = (*here[:axis], here[axis] + offset, *here[axis + 1 :])
            counts = (endings[there] & GOES_ON) / 2
            for side, bound in enumerate((values.lower, values.upper)):
                if planes is None:
                    miss = bound[there] - bound[here]
                else:
                    slope = planes[side, 1 + problem.continuous.index(axis)][here]
                    foretold = slope * offset * (1 + widths[there[axis]] / width)
                    miss = planes[side, 0][there] - planes[side, 0][here] - foretold
                error += counts * np.abs(miss)
        return error

    def weigh(self, weight: float) -> None:
        """Count what was watched since the last call, so that its sum is `weight`."""
        total = sum(errors.sum() for errors in self._pending.values())
        for errors, pending in zip(self._errors.values(), self._pending.values(), strict=True):
            errors += pending * (weight / total) if total > 0 else 0.0
            pending[:] = 0.0

    def refined(self, growth: float, gap: float) -> Cells:
        """`growth` times the cells. Cutting a slab into k leaves 1/k^order of its error.

        While the answer's `gap` is wide, the bounds' differences say more about the grid than about the loop.
        """
        cells, problem, order = self._cells, self._scheme.problem, 1 + self._scheme.is_second_order
        if not problem.continuous:
            return cells
        needs = [_smooth(errors[1:-1]) ** (1 / (order + 1)) + 1e-100 for errors in self._errors.values()]
        # Each axis should be left with the same error.
        counts = np.array(cells.counts, dtype=float)[problem.continuous]
        factors = np.log([need.sum() for need in needs]) * (1 + 1 / order) - np.log(counts)
        even = math.log(growth) / len(counts)
        for _ in range(8):
            factors = np.clip(factors - factors.mean() + even, 0.3 * even, 2 * even)
        counts = np.maximum(np.ceil(counts * np.exp(factors - factors.mean() + even)), 4)
        # Without noise the answer is a map, and the runs say little about where its border lies.
        share = _EVEN_SHARE * (1 + (len(counts) > 2)) if problem.scenario.is_random else 0.5
        share += max(0.8 - share, 0) * gap
        edges = list(cells.edges)
        for axis, need, count in zip(problem.continuous, needs, counts, strict=True):
            knots, widths = edges[axis], np.diff(edges[axis])
            shares = (1 - share) * need / need.sum() + share * widths / widths.sum()
            is_sliver = widths < 2.1 * SLIVER * widths.sum()
            shares = np.where(is_sliver, 1e-6 / count, np.maximum(shares, _LEAST_KEPT / count))
            edges[axis] = place_edges(problem, axis, knots, shares, int(count))
        return Cells(problem, tuple(edges))


def _radius(widths: Floats, spread: Spread, indices: Ints) -> Floats:
    """About how far along an axis a cell's image reaches from its node, in units of σ."""
    sides = widths / spread.std if spread.std else 0 * widths
    return (0.5 * sides + 0.3 * spacing(sides))[indices]


def _resample(points: Floats, weights: Floats, count: int, generator: np.random.Generator) -> tuple[Ints, Floats]:
    """Choose `count` of the points, nearly as many from each occupied bin of a coarse grid, with weights to match."""
    bins = max(round((count / 16) ** (1 / points.shape[1])), 2)
    places = (points - points.min(axis=0)) / (np.ptp(points, axis=0) * (1 + 1e-9) + 1e-300)
    keys = np.ravel_multi_index(tuple((places * bins).astype(int).T), (bins,) * points.shape[1], mode="clip")
    chances = weights / np.bincount(keys, weights)[keys] ** 0.9
    reached = np.cumsum(chances)
    chosen = np.searchsorted(reached[:-1], (np.arange(count) + generator.random()) * (reached[-1] / count))
    return chosen, weights[chosen] / chances[chosen] * (reached[-1] / count)


def _smooth(errors: Floats) -> Floats:
    """The runs are too few to meet every slab."""
    radius = len(errors) // 64 + 1
    sums = np.r_[0, np.cumsum(np.pad(errors, radius, "edge"))]
    return 0.5 * errors + 0.5 * (sums[2 * radius + 1 :] - sums[: len(errors)]) / (2 * radius + 1)
