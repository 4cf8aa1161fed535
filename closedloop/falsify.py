"""The `Falsify` method: a search over starts and disturbances for a run that fails."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.initial import START
from closedloop.method import Budget, Claim, Finding, Method, Witness, whole_setting
from closedloop.scenario import Scenario
from closedloop.simulate import switching_disturbances
from closedloop.witness import Trials, confirm, confirm_patiently, with_period

_ROUNDS, _PATIENCE = 30, 4
_BLOCKS = 64
_UNCONFIRMED = "A simulated run fails, but that is not proved: it grazes the set, is undefined, or is too unstable."
_MOST_VALUES = 1 << 23
"""In the signals of one batch."""


@dataclass(frozen=True, kw_only=True)
class Falsify(Method):
    """Proves a loop without noise unsafe, by finding a run whose enclosure fails. Finding none proves nothing."""

    name: ClassVar[str] = "falsify"
    claim: ClassVar[Claim] = Claim.PROVED

    takes_unbounded: ClassVar[bool] = True

    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", whole_setting("seed", self.seed, 0))

    def solve(self, scenario: Scenario, budget: Budget, suspects: Floats | None = None) -> Iterator[Finding]:
        """With `suspects`, the search sets out from those starts."""
        if scenario.loop.is_random:
            raise UnsupportedError("a witness is a run of a loop without noise. Use another method.")
        if scenario.property.unbounded and scenario.property.reach:
            raise UnsupportedError("no finite run shows that `reach` is never entered. Give a finite `horizon`.")
        search = _Search(with_period(scenario), np.random.default_rng(self.seed), budget)
        for witness in search.rounds(suspects):
            if witness:
                yield Finding(1.0, 1.0, self.claim, start=tuple(witness.states[0].tolist()), witness=witness)
                return
            limit = _UNCONFIRMED if search.unconfirmed else "No failing run was found."
            yield Finding(0.0, 1.0, self.claim, limit, details={"runs": search.runs})


class _Search:
    def __init__(self, scenario: Scenario, generator: np.random.Generator, budget: Budget) -> None:
        self.scenario, self.generator, self.budget = scenario, generator, budget
        self.steps = math.ceil(scenario.property.horizon / (scenario.loop.period or 1))
        self.box = scenario.loop.disturbance_box
        self.size = len(scenario.loop.states)
        most = _MOST_VALUES // max(self.steps * len(self.box[0]), 1)
        self.population = max(min(512 if scenario.loop.continuous else 4096, most), 16)
        self.runs, self.unconfirmed = 0, False

    def rounds(self, suspects: Floats | None) -> Iterator[Witness | None]:
        scenario, report = self.scenario, self.budget.report
        starts = scenario.initial.sample(self.population, self.generator) if suspects is None else suspects
        # Enclosing a few runs is quicker than simulating many, and most unsafe loops fail from a corner.
        report("searching for a failing run", 0)
        yield confirm(scenario, self._random(starts, 16), self.budget) if self.steps <= 10_000 else None

        trials, best, stale = self._random(starts, self.population), np.inf, 0
        for round_ in range(_ROUNDS):
            report("searching for a failing run", round_ / _ROUNDS)
            runs = trials.run(scenario, self.budget)
            self.runs += len(trials)
            order = np.lexsort((runs.clearance, ~runs.failed))
            if runs.failed.any():
                self.unconfirmed = True
                yield confirm_patiently(scenario, trials[order[: min(int(runs.failed.sum()), 4)]], self.budget)
            else:
                yield None
            clearance, leaders = float(runs.clearance[order[0]]), trials[order[:4]]
            best, stale = (clearance, 0) if clearance < best - 1e-3 * abs(clearance) else (best, stale + 1)
            if stale == _PATIENCE or (self.unconfirmed and round_ >= 2):
                break
            trials = self._improve(leaders)
        if scenario.loop.continuous and not self.unconfirmed:  # a thin obstacle can lie between a simulation's instants
            yield confirm_patiently(scenario, leaders[:1], self.budget, 4000)

    def _random(self, starts: Floats, count: int) -> Trials:
        if not self.scenario.loop.disturbance:
            starts = self.generator.permutation(np.unique(starts[: 4 * count], axis=0))[:count]
            return Trials(starts, np.empty((len(starts), self.steps, 0)))
        signal, signals = (
            switching_disturbances(self.scenario, count, self.generator),
            np.empty((count, self.steps, len(self.box[0]))),
        )
        for step in range(self.steps):
            self.budget.check()
            signals[:, step] = signal()
        return Trials(np.resize(starts, (count, self.size)), np.clip(signals, *self.box))

    def _improve(self, leaders: Trials) -> Trials:
        """The leaders, steps down the best one's slope, and random changes to all."""
        batches = [leaders, self._descend(leaders[:1]), self._mutate(leaders)]
        trials = Trials(np.vstack([part.starts for part in batches]), np.vstack([part.signals for part in batches]))
        allowed = self.scenario.initial.region.margin(trials.starts, START, np.inf) <= 0
        return trials[allowed] if allowed.any() else leaders

    def _span(self, start: Floats) -> tuple[Floats, Floats]:
        """The corners of the part of the initial set that holds a start."""
        part = min(self.scenario.initial.parts, key=lambda part: part.region.margin(start[None], START, np.inf)[0])
        return part.low, part.high

    def _descend(self, leader: Trials) -> Trials:
        """A step against the sign of each slope, which for a linear loop ends at the worst run of all."""
        (low, high), width, count = self._span(leader.starts[0]), self.box[1] - self.box[0], len(self.box[0])
        blocks = max(min(self.steps, _BLOCKS, self.population // max(count, 1)), 1)
        block_of = np.arange(self.steps) * blocks // max(self.steps, 1)

        def moved(moves: Floats) -> Trials:
            pushes = moves[:, self.size :].reshape(len(moves), blocks, count)[:, block_of]
            return Trials(leader.starts + moves[:, : self.size] * (high - low), leader.signals + pushes * width)

        nudges = 1e-4 * np.eye(self.size + blocks * count)
        clearance = moved(np.vstack([0 * nudges[:1], nudges])).run(self.scenario, self.budget).clearance
        with np.errstate(invalid="ignore"):
            slope = np.nan_to_num(clearance[1:] - clearance[0], posinf=0, neginf=0)
        directions = np.array([np.sign(slope), np.sign(slope), slope / (np.abs(slope).max() or 1)])
        directions[1, : self.size] = 0  # in case the start is at the edge of a round set
        trials = moved(-(0.5 ** np.arange(10)[:, None, None] * directions).reshape(-1, len(slope)))
        return Trials(np.clip(trials.starts, low, high), np.clip(trials.signals, *self.box))

    def _mutate(self, leaders: Trials) -> Trials:
        generator, count = self.generator, self.population // 2
        parents = generator.integers(len(leaders), size=count)
        low, high = np.array([self._span(start) for start in leaders.starts])[parents].swapaxes(0, 1)
        scale = 10 ** generator.uniform(-3, 0, (count, 1))
        starts = np.clip(leaders.starts[parents] + scale * (high - low) * generator.normal(size=low.shape), low, high)
        first, last = np.sort(generator.integers(self.steps + 1, size=(2, count, 1, 1)), axis=0)
        window = (first <= np.arange(self.steps)[:, None]) & (np.arange(self.steps)[:, None] < last)
        corners = np.where(generator.random((count, 1, len(self.box[0]))) < 0.5, *self.box)
        return Trials(starts, np.where(window, corners, leaders.signals[parents]))
