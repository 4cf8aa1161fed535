"""The `Invariant` method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import numpy as np

from abstraction.invariant.cells import Cells, batches
from abstraction.invariant.images import images, supports
from abstraction.invariant.moves import Moves, explore
from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.errors import UnsupportedError, shorten
from closedloop.initial import START
from closedloop.method import (
    Budget,
    Claim,
    Finding,
    Method,
    bounded_domain,
    cells_for_total,
    cells_per_axis,
    cells_setting,
    choice_setting,
    fits_in_memory,
    require_memory,
)
from closedloop.scenario import Loop, Scenario
from closedloop.simulate import sample_starts

_FIRST_CELLS, _FEW_CELLS, _MOST_CELLS, _MOST_STATES = 1 << 14, 1 << 17, 1 << 23, 8
_CONTINUOUS_STEP = Fraction(1, 10)


@dataclass(frozen=True, kw_only=True)
class Invariant(Method):
    """The largest set of cells that the loop provably never leaves, and in which it never fails.

    With `reach`, the cells from which every run provably arrives without failing.
    """

    name: ClassVar[str] = "invariant"
    claim: ClassVar[Claim] = Claim.PROVED
    takes_unbounded: ClassVar[bool] = True
    takes_random_start: ClassVar[bool] = True

    cells: int | Sequence[int] | None = None
    """On each axis: one number, or one for each state. By default they double until the initial set is held."""
    focus: str = "initial"
    """Once they have doubled past 131,072, only cells that runs from `initial` may enter are tried, unless `domain`."""

    def __post_init__(self) -> None:
        choice_setting("focus", self.focus, ("initial", "domain"))
        object.__setattr__(self, "cells", cells_setting(self.cells))

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        bounded_domain(scenario, "the invariant method")
        if scenario.loop.uses_time or scenario.property.uses_time:
            raise UnsupportedError("an invariant set needs a loop and sets that do not change with time. Use flowpipe.")
        if len(scenario.loop.states) > _MOST_STATES:
            raise UnsupportedError(f"the invariant method takes up to {_MOST_STATES} states. Use flowpipe.")
        supports(scenario.loop.noise)
        supports(scenario.initial.noise)
        finding = None
        for shape in self._shapes(scenario.loop):
            is_focused = self.focus == "initial" and math.prod(shape) > _FEW_CELLS
            finding = _examine(scenario, Cells.of(scenario, shape), finding if is_focused else None, budget)
            yield finding
            if finding.upper == 0 or not finding.details["initial_is_free"]:
                return

    def _shapes(self, loop: Loop) -> Iterator[tuple[int, ...]]:
        count = 2 ** max(round(math.log2(cells_for_total(_FIRST_CELLS, loop))), 0)
        shape = cells_per_axis(count if self.cells is None else self.cells, loop)
        what = f"an invariant set on {' x '.join(map(shorten, shape))} cells"
        if math.prod(count + 1 for count in shape) >= 1 << 31:
            raise UnsupportedError(f"{what} is past the limit of two billion. Lower `cells`.")
        require_memory(what, _bytes(shape), "Lower `cells`.", is_asked=bool(self.cells))
        yield shape
        while not self.cells and len(loop.discrete) < len(shape):
            shape = cells_per_axis(count := 2 * count, loop)
            if math.prod(shape) > _MOST_CELLS or not fits_in_memory(1.6 * _bytes(shape)):
                return
            yield shape

    def risk_at(self, scenario: Scenario, finding: Finding, points: Floats) -> tuple[Floats, Floats]:
        fails = scenario.property.fates(Boxes.between(points, points), START).must_fail
        lower = np.broadcast_to(fails, len(points)).astype(float)
        return lower, (~holds(scenario, finding, points)).astype(float)


def holds(scenario: Scenario, finding: Finding, points: Floats) -> Bools:
    """Which of the (n, states) points lie in the finding's set."""
    if (members := finding.arrays.get("members")) is None:
        return np.zeros(len(points), bool)
    return Cells.of(scenario, members.shape).contains(members, points)


def _bytes(shape: tuple[int, ...]) -> float:
    return math.prod(count + 1 for count in shape) * (16.0 * len(shape) + 60)


def _examine(scenario: Scenario, cells: Cells, coarser: Finding | None, budget: Budget) -> Finding:
    """With the finding on `coarser` cells, its set is only extended by what the initial set needs."""
    question, period = scenario.property, scenario.loop.period or _CONTINUOUS_STEP
    task = f"invariant set, {' x '.join(map(str, cells.shape))} cells"
    budget.report(task, 0)
    fates, (under, on_grid) = cells.fates(question, budget), cells.under(scenario.initial, budget)
    going, goal = ~fates.may_fail & ~fates.must_arrive, fates.must_arrive & ~fates.may_fail

    def moves_from(sources: Ints) -> Moves:
        return _moves(scenario, cells, sources[going.flat[sources]], period, task, budget)

    moves = explore(under, goal, moves_from, going) if coarser else moves_from(np.flatnonzero(going))
    if not moves:
        assert coarser
        limit = f"Runs from the initial set may fail for all that {' x '.join(map(str, cells.shape))} cells show."
        return replace(coarser, limit=limit, suspects=None)
    if question.reach:
        members = moves.attracted(goal, math.inf if question.unbounded else question.horizon // period, budget)
    else:
        members = moves.largest_invariant(cells.shape, budget)
    if coarser:
        members |= _finer(coarser.arrays["members"], cells.shape)

    missing, possible = under[~members.flat[under]], max(int((~fates.must_fail).sum()), 1)
    starts = sample_starts(scenario, 1024, np.random.default_rng(0))
    is_free = on_grid and not question.fates(Boxes.between(starts, starts), START).must_fail.any()
    details = {
        "cells": list(cells.shape),
        "share": math.floor(1e4 * int(members.sum()) / possible) / 1e4,
        "initial_is_free": is_free,
    }
    arrays = {"members": members, "free": ~fates.may_fail}
    if on_grid and not len(missing):
        return Finding(0.0, 0.0, Claim.PROVED, details=details, arrays=arrays)
    limit = f"The proved set misses {len(missing):,} of the {len(under):,} cells of the initial set. Try more `cells`."
    if not on_grid:
        limit = "The initial set is not within `domain`. Widen the domain."
    # A run that has not arrived by the end of a search may still do so.
    suspects = None if question.reach and question.unbounded else starts[~cells.contains(members, starts)]
    return Finding(0.0, 1.0, Claim.PROVED, limit, suspects=suspects, details=details, arrays=arrays)


def _finer(members: Bools, shape: tuple[int, ...]) -> Bools:
    """The same set on cells that have been halved some times, which leaves the old edges exactly where they were."""
    for axis, count in enumerate(shape):
        members = members.repeat(count // members.shape[axis], axis)
    return members


def _moves(scenario: Scenario, cells: Cells, sources: Ints, period: Fraction, task: str, budget: Budget) -> Moves:
    """Of those of the cells whose runs stay on the grid and do not fail on the way."""
    parts = [Moves(sources[:0], *np.empty((2, 0, len(cells.shape)), np.int32))]
    for rows in batches(len(sources)):
        budget.report(task, rows.start / len(sources))
        boxes, lower, upper, may_fail = images(scenario, *cells.corners(sources[rows]), period, budget)
        pieces, first, stop, held = cells.covering(lower, upper)
        owners = boxes[pieces]
        kept = np.bincount(owners, ~held | may_fail[pieces])[owners] == 0
        parts.append(Moves(sources[rows][owners[kept]], first[kept], stop[kept]))
    return Moves.join(parts)
