"""Choosing the splits of the initial set, the substep, the order and the count of branches."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from abstraction.flowpipe.carry import Outcome, batch_size, carry, frame_times
from abstraction.flowpipe.course import Effort
from abstraction.flowpipe.randomness import Randomness, can_branch, parts_of
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.initial import START, InitialPart
from closedloop.method import Budget, Claim, Finding
from closedloop.scenario import Scenario
from closedloop.sets import Box, Union
from closedloop.step import first_substep
from closedloop.zonotope import outward

_SMALL_BATCH = 16
_MOST_PIECES = 500_000
_ORDER, _MOST_ORDER = 20, 320
_SYMBOLS, _MOST_NUMBERS = 1600, 20_000_000
"""In many states, about how many symbols to start with, and the most numbers in one set."""
_BRANCHES, _MOST_BRANCHES, _MOST_GAUSSIAN_BRANCHES = 16, 1024, 16
_MOST_SUBSTEPS = 200_000


def first_effort(scenario: Scenario) -> Effort:
    """Gaussian noise reaches most branches, and each would add its own mass. So their hull is tried first."""
    is_apart = can_branch(scenario.loop) and not Randomness(scenario, 1).symbols
    order = min(max(_SYMBOLS // len(scenario.loop.states), 4), _ORDER)
    return Effort(first_substep(scenario), order, _BRANCHES if is_apart else 1)


def _with_bounded_start(scenario: Scenario) -> Scenario:
    """Uniform and discrete parts of a random start count as the worst that they can be."""
    initial, loop = scenario.initial, scenario.loop
    least, most, _ = parts_of(initial.noise, loop.states)
    if not (moved := (least != 0) | (most != 0)).any():
        return scenario
    boxes = []
    for part in initial.parts:
        low, high = np.where(moved, outward(part.low + least, part.high + most), (part.low, part.high))
        modes = [axis for axis in loop.discrete if moved[axis]]
        for values in product(*([x for x in loop.discrete[axis] if low[axis] <= x <= high[axis]] for axis in modes)):
            low[modes] = high[modes] = values
            boxes.append(InitialPart(Box(tuple(low), tuple(high)), low.copy(), high.copy()))
    region = Union(tuple(box.region for box in boxes))
    return replace(scenario, initial=replace(initial, region=region, parts=tuple(boxes)))


class Search:
    """Boxes that cover the initial set: those that are proved, and a stack of those still open."""

    def __init__(self, scenario: Scenario, budget: Budget) -> None:
        self.scenario = scenario = _with_bounded_start(scenario)
        self.budget, self.effort = budget, first_effort(scenario)
        numbers = scenario.loop.dynamics.inputs * len(scenario.loop.states)
        self.most_order = max(min(_MOST_ORDER, _MOST_NUMBERS // numbers), self.effort.order)
        self.most_branches = _MOST_BRANCHES if self.effort.branches > 1 else _MOST_GAUSSIAN_BRANCHES
        self.low = np.array([part.low for part in scenario.initial.parts])
        self.high = np.array([part.high for part in scenario.initial.parts])
        self.widths = (self.high - self.low).max(axis=0) + 1e-300
        self.risk = np.ones(len(self.low))
        self.proved_risk, self.proved, self.tried = 0.0, 0, 0
        self.target = scenario.property.max_risk
        self.share = np.full(len(self.low), 1 / len(self.low))
        """Of the initial set that each open box stands for."""
        self.tube = np.full((2, len(frame_times(scenario)) - 1, self.low.shape[1]), -np.inf)
        self.probes: Floats = np.empty((0, self.low.shape[1]))
        """Single starts from boxes that failed. If one of them fails too, splitting cannot help."""
        self.suspects = self.probes
        self.obstacle, self.is_over = "", False
        self.waited = False
        """Whether the last round put splitting off, to see what shorter substeps do."""
        self.widened = 0.0
        """When the crowded boxes were given up, if the last round gave them more branches."""

    def advance(self) -> None:
        self.budget.report("flowpipe", 1 - float(self.share.sum()))
        batch = batch_size(self.scenario, self.effort) * self.budget.workers
        rest = max(len(self.low) - max(batch - len(self.probes), 1), 0)
        low, high, count = self.low[rest:], self.high[rest:], len(self.low) - rest
        starts = np.vstack([low, self.probes]), np.vstack([high, self.probes])
        # A small batch is carried on past the limit, for the sake of a useful bound.
        patient = self.target is None or (self.scenario.is_random and count <= _SMALL_BATCH)
        limit = math.inf if self.target == 1 else max(self.target or 0, 0.999 if patient else 0)
        run = carry(self.scenario, starts, self.effort, limit, self.budget)
        self.tried += count
        risk, probe_risk = np.minimum(run.risk[:count], self.risk[rest:]), run.risk[count:]
        # With no limit to meet, the aim is a bound near that of the worst single start.
        target = min(1.2 * probe_risk.max(initial=0) + 1e-9, 0.999) if self.target is None else self.target
        done = run.risk[:count] <= target
        self.proved, self.proved_risk = self.proved + int(done.sum()), risk.max(where=done, initial=self.proved_risk)
        self.tube = np.maximum(self.tube, run.tube[:count][done].max(axis=0, initial=-np.inf))

        failed = np.flatnonzero(~done)
        failed = failed[np.lexsort((risk[failed], -run.stopped[failed]))]  # the worst go last, and come back first
        self.suspects = self.probes[probe_risk > target]
        halvings = self._adapt(run, failed) if len(failed) else 0
        # No axis is left whole for ever, whatever the slopes say.
        influence = run.influence[failed] / (run.influence[failed].max(axis=1, keepdims=True) + 1e-100) + 0.02
        priority = influence * np.sqrt((high - low)[failed] / self.widths)
        pieces = _split(low[failed], high[failed], priority, halvings)
        parents = failed[pieces[2]]
        shares = self.share[rest:][parents] / 2**halvings
        kept = ~np.broadcast_to(
            self.scenario.initial.region.classify(Boxes.between(*pieces[:2]), START)[1], len(parents)
        )
        self.low, self.high, self.risk, self.share = (
            np.concatenate([old[:rest], new[kept]])
            for old, new in zip(
                (self.low, self.high, self.risk, self.share), (*pieces[:2], risk[parents], shares), strict=True
            )
        )
        self.probes = np.vstack([self.suspects[:2], self._probes(low[failed[-1:]], high[failed[-1:]])])
        if self.tried > _MOST_PIECES and len(self.low):
            self.obstacle, self.is_over = f"The flowpipe gave up after {self.tried:,} pieces of the initial set.", True
        self.is_over |= not len(self.low)

    def _adapt(self, run: Outcome, failed: np.ndarray) -> int:
        """Raise the effort if that is what the errors ask for. Returns how often to halve the failed boxes."""
        horizon, stuck = self.scenario.property.horizon, len(self.suspects) > 0
        when = "cannot be enclosed after" if run.lost[failed[-1]] else "cannot show the property at"
        self.obstacle = f"The flowpipe {when} time {run.stopped[failed[-1]]:.4g}."
        from_time, from_size = run.errors.mean(axis=0).tolist()
        can_shorten = self.scenario.loop.continuous and horizon / self.effort.substep < _MOST_SUBSTEPS
        coarse = (run.lost | run.too_fast)[len(run.lost) - len(self.probes) :].any()
        branches = self.effort.branches
        is_crowded = run.crowded[failed].mean() > 0.5 or (branches == 1 and can_branch(self.scenario.loop))
        more = min(max(4 * branches, _BRANCHES), self.most_branches) if is_crowded else branches
        if stuck:
            shorten = can_shorten and (coarse or from_time > 0.002)
            if not shorten and self.effort.order >= self.most_order and more == branches:
                self.obstacle += " That is so even from a single start, so splitting cannot help."
                self.is_over = True
            order = self.effort.order if more > branches else min(2 * self.effort.order, self.most_order)
            self.effort = Effort(self.effort.substep / (2 if shorten else 1), order, more)
            return 0
        too_fast = len(failed) > _SMALL_BATCH and run.too_fast[failed].mean() > 0.5
        if can_shorten and (too_fast or from_time > max(0.03, 0.3 * from_size)):
            self.effort = replace(self.effort, substep=self.effort.substep / 2)
            self.waited = not self.waited and from_time > 2 * from_size + 0.1
            if self.waited:
                return 0
        # More branches and smaller boxes take turns, but the first goes on while it carries the boxes further.
        stopped = float(run.stopped[failed].mean())
        if more > branches and (not self.widened or stopped > 1.1 * self.widened):
            self.effort, self.widened = replace(self.effort, branches=more), stopped or 1e-100
            return 0
        self.widened = 0.0
        # A few sets cost hardly less than a small batch.
        few = min(_SMALL_BATCH, batch_size(self.scenario, self.effort) / 8)
        return max(1, round(math.log2(few / len(failed))))

    def _probes(self, low: Floats, high: Floats) -> Floats:
        generator = np.random.default_rng(self.tried)
        corner = np.where(generator.random(low.shape) < 0.5, low, high)
        points = np.vstack([0.5 * (low + high), corner])
        inside = self.scenario.initial.region.classify(Boxes.between(points, points), START)[0]
        return points[np.broadcast_to(inside, len(points))]

    def finding(self) -> Finding:
        upper = float(self.risk.max(initial=self.proved_risk))
        details: dict[str, object] = {"pieces": self.proved + len(self.low)}
        if self.scenario.loop.continuous:
            details["substeps"] = math.ceil(self.scenario.property.horizon / self.effort.substep)
        if self.effort.branches > 1:
            details["branches"] = self.effort.branches
        arrays, limit = (
            {},
            "A flowpipe's bounds stay apart where a run can fail in many ways, or the loop is nonlinear.",
        )
        if self.proved:
            arrays = {"times": frame_times(self.scenario), "low": -self.tube[0], "high": self.tube[1]}
        if len(self.low):
            details["proved share"] = round(1 - float(self.share.sum()), 4)
            limit = f"{self.obstacle} A smaller initial set, disturbance or horizon may be provable."
        return Finding(0.0, upper, Claim.PROVED, limit, suspects=self.suspects, details=details, arrays=arrays)


def _split(low: Floats, high: Floats, influence: Floats, halvings: int) -> tuple[Floats, Floats, np.ndarray]:
    """Halve each box across its most influential axis, again and again. Also gives each piece's parent."""
    parents = np.arange(len(low))
    for _ in range(halvings):
        twice = np.repeat(np.arange(len(low)), 2)
        axis = influence.argmax(axis=1)[twice]
        low, high, influence, parents = (low[twice], high[twice], influence[twice], parents[twice])
        rows = np.arange(len(low))
        middle = 0.5 * low[rows, axis] + 0.5 * high[rows, axis]
        high[rows[::2], axis[::2]], low[rows[1::2], axis[1::2]] = middle[::2], middle[1::2]
        influence[rows, axis] *= 0.5
    return low, high, parents
