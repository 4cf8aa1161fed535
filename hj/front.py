"""A problem's level-set function, on its way from time 0 to the horizon.

Forward, φ starts as the initial set's margin and φ_t + max p·f = 0. Backward, φ is at most 0 where a run fails, time
counts down from the horizon, and φ_t + min_u max_d p·(−f) = 0. If nothing changes with time, a tube clips H at 0,
dissipation included. That lets a run wait, which is wrong when the clock matters; then the sets are imposed after each
step instead (Fisac, Chen, Tomlin and Sastry, HSCC 2015).
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from closedloop.errors import UnsupportedError
from closedloop.initial import START
from closedloop.sets import EVERYWHERE, NOWHERE
from hj.band import Band, band_level
from hj.hamiltonian import Hamiltonian
from hj.layout import Layout
from hj.margin import Margin
from hj.nodes import Nodes
from hj.problem import Problem
from hj.stepper import Stepper

_FEWEST_STEPS = 75
"""At a CFL number of 1, if the dynamics or a set change by themselves, which the CFL condition does not see."""
_MOST_STEPS = 1e7


class Front:
    """Takes no memory to speak of until `begin`."""

    def __init__(self, problem: Problem, nodes: Nodes, check: Callable[[], None]) -> None:
        self.problem, self.nodes, self._check = problem, nodes, check
        self.layout = Layout(nodes, problem.settings.precision, small_tiles=bool(problem.settings.band))
        self.hamiltonian = Hamiltonian(problem.dynamics, self.layout, problem.backward)
        question = problem.scenario.property
        self._avoid = Margin(question.avoid, -np.inf, self.layout, check)
        self._stay = Margin(question.stay, np.inf, self.layout, check)
        self._reach = Margin(question.reach or NOWHERE, np.inf, self.layout, check)
        self._is_timed = problem.dynamics.uses_time or (problem.backward and question.uses_time)
        self._sees_clock = problem.dynamics.uses_time or question.uses_time
        self._stops = sorted({problem.horizon, *map(problem.clock, problem.switches)})
        self.elapsed, self.steps = START, 0
        self._band: Band | None = None
        self._swept: np.ndarray | None = None
        self._level = math.inf

    @property
    def can_resume(self) -> bool:
        """Whether `values` are all that `begin` needs to go on from here."""
        return self.problem.backward or not (self.problem.tube and self._is_timed)

    def memory(self, kept: int) -> float:
        """The bytes needed with that many times kept."""
        working = 3 + 2  # the stepper's buffers; the sets' margins, and temporaries
        return self.layout.dtype.itemsize * float(
            working * self.layout.size + kept * self.nodes.count + 2 * self.hamiltonian.entries
        )

    def begin(self, resume: tuple[Fraction, np.ndarray] | None = None) -> None:
        """Start at time 0, or from the values that were kept at another."""
        problem, settings = self.problem, self.problem.settings
        self._longest_step(START)
        limits = (-np.inf, np.inf)
        if problem.tube and not self._is_timed:
            limits = (0.0, np.inf) if problem.sign > 0 else (-np.inf, 0.0)
        self.stepper = Stepper(self.hamiltonian, settings.scheme, settings.order, limits)
        values = self.stepper.values
        if not problem.backward:
            values[...] = self.initial()
        else:
            values[...] = np.inf if problem.sign > 0 else -np.inf
            self._impose(problem.horizon, goal=True, walls=True)
        if settings.band and (level := band_level(values, settings.band)) < math.inf:
            self._band, self._level = Band(self.layout, level), level
            np.clip(values, -level, level, out=values)
        self.stepper.calibrate()
        if resume:
            self.elapsed = resume[0]
            np.multiply(resume[1], problem.sign, out=values)
        if not self.can_resume:
            self._swept = values.copy()
        self.stepper.mend_ghosts()

    def initial(self) -> np.ndarray:
        """The initial set's margin."""
        return Margin(self.problem.scenario.initial.region, np.inf, self.layout, self._check).at(START)

    def sets(self, time: Fraction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The margins of `avoid`, `stay` and `reach` at the loop's time."""
        return self._avoid.at(time), self._stay.at(time), self._reach.at(time)

    def advance(self, until: Fraction) -> Iterator[None]:
        """Take the steps that end by then, with a pause after each. Steps land on switches and on the horizon."""
        while self.elapsed < until:
            stop = self._stops[bisect_right(self._stops, self.elapsed)]
            after = self._next_instant(stop, self._longest_step(self.elapsed))
            if self.problem.dynamics.uses_time:  # the loop may speed up within the step
                after = min(after, self._next_instant(stop, self._longest_step(after)))
            if after > until:
                return
            self._step(after)
            self.elapsed, self.steps = after, self.steps + 1
            if self._swept is not None:
                np.minimum(self._swept, self.stepper.values, out=self._swept)
            yield

    def write(self, time: Fraction, out: np.ndarray) -> None:
        """After `advance(time)`, the values as users see them: at most 0 in the set.

        The last part of the way is a step aside, so that the times that are kept do not change the answer.
        """
        if aside := time > self.elapsed:
            self._step(time)
        np.multiply(self.stepper.values, self.problem.sign, out=out)
        if self._swept is not None:
            np.minimum(out, self._swept, out=out)
        if aside:
            self.stepper.undo()
            if self._band:
                self._band.forget()

    def _next_instant(self, stop: Fraction, longest: float) -> Fraction:
        now = float(self.elapsed)
        return stop if now + longest * (1 + 1e-6) >= float(stop) else Fraction(now + longest)

    def _longest_step(self, elapsed: Fraction) -> float:
        problem, horizon = self.problem, float(self.problem.horizon)
        self.hamiltonian.move_to(problem.plant_time(float(problem.clock(elapsed))), self._check)
        speed = self.hamiltonian.speed / problem.settings.cfl
        if speed * horizon > _MOST_STEPS:
            raise UnsupportedError(
                f"the loop is so fast at some node that a level set would need {speed * horizon:.2g} steps. "
                "Use a `domain` that leaves such states out, fewer cells or a shorter horizon."
            )
        if horizon and self._sees_clock:
            speed = max(speed, _FEWEST_STEPS / (horizon * problem.settings.cfl))
        return 1 / speed if speed else math.inf

    def _step(self, after: Fraction) -> None:
        problem, question = self.problem, self.problem.scenario.property
        start, end = (float(problem.clock(elapsed)) for elapsed in (self.elapsed, after))
        if not problem.scenario.loop.continuous:  # every stage belongs to one step of the map
            start = end = 0.5 * (start + end)
        goal = problem.backward and problem.tube and self._is_timed
        has_walls = question.avoid is not NOWHERE or question.stay is not EVERYWHERE
        walls = goal or (problem.sign < 0 and has_walls)
        tiles = self._band.active_tiles(self.stepper.buffers, goal) if self._band else self.layout.tiles
        self.stepper.step(
            float(after - self.elapsed),
            lambda share: problem.plant_time(start * (1 - share) + end * share),
            tiles,
            self._check,
        )
        if goal or walls:
            self._impose(problem.clock(after), goal, walls)
            self.stepper.mend_ghosts()

    def _impose(self, time: Fraction, goal: bool, walls: bool) -> None:
        """Runs succeed in the goal, but fail in the walls."""
        question, values = self.problem.scenario.property, self.stepper.values
        avoid, stay, reach = self.sets(time)
        if goal and question.reach:
            np.maximum(values, -reach, out=values)
        if walls and question.avoid is not NOWHERE:
            np.minimum(values, avoid, out=values)
        if walls and question.stay is not EVERYWHERE:
            np.minimum(values, -stay, out=values)
        if self._band:
            np.clip(values, -self._level, self._level, out=values)
