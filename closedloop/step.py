"""Boxes through one step or period, and what the property says of them on the way."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from closedloop.arrays import Bools, Floats, Ints
from closedloop.cover import Cover
from closedloop.flow import Flow
from closedloop.method import Budget
from closedloop.scenario import Scenario
from closedloop.specification import Fates, Property
from closedloop.zonotope import Corners, radius

_BATCH = 4096


def periods(scenario: Scenario) -> Iterator[tuple[Fraction, Fraction]]:
    """The start and end of each step or period. Continuous feedback has just one."""
    horizon = scenario.property.horizon
    period = scenario.loop.period or horizon
    for index in range(math.ceil(horizon / period) if horizon else 0):
        yield index * period, min((index + 1) * period, horizon)


def first_substep(scenario: Scenario) -> Fraction:
    """A length to try first, which divides the period."""
    longest = scenario.property.horizon / 64 or Fraction(1)
    period = scenario.loop.period or longest
    return period / math.ceil(period / longest)


class Record:
    """The fates of a flow's starts so far, taking the order of events into account."""

    def __init__(self, question: Property, count: int) -> None:
        self._question = question
        self.fates = Fates(*np.zeros((4, count), bool))

    def note(self, cover: Cover, pieces: np.ndarray, fates: Fates | None = None) -> Bools:
        """Take in the next cover, whose own `fates` may be known. Returns which sets may fail or arrive in it."""
        now, past = fates or self._question.fates(cover, cover.time), self.fates
        going = ~(past.must_arrive[pieces] | past.must_fail[pieces])
        may_fail = now.may_fail | cover.lost  # a run that is undefined counts as failed
        may_arrive = now.may_arrive & going
        # Within a stretch some runs may arrive before they fail, but the instant that starts it has been seen.
        past.must_fail[pieces] |= going & now.must_fail & ~past.may_arrive[pieces] & ~cover.lost
        past.may_fail[pieces] |= going & may_fail
        past.may_arrive[pieces] |= may_arrive | (going & cover.lost)
        past.must_arrive[pieces] |= going & now.must_arrive & ~past.may_fail[pieces] & (cover.start == cover.end)
        return may_fail | may_arrive


class Stepped(NamedTuple):
    """A row for each branch of the controller's sample. Each box has one or more, and some may hold no run."""

    owners: Ints
    """Each row's box, in order."""
    low: Floats
    high: Floats
    fates: Fates
    """At both ends and every instant between, for closed sets."""
    forms: Floats
    """(rows, states, 2 + states): a centre, slopes for the place ξ in the box, and a remainder that may be infinite."""
    tube: Corners
    """Of the states at every instant."""


def step_boxes(
    scenario: Scenario,
    low: Floats,
    high: Floats,
    start: Fraction,
    end: Fraction,
    budget: Budget,
    *,
    noise: Corners | None = None,
    disturbance: Corners | None = None,
    substeps: int = 4,
) -> Stepped:
    """Enclose the states at `end` of all runs of a `rate` plant that are in the (n, states) boxes at `start`.

    The time is at most one period, and noise named after a state is not added. `noise` gives corners for the noise
    variables, which are 0 otherwise, and `disturbance` replaces the scenario's box; each is one box or one a row.
    A box whose enclosure fails ends unbounded, and may both fail and arrive: more `substeps` mend that.
    """
    size = low.shape[1]
    empty, no_forms = np.empty((0, size)), np.empty((0, size, size + 2))
    parts = [(np.empty(0, int), empty, empty, no_forms, empty, empty, *np.empty((4, 0), bool))]
    for first in range(0, len(low), _BATCH):
        rows = slice(first, first + _BATCH)
        flow = Flow(scenario, (low[rows], high[rows]), budget, order=2, apart=True)
        record, places = Record(scenario.property, len(flow.pieces)), flow.zonotopes[:, :size].copy()
        with np.errstate(all="ignore"):
            record.note(flow.instant(start), flow.pieces)
            if noise:
                flow.assign(flow.noise_rows, *_rows(noise, rows))
            flow.begin(start, _rows(disturbance or scenario.loop.disturbance_box, rows))
            is_rescaled = np.any(flow.zonotopes[:, :size, : 1 + size] != places[flow.pieces], axis=(1, 2))
            record.fates, each = Fates(*(fate[flow.pieces] for fate in record.fates)), np.arange(len(flow.pieces))
            least, most = flow.corners
            for before, after in flow.stretches(start, end, (end - start) / substeps):
                step = flow.attempt(before, after)
                eventful = record.note(cover := flow.cover(step, before, after), each).any()
                least, most = np.minimum(least, cover.corners()[0]), np.maximum(most, cover.corners()[1])
                flow.accept(step)
                if eventful or after in flow.switches:
                    record.note(flow.instant(after), each)
            if end - start == scenario.loop.period:
                flow.remember()
            known, others = np.split(flow.zonotopes[:, :size], [1 + size], axis=2)
            remainder = np.where((is_rescaled | flow.lost)[:, None], np.inf, radius(others))
        parts.append((first + flow.pieces, *flow.corners, np.dstack([known, remainder]), least, most, *record.fates))
    owners, low, high, forms, least, most, *fates = map(np.concatenate, zip(*parts, strict=True))
    return Stepped(owners, low, high, Fates(*fates), forms, (least, most))


def _rows(corners: Corners, rows: slice) -> Corners:
    low, high = corners
    return (low[rows], high[rows]) if low.ndim == 2 else corners
