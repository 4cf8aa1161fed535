"""The polytope method: building the graph against the slides' literal procedure, and refinement against none.

The literal procedure bisects on q with z3 for each neighbouring pair, with every ReLU left to the solver. It is
given our partition, the affine readings in each cell and our list of neighbours for nothing. With 8 neurons it
finishes. With the LiDAR study's 32 it gets through a few random pairs, and the rest is extrapolated.
"""

import time

import numpy as np
from measure import DEMO, median_seconds
from scipy.special import ndtri

import verifier
from abstraction.polytope import smt
from abstraction.polytope.depth import Pairs
from abstraction.polytope.encoding import Encoding
from abstraction.polytope.linear import Linear
from abstraction.polytope.partition import Partition
from abstraction.polytope.problem import Problem
from abstraction.polytope.transitions import sources_of
from closedloop.method import Budget
from closedloop.operations import Op

LIDAR = DEMO.with_name("lidar.yaml")
CELLS, HALVINGS, QUERY_SECONDS = 4, 7, 5
NEIGHBOUR = 0.01
"""A pair is neighbouring if our cap on it is above this."""


class EveryNeuron(Encoding):
    def _nonlinear(self, index, element, operands):
        if self._graph.nodes[index].op != Op.RELU:
            return super()._nonlinear(index, element, operands)
        (before,), after, zero = operands, self.system.variable(0, 1e6), Linear()
        self.system.either.append([[after - before, before - after, zero - before], [after, before]])
        return after


def literal_cap(pair):
    encoding, feasible, infeasible, timeouts = EveryNeuron(pair.sources, Budget()), 0.0, 1.0, 0
    for _ in range(HALVINGS):
        q = 0.5 * (feasible + infeasible)
        try:
            is_feasible = smt.satisfy(encoding.with_depth(pair.faces[0], ndtri(q), ndtri(q)), QUERY_SECONDS) is not None
        except smt.NoAnswer:
            is_feasible, timeouts = True, timeouts + 1
        feasible, infeasible = (q, infeasible) if is_feasible else (feasible, q)
    return infeasible, timeouts


def small_loop():
    """The demo's map, with a random network of 8 neurons."""
    first, second = np.split(np.random.default_rng(0).normal(0, 0.6, (8, 5)).round(3), [3], axis=1)
    define = {f"h{index}": f"relu({a}*x + {b}*y + {c})" for index, (a, b, c) in enumerate(first)}
    for name, weights in zip("uv", second.T, strict=True):
        define[name] = f"clip({' + '.join(f'{weight}*h{index}' for index, weight in enumerate(weights))}, -1, 1)"
    return verifier.load(DEMO, set={"name": "8 neurons", "controller": {"define": define}})


def against_the_slides(scenario, solvers, precision, most_seconds):
    methods = {
        f"solver={solver}": verifier.Polytope(cells=CELLS, solver=solver, precision=precision) for solver in solvers
    }
    results = {name: verifier.verify(scenario, method) for name, method in methods.items()}
    model, partition = results["solver=None"].model, Partition(Problem(scenario), (CELLS, CELLS), 10**6, Budget())
    graph, step = results["solver=None"].graph, model.transitions.step
    neighbours = [(i, j) for i, j, cap in graph.edges(data="upper") if cap > NEIGHBOUR]

    began, caps, timeouts = time.perf_counter(), {}, 0
    for i, j in np.random.default_rng(0).permutation(neighbours).tolist():
        pair = Pairs.of(step, sources_of(partition, step, model.nodes[[i]], 0), model.nodes[[j]])
        caps[i, j], late = literal_cap(pair)
        timeouts += late
        if (spent := time.perf_counter() - began) > most_seconds:
            break
    whole = spent * len(neighbours) / len(caps)
    print(f"\n{scenario.name}, in {len(model.cells)} cells. The literal procedure did {len(caps)} of {len(neighbours)}")
    print(f"neighbouring pairs in {spent:.0f} s, with {timeouts} time-outs: about {whole:,.0f} s for all.\n")
    print(f"| Precision {precision:g} | Seconds | Speed-up, as run | Extrapolated | Looser caps | Cap / literal |")
    print("|---|---|---|---|---|---|")
    for name, result in results.items():
        seconds = median_seconds(lambda method=result.method: verifier.verify(scenario, method), 3)
        ours = np.array([result.graph.get_edge_data(*pair, {"upper": 0})["upper"] for pair in caps])
        theirs = np.array(list(caps.values()))
        cells = f"{seconds:.2f} | {spent / seconds:.0f} | {whole / seconds:,.0f} | {np.sum(ours > theirs)}"
        print(f"| {name} | {cells} | {ours.mean() / theirs.mean():.2f} |")


def against_uniform_cells():
    scenario = verifier.load(DEMO)
    print("\n| navigation.yaml | Cells | Edges | Risk | Verdict | Seconds |\n|---|---|---|---|---|---|")
    methods = {"Polytope()": {}, "cells=48": {"cells": 48}, "cells=96": {"cells": 96}}
    methods |= {f"cells=8, solver={solver}": {"cells": 8, "solver": solver} for solver in ("milp", "smt")}
    for name, settings in methods.items():
        result = verifier.verify(scenario, verifier.Polytope(**settings))
        size = f"{result.finding.details['cells']:,} | {result.finding.details['edges']:,}"
        risk = f"{result.risk.lower:.3g} to {result.risk.upper:.3g}"
        print(f"| {name} | {size} | {risk} | {result.verdict.value} | {result.seconds:.1f} |")


if __name__ == "__main__":
    against_the_slides(small_loop(), (None, "milp", "smt"), 1e-5, 120)
    against_the_slides(verifier.load(LIDAR), (None,), 1e-3, 30)
    against_uniform_cells()
