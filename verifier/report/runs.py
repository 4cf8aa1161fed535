"""Pictures of runs: the tube, sample runs and the witness, over two states or against time."""

import warnings
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, suggest
from closedloop.scenario import Loop
from closedloop.seams import wrap_near
from closedloop.simulate import Runs
from verifier.report.frame import new_figure, sample_runs
from verifier.report.paths import columns, draw_sample_runs, draw_witness, frame_view
from verifier.report.regions import Limits, draw_regions, draw_regions_in_time, ranked_axes, span
from verifier.report.starts import draw_initial
from verifier.result import Result

_TUBE = "#fdba74"


def draw_runs(result: Result, views: Sequence[Sequence[str]] | None = None) -> Figure:
    """Each view names its two axes: states, or `t` first. By default, those that the property is most about."""
    states = result.scenario.loop.states
    views = views or _default_views(result)
    for view in views:
        if len(view) != 2 or view[0] == view[1] or view[1] == "t":
            raise ScenarioError("a view has two axes: two states, or `t` and then a state.")
        for name in set(view) - {"t", *states}:
            raise ScenarioError(f"`{name}` is not a state. {suggest(name, ['t', *states])}")
    figure, runs = new_figure(result), sample_runs(result)
    grid = {"left": 0.08, "right": 0.98, "bottom": 0.2, "top": 0.84, "wspace": 0.22}
    handles: dict[str, Artist] = {}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for axes, view in zip(figure.subplots(1, len(views), squeeze=False, gridspec_kw=grid)[0], views, strict=True):
            handles |= {str(handle.get_label()): handle for handle in _draw_view(axes, result, runs, view)}
    figure.legend(handles=list(handles.values()), loc="lower center", ncols=8, frameon=False)
    return figure


def draw_main_view(axes: Axes, result: Result) -> None:
    axes.legend(handles=_draw_view(axes, result, sample_runs(result), _default_views(result)[0]), fontsize="small")


def _default_views(result: Result) -> list[list[str]]:
    states, ranked = result.scenario.loop.states, _by_importance(result)
    plane = [[states[axis] for axis in sorted(ranked[:2])]] if len(states) > 1 else []
    return [*plane, ["t", states[ranked[0]]]]


def _by_importance(result: Result) -> list[int]:
    """The states, with those that put a witness where it fails first."""
    axes = ranked_axes(result.scenario)
    if not (witness := result.witness):
        return axes
    nudged = witness.states[-1] + 1e-6 * np.eye(len(axes) + 1, len(axes))
    clearance = result.scenario.property.judge(nudged, Fraction(witness.times[-1]).limit_denominator(10**9))[1]
    return sorted(axes, key=lambda axis: bool(clearance[axis] == clearance[-1]))


def _draw_view(axes: Axes, result: Result, runs: Runs, view: Sequence[str]) -> list[Artist]:
    scenario, witness = result.scenario, result.witness
    size = len(scenario.loop.states)
    shown = [[*scenario.loop.states, "t"].index(name) for name in view]  # the time is one more column
    paths = columns(runs)
    lead = np.column_stack([witness.states, witness.times]) if witness else paths[:, runs.clearance.argmin()]
    lead = lead[np.isfinite(lead).all(axis=1)]
    tube = _tube(result)
    seen: Floats = np.vstack([paths.reshape(-1, size + 1), lead, *tube])
    limits, handles = [span(scenario, seen[:, axis], axis, use_domain=False) for axis in shown], list[Artist]()
    if tube.size:
        _draw_boxes(axes, scenario.loop, tube, shown, limits)
        handles.append(Patch(color=_TUBE, label="tube" if result.verdict == "safe" else "tube of the proved starts"))
    if view[0] == "t":
        limits[0] = seen[:, size][np.isfinite(seen[:, size])].min(), max(np.nanmax(seen[:, size]), 1e-9)
        handles += draw_regions_in_time(axes, scenario, shown[1], lead, limits)
    else:
        # The sets are cut where the leading run ends or comes nearest to failing.
        margins = [
            scenario.property.judge(row[None, :size], Fraction(row[size]))[1][0]
            for row in lead[:: len(lead) // 100 + 1]
        ]
        anchor = lead[-1] if witness else lead[np.argmin(margins) * (len(lead) // 100 + 1)]
        handles += draw_regions(axes, scenario, shown, anchor[:size], limits, Fraction(anchor[size]))
        handles.append(draw_initial(axes, scenario, shown, lead[0, :size], limits))
    handles += draw_sample_runs(axes, scenario, runs, shown, limits)
    handles += draw_witness(axes, scenario, witness, shown, limits)
    frame_view(axes, scenario, shown, limits)
    if size > 2 - (view[0] == "t"):
        axes.set_title(f"Sets are cut through the {'witness' if witness else 'nearest run'}", fontsize="medium")
    return handles


def _tube(result: Result) -> Floats:
    """The (2, boxes, states + 1) corners of the tube's boxes, if there is one."""
    if not (tube := getattr(result, "tube", None)):
        return np.empty((2, 0, len(result.scenario.loop.states) + 1))
    low, high = np.column_stack([tube.low, tube.times[:-1]]), np.column_stack([tube.high, tube.times[1:]])
    if not result.scenario.loop.continuous:
        low[:, -1], high[:, -1] = low[:, -1] - 0.3, high[:, -1] - 0.7
    return np.stack([low, high])[:, (low <= high).all(axis=1)]


def _draw_boxes(axes: Axes, loop: Loop, corners: Floats, shown: Sequence[int], limits: Limits) -> None:
    corners = corners[:, ::-1, shown]  # later boxes tend to be larger
    for place, axis in enumerate(shown):
        if circle := loop.periodic.get(axis):
            corners = corners + wrap_near({place: circle}, corners[0], np.mean(limits, axis=1)) - corners[0]
            corners = np.hstack([corners, corners - circle.period * np.eye(2)[place]])
    (x0, y0), (x1, y1) = corners.swapaxes(1, 2)
    boxes = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]).transpose(2, 0, 1)
    edge = _TUBE if loop.continuous else "#ea580c"
    axes.add_collection(PolyCollection(list(boxes), facecolors=_TUBE, edgecolors=edge, linewidths=0.5, zorder=0.5))
