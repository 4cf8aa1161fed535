"""An inner approximation of the states that do not fail, by boxes of many sizes."""

from typing import NamedTuple

import numpy as np

from abstraction.invariant.cells import batches
from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.initial import START
from closedloop.method import Budget
from closedloop.sets import Box
from closedloop.specification import Property

_MOST_BOXES, _MOST_CUTS = 1 << 22, 200


class FreeSpace(NamedTuple):
    """Closed boxes with (n, states) corners. Their interiors are disjoint, and no state in them fails at time 0."""

    low: Floats
    high: Floats
    coverage: float
    """At most the share of the domain's free states that they hold: every undecided box counts as free."""


def inner_boxes(question: Property, domain: Box, coverage: float, budget: Budget) -> FreeSpace:
    """Halve the undecided boxes until `coverage` is proved, or until there would be too many."""
    low, high = np.array([domain.low]), np.array([domain.high])
    lows, highs, inside, volume = [], [], 0.0, 1.0
    for _ in range(_MOST_CUTS):
        may_fail, must_fail = _judge(question, low, high, budget)
        lows.append(low[~may_fail])
        highs.append(high[~may_fail])
        low, high = low[may_fail & ~must_fail], high[may_fail & ~must_fail]
        inside += volume * len(lows[-1])
        share = inside / (inside + volume * len(low)) if len(low) else 1.0
        if share >= coverage or 2 * len(low) > _MOST_BOXES:
            break
        sample = np.random.default_rng(0).integers(len(low), size=512)
        axis = _best_axis(question, low[sample], high[sample], np.subtract(domain.high, domain.low), budget)
        (low, high), volume = _halves(low, high, axis), volume / 2
    return FreeSpace(np.vstack(lows), np.vstack(highs), share)


def _best_axis(question: Property, low: Floats, high: Floats, sizes: Floats, budget: Budget) -> int:
    """The cut that leaves the fewest of the boxes undecided, and on a near tie the longest side."""
    left = [np.mean(np.not_equal(*_judge(question, *_halves(low, high, axis), budget))) for axis in range(len(sizes))]
    sides = (high[0] - low[0]) / sizes
    return int(np.argmin(left - 0.01 * sides / sides.max()))


def _halves(low: Floats, high: Floats, axis: int) -> tuple[Floats, Floats]:
    middle, count = 0.5 * low[:, axis] + 0.5 * high[:, axis], len(low)
    low, high = np.vstack([low, low]), np.vstack([high, high])
    high[:count, axis] = low[count:, axis] = middle
    return low, high


def _judge(question: Property, low: Floats, high: Floats, budget: Budget) -> np.ndarray:
    """Which boxes may fail, and which must."""
    fates = np.empty((2, len(low)), bool)
    for rows in batches(len(low)):
        budget.check()
        fates[0, rows], fates[1, rows], _, _ = question.fates(Boxes.between(low[rows], high[rows]), START)
    return fates
