"""A scenario's sets, drawn on a slice through the state space."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.discrete import nearest_listed
from closedloop.initial import START
from closedloop.scenario import Scenario
from closedloop.seams import wrap_near
from closedloop.sets import EVERYWHERE, NOWHERE, Box, Inequality, Region, Timed

type Limits = Sequence[tuple[float, float]]

PIXELS = 200
_STYLES = {"avoid": ("#475569", 0.8), "stay": ("#7c3aed", 0.0), "reach": ("#16a34a", 0.4)}


def ranked_axes(scenario: Scenario) -> list[int]:
    """The states, from the one that the property's sets mention most; in their own order on a tie.

    Discrete states come last, as they fill no plane.
    """
    size = len(scenario.loop.states)
    mentions = np.zeros(size + 1)
    for part in scenario.property.parts():
        if isinstance(part, Box):
            mentions[:size] += np.isfinite(part.low) | np.isfinite(part.high)
        else:
            mentions[list(part.graph.used_inputs if isinstance(part, Inequality) else getattr(part, "axes", ()))] += 1
    mentions[list(scenario.loop.discrete)] = -1
    return np.argsort(-mentions[:size], kind="stable").tolist()


def span(scenario: Scenario, values: Floats, axis: int, use_domain: bool = True) -> tuple[float, float]:
    """The domain or else room for `values`, and for the faces of the property's boxes that are near them."""
    domain, circle = scenario.domain, scenario.loop.periodic.get(axis)
    if listed := scenario.loop.discrete.get(axis):
        return 1.5 * listed[0] - 0.5 * listed[1], 1.5 * listed[-1] - 0.5 * listed[-2]
    values = np.clip(values[np.isfinite(values)], -1e100, 1e100)
    boxes = (part for part in scenario.property.parts() if isinstance(part, Box) and axis < len(part.low))
    faces = np.array([end[axis] for box in boxes for end in (box.low, box.high)])
    if circle:  # the view may lie across the seam
        mean = np.angle(np.exp(2j * np.pi * values / circle.period).sum(keepdims=True)) * circle.period / (2 * np.pi)
        middle = wrap_near({0: circle}, mean, scenario.initial.parts[0].low[[axis]])
        values, faces = (wrap_near({0: circle}, ends[:, None], middle)[:, 0] for ends in (values, faces))
    if use_domain and domain and np.isfinite(domain.high[axis] - domain.low[axis]):
        low, high = domain.low[axis], domain.high[axis]
    else:
        values = np.r_[values, faces[np.abs(faces - values.mean()) <= 5 * (np.ptp(values) or 1)]]
        margin = 0.08 * np.ptp(values) or 1.0
        low, high = values.min() - margin, values.max() + margin
    if circle and high - low >= circle.period:  # the whole circle, turned by half if the values are nearer its seam
        low = circle.low + circle.period * (np.round(2 * (middle[0] - circle.low) / circle.period) - 1) / 2
        high = low + circle.period
    return low, high


def pixels(
    scenario: Scenario, shown: Sequence[int], anchor: Floats, limits: Limits, side: int = PIXELS
) -> tuple[Floats, Floats]:
    """The corners of the slice's pixels, which have the anchor's other coordinates."""
    low, high = np.tile(anchor, (2, side**2, 1))
    low[:, shown], high[:, shown] = Boxes.grid([np.linspace(*ends, side + 1) for ends in limits]).corners()
    return _listed(scenario, low, high)


def _listed(scenario: Scenario, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """On a discrete axis, a pixel shows the nearest value."""
    for axis, values in scenario.loop.discrete.items():
        low[:, axis] = high[:, axis] = nearest_listed(values, low[:, axis])
    return low, high


def draw_regions(
    axes: Axes, scenario: Scenario, shown: Sequence[int], anchor: Floats, limits: Limits, time: Fraction = START
) -> list[Artist]:
    """Draw the property's sets at `time`, and timed ones in each of their windows. Returns the legend's entries."""
    boxes, handles = Boxes.between(*pixels(scenario, shown, anchor, limits)), []
    for label, region in _regions(scenario):
        times = {min(max(time, part.start), part.end) for part in region.walk() if isinstance(part, Timed)} or {time}
        covers = [np.broadcast_to(~region.classify(boxes, moment)[1], boxes.shape) for moment in sorted(times)]
        moves = any(part.uses_time for part in region.walk() if isinstance(part, Inequality))
        handles += outline(axes, covers, limits, label + f" at time {float(time):.3g}" * moves, _STYLES[label])
    return handles


def draw_regions_in_time(axes: Axes, scenario: Scenario, axis: int, run: Floats, limits: Limits) -> list[Artist]:
    """The same against time, where the other states follow a run whose last column is the time."""
    edges, levels = (np.linspace(*ends, PIXELS + 1) for ends in limits)
    handles = []
    for label, region in _regions(scenario):
        windows = [end for part in region.walk() if isinstance(part, Timed) for end in (part.start, part.end)]
        columns = []
        for start, end in pairwise(edges):
            middle = 0.5 * (start + end) if scenario.loop.continuous else round(0.5 * (start + end))
            time = next((edge for edge in windows if start <= edge <= end), Fraction(middle))
            low, high = np.tile(run[np.abs(run[:, -1] - float(time)).argmin(), :-1], (2, PIXELS, 1))
            low[:, axis], high[:, axis] = levels[:-1], levels[1:]
            boxes = Boxes.between(*_listed(scenario, low, high))
            columns.append(np.broadcast_to(~region.classify(boxes, time)[1], PIXELS))
        if label == "stay":  # what is forbidden is easier to see than the edge of what is allowed
            handles += outline(axes, [~np.ravel(columns)], limits, "outside stay", (_STYLES[label][0], 0.25))
        else:
            handles += outline(axes, [np.ravel(columns)], limits, label, _STYLES[label])
    return handles


def _regions(scenario: Scenario) -> Iterator[tuple[str, Region]]:
    regions = ((label, getattr(scenario.property, label)) for label in _STYLES)
    return (
        (label, region) for label, region in regions if region and region is not NOWHERE and region is not EVERYWHERE
    )


def outline(axes: Axes, covers: list[Bools], limits: Limits, label: str, style: tuple[str, float]) -> list[Artist]:
    colour, fill = style
    edges = (np.linspace(*ends, PIXELS + 1) for ends in limits)
    grid = [np.r_[axis[0], 0.5 * (axis[1:] + axis[:-1]), axis[-1]] for axis in edges]
    covers = [cover for cover in covers if cover.any()]
    for cover in covers:
        mask = np.pad(cover.reshape(PIXELS, PIXELS).T, 1, "edge").astype(float)
        axes.contourf(*grid, mask, [0.5, 1.5], colors=[colour], alpha=fill / len(covers))
        axes.contour(*grid, mask, [0.5], colors=[colour], linewidths=1.5)
    seen = covers and (fill or not all(cover.all() for cover in covers))
    return [Patch(facecolor=(colour, fill), edgecolor=colour, label=label)] if seen else []
