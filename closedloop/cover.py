"""Where a batch of sets may be during a stretch of time."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes, float_range
from closedloop.enclose import Forms, enclose_forms
from closedloop.graph import Graph
from closedloop.periodic import Circle
from closedloop.rounding import EPS
from closedloop.specification import Property
from closedloop.zonotope import Corners, ball, diagonal


@dataclass(frozen=True, eq=False)
class Cover(Boxes):
    """Boxes of states, and zonotopes that are worked out only if the boxes do not suffice."""

    start: Fraction
    end: Fraction
    make_zonotopes: Callable[[], Floats]
    clock: int | None
    """The zonotopes' column whose symbol goes evenly from −1 at the start to 1 at the end, if there is one."""

    @staticmethod
    def of(
        corners: Corners, start: Fraction, end: Fraction, make_zonotopes: Callable[[], Floats], clock: int | None = None
    ) -> Cover:
        boxes = Boxes.between(*corners)
        return Cover(boxes.low, boxes.high, boxes.is_open, start, end, make_zonotopes, clock)

    @property
    def time(self) -> Fraction:
        """No `during` begins or ends within a stretch, so its middle speaks for all of it."""
        return (self.start + self.end) / 2

    @property
    def lost(self) -> Bools:
        """The sets that could not be enclosed."""
        return np.isinf(self.low[0])

    @cached_property
    def zonotopes(self) -> Floats:
        return self.make_zonotopes()

    def bound(self, graph: Graph, time: Fraction) -> tuple[Floats, Floats]:
        lower, upper = self._bound_between(graph, self.start, self.end)
        if np.any((lower <= 0) & (upper > 0)):
            forms = self.forms(graph)
            lower, upper = np.maximum(lower, forms.lower[:, 0]), np.minimum(upper, forms.upper[:, 0])
        return lower, upper

    def forms(self, graph: Graph) -> Forms:
        """Of a function of the states and the time, in the zonotopes' symbols."""
        inputs, within = self.inputs()
        return enclose_forms(graph, inputs[..., 0], inputs[..., 1:], within=within)

    def inputs(self) -> tuple[Floats, Corners]:
        """Zonotopes and corners of the states and the time."""
        times = [np.full((self.shape[0], 1), time) for time in float_range(self.start, self.end)]
        inputs = np.pad(self.zonotopes, ((0, 0), (0, 1), (0, 1)))
        inputs[:, -1:, 0], inputs[:, -1:, -1] = ball(*times)
        if self.clock:
            inputs[:, -1, self.clock], inputs[:, -1, -1] = inputs[:, -1, -1], 8 * EPS * float(self.end)
        low, high = (np.hstack(pair) for pair in zip(self.corners(), times, strict=True))
        low[self.lost] = np.nan
        return inputs, (low, high)

    def turned(self, axis: int, circle: Circle, turns: Floats) -> Cover:
        """The same states, less whole periods along an axis."""
        low, high = (corner.copy() for corner in self.corners())
        low[:, axis], high[:, axis] = circle.shift(low[:, axis], high[:, axis], turns)

        def make_zonotopes() -> Floats:
            zonotopes = np.pad(self.zonotopes, ((0, 0), (0, 0), (0, 1)))
            centre = zonotopes[:, axis, 0]
            zonotopes[:, axis, 0], zonotopes[:, axis, -1] = ball(*circle.shift(centre, centre, turns))
            return zonotopes

        return Cover.of((low, high), self.start, self.end, make_zonotopes, self.clock)


def may_end(question: Property, corners: Corners, start: Fraction, end: Fraction) -> Bools:
    """Whether a run that keeps within each box may fail or arrive from `start` to `end`, both included."""
    switches = [time for time in question.switches if start <= time <= end]
    found = np.zeros(len(corners[0]), bool)
    with np.errstate(all="ignore"):
        middle, radii = ball(*corners)
        zonotopes = np.dstack([middle, diagonal(radii)])
        for times in (*pairwise(sorted({start, *switches, end})), *zip(switches, switches, strict=True)):
            cover = Cover.of(corners, *times, zonotopes.view)
            fates = question.fates(cover, cover.time)
            found |= fates.may_fail | fates.may_arrive | cover.lost
    return found
