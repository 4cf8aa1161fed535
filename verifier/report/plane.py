"""A slice through the state space: the risk map, the sets and sample runs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from closedloop.arrays import Floats
from closedloop.scenario import Scenario
from closedloop.simulate import Runs
from verifier.report.paths import draw_sample_runs, draw_witness, frame_view
from verifier.report.regions import PIXELS, Limits, draw_regions, pixels, ranked_axes, span
from verifier.report.starts import draw_initial, typical_start
from verifier.result import Result

_CLASSES = "#bbf7d0", "#fef9c3", "#fca5a5"

type Query = Callable[[Floats], tuple[Floats, Floats]]
"""Lower and upper bounds at points."""


class Slice(NamedTuple):
    """The pixels of a map."""

    centres: Floats
    extent: tuple[float, float, float, float]

    @staticmethod
    def of(scenario: Scenario, shown: Sequence[int], anchor: Floats, limits: Limits, side: int = PIXELS) -> Slice:
        return Slice(np.mean(pixels(scenario, shown, anchor, limits, side), axis=0), (*limits[0], *limits[1]))

    def show(self, axes: Axes, values: np.ndarray, **style: Any) -> AxesImage:
        image = values.reshape(-1, math.isqrt(len(self.centres))).T
        return axes.imshow(image, aspect="auto", origin="lower", extent=self.extent, **style)


type Painter = Callable[[Slice], tuple[str, list[Artist]]]
"""Draws a map, and returns its title and its entries for the legend."""


def risk_floor(result: Result) -> float:
    """The smallest risk worth a place on a logarithmic scale."""
    return max(1e-4 * min(result.scenario.property.max_risk or 1.0, result.risk.upper or 1.0), 1e-30)


def paint_classes(axes: Axes, result: Result, view: Slice, p: float) -> tuple[str, list[Artist]]:
    lower, upper = result.risk_at(view.centres)
    classes = (upper > p).astype(int) + (lower > p)
    view.show(axes, classes, cmap=ListedColormap(_CLASSES), vmin=0, vmax=2, interpolation="nearest")
    names = ("proved safe", "undecided", "proved unsafe")
    title = f"Starts with a risk of at most {p:g}" if p else "What is proved from each start"
    return title, [Patch(facecolor=colour, label=name) for colour, name in zip(_CLASSES, names, strict=True)]


def _paint_risk(axes: Axes, result: Result, view: Slice) -> tuple[str, list[Artist]]:
    if not result.scenario.loop.is_random:
        return paint_classes(axes, result, view, 0.0)
    floor = risk_floor(result)
    image = view.show(axes, np.maximum(result.risk_at(view.centres)[1], floor), cmap="YlOrRd", norm=LogNorm(floor, 1))
    axes.figure.colorbar(image, ax=axes, pad=0.02, fraction=0.05).minorticks_off()
    return "Proved upper bound on the risk from each start", []


def draw_plane(axes: Axes, result: Result, runs: Runs, paint: Painter | None = None) -> list[Artist]:
    """The sets and runs over a map, by default of the risk. Returns the legend's entries."""
    scenario = result.scenario
    shown = sorted(ranked_axes(scenario)[:2])
    anchor = typical_start(result)
    limits = [span(scenario, runs.states[..., axis].ravel(), axis) for axis in shown]

    title, handles = "Sample runs", list[Artist]()
    if paint or has_map(result):
        view = Slice.of(scenario, shown, anchor, limits)
        title, handles = paint(view) if paint else _paint_risk(axes, result, view)
    title += slice_note(scenario)
    handles += draw_regions(axes, scenario, shown, anchor, limits)
    handles.append(draw_initial(axes, scenario, shown, anchor, limits))
    handles += draw_sample_runs(axes, scenario, runs, shown, limits)
    handles += draw_witness(axes, scenario, result.witness, shown, limits)
    frame_view(axes, scenario, shown, limits)
    axes.set_title(title)
    return handles


def slice_note(scenario: Scenario) -> str:
    start = "a likely start" if scenario.initial.noise else "the worst start"
    return f"\n(a slice through {start})" * (len(scenario.loop.states) > 2)


def has_map(result: Result) -> bool:
    return result.method.has_map and bool(result.finding.arrays)
