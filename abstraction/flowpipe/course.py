"""A batch of starts taken through the whole horizon, one cover after another."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from abstraction.flowpipe.merge import tidy
from abstraction.flowpipe.randomness import Randomness
from closedloop.arrays import Bools, Floats
from closedloop.cover import Cover
from closedloop.flow import Flow
from closedloop.method import Budget
from closedloop.rounding import EPS, normal_tail
from closedloop.scenario import Scenario
from closedloop.step import periods
from closedloop.substep import Substep
from closedloop.zonotope import Corners


@dataclass(frozen=True)
class Effort:
    substep: Fraction
    order: int
    branches: int
    """How many sets a start may have. With 1, a decision gives the hull of its branches."""


class Course(ABC):
    """Each run from a start is in one of that start's sets, but for a chance that is charged to `spent`."""

    def __init__(self, scenario: Scenario, starts: Corners, effort: Effort, budget: Budget) -> None:
        self.scenario, self.effort, self.randomness = scenario, effort, Randomness(scenario, effort.branches)
        symbols, apart = self.randomness.symbols, effort.branches > 1
        self.flow = Flow(scenario, starts, budget, order=effort.order, reserved=symbols, apart=apart)
        self.spent = np.zeros(len(starts[0]))
        self.crowded = np.zeros(len(starts[0]), bool)
        """Whether some of a start's sets had to be merged."""

    @abstractmethod
    def visit(self, cover: Cover, step: Substep | None) -> Bools:
        """Take in an instant, or a substep. Returns the sets that go no further."""

    @abstractmethod
    def landed(self, mixing: Floats | None) -> None:
        """A step or period has ended. `mixing` is from `Randomness.land`."""

    def total(self, chances: Floats | Bools | float) -> Floats:
        """For each start, `spent` and a chance for each of its sets, rounded up."""
        pieces = self.flow.pieces
        added = np.bincount(pieces, chances * self.flow.weights, len(self.spent))
        return (self.spent + added) * (1 + (len(pieces) + 4) * EPS)

    def run(self, disturbance: Corners) -> None:
        flow, loop = self.flow, self.scenario.loop
        with np.errstate(all="ignore"):
            self._charge(self.randomness.tail)
            self.randomness.scatter(flow)
            self._look(Fraction(0))
            for start, end in periods(self.scenario):
                if not len(flow.pieces):
                    return
                self.randomness.draw(flow)
                self._charge(self.randomness.tail)
                flow.begin(start, disturbance)
                self._drop_rare()
                if loop.continuous:
                    self._move(start, end)
                if end - start == loop.period and len(flow.pieces):
                    self._land(end)

    def _charge(self, chances: Floats | float) -> None:
        if self.randomness.symbols:
            self.spent = self.total(chances)

    def _drop_rare(self) -> None:
        """A branch that needs a rare Gaussian is charged in full, since following it would count it as certain."""
        if self.randomness.symbols and self.flow.apart:
            chances = normal_tail(self.randomness.reach * self.flow.rarity * (1 - 4 * EPS))[1]
            is_rare = (self.flow.rarity > 0) & (chances < self.randomness.affordable)
            self._charge(chances * is_rare)
            self.flow.keep(~is_rare)

    def _move(self, start: Fraction, end: Fraction) -> None:
        flow = self.flow
        for before, after in flow.stretches(start, end, self.effort.substep):
            if not len(flow.pieces):
                return
            step = flow.attempt(before, after)
            ended = self.visit(flow.cover(step, before, after), step)
            flow.accept(step)
            flow.keep(~ended)
            if self.scenario.property.reach or after in flow.switches:
                self._look(after)

    def _land(self, time: Fraction) -> None:
        flow, jumps = self.flow, self.scenario.loop.jumps
        if jumps:
            flow.remember()
            self.landed(self.randomness.land(flow))
        if flow.apart:
            self.crowded[tidy(flow, self.effort.branches)] = True
        if jumps:
            self._look(time)

    def _look(self, time: Fraction) -> None:
        if len(self.flow.pieces):
            self.flow.keep(~self.visit(self.flow.instant(time), None))
