"""Witnesses: single runs of a loop without noise, proved to fail."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.flow import Flow
from closedloop.initial import START
from closedloop.method import Budget, Witness
from closedloop.scenario import Scenario
from closedloop.sets import EVERYWHERE, NOWHERE
from closedloop.simulate import Runs, simulate
from closedloop.step import Record, first_substep, periods
from closedloop.substep import Substep

_SWITCHES = 128
"""How often a witness's disturbance may change under continuous feedback."""
_MOST_HALVINGS = 400


@dataclass(frozen=True, eq=False)
class Trials:
    """Candidate runs: (n, states) starts, and (n, periods, disturbances) values that are each held for a period."""

    starts: Floats
    signals: Floats

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | np.ndarray) -> "Trials":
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
    flow = Flow(scenario, (trials.starts, trials.starts), budget, order=8)
    record = Record(scenario.property, len(trials))
    longest, halvings = first_substep(scenario) / 4**effort, _MOST_HALVINGS * bool(effort)

    def has_failed(time: Fraction) -> bool:
        record.note(flow.instant(time), flow.pieces)
        flow.keep(~record.fates.may_arrive[flow.pieces])  # the lost ones too
        return bool(record.fates.must_fail.any())

    if has_failed(START):
        return int(record.fates.must_fail.argmax()), START
    for index, (start, end) in enumerate(periods(scenario)):
        if not len(flow.pieces):
            return None
        values = trials.signals[flow.pieces, index]
        flow.begin(start, (values, values))
        if not scenario.loop.continuous and has_failed(end):
            return int(record.fates.must_fail.argmax()), end
        waiting = list(flow.stretches(start, end, longest))[::-1] if scenario.loop.continuous else []
        while waiting and len(flow.pieces):
            before, after = waiting.pop()
            step = flow.attempt(before, after)
            cover = flow.cover(step, before, after)
            fates = scenario.property.fates(cover, cover.time)
            if halvings and np.any(fates.may_fail & ~fates.must_fail) and _moves_more_than_its_width(step):
                halvings -= 1
                waiting += [(cover.time, after), (before, cover.time)]
                continue
            record.note(cover, flow.pieces, fates)
            flow.accept(step)
            if record.fates.must_fail.any():  # all through the stretch, but a `during` may end with it
                return int(record.fates.must_fail.argmax()), cover.time
            eventful = np.any(fates.may_fail | fates.may_arrive) or after in flow.switches
            if eventful and has_failed(after):
                return int(record.fates.must_fail.argmax()), after
        if scenario.loop.memory and end - start == scenario.loop.period and len(flow.pieces):
            flow.remember()
            if has_failed(end):
                return int(record.fates.must_fail.argmax()), end
    late = np.flatnonzero(~record.fates.may_arrive)
    return (int(late[0]), scenario.property.horizon) if scenario.property.reach and len(late) else None


def _moves_more_than_its_width(step: Substep) -> bool:
    size = step.tube_low.shape[1]
    return bool(np.any(step.tube_high - step.tube_low > 1.5 * (step.high - step.low)[:, :size] + 1e-12))
