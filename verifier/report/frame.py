"""What all of a result's pictures share."""

import numpy as np
from matplotlib.figure import Figure

from closedloop.method import Budget
from closedloop.simulate import Runs, simulate, switching_disturbances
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
    starts = np.resize(scenario.initial.sample(_RUNS, generator), (_RUNS, len(scenario.loop.states)))
    if result.finding.start:
        starts[:4] = result.finding.start
    signals = switching_disturbances(scenario, _RUNS, generator)
    return simulate(scenario, starts, generator, signals, Budget(), record=True)
