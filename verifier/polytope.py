"""Results of the polytope method."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from abstraction.polytope import Polytope
from abstraction.polytope.model import Model
from abstraction.polytope.moves import pair_caps
from abstraction.polytope.rows import LOST
from closedloop.errors import ScenarioError
from closedloop.method import require_memory
from verifier.result import Result, Risk

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_EDGE_BYTES = 600


class PolytopeResult(Result):
    method: Polytope

    @cached_property
    def model(self) -> Model:
        if not self.finding.arrays:
            raise ScenarioError("the run stopped before its first partition was done. Give it more time.")
        return Model.of(self.scenario, self.method.rules, self.finding)

    @property
    def mean_risk(self) -> Risk:
        """The cells' bounds, averaged by volume over the free space."""
        return Risk(*self.model.mean_risk())

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The transition graph. Nodes are numbered from 0, with the cells first.

        A node has a `kind`, and `lower` and `upper` bounds on the risk from within it. A cell has `vertices` too. An
        edge has `lower` and `upper` caps on the probability of its move.
        """
        import networkx as nx  # slow to import

        model, edges = self.model, pair_caps(self.model)
        advice = "Use fewer cells, or export it as DRN."
        require_memory("the graph", _EDGE_BYTES * len(edges.source), advice, is_asked=True)
        graph = nx.DiGraph(name=self.scenario.name, states=", ".join(self.scenario.loop.states))
        (fails, arrives), (lower, upper) = model.ends(0), model.arrays["risks"]
        for number, node in enumerate(model.nodes.tolist()):
            kind = "fail" if fails[node] else "reach" if arrives[node] else "free"
            graph.add_node(number, kind=kind, lower=float(lower[node]), upper=float(upper[node]))
            if number < len(model.cells):
                graph.nodes[number]["vertices"] = model.vertices(node)
            else:
                graph.nodes[number]["kind"] = "lost" if node == LOST else "outside"
        numbers = np.zeros(len(lower), np.int64)
        numbers[model.nodes] = np.arange(len(model.nodes))
        columns = (numbers[edges.source], numbers[edges.target], edges.lower, edges.upper)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        graph.add_edges_from((i, j, {"lower": least, "upper": most}) for i, j, least, most in rows if most)
        return graph

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the graph as GraphML (`.graphml`), or the interval model in Storm's format (`.drn`)."""
        from verifier.report.export import export

        export(self, path)

    def figure(self) -> Figure:
        """The partition, coloured by its bounds on the risk."""
        if not self.finding.arrays:
            return super().figure()
        from verifier.report.partition import draw_partition  # matplotlib is slow to import

        return draw_partition(self)

    def _draw_on(self, axes: Axes) -> None:
        from verifier.report.partition import colour_scale, draw_cells

        if self.finding.arrays and len(self.scenario.loop.states) > 1:
            axes.figure.colorbar(draw_cells(axes, self, 1, colour_scale(self))[0], ax=axes, label="upper bound")
        else:
            super()._draw_on(axes)
