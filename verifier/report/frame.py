"""What all of a result's pictures share."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
from matplotlib.figure import Figure

from closedloop.method import Budget, OutOfTime
from closedloop.simulate import Runs, scatter, simulate, switching_disturbances
from verifier.result import Result
from verifier.verdict import round_outward

_RUNS = 24


def new_figure(result: Result) -> Figure:
    """An empty figure whose title is the answer."""
    figure = Figure(figsize=(11, 4.9), dpi=110)
    lower, upper = round_outward(*result.risk, result.scenario.property.max_risk)
    risk = f"Risk {lower}" if lower == upper else f"Risk from {lower} to {upper}"
    title = f"{result.scenario.name[:60]}: {result.verdict.value}. {risk} ({result.claim.value})"
    figure.suptitle(title, parse_math=False, fontweight="bold")
    return figure


def sample_runs(result: Result) -> Runs:
    """Runs from random starts, and a few from the worst."""
    scenario, generator = result.scenario, np.random.default_rng(0)
    points = np.resize(scenario.initial.sample(_RUNS, generator), (_RUNS, len(scenario.loop.states)))
    if result.finding.start:
        points[:4] = result.finding.start
    starts = scatter(scenario, points, generator)
    signals = switching_disturbances(scenario, _RUNS, generator)
    for share in (1, Fraction(1, 100), 0):  # a picture is not worth a long wait
        horizon = scenario.property.horizon * share
        question = replace(scenario.property, horizon=horizon if scenario.loop.continuous else Fraction(int(horizon)))
        question = question if share == 1 else replace(question, reach=None)
        with suppress(OutOfTime):
            return simulate(replace(scenario, property=question), starts, generator, signals, Budget(2), record=True)
    raise AssertionError("runs without length take no time")
