"""A comparison as rows of text, as CSV and as Markdown. A user's names stay text in each."""

from __future__ import annotations

import csv
import html
import io
import re
from typing import TYPE_CHECKING

from verifier.study.row import Row
from verifier.verdict import round_outward

if TYPE_CHECKING:
    from verifier.study.comparison import Comparison, Question

HEADINGS = ("Run", "Verdict", "Claim", "Risk", "Seconds", "MB", "Why")


def cells(row: Row) -> tuple[str, ...]:
    if not (result := row.result):
        return row.label, "no result", "", "", "", "", row.problem
    lower, upper = round_outward(*result.risk, result.scenario.property.max_risk)
    claim = result.claim.value + (f" ({100 * result.confidence:g}%)" if result.confidence else "")
    memory = "" if result.megabytes is None else f"{result.megabytes:.0f}"
    risk = lower if lower == upper else f"{lower} to {upper}"
    return row.label, result.verdict.value, claim, risk, f"{result.seconds:.2f}", memory, result.reason


def sections(comparison: Comparison) -> list[tuple[str, Question | None, list[Row]]]:
    """The title, the question and the rows of each table. A sweep is one table of many questions."""
    if comparison.is_sweep:
        return [(comparison.rows[0].scenario, None, comparison.rows)]
    titles = (
        f"A different question: {row.scenario}" if row.variation else row.scenario
        for row in (question.rows[0] for question in comparison.questions)
    )
    return [(title, question, question.rows) for title, question in zip(titles, comparison.questions, strict=True)]


def to_csv(comparison: Comparison) -> str:
    varied = list(dict.fromkeys(key for row in comparison.rows for key in row.values))
    columns = ["scenario", "variation", "label", "method", "verdict", "claim", "seconds", "megabytes", "reason"]
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(map(_not_a_formula, [*columns[:6], "lower", "upper", *columns[6:], *varied]))
    for row in comparison.rows:
        entry = row.to_dict()
        values = [entry.get(column) for column in columns]
        risk = row.result.risk if row.result else (None, None)
        writer.writerow(map(_not_a_formula, [*values[:6], *risk, *values[6:], *map(row.values.get, varied)]))
    return stream.getvalue()


def to_markdown(comparison: Comparison) -> str:
    lines = [f"# {_plain(comparison.headline)}", ""]
    for conflict in comparison.conflicts:
        lines += [f"**Contradiction.** {_plain(conflict)}", ""]
    for title, _, rows in sections(comparison):
        table = [HEADINGS, ["---"] * len(HEADINGS), *([_plain(cell) for cell in cells(row)] for row in rows)]
        lines += [f"## {_plain(title)}", "", *(f"| {' | '.join(line)} |" for line in table), ""]
    return "\n".join(lines)


def _not_a_formula(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _plain(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", " ".join(text.split())), quote=False)
