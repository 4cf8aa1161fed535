"""Dynamic programming: bounds on the risk from each cell, from the horizon back to time 0."""

from dataclasses import dataclass

import numpy as np

from abstraction.polytope.partition import Partition
from abstraction.polytope.starts import Worst, worst_start
from abstraction.polytope.step import Bounds
from abstraction.polytope.transitions import Transitions
from closedloop.arrays import Floats
from closedloop.method import Budget


@dataclass(frozen=True, eq=False)
class Solution:
    values: dict[int, Bounds]
    """By time, on every node. It has the times 0 and 1, or all of them."""
    choices: dict[int, np.ndarray]
    """The worst disturbance at each source, for the same times."""
    worst: Worst
    ends: np.ndarray
    """(times, 2, nodes): where a run counts as failed, and as arrived, in the upper bound. One time may serve all."""

    @property
    def after_one_step(self) -> Bounds:
        return self.values.get(1, self.values[0])


def recurse(partition: Partition, transitions: Transitions, keep: bool, budget: Budget, task: str) -> Solution:
    problem, step, sources = partition.problem, transitions.step, transitions.cells
    question, leaves = problem.scenario.property, np.flatnonzero(partition.children == 0)
    values: dict[int, Bounds] = {}
    choices, fates, ends = {}, None, []
    for time in range(problem.steps, -1, -1):
        budget.report(task, (problem.steps - time) / (problem.steps + 1))
        lower, upper = np.zeros(len(partition.children)), np.ones(len(partition.children))
        if time == problem.steps:
            lower[sources] = upper[sources] = question.final_risk
        else:
            rows = transitions.rows(time, budget)
            lower[sources], upper[sources], choice = step.back(rows, values[time + 1], budget)
            choices[time] = choice.astype(np.int8)
            if not keep and time > 0:
                del values[time + 1], choices[time]
        if fates is None or question.uses_time:
            fates = partition.fates(leaves, time)
            ends.append(np.zeros((2, len(lower)), bool))
            ends[-1][:, leaves] = fates.may_fail, fates.must_arrive & ~fates.may_fail
        settled: Floats = np.stack([lower[leaves], upper[leaves]])
        fates.settle(*settled)
        lower[leaves], upper[leaves] = settled
        values[time] = lower, upper
    effort = int(np.clip(len(sources) // 64, 32, 256))
    worst = worst_start(step, values.get(1, values[0]), effort, budget)
    return Solution(values, choices, worst, np.array(ends[::-1]))
