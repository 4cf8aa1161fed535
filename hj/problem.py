"""A scenario as a level-set problem: which way time runs, and the sets as functions on the nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, UnsupportedError, suggest
from closedloop.initial import START
from closedloop.noise import Gaussian
from closedloop.scenario import Scenario
from closedloop.sets import Box, Inequality, Intersection, Region, Timed, Union
from hj.dynamics import Dynamics
from hj.nodes import Nodes
from hj.settings import Settings

_MOST_STATES = 6


@dataclass(frozen=True, eq=False)
class Problem:
    scenario: Scenario
    settings: Settings
    domain: Box
    periodic: tuple[bool, ...]
    backward: bool
    tube: bool
    dynamics: Dynamics

    @staticmethod
    def of(scenario: Scenario, settings: Settings) -> Problem:
        """Raises if the scenario does not fit."""
        loop, domain = scenario.loop, scenario.domain
        if noisy := [name for name, source in loop.noise.items() if source != Gaussian(0.0)]:
            raise UnsupportedError(
                f"a level set says what can happen, not how likely it is, and `{noisy[0]}` has random noise. "
                "Give its bounds under `disturbance`, or use the grid method."
            )
        if len(loop.states) > _MOST_STATES:
            raise UnsupportedError(
                f"the levelset method takes up to {_MOST_STATES} states, not {len(loop.states)}. Use flowpipe."
            )
        if domain is None or not domain.is_bounded:
            raise UnsupportedError("the levelset method needs a `domain` that bounds every state. Add one.")
        for name in settings.periodic:
            if name not in loop.states:
                raise ScenarioError(f"`periodic` names `{name}`, which is not a state. {suggest(name, loop.states)}")
        needs_value = bool(loop.control or scenario.property.reach)
        backward = needs_value if settings.direction is None else settings.direction == "backward"
        tube = backward if settings.tube is None else settings.tube
        periodic = tuple(name in settings.periodic for name in loop.states)
        dynamics = Dynamics.of(loop, settings.samples, opposed=backward)
        return Problem(scenario, settings, domain, periodic, backward, tube, dynamics)

    def nodes(self, shape: tuple[int, ...]) -> Nodes:
        return Nodes(self.domain, shape, self.periodic)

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
        return time if self.scenario.loop.continuous else float(max(min(math.floor(time), self.horizon - 1), 0))

    @cached_property
    def switches(self) -> set[Fraction]:
        """The loop's times at which a timed set starts or ends."""
        windows = (part for part in self.scenario.property.parts() if isinstance(part, Timed))
        return {end for window in windows for end in (window.start, window.end)}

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


class Margin:
    """A set's margin on the nodes, which is at most 0 inside. It broadcasts to the grid, and is finite."""

    def __init__(self, region: Region, undefined: float, nodes: Nodes, dtype: np.dtype, check: Callable[[], None]):
        self._region, self._undefined, self._nodes, self._dtype, self._check = region, undefined, nodes, dtype, check
        parts = list(region.walk())
        self._windows = [part for part in parts if isinstance(part, Timed)]
        self._moves = any(part.uses_time for part in parts if not isinstance(part, Timed))
        self._axes = set().union(*(_axes(part, len(nodes.shape)) for part in parts))
        self._held: tuple[object, np.ndarray] | None = None

    def at(self, time: Fraction) -> np.ndarray:
        """The same array comes back for as long as the set stays the same."""
        state = time if self._moves else [window.start <= time <= window.end for window in self._windows]
        if self._held is None or self._held[0] != state:
            values = self._sample(time)
            if not np.isfinite(values).all():
                np.nan_to_num(values, copy=False, posinf=self._far, neginf=-self._far)
            self._held = state, values
        return self._held[1]

    def _sample(self, time: Fraction) -> np.ndarray:
        def margin(points: Floats) -> Floats:
            return self._region.margin(points, time, self._undefined)[:, None]

        return self._nodes.tabulate(margin, self._axes, self._dtype, self._check)[0]

    @cached_property
    def _far(self) -> float:
        """Stands for infinity, where the set is absent or undefined: beyond its other values and the domain's size."""
        samples = map(self._sample, {START, *(window.start for window in self._windows)})
        sizes = [float(np.abs(values[np.isfinite(values)]).max(initial=0)) for values in samples]
        return max(*sizes, math.dist(self._nodes.domain.low, self._nodes.domain.high))


def _axes(part: Region, size: int) -> set[int]:
    """The states that the part itself looks at."""
    if isinstance(part, Box):
        return set(np.flatnonzero(np.isfinite(part.low) | np.isfinite(part.high)).tolist())
    if isinstance(part, Inequality):
        return set(part.graph.used_inputs)
    return set() if isinstance(part, Union | Intersection | Timed) else set(getattr(part, "axes", range(size)))
