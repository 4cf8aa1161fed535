"""One pass of a batch of starts through the whole horizon."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from abstraction.flowpipe.mass import mass
from abstraction.flowpipe.randomness import Randomness
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.cover import Cover
from closedloop.flow import Flow
from closedloop.method import Budget
from closedloop.rounding import EPS
from closedloop.scenario import Scenario
from closedloop.sets import Box, Region, Timed, Union
from closedloop.step import periods
from closedloop.substep import Substep, linearise
from closedloop.zonotope import Corners, radius

BATCH = 256
_FRAMES = 200
_PROBE_EVERY = 8


@dataclass(frozen=True)
class Effort:
    substep: Fraction
    order: int


def frame_times(scenario: Scenario) -> Floats:
    """The edges of the stretches of time for which the tube is kept. For a map, each holds the steps from its start."""
    horizon = scenario.property.horizon
    if scenario.loop.continuous:
        return np.linspace(0, float(horizon), _FRAMES + 1)
    return np.linspace(0, int(horizon) + 1, min(int(horizon) + 1, 5 * _FRAMES) + 1)


@dataclass(frozen=True, eq=False)
class Outcome:
    """Bounds on the risk from each box of starts, and what was learned about how to narrow them."""

    risk: Floats
    stopped: Floats
    """When each box was given up."""
    lost: Bools
    too_fast: Bools
    influence: Floats
    """(boxes, states): how much each axis of the start fed the errors."""
    tube: Floats
    """(boxes, 2, frames, states): minus the low corner, and the high one."""
    errors: Floats
    """(boxes, 2): about the shares of the sets' size that come from the substeps' length, and from their own width."""


def carry(
    scenario: Scenario, starts: Corners, effort: Effort, randomness: Randomness, target: float, budget: Budget
) -> Outcome:
    """A box is given up once its risk passes `target`."""
    parts = max(-(-len(starts[0]) // BATCH), min(budget.workers, len(starts[0]) // 8))
    batches = list(zip(*(np.array_split(corner, parts) for corner in starts), strict=True))
    outcomes = budget.map(partial(_carry_batch, scenario, effort, randomness, target), batches)
    return Outcome(
        *(np.concatenate(arrays) for arrays in zip(*(vars(outcome).values() for outcome in outcomes), strict=True))
    )


def _carry_batch(
    scenario: Scenario, effort: Effort, randomness: Randomness, target: float, starts: Corners, budget: Budget
) -> Outcome:
    with np.errstate(all="ignore"):
        return _Pass(scenario, starts, effort, randomness, target, budget).run()


class _Pass:
    def __init__(
        self, scenario: Scenario, starts: Corners, effort: Effort, randomness: Randomness, target: float, budget: Budget
    ) -> None:
        self._scenario, self._effort, self._randomness, self._target = scenario, effort, randomness, target
        count, size = starts[0].shape
        self._flow = Flow(scenario, starts, budget, order=effort.order, reserved=randomness.symbols)
        self._spent, self._frames = np.zeros(count), frame_times(scenario)
        self._errors, self._bulge, self._extent = np.zeros((2, size)), np.zeros(size), np.full(size, 1e-100)
        self._out = Outcome(
            np.ones(count),
            np.full(count, float(scenario.property.horizon)),
            np.zeros(count, bool),
            np.zeros(count, bool),
            np.zeros((count, size)),
            np.full((count, 2, len(self._frames) - 1, size), -np.inf),
            np.zeros((count, 2)),
        )

    def _share(self, errors: Floats) -> float:
        return float(np.mean(np.minimum(errors / (self._extent + 1e-6 * self._extent.max()), 1)))

    def run(self) -> Outcome:
        flow, question = self._flow, self._scenario.property
        for cover in self._covers():
            pieces, spent = flow.pieces, self._spent[flow.pieces]
            failing = mass(question.avoid, True, cover, self._randomness)
            failing += mass(question.stay, False, cover, self._randomness) + cover.lost
            self._spent[pieces] = spent = (spent + failing) * (1 + 4 * EPS)
            over = np.zeros(len(pieces), bool)
            if question.reach and cover.start == cover.end:
                short = mass(question.reach, False, cover, self._randomness)
                self._out.risk[pieces] = np.minimum(self._out.risk[pieces], (spent + short) * (1 + 2 * EPS))
                over = short == 0
                self._drop_arrivals(question.reach, cover.time)
            self._draw(cover)
            given_up = ~over & (spent > self._target)
            if given_up.any():
                self._out.stopped[pieces[given_up]], self._out.lost[pieces[given_up]] = (
                    float(cover.start),
                    cover.lost[given_up],
                )
            self._ended = over | given_up
        if not question.reach:
            self._out.risk[flow.pieces] = np.minimum(self._spent[flow.pieces], 1)
        self._out.errors[:] = self._share(self._errors[0] + self._bulge), self._share(self._errors[1])
        return self._out

    def _drop_arrivals(self, region: Region, time: Fraction) -> None:
        """Where a box lies in a box of `reach` but for one face, only what is beyond that face goes on."""
        if isinstance(region, Timed):
            self._drop_arrivals(region.at(time), time)
        elif isinstance(region, Union):
            for member in region.members:
                self._drop_arrivals(member, time)
        elif isinstance(region, Box):
            low, high = self._flow.low[:, : self._flow.size], self._flow.high[:, : self._flow.size]
            under, over = low < region.low, high > region.high
            one_face = (under.sum(axis=1) + over.sum(axis=1) == 1)[:, None]
            np.minimum(high, region.low, out=high, where=one_face & under)
            np.maximum(low, region.high, out=low, where=one_face & over)

    def _covers(self) -> Iterator[Cover]:
        """Between two covers, the sets in `_ended` are dropped."""
        flow, loop, question = self._flow, self._scenario.loop, self._scenario.property
        yield flow.instant(Fraction(0))
        flow.keep(~self._ended)
        probes = 0
        for start, end in periods(self._scenario):
            if not len(flow.pieces):
                return
            self._spent[flow.pieces] += self._randomness.tail
            self._randomness.draw(flow)
            flow.begin(start, loop.disturbance_box)
            for before, after in flow.stretches(start, end, self._effort.substep) if loop.continuous else ():
                step = flow.attempt(before, after)
                if probes % _PROBE_EVERY == 0:
                    self._probe(step, float(after - before))
                probes += 1
                yield flow.cover(step, before, after)
                if self._ended.any():
                    self._blame_motion(step, (before + after) / 2)
                flow.accept(step)
                flow.keep(~self._ended)
                if len(flow.pieces) and (question.reach or after in flow.switches):
                    yield flow.instant(after)
                    flow.keep(~self._ended)
                if not len(flow.pieces):
                    return
            if loop.jumps and end - start == loop.period:
                flow.remember()
                self._randomness.land(flow)
                self._weigh()
                yield flow.instant(end)
                flow.keep(~self._ended)

    def _draw(self, cover: Cover) -> None:
        per_frame = (len(self._frames) - 1) / (self._frames[-1] or 1)
        slack = 1e-9 if self._scenario.loop.continuous else -1e-9
        first, last = max(int(float(cover.start) * per_frame - slack), 0), float(cover.end) * per_frame + 1e-9
        cells = self._flow.pieces, slice(None), slice(first, math.floor(last) + 1)
        corners = np.array([np.negative(cover.low), cover.high]).transpose(2, 0, 1)
        self._out.tube[cells] = np.maximum(self._out.tube[cells], corners[:, :, None])

    def _weigh(self) -> None:
        flow = self._flow
        rows = np.r_[: flow.size, flow.disturbance_rows.stop : flow.zonotopes.shape[1]]
        generators = flow.zonotopes[:, rows, 1:]
        radii = radius(generators)[..., None] + 1e-100
        shares = np.abs(generators[..., : flow.size]) / radii
        # A row matters as far as it is made of errors, and not of the start's own image.
        weights = np.maximum(1 - 1e-6 - shares.sum(axis=2, keepdims=True), 0)
        self._out.influence[flow.pieces] += np.nan_to_num((shares * weights).sum(axis=1))

    def _blame_motion(self, step: Substep, time: Fraction) -> None:
        """Note the sets that were given up only because they sweep far more than their size in one substep."""
        rows, size = self._ended & step.valid, self._flow.size
        low, high = step.low[rows, :size], step.high[rows, :size]
        swept = np.any(step.tube_high[rows] - step.tube_low[rows] > 2 * (high - low) + 1e-9, axis=1)
        passes = ~self._scenario.property.fates(Boxes.between(low, high), time).may_fail
        self._out.too_fast[self._flow.pieces[rows]] = swept & passes

    def _probe(self, step: Substep, length: float) -> None:
        """Compare a few sets' errors with those that they would have if they did not move."""
        flow, size = self._flow, self._flow.size
        self._weigh()
        rows = np.flatnonzero(step.valid & ~flow.lost)[:16]
        if len(rows):
            rate = linearise(flow.loop, (flow.low[rows], flow.high[rows]), None)[2]
            still = length * (rate.remainder + radius(rate.slopes[..., flow.low.shape[1] :]))
            moving = np.maximum(step.error[rows] - still, 0)
            self._errors += _PROBE_EVERY * np.nan_to_num([moving, still], posinf=0).mean(axis=1)
            self._bulge = np.maximum(self._bulge, (step.bulge - step.error)[rows].mean(axis=0))
            self._extent = np.maximum(self._extent, 0.5 * (step.high - step.low)[rows, :size].mean(axis=0))
