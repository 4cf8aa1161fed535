"""A slice through the state space: the risk map, the sets and sample runs."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.initial import START
from closedloop.sets import Box, Inequality, Region, Timed
from closedloop.simulate import Runs
from verifier.result import Result

_PIXELS = 200
_INITIAL, _GOAL, _OBSTACLE, _STAY = "#0891b2", "#16a34a", "#475569", "#7c3aed"
_CLASSES = "#bbf7d0", "#fef9c3", "#fca5a5"

Query = Callable[[Floats], tuple[Floats, Floats]]
"""Lower and upper bounds at points."""


class Slice(NamedTuple):
    """The pixels of a map."""

    centres: Floats
    extent: tuple[float, float, float, float]

    def show(self, axes: Axes, values: np.ndarray, **style: Any) -> AxesImage:
        return axes.imshow(
            values.reshape(_PIXELS, _PIXELS).T, aspect="auto", origin="lower", extent=self.extent, **style
        )


Painter = Callable[[Slice], tuple[str, list[Artist]]]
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
    if not result.scenario.loop.noise:
        return paint_classes(axes, result, view, 0.0)
    floor = risk_floor(result)
    image = view.show(axes, np.maximum(result.risk_at(view.centres)[1], floor), cmap="YlOrRd", norm=LogNorm(floor, 1))
    axes.figure.colorbar(image, ax=axes, pad=0.02, fraction=0.05).minorticks_off()
    return "Proved upper bound on the risk from each start", []


def draw_plane(axes: Axes, result: Result, runs: Runs, paint: Painter | None = None) -> list[Artist]:
    """The sets and runs over a map, by default of the risk. Returns the legend's entries."""
    scenario, question = result.scenario, result.scenario.property
    across, up = shown = _axes_that_matter(result)
    anchor = np.array(result.finding.start or runs.states[0, 0])
    x, y = (np.linspace(*span(result, runs, axis), _PIXELS + 1) for axis in shown)
    low, high = np.tile(anchor, (2, _PIXELS**2, 1))
    low[:, shown], high[:, shown] = Boxes.grid([x, y]).corners()

    title, handles = "Sample runs", list[Artist]()
    if paint or result.finding.arrays:
        view = Slice(0.5 * (low + high), (x[0], x[-1], y[0], y[-1]))
        title, handles = paint(view) if paint else _paint_risk(axes, result, view)
    if len(anchor) > 2:
        title += (
            "\n(sets and map: a slice through the worst start)"
            if result.finding.arrays
            else "\n(sets: a slice through the worst start)"
        )

    def outline(covered: Bools, colour: str, fill: float) -> bool:
        mask = np.pad(covered.reshape(_PIXELS, _PIXELS).T, 1).astype(float)
        grid = [np.r_[edges[0], 0.5 * (edges[1:] + edges[:-1]), edges[-1]] for edges in (x, y)]
        if covered.any():
            axes.contourf(*grid, mask, [0.5, 1.5], colors=[colour], alpha=fill)
            axes.contour(*grid, mask, [0.5], colors=[colour], linewidths=1.5)
        return bool(covered.any())

    pixels = Boxes.between(low, high)
    sets = (
        ("avoid", question.avoid, _OBSTACLE, 0.8),
        ("stay", question.stay, _STAY, 0.0),
        ("reach", question.reach, _GOAL, 0.4),
    )
    for label, region, colour, fill in sets:
        covers = [~region.classify(pixels, time)[1] for time in _telling_times(region)] if region else []
        covers = [cover for cover in covers if len(cover) > 1]  # a set that does not count has no pixels
        if any([outline(cover, colour, fill / len(covers)) for cover in covers]):  # noqa: C419 (draws them all)
            handles.append(Patch(facecolor=(colour, fill), edgecolor=colour, label=label))
    for part in scenario.initial.parts:
        if part.is_shaped:
            outline(np.broadcast_to(~part.region.classify(pixels, START)[1], len(low)), _INITIAL, 0.3)
        else:
            sides = (part.high - part.low)[shown]
            corner = part.low[across], part.low[up]
            axes.add_patch(Rectangle(corner, *sides, facecolor=(_INITIAL, 0.3), edgecolor=_INITIAL, lw=1.5, zorder=3))
    handles.append(Patch(facecolor=(_INITIAL, 0.3), edgecolor=_INITIAL, label="initial"))

    for chosen, colour, label in ((~runs.failed, "#0f172a", "sample run"), (runs.failed, "#2563eb", "failed run")):
        if chosen.any():
            paths = runs.states[:, chosen]
            axes.plot(paths[..., across], paths[..., up], color=colour, linewidth=0.7, alpha=0.6)
            handles.append(Line2D([], [], color=colour, label=label))
    names = scenario.loop.states
    axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]), xlabel=names[across], ylabel=names[up], title=title)
    return handles


def _axes_that_matter(result: Result) -> list[int]:
    """The two states that the property's sets mention most, the first ones on a tie."""
    size = len(result.scenario.loop.states)
    mentions = np.zeros(size + 1)
    for part in result.scenario.property.parts():
        if isinstance(part, Box):
            mentions[:size] += np.isfinite(part.low) | np.isfinite(part.high)
        else:
            mentions[list(part.graph.used_inputs if isinstance(part, Inequality) else getattr(part, "axes", ()))] += 1
    return sorted(np.argsort(-mentions[:size], kind="stable")[:2].tolist())


def span(result: Result, runs: Runs, axis: int) -> tuple[float, float]:
    """The domain or, without one, room for the runs and the boxes."""
    scenario = result.scenario
    if scenario.domain and np.isfinite(scenario.domain.high[axis] - scenario.domain.low[axis]):
        return scenario.domain.low[axis], scenario.domain.high[axis]
    boxes = (part for part in scenario.property.parts() if isinstance(part, Box))
    values: Floats = np.r_[runs.states[..., axis].ravel(), [end[axis] for box in boxes for end in (box.low, box.high)]]
    values = np.clip(values[np.isfinite(values)], -1e100, 1e100)
    margin = 0.08 * np.ptp(values) or 1.0
    return values.min() - margin, values.max() + margin


def _telling_times(region: Region) -> list[Fraction]:
    """An instant for each window of the set."""
    return sorted({part.start for part in region.walk() if isinstance(part, Timed)} or {START})
