"""Witnesses: single runs of a loop without noise, proved to fail."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.cover import Cover
from closedloop.flow import Flow
from closedloop.initial import START
from closedloop.method import Budget, Witness
from closedloop.scenario import Scenario
from closedloop.sets import EVERYWHERE, NOWHERE
from closedloop.simulate import Runs, simulate
from closedloop.specification import Fates
from closedloop.step import first_substep, periods
from closedloop.substep import Substep

_SWITCHES = 128
"""How often a witness's disturbance may change under continuous feedback."""
_MOST_HALVINGS = 400
_MOST_SETS = 4


@dataclass(frozen=True, eq=False)
class Trials:
    """Candidate runs: (n, states) starts, and (n, periods, disturbances) values that are each held for a period."""

    starts: Floats
    signals: Floats

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | np.ndarray) -> Trials:
        return Trials(self.starts[rows], self.signals[rows])

    def run(self, scenario: Scenario, budget: Budget, record: bool = False) -> Runs:
        signal = iter(self.signals.swapaxes(0, 1))
        return simulate(scenario, self.starts, np.random.default_rng(0), signal.__next__, budget, record=record)


def with_period(scenario: Scenario) -> Scenario:
    """The same loop, where continuous feedback has a period for which a disturbance is held, and runs end."""
    scenario = replace(scenario, property=replace(scenario.property, unbounded=False))
    if scenario.loop.period or not scenario.property.horizon:
        return scenario
    pieces = _SWITCHES if scenario.loop.disturbance else 1
    return replace(scenario, loop=replace(scenario.loop, period=scenario.property.horizon / pieces))


def confirm(scenario: Scenario, trials: Trials, budget: Budget, *, effort: int = 0) -> Witness | None:
    """The first trial that starts in the initial set and whose enclosure fails. The scenario has a period.

    Each step of `effort` quarters the substeps. From 1 on, one that may fail is halved to find an instant that does.
    """
    inside = scenario.initial.region.classify(Boxes.between(trials.starts, trials.starts), START)[0]
    trials = trials[np.broadcast_to(inside, len(trials))]
    if not len(trials):
        return None
    with np.errstate(all="ignore"):
        found = _first_failure(scenario, trials, budget, effort)
    if found is None:
        return None
    index, end = found
    # The enclosure's middle is only as good as its width, so the run is integrated afresh.
    free = replace(scenario.property, horizon=end, avoid=NOWHERE, stay=EVERYWHERE, reach=None)
    runs = trials[index : index + 1].run(replace(scenario, property=free), budget, record=True)
    times, kept = np.unique(runs.times, return_index=True)
    steps = (0.5 * (times[1:] + times[:-1]) / float(scenario.loop.period or 1)).astype(int)
    return Witness(times, runs.states[kept, 0], trials.signals[index, steps])


def confirm_patiently(scenario: Scenario, trials: Trials, budget: Budget, substeps: int = 20_000) -> Witness | None:
    """`confirm` with more and more effort, up to about `substeps` in a run."""
    most = 0
    if scenario.loop.continuous and scenario.property.horizon:
        most = max(round(math.log(substeps * first_substep(scenario) / scenario.property.horizon, 4)), 1)
    return next(filter(None, (confirm(scenario, trials, budget, effort=effort) for effort in range(most + 1))), None)


def replay(scenario: Scenario, witness: Witness) -> Witness:
    """Prove the failure again from the witness's start and disturbances. After its end, the last ones are held."""
    scenario = with_period(scenario)
    starts = np.array([float(start) for start, _ in periods(scenario)]) * (1 + 1e-12)
    values = witness.disturbances if len(witness.disturbances) else scenario.loop.disturbance_box[0][None]
    rows = np.minimum(np.searchsorted(witness.times, starts, "right") - 1, len(values) - 1)
    if again := confirm_patiently(scenario, Trials(witness.states[:1], values[rows][None]), Budget()):
        return again
    raise RuntimeError("the witness does not replay to a failure")


def _first_failure(scenario: Scenario, trials: Trials, budget: Budget, effort: int) -> tuple[int, Fraction] | None:
    """A run on the very edge of a decision is followed down both branches, and has failed once each has."""
    flow, question = Flow(scenario, (trials.starts, trials.starts), budget, order=8, apart=True), scenario.property
    longest, halvings = first_substep(scenario) / 4**effort, _MOST_HALVINGS * bool(effort)
    may_pass = np.zeros(len(trials), bool)

    def failed(cover: Cover, fates: Fates) -> int | None:
        """Drop the sets that fail, and the trials that may arrive or are lost. Returns one that has no set left."""
        fails = fates.must_fail & ~cover.lost
        may_pass[flow.pieces[(fates.may_arrive | cover.lost) & ~fails]] = True
        ended = flow.pieces[fails & ~may_pass[flow.pieces]]
        flow.keep(~fails & ~may_pass[flow.pieces])
        return next((int(trial) for trial in ended if trial not in flow.pieces), None)

    def failed_at(time: Fraction) -> int | None:
        cover = flow.instant(time)
        return failed(cover, question.fates(cover, time)) if len(flow.pieces) else None

    if (trial := failed_at(START)) is not None:
        return trial, START
    for index, (start, end) in enumerate(periods(scenario)):
        if not len(flow.pieces):
            return None
        flow.apart &= len(flow.pieces) <= _MOST_SETS * len(trials)
        values = trials.signals[flow.pieces, index]
        flow.begin(start, (values, values))
        waiting = list(flow.stretches(start, end, longest))[::-1] if scenario.loop.continuous else []
        while waiting and len(flow.pieces):
            before, after = waiting.pop()
            step = flow.attempt(before, after)
            cover = flow.cover(step, before, after)
            fates = question.fates(cover, cover.time)
            if halvings and np.any(fates.may_fail & ~fates.must_fail) and _moves_more_than_its_width(step):
                halvings -= 1
                waiting += [(cover.time, after), (before, cover.time)]
                continue
            flow.accept(step)
            if (trial := failed(cover, fates)) is not None:  # all through the stretch, but a `during` may end with it
                return trial, cover.time
            eventful = np.any(fates.may_fail | fates.may_arrive) or after in flow.switches
            if eventful and (trial := failed_at(after)) is not None:
                return trial, after
        if scenario.loop.jumps and end - start == scenario.loop.period:
            flow.remember()
            if (trial := failed_at(end)) is not None:
                return trial, end
    return (int(flow.pieces[0]), question.horizon) if question.reach and len(flow.pieces) else None


def _moves_more_than_its_width(step: Substep) -> bool:
    size = step.tube_low.shape[1]
    return bool(np.any(step.tube_high - step.tube_low > 1.5 * (step.high - step.low)[:, :size] + 1e-12))
