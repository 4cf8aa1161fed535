"""Points and boxes, moved by whole periods to where a grid or a picture holds them."""

from collections.abc import Mapping

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.periodic import Circle

_MOST_TURNS = 1e5


def wrap_near(circles: Mapping[int, Circle], points: Floats, middle: Floats) -> Floats:
    """(..., states) points within half a period of `middle`, in plain floating point."""
    points = np.array(points, float)
    for axis, circle in circles.items():
        with np.errstate(invalid="ignore"):
            points[..., axis] -= circle.period * np.floor((points[..., axis] - middle[..., axis]) / circle.period + 0.5)
    return points


def move_near(circle: Circle, low: Floats, high: Floats, middle: float) -> tuple[Floats, Floats]:
    """Intervals around the same states, centred within half a period of `middle`. Unbounded ones stay so."""
    with np.errstate(invalid="ignore", over="ignore"):
        turns = np.round((0.5 * low + 0.5 * high - middle) / circle.period)
        is_short = (high - low < circle.period) & (np.abs(turns) < _MOST_TURNS)
        least, most = circle.shift(low, high, np.where(is_short, turns, 0))
    anywhere = ~is_short & np.isfinite(low) & np.isfinite(high)
    return np.where(anywhere, circle.low, least), np.where(anywhere, circle.high, most)


def copies_on(circle: Circle, low: Floats, high: Floats) -> tuple[Ints, Floats]:
    """For intervals that lie near the circle: each count of periods whose removal may make one meet it, in order.

    Returns the interval of each, and the counts. An unbounded interval has only the count 0.
    """
    is_bounded = np.isfinite(low) & np.isfinite(high)
    first, last = (
        np.where(is_bounded, np.floor((end - circle.low) / circle.period + slack), 0)
        for end, slack in ((low, -1e-8), (high, 1e-8))
    )
    counts = (last - first + 1).astype(np.int64)
    owners = np.arange(len(low)).repeat(counts)
    return owners, first[owners] + np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
