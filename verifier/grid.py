"""Results of the grid method."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, cast

from numpy.typing import ArrayLike

from abstraction.grid import Grid
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from verifier.region import SafeRegion
from verifier.result import Result, as_starts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Reward(NamedTuple):
    lower: float
    upper: float


class GridResult(Result):
    @property
    def expected_reward(self) -> Reward:
        """Proved bounds on the expected sum of `reward` that hold from every start, under every disturbance."""
        if isinstance(stored := self.finding.details.get("reward"), dict):
            return Reward(**stored)
        self.reward_at([self.scenario.initial.parts[0].low])  # raises, with the reason, unless time ran out
        return Reward(-math.inf, math.inf)

    def reward_at(self, points: ArrayLike) -> tuple[Floats, Floats]:
        """Proved lower and upper bounds on the expected sum of `reward` from each of the (n, states) starts."""
        starts = as_starts(self, points)
        return cast(Grid, self.method).reward_on(self.scenario, self.finding, Boxes.between(starts, starts))

    def safe_region(self, p: float | None = None, *, cells: int | None = None) -> SafeRegion:
        """The starts proved to have a risk of at most `p`, by default `max_risk`."""
        return SafeRegion.of(self, p, cells=cells)

    def plot_reward(self) -> Figure:
        """The maps of the lower and the upper bound on the expected reward."""
        from verifier.report.maps import draw_reward  # matplotlib is slow to import

        return draw_reward(self, self.reward_at)
