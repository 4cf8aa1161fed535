"""From grid to grid, until the bounds are close enough or something is found to keep them apart."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from abstraction.grid.findings import arrays_of, risk_payoff
from abstraction.grid.focus import Focus
from abstraction.grid.problem import Problem
from abstraction.grid.recursion import Recursion, Solution
from abstraction.grid.reward import as_reward, can_leak, reward_payoff
from abstraction.grid.scheme import Scheme
from abstraction.grid.values import Payoff
from closedloop.errors import UnsupportedError
from closedloop.memory import available_memory, gigabytes
from closedloop.method import Budget, Claim, Finding
from closedloop.noise import Gaussian

_MOST_MEMORY = 7e9
_MOST_IMAGES = 3e8
_MOST_FLOWS = 4e6
_MOST_PER_AXIS = 1 << 20
_MOST_READS = 2e11
"""Refinement stops at these even on a larger machine, so that a question without an answer ends."""

_SUSPECTS = 64


def describe_counts(counts: tuple[int, ...]) -> str:
    return " x ".join(f"{count:,}" for count in counts)


class Refinement:
    def __init__(self, problem: Problem, tolerance: float | None, refines: bool, budget: Budget) -> None:
        self._problem, self._tolerance, self._refines, self._budget = problem, tolerance, refines, budget
        self._question, self._risk = problem.scenario.property, risk_payoff(problem)
        self._lower, self._upper = 0.0, 1.0
        self._gaps: list[float] = []
        self._can_leak = can_leak(problem, budget)
        self._reward: Payoff | None = None
        self._reward_note = ""
        if problem.scenario.loop.reward:
            try:
                self._reward = reward_payoff(problem, budget)
            except UnsupportedError as error:
                self._reward_note = f"not bounded: {error}"

    def run(self, scheme: Scheme) -> Iterator[Finding]:
        rivals = self._problem.scenario.initial.sample(256, np.random.default_rng(0))
        while True:
            task = f"grid of {describe_counts(scheme.cells.counts)} cells"
            focus = Focus(scheme, rivals, self._budget) if self._refines else None
            solution = Recursion(scheme, self._risk, self._budget, task).solve(focus.watch if focus else None)
            self._lower, self._upper = max(self._lower, solution.worst.lower), min(self._upper, solution.worst.upper)
            self._gaps.append(self._upper - self._lower)
            finding, rivals = self._finding(scheme, solution), solution.worst.rivals
            yield finding
            is_enough = self._is_enough(self._lower, self._upper)
            if focus:
                focus.weigh(0.0 if is_enough else 1.0)
            reward_excess = 0.0
            if self._reward:
                earned = Recursion(scheme, self._reward, self._budget, f"reward on a {task}")
                finding, reward_excess = self._with_reward(
                    finding, scheme, earned.solve(focus.watch if focus else None)
                )
                yield finding
            if is_enough and (reward_excess <= 1 or not focus):
                return
            if not is_enough:
                obstacle, is_final = self._obstacle(scheme)
                if obstacle:
                    yield (finding := replace(finding, limit=obstacle))
                if is_final:
                    return
            if not focus:
                return
            focus.weigh(float(reward_excess > 1))
            following = self._next_scheme(scheme, focus, reward_excess)
            if isinstance(following, str):
                yield replace(finding, limit=f"Refinement stopped, as {following}. {finding.limit}")
                return
            scheme = following
            del solution, finding

    def _is_enough(self, lower: float, upper: float) -> bool:
        if self._tolerance is not None:
            return lower >= (1 - self._tolerance) * upper
        if self._question.max_risk is None:
            return upper - lower <= max(0.1 * upper, 1e-9)
        return self._question.is_settled_by(lower, upper)

    def _finding(self, scheme: Scheme, solution: Solution) -> Finding:
        cells, worst = scheme.cells, solution.worst
        details: dict[str, object] = {"cells": list(cells.counts), "order": 1 + scheme.is_second_order}
        if scheme.branches.count > 1:
            details["branches"] = scheme.branches.count
        if self._reward_note:
            details["reward"] = self._reward_note
        size = describe_counts(cells.counts)
        limit = f"The bounds come from {size} cells; more cells or a smaller domain narrow them."
        spread_out = worst.rivals[:: -(-len(worst.rivals) // _SUSPECTS) or 1]
        return Finding(
            self._lower,
            self._upper,
            Claim.PROVED,
            limit=limit if self._problem.continuous else "",
            start=None if worst.start is None else tuple(worst.start.tolist()),
            suspects=spread_out if not self._problem.scenario.is_random and self._upper > 0 else None,
            details=details,
            arrays={**arrays_of(cells, self._risk, solution.values), "curve": solution.curve},
        )

    def _with_reward(self, finding: Finding, scheme: Scheme, solution: Solution) -> tuple[Finding, float]:
        """The finding with the reward's bounds, and how many times the tolerance their gap at the best start is."""
        assert self._reward is not None
        worst = solution.worst
        (least, at_best), (most, _) = as_reward(
            self._reward, np.array([solution.least, worst.lower]), np.full(2, worst.upper)
        )
        arrays = {**finding.arrays, **arrays_of(scheme.cells, self._reward, solution.values)}
        details = {**finding.details, "reward": {"lower": float(least), "upper": float(most)}}
        excess = 0.0
        # A disturbance leaves a range that no grid narrows, and a sum near 0 has no relative error to meet.
        if self._tolerance is not None and not len(self._problem.ranges):
            excess = (most - at_best) / (self._tolerance * max(-least, most, 1e-3 / self._reward.gain))
        return replace(finding, arrays=arrays, details=details), excess

    def _obstacle(self, scheme: Scheme) -> tuple[str, bool]:
        """What keeps the bounds apart, other than the cells, and whether no grid can overcome it."""
        lower, upper, gaps = self._lower, self._upper, self._gaps
        has_tails = any(isinstance(source, Gaussian) for source in self._problem.start[0])
        if upper <= 100 * max(self._problem.dropped, has_tails * self._problem.negligible, 1e-150):
            return "The risk is too small to resolve. Set a `max_risk` above 0 near it.", True
        note = ""
        if self._can_leak and (len(gaps) == 1 or gaps[-1] > 0.6 * gaps[-2]):
            # Swapping the outside's bounds shows how close any grid on this domain could bring ours.
            swapped = replace(self._risk, outside=(1.0, 0.0))
            best = Recursion(scheme, swapped, self._budget, "measuring what leaves the domain").solve().curve[-1]
            closest = min(best[2], upper), max(best[1], lower)
            hopeless = closest[0] < closest[1] and not self._is_enough(*closest)
            if hopeless or best[2] - lower <= 0.5 * (upper - lower):
                note = "Runs that leave the `domain` are undecided, and they keep the bounds apart. Enlarge the domain."
            if hopeless:
                return note, True
        stalled = (
            len(gaps) > 2
            and gaps[-1] > 0.95 * gaps[-3]
            and math.prod(scheme.cells.counts) >= 3000 * 4 ** len(scheme.problem.continuous)
        )
        if self._question.unbounded and stalled:
            return note or "Runs may go on for very long, so finer grids do not help. Give a finite `horizon`.", True
        return note, False

    def _next_scheme(self, scheme: Scheme, focus: Focus, reward_excess: float) -> Scheme | str:
        """The next grid, or why there is none."""
        problem = self._problem
        growth = 4.0 if scheme.branches.shape[1] < 8 or len(problem.continuous) == 1 else 2.5
        if self._tolerance is not None and self._lower > 0:
            excess = max(math.log(self._upper / self._lower) / -math.log1p(-self._tolerance), reward_excess)
            wanted = min(1.15 * excess, 1e3) ** (len(problem.continuous) / (1 + scheme.is_second_order))
            growth = max(wanted, 1.5) if wanted < 1.5 * growth else growth
        while True:
            following = Scheme(problem, focus.refined(growth, self._gaps[-1]))
            counts = following.cells.counts
            images = math.prod(counts) * following.branches.count
            if math.prod(counts) <= math.prod(scheme.cells.counts) or max(counts) > _MOST_PER_AXIS:
                return "the cells are as small as is of use"
            if (needed := following.memory) > min(_MOST_MEMORY, 0.6 * available_memory()):
                reason = f"{describe_counts(counts)} cells would take {gigabytes(needed)} of memory"
            elif images > (_MOST_FLOWS if problem.scenario.loop.continuous else _MOST_IMAGES):
                reason = f"{describe_counts(counts)} cells would need {images:,} enclosures a step"
            elif following.reads > _MOST_READS:
                reason = f"{describe_counts(counts)} cells would take minutes a step"
            else:
                return following
            if (growth := growth / 1.4) < 1.45:
                return reason
