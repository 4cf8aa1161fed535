"""The `LevelSet` method: one grid after another, each as a finding."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.memory import available_memory
from closedloop.method import Budget, Claim, Finding, Method, cells_per_axis, flag_setting, require_memory
from closedloop.scenario import Scenario
from closedloop.simulate import Runs
from hj.evidence import BackwardWatch, Evidence, ForwardWatch, sample_runs
from hj.front import Front
from hj.problem import Problem
from hj.settings import Settings

_FIRST_CELLS = (201, 65, 33, 17, 11, 9)
"""By the number of states."""
_REFINEMENT_WORK = 5e8
"""Nodes × steps × states of the last grid: a few seconds, as an estimate should not keep a proof waiting."""
_SETTLED = 0.02
"""Refinement ends once the set's volume changes by less than this share."""
_KEPT_TIMES, _KEPT_BYTES = 6, 256e6


@dataclass(frozen=True, kw_only=True)
class LevelSet(Settings, Method):
    """Hamilton-Jacobi reachability under bounded disturbances, and games of a control against them.

    The set is an estimate, so it leaves the risk from 0 to 1. With `prove`, a witness or a proof is sought next.
    See `Settings` for the other fields.
    """

    name: ClassVar[str] = "levelset"
    claim: ClassVar[Claim] = Claim.ESTIMATE
    takes_control: ClassVar[bool] = True

    prove: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("prove", flag_setting("prove", self.prove))

    @property
    def seeks_proof(self) -> bool:
        return self.prove

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        problem = Problem.of(scenario, self)
        front = Front(problem, problem.nodes(self._first_shape(problem)), budget.check)
        advice = "Use fewer `cells`, keep fewer `times`, or set `precision` to float32."
        require_memory(f"a level set on {front.nodes} nodes", self._memory(front), advice, is_asked=bool(self.cells))
        runs = sample_runs(problem, budget)
        volume = math.nan
        while True:
            finding, evidence = yield from self._solve_on(front, runs, budget, is_first=math.isnan(volume))
            yield finding
            if self.cells is not None or evidence is None:
                return
            before, volume = volume, float(np.mean(finding.arrays["values"][-1] <= 0))
            if not evidence.coarse and abs(volume - before) <= _SETTLED * volume:
                return
            growth, size = min(2, 8 ** (1 / len(front.nodes.shape))), len(front.nodes.shape)
            shape = tuple(round((count - 1) * growth) + 1 for count in front.nodes.shape)
            steps, front = front.steps * growth, Front(problem, problem.nodes(shape), budget.check)
            work = front.layout.size * steps * size * problem.dynamics.cost
            if work > _REFINEMENT_WORK or self._memory(front) > 0.25 * available_memory():
                stop = "Refinement stopped before the set settled; `cells` sets a finer grid."
                yield replace(finding, limit=f"{finding.limit} {stop}")
                return

    def _first_shape(self, problem: Problem) -> tuple[int, ...]:
        shape = cells_per_axis(self.cells or _FIRST_CELLS[problem.dynamics.size - 1], problem.scenario.loop)
        if math.prod(shape) > 1e15:
            raise ScenarioError("a level set on so many nodes would not fit in any memory. Use fewer `cells`.")
        return shape

    def _memory(self, front: Front) -> float:
        return front.memory(len(front.problem.saved_times(_default_times(front))))

    def _solve_on(
        self, front: Front, runs: Runs | None, budget: Budget, is_first: bool
    ) -> Generator[Finding, None, tuple[Finding, Evidence | None]]:
        """On the first grid each kept time is a finding, so that a time-out leaves something to look at."""
        problem, nodes = front.problem, front.nodes
        times = problem.saved_times(_default_times(front))
        front.begin()
        watch = (BackwardWatch if problem.backward else ForwardWatch)(front, runs)
        watch.look()
        values = np.empty((len(times), *nodes.shape), self.precision)
        finding, task = Finding(0.0, 1.0, self.claim), f"level set on {nodes} nodes"
        for kept, time in enumerate(times, start=1):
            try:
                for _ in front.advance(time):
                    budget.report(task, float(front.elapsed) / float(problem.horizon))
                    watch.look()
            except UnsupportedError as error:  # the loop sped up with time
                return replace(finding, limit=f"The level set stops at time {float(front.elapsed):.3g}: {error}"), None
            front.write(time, values[kept - 1])
            if not np.isfinite(values[kept - 1]).all():
                advice = "Rescale the states, use float64, or lower `cfl`."
                return replace(finding, limit=f"The level set overflowed before time {float(time):g}. {advice}"), None
            finding = replace(
                finding,
                limit=f"The level set was computed up to time {float(time):g}, and is only an estimate.",
                details={"cells": list(nodes.shape), "set": problem.title, "steps": front.steps},
                arrays={"times": np.array(times[:kept], float), "values": values[:kept]},
            )
            if is_first and kept < len(times):
                yield finding
        evidence = watch.conclude()
        suspects = evidence.suspects if len(evidence.suspects) else None
        details = {**finding.details, "estimate": evidence.estimate.value}
        if doubts := [*evidence.inherent, *evidence.coarse, *evidence.cramped]:
            details["doubts"] = " ".join(doubts)  # still on record when a proof gives the reason
        return replace(
            finding,
            limit=" ".join(_sentences(front, evidence)),
            start=None if suspects is None else tuple(suspects[0].tolist()),
            suspects=suspects,
            details=details,
        ), evidence


def _default_times(front: Front) -> int:
    return int(np.clip(_KEPT_BYTES / (front.nodes.count * front.layout.dtype.itemsize), 2, _KEPT_TIMES))


def _sentences(front: Front, evidence: Evidence) -> Iterator[str]:
    loop = front.problem.scenario.loop
    yield evidence.summary
    yield "A level set is an estimate, not a proof."
    if not loop.continuous:
        yield "It follows the map as a flow, at the velocity next − state."
    elif loop.sampler:
        yield "It lets the controller act continuously, without its `period`."
    yield from evidence.inherent
    if front.hamiltonian.is_undefined:
        yield "The dynamics are undefined at some nodes, where they count as 0."
    if any(group.is_sampled for group in front.problem.dynamics.groups):
        yield "Inputs in which the dynamics are not affine are tried at a few `samples` only."
    yield from evidence.coarse
    if evidence.coarse:
        yield "More `cells` may help."
    yield from evidence.cramped
    if evidence.cramped:
        yield "Nothing beyond the `domain` is seen; a larger one may change the set."
