"""The figures of a comparison."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from closedloop.errors import shorten
from closedloop.method import Claim
from verifier.report.paths import frame_view
from verifier.report.plane import Slice, has_map
from verifier.report.regions import draw_regions, ranked_axes, span
from verifier.report.starts import draw_initial, typical_start
from verifier.result import Result
from verifier.study.row import Row

type Labelled = Sequence[tuple[str, Result]]

_COLOURS = {"safe": "#15803d", "unsafe": "#b91c1c", "unknown": "#b45309"}
_SIMULATED = "#1d4ed8"


def bounds_chart(results: Labelled) -> Figure | None:
    """Each method's interval on a logarithmic axis."""
    results = [(label, result) for label, result in results if result.claim != Claim.ESTIMATE]
    if not results or not results[0][1].scenario.is_random:
        return None
    figure = Figure(figsize=(7.5, 1.3 + 0.36 * len(results)), layout="constrained")
    axes, floor = figure.subplots(), _floor([result for _, result in results])
    for place, (_, result) in enumerate(results):
        simulated = result.claim == Claim.STATISTICAL
        colour = _SIMULATED if simulated else _COLOURS[result.verdict]
        axes.plot(
            np.maximum(result.risk, floor / 10),
            [place] * 2,
            "-|",
            color=colour,
            linewidth=4,
            ms=12,
            mew=2,
            solid_capstyle="butt",
        )
        if simulated and (failures := result.finding.details.get("failures")):
            axes.axvline(int(str(failures)) / int(str(result.finding.details["runs"])), color=_SIMULATED, linestyle=":")
    axes.set_yticks(range(len(results)), [_text(label) for label, _ in results])
    axes.set(xscale="log", xlim=(floor, 1.4), ylim=(len(results) - 0.4, -0.6), xlabel="risk")
    axes.grid(axis="x", alpha=0.3)
    entries = [
        Line2D([], [], color=colour, linewidth=4, label=f"proved, {verdict}") for verdict, colour in _COLOURS.items()
    ]
    entries.append(Line2D([], [], color=_SIMULATED, linestyle=":", label="simulated rate"))
    if limit := results[0][1].scenario.property.max_risk:
        entries.append(axes.axvline(limit, color="black", linestyle="--", linewidth=1, label="max_risk"))
    figure.legend(handles=entries, loc="outside upper center", ncols=5, frameon=False, fontsize="small")
    return figure


def maps_chart(results: Labelled) -> Figure | None:
    """Upper bounds from each start, on one colour scale."""
    scenario = results[0][1].scenario
    domain, size = scenario.domain, len(scenario.loop.states)
    if size < 2 or not domain or not domain.is_bounded:
        return None
    shown = sorted(ranked_axes(scenario)[:2])
    anchor = typical_start(next((result for _, result in results if result.finding.start), results[0][1]))
    limits = [span(scenario, anchor[[axis]], axis) for axis in shown]
    view = Slice.of(scenario, shown, anchor, limits, side=80)  # the panels are small, and each pixel is a query
    maps = [(label, result.risk_at(view.centres)[1]) for label, result in results if has_map(result)]
    if not maps:
        return None
    columns, floor = min(len(maps), 3), _floor([result for _, result in results])
    lines = -(-len(maps) // columns)
    figure = Figure(
        figsize=(2.5 * columns + 1.2 + (columns == 1), 2.6 * lines + 0.2 + (columns == 1)), layout="constrained"
    )
    for index, (label, risk) in enumerate(maps, start=1):
        axes = figure.add_subplot(lines, columns, index)
        image = view.show(axes, np.maximum(risk, floor), cmap="YlOrRd", norm=LogNorm(floor, 1))
        draw_regions(axes, scenario, shown, anchor, limits)
        draw_initial(axes, scenario, shown, anchor, limits)
        frame_view(axes, scenario, shown, limits)
        axes.set_title(_text(label), fontsize="medium")
    figure.colorbar(image, ax=figure.axes, label="proved upper bound", aspect=15 * lines).minorticks_off()
    return figure


def horizon_chart(results: Labelled) -> Figure | None:
    curves = [(label, result.finding.arrays["curve"]) for label, result in results if "curve" in result.finding.arrays]
    if not curves:
        return None
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes, floor, lines = figure.subplots(), _floor([result for _, result in results]), []
    for index, (_, curve) in enumerate(curves):
        steps, lower, upper = np.maximum(curve, [0, floor / 10, floor / 10]).T
        lines += axes.plot(steps, upper, ".-", color=f"C{index}")
        axes.plot(steps, lower, "--", color=f"C{index}", linewidth=1)
    axes.set(xlabel="steps to go", ylabel="upper (solid) and lower (dashed) bound")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _risk_axis(axes, results[0][1], floor)
    figure.legend(
        lines, [_text(label) for label, _ in curves], loc="outside right upper", frameon=False, fontsize="small"
    )
    return figure


def sweep_chart(rows: Sequence[Row]) -> Figure | None:
    """Bounds against the value that varies or, if several do, against each combination."""
    points = [(row, row.result) for row in rows if row.result]
    if not points:
        return None
    keys = list(dict.fromkeys(key for row in rows for key in row.values))
    values = [row.values.get(keys[0]) for row, _ in points]
    numeric = len(keys) == 1 and all(isinstance(value, int | float) for value in values)
    places = np.array(values if numeric else range(len(points)), dtype=float)
    figure = Figure(figsize=(7.5, 3.8 if numeric else 4.8), layout="constrained")
    axes, noisy = figure.subplots(), any(result.scenario.is_random for _, result in points)
    floor = _floor([result for _, result in points])
    for place, (_, result) in zip(places, points, strict=True):
        ends = np.maximum(result.risk, floor / 10) if noisy else result.risk
        axes.plot(
            [place] * 2, ends, "-_" if noisy else "-o", color=_COLOURS[result.verdict], linewidth=2.5, ms=9, mew=2
        )
    if not numeric:
        step = len(points) // 30 + 1
        names = [_text(", ".join(map(str, row.values.values())), 28) for row, _ in points]
        axes.set_xticks(places[::step], names[::step], rotation=45, ha="right")
    elif places.min() > 0 and places.max() > 30 * places.min():
        axes.set_xscale("log")
    axes.set(xlabel=_text(", ".join(keys), 90), ylabel="bounds on the risk")
    if noisy:
        _risk_axis(axes, points[0][1], floor)
    entries = [Line2D([], [], color=colour, linewidth=3, label=verdict) for verdict, colour in _COLOURS.items()]
    figure.legend(handles=entries, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _risk_axis(axes: Axes, result: Result, floor: float) -> None:
    axes.set(yscale="log", ylim=(floor, 1.5))
    axes.grid(alpha=0.3)
    if limit := result.scenario.property.max_risk:
        axes.axhline(limit, color="black", linestyle="--", linewidth=1)
        axes.annotate("max_risk", (1.005, limit), xycoords=("axes fraction", "data"), va="center", fontsize="small")


def _floor(results: list[Result]) -> float:
    """The lower end of a logarithmic scale that shows every upper bound, and the limit."""
    levels = [result.risk.upper or 1.0 for result in results] + [results[0].scenario.property.max_risk or 1.0]
    return max(min(levels) / 100, 1e-30)


def _text(label: str, length: int = 36) -> str:
    """Two dollar signs would start a formula."""
    return shorten(label, length).replace("$", r"\$")
