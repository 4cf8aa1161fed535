"""The `Grid` method: its settings, and the queries on what it finds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from abstraction.grid.cells import Cells
from abstraction.grid.findings import risk_payoff, stored_value
from abstraction.grid.image import Bounds
from abstraction.grid.problem import Problem
from abstraction.grid.refinement import Refinement, describe_counts
from abstraction.grid.reward import as_reward, reward_payoff
from abstraction.grid.scheme import Scheme
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError
from closedloop.method import (
    Budget,
    Claim,
    Finding,
    Method,
    cells_for_total,
    cells_per_axis,
    cells_setting,
    require_memory,
    share_setting,
)
from closedloop.scenario import Scenario

_FIRST_CELLS = 4096


@dataclass(frozen=True, kw_only=True)
class Grid(Method):
    """Proved lower and upper bounds on the risk from every start in the domain, for a few states.

    `cells` is the number of cells on each axis of the domain: one number, or one for each state. A discrete state has
    one for each value, whatever is given. Without `cells`, the grid is refined where that narrows the answer, until
    the bounds settle `max_risk` or, given a `tolerance`, until lower ≥ (1 − tolerance)·upper. With neither, until they
    are within 10% or 1e-9 of each other.
    """

    name: ClassVar[str] = "grid"
    claim: ClassVar[Claim] = Claim.PROVED
    has_map: ClassVar[bool] = True
    takes_unbounded: ClassVar[bool] = True
    takes_random_start: ClassVar[bool] = True

    cells: int | tuple[int, ...] | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "cells", cells_setting(self.cells))
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", share_setting("tolerance", self.tolerance))
            if self.cells is not None:
                raise ScenarioError("`cells` fixes the grid and `tolerance` refines it. Give only one of them.")

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        scheme = self._first_scheme(Problem.of(scenario))
        yield from Refinement(scheme.problem, self.tolerance, self.cells is None, budget).run(scheme)

    def _first_scheme(self, problem: Problem) -> Scheme:
        loop = problem.scenario.loop
        first = _FIRST_CELLS // 4 if loop.continuous else _FIRST_CELLS
        counts = cells_per_axis(self.cells or min(max(round(cells_for_total(first, loop)), 4), 256), loop)
        what, advice = f"a grid of {describe_counts(counts)} cells", "Use fewer cells, or the simulate method."
        least = 40.0 * math.prod(float(min(count, 1e25)) for count in counts)
        require_memory(what, least, advice, is_asked=self.cells is not None)  # else the edges alone may not fit
        scheme = Scheme(problem, Cells.even(problem, counts))
        require_memory(what, scheme.memory, advice, is_asked=self.cells is not None)
        return scheme

    def risk_at(self, scenario: Scenario, finding: Finding, points: Floats) -> Bounds:
        return self.risk_on(scenario, finding, Boxes.between(points, points))

    def risk_on(self, scenario: Scenario, finding: Finding, boxes: Boxes) -> Bounds:
        """Bounds that hold for every start in each of a list of closed boxes."""
        if "lower" not in finding.arrays:  # stopped before the first grid was done
            return np.zeros(boxes.shape), np.ones(boxes.shape)
        problem = Problem.of(scenario)
        return stored_value(problem, finding, risk_payoff(problem), boxes)

    def reward_on(self, scenario: Scenario, finding: Finding, boxes: Boxes) -> Bounds:
        """The same for the expected sum of rewards, under every disturbance. Raises if the sum has no bound."""
        problem = Problem.of(scenario)
        payoff = reward_payoff(problem, Budget())
        if "reward_lower" not in finding.arrays:
            return as_reward(payoff, np.zeros(boxes.shape), np.ones(boxes.shape))
        return as_reward(payoff, *stored_value(problem, finding, payoff, boxes))
