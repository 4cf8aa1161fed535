"""What a level set suggests about the property, and the reasons to doubt it."""

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from closedloop.arrays import Floats
from closedloop.method import Budget
from closedloop.periodic import one_copy
from closedloop.seams import wrap_near
from closedloop.sets import Box
from closedloop.simulate import Runs, simulate, switching_disturbances
from hj.front import Front
from hj.kernels import marks_inside
from hj.problem import Problem

_RUNS = 64
_RECORDED_STATES = 4e6
_STARTS = 4096
_COMPARISONS = 20
_NODE, _EDGE, _UNSAFE, _SHORT = (np.uint8(bit) for bit in (1, 2, 4, 8))


class Estimate(StrEnum):
    HOLDS = "holds"
    FAILS = "fails"
    UNCLEAR = "unclear"


@dataclass(frozen=True, eq=False)
class Evidence:
    estimate: Estimate
    summary: str
    inherent: list[str]
    """Doubts that may come from following a stepped or sampled loop as a flow."""
    coarse: list[str]
    """Doubts that more nodes may lift."""
    cramped: list[str]
    """Doubts that only a larger domain lifts."""
    suspects: Floats
    """(n, states) starts that seem to fail, the worst first."""


def sample_runs(problem: Problem, budget: Budget) -> Runs | None:
    """Runs of the true loop, with its sampling and its steps. They cannot play a control."""
    scenario, loop, generator = problem.scenario, problem.scenario.loop, np.random.default_rng(0)
    if loop.control:
        return None
    starts = scenario.initial.sample(int(np.clip(_RECORDED_STATES / (scenario.steps + 1), 4, _RUNS)), generator)
    signals = switching_disturbances(scenario, len(starts), generator)
    return simulate(scenario, starts, generator, signals, budget, record=True, looks=25)


class Watch(ABC):
    """Follows a front, and weighs what it saw."""

    def __init__(self, front: Front, runs: Runs | None) -> None:
        self.front, self.runs, self.problem, self.nodes = front, runs, front.problem, front.nodes
        self.starts = self.problem.scenario.initial.sample(_STARTS, np.random.default_rng(0))
        self.coarse: list[str] = []
        self.cramped: list[str] = []
        self.inherent: list[str] = []
        loop = self.problem.scenario.loop
        self._mismatches = self.coarse if loop.continuous and not loop.sampler else self.inherent
        if not self.nodes.covers(self.starts).all():
            self.cramped.append("Part of the initial set lies outside the `domain`.")
        elif runs and not self.nodes.covers(runs.states[np.isfinite(runs.states).all(axis=2)]).all():
            self.cramped.append("Simulated runs leave the `domain`.")
        self._is_cut_off = bool(self.cramped)
        """Whether runs from the initial set may go where the grid does not."""

    @abstractmethod
    def look(self) -> None:
        """Called at the start and after each step."""

    @abstractmethod
    def conclude(self) -> Evidence:
        """Called at the horizon."""

    def _evidence(self, estimate: Estimate, summary: str, suspects: Floats) -> Evidence:
        if self.runs and self.runs.failed.any():
            suspects = np.vstack([self.runs.states[0, self.runs.failed], suspects])
            if estimate != Estimate.FAILS:
                failed = f"{self.runs.failed.sum()} of {len(self.runs.failed)} simulated runs fail"
                estimate, summary = Estimate.FAILS, f"{summary}, yet {failed}"
        elif estimate == Estimate.HOLDS and (self.inherent or self.coarse or self._is_cut_off):
            estimate = Estimate.UNCLEAR
        return Evidence(estimate, f"{summary}.", self.inherent, self.coarse, self.cramped, suspects[:_RUNS])


class ForwardWatch(Watch):
    def __init__(self, front: Front, runs: Runs | None) -> None:
        super().__init__(front, runs)
        self._marks = front.layout.zeros(np.uint8)
        self._marked: tuple[object, ...] = (None,) * 3
        self._first: dict[str, float] = {}
        """When each thing was first seen."""
        self._next_comparison = 0.0

    def look(self) -> None:
        time = float(self.front.elapsed)
        self._mark()
        found = marks_inside(self.front.stepper.buffers[0], self._marks)
        going = "arrived" not in self._first
        seen = {
            "empty": not found & _NODE,
            "edge": going and found & _EDGE,
            "unsafe": going and found & _UNSAFE,
            "arrived": found & _NODE and not found & _SHORT,
            "left": "left" not in self._first and self._runs_stray(time),
        }
        self._first = {name: time for name, happens in seen.items() if happens} | self._first

    def _mark(self) -> None:
        avoid, stay, reach = sets = self.front.sets(self.front.elapsed)
        if all(map(operator.is_, sets, self._marked, strict=True)):
            return
        self._marked, marks = sets, self.front.layout.interior(self._marks)
        marks[...] = _NODE | _UNSAFE * ((avoid <= 0) | (stay >= 0)) | _SHORT * (reach > 0)
        for axis in np.flatnonzero(np.logical_not(self.nodes.periodic)):
            np.moveaxis(marks, axis, 0)[[0, -1]] |= _EDGE

    def _runs_stray(self, time: float) -> bool:
        """Whether some run is more than a cell from the set. Between two records, runs go straight."""
        horizon = float(self.problem.horizon)
        if not self.runs or time < min(self._next_comparison, horizon) or time > self.runs.times[-1]:
            return False
        self._next_comparison = time + horizon / _COMPARISONS
        index, share = divmod(np.interp(time, self.runs.times, np.arange(len(self.runs.times))), 1)
        states = self.runs.states[int(index)]
        if share:
            later = wrap_near(self.nodes.circles, self.runs.states[int(index) + 1], states)
            with np.errstate(all="ignore"):
                states = states * (1 - share) + later * share
        nearby = self.nodes.around(self.front.stepper.values, states[self.nodes.covers(states)])
        return bool((nearby > 0).all(axis=1).any())

    def conclude(self) -> Evidence:
        first, title, question = self._first, self.problem.title, self.problem.scenario.property
        if "edge" in first:
            self._is_cut_off = True
            self.cramped.append(f"The set touches the edge of the `domain` at time {first['edge']:.3g}.")
        if "empty" in first and first["empty"] <= first.get("edge", np.inf):
            self.coarse.append(f"The set holds no node at time {first['empty']:.3g}: it is thinner than a cell.")
        if "left" in first:
            self._mismatches.append(f"Simulated runs leave the computed set at time {first['left']:.3g}.")
        estimate, summary = Estimate.HOLDS, f"The {title} meets no state that fails"
        if "unsafe" in first:
            summary = f"The {title} meets a state that fails at time {first['unsafe']:.3g}"
            # The set also holds runs that have ended, that a control would not choose, or, in a tube, that are past.
            is_loose = (
                question.reach or self.problem.scenario.loop.control or (self.problem.tube and question.uses_time)
            )
            estimate = Estimate.UNCLEAR if is_loose else Estimate.FAILS
        elif "arrived" in first:
            summary += f", and lies within `reach` at time {first['arrived']:.3g}"
        elif question.reach:
            estimate, summary = Estimate.UNCLEAR, f"{summary}, but is never wholly within `reach`"
        suspects = self.starts[:0]
        if self.runs and estimate != Estimate.HOLDS:
            suspects = self.runs.states[0, np.argsort(self.runs.clearance)[: _RUNS // 4]]
        return self._evidence(estimate, summary, suspects)


class BackwardWatch(Watch):
    def __init__(self, front: Front, runs: Runs | None) -> None:
        super().__init__(front, runs)
        self._was_seen = False

    def look(self) -> None:
        values, sign = self.front.stepper.values, self.problem.sign
        self._was_seen = self._was_seen or bool((values.min() if sign > 0 else -values.max()) <= 0)

    def conclude(self) -> Evidence:
        problem, nodes, values = self.problem, self.nodes, self.front.stepper.values
        question, bounded = problem.scenario.property, np.flatnonzero(np.logical_not(nodes.periodic))
        walls = one_copy(question.stay)
        is_walled = isinstance(walls, Box) and all(
            (walls.low[axis], walls.high[axis]) == (problem.domain.low[axis], problem.domain.high[axis])
            for axis in bounded
        )
        if not is_walled and any((problem.sign * values.take([0, -1], axis) <= 0).any() for axis in bounded):
            self.cramped.append("The set touches the edge of the `domain`.")
        if not self._was_seen:
            self.coarse.append("The set holds no node: its target is thinner than a cell, or outside the `domain`.")
        starts = np.vstack([self.starts[nodes.covers(self.starts)], self._worst_initial_node()])
        scores = nodes.interpolate(values, starts)
        suspects = starts[np.argsort(scores)[: (scores <= 0).sum()]]
        suspects = suspects[np.sort(np.unique(suspects, axis=0, return_index=True)[1])]
        if problem.sign > 0:
            summary = f"{'Some' if len(suspects) else 'No'} initial state lies in the {problem.title} of failure"
        else:
            summary = f"{'Not every' if len(suspects) else 'Every'} initial state lies in the {problem.title}"
        estimate = Estimate.FAILS if len(suspects) else Estimate.HOLDS
        if not problem.tube and (problem.sign > 0) == (estimate == Estimate.HOLDS):
            estimate, summary = Estimate.UNCLEAR, f"{summary}, which is about the horizon alone"
        if problem.tube and self.runs:
            failed = self.runs.states[0, self.runs.failed]
            if (nodes.around(values, failed[nodes.covers(failed)]) > 0).all(axis=1).any():
                self._mismatches.append("Simulated runs fail from starts that the computed set clears.")
        return self._evidence(estimate, summary, suspects)

    def _worst_initial_node(self) -> Floats:
        """(0 or 1, states). Samples alone could miss a small failing part of a large initial set."""
        inside = self.front.initial() <= 0
        if not inside.any():
            return self.starts[:0]
        index = np.unravel_index(np.where(inside, self.front.stepper.values, np.inf).argmin(), self.nodes.shape)
        return np.array([[axis[place] for axis, place in zip(self.nodes.axes, index, strict=True)]])
