"""Proved bounds on a function over a box, by splitting. Training uses them for the model's error."""

import numpy as np

from closedloop.enclose import enclose
from closedloop.evaluate import evaluate
from closedloop.graph import Graph
from closedloop.method import Budget
from closedloop.zonotope import Corners

_SLACK, _MOST_ENCLOSURES, _BATCH = 0.05, 3_000_000, 8192


def bound_extremes(graph: Graph, boxes: Corners, budget: Budget) -> Corners:
    """Lower and upper bounds on each output, over (n, inputs) boxes of one size.

    They hold however early the splitting stops. It aims to be within a twentieth of the range that points span.
    """
    low, high = boxes
    size, owners = high[0] - low[0], np.arange(4096) % len(low)
    axes = [axis for axis in sorted(graph.used_inputs) if size[axis]]
    lower, upper = enclose(graph, low, high)
    seen = evaluate(graph, np.random.default_rng(0).uniform(low[owners], high[owners]))
    least, most, work = seen.min(axis=0), seen.max(axis=0), 0
    while axes and work < _MOST_ENCLOSURES and np.isfinite(most - least).all():
        budget.report("bounding the model's error", work / _MOST_ENCLOSURES)
        span = most - least + 1e-9
        excess = np.maximum((least - lower) / span, (upper - most) / span).max(axis=1)
        worst = np.argsort(-excess)[: min(max(_BATCH, len(low) // 4), int((excess > _SLACK).sum()))]
        if not len(worst):
            break
        # Every axis is tried, as a model hardly depends on some of its inputs.
        lows, highs = (np.tile(corner[worst], (len(axes), 2, 1, 1)) for corner in (low, high))
        for index, axis in enumerate(axes):
            highs[index, 0, :, axis] = lows[index, 1, :, axis] = 0.5 * low[worst, axis] + 0.5 * high[worst, axis]
        bounds = enclose(graph, lows.reshape(-1, graph.inputs), highs.reshape(-1, graph.inputs), budget.check)
        under, over = (ends.reshape(*lows.shape[:3], -1) for ends in bounds)
        widths = np.minimum((over - under) / span, 1e100).sum(axis=(1, 3))
        # Where no cut helps yet, the longest side goes first.
        sides = ((high - low)[worst][:, axes] / size[axes]).T
        best, rows = (widths * (1 - 0.02 * sides / sides.max(axis=0))).argmin(axis=0), np.arange(len(worst))
        low, high, lower, upper = (
            np.vstack([np.delete(old, worst, axis=0), new[best, 0, rows], new[best, 1, rows]])
            for old, new in ((low, lows), (high, highs), (lower, under), (upper, over))
        )
        seen = evaluate(graph, 0.5 * (low + high)[-2 * len(worst) :])
        least, most = np.minimum(least, seen.min(axis=0)), np.maximum(most, seen.max(axis=0))
        work += 2 * len(axes) * len(worst)
    return lower.min(axis=0), upper.max(axis=0)
