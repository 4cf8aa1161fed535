"""Results for one question must agree. If they do not, one of them is wrong."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations

import numpy as np

from closedloop.errors import ScenarioError
from closedloop.method import Claim
from closedloop.montecarlo import binomial_interval
from verifier.result import Result
from verifier.study.row import Row

_CONFIDENCE = 1 - 1e-6
"""For a simulation's interval. At its own 99%, one sound comparison in a hundred would be flagged."""


def conflicts(rows: Sequence[Row]) -> Iterator[str]:
    """Sentences on the rows of one question that exclude each other."""
    results = [(row.label, row.result) for row in rows if row.result]
    proofs = [(label, result) for label, result in results if result.claim == Claim.PROVED]
    for (first, high), (second, low) in permutations(proofs, 2):
        if high.risk.lower > low.risk.upper:
            yield f"{first} proves a risk of at least {high.risk.lower:g}, but {second} of at most {low.risk.upper:g}."
    for name, runs in results:
        if runs.claim == Claim.STATISTICAL and "failures" in runs.finding.details:
            failures, count = (int(str(runs.finding.details[key])) for key in ("failures", "runs"))
            least, most = binomial_interval(failures, count, _CONFIDENCE)
            for label, proof in proofs:
                if least > proof.risk.upper or most < _lower_from_the_same_start(proof, runs):
                    yield f"{name} saw {failures:,} of {count:,} runs fail, which the bounds of {label} exclude."


def _lower_from_the_same_start(proof: Result, runs: Result) -> float:
    """A simulation's upper end is about its own start and disturbance, which may not be the worst."""
    scenario, start = runs.scenario, runs.finding.start
    if not scenario.is_random or scenario.loop.disturbance or scenario.property.unbounded or not start:
        return 0.0
    if scenario.initial.noise:  # `risk_at` is not about the average
        is_only = all(np.array_equal([part.low, part.high], [start, start]) for part in scenario.initial.parts)
        return proof.risk.lower if is_only else 0.0
    with suppress(ScenarioError):
        return float(proof.risk_at([start])[0][0])
    return 0.0
