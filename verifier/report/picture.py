"""A result's picture: the state space with the sets and sample runs, and a view against time."""

import warnings
from fractions import Fraction

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from closedloop.discrete import nearest_listed
from closedloop.simulate import Runs
from verifier.report.frame import new_figure, sample_runs
from verifier.report.paths import columns, lines
from verifier.report.plane import draw_plane, has_map, risk_floor
from verifier.report.regions import ranked_axes, span
from verifier.report.starts import draw_initial_on_line
from verifier.result import Result

_UPPER, _LOWER = "#c2410c", "#1d4ed8"
_MOST_STATES = 6


def draw(result: Result) -> Figure:
    figure = new_figure(result)
    left, right = figure.add_axes((0.075, 0.2, 0.42, 0.64)), figure.add_axes((0.61, 0.2, 0.37, 0.64))
    runs = sample_runs(result)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        handles = draw_map(left, result, runs)
        if "curve" in result.finding.arrays and result.scenario.is_random:
            _draw_bounds(right, result)
        else:
            _draw_states(right, result, runs)
    figure.legend(
        handles=handles, loc="lower left", ncols=9, frameon=False, bbox_to_anchor=(0.03, 0.01), columnspacing=1.2
    )
    return figure


def draw_map(axes: Axes, result: Result, runs: Runs) -> list[Artist]:
    """Returns the entries for a legend."""
    if len(result.scenario.loop.states) > 1:
        return draw_plane(axes, result, runs)
    _draw_line(axes, result, runs)
    return []


def _draw_bounds(axes: Axes, result: Result) -> None:
    scenario = result.scenario
    left, lower, upper = result.finding.arrays["curve"].T
    unit = "time" if scenario.loop.continuous else "steps"
    if scenario.property.unbounded:
        steps = left
        axes.set(xlabel="sweeps", title="Proved bounds for all time, as they close in")
    elif scenario.loop.uses_time or scenario.property.uses_time:
        steps = float(scenario.property.horizon) - left
        axes.set(xlabel=f"start of the run ({unit})", title="Proved bounds against the starting time")
    else:
        steps = left
        axes.set(xlabel=f"horizon ({unit})", title="Proved bounds against the horizon")
    floor = risk_floor(result)
    axes.fill_between(
        steps, np.maximum(lower, floor / 10), np.maximum(upper, floor / 10), color=_UPPER, alpha=0.15, lw=0
    )
    axes.plot(steps, np.maximum(upper, floor / 10), ".-", color=_UPPER, label="upper bound")
    axes.plot(steps, np.maximum(lower, floor / 10), ".-", color=_LOWER, label="lower bound")
    if limit := scenario.property.max_risk:
        axes.axhline(limit, color="black", linestyle="--", linewidth=1, label="max_risk")
    axes.set(yscale="log", ylim=(floor, min(max(upper.max(), limit or 0, floor) * 10, 1.5)))
    axes.set_ylabel("risk" if scenario.initial.noise else "risk from the worst start")
    axes.xaxis.set_major_locator(MaxNLocator(integer=not scenario.loop.continuous))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


def _draw_states(axes: Axes, result: Result, runs: Runs) -> None:
    scenario, loop = result.scenario, result.scenario.loop
    shown = sorted(ranked_axes(scenario)[:_MOST_STATES])
    for index, axis in enumerate(shown):
        limits = [(0.0, 1.0), span(scenario, runs.states[..., axis].ravel(), axis, use_domain=False)]
        paths = lines(scenario, columns(runs), [len(loop.states), axis], limits)
        axes.plot(*paths, color=f"C{index}", linewidth=0.7, alpha=0.6)
    entries = [Line2D([], [], color=f"C{index}", label=loop.states[axis]) for index, axis in enumerate(shown)]
    axes.legend(handles=entries, fontsize="small", ncols=2)
    axes.set(xlabel="time" if loop.continuous else "step", title="Sample runs against time")
    axes.grid(alpha=0.3)


def _draw_line(axes: Axes, result: Result, runs: Runs) -> None:
    """With one state, the map is a curve."""
    scenario = result.scenario
    ends = span(scenario, runs.states.ravel(), 0)
    points = np.linspace(*ends, 600)[:, None]
    states = nearest_listed(scenario.loop.discrete[0], points) if scenario.loop.discrete else points
    if scenario.domain and has_map(result):
        lower, upper = result.risk_at(states)
        axes.plot(points, upper, color=_UPPER, label="upper bound")
        axes.plot(points, lower, color=_LOWER, label="lower bound")
        axes.set(ylabel="risk", title="Proved bounds from each start")
    else:
        axes.plot(*lines(scenario, columns(runs), [0, 1], [ends, (0.0, 1.0)]), color="black", linewidth=0.7, alpha=0.6)
        axes.set(ylabel="time", title="Sample runs")
    fails, _, to_goal = scenario.property.judge(states, Fraction(scenario.property.horizon))
    for where, colour, label in ((fails, "grey", "fails"), (to_goal <= 0, "green", "reach")):
        if where.any():
            band = axes.get_xaxis_transform()
            axes.fill_between(points[:, 0], 0, 1, where=where, transform=band, color=colour, alpha=0.25, label=label)
    draw_initial_on_line(axes, scenario, ends)
    axes.legend()
