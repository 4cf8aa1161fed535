"""Upper bounds on the risk from a batch of starts, and what was learned about how to narrow them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from abstraction.flowpipe.course import Course, Effort
from abstraction.flowpipe.mass import mass
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.cover import Cover
from closedloop.method import Budget
from closedloop.periodic import Repeated
from closedloop.scenario import Scenario
from closedloop.sets import Box, Region, Timed, Union
from closedloop.substep import Substep, linearise
from closedloop.zonotope import Corners, radius

_FRAMES = 200
_PROBE_EVERY = 8


def frame_times(scenario: Scenario) -> Floats:
    """The edges of the stretches of time for which the tube is kept. For a map, each holds the steps from its start."""
    horizon = scenario.property.horizon
    if scenario.loop.continuous:
        return np.linspace(0, float(horizon), _FRAMES + 1)
    return np.linspace(0, int(horizon) + 1, min(int(horizon) + 1, 5 * _FRAMES) + 1)


@dataclass(frozen=True, eq=False)
class Outcome:
    risk: Floats
    stopped: Floats
    """When each box was given up."""
    lost: Bools
    too_fast: Bools
    crowded: Bools
    influence: Floats
    """(boxes, states): how much each axis of the start fed the errors."""
    tube: Floats
    """(boxes, 2, frames, states): minus the low corner, and the high one."""
    errors: Floats
    """(boxes, 2): about the shares of the sets' size that come from the substeps' length, and from their own width."""


def batch_size(scenario: Scenario, effort: Effort) -> int:
    """How many starts to carry at once: enough to keep the kernels busy, in about 100 MB."""
    numbers = scenario.loop.dynamics.inputs * (effort.order + 8) * len(scenario.loop.states)
    return max(min(256, 4096 // effort.branches, 4_000_000 // (numbers * effort.branches)), 1)


def carry(scenario: Scenario, starts: Corners, effort: Effort, target: float, budget: Budget) -> Outcome:
    """A box is given up once its risk passes `target`."""
    count = len(starts[0])
    parts = max(-(-count // batch_size(scenario, effort)), min(budget.workers, count // 8))
    batches = list(zip(*(np.array_split(corner, parts) for corner in starts), strict=True))
    outcomes = budget.map(partial(_carry_batch, scenario, effort, target), batches)
    return Outcome(
        *(np.concatenate(arrays) for arrays in zip(*(vars(outcome).values() for outcome in outcomes), strict=True))
    )


def _carry_batch(scenario: Scenario, effort: Effort, target: float, starts: Corners, budget: Budget) -> Outcome:
    return _Pass(scenario, starts, effort, target, budget).outcome()


class _Pass(Course):
    """`spent` includes the chance of having failed so far."""

    def __init__(self, scenario: Scenario, starts: Corners, effort: Effort, target: float, budget: Budget) -> None:
        super().__init__(scenario, starts, effort, budget)
        count, size = starts[0].shape
        self._target, self._frames, self._substeps = target, frame_times(scenario), 0
        self._errors, self._bulge, self._extent = np.zeros((2, size)), np.zeros(size), np.full(size, 1e-100)
        self._given_up = np.zeros(count, bool)
        self._out = Outcome(
            np.ones(count),
            np.full(count, float(scenario.property.horizon)),
            np.zeros(count, bool),
            np.zeros(count, bool),
            self.crowded,
            np.zeros((count, size)),
            np.full((count, 2, len(self._frames) - 1, size), -np.inf),
            np.zeros((count, 2)),
        )

    def _share(self, errors: Floats) -> float:
        return float(np.mean(np.minimum(errors / (self._extent + 1e-6 * self._extent.max()), 1)))

    def outcome(self) -> Outcome:
        self.run(self.scenario.loop.disturbance_box)
        risk = self._out.risk
        np.minimum(risk, self.total(self.scenario.property.final_risk), out=risk, where=~self._given_up)
        self._out.errors[:] = self._share(self._errors[0] + self._bulge), self._share(self._errors[1])
        return self._out

    def landed(self, mixing: Floats | None) -> None:
        self._weigh()

    def visit(self, cover: Cover, step: Substep | None) -> Bools:
        question, pieces, out = self.scenario.property, self.flow.pieces, self._out
        failing = mass(question.avoid, True, cover, self.randomness)
        failing = np.minimum(failing + mass(question.stay, False, cover, self.randomness) + cover.lost, 1)
        self.spent = self.total(failing)
        over = (failing == 1) & (self.flow.weights < 1)  # all of its runs are in the risk now
        if question.reach and not step:
            short = mass(question.reach, False, cover, self.randomness)
            np.minimum(out.risk, self.total(short), out=out.risk, where=~self._given_up)
            over |= short == 0
            self._drop_arrivals(question.reach, cover.time)
        self._draw(cover)
        if step:
            if self._substeps % _PROBE_EVERY == 0:
                self._probe(step, float(cover.end - cover.start))
            self._substeps += 1
        given_up = self.spent[pieces] > self._target
        if given_up.any():
            self._given_up[pieces[given_up]], out.stopped[pieces[given_up]] = True, float(cover.start)
            out.lost[pieces[given_up & cover.lost]] = True
            if step:
                self._blame_motion(step, given_up & (failing > 0), cover.time)
        return over | given_up

    def _drop_arrivals(self, region: Region, time: Fraction) -> None:
        """Where a box lies in a box of `reach` but for one face, only what is beyond that face goes on."""
        low, high = self.flow.low[:, : self.flow.size], self.flow.high[:, : self.flow.size]
        if isinstance(region, Timed):
            self._drop_arrivals(region.at(time), time)
        elif isinstance(region, Union):
            for member in region.members:
                self._drop_arrivals(member, time)
        elif goal := _nearest_box(region, 0.5 * (low + high)):
            under, over = low < goal[0], high > goal[1]
            one_face = (under.sum(axis=1) + over.sum(axis=1) == 1)[:, None]
            np.minimum(high, goal[0], out=high, where=one_face & under)
            np.maximum(low, goal[1], out=low, where=one_face & over)

    def _draw(self, cover: Cover) -> None:
        per_frame = (len(self._frames) - 1) / (self._frames[-1] or 1)
        slack = 1e-9 if self.scenario.loop.continuous else -1e-9
        first, last = max(int(float(cover.start) * per_frame - slack), 0), float(cover.end) * per_frame + 1e-9
        pieces, corners = self.flow.pieces, np.array([np.negative(cover.low), cover.high]).transpose(2, 0, 1)
        if self.flow.apart:
            pieces, firsts = np.unique(pieces, return_index=True)
            corners = np.maximum.reduceat(corners, firsts)
        cells = pieces, slice(None), slice(first, math.floor(last) + 1)
        self._out.tube[cells] = np.maximum(self._out.tube[cells], corners[:, :, None])

    def _weigh(self) -> None:
        flow = self.flow
        rows = np.r_[: flow.size, flow.disturbance_rows.stop : flow.zonotopes.shape[1]]
        generators = flow.zonotopes[:, rows, 1:]
        radii = radius(generators)[..., None] + 1e-100
        shares = np.abs(generators[..., : flow.size]) / radii
        # A row matters as far as it is made of errors, and not of the start's own image.
        weights = np.maximum(1 - 1e-6 - shares.sum(axis=2, keepdims=True), 0)
        fresh = ~(flow.is_cut | flow.slabs.any(axis=(1, 2)))  # the others' first symbols may be new ones
        self._out.influence[flow.pieces[fresh]] += np.nan_to_num((shares * weights).sum(axis=1))[fresh]

    def _blame_motion(self, step: Substep, failed: Bools, time: Fraction) -> None:
        """Note the sets that were given up only because they sweep far more than their size in one substep."""
        rows, size = failed & step.valid, self.flow.size
        low, high = step.low[rows, :size], step.high[rows, :size]
        swept = np.any(step.tube_high[rows] - step.tube_low[rows] > 2 * (high - low) + 1e-9, axis=1)
        passes = ~self.scenario.property.fates(Boxes.between(low, high), time).may_fail
        self._out.too_fast[self.flow.pieces[rows]] = swept & passes

    def _probe(self, step: Substep, length: float) -> None:
        """Compare a few sets' errors with those that they would have if they did not move."""
        flow, size = self.flow, self.flow.size
        self._weigh()
        rows = np.flatnonzero(step.valid & ~flow.lost)[:16]
        if len(rows):
            rate = linearise(flow.loop, (flow.low[rows], flow.high[rows]), None)[2]
            still = length * (rate.remainder + radius(rate.slopes[..., flow.low.shape[1] :]))
            moving = np.maximum(step.error[rows] - still, 0)
            self._errors += _PROBE_EVERY * np.nan_to_num([moving, still], posinf=0).mean(axis=1)
            self._bulge = np.maximum(self._bulge, (step.bulge - step.error)[rows].mean(axis=0))
            self._extent = np.maximum(self._extent, 0.5 * (step.high - step.low)[rows, :size].mean(axis=0))


def _nearest_box(region: Region, points: Floats) -> Corners | None:
    """If the region is a box, the corners of one that lies within its copy nearest to each point."""
    if isinstance(region, Box):
        return np.tile(region.low, (len(points), 1)), np.tile(region.high, (len(points), 1))
    if not isinstance(region, Repeated) or not (box := _nearest_box(region.region, points)):
        return None
    low, high = (corner[:, region.axis] for corner in box)
    high[:], low[:] = region.circle.shift(high, low, -region.nearest(points[:, region.axis]))  # swapped: rounds inward
    return box
