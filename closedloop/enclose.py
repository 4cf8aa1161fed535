"""The interpreter that bounds a graph over boxes and zonotopes, rounding error included."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from closedloop.arrays import Floats, Ints
from closedloop.forms import run_blocks
from closedloop.graph import Graph
from closedloop.jit import THREADS, run_threaded
from closedloop.operations import ELEMENTWISE, Op
from closedloop.program import to_program

type Check = Callable[[], None] | None
"""May raise to stop the work."""

_NO_FORMS = np.empty((0, 0, 0))
_CACHE_VALUES = 1 << 17


class Forms(NamedTuple):
    """Each output is within `remainder` of `centre + slopes @ ξ`, and from `lower` to `upper`.

    `slopes` is (n, outputs, symbols) and the rest are (n, outputs). The first symbols are the inputs' own. The
    others stand for relaxations, and lie in [−1, 1] too. Without a usable form, the remainder is infinite.
    """

    centre: Floats
    slopes: Floats
    remainder: Floats
    lower: Floats
    upper: Floats


def enclose(graph: Graph, low: Floats, high: Floats, check: Check = None) -> tuple[Floats, Floats]:
    """Bounds on the graph's real-valued outputs over closed boxes: (n, inputs) -> (n, outputs), twice.

    Boxes may be unbounded. An output that may be undefined somewhere in a box gets (−inf, inf).
    A box's bounds do not depend on the other boxes.
    """
    varying = np.array([i for i in sorted(graph.used_inputs) if np.any(low[:, i] != high[:, i])], dtype=np.int64)
    # A symbol costs as much as an input, so only a few relaxations get one: those of 2% of their value or more.
    return _run(graph, low, high, varying, _NO_FORMS, _NO_FORMS, 8, 0.02, (0, 0), check)


def enclose_forms(
    graph: Graph,
    centre: Floats,
    generators: Floats,
    *,
    within: tuple[Floats, Floats] | None = None,
    spare: int = 16,
    share: float = 0.02,
    gaussian: slice = slice(0, 0),
    check: Check = None,
) -> Forms:
    """Affine forms of the outputs for the inputs `centre + generators @ ξ`, with each ξ in [−1, 1].

    `centre` is (n, inputs) and `generators` (n, inputs, symbols). The forms need hold only for inputs `within` the
    given corners. Up to `spare` relaxations whose radius is `share` of their value's get a new symbol.

    With `gaussian` symbols, the forms hold only if, for each value that `count_ranges` counts, those symbols add
    at most the 2-norm of their slopes. The chance that they do not is the caller's to charge.
    """
    low, high = within or (np.full(centre.shape, -np.inf), np.full(centre.shape, np.inf))
    zonotopes = np.ascontiguousarray(np.concatenate([centre[..., None], generators], axis=2))
    forms = np.zeros((len(centre), graph.outputs, 1 + zonotopes.shape[2] + spare))
    normal = gaussian.start, gaussian.stop
    lower, upper = _run(graph, low, high, np.empty(0, np.int64), zonotopes, forms, spare, share, normal, check)
    return Forms(forms[..., 1], forms[..., 2:], forms[..., 0], lower, upper)


def count_ranges(graph: Graph) -> int:
    """The outputs, and the varying operands of all that is not linear: the values whose Gaussian part is bounded."""
    count = graph.outputs
    for node in graph.nodes:
        varies = [graph.nodes[argument].op != Op.CONSTANT for argument in node.arguments[:2]]
        is_scaling = (node.op == Op.MULTIPLY and not all(varies)) or (node.op == Op.DIVIDE and not varies[1])
        if node.op in ELEMENTWISE and node.op not in (Op.NEGATE, Op.ADD, Op.SUBTRACT, Op.WHERE) and not is_scaling:
            count += node.size * sum(varies)
    return count


def _run(
    graph: Graph,
    low: Floats,
    high: Floats,
    varying: Ints,
    zonotopes: Floats,
    forms: Floats,
    spare: int,
    share: float,
    gaussian: tuple[int, int],
    check: Check,
) -> tuple[Floats, Floats]:
    program, count = to_program(graph), len(low)
    rows = 8 + max(len(varying), forms.shape[2])
    fitting = min(max(_CACHE_VALUES // (program.slots * rows) // 16 * 16, 16), 64)
    lanes = max(min(fitting, -(-count // THREADS.get())), 1)
    # The kernel wants the boxes as the innermost axis, which is how column-major arrays hold them.
    low, high = (np.require(corner.T, np.float64, ["C", "W"]) for corner in (low, high))
    lower, upper = np.empty((2, graph.outputs, count))
    block_ns = (lanes + 8) * rows * program.values + 0.02 * lanes * rows * len(program.numbers)
    arguments = (program, (lanes, spare, float(share)), gaussian, varying, low, high, zonotopes, lower, upper, forms)
    run_threaded(run_blocks, -(-count // lanes), *arguments, item_ns=block_ns, check=check)
    return lower.T, upper.T
