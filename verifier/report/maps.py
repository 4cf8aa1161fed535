"""Maps of their own: the p-safe region, and the expected reward."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from closedloop.arrays import Floats
from verifier.report.frame import sample_runs
from verifier.report.plane import Query, Slice, draw_plane, paint_classes
from verifier.result import Result


def draw_region(result: Result, p: float) -> Figure:
    figure = Figure(figsize=(7, 6.2), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    if len(result.scenario.loop.states) == 1:
        _draw_curves(axes, result, result.risk_at, "risk")
        axes.axhline(p, color="black", linestyle="--", linewidth=1)
        axes.set(yscale="log" if p else "linear", title=f"Proved bounds on the risk, against p = {p:g}")
        return figure
    handles = draw_plane(axes, result, sample_runs(result), lambda view: paint_classes(axes, result, view, p))
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def draw_reward(result: Result, reward_at: Query) -> Figure:
    figure = Figure(figsize=(11, 4.9), dpi=110, layout="constrained")
    if len(result.scenario.loop.states) == 1:
        _draw_curves(figure.add_subplot(), result, reward_at, "expected reward")
        return figure
    runs, bounds = sample_runs(result), list[Floats]()
    for side, name in enumerate(("lower", "upper")):
        axes = figure.add_subplot(1, 2, side + 1)

        def paint(view: Slice, side: int = side, name: str = name, axes: Axes = axes) -> tuple[str, list[Artist]]:
            bounds[:] = bounds or reward_at(view.centres)
            image = view.show(axes, bounds[side], cmap="cividis", vmin=np.min(bounds), vmax=np.max(bounds))
            figure.colorbar(image, ax=axes, pad=0.02)
            return f"Proved {name} bound on the expected reward", []

        handles = draw_plane(axes, result, runs, paint)
    figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False)
    return figure


def _draw_curves(axes: Axes, result: Result, query: Query, label: str) -> None:
    scenario = result.scenario
    assert scenario.domain
    values = scenario.loop.discrete.get(0)
    points = np.reshape(values, (-1, 1)) if values else np.linspace(scenario.domain.low, scenario.domain.high, 600)
    for bound, name in zip(query(points), ("lower", "upper"), strict=True):
        axes.plot(points, bound, "o" if values else "-", label=f"{name} bound")
    axes.set(xlabel=scenario.loop.states[0], ylabel=label, title="Proved bounds from each start")
    axes.legend()
