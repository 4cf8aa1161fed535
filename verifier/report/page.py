"""`report.html`: one file, with its figures inside and no scripts."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from closedloop.method import Claim
from verifier import __version__
from verifier.report import charts, tables
from verifier.report.text import describe_result, describe_scenario
from verifier.result import Result
from verifier.study.row import Row

if TYPE_CHECKING:
    from verifier.study.comparison import Comparison

_TEMPLATES = Environment(
    loader=PackageLoader("verifier.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


def render(comparison: Comparison, fragment: bool = False) -> str:
    """A `fragment` goes inside another page, such as a notebook."""
    sections: list[dict[str, Any]] = []
    with warnings.catch_warnings(action="ignore"):  # such as a glyph that the font lacks
        for title, question, rows in tables.sections(comparison):
            first = next((row.result for row in rows if row.result), None)
            figures = _figures(rows) if question else [("Bounds at each point of the sweep.", charts.sweep_chart(rows))]
            sections.append({
                "title": title,
                "answer": question and question.answer,
                "is_variation": bool(rows[0].variation),
                "rows": [tables.cells(row) for row in rows],
                "figures": [(caption, _embed(figure)) for caption, figure in figures if figure],
                "scenario": describe_scenario(first.scenario) if first else [],
            })  # fmt: skip
    hashes = sorted({entry for result in comparison.results for entry in result.hashes.items()})
    runs = [(row.label, f"runs/{row.key}", _settings(row.result)) for row in comparison.rows if row.result]
    return _TEMPLATES.get_template("comparison.html" if fragment else "page.html").render(
        comparison=comparison,
        sections=sections,
        headings=tables.HEADINGS,
        hashes=hashes,
        runs=runs,
        version=__version__,
    )


def render_result(result: Result) -> str:
    return _TEMPLATES.get_template("result.html").render(rows=describe_result(result), picture=_embed(result.figure()))


def _figures(rows: list[Row]) -> Iterator[tuple[str, Figure | None]]:
    if not (results := [(row.label, row.result) for row in rows if row.result]):
        return
    yield "Bounds on the risk from the worst start.", charts.bounds_chart(results)
    yield "Upper bounds from each start. Further states are held at the worst start.", charts.maps_chart(results)
    yield "Bounds on the risk from the initial set, against the horizon.", charts.horizon_chart(results)
    if witnesses := [(label, result) for label, result in results if result.witness]:
        yield f"A run that is proved to fail, from {witnesses[0][0]}.", witnesses[0][1].plot_runs()
    for label, result in results:
        if getattr(result, "tube", None):
            yield f"The tube of {label}.", result.plot_runs()
        elif result.claim == Claim.ESTIMATE and result.finding.arrays:
            yield f"The estimate of {label}, which is not a proof.", result.figure()


def _settings(result: Result) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in result.to_dict()["settings"].items() if value is not None)
    return f"{result.method.name}({settings})"


def _embed(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
