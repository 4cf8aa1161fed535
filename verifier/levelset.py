"""Results of the levelset method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from closedloop.arrays import Floats
from closedloop.errors import UnsupportedError
from closedloop.network import as_batch
from hj import LevelSet
from hj.solution import Solution
from verifier.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class LevelSetResult(Result):
    """The set is where the value is at most 0. It is an estimate, whatever the verdict rests on.

    Forward, it holds the states that runs get to at `time` (or, as a tube, by then). Backward, `time` is the time that
    is left, and the set holds the starts that can fail or, if the property has `reach`, those that succeed.
    Either way `time` runs from 0 to the horizon, which is the default.
    """

    @cached_property
    def solution(self) -> Solution:
        assert isinstance(self.method, LevelSet)
        return Solution(self.scenario, self.method, self.finding)

    @property
    def times(self) -> Floats:
        """The times that were kept."""
        return self.solution.times

    @property
    def values(self) -> np.ndarray:
        """(times, nodes of the first state, nodes of the second, ...)."""
        return self.solution.values

    @property
    def nodes(self) -> tuple[Floats, ...]:
        """Each state's coordinates."""
        return self.solution.nodes.axes

    def value_at(self, points: ArrayLike, time: float | None = None) -> Floats:
        """The value at (n, states) points of the domain. A time that was not kept is solved for again."""
        return self.solution.value_at(self._points(points), self.solution.instant(time))

    def control_at(self, points: ArrayLike, time: float | None = None) -> Floats:
        """The (n, controls) values that best keep the property, with `time` left."""
        if not self.scenario.loop.control:
            raise UnsupportedError("the scenario has no `control` to choose. `disturbance_at` gives the worst input.")
        return self.solution.best_inputs(self._points(points), self.solution.instant(time))[0]

    def disturbance_at(self, points: ArrayLike, time: float | None = None) -> Floats:
        """The (n, disturbances) values that do the most harm, against the best control if there is one."""
        return self.solution.best_inputs(self._points(points), self.solution.instant(time))[1]

    def figure(self, axes: Sequence[str] | None = None, at: Mapping[str, float] | None = None) -> Figure:
        """Fronts over time in the plane of two states. `at` says where to slice the others."""
        if "values" not in self.finding.arrays:
            return super().figure()
        from verifier.report.fronts import draw_fronts  # matplotlib is slow to import

        return draw_fronts(self, axes, at or {})

    def _draw_on(self, axes: Axes) -> None:
        from verifier.report.fronts import draw_main_fronts

        if "values" in self.finding.arrays and len(self.nodes) > 1:
            draw_main_fronts(axes, self)
        else:
            super()._draw_on(axes)

    def _points(self, points: ArrayLike) -> Floats:
        return as_batch(points, len(self.scenario.loop.states), "points")
