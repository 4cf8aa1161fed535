"""The backward recursion on one grid, over a finite horizon or for all time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from abstraction.grid.image import Bounds
from abstraction.grid.kernels import GOES_ON
from abstraction.grid.motion import all_means, hull
from abstraction.grid.scheme import Scheme
from abstraction.grid.starts import Starts, Valuation, Worst
from abstraction.grid.step import Field, Stepper
from abstraction.grid.values import Payoff, Values
from closedloop.arrays import Floats, Ints
from closedloop.boxes import Boxes
from closedloop.method import Budget

_CURVE_POINTS = 32
_MOST_SWEEPS = 100_000

type Watcher = Callable[[int | None, Values, np.ndarray], None]
"""Shown the cells' bounds and endings at each step, or once, with no step, if they hold for all."""


@dataclass(frozen=True, eq=False)
class Solution:
    worst: Worst
    least: float
    """For a reward, a lower bound that holds for every start."""
    values: Values
    """On every cell, the outside included, after the first step."""
    curve: Floats
    """Rows of (time left, lower, upper) for the initial set. For all time, the sweeps made take the first place."""


class Recursion:
    def __init__(self, scheme: Scheme, payoff: Payoff, budget: Budget, task: str) -> None:
        budget.report(task, 0.0)
        self._scheme, self._problem, self._budget, self._task = scheme, scheme.problem, budget, task
        self._stepper = Stepper(scheme, payoff, all_means(scheme.problem), budget)
        self._starts = Starts(scheme)
        self._live: tuple[tuple[Ints, ...], Boxes] | None = None
        self._curve: list[tuple[float, float, float]] = []

    def solve(self, watch: Watcher | None = None) -> Solution:
        scheme, payoff, problem = self._scheme, self._stepper.payoff, self._problem
        values = (self._converge if problem.scenario.property.unbounded else self._count_down)(watch)
        del self._stepper  # and the images that it keeps
        # The starts' means lie close together, so a lattice of their own can be much finer.
        (low, high), (least, most) = hull(problem, self._starts.reach(), (0, 0), self._budget), all_means(problem)
        value = valuation(scheme, payoff, values, (np.clip(low, least, most), np.clip(high, least, most)), self._budget)
        worst = self._starts.worst(value)
        lowest = 0.0
        if payoff.gain:
            lowest = 1 - self._starts.worst(value, mirrored=True).upper
        end = self._curve.pop()[0] if problem.scenario.property.unbounded else float(problem.instant(problem.steps))
        return Solution(worst, lowest, values, np.array([*self._curve, (end, worst.lower, worst.upper)]))

    def _filled(self, lower: float, upper: float) -> Values:
        return Values.filled(self._scheme.cells.shape, lower, upper, self._scheme.slopes)

    def _endings(self, step: int) -> np.ndarray:
        """Also notes the cells in which runs go on, if it pays to step from those alone."""
        problem, cells = self._problem, self._scheme.cells
        endings = cells.endings(problem.instant(step), self._budget)
        going, self._live = endings[cells.inner] & GOES_ON > 0, None
        if going.mean() < 0.75 and (problem.steps_differ or not problem.scenario.property.uses_time):
            indices = np.nonzero(going)
            self._live = tuple(index + 1 for index in indices), Boxes.between(*cells.corners(indices))
        return endings

    def _go_on(self, values: Values, field: Field, step: int) -> None:
        """Overwrite the cells in which runs go on, and perhaps others, with the value of taking one more step."""
        cells = self._scheme.cells
        indices, boxes = self._live or ((), cells.boxes)
        for rows, part in self._stepper.bound(field, boxes, step, keep=True):
            slab = slice(rows.start + 1, rows.stop + 1), *cells.inner[1:]
            values.write(tuple(index[rows] for index in indices) or slab, part)

    def _plot(self, place: float, field: Field | None, step: int) -> None:
        bounds = self._starts.glance(lambda launch: launch.values(self._stepper, field, step, keep=True))
        self._curve.append((place, *bounds))

    def _count_down(self, watch: Watcher | None) -> Values:
        problem, payoff, steps = self._problem, self._stepper.payoff, self._problem.steps
        values = self._filled(payoff.final, payoff.final)
        field = endings = None
        for step in range(steps, 0, -1):
            if (steps - step) % math.ceil(steps / _CURVE_POINTS) == 0:
                self._plot(float(problem.instant(steps) - problem.instant(step)), field, step)
            if endings is None or problem.scenario.property.uses_time:
                endings = self._endings(step)
            if field:
                self._go_on(values, field, step)
            payoff.settle(values, endings)
            if watch:
                watch(step, values, endings)
            field = None  # frees it before the next is made
            field = self._stepper.expect(values) if step > 1 else None
            self._budget.report(self._task, (steps - step + 1) / steps)
        return values

    def _converge(self, watch: Watcher | None) -> Values:
        """Sweep from 0 and from 1. The risk is a fixed point, so each sweep's bounds hold, wherever we stop."""
        payoff, endings = self._stepper.payoff, self._endings(0)
        values = self._filled(0.0, 1.0)
        if not self._problem.dropped:
            if self._problem.scenario.property.reach:
                values.lower[self._never(replace(payoff, failed=0.0, arrived=1.0), endings)] = 1.0
            else:
                values.upper[self._never(payoff, endings)] = 0.0
        payoff.settle(values, endings)
        for sweeps in count(1):
            before = values.lower.copy(), values.upper.copy()
            field = self._stepper.expect(values)
            self._go_on(values, field, 0)
            payoff.settle(values, endings)
            np.maximum(values.lower, before[0], out=values.lower)
            np.minimum(values.upper, before[1], out=values.upper)
            change = (values.lower - before[0]) + (before[1] - values.upper)
            moving = change > 1e-4 * np.abs(values.upper - values.lower) + 1e-7 * values.upper + self._problem.dropped
            self._budget.report(self._task, 1 - float(moving.mean()))
            is_last = not moving.any() or sweeps == _MOST_SWEEPS
            if is_last or not self._curve or sweeps >= 1.25 * self._curve[-1][0]:
                self._plot(sweeps, field, 0)
            if is_last:
                break
        if watch:
            watch(None, values, endings)
        return values

    def _never(self, payoff: Payoff, endings: np.ndarray) -> np.ndarray:
        """The cells from which no run can ever get to an ending worth 1: the largest set that no step leaves."""
        payoff, kept = replace(payoff, is_whole=True), self._stepper.payoff
        self._stepper.payoff = payoff
        values = self._filled(0.0, 0.0)
        payoff.settle(values, endings)
        while True:
            before = values.upper.copy()
            self._go_on(values, self._stepper.expect(values), 0)
            payoff.settle(values, endings)
            np.maximum(values.upper, before, out=values.upper)
            self._budget.report(self._task, 0.0)
            if np.array_equal(values.upper, before):
                self._stepper.payoff = kept
                return values.upper == 0


def valuation(scheme: Scheme, payoff: Payoff, values: Values, means: Bounds, budget: Budget) -> Valuation:
    """Bounds for runs from lists of boxes at time 0, given the cells' bounds one step later."""
    stepper = Stepper(scheme, payoff, means, budget)
    field = stepper.expect(values) if scheme.problem.steps else None
    return lambda launch: launch.values(stepper, field, 0)
