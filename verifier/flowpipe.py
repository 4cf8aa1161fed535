"""Results that consist of a tube, a witness, or both."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from closedloop.arrays import Floats
from verifier.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Tube(NamedTuple):
    """From times[k] to times[k + 1], every run that is still going lies between low[k] and high[k].

    For a map, that is at the steps from times[k] on and before times[k + 1]. With noise it holds but for the runs
    that the risk includes, and on a periodic axis up to whole periods. Where no run is going, low is above high.
    """

    times: Floats
    low: Floats
    high: Floats


class FlowpipeResult(Result):
    @property
    def tube(self) -> Tube | None:
        """Of the starts that were proved: all of them, unless `details` gives a share. None if there are none."""
        arrays = self.finding.arrays
        return Tube(arrays["times"], arrays["low"], arrays["high"]) if "times" in arrays else None

    def figure(self) -> Figure:
        return self.plot_runs()

    def _draw_on(self, axes: Axes) -> None:
        from verifier.report.runs import draw_main_view

        draw_main_view(axes, self)
