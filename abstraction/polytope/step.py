"""One step of the abstraction, from any sources into the cells of one partition."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abstraction.polytope.bellman import NO_MERGING, most_expected
from abstraction.polytope.masses import GAUSSIAN
from abstraction.polytope.noise import Cases, average, unclaimed
from abstraction.polytope.problem import Problem
from abstraction.polytope.rows import RowBuilder, Rows
from abstraction.polytope.targets import Targets
from closedloop.arrays import Floats, Ints
from closedloop.decisions import Decisions
from closedloop.method import Budget
from closedloop.rounding import EPS

type Bounds = tuple[Floats, Floats]


class Rules(NamedTuple):
    faces_only: bool
    normalize: bool
    merge: bool
    apart: bool
    """Whether each way in which the loop's decisions can go from a source gets a row of its own."""


@dataclass(frozen=True, eq=False)
class Step:
    problem: Problem
    targets: Targets
    cases: Cases
    rules: Rules

    @cached_property
    def builder(self) -> RowBuilder:
        return RowBuilder(self.problem, self.targets, self.rules.faces_only)

    @property
    def shape(self) -> tuple[int, int]:
        """A source has an image for each choice and outcome."""
        return len(self.cases.low), len(self.cases.weights)

    @cached_property
    def parts(self) -> int:
        """The most boxes in an image. The partition settles the switches, so they need none."""
        decisions = len(Decisions.of(self.problem.graph).nodes) - len(self.problem.switches)
        return 2 ** min(max(decisions, 0), 2) if self.rules.apart else 1

    @cached_property
    def undecided(self) -> float:
        """The probability that belongs to no outcome."""
        return unclaimed(self.cases.weights)

    def back(self, rows: Rows, values: Bounds, budget: Budget) -> tuple[Floats, Floats, Ints]:
        """Bounds on each source's expected value under the worst disturbance, and the choice that gives the upper."""
        if len(rows.first) == 1:
            return np.empty(0), np.empty(0), np.empty(0, np.int64)
        lower, upper = (
            sign * np.maximum.reduceat(self._most(rows, sign * side, budget), rows.first[:-1])
            for sign, side in zip((-1, 1), values, strict=True)
        )
        lower, upper = (side.clip(0, 1).reshape(-1, *self.shape) for side in (lower, upper))
        lower, upper = average(lower, upper, self.cases.weights, self.problem.noise.has_tails)
        if not self.problem.noise.is_random:  # the risk is 0 or 1
            lower, upper = np.ceil(lower), np.floor(upper)
        return lower.max(axis=1), upper.max(axis=1), upper.argmax(axis=1)

    def _most(self, rows: Rows, values: Floats, budget: Budget) -> Floats:
        return most_expected(rows, values, self.rules.normalize, self._whitened, budget)

    @cached_property
    def _whitened(self) -> Floats:
        """Boxes for merging. Correlation stretches no distance by more than the root of the number of axes."""
        kind, ends, coupling = self.problem.noise.density
        axes = kind == GAUSSIAN
        axes[list(self.problem.scenario.loop.periodic)] = False  # two cells may be near by way of the seam
        if not self.rules.merge or not axes.any():
            return NO_MERGING
        corners = np.stack([self.targets.low, self.targets.high], axis=1)[..., axes]
        corners = corners / (ends[axes, 1] * (np.sqrt(axes.sum()) if coupling.size else 1))
        return np.ascontiguousarray(corners + 4 * EPS * np.abs(corners) * [[-1], [1]])
