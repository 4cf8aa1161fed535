"""A solution as a finding's arrays, and back."""

import numpy as np

from abstraction.grid.cells import Cells
from abstraction.grid.image import Bounds
from abstraction.grid.launch import Launch
from abstraction.grid.motion import all_means
from abstraction.grid.problem import Problem
from abstraction.grid.recursion import valuation
from abstraction.grid.scheme import Scheme
from abstraction.grid.values import Payoff, Values
from closedloop.boxes import Boxes
from closedloop.method import Budget, Finding


def risk_payoff(problem: Problem) -> Payoff:
    return Payoff(problem.scenario.property.final_risk, is_whole=not problem.noise.is_random)


def arrays_of(cells: Cells, payoff: Payoff, values: Values) -> dict[str, np.ndarray]:
    prefix = "reward_" if payoff.gain else ""
    arrays = {f"edges_{axis}": edges for axis, edges in enumerate(cells.edges)}
    return arrays | {prefix + name: array for name, array in vars(values).items() if array is not None}


def stored_value(problem: Problem, finding: Finding, payoff: Payoff, boxes: Boxes) -> Bounds:
    """Bounds for runs from each of a list of boxes."""
    if not boxes.shape[0]:
        return np.empty(0), np.empty(0)
    arrays, prefix = finding.arrays, "reward_" if payoff.gain else ""
    cells = Cells(problem, tuple(arrays[f"edges_{axis}"] for axis in range(problem.size)))
    values = Values(arrays[prefix + "lower"], arrays[prefix + "upper"], arrays.get(prefix + "planes"))
    launch = Launch.of(problem, *boxes.corners())
    return launch.joined(valuation(Scheme(problem, cells), payoff, values, all_means(problem), Budget())(launch))
