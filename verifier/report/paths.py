"""Runs as lines. A view shows two columns, which are the states and then the time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from closedloop.arrays import Floats
from closedloop.method import Witness
from closedloop.scenario import Scenario
from closedloop.seams import wrap_near
from closedloop.simulate import Runs
from verifier.report.regions import Limits

_RUN, _FAILED, _WITNESS = "#0f172a", "#2563eb", "#dc2626"


def columns(runs: Runs) -> Floats:
    """(times, runs, states + 1)"""
    return np.dstack([runs.states, np.broadcast_to(runs.times[:, None], runs.states.shape[:2])])


def lines(scenario: Scenario, paths: Floats, shown: Sequence[int], limits: Limits) -> tuple[Floats, Floats]:
    """The two coordinates of (times, ..., columns) paths. On a circle they come into view, and break at its edge."""
    circles = {place: circle for place, axis in enumerate(shown) if (circle := scenario.loop.periodic.get(axis))}
    points = np.clip(wrap_near(circles, paths[..., list(shown)], np.mean(limits, axis=1)), -1e100, 1e100)
    for place, circle in circles.items():
        jumps = np.abs(np.diff(points[..., place], axis=0)) > circle.period / 2
        points = points.repeat(2, axis=0)[:-1]
        points[1::2][jumps] = np.nan
    return points[..., 0], points[..., 1]


def draw_sample_runs(axes: Axes, scenario: Scenario, runs: Runs, shown: Sequence[int], limits: Limits) -> list[Artist]:
    handles = list[Artist]()
    for chosen, colour, label in ((~runs.failed, _RUN, "sample run"), (runs.failed, _FAILED, "failed run")):
        if chosen.any():
            axes.plot(*lines(scenario, columns(runs)[:, chosen], shown, limits), color=colour, lw=0.6, alpha=0.55)
            handles.append(Line2D([], [], color=colour, label=label))
    return handles


def draw_witness(
    axes: Axes, scenario: Scenario, witness: Witness | None, shown: Sequence[int], limits: Limits
) -> list[Artist]:
    if not witness:
        return []
    path = lines(scenario, np.column_stack([witness.states, witness.times]), shown, limits)
    return [*axes.plot(*path, "-X", markevery=[-1], color=_WITNESS, lw=2, ms=9, zorder=5, label="witness")]


def frame_view(axes: Axes, scenario: Scenario, shown: Sequence[int], limits: Limits) -> None:
    """Set the limits and the labels. A discrete state has a tick at each value."""
    loop = scenario.loop
    names = (*loop.states, "time" if loop.continuous else "step")
    for ruler, axis in zip((axes.xaxis, axes.yaxis), shown, strict=True):
        ruler.set_label_text(names[axis])
        if 0 < len(loop.discrete.get(axis, ())) <= 12:
            ruler.set_ticks(loop.discrete[axis])
    axes.set(xlim=limits[0], ylim=limits[1])
