"""A level set's picture: its fronts over time on the scenario's sets, and a closer look at the last one."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError, shorten, suggest
from verifier.report.frame import new_figure, sample_runs
from verifier.report.paths import draw_sample_runs, draw_witness, frame_view
from verifier.report.regions import draw_regions, draw_regions_in_time, ranked_axes
from verifier.report.starts import draw_initial, typical_start

if TYPE_CHECKING:
    from verifier.levelset import LevelSetResult

_MOST_FRONTS, _SLICES, _MOST_POINTS, _INSTANTS = 8, 5, 500, 31


@dataclass(frozen=True, eq=False)
class _Plane:
    """Two of the states, with the others at `anchor`."""

    result: LevelSetResult
    shown: list[int]
    anchor: Floats

    @property
    def hidden(self) -> list[int]:
        return [axis for axis in ranked_axes(self.result.scenario) if axis not in self.shown]

    @property
    def edges(self) -> list[Floats]:
        nodes, sides = self.result.nodes, zip(self.shown, self.limits, strict=True)
        wraps = self.result.solution.nodes.periodic
        return [np.linspace(*ends, min(len(nodes[axis]) + wraps[axis], _MOST_POINTS)) for axis, ends in sides]

    @property
    def limits(self) -> list[tuple[float, float]]:
        domain = self.result.solution.nodes.domain
        return [(domain.low[axis], domain.high[axis]) for axis in self.shown]

    def cut(self, values: np.ndarray) -> Floats:
        """The slice, with the second shown state down the rows."""
        grid = Boxes.vertices(self.edges)
        points = np.tile(self.anchor, (math.prod(grid.shape), 1))
        points[:, self.shown] = grid.corners()[0]
        return self.result.solution.nodes.interpolate(values, points).reshape(grid.shape).T

    def shadow(self, values: np.ndarray) -> Floats:
        """The same for the projection of the set."""
        return self.cut(np.broadcast_to(values.min(tuple(self.hidden), keepdims=True), values.shape))

    def place(self, axes: Iterable[int]) -> str:
        return ", ".join(f"{self.result.scenario.loop.states[axis]} = {self.anchor[axis]:.3g}" for axis in axes)

    def frame(self, axes: Axes) -> None:
        frame_view(axes, self.result.scenario, self.shown, self.limits)


def draw_fronts(result: LevelSetResult, names: Sequence[str] | None, at: Mapping[str, float]) -> Figure:
    shown, anchor = _choose_view(result, names, at)
    figure = new_figure(result)
    left, right = figure.subplots(1, 2, gridspec_kw={"left": 0.07, "right": 0.94, "bottom": 0.22, "top": 0.84})
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if len(shown) == 1:
            handles = _draw_line(left, right, result)
        else:
            plane = _Plane(result, shown, anchor)
            handles = _draw_history(left, plane, projected=not at and not result.solution.problem.backward)
            (_draw_slices if plane.hidden else _draw_values)(right, plane)
    figure.legend(handles=handles, loc="lower center", ncols=12, frameon=False, columnspacing=1, handlelength=1.4)
    return figure


def draw_main_fronts(axes: Axes, result: LevelSetResult) -> None:
    """The left panel, for two or more states."""
    plane = _Plane(result, *_choose_view(result, None, {}))
    axes.legend(handles=_draw_history(axes, plane, projected=not result.solution.problem.backward), fontsize="small")


def _choose_view(
    result: LevelSetResult, names: Sequence[str] | None, at: Mapping[str, float]
) -> tuple[list[int], Floats]:
    """By default the states that the property is most about, through the worst start or else the initial set."""
    scenario, nodes = result.scenario, result.solution.nodes
    states = scenario.loop.states
    if names is not None and (len(names) != 2 or names[0] == names[1]):
        raise ScenarioError(f"`axes` names two different states, not `{shorten(names)}`.")
    for name in {*(names or ()), *at} - {*states}:
        raise ScenarioError(f"`{name}` is not a state. {suggest(str(name), states)}")
    anchor = np.clip(nodes.wrap(typical_start(result)), nodes.domain.low, nodes.domain.high)
    for name, value in at.items():
        anchor[states.index(name)] = value if isinstance(value, Real) else np.nan
        if not nodes.covers(anchor[None])[0]:
            raise ScenarioError(f"`at` puts `{name}` at `{shorten(value)}`. Give a number within the `domain`.")
    ranked = sorted(ranked_axes(scenario), key=lambda axis: states[axis] in at)
    return [states.index(name) for name in names] if names else sorted(ranked[:2]), anchor


def _history(result: LevelSetResult) -> list[tuple[np.ndarray, Line2D]]:
    """A few of the kept values, each with its entry in the legend."""
    chosen = np.unique(np.linspace(0, len(result.times) - 1, _MOST_FRONTS).round().astype(int))
    label = "{:.3g} left" if result.solution.problem.backward else "t = {:.3g}"
    colours = colormaps["plasma"](np.linspace(0.8, 0, len(chosen)))
    return [
        (result.values[index], Line2D([], [], color=colour, label=label.format(result.times[index])))
        for index, colour in zip(chosen, colours, strict=True)
    ]


def _draw_front(axes: Axes, plane: _Plane, values: Floats, entry: Line2D, fill: float = 0.0) -> None:
    if values.min() < 0 and fill:
        axes.contourf(*plane.edges, values, [values.min(), 0], colors=[entry.get_color()], alpha=fill)
    if values.min() <= 0 < values.max():
        axes.contour(*plane.edges, values, [0], colors=[entry.get_color()], linewidths=1.6, zorder=4)


def _draw_history(axes: Axes, plane: _Plane, projected: bool) -> list[Artist]:
    result, scenario = plane.result, plane.result.scenario
    handles = draw_regions(axes, scenario, plane.shown, plane.anchor, plane.limits)
    handles.append(draw_initial(axes, scenario, plane.shown, plane.anchor, plane.limits))
    if not scenario.loop.control:
        handles += draw_sample_runs(axes, scenario, sample_runs(result), plane.shown, plane.limits)
    handles += draw_witness(axes, scenario, result.witness, plane.shown, plane.limits)
    history = _history(result)
    for values, entry in history:
        section = plane.shadow(values) if projected else plane.cut(values)
        _draw_front(axes, plane, section, entry, fill=0.15 * (entry is history[-1][1]))
    view = "" if not plane.hidden else ", projected" if projected else f", at {plane.place(plane.hidden)}"
    axes.set_title(f"Estimated {result.solution.problem.title}{view}", fontsize="medium")
    plane.frame(axes)
    return [*handles, *(entry for _, entry in history)]


def _draw_values(axes: Axes, plane: _Plane) -> None:
    values = plane.cut(plane.result.values[-1])
    scale = TwoSlopeNorm(0, min(values.min(), -1e-30), max(values.max(), 1e-30))
    image = axes.pcolormesh(*plane.edges, values, cmap="PuOr_r", norm=scale, shading="gouraud")
    ticks = np.unique([min(values.min(), 0), 0, max(values.max(), 0)])
    axes.figure.colorbar(image, ax=axes, pad=0.02, fraction=0.05, ticks=ticks, format="%.2g")
    _draw_front(axes, plane, values, Line2D([], [], color="black"))
    axes.set_title(f"The last value (time {plane.result.times[-1]:.3g}): at most 0 in the set", fontsize="medium")
    plane.frame(axes)


def _draw_slices(axes: Axes, plane: _Plane) -> None:
    """The last front, at several values of a third state across the set, and through the set's deepest node."""
    result, (third, *others) = plane.result, plane.hidden
    values, nodes = result.values[-1], result.nodes
    anchor = plane.anchor.copy()
    if not result.solution.problem.backward:  # the set has moved away from the start
        anchor[:] = [
            axis[index] for axis, index in zip(nodes, np.unravel_index(values.argmin(), values.shape), strict=True)
        ]
    inside = np.moveaxis(values, third, 0).min(tuple(range(1, values.ndim))) <= 0
    spanned = nodes[third][inside] if inside.any() else nodes[third]
    levels = np.unique(np.quantile(spanned, (np.arange(_SLICES) + 0.5) / _SLICES, method="nearest"))
    entries = []
    for level, colour in zip(levels, colormaps["viridis"](np.linspace(0, 0.85, len(levels))), strict=True):
        anchor[third] = level
        moved = _Plane(result, plane.shown, anchor)
        entries.append(Line2D([], [], color=colour, label=moved.place([third])))
        _draw_front(axes, moved, moved.cut(values), entries[-1], fill=0.08)
    axes.legend(handles=entries, fontsize="small")
    axes.set_title(", ".join(filter(None, ["Slices of the last front", moved.place(others)])), fontsize="medium")
    plane.frame(axes)


def _draw_line(left: Axes, right: Axes, result: LevelSetResult) -> list[Artist]:
    """With one state, the set is drawn against time."""
    scenario, problem, (nodes,) = result.scenario, result.solution.problem, result.nodes
    history, horizon = _history(result), float(problem.horizon)
    times = np.linspace(0, result.times[-1], _INSTANTS)
    clock = horizon - times if problem.backward else times
    sheet = np.column_stack([result.value_at(nodes[:, None], time) for time in times])
    limits = [(0.0, horizon or 1.0), (nodes[0], nodes[-1])]
    handles = draw_regions_in_time(left, scenario, 0, np.zeros((1, 2)), limits)
    if times[-1] and sheet.min() < 0:
        left.contourf(clock, nodes, sheet, [sheet.min(), 0], colors=["#f59e0b"], alpha=0.5)
    left.set(xlim=limits[0], ylim=limits[1], xlabel="time", ylabel=scenario.loop.states[0])
    left.set_title(f"Estimated {problem.title} against time", fontsize="medium")
    for values, entry in history:
        right.plot(nodes, values, color=entry.get_color())
    right.axhline(0, color="black", linewidth=0.7)
    right.set(xlabel=scenario.loop.states[0], ylabel="value")
    right.set_title("The value: at most 0 in the set", fontsize="medium")
    return [*handles, *(entry for _, entry in history)]
