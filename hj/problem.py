"""A scenario as a level-set problem: whether it fits, which way time runs, and the times that matter."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.method import bounded_domain
from closedloop.noise import Gaussian
from closedloop.scenario import Scenario
from closedloop.sets import Box, Timed
from hj.dynamics import Dynamics
from hj.nodes import Nodes
from hj.settings import Settings

_MOST_STATES = 6


@dataclass(frozen=True, eq=False)
class Problem:
    scenario: Scenario
    settings: Settings
    domain: Box
    backward: bool
    tube: bool
    dynamics: Dynamics

    @staticmethod
    def of(scenario: Scenario, settings: Settings) -> Problem:
        """Raises if the scenario does not fit."""
        loop = scenario.loop
        if noisy := [name for name, source in loop.noise.items() if source != Gaussian(0.0)]:
            raise UnsupportedError(
                f"a level set says what can happen, not how likely it is, and `{noisy[0]}` has random noise. "
                "Give its bounds under `disturbance`, or use the grid method."
            )
        if len(loop.states) > _MOST_STATES:
            raise UnsupportedError(
                f"the levelset method takes up to {_MOST_STATES} states, not {len(loop.states)}. Use flowpipe."
            )
        if loop.discrete or loop.memory:
            name = loop.states[min([*loop.discrete, *loop.memory])]
            raise UnsupportedError(f"a level set needs states that flow, and `{name}` jumps. Use grid or flowpipe.")
        domain = bounded_domain(scenario, "the levelset method")
        needs_value = bool(loop.control or scenario.property.reach)
        backward = needs_value if settings.direction is None else settings.direction == "backward"
        tube = backward if settings.tube is None else settings.tube
        dynamics = Dynamics.of(loop, settings.samples, opposed=backward)
        return Problem(scenario, settings, domain, backward, tube, dynamics)

    def nodes(self, shape: tuple[int, ...]) -> Nodes:
        return Nodes(self.domain, shape, self.scenario.loop.periodic)

    @property
    def horizon(self) -> Fraction:
        return self.scenario.property.horizon

    @property
    def sign(self) -> int:
        """Backward, the solver tracks the starts that fail. With `reach`, users see the others: it times this."""
        return -1 if self.backward and self.scenario.property.reach else 1

    @property
    def title(self) -> str:
        kind = "tube" if self.tube else "set"
        return f"reach-avoid {kind}" if self.sign < 0 else f"{'backward' if self.backward else 'forward'} {kind}"

    def clock(self, elapsed: Fraction) -> Fraction:
        """The loop's time, once the solver has covered `elapsed`. It is its own inverse."""
        return self.horizon - elapsed if self.backward else elapsed

    def plant_time(self, time: float) -> float:
        """The `t` that the dynamics see. A map sees the number of its step."""
        return time if self.scenario.loop.continuous else float(max(min(math.floor(time), self.scenario.steps - 1), 0))

    @cached_property
    def switches(self) -> set[Fraction]:
        """The loop's times at which a timed set starts or ends, or a map changes."""
        windows = (part for part in self.scenario.property.parts() if isinstance(part, Timed))
        steps = range(self.scenario.steps) if self.dynamics.uses_time and not self.scenario.loop.continuous else ()
        return {end for window in windows for end in (window.start, window.end)}.union(map(Fraction, steps))

    def saved_times(self, count: int) -> list[Fraction]:
        """Those of the settings, or else `count` of them. The horizon is always one."""
        wanted = self.settings.times or count
        if isinstance(wanted, int):
            times = {self.horizon * index / max(wanted - 1, 1) for index in range(wanted) if wanted > 1}
            if not self.scenario.loop.continuous:
                times = {Fraction(round(time)) for time in times}
        else:
            times = {self.instant(time, "times") for time in wanted}
        return sorted({*times, self.horizon})

    def instant(self, time: float, name: str) -> Fraction:
        """A caller's time as an exact decimal."""
        if not 0 <= time <= float(self.horizon) * (1 + 1e-12):
            raise ScenarioError(f"`{name}` must lie from 0 to the horizon, {float(self.horizon):g}, but has {time:g}.")
        return self.horizon if time >= float(self.horizon) else Fraction(repr(float(time)))
