"""Runs from any list of boxes, which the grid first cuts at the seams and into the values of discrete states."""

from dataclasses import dataclass

import numpy as np

from abstraction.grid.axes import cover
from abstraction.grid.cells import discrete_edges
from abstraction.grid.image import Bounds
from abstraction.grid.problem import Problem
from abstraction.grid.rings import cut
from abstraction.grid.step import Field, Stepper
from abstraction.grid.values import Values, endings
from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.initial import START


@dataclass(frozen=True, eq=False)
class Launch:
    parts: Boxes
    owners: Ints
    """Each part's box, in order."""
    is_uncut: Bools
    """Whether a part is all of its box, but for whole periods."""

    @staticmethod
    def of(problem: Problem, low: Floats, high: Floats) -> Launch:
        """From (n, states) corners. A box that holds no value of a discrete state stands for the nearest ones."""
        owners, low, high, offsets = cut(problem.rings, low, high)
        is_round = np.isnan(offsets.sum(axis=1))
        for axis, values in problem.scenario.loop.discrete.items():
            first, last = np.searchsorted(values, low[:, axis]), np.searchsorted(values, high[:, axis], "right") - 1
            nearest = np.array(cover(discrete_edges(values), low[:, axis], high[:, axis])) - 1
            first, last = np.where(first <= last, [first, last], nearest)
            counts = last - first + 1
            rows = np.repeat(np.arange(len(low)), counts)
            picks = np.arange(len(rows)) - (np.cumsum(counts) - counts - first)[rows]
            owners, low, high, is_round = owners[rows], low[rows], high[rows], is_round[rows]
            listed = (picks >= 0) & (picks < len(values))  # any other lies outside the domain
            low[listed, axis] = high[listed, axis] = np.take(values, picks[listed])
        return Launch(Boxes.between(low, high), owners, (np.bincount(owners)[owners] == 1) & ~is_round)

    def values(self, stepper: Stepper, field: Field | None, step: int, *, keep: bool = False) -> Values:
        """Bounds for runs that start in the closed parts, at a step. At the horizon there is no `field`."""
        problem, payoff, parts = stepper.scheme.problem, stepper.payoff, self.parts
        values = Values.filled(parts.shape, payoff.final, payoff.final, stepper.scheme.slopes)
        for rows, part in stepper.bound(field, parts, step, keep=keep) if field else ():
            values.write((rows,), part)
        within = np.broadcast_to(problem.domain.classify(parts, START)[0], parts.shape)
        payoff.settle(values, endings(problem.scenario.property.fates(parts, problem.instant(step)), within))
        return values

    def joined(self, values: Values) -> Bounds:
        """Bounds on each box, from those on the parts."""
        joined = Values(values.lower, values.upper).joined(self.owners)
        return joined.lower, joined.upper

    def uncut(self, planes: Floats) -> tuple[Ints, Floats]:
        """The boxes for which their one part's planes hold, and those planes."""
        return self.owners[self.is_uncut], planes[..., self.is_uncut]
