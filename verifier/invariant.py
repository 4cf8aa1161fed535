"""Results that hold an invariant set, and the free space that it lies in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from abstraction.invariant.cells import Cells
from abstraction.invariant.inner import FreeSpace, inner_boxes
from abstraction.invariant.method import holds
from closedloop.arrays import Bools, Floats
from closedloop.method import Budget, bounded_domain, share_setting
from closedloop.network import as_batch
from verifier.result import Result
from verifier.scenario import Scenario

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class InvariantResult(Result):
    @property
    def share(self) -> float:
        """At most the share of the domain's free states that the set holds."""
        return float(self.finding.details.get("share", 0.0))  # type: ignore[arg-type]

    @property
    def boxes(self) -> tuple[Floats, Floats]:
        """The (n, states) corners of the set's cells."""
        if "members" not in self.finding.arrays:
            low, high = np.empty((2, 0, len(self.scenario.loop.states)))
            return low, high
        members = self.finding.arrays["members"]
        return Cells.of(self.scenario, members.shape).corners(np.flatnonzero(members))

    def contains(self, points: ArrayLike) -> Bools:
        """Which of the (n, states) points lie in the set. No run from one of those fails."""
        return holds(self.scenario, self.finding, as_batch(points, len(self.scenario.loop.states), "points"))

    def figure(self) -> Figure:
        from verifier.report.invariant import draw_invariant  # matplotlib is slow to import

        return draw_invariant(self)


def free_space(scenario: Scenario, coverage: float = 0.95) -> FreeSpace:
    """Boxes of the domain that are proved to lie in `stay` and outside `avoid`, such as a robot's free poses.

    They are split until they provably hold `coverage` of all such states, or until four million are undecided.
    """
    domain = bounded_domain(scenario, "the free space")
    return inner_boxes(scenario.property, domain, share_setting("coverage", coverage), Budget())
