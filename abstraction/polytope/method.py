"""The `Polytope` method: its settings, and the refinement from partition to partition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar

import numpy as np

from abstraction.polytope.masses import GAUSSIAN
from abstraction.polytope.model import Model, arrays_of
from abstraction.polytope.partition import Partition
from abstraction.polytope.problem import Problem
from abstraction.polytope.recursion import recurse
from abstraction.polytope.refine import Shares, cut_worst, shares_of_gap
from abstraction.polytope.step import Bounds, Rules
from abstraction.polytope.tighten import Tightener
from abstraction.polytope.transitions import Transitions
from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, UnsupportedError, shorten
from closedloop.memory import available_memory, gigabytes
from closedloop.method import (
    Budget,
    Claim,
    Finding,
    Method,
    cells_for_total,
    cells_per_axis,
    cells_setting,
    choice_setting,
    fits_in_memory,
    flag_setting,
    require_memory,
    share_setting,
    whole_setting,
)
from closedloop.scenario import Scenario

_FIRST_CELLS, _MORE_CELLS = 256, 200_000
_REFINEMENT_MEMORY = 3e9
"""Refinement stops here even on a larger machine, so that a question without an answer ends."""
_LEAST_EDGE_BYTES = 4
"""A fifth of an edge's, as runs end in some cells."""
_FEW_PAIRS = 20_000
"""Searching each pair pays on a small graph, whose cells are large, unless they are about to be cut."""


@dataclass(frozen=True, kw_only=True)
class Polytope(Method):
    """Proved lower and upper bounds for a `next` plant, from a transition graph on convex cells."""

    name: ClassVar[str] = "polytope"
    claim: ClassVar[Claim] = Claim.PROVED
    takes_random_start: ClassVar[bool] = True
    has_map: ClassVar[bool] = True

    cells: int | tuple[int, ...] | None = None
    """On each axis of the domain, before the cuts along the sets: one number, or one for each state."""
    caps: str = "masses"
    """`faces` keeps to the slides' chance-constrained caps."""
    solver: str | None = None
    """`smt` or `milp`, for the caps that enclosures leave more than `precision` above the chance-constrained one."""
    precision: float = 1e-3
    solver_seconds: float = 30.0
    """For all of the solver's calls together."""
    normalize: bool = True
    merge: bool = False
    refine: bool | None = None
    """By default, unless `cells` is given."""
    focus: str = "initial"
    """Refine until the bounds on the risk answer the question or, with `domain`, until those of the map do."""
    tolerance: float | None = None
    """Refine until lower ≥ (1 − tolerance)·upper."""
    max_cells: int | None = None
    """No cut goes past this, along sets and jumps or to refine. By default 200,000 beyond `cells`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cells", cells_setting(self.cells))
        if self.max_cells is not None:
            object.__setattr__(self, "max_cells", whole_setting("max_cells", self.max_cells, 1))
        object.__setattr__(self, "precision", share_setting("precision", self.precision))
        choice_setting("caps", self.caps, ("masses", "faces"))
        choice_setting("focus", self.focus, ("initial", "domain"))
        if self.solver is not None:
            choice_setting("solver", self.solver, ("smt", "milp"))
        for name in ("normalize", "merge") if self.refine is None else ("normalize", "merge", "refine"):
            object.__setattr__(self, name, flag_setting(name, getattr(self, name)))
        if not isinstance(self.solver_seconds, Real) or not 0 <= self.solver_seconds < math.inf:
            raise ScenarioError(f"`solver_seconds` must be 0 or more, but is `{shorten(self.solver_seconds)}`.")
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", share_setting("tolerance", self.tolerance))
            if not self._refines:
                raise ScenarioError("`tolerance` needs refinement. Remove `cells`, or set `refine` to true.")

    @property
    def _refines(self) -> bool:
        return self.cells is None if self.refine is None else self.refine

    @property
    def rules(self) -> Rules:
        return Rules(self.caps == "faces", self.normalize, self.merge, apart=not self._searches)

    @property
    def _searches(self) -> bool:
        """Whether the user asks for each pair's own cap."""
        return bool(self.solver) or self.caps == "faces"

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        problem = Problem(scenario)
        if self.caps == "faces" and not (problem.noise.density.kind == GAUSSIAN).all():
            raise UnsupportedError("`caps: faces` needs Gaussian noise added to every state. Use `masses`.")
        if self.solver and scenario.loop.periodic:
            raise UnsupportedError("a `solver` cannot follow moves that wrap round a `periodic` state. Remove it.")
        partition, is_asked = self._first_partition(problem, budget), self._searches
        tightener = Tightener(self.solver, self.precision, self.solver_seconds, math.inf if is_asked else _FEW_PAIRS)
        transitions, lower, upper, start = None, 0.0, 1.0, None
        finding: Finding | None = None
        while True:
            count = len(partition.cells)
            budget.report(task := f"{count:,} cells", 0.0)
            transitions = Transitions.of(partition, self.rules, transitions, budget)
            needed = transitions.memory(self._refines, budget)
            if finding and not fits_in_memory(needed):
                yield replace(finding, limit=_out_of_memory(needed))
                return
            self._require_memory(count, needed)
            if is_asked or not self._refines:
                tightener.tighten(partition, transitions, budget)
            solution = recurse(partition, transitions, self._refines, budget, task)
            if solution.worst.lower >= lower and solution.worst.start is not None:
                lower, start = solution.worst.lower, solution.worst.start
            upper = min(upper, solution.worst.upper)
            advice = "more cells or a smaller domain" if partition.room else "a larger `max_cells` would"
            finding = Finding(
                lower,
                upper,
                Claim.PROVED,
                limit=f"The bounds come from {count:,} cells; {advice} narrow them.",
                start=None if start is None else tuple(start.tolist()),
                suspects=start[None] if start is not None and lower and not scenario.is_random else None,
                details={"cells": count, "edges": transitions.edges, **tightener.counts},
                arrays=arrays_of(partition, transitions, solution),
            )
            yield finding

            gap = (lower, upper) if self.focus == "initial" else Model.of(scenario, self.rules, finding).mean_risk()
            if not self._refines or self._is_enough(scenario, *gap):
                return
            shares = shares_of_gap(partition, transitions, solution, self.focus == "domain", budget)
            stop = _beyond_refinement(shares, problem, gap[1])
            if not partition.room:
                stop = f"Refinement stopped at `max_cells`, with {count:,} cells."
            elif 2 * needed > min(_REFINEMENT_MEMORY, 0.5 * available_memory()):
                stop = _out_of_memory(2 * needed)
            elif not stop and not cut_worst(partition, transitions.step, shares.cells, budget):
                stop = "No cut narrows the bounds. The loop may be undefined, or `initial` may touch a set."
            if stop:
                yield replace(finding, limit=stop)
                return

    def _first_partition(self, problem: Problem, budget: Budget) -> Partition:
        loop, first = problem.scenario.loop, min(_FIRST_CELLS, (self.max_cells or _MORE_CELLS) / 2)
        each = min(max(int(cells_for_total(first, loop) + 1e-9), 1), 64)
        counts = cells_per_axis(each if self.cells is None else self.cells, loop)
        if not problem.walled and math.prod(counts) == 1:  # the tree's root cannot be a cell
            counts = (2, *counts[1:])
        cells = min(math.prod(counts), 10**30)
        if self.max_cells and cells > self.max_cells:
            raise ScenarioError(f"the first grid has {cells:,} cells, which is more than `max_cells`. Change one.")
        images = problem.layers * math.prod(problem.cases(cells).low.shape[:2])
        self._require_memory(cells, needed := cells * (400.0 + (200 + 32 * images) * problem.size))
        # Cutting millions of cells takes long, so a graph that plainly has too many edges is refused first.
        reached = np.clip(4 * problem.noise.spread / problem.widths * counts, 1, counts).prod()
        self._require_memory(cells, needed + _LEAST_EDGE_BYTES * cells * reached)
        return Partition(problem, counts, self.max_cells or _MORE_CELLS + cells * bool(self.cells), budget)

    def _require_memory(self, count: int, needed: float) -> None:
        advice = "Use fewer cells, or the grid method, which stores no moves."
        require_memory(f"a graph on {count:,} cells", needed, advice, is_asked=self.cells is not None)

    def _is_enough(self, scenario: Scenario, lower: float, upper: float) -> bool:
        if self.tolerance is not None:
            return lower >= (1 - self.tolerance) * upper
        if scenario.property.max_risk is None or self.focus == "domain":
            return upper - lower <= max(0.5 * upper, 1e-6)
        return scenario.property.is_settled_by(lower, upper)

    def risk_at(self, scenario: Scenario, finding: Finding, points: Floats) -> Bounds:
        if not finding.arrays:  # stopped before the first partition was done
            return np.zeros(len(points)), np.ones(len(points))
        return Model.of(scenario, self.rules, finding).risk_at(points)


def _out_of_memory(needed: float) -> str:
    return f"Refinement stopped, as more cells would take {gigabytes(needed)} of memory. Try the grid method."


def _beyond_refinement(shares: Shares, problem: Problem, upper: float) -> str:
    """Why more cells would not help, if they would not."""
    reducible = shares.cells.sum()
    if shares.outside > 2 * reducible + shares.lost:
        return "Runs that leave the `domain` are undecided, and they keep the bounds apart. Enlarge the domain."
    pruned = problem.prune * problem.steps
    if upper < pruned or 20 * reducible < shares.lost < 1e4 * pruned:
        return "The risk is too small to resolve. Set a `max_risk` above 0 near it, or use the grid method."
    return ""
