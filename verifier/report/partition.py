"""A polytope result's picture: its cells, coloured by the bounds on their risk."""

import warnings

import numpy as np
import shapely
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from abstraction.polytope.model import Model
from closedloop.arrays import Floats
from closedloop.seams import wrap_near
from verifier.polytope import PolytopeResult
from verifier.report.frame import new_figure, sample_runs
from verifier.report.paths import draw_sample_runs, frame_view
from verifier.report.plane import risk_floor, slice_note
from verifier.report.regions import Limits, draw_regions, ranked_axes
from verifier.report.starts import draw_initial, draw_initial_on_line, typical_start


def draw_partition(result: PolytopeResult) -> Figure:
    figure, scenario = new_figure(result), result.scenario
    if len(scenario.loop.states) == 1:
        _draw_line(figure.add_axes((0.08, 0.12, 0.89, 0.72)), result, risk_floor(result))
        return figure
    panels = [figure.add_axes((left, 0.2, 0.39, 0.64)) for left in (0.06, 0.51)]
    norm = colour_scale(result)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        (cells, handles), _ = (draw_cells(axes, result, side, norm) for axes, side in zip(panels, (1, 0), strict=True))
        handles += draw_sample_runs(panels[1], scenario, sample_runs(result), *_view(result))
    sliced = slice_note(scenario)
    panels[0].set_title(f"Upper bound on the risk, in {len(result.model.cells):,} cells{sliced}")
    panels[1].set(title=f"Lower bound{sliced}", ylabel="")
    figure.colorbar(cells, cax=figure.add_axes((0.92, 0.2, 0.015, 0.64))).minorticks_off()
    figure.legend(handles=handles, loc="lower center", ncols=6, frameon=False)
    return figure


def colour_scale(result: PolytopeResult) -> Normalize:
    return LogNorm(risk_floor(result), 1) if result.scenario.property.max_risk != 0 else Normalize(0, 1)


def draw_cells(axes: Axes, result: PolytopeResult, side: int, norm: Normalize) -> tuple[PolyCollection, list[Artist]]:
    """The cells' lower (`side` 0) or upper bounds, and the sets. Returns the cells, and the legend's entries."""
    scenario, model, (shown, limits) = result.scenario, result.model, _view(result)
    domain = model.transitions.step.problem.domain
    middle = 0.5 * np.add(domain.low, domain.high)
    anchor = wrap_near(scenario.loop.periodic, typical_start(result), middle).clip(domain.low, domain.high)
    low, high = (np.delete(model.arrays[corner][model.cells] - anchor, shown, axis=1) for corner in ("low", "high"))
    nodes = model.cells[np.all((low <= 0) & (high >= 0), axis=1)]
    lower, upper = risks = model.arrays["risks"][:, nodes]
    ended = (lower == 1) & (upper == 1) & ~np.isin(nodes, model.transitions.cells)
    cells = PolyCollection(
        [_section(model, node, shown, anchor) for node in nodes],
        array=np.ma.array(np.maximum(risks[side], norm.vmin or 0), mask=ended),
        cmap="YlOrRd",
        norm=norm,
        edgecolors=(0, 0, 0, 0.35),
        linewidths=min(0.5, 12 / np.sqrt(len(nodes))),
    )
    cells.set_cmap(cells.get_cmap().with_extremes(bad="#cbd5e1"))
    axes.add_collection(cells)
    handles = [
        *draw_regions(axes, scenario, shown, anchor, limits),
        draw_initial(axes, scenario, shown, anchor, limits),
    ]
    frame_view(axes, scenario, shown, limits)
    return cells, handles


def _view(result: PolytopeResult) -> tuple[list[int], Limits]:
    shown, domain = sorted(ranked_axes(result.scenario)[:2]), result.model.transitions.step.problem.domain
    return shown, [(domain.low[axis], domain.high[axis]) for axis in shown]


def _section(model: Model, node: int, shown: list[int], anchor: Floats) -> Floats:
    """The polygon in which a cell meets the plane through `anchor`."""
    (x0, y0), (x1, y1) = (model.arrays[corner][node, shown] for corner in ("low", "high"))
    corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    if not (shape := model.arrays["shape"][node]):
        return corners
    section, size = shapely.Polygon(corners), 2 * np.hypot(x1 - x0, y1 - y0)
    for face in model.arrays["faces"][shape]:
        normal, middle = face[shown], anchor.copy()
        middle[shown] = corners.mean(axis=0)
        room, length = face[-2] - face[:-2] @ middle, np.linalg.norm(normal)
        if abs(room) < size * length:
            foot, (dx, dy) = middle[shown] + normal * room / length**2, 2 * size * normal / length
            section &= shapely.Polygon(
                foot + np.array([[-dy, dx], [dy, -dx], [dy - dx, -dx - dy], [-dy - dx, dx - dy]])
            )
        elif room < 0:
            return corners[:0]
    return shapely.get_coordinates(section)


def _draw_line(axes: Axes, result: PolytopeResult, floor: float) -> None:
    arrays = result.model.arrays
    cells = result.model.cells[arrays["low"][result.model.cells, 0].argsort()]
    edges = np.r_[arrays["low"][cells, 0], arrays["high"][cells[-1], 0]]
    for side, colour, label in ((1, "#c2410c", "upper bound"), (0, "#1d4ed8", "lower bound")):
        axes.stairs(
            np.maximum(arrays["risks"][side, cells], floor / 10), edges, baseline=None, color=colour, label=label
        )
    draw_initial_on_line(axes, result.scenario, (edges[0], edges[-1]))
    axes.set(yscale="log", ylim=(floor, 1.5), ylabel="risk")
    axes.set_title(f"Bounds on the risk, in {len(cells):,} cells")
    axes.legend()
