"""The `Invariant` method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from abstraction.invariant.cells import Cells, Moves, batches
from abstraction.invariant.images import images
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.initial import START
from closedloop.memory import available_memory, gigabytes
from closedloop.method import Budget, Claim, Finding, Method, cells_setting
from closedloop.scenario import Scenario
from closedloop.sets import Box

_FIRST_CELLS, _MOST_CELLS, _MOST_STATES = 1 << 14, 1 << 23, 8
_CONTINUOUS_STEP = Fraction(1, 10)


@dataclass(frozen=True, kw_only=True)
class Invariant(Method):
    """The largest set of cells that the loop provably never leaves, and in which it never fails.

    With `reach`, the cells from which every run provably arrives without failing.
    """

    name: ClassVar[str] = "invariant"
    claim: ClassVar[Claim] = Claim.PROVED
    takes_unbounded: ClassVar[bool] = True

    cells: int | Sequence[int] | None = None
    """On each axis: one number, or one for each state. By default they double until the initial set is held."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cells", cells_setting(self.cells))

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        domain, size = bounded_domain(scenario, "the invariant method"), len(scenario.loop.states)
        if scenario.loop.uses_time or scenario.property.uses_time:
            raise UnsupportedError("an invariant set needs a loop and sets that do not change with time. Use flowpipe.")
        if size > _MOST_STATES:
            raise UnsupportedError(f"the invariant method takes up to {_MOST_STATES} states. Use flowpipe.")
        images(scenario, np.empty((0, size)), np.empty((0, size)), Fraction(1), budget)  # refuses unbounded noise
        for shape in self._shapes(size):
            cells = Cells([np.linspace(*axis) for axis in zip(domain.low, domain.high, np.add(shape, 1), strict=True)])
            if not all(np.all(np.diff(edges) > 0) for edges in cells.edges):
                raise UnsupportedError("`domain` is too narrow for floats to tell its cells apart. Shift the states.")
            finding = _examine(scenario, cells, budget)
            yield finding
            if finding.upper == 0 or not finding.details["initial_is_free"]:
                return

    def _shapes(self, size: int) -> Iterator[tuple[int, ...]]:
        counts = self.cells or 2 ** round(math.log2(_FIRST_CELLS) / size)
        shape = (counts,) * size if isinstance(counts, int) else tuple(counts)
        if len(shape) != size:
            raise ScenarioError(f"`cells` has {len(shape)} numbers for {size} states. Give one, or one for each.")
        if (needed := _bytes(shape)) > available_memory() or math.prod(count + 1 for count in shape) >= 1 << 31:
            raise UnsupportedError(f"{math.prod(shape):,} cells would take {gigabytes(needed)}. Lower `cells`.")
        yield shape
        while not self.cells:
            shape = tuple(2 * count for count in shape)
            if math.prod(shape) > _MOST_CELLS or _bytes(shape) > available_memory() / 2:
                return
            yield shape

    def risk_at(self, scenario: Scenario, finding: Finding, points: Floats) -> tuple[Floats, Floats]:
        fails = scenario.property.fates(Boxes.between(points, points), START).must_fail
        lower = np.broadcast_to(fails, len(points)).astype(float)
        return lower, (~holds(finding, points)).astype(float)


def bounded_domain(scenario: Scenario, user: str) -> Box:
    if not scenario.domain or not scenario.domain.is_bounded:
        raise UnsupportedError(f"{user} needs a `domain` that bounds every state. Add one.")
    return scenario.domain


def cells_of(finding: Finding) -> tuple[Cells, Bools]:
    members = finding.arrays["members"]
    return Cells([finding.arrays[f"edges_{axis}"] for axis in range(members.ndim)]), members


def holds(finding: Finding, points: Floats) -> Bools:
    """Which of the (n, states) points lie in the finding's set."""
    if "members" not in finding.arrays:
        return np.zeros(len(points), bool)
    cells, members = cells_of(finding)
    return cells.contains(members, points)


def _bytes(shape: tuple[int, ...]) -> float:
    return math.prod(count + 1 for count in shape) * (16.0 * len(shape) + 60)


def _examine(scenario: Scenario, cells: Cells, budget: Budget) -> Finding:
    question, period = scenario.property, scenario.loop.period or _CONTINUOUS_STEP
    task = f"invariant set, {' x '.join(map(str, cells.shape))} cells"
    budget.report(task, 0)
    fates = cells.fates(question, budget)
    moves = _moves(scenario, cells, ~fates.may_fail & ~fates.must_arrive, period, task, budget)
    if question.reach:
        most_steps = math.inf if question.unbounded else question.horizon // period
        members = moves.attracted(fates.must_arrive & ~fates.may_fail, most_steps, budget)
    else:
        members = moves.largest_invariant(cells.shape, budget)

    under, on_grid = cells.under(scenario.initial, budget)
    missing, possible = under[~members.flat[under]], max(int((~fates.must_fail).sum()), 1)
    starts = scenario.initial.sample(1024, np.random.default_rng(0))
    is_free = on_grid and not question.fates(Boxes.between(starts, starts), START).must_fail.any()
    details = {
        "cells": list(cells.shape),
        "share": math.floor(1e4 * int(members.sum()) / possible) / 1e4,
        "initial_is_free": is_free,
    }
    arrays = {"members": members, "free": ~fates.may_fail, **{f"edges_{i}": axis for i, axis in enumerate(cells.edges)}}
    if on_grid and not len(missing):
        return Finding(0.0, 0.0, Claim.PROVED, details=details, arrays=arrays)
    limit = f"The proved set misses {len(missing):,} of the {len(under):,} cells of the initial set. Try more `cells`."
    if not on_grid:
        limit = "The initial set is not within `domain`. Widen the domain."
    # A run that has not arrived by the end of a search may still do so.
    suspects = None if question.reach and question.unbounded else starts[~cells.contains(members, starts)]
    return Finding(0.0, 1.0, Claim.PROVED, limit, suspects=suspects, details=details, arrays=arrays)


def _moves(scenario: Scenario, cells: Cells, chosen: Bools, period: Fraction, task: str, budget: Budget) -> Moves:
    """Of the chosen cells whose runs stay on the grid and do not fail on the way."""
    sources = np.flatnonzero(chosen)
    first, stop = np.empty((2, len(sources), chosen.ndim), np.int32)
    kept = np.empty(len(sources), bool)
    for rows in batches(len(sources)):
        budget.report(task, rows.start / len(sources))
        lower, upper, may_fail = images(scenario, *cells.corners(sources[rows]), period, budget)
        first[rows], stop[rows], held = cells.covering(lower, upper)
        kept[rows] = held & ~may_fail
    return Moves(sources[kept], first[kept], stop[kept])
