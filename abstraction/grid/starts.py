"""The first step, which is taken from the starts themselves and not from the cells around them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abstraction.grid.image import Bounds
from abstraction.grid.launch import Launch
from abstraction.grid.scatter import Scatter
from abstraction.grid.scheme import Scheme
from abstraction.grid.values import Values
from closedloop.arrays import Bools, Floats
from closedloop.boxes import Boxes
from closedloop.initial import START, InitialPart

_PIECES = 1024
_ROUNDS = 24

type Valuation = Callable[[Launch], Values]


class Worst(NamedTuple):
    """Bounds on the largest value over the initial set."""

    lower: float
    upper: float
    start: Floats | None
    """The start that gives the lower one."""
    rivals: Floats
    """Points in or near the set where the value may be as large, the most likely first."""


class Starts:
    """Pieces that cover the initial set, for the upper bound, and points proved to be in it, for the lower."""

    def __init__(self, scheme: Scheme) -> None:
        problem, cells = scheme.problem, scheme.cells
        self._problem, self._initial, self._sides = problem, problem.scenario.initial, np.maximum(cells.sides, 1e-300)
        self._batch = max(min(math.prod(cells.counts) // 24, _PIECES) // math.isqrt(scheme.box_cost), 64)
        self._scatter = self._rough = None
        if self._initial.noise:
            self._scatter, self._rough = Scatter(scheme), Scatter(scheme, 1 / 4)
            self._batch = max(min(math.prod(cells.counts) // (24 * self._scatter.count), self._batch), 4)
        parts, generator = self._initial.parts, np.random.default_rng(0)
        edges = [_cuts(part, self._sides, self._batch / len(parts)) for part in parts]
        low, high = (np.vstack(ends) for ends in zip(*(Boxes.grid(cuts).corners() for cuts in edges), strict=True))
        corners = [Boxes.vertices([axis[[0, -1]] for axis in cuts]).corners()[0] for cuts in edges]
        samples = [] if self._scatter else [part.sample(64, generator) for part in parts]
        points = np.vstack([*corners, *samples, 0.5 * low + 0.5 * high])
        self._boxes, self._points = self._gather(low, high, points)
        self._glanced = self._valuation(self._boxes, self._rough)

    def reach(self) -> Boxes:
        """Boxes that hold every start but those in the tails that are dropped."""
        return Boxes.between(*self._rough.around(*self._boxes.corners())) if self._rough else self._boxes

    def _valuation(self, boxes: Boxes, scatter: Scatter | None) -> Callable[[Valuation], Bounds]:
        """How to get bounds for each point of some boxes, as the middle of a random start if there is one."""
        if not scatter:
            launch = Launch.of(self._problem, *boxes.corners())
            return lambda value: launch.joined(value(launch))
        corners, copies = np.unique(np.hstack(boxes.corners()), axis=0, return_inverse=True)
        low, high = np.hsplit(corners, 2)
        scattered = Launch.of(self._problem, *scatter.around(low, high))

        def average(value: Valuation) -> Bounds:
            lower, upper = scatter.average(Boxes.between(low, high), scattered, value(scattered))
            return lower[copies], upper[copies]

        return average

    def _gather(self, low: Floats, high: Floats, points: Floats) -> tuple[Boxes, int]:
        """One list of the points that are starts and then the pieces that may hold one, and the count of points."""
        points, meets = points[self._classify(points, points)[0]], ~self._classify(low, high)[1]
        return Boxes.between(np.vstack([points, low[meets]]), np.vstack([points, high[meets]])), len(points)

    def _classify(self, low: Floats, high: Floats) -> tuple[Bools, Bools]:
        inside, outside = self._initial.region.classify(Boxes.between(low, high), START)
        return np.broadcast_to(inside, len(low)), np.broadcast_to(outside, len(low))

    def glance(self, value: Valuation) -> tuple[float, float]:
        """Rough bounds on the largest value. Each call asks about the same launch."""
        bounds = self._glanced(value)
        return float(bounds[0][: self._points].max(initial=0.0)), float(bounds[1].max())

    def worst(self, value: Valuation, *, mirrored: bool = False) -> Worst:
        """Halve the pieces with the highest bounds, until they add little to the gap at a point.

        `mirrored` asks about 1 − value.
        """
        boxes, count = self._boxes, self._points
        low, high, upper = np.empty((0, len(self._sides))), np.empty((0, len(self._sides))), np.empty(0)
        best, start, at_points = (0.0, -1.0), None, 0.0
        for remaining in range(_ROUNDS, -1, -1):
            (least, most), (new_low, new_high) = self._valuation(boxes, self._scatter)(value), boxes.corners()
            if mirrored:
                least, most = 1 - most, 1 - least
            if count:
                index = np.lexsort((most[:count], least[:count]))[-1]
                if (least[index], most[index]) > best:
                    best, start = (float(least[index]), float(most[index])), new_low[index]
                at_points = max(at_points, float(most[:count].max()))
            low, high = np.vstack([low, new_low[count:]]), np.vstack([high, new_high[count:]])
            upper = np.r_[upper, most[count:]]
            order = np.argsort(-upper, kind="stable")
            low, high, upper = low[order], high[order], upper[order]
            widths = (high - low) / self._sides
            chosen = (upper > at_points + 0.02 * (at_points - best[0])) & (widths.max(axis=1) > 1 / 64)
            chosen &= np.cumsum(chosen) <= self._batch // 2
            if not remaining or not chosen[:1].any():
                break
            lows, highs = _halve(low[chosen], high[chosen], widths[chosen].argmax(axis=1))
            boxes, count = self._gather(lows, highs, 0.5 * lows + 0.5 * highs)
            low, high, upper = low[~chosen], high[~chosen], upper[~chosen]
            if not boxes.shape[0]:
                break
        rivals = (0.5 * low + 0.5 * high)[upper >= 0.5 * (best[0] + upper.max(initial=0.0))]
        rivals = rivals if start is None else np.vstack([start, rivals])
        return Worst(best[0], float(upper.max(initial=0.0)), start, rivals)


def _halve(low: Floats, high: Floats, axes: np.ndarray) -> Bounds:
    along, middle = np.arange(low.shape[1]) == axes[:, None], 0.5 * low + 0.5 * high
    return np.vstack([low, np.where(along, middle, low)]), np.vstack([np.where(along, middle, high), high])


def _cuts(part: InitialPart, sides: Floats, pieces: float) -> list[Floats]:
    """Edges for about so many pieces, with the shape of a cell."""
    counts, widths = np.ones(len(sides), int), (part.high - part.low) / sides
    while widths.any() and 2 * counts.prod() <= pieces:
        counts[(widths / counts).argmax()] *= 2
    cuts = map(np.linspace, part.low, part.high, counts + 1, strict=True)
    return [np.clip(axis, low, high) for axis, low, high in zip(cuts, part.low, part.high, strict=True)]
