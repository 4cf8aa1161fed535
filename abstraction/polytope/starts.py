"""The first step, which is taken from the starts themselves: closed boxes that belong to no one cell."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from abstraction.polytope.images import Pieces, Sources
from abstraction.polytope.noise import MAX_OUTCOMES, average, has_tails, start_outcomes
from abstraction.polytope.rows import Rows
from abstraction.polytope.step import Bounds, Step
from closedloop.arrays import Floats, Ints
from closedloop.boxes import Boxes
from closedloop.initial import START
from closedloop.method import Budget
from closedloop.zonotope import outward

_OPEN_SWITCHES = 4
"""A box astride this many jumps or fewer is taken once for each way that they can go."""
_EDGES = 1 << 24
_ROUNDS = 12


def first_rows(step: Step, low: Floats, high: Floats, budget: Budget) -> tuple[Rows, Ints]:
    """The moves from the boxes, and the box that each source stands for."""
    problem = step.problem
    switches = problem.switches.on_boxes(low, high)
    unknown = np.count_nonzero(switches == 0, axis=1)
    copies = np.where(unknown <= _OPEN_SWITCHES, 2 ** np.minimum(unknown, _OPEN_SWITCHES), 1)
    owner, first = np.arange(len(low)).repeat(copies), copies.cumsum() - copies
    settled = switches[owner]
    for box in np.flatnonzero(copies > 1):
        settled[first[box] : first[box] + copies[box], switches[box] == 0] = list(product((-1, 1), repeat=unknown[box]))
    faces = np.empty((len(owner), 0, problem.size + 1))
    sources = Sources.of(problem, step.cases, 0, (low[owner], high[owner]), settled, faces)
    return step.builder.build(sources.images(0, step.parts, budget), budget), owner


def settle(step: Step, low: Floats, high: Floats, bounds: Bounds) -> None:
    """Turn bounds on the risk of going on from the boxes into bounds on their risk, in place."""
    boxes = Boxes.between(low, high)
    problem, (least, most) = step.problem, step.problem.states_in(low, high)
    beyond = ((low < problem.domain.low) | (high > problem.domain.high))[:, problem.walled].any(axis=1)
    beyond |= (least > most).any(axis=1)
    bounds[0][beyond], bounds[1][beyond] = 0.0, 1.0
    problem.scenario.property.fates(boxes, START).settle(*bounds)


def risk_from(step: Step, values: Bounds, low: Floats, high: Floats, budget: Budget) -> Bounds:
    """Bounds for every start in each box, given the cells' bounds at time 1."""
    lower, upper = np.full((2, len(low)), step.problem.scenario.property.final_risk)
    chunk = max(_EDGES // (len(values[0]) * step.shape[0] * step.shape[1]), 16)
    for start in range(0, len(low) if step.problem.steps else 0, chunk):
        part = slice(start, start + chunk)
        rows, owner = first_rows(step, low[part], high[part], budget)
        least, most, _ = step.back(rows, values, budget)
        first = np.flatnonzero(np.diff(owner, prepend=-1))
        lower[part], upper[part] = np.minimum.reduceat(least, first), np.maximum.reduceat(most, first)
    settle(step, low, high, (lower, upper))
    return lower, upper


def scattered(step: Step, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """The boxes of starts that a random start makes of each box in turn, and the probability of each outcome."""
    problem = step.problem
    count = np.clip(len(step.targets.children) / 4, 256, MAX_OUTCOMES)
    least, most, weights = start_outcomes(problem.scenario, count, problem.prune)
    lower, upper = outward(low[:, None] + least, high[:, None] + most)
    lower = np.where((low[:, None] == 0) | (least == 0), low[:, None] + least, lower)  # sums with 0 are exact
    upper = np.where((high[:, None] == 0) | (most == 0), high[:, None] + most, upper)
    return lower.reshape(-1, problem.size), upper.reshape(-1, problem.size), weights


def _mean_risk(step: Step, values: Bounds, low: Floats, high: Floats, budget: Budget) -> Bounds:
    """`risk_from` for boxes of the initial set, averaged over its random start."""
    if not (noise := step.problem.scenario.initial.noise):
        return risk_from(step, values, low, high, budget)
    *starts, weights = scattered(step, low, high)
    lower, upper = np.reshape(risk_from(step, values, starts[0], starts[1], budget), (2, -1, len(weights)))
    return average(lower, upper, weights, has_tails(noise.values()))


@dataclass(frozen=True, eq=False)
class Worst:
    """Bounds on the largest risk over the initial set."""

    lower: float
    start: Floats | None
    """A point of the set that gives `lower`."""
    pieces: Pieces
    """Boxes that cover the set."""
    uppers: Floats

    @property
    def upper(self) -> float:
        return float(self.uppers.max())


def worst_start(step: Step, values: Bounds, effort: int, budget: Budget) -> Worst:
    """Halve the riskiest pieces of the initial set, `effort` at a time, while that may lower the bound."""
    problem, parts = step.problem, step.problem.scenario.initial.parts
    fresh = Pieces(
        np.arange(len(parts)), np.array([part.low for part in parts]), np.array([part.high for part in parts])
    )
    effort = 4 if problem.scenario.initial.noise else effort  # each piece then stands for hundreds
    probes = problem.scenario.initial.sample(min(effort, 32), np.random.default_rng(0))
    pieces, uppers = fresh.take(np.empty(0, np.int64)), np.empty(0)
    best, start, floor = (-1.0, 0.0), None, 0.0
    for left in range(_ROUNDS, -1, -1):
        region = problem.scenario.initial.region
        fresh = fresh.take(~np.broadcast_to(region.classify(Boxes.between(*fresh[1:]), START)[1], len(fresh.owner)))
        pieces = Pieces.join([pieces, fresh])
        uppers = np.r_[uppers, _mean_risk(step, values, fresh.low, fresh.high, budget)[1]]
        top = np.argsort(-uppers)[:effort]

        probed = pieces.take(top[: max(effort // 4, 8)])
        probes = np.unique(np.vstack([probes, probed.middles]), axis=0)
        probes = probes[np.broadcast_to(region.classify(Boxes.between(probes, probes), START)[0], len(probes))]
        if len(probes):
            lower, upper = _mean_risk(step, values, probes, probes, budget)
            index, floor = np.lexsort((upper, lower))[-1], max(floor, upper.max())
            if (lower[index], upper[index]) > best:
                best, start = (float(lower[index]), float(upper[index])), probes[index]
        probes = probes[:0]

        # No piece can do better than a point in it.
        widths = (pieces.high - pieces.low) / problem.scale
        top = top[(uppers[top] > 1.01 * floor) & widths[top].any(axis=1)]
        if not left or not len(top):
            break
        fresh, kept = pieces.take(top).split(widths[top].argmax(axis=1)), np.delete(np.arange(len(uppers)), top)
        pieces, uppers = pieces.take(kept), uppers[kept]
    return Worst(max(best[0], 0.0), start, pieces, uppers)
