"""Batches of runs, in plain floating point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.evaluate import evaluate
from closedloop.integrate import Integrator
from closedloop.method import Budget
from closedloop.noise import draw
from closedloop.scenario import Scenario

_LOOKS = 250
"""The fewest instants at which a `rate` plant's run is checked against the sets."""

type Disturbances = Callable[[], Floats]
"""Called once a step for the (runs, disturbances) values that act during it."""


@dataclass(frozen=True, eq=False)
class Runs:
    failed: Bools
    clearance: Floats
    """How near each run came to failing: a rough distance, negative for a failure."""
    times: Floats
    states: Floats
    """(times, runs, states), and NaN once a run has ended. Empty unless the runs were recorded."""


class _Batch:
    """The runs that are still going, and the record of all."""

    def __init__(self, scenario: Scenario, starts: Floats, record: bool) -> None:
        self.property, self.periodic = scenario.property, scenario.loop.periodic
        self.size = len(scenario.loop.states)
        self.inputs = np.zeros((len(starts), scenario.loop.dynamics.inputs), order="F")
        self.inputs[:, : self.size] = starts
        self.going = np.arange(len(starts))
        self.failed = np.zeros(len(starts), bool)
        self.clearance, self.shortfall = np.full((2, len(starts)), np.inf)
        self.history: list[tuple[float, Floats]] | None = [] if record else None

    @property
    def states(self) -> Floats:
        return self.inputs[:, : self.size]

    def look(self, time: Fraction) -> None:
        """Check the property now, and drop the runs that end."""
        for axis, circle in self.periodic.items() if time else ():  # a start stays as it was given
            with np.errstate(invalid="ignore"):
                self.states[:, axis] = circle.wrap(self.states[:, axis])
        if self.history is not None:
            states = np.full((len(self.failed), self.size), np.nan)
            states[self.going] = self.states
            self.history.append((float(time), states))
        fails, clearance, to_goal = self.property.judge(self.states, time)
        self.clearance[self.going] = np.minimum(self.clearance[self.going], clearance)
        self.shortfall[self.going] = np.minimum(self.shortfall[self.going], to_goal)
        ended = fails | (to_goal <= 0)
        if ended.any():
            self.failed[self.going[fails]] = True
            self.going, self.inputs = self.going[~ended], self.inputs.T[:, ~ended].T

    def finish(self) -> Runs:
        if self.property.reach:
            self.failed[self.going] = True
            self.clearance[self.going] = -self.shortfall[self.going]
        history = self.history or []
        times, states = np.array([time for time, _ in history]), np.array([states for _, states in history])
        return Runs(self.failed, self.clearance, times, states)


def simulate(
    scenario: Scenario,
    starts: Floats,
    generator: np.random.Generator,
    disturbances: Disturbances,
    budget: Budget,
    *,
    streams: int | None = None,
    record: bool = False,
    looks: int = _LOOKS,
) -> Runs:
    """One run from each of the (n, states) starts. With `streams`, run i gets the noise of run i % streams."""
    loop, batch = scenario.loop, _Batch(scenario, starts, record)
    size, streams = len(loop.states), streams or len(starts)
    first_disturbance = size + 1 + len(loop.noise_variables)
    first_held = first_disturbance + len(loop.disturbance)
    advance = _flow(scenario, batch, budget, looks) if loop.continuous else _jump(scenario, batch)
    period = loop.period or scenario.property.horizon / looks

    batch.look(Fraction(0))
    time = Fraction(0)
    while time < scenario.property.horizon and len(batch.going):
        budget.check()
        noise = draw(loop.noise, streams, generator)
        batch.inputs[:, size] = float(time)
        for column, name in enumerate(loop.noise_variables, start=size + 1):
            batch.inputs[:, column] = noise.pop(name)[batch.going % streams]
        if loop.disturbance:
            batch.inputs[:, first_disturbance:first_held] = disturbances()[batch.going]
        if loop.sampler:
            batch.inputs[:, first_held:] = evaluate(loop.sampler, batch.inputs[:, :first_held])
        advance(time, min(time + period, scenario.property.horizon))
        time += period
        if time <= scenario.property.horizon and loop.jumps:
            batch.states[:, list(loop.memory)] = batch.inputs[:, list(loop.memory.values())]
            for name, draws in noise.items():
                batch.states[:, loop.states.index(name)] += draws[batch.going % streams]
            batch.look(time)
    return batch.finish()


def _jump(scenario: Scenario, batch: _Batch) -> Callable[[Fraction, Fraction], None]:
    def advance(start: Fraction, end: Fraction) -> None:
        batch.states[:] = evaluate(scenario.loop.dynamics, batch.inputs)

    return advance


def _flow(scenario: Scenario, batch: _Batch, budget: Budget, looks: int) -> Callable[[Fraction, Fraction], None]:
    longest = scenario.property.horizon / looks
    switches = scenario.property.switches

    def rate(states: Floats, times: Floats, held: Floats) -> Floats:
        return evaluate(scenario.loop.dynamics, np.concatenate([states, times[None], held]).T).T

    integrator = Integrator(rate, float(min(longest, scenario.loop.period or longest)), budget.check)

    def instants(start: Fraction, end: Fraction) -> Iterator[Fraction]:
        count = math.ceil((end - start) / longest)
        yield from (start + (end - start) * index / count for index in range(count + 1))
        yield from (switch for switch in switches if start < switch < end)

    def advance(start: Fraction, end: Fraction) -> None:
        for before, after in pairwise(sorted(set(instants(start, end)))):
            held = batch.inputs.T[batch.size + 1 :]
            batch.states[:] = integrator.advance(batch.states.T, held, float(before), float(after)).T
            batch.look(after)

    return advance


def scatter(scenario: Scenario, points: Floats, generator: np.random.Generator, streams: int | None = None) -> Floats:
    """The starts that a random start makes of (n, states) points of the initial set. `streams` is as in `simulate`."""
    starts = points.copy()
    for name, draws in draw(scenario.initial.noise, streams or len(points), generator).items():
        starts[:, scenario.loop.states.index(name)] += np.resize(draws, len(points))
    return starts


def sample_starts(scenario: Scenario, count: int, generator: np.random.Generator) -> Floats:
    """About `count` starts from all over the initial set, with any random axes drawn."""
    return scatter(scenario, scenario.initial.sample(count, generator), generator)


def draw_disturbances(scenario: Scenario, count: int, generator: np.random.Generator) -> Floats:
    """(count, disturbances) values, most at corners of their box, where they do the most harm."""
    low, high = scenario.loop.disturbance_box
    share = generator.random((count, len(low)))
    share = np.where(generator.random((count, 1)) < 0.8, share.round(), share)
    return low * (1 - share) + high * share


def switching_disturbances(scenario: Scenario, count: int, generator: np.random.Generator) -> Disturbances:
    """Random signals, from those that hardly ever change to those that change at every step."""
    values = draw_disturbances(scenario, count, generator)
    restlessness = generator.random((count, 1)) ** 4

    def step() -> Floats:
        changes = generator.random((count, 1)) < restlessness
        np.copyto(values, draw_disturbances(scenario, count, generator), where=changes)
        return values

    return step
