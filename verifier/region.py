"""The p-safe region: the starts from which the risk is proved to be at most p."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError, shorten
from closedloop.method import Claim, bounded_domain, cells_for_total, cells_per_axis, whole_setting
from verifier.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TILES = 1 << 16
_MOST_TILES = 1 << 24


@dataclass(frozen=True, eq=False, repr=False)
class SafeRegion:
    """For any result that answers `risk_at`. The map and the volume are worked out when they are first used."""

    result: Result
    p: float
    edges: tuple[Floats, ...]
    """Of the map's tiles, which cover the domain. On a discrete axis, each tile stands for one value in order."""

    @staticmethod
    def of(result: Result, p: float | None = None, *, cells: int | None = None) -> SafeRegion:
        """`p` is `max_risk` by default, and `cells` the map's tiles on each axis."""
        scenario, loop = result.scenario, result.scenario.loop
        p = scenario.property.max_risk if p is None else p
        if isinstance(p, bool) or not isinstance(p, Real) or not 0 <= float(p) <= 1:
            raise ScenarioError(
                f"`p` must be a probability from 0 to 1, but is `{shorten(p)}`. Give one, such as 0.01."
            )
        domain = bounded_domain(scenario, "the safe region")
        count = max(int(cells_for_total(_TILES, loop) + 1e-9), 2) if cells is None else whole_setting("cells", cells, 1)
        if math.prod(counts := cells_per_axis(count, loop)) > _MOST_TILES:
            raise ScenarioError(f"the map would have more than {_MOST_TILES:,} tiles. Give fewer `cells`.")
        sides = zip(domain.low, domain.high, counts, strict=True)
        return SafeRegion(result, float(p), tuple(np.linspace(low, high, count + 1) for low, high, count in sides))

    def contains(self, points: ArrayLike) -> Bools:
        """Which of the (n, states) starts are proved to be in the region."""
        return self.result.risk_at(points)[1] <= self.p

    @property
    def claim(self) -> Claim:
        """Of the map and the volume. They are estimates if the method bounds the risk at points alone."""
        return Claim.PROVED if hasattr(self.result.method, "risk_on") else Claim.ESTIMATE

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        tiles, result = Boxes.grid(self.edges), self.result
        low, high = tiles.corners()
        for axis, values in result.scenario.loop.discrete.items():
            low[:, axis] = high[:, axis] = np.take(values, np.searchsorted(self.edges[axis], low[:, axis]))
        if risk_on := getattr(result.method, "risk_on", None):
            lower, upper = risk_on(result.scenario, result.finding, Boxes.between(low, high))
        else:
            lower, upper = result.risk_at(0.5 * low + 0.5 * high)
        return lower.reshape(tiles.shape), upper.reshape(tiles.shape)

    @property
    def safe(self) -> Bools:
        """The tiles whose every start has a risk of at most p, with one dimension for each state."""
        return self._bounds[1] <= self.p

    @property
    def unsafe(self) -> Bools:
        """The tiles whose every start has a higher risk. The rest are undecided."""
        return self._bounds[0] > self.p

    @property
    def share(self) -> float:
        """Of the domain, in the safe tiles."""
        return float(self.safe.mean())

    @property
    def volume(self) -> float:
        """Of the safe tiles: the true region within the domain is at least as large. Modes add up."""
        discrete = self.result.scenario.loop.discrete
        sizes = (len(discrete[axis]) if axis in discrete else np.ptp(edges) for axis, edges in enumerate(self.edges))
        return self.share * float(math.prod(sizes))

    def figure(self) -> Figure:
        """Which starts are safe, unsafe and undecided, on a slice through the worst start."""
        from verifier.report.maps import draw_region  # matplotlib is slow to import

        return draw_region(self.result, self.p)

    def __repr__(self) -> str:
        return f"<SafeRegion of {self.result.scenario.name!r}: risk at most {self.p:g}>"
