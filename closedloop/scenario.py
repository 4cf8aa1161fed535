"""The question: a loop, its uncertainty, where it starts and what it must do."""

import builtins
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from closedloop.arrays import Floats
from closedloop.graph import Graph
from closedloop.initial import Initial
from closedloop.noise import Gaussian, Noise
from closedloop.periodic import Circle
from closedloop.sets import Box
from closedloop.specification import Property


@dataclass(frozen=True, eq=False)
class Loop:
    """Sensors, controller and plant.

    The inputs of `dynamics` are, in order: the states, the time, the noise variables, the disturbances, the
    controls and the outputs of `sampler`. Noise named after a state is not among them: it is added after the step.
    """

    states: tuple[str, ...]
    dynamics: Graph
    """Gives the next state or, if `continuous`, the rate."""
    continuous: bool
    period: Fraction | None
    """The time between draws of the noise and samples of the controller: 1 for a map, None if there are none."""
    sampler: Graph | None
    """The controller's values that a `rate` plant sees held for a period. It has the other inputs above."""
    noise: Mapping[str, Noise]
    disturbance: Mapping[str, tuple[float, float]]
    control: Mapping[str, tuple[float, float]]
    """Free inputs, chosen to keep the property before the disturbance answers."""
    reward: Graph | None = None
    """What a step or period earns, from the values at its start. It has the inputs of `sampler`."""
    periodic: Mapping[int, Circle] = field(default_factory=dict)
    """By axis. `dynamics` wraps what it reads, but may give any value that stands for the next state."""
    discrete: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    """By axis, the values in order. From these, a step gives exactly one of them or is undefined."""
    memory: Mapping[int, int] = field(default_factory=dict)
    """For each of the controller's own states beside a `rate` plant, by axis: the input of `dynamics` that holds its
    next value. The state has no rate, and takes that value at the period's end, before the noise lands."""

    @property
    def noise_variables(self) -> tuple[str, ...]:
        return tuple(name for name in self.noise if name not in self.states)

    @property
    def jumps(self) -> bool:
        """Whether the state may jump at the end of a step or period."""
        return not self.continuous or bool(self.noise or self.memory)

    @property
    def is_random(self) -> bool:
        return any(noise != Gaussian(0.0) for noise in self.noise.values())

    @property
    def disturbance_box(self) -> tuple[Floats, Floats]:
        low, high = np.reshape(list(self.disturbance.values()), (-1, 2)).T
        return low, high

    @property
    def uses_time(self) -> bool:
        return any(len(self.states) in graph.used_inputs for graph in (self.dynamics, self.sampler) if graph)


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    loop: Loop
    initial: Initial
    domain: Box | None
    """On a periodic axis it is an arc or exactly the circle, and on a discrete one it spans the values."""
    property: Property

    @builtins.property
    def steps(self) -> int:
        """The steps or periods that begin before the horizon. Continuous feedback has just one."""
        horizon = self.property.horizon
        return math.ceil(horizon / (self.loop.period or horizon or 1))

    @builtins.property
    def is_random(self) -> bool:
        """Whether the risk can be other than 0 or 1."""
        return self.loop.is_random or bool(self.initial.noise)
