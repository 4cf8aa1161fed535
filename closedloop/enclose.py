"""The interpreter that bounds a graph over boxes, rounding error included."""

from collections.abc import Callable

import numpy as np

from closedloop.arrays import Floats
from closedloop.forms import LANES, run_blocks
from closedloop.graph import Graph
from closedloop.jit import run_threaded
from closedloop.program import to_program

_SPARE_SYMBOLS = 16
"""How many of a box's relaxations get a symbol of their own. Each costs as much as one more input."""


def enclose(graph: Graph, low: Floats, high: Floats, check: Callable[[], None] | None = None) -> tuple[Floats, Floats]:
    """Bounds on the graph's real-valued outputs over closed boxes: (n, inputs) -> (n, outputs), twice.

    Boxes may be unbounded. An output that may be undefined somewhere in a box gets (−inf, inf).
    A box's bounds do not depend on the other boxes. `check` may raise to stop the work.
    """
    program = to_program(graph)
    # The kernel wants the boxes as the innermost axis, which is how column-major arrays hold them.
    low, high = (np.require(corner.T, np.float64, ["C", "W"]) for corner in (low, high))
    varying = np.array([i for i in sorted(graph.used_inputs) if np.any(low[i] != high[i])], dtype=np.int64)
    lower, upper = np.empty((2, graph.outputs, low.shape[1]))
    box_ns = 10.0 * program.code[:, 2].sum() + 0.02 * len(program.numbers) * (len(varying) + 6)
    blocks = -(-low.shape[1] // LANES)
    arguments = (*program, varying, _SPARE_SYMBOLS, low, high, lower, upper)
    run_threaded(run_blocks, blocks, *arguments, item_ns=LANES * box_ns, check=check)
    return lower.T, upper.T
