"""The `Grid` method: its settings, and the refinement from grid to grid."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from abstraction.grid.cells import Cells, place_edges
from abstraction.grid.lattice import Bounds
from abstraction.grid.problem import Problem
from abstraction.grid.recursion import Solution, recurse, risk_from
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.memory import available_memory, gigabytes
from closedloop.method import Budget, Claim, Finding, Method, share_setting, whole_setting
from closedloop.scenario import Scenario

_FIRST_CELLS = 4096
_REFINEMENT_MEMORY = 8e9
"""Refinement stops here even on a larger machine, so that a question without an answer ends."""


@dataclass(frozen=True, kw_only=True)
class Grid(Method):
    """Proved lower and upper bounds for a `next` plant with Gaussian noise on some or all states.

    `cells` is the number of cells on each axis of the domain: one number, or one for each state. Without it, the
    grid is refined until the bounds settle `max_risk` or, given a `tolerance`, until
    lower ≥ (1 − tolerance)·upper. With neither, until they are within 10% or 1e-9 of each other.
    """

    name: ClassVar[str] = "grid"
    claim: ClassVar[Claim] = Claim.PROVED

    cells: int | tuple[int, ...] | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.cells, Iterable) and not isinstance(self.cells, str):
            object.__setattr__(self, "cells", tuple(whole_setting("cells", count, 1) for count in self.cells))
        elif self.cells is not None:
            object.__setattr__(self, "cells", whole_setting("cells", self.cells, 1))
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", share_setting("tolerance", self.tolerance))
            if self.cells is not None:
                raise ScenarioError("`cells` fixes the grid and `tolerance` refines it. Give only one of them.")

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        problem = Problem.of(scenario)
        counts = self._first_counts(problem)
        lower, upper = 0.0, 1.0
        while True:
            cells = Cells(place_edges(scenario, problem.domain, counts), problem.stds)
            solution = recurse(problem, cells, budget, f"grid of {_size(counts)} cells")
            lower, upper = max(lower, solution.lower), min(upper, solution.upper)
            finding = _finding(cells, solution, lower, upper)
            yield finding
            if self._is_enough(scenario, lower, upper):
                return
            if upper <= 100 * problem.dropped:
                yield replace(finding, limit="The risk is too small to resolve. Set a `max_risk` above 0 near it.")
                return
            if solution.leaks:
                # Swapping the outside's bounds shows how close any grid on this domain could bring ours.
                best = recurse(replace(problem, outside=(1.0, 0.0)), cells, budget, "measuring what leaves the domain")
                closest = min(best.upper, upper), max(best.lower, lower)
                hopeless = closest[0] < closest[1] and not self._is_enough(scenario, *closest)
                if hopeless or best.upper - lower <= 0.5 * (upper - lower):
                    finding = replace(
                        finding,
                        limit="Runs that leave the `domain` are undecided, and they keep "
                        "the bounds apart. Enlarge the domain.",
                    )
                    yield finding
                if hopeless:
                    return
            if self.cells is not None:
                return
            counts = tuple(math.ceil(count * 4 ** (1 / len(counts))) for count in counts)
            if (needed := problem.memory(counts)) > min(_REFINEMENT_MEMORY, 0.5 * available_memory()):
                stop = f"Refinement stopped, as {_size(counts)} cells would take {gigabytes(needed)} of memory."
                yield replace(finding, limit=f"{stop} {finding.limit}")
                return

    def _first_counts(self, problem: Problem) -> tuple[int, ...]:
        size = len(problem.stds)
        cells = self.cells if self.cells is not None else min(max(round(_FIRST_CELLS ** (1 / size)), 4), 256)
        counts = cells if isinstance(cells, tuple) else (cells,) * size
        if len(counts) != size:
            raise ScenarioError(f"`cells` has {len(counts)} numbers for {size} states. Give one, or one for each.")
        needed, free = problem.memory(counts) if max(counts) < 1e15 else math.inf, available_memory()
        if needed > 0.8 * free:
            problem_type = UnsupportedError if self.cells is None else ScenarioError
            raise problem_type(
                f"a grid of {_size(counts)} cells needs about {gigabytes(needed)} of memory, and "
                f"{gigabytes(free)} is free. Use fewer cells, or the simulate method."
            )
        return counts

    def _is_enough(self, scenario: Scenario, lower: float, upper: float) -> bool:
        if self.tolerance is not None:
            return lower >= (1 - self.tolerance) * upper
        if scenario.property.max_risk is None:
            return upper - lower <= max(0.1 * upper, 1e-9)
        return scenario.property.is_settled_by(lower, upper)

    def risk_at(self, scenario: Scenario, finding: Finding, points: Floats) -> Bounds:
        return self.risk_on(scenario, finding, Boxes.between(points, points))

    def risk_on(self, scenario: Scenario, finding: Finding, boxes: Boxes) -> Bounds:
        """Bounds that hold for every start in each of a list of boxes."""
        if not finding.arrays:  # stopped before the first grid was done
            return np.zeros(boxes.shape), np.ones(boxes.shape)
        problem = Problem.of(scenario)
        cells = Cells(tuple(finding.arrays[f"edges_{axis}"] for axis in range(len(problem.stds))), problem.stds)
        return risk_from(problem, cells, (finding.arrays["lower"], finding.arrays["upper"]), boxes)


def _size(counts: tuple[int, ...]) -> str:
    return " x ".join(f"{count:,}" for count in counts)


def _finding(cells: Cells, solution: Solution, lower: float, upper: float) -> Finding:
    arrays = {f"edges_{axis}": edges for axis, edges in enumerate(cells.edges)}
    return Finding(
        lower,
        upper,
        Claim.PROVED,
        limit=f"The bounds come from {_size(cells.counts)} cells; more cells or a smaller domain narrow them.",
        start=None if solution.start is None else tuple(solution.start.tolist()),
        details={"cells": list(cells.counts)},
        arrays={**arrays, "lower": solution.values[0], "upper": solution.values[1], "curve": solution.curve},
    )
