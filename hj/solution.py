"""Questions to a finished level set."""

from fractions import Fraction
from numbers import Real

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, UnsupportedError, shorten
from closedloop.method import Budget, Finding
from closedloop.scenario import Scenario
from hj.front import Front
from hj.problem import Problem
from hj.settings import Settings


class Solution:
    """Times count the solver's way: forward from the start, and backward as the time that is left."""

    def __init__(self, scenario: Scenario, settings: Settings, finding: Finding) -> None:
        if "values" not in finding.arrays:
            raise ScenarioError("the run stopped before it had a level set. Run it again with a longer time-out.")
        self.problem = Problem.of(scenario, settings)
        self.times, self.values = finding.arrays["times"], finding.arrays["values"]
        self.nodes = self.problem.nodes(self.values.shape[1:])
        self._latest: tuple[Fraction, np.ndarray] | None = None

    def instant(self, time: float | None) -> Fraction:
        """A caller's time. None stands for the horizon."""
        if time is not None and (not isinstance(time, Real) or isinstance(time, bool)):
            raise ScenarioError(f"`time` must be one number, but is `{shorten(time)}`.")
        instant = self.problem.horizon if time is None else self.problem.instant(time, "time")
        if float(instant) > self.times[-1]:
            raise ScenarioError(f"the level set stops at time {self.times[-1]:g}. Ask for a time up to that.")
        return instant

    def values_at(self, time: Fraction) -> np.ndarray:
        """On the nodes. A time that was not kept is solved for from the one before: a blend would blur fronts."""
        slack = 1e-12 * float(self.problem.horizon)
        before = int(np.searchsorted(self.times, float(time) + slack, side="right")) - 1
        if before >= 0 and self.times[before] >= float(time) - slack:
            return self.values[before]
        latest = self._latest
        if latest is None or latest[0] != time:
            front = Front(self.problem, self.nodes, Budget().check)
            resumes = before >= 0 and front.can_resume
            front.begin((Fraction(self.times[before]), self.values[before]) if resumes else None)
            for _ in front.advance(time):
                pass
            latest = time, np.empty_like(self.values[0])
            front.write(time, latest[1])
            self._latest = latest
        return latest[1]

    def value_at(self, points: Floats, time: Fraction) -> Floats:
        self._check_covered(points)
        return self.nodes.interpolate(self.values_at(time), points)

    def best_inputs(self, points: Floats, time: Fraction) -> tuple[Floats, Floats]:
        """The (n, controls) values that best keep the property, and the (n, disturbances) worst answers to them."""
        problem, loop = self.problem, self.problem.scenario.loop
        if not problem.backward:
            raise UnsupportedError("the best inputs come from a backward level set. Set `direction` to backward.")
        self._check_covered(points)
        uphill = problem.sign * self.nodes.gradient(self.values_at(time), points)
        inputs = problem.dynamics.best_inputs(points, problem.plant_time(float(problem.clock(time))), uphill)
        first_control = inputs.shape[1] - len(loop.control)
        return inputs[:, first_control:], inputs[:, first_control - len(loop.disturbance) : first_control]

    def _check_covered(self, points: Floats) -> None:
        if len(outside := points[~self.nodes.covers(points)]):
            raise ScenarioError(
                f"the point {outside[0].tolist()} lies outside the `domain`, where the level set has no value. "
                "Leave it out, or enlarge the domain."
            )
