"""A neural network, as a graph that users can run and bound."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from closedloop.arrays import Floats
from closedloop.enclose import enclose
from closedloop.errors import ScenarioError
from closedloop.evaluate import evaluate
from closedloop.graph import Graph
from closedloop.operations import Op

_ACTIVATIONS = {Op.RELU, Op.MAX, Op.MIN, *(op for op in Op if op > Op.POWER)}
_MOST_SIZES = 12


def as_batch(points: ArrayLike, width: int, name: str) -> Floats:
    """A caller's points as an (n, width) array without NaN. A flat list is one point."""
    try:
        batch = np.atleast_2d(np.asarray(points, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise ScenarioError(f"`{name}` must be numbers in the shape (n, {width}): {error}") from None
    if batch.ndim != 2 or batch.shape[1] != width:
        raise ScenarioError(f"`{name}` must have the shape (n, {width}), but has {np.shape(points)}.")
    if np.isnan(batch).any():
        raise ScenarioError(f"`{name}` holds NaN. Give a number for each coordinate.")
    return batch


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """The real-valued function with the stored weights."""

    graph: Graph

    @property
    def inputs(self) -> int:
        return self.graph.inputs

    @property
    def outputs(self) -> int:
        return self.graph.outputs

    def __call__(self, points: ArrayLike) -> Floats:
        """(n, inputs) -> (n, outputs), in float64."""
        return evaluate(self.graph, as_batch(points, self.inputs, "points"))

    def bounds(self, low: ArrayLike, high: ArrayLike) -> tuple[Floats, Floats]:
        """Proved lower and upper bounds, each (n, outputs), over boxes whose corners are (n, inputs)."""
        low, high = as_batch(low, self.inputs, "low"), as_batch(high, self.inputs, "high")
        if low.shape != high.shape:
            raise ScenarioError(f"`low` has the shape {low.shape} and `high` {high.shape}. They must match.")
        if np.any(low > high):
            raise ScenarioError("`low` is above `high` in some box. Swap them.")
        return enclose(self.graph, low, high)

    def __repr__(self) -> str:
        nodes = self.graph.nodes
        sizes = [str(self.inputs), *(str(node.size) for node in nodes if node.op == Op.DENSE)]
        if len(sizes) > _MOST_SIZES:
            sizes[2:-2] = ["..."]
        kinds = {node.op.name.lower() for node in nodes if node.op in _ACTIVATIONS}
        kind = "/".join(sorted(kinds)) or ("linear" if all(node.op <= Op.DENSE for node in nodes) else "")
        choice = "with a choice" if any(node.op == Op.WHERE for node in nodes) else ""
        return " ".join(filter(None, ["-".join(sizes), kind, "network", choice]))
