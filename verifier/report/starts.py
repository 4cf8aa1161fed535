"""The initial set in pictures."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.initial import START, InitialPart
from closedloop.noise import Discrete, Uniform, usual_range
from closedloop.scenario import Scenario
from closedloop.seams import wrap_near
from verifier.report.regions import Limits, outline, pixels
from verifier.result import Result

_INITIAL = "#0891b2"
_SIGMAS = 2


def typical_start(result: Result) -> Floats:
    """The worst start, or else one in the initial set, with each random axis at a likely value."""
    scenario, part = result.scenario, result.scenario.initial.parts[0]
    start = np.array(result.finding.start or 0.5 * (part.low + part.high))
    for name, noise in scenario.initial.noise.items():
        if isinstance(noise, Discrete):
            start[scenario.loop.states.index(name)] += noise.values[np.argmax(noise.weights)]
        elif isinstance(noise, Uniform):
            start[scenario.loop.states.index(name)] += np.mean(noise.ends)
    return start


def draw_initial(axes: Axes, scenario: Scenario, shown: Sequence[int], anchor: Floats, limits: Limits) -> Artist:
    style = {"facecolor": (_INITIAL, 0.3), "edgecolor": _INITIAL}
    extents = set[tuple[tuple[float, ...], ...]]()
    for part in scenario.initial.parts:
        if part.is_shaped:
            boxes = Boxes.between(*pixels(scenario, shown, anchor, limits))
            cover = np.broadcast_to(~part.region.classify(boxes, START)[1], boxes.shape)
            outline(axes, [cover], limits, "initial", (_INITIAL, 0.3))
        else:
            extents.update(product(*(_sides(scenario, part, *view) for view in zip(shown, limits, strict=True))))
    for (left, right), (bottom, top) in extents:
        axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, lw=1.5, zorder=3, **style))  # type: ignore[arg-type]
    return Patch(label=_label(scenario), **style)  # type: ignore[arg-type]


def draw_initial_on_line(axes: Axes, scenario: Scenario, ends: tuple[float, float]) -> None:
    """For a loop with one state, which runs across the picture."""
    sides = (side for part in scenario.initial.parts for side in _sides(scenario, part, 0, ends))
    for index, side in enumerate(sides):
        axes.axvspan(*side, color=_INITIAL, alpha=0.3, label=None if index else _label(scenario))
    axes.set(xlim=ends, xlabel=scenario.loop.states[0])


def _label(scenario: Scenario) -> str:
    return "likely starts" if scenario.initial.noise else "initial"


def _sides(scenario: Scenario, part: InitialPart, axis: int, ends: tuple[float, float]) -> Iterator[tuple[float, ...]]:
    """The part's interval on the axis or, on a circle, each copy of it that may be in view."""
    name, noise = scenario.loop.states[axis], scenario.initial.noise
    side = np.add([part.low[axis], part.high[axis]], usual_range(name, noise[name], _SIGMAS) if name in noise else 0)
    if circle := scenario.loop.periodic.get(axis):
        side += wrap_near({0: circle}, side[:1], np.mean(ends, keepdims=True)) - side[0]
        yield tuple(side - circle.period)
    yield tuple(side)
