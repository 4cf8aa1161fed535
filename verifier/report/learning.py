"""Pictures of training and of a repair."""

import numpy as np
from matplotlib.figure import Figure

from closedloop.arrays import Floats
from verifier.report.frame import new_figure, sample_runs
from verifier.report.invariant import add_legend, draw_cut, side_by_side
from verifier.report.regions import ranked_axes
from verifier.result import Result
from verifier.verdict import round_outward


def draw_curves(name: str, model: Floats, reward: Floats) -> Figure:
    figure = Figure(figsize=(11, 4.2), dpi=110, layout="constrained")
    figure.suptitle(f"{name[:60]}: learning curves", parse_math=False, fontweight="bold")
    left, right = figure.subplots(1, 2)
    left.semilogy(np.arange(len(model)) + 1, np.maximum(model, 1e-300), label=["training", "held out"])
    left.set(xlabel="round", ylabel="RMS error", title="The model")
    left.legend(frameon=False)
    right.plot(np.arange(len(reward)) + 1, reward, color="#0f172a", linewidth=0.8)
    right.set(xlabel="step", ylabel="mean total reward", title="The policy")
    return figure


def draw_repair(before: Result, after: Result) -> Figure:
    """Runs of the old and the new controller, in the same view."""
    figure, shown, handles = new_figure(after), sorted(ranked_axes(after.scenario)[:2]), []
    seen = np.vstack([np.vstack(sample_runs(result).states) for result in (before, after)])  # type: ignore[call-overload]
    for axes, label, result in zip(side_by_side(figure), ("Before", "After"), (before, after), strict=True):
        handles.append(draw_cut(axes, result, shown, seen))
        lower, upper = round_outward(*result.risk, result.scenario.property.max_risk)
        risk = f", risk from {lower} to {upper}" if lower != upper else ""
        axes.set_title(f"{label}: {result.verdict.value}{risk}. {axes.get_title()}".rstrip(". "), fontsize="medium")
    add_legend(figure, handles)
    return figure
