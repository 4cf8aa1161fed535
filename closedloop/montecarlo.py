"""The `Simulate` method: a failure rate with an exact binomial interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from closedloop.arrays import Floats
from closedloop.method import Budget, Claim, Finding, Method, share_setting, whole_setting
from closedloop.scenario import Scenario
from closedloop.simulate import draw_disturbances, scatter, simulate, switching_disturbances

_BATCH = 1 << 15
_CANDIDATES = 256


@dataclass(frozen=True, kw_only=True)
class Simulate(Method):
    """Count failures in `runs` seeded runs. The claim is statistical, so it never decides the verdict.

    With noise, a search picks the worst start and constant disturbance that it can find, and fresh runs from
    there give the interval. So the lower end holds for the scenario's risk, and the upper end for that start.
    Without noise, every run has a start and a disturbance signal of its own, and one failure makes the risk 1.
    """

    name: ClassVar[str] = "simulate"
    claim: ClassVar[Claim] = Claim.STATISTICAL
    takes_random_start: ClassVar[bool] = True

    runs: int = 10_000
    seed: int = 0
    confidence: float = 0.99

    def __post_init__(self) -> None:
        object.__setattr__(self, "runs", whole_setting("runs", self.runs, 1))
        object.__setattr__(self, "seed", whole_setting("seed", self.seed, 0))
        object.__setattr__(self, "confidence", share_setting("confidence", self.confidence))

    def solve(self, scenario: Scenario, budget: Budget) -> Iterator[Finding]:
        generator = np.random.default_rng(self.seed)
        noisy = bool(scenario.loop.noise or scenario.initial.noise)
        if noisy:
            start, disturbance = _worst_case(scenario, min(max(self.runs, 1024), _BATCH), generator, budget)
        runs = failures = 0
        least_clearance = np.inf
        while runs < self.runs:
            budget.report(f"simulating {self.runs:,} runs", runs / self.runs)
            count = min(_BATCH, self.runs - runs)
            if noisy:
                starts, held = np.tile(start, (count, 1)), np.tile(disturbance, (count, 1))
                batch = simulate(scenario, scatter(scenario, starts, generator), generator, held.view, budget)
            else:
                starts = np.resize(scenario.initial.sample(count, generator), (count, len(scenario.loop.states)))
                signals = switching_disturbances(scenario, count, generator)
                batch = simulate(scenario, starts, generator, signals, budget)
            nearest = np.lexsort((batch.clearance, ~batch.failed))[0]
            if batch.clearance[nearest] <= least_clearance:
                least_clearance, start = batch.clearance[nearest], starts[nearest]
            runs, failures = runs + count, failures + int(batch.failed.sum())
            lower, upper = binomial_interval(failures, runs, self.confidence)
            origin = "from the worst start found" if noisy else "from random starts"
            yield Finding(
                lower,
                upper if noisy or not failures else 1.0,
                self.claim,
                limit=f"{failures:,} of {runs:,} simulated runs {origin} failed. Simulation is not a proof.",
                confidence=self.confidence,
                start=tuple(start.tolist()),
                details={"runs": runs, "failures": failures},
            )


def binomial_interval(failures: int, runs: int, confidence: float) -> tuple[float, float]:
    """Clopper and Pearson's two-sided interval."""
    from scipy.special import betaincinv  # slow to import

    tail = (1 - confidence) / 2
    lower = betaincinv(failures, runs - failures + 1, tail) if failures else 0.0
    upper = betaincinv(failures + 1, runs - failures, 1 - tail) if failures < runs else 1.0
    return float(lower), float(upper)


def _worst_case(scenario: Scenario, runs: int, generator: np.random.Generator, budget: Budget) -> tuple[Floats, Floats]:
    """A start and a disturbance, by rounds of `runs` runs that each keep the worst quarter of the candidates.

    Candidates meet the same noise, so that luck does not rank them. Where failures are rare, near misses count.
    """
    starts = scenario.initial.sample(_CANDIDATES, generator)
    candidates = np.unique(np.hstack([starts, draw_disturbances(scenario, len(starts), generator)]), axis=0)
    size = starts.shape[1]
    while len(candidates) > 1:
        budget.report("searching for the worst start", 1 - np.log(len(candidates)) / np.log(len(starts)))
        each = max(runs // len(candidates), 4)
        cases = np.repeat(candidates, each, axis=0)
        scattered = scatter(scenario, cases[:, :size], generator, each)
        batch = simulate(scenario, scattered, generator, cases[:, size:].view, budget, streams=each)
        clearance = np.clip(batch.clearance, -1e100, 1e100).reshape(-1, each)
        failures = batch.failed.reshape(-1, each).sum(axis=1)
        near_misses = (clearance <= np.quantile(clearance, 0.05)).sum(axis=1)
        score = failures if failures.max() >= 30 else 4 * failures + near_misses
        candidates = candidates[np.lexsort((clearance.mean(axis=1), -score))[: max(len(candidates) // 4, 1)]]
    return candidates[0, :size], candidates[0, size:]
