"""Pictures of an invariant set, and of a robot in its room."""

import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from abstraction.invariant.cells import Cells
from closedloop.arrays import Floats
from closedloop.robot import Robot
from verifier.report.frame import new_figure, sample_runs
from verifier.report.paths import draw_sample_runs, draw_witness, frame_view
from verifier.report.plane import Slice
from verifier.report.regions import draw_regions, pixels, ranked_axes, span
from verifier.report.starts import draw_initial
from verifier.result import Result

_SET, _SHADOW, _WALL, _BODY = "#86efac", "#e7fbee", "#475569", "#2563eb"


def draw_invariant(result: Result) -> Figure:
    """Two cuts through the set or, with two states or fewer, the set beside runs against time."""
    figure, size = new_figure(result), len(result.scenario.loop.states)
    ranked = ranked_axes(result.scenario)
    views = [sorted(ranked[:2]), [ranked[0], ranked[2]] if size > 2 else [ranked[0]]]
    handles = [draw_cut(axes, result, view) for axes, view in zip(side_by_side(figure), views, strict=True)]
    add_legend(figure, handles)
    return figure


def side_by_side(figure: Figure) -> Sequence[Axes]:
    return figure.subplots(1, 2, gridspec_kw={"left": 0.08, "right": 0.98, "bottom": 0.2, "top": 0.84, "wspace": 0.22})


def add_legend(figure: Figure, handles: Sequence[Sequence[Artist]]) -> None:
    named = {str(handle.get_label()): handle for group in handles for handle in group}
    figure.legend(handles=list(named.values()), loc="lower center", ncols=8, frameon=False)


def draw_cut(axes: Axes, result: Result, shown: Sequence[int], seen: Floats | None = None) -> list[Artist]:
    """The sets, any invariant set, and runs, over two states or one against time. The view has room for `seen`."""
    scenario, runs, names = result.scenario, sample_runs(result), result.scenario.loop.states
    lead = result.witness.states if result.witness else runs.states[:, runs.clearance.argmin()]
    lead = lead[np.isfinite(lead).all(axis=1)]
    anchor, has_set, handles = lead[0], "members" in result.finding.arrays, []
    seen = runs.states.reshape(-1, len(names)) if seen is None else seen
    limits = [span(scenario, seen[:, axis], axis, use_domain=has_set) for axis in shown]
    if len(shown) == 1:
        view, limits = [len(names), *shown], [(0.0, max(runs.times[-1], 1e-9)), *limits]
    else:
        view = list(shown)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            handles += [*draw_regions(axes, scenario, shown, anchor, limits), *_draw_robots(axes, result, shown, lead)]
            handles.append(draw_initial(axes, scenario, shown, anchor, limits))
    if has_set and (len(shown) == 2 or len(names) == 1):  # against time, runs soon leave the cut
        centres = np.mean(pixels(scenario, view, np.r_[anchor, 0], limits), axis=0)[:, :-1]
        handles += _draw_set(axes, result, shown, Slice(centres, (*limits[0], *limits[1])))
        if others := [f"{name} = {anchor[axis]:.3g}" for axis, name in enumerate(names) if axis not in shown]:
            axes.set_title(f"Cut at {', '.join(others[:4])}", fontsize="medium")
    handles += draw_sample_runs(axes, scenario, runs, view, limits)
    handles += draw_witness(axes, scenario, result.witness, view, limits)
    frame_view(axes, scenario, view, limits)
    return handles


def _draw_set(axes: Axes, result: Result, shown: Sequence[int], view: Slice) -> list[Artist]:
    """Its cut, over its shadow."""
    members = result.finding.arrays["members"]
    cells, hidden = Cells.of(result.scenario, members.shape), np.delete(range(members.ndim), shown)
    shadow = np.broadcast_to(members.any(tuple(hidden), keepdims=True), members.shape)
    depth = np.sum([cells.contains(part, view.centres) for part in (shadow, members)], axis=0)
    view.show(axes, depth, cmap=ListedColormap(["white", _SHADOW, _SET]), vmin=0, vmax=2, zorder=0)
    label = "proved to arrive" if result.scenario.property.reach else "invariant set"
    return [Patch(color=_SET, label=label), *[Patch(color=_SHADOW, label="in another cut")] * bool(len(hidden))]


def _draw_robots(axes: Axes, result: Result, shown: Sequence[int], run: Floats) -> list[Artist]:
    """The walls themselves, and the body at poses along a run."""
    robots = [part for part in result.scenario.property.parts() if isinstance(part, Robot)]
    robots = [robot for robot in robots if list(robot.axes[:2]) == list(shown)]
    for robot in robots:
        axes.add_collection(PolyCollection(robot.obstacles, facecolors=_WALL))
        axes.add_collection(
            PolyCollection([robot.room] if robot.room else [], facecolors="none", edgecolors=_WALL, lw=2)
        )
        x, y, heading = run[:, robot.axes].T
        travelled = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
        rows = [*np.unique(travelled // (2 * robot.radius), return_index=True)[1][:40], -1]
        bodies = (np.dot(robot.body, [1, 1j]) * np.exp(1j * heading[rows, None])) + (x + 1j * y)[rows, None]
        outlines = list(np.dstack([bodies.real, bodies.imag]))
        axes.add_collection(PolyCollection(outlines, facecolors=[(_BODY, 0.3)], edgecolors=_BODY, zorder=3))
    return [Patch(color=_WALL, label="walls"), Patch(color=_BODY, alpha=0.5, label="robot")] if robots else []
