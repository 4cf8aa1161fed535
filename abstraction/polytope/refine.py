"""Which cells to cut. Any cut is sound, so nothing here needs to be exact.

Under one distribution between the caps, the gap between the bounds at the start is a sum over cells and times: the
chance of being in the cell then, times the gap that the cell's own step adds. The largest terms are cut.
"""

from typing import NamedTuple

import numpy as np

from abstraction.polytope.bellman import flow
from abstraction.polytope.partition import Partition
from abstraction.polytope.recursion import Solution
from abstraction.polytope.rows import LOST, Rows
from abstraction.polytope.starts import first_rows, scattered, settle
from abstraction.polytope.step import Bounds, Step
from abstraction.polytope.transitions import Transitions, sources_of
from closedloop.arrays import Floats, Ints
from closedloop.method import Budget

_SHARE = 0.3
"""The most cells to cut in one round, and below, the share of the gap that is worth a round."""
_COVERED = 0.9


class Shares(NamedTuple):
    """Of the gap between the bounds."""

    cells: Floats
    """For each node."""
    outside: float
    """From runs that are undecided beyond the domain."""
    lost: float
    """From pruned moves, and steps that may be undefined."""


def shares_of_gap(
    partition: Partition, transitions: Transitions, solution: Solution, everywhere: bool, budget: Budget
) -> Shares:
    """The gap is that of the worst starts or, if `everywhere`, the mean over the domain."""
    step, sources, steps = transitions.step, transitions.cells, partition.problem.steps
    shares, blame, mass = np.zeros((3, len(partition.children)))
    if everywhere:
        mass[sources] = partition.volumes(sources) / max(partition.volumes(sources).sum(), 1e-300)
    elif steps:
        mass = _first_step(step, solution, blame, budget)
    for time in range(0 if everywhere else 1, steps + 1):
        lower, upper = solution.values[time]
        added = upper - lower
        if time < steps:
            weights = np.where(added > 0, mass, 0.0)[sources]
            rows, later = transitions.rows(time, budget), solution.values[time + 1]
            inflow, carried = _move(step, rows, weights, solution.choices[time], later, blame)
            if partition.problem.noise.is_random:
                added[sources] = np.maximum(added[sources] - carried, 0)
            else:  # any undecided cell that a run can get to may be the one that keeps the gap open
                inflow = np.sign(inflow)
        shares += mass * added * (upper > lower)
        mass = inflow if time < steps else mass
        budget.check()
    if not partition.problem.noise.is_random:
        cells = partition.cells
        low, high = partition.states(cells)
        shares[cells] = np.sign(shares[cells]) * ((high - low) / partition.problem.scale).max(axis=1) ** 2
        shares[partition.outer] = blame[:] = 0.0
    # A box's mass is exact, unless the noise is correlated. Other targets are worth cutting for their own caps.
    blame[partition.outer] = blame[LOST] = 0.0
    shares += blame * (0.25 if partition.problem.noise.density.coupling.size else 0.15 * (step.targets.shape > 0))
    outside, lost = float(shares[partition.outer].sum()), float(shares[LOST])
    shares[partition.outer] = shares[LOST] = 0.0
    return Shares(shares, outside, lost)


def _first_step(step: Step, solution: Solution, blame: Floats, budget: Budget) -> Floats:
    """From the pieces that hold the upper bound up, and the start that gives the lower one."""
    worst, limit = solution.worst, step.problem.scenario.property.max_risk
    bar = worst.lower + 0.7 * (worst.upper - worst.lower)
    top = np.argsort(-worst.uppers)[:256]
    _, low, high = worst.pieces.take(top[worst.uppers[top] >= min(bar, max(limit or bar, worst.lower), worst.upper)])
    weights = np.full(len(low), 1 / len(low))
    if worst.start is not None:
        low, high, weights = np.vstack([low, worst.start]), np.vstack([high, worst.start]), np.r_[weights, 1] / 2
    if step.problem.scenario.initial.noise:
        kept = np.unique([0, len(low) - 1])
        low, high, chances = scattered(step, low[kept], high[kept])
        risks = np.full((2, len(low)), 0.5)
        settle(step, low, high, (risks[0], risks[1]))
        weights = np.tile(chances, len(kept)) / len(kept) * (risks[0] < 1) * (risks[1] > 0)
    rows, owner = first_rows(step, low, high, budget)
    choices = step.back(rows, solution.values[1], budget)[2]
    return _move(step, rows, (weights / np.bincount(owner))[owner], choices, solution.values[1], blame)[0]


def _move(step: Step, rows: Rows, mass: Floats, choices: Ints, values: Bounds, blame: Floats) -> tuple[Floats, Floats]:
    """Where the sources' mass goes, and the gap that each can expect there."""
    chances = np.zeros((len(mass), *step.shape))
    chances[np.arange(len(mass)), choices] = step.cases.weights
    parts = np.diff(rows.first)
    chance, source = (chances.ravel() / parts).repeat(parts), np.indices(chances.shape)[0].ravel().repeat(parts)
    gaps, inflow = np.zeros(len(chance)), np.zeros(len(blame))
    flow(rows, chance * mass[source], *values, gaps, inflow, blame)
    return inflow, np.bincount(source, chance * gaps, len(mass)).astype(float)


def cut_worst(partition: Partition, step: Step, shares: Floats, budget: Budget) -> int:
    """Cut the worst cells, each across the axis that blurs it and its image most. Returns how many were cut."""
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    count = np.searchsorted(shares[order].cumsum(), _COVERED * shares.sum()) + 1
    cells = order[: min(count, partition.room, max(int(_SHARE * len(partition.cells)), 1))]
    problem = partition.problem
    low, high = partition.states(cells)
    blur = (high - low) / problem.scale
    middle = step.cases.middle()
    for start in range(0, len(cells), 4096):
        part = slice(start, start + 4096)
        sources = sources_of(partition, Step(problem, step.targets, middle, step.rules), cells[part], 0)
        forms, varying = sources.forms(sources.whole(), budget)
        axes = varying[varying < problem.size]
        slopes = np.abs(forms.slopes[..., : len(axes)]) / problem.scale[:, None]
        blur[part, axes] += 2 * np.nan_to_num(slopes.sum(axis=1), posinf=0.0)
    return partition.bisect(cells, blur.argmax(axis=1))
