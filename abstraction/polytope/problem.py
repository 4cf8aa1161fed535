"""A scenario as the polytope method sees it: a map with switches, its uncertainty and a bounded domain."""

from functools import cached_property

import numpy as np

from abstraction.polytope.borders import Examine, borders_of
from abstraction.polytope.noise import Cases, Uncertainty
from abstraction.polytope.switches import Switches
from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.graph import Builder, Graph
from closedloop.method import bounded_domain, cells_for_total
from closedloop.operations import Op
from closedloop.scenario import Scenario
from closedloop.sets import Box, Region

MAX_STATES = 8


class Problem:
    def __init__(self, scenario: Scenario) -> None:
        """Raises `UnsupportedError` if the method cannot take the scenario."""
        loop = scenario.loop
        if loop.continuous:
            raise UnsupportedError("the polytope method needs a `next` plant, and this is a `rate`. Use flowpipe.")
        if len(loop.states) > MAX_STATES:
            raise UnsupportedError(f"the polytope method takes at most {MAX_STATES} states. Use flowpipe.")
        self.scenario, self.size = scenario, len(loop.states)
        given = bounded_domain(scenario, "the polytope method")
        sides = dict(enumerate(zip(given.low, given.high, strict=True)))
        sides |= {axis: (circle.low, circle.high) for axis, circle in loop.periodic.items()}
        self.domain = Box.on(self.size, sides)
        """It has the whole of each circle, so that noise which wraps always lands in a cell."""
        self.walled = [axis for axis in sides if axis not in loop.periodic and axis not in loop.discrete]
        """The axes along which a run can leave the domain."""
        self.steps = scenario.steps
        self.noise = Uncertainty(loop)
        self.prune = min(max(1e-4 * (scenario.property.max_risk or 1e-3) / max(self.steps, 1), 1e-30), 1e-7)
        """A part of the tree with a smaller cap gets no edges of its own."""

    @cached_property
    def borders(self) -> dict[Region, Examine | None]:
        return borders_of(self.scenario, self.noise.is_dense)

    @cached_property
    def switches(self) -> Switches:
        loop, own = self.scenario.loop, self.scenario.loop.dynamics.inputs
        graph = loop.dynamics
        if self.noise.shifted:
            builder = Builder(own + len(self.noise.shifted))
            mean = builder.call(graph.with_inputs(own + len(self.noise.shifted)), Builder.INPUT)
            outputs = [builder.pick(mean, axis) for axis in range(self.size)]
            for place, name in enumerate(self.noise.shifted, start=own):
                axis = loop.states.index(name)
                outputs[axis] = builder.apply(Op.ADD, outputs[axis], builder.pick(Builder.INPUT, place))
            graph = builder.build(outputs)
        return Switches(graph, loop, self.noise.is_dense)

    @cached_property
    def graph(self) -> Graph:
        """The next state, but for the noise's density. It reads the states, the time, a case and the switches."""
        return self.switches.overridden()

    def cases(self, cells: int) -> Cases:
        """For a partition with this many cells."""
        return self.noise.cases(cells_for_total(cells, self.scenario.loop), self.prune)

    def states_in(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """(n, states) boxes, narrowed to the listed values on discrete axes. One that holds none is reversed."""
        low, high = low.copy(), high.copy()
        for axis, values in self.scenario.loop.discrete.items():
            low[:, axis] = np.r_[values, np.inf][np.searchsorted(values, low[:, axis], "left")]
            high[:, axis] = np.r_[-np.inf, values][np.searchsorted(values, high[:, axis], "right")]
        return low, high

    @property
    def layers(self) -> int:
        """How many different maps the steps have."""
        return max(self.steps, 1) if self.scenario.loop.uses_time else 1

    @property
    def widths(self) -> Floats:
        return np.subtract(self.domain.high, self.domain.low)

    @cached_property
    def scale(self) -> Floats:
        """A length on each axis, such that cells should be about as many of them wide on all."""
        widths, spread = self.widths, self.noise.spread
        typical = np.mean((spread / widths)[spread > 0]) if spread.any() else 1.0
        return np.where(spread > 0, spread, typical * widths)
