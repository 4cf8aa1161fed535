"""The finished abstraction, as a finding stores it. The edges are worked out again from the images when asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abstraction.polytope.partition import Partition
from abstraction.polytope.problem import Problem
from abstraction.polytope.recursion import Solution
from abstraction.polytope.rows import LOST
from abstraction.polytope.starts import risk_from
from abstraction.polytope.step import Bounds, Rules, Step
from abstraction.polytope.targets import Targets
from abstraction.polytope.transitions import Tightened, Transitions
from closedloop.arrays import Bools, Floats, Ints
from closedloop.boxes import Boxes
from closedloop.method import Budget, Finding
from closedloop.scenario import Scenario


def arrays_of(partition: Partition, transitions: Transitions, solution: Solution) -> dict[str, np.ndarray]:
    corners = [shape.points for shape in partition.shapes.values()]
    return {
        **transitions.step.targets._asdict(),
        **transitions.tightened._asdict(),
        "cells": partition.cells,
        "volumes": partition.volumes(partition.cells),
        "vertices": np.vstack([np.empty((0, partition.problem.size)), *corners]),
        "first_vertex": np.cumsum([0, 0, *map(len, corners)]),
        "sources": transitions.cells,
        "images": transitions.images,
        "risks": np.array(solution.values[0]),
        "later_risks": np.array(solution.after_one_step),
        "ends": solution.ends,
        "starts": np.array(solution.worst.pieces[1:]),
    }


@dataclass(frozen=True, eq=False)
class Model:
    transitions: Transitions
    arrays: Mapping[str, np.ndarray]

    @staticmethod
    def of(scenario: Scenario, rules: Rules, finding: Finding) -> Model:
        problem, arrays = Problem(scenario), finding.arrays
        targets = Targets(*(arrays[name] for name in Targets._fields))
        step = Step(problem, targets, problem.cases(len(arrays["cells"])), rules)
        tightened = Tightened(arrays["keys"], arrays["caps"])
        return Model(Transitions(step, arrays["sources"], arrays["images"], tightened), arrays)

    @property
    def cells(self) -> Ints:
        return self.arrays["cells"]

    @cached_property
    def nodes(self) -> Ints:
        """The cells, the parts of space outside the domain, and the target of lost moves."""
        return np.r_[self.cells, np.setdiff1d(np.flatnonzero(self.arrays["children"] == 0), self.cells), LOST]

    def ends(self, time: int) -> tuple[Bools, Bools]:
        """On which nodes of the tree a run has failed, and has arrived, as far as the upper bound goes."""
        fails, arrives = self.arrays["ends"][time % len(self.arrays["ends"])].copy()
        beyond = self.nodes[len(self.cells) :]
        fails[beyond] = ~arrives[beyond]
        return fails, arrives

    def vertices(self, cell: int) -> Floats:
        """Rounded to the nearest floats, in no order."""
        if shape := self.arrays["shape"][cell]:
            return self.arrays["vertices"][slice(*self.arrays["first_vertex"][shape : shape + 2])]
        return Boxes.vertices(list(np.column_stack([self.arrays[end][cell] for end in ("low", "high")]))).corners()[0]

    def mean_risk(self) -> tuple[float, float]:
        """The cells' bounds, averaged by volume over the cells from which a run may go on."""
        volumes = self.arrays["volumes"] * np.isin(self.cells, self.transitions.cells)
        lower, upper = np.average(self.arrays["risks"][:, self.cells], 1, volumes if volumes.any() else None)
        return float(lower), float(upper)

    def risk_at(self, points: Floats) -> Bounds:
        lower, upper = self.arrays["later_risks"]
        return risk_from(self.transitions.step, (lower, upper), points, points, Budget())
