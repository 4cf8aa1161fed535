"""The property that a run must keep."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.sets import Region, Timed


class Fates(NamedTuple):
    """What may happen, and what must, to the states in each box at one instant."""

    may_fail: Bools
    must_fail: Bools
    may_arrive: Bools
    must_arrive: Bools

    @property
    def is_decided(self) -> Bools:
        """Whether every run ends here, in the same way."""
        return self.must_fail | (self.must_arrive & ~self.may_fail)

    def settle(self, lower: Floats, upper: Floats) -> None:
        """Turn bounds on the risk of going on into bounds on the risk, in place. Failure comes first."""
        np.copyto(lower, 0.0, where=self.may_arrive)
        np.copyto(lower, 1.0, where=self.must_fail)
        np.copyto(upper, 0.0, where=self.must_arrive)
        np.copyto(upper, 1.0, where=self.may_fail)


@dataclass(frozen=True)
class Property:
    """A run fails on entering `avoid`, on leaving `stay`, or by not entering `reach` within the horizon."""

    horizon: Fraction
    avoid: Region
    stay: Region
    reach: Region | None
    max_risk: float | None
    """The largest risk that is safe: 0 for a loop without noise, None if the question is only its size."""
    unbounded: bool = False
    """Whether the property is about all time. `horizon` is then only a length for sample runs."""

    def parts(self) -> Iterator[Region]:
        for region in (self.avoid, self.stay, self.reach):
            if region:
                yield from region.walk()

    @property
    def uses_time(self) -> bool:
        return any(part.uses_time for part in self.parts())

    @property
    def switches(self) -> list[Fraction]:
        """The times at which a `during` begins or ends, in order."""
        return sorted({end for part in self.parts() if isinstance(part, Timed) for end in (part.start, part.end)})

    @property
    def final_risk(self) -> float:
        """The risk of a run that is still going at the horizon."""
        return 1.0 if self.reach else 0.0

    def is_settled_by(self, lower: float, upper: float) -> bool:
        return self.max_risk is not None and (upper <= self.max_risk or lower > self.max_risk)

    def fates(self, boxes: Boxes, time: Fraction) -> Fates:
        hits, misses = self.avoid.classify(boxes, time)
        stays, leaves = self.stay.classify(boxes, time)
        arrives, short = self.reach.classify(boxes, time) if self.reach else (np.zeros(1, bool), np.ones(1, bool))
        return Fates(~(misses & stays), hits | leaves, ~short, arrives)

    def judge(self, points: Floats, time: Fraction) -> tuple[Bools, Floats, Floats]:
        """For (n, states) points: which fail, how far they are from failing, and how far from `reach`.

        A state that is not finite fails, and so does one at which `avoid` or `stay` is undefined.
        """
        with np.errstate(all="ignore"):
            to_obstacle = self.avoid.margin(points, time, -np.inf)
            to_exit = -self.stay.margin(points, time, np.inf)
            to_goal = self.reach.margin(points, time, np.inf) if self.reach else np.full(len(points), np.inf)
        broken = ~np.isfinite(points).all(axis=1)
        clearance = np.where(broken, -np.inf, np.minimum(to_obstacle, to_exit))
        return broken | (to_obstacle <= 0) | (to_exit < 0), clearance, np.where(broken, np.inf, to_goal)
