"""The backward recursion on one grid."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from abstraction.grid.cells import Cells
from abstraction.grid.lattice import Bounds, Lattice
from abstraction.grid.problem import Problem
from abstraction.grid.starts import InitialStarts, Starts
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.method import Budget

_CURVE_POINTS = 32


@dataclass(frozen=True, eq=False)
class Solution:
    lower: float
    upper: float
    start: Floats | None
    values: Bounds
    """On every cell, the outside included, at time 1."""
    curve: Floats
    """Rows of (steps left, lower, upper) for the initial set."""
    leaks: bool
    """Whether anything outside the domain was left undecided."""


def recurse(problem: Problem, cells: Cells, budget: Budget, task: str) -> Solution:
    question, steps = problem.scenario.property, problem.steps
    budget.report(task, 0.0)
    lattice = Lattice(problem.plan(cells.counts, problem.means), cells.edges, problem.tail)
    starts = InitialStarts(problem, cells, budget)
    is_outside = np.ones(cells.shape, bool)
    is_outside[cells.inner] = False

    values = np.empty(cells.shape), np.empty(cells.shape)
    field = fates = places = None
    curve, leaks = [], False
    for time in range(steps, 0, -1):
        if (steps - time) % math.ceil(steps / _CURVE_POINTS) == 0:
            curve.append((steps - time, *starts.worst(time, lattice, field)[:2]))
        if field is None:
            inner: Bounds = np.array(question.final_risk), np.array(question.final_risk)
        else:
            if places is None or problem.scenario.loop.uses_time:
                images = problem.images(Boxes.grid(cells.edges), (time, time), budget)
                places = lattice.locate(images, math.prod(cells.counts))
            lower, upper = lattice.extremes(field, places, budget)
            inner = lower.reshape(cells.counts), upper.reshape(cells.counts)
        if fates is None or question.uses_time:
            fates = cells.fates(question, Fraction(time), budget)
            undecided = is_outside & ~fates.is_decided
            leaks |= bool(undecided.any())
        values[0][cells.inner], values[1][cells.inner] = inner
        fates.settle(*values)
        values[0][undecided], values[1][undecided] = problem.outside
        field = lattice.expect(values, budget) if time > 1 else None
        budget.report(task, (steps - time + 1) / steps)

    # The starts' means lie close together, so a lattice of their own can be much finer.
    lattice = Lattice(problem.plan(cells.counts, starts.means()), cells.edges, problem.tail)
    least, most, start = starts.worst(0, lattice, lattice.expect(values, budget) if steps else None)
    curve.append((steps, least, most))
    return Solution(least, most, start, values, np.array(curve, dtype=float), leaks)


def risk_from(problem: Problem, cells: Cells, values: Bounds, boxes: Boxes) -> Bounds:
    """Bounds on the risk from each of a list of boxes, given the cells' bounds at time 1."""
    budget = Budget()
    lattice = Lattice(problem.plan(cells.counts, problem.means), cells.edges, problem.tail)
    return Starts(problem, boxes, budget).risk(0, lattice, lattice.expect(values, budget) if problem.steps else None)
