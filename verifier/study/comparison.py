"""A study's rows, what they add up to, and their folder."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from closedloop.errors import ScenarioError
from closedloop.method import Claim, Finding
from verifier import __version__, store
from verifier.folders import Summary, read_summary, write_into
from verifier.result import FORMAT, Result
from verifier.study.crosscheck import conflicts
from verifier.study.row import Row
from verifier.verdict import decide

SUMMARY, PAGE, TABLE, NOTES = FILES = "comparison.json", "report.html", "comparison.csv", "comparison.md"


def run_folder(folder: Path, row: Row) -> Path:
    return folder / "runs" / row.key


@dataclass(frozen=True, eq=False)
class Question:
    """The rows that bound one risk."""

    rows: list[Row]

    @property
    def results(self) -> list[Result]:
        return [row.result for row in self.rows if row.result]

    @cached_property
    def conflicts(self) -> list[str]:
        return [f"{self.rows[0].scenario}: {sentence}" for sentence in conflicts(self.rows)]

    @cached_property
    def answer(self) -> tuple[str, str]:
        """The verdict and its reason, from all that is proved."""
        proofs = [result for result in self.results if result.claim == Claim.PROVED]
        if self.conflicts or not proofs:
            return "unknown", "The results contradict each other." if self.conflicts else "Nothing was proved."
        lower, upper = max(proof.risk.lower for proof in proofs), min(proof.risk.upper for proof in proofs)
        witness = next((proof.witness for proof in proofs if proof.witness), None)
        verdict, reason = decide(proofs[0].scenario.property, Finding(lower, upper, Claim.PROVED, witness=witness), [])
        return verdict.value, reason


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    rows: list[Row]
    command: str = ""
    """That makes it again."""
    conclusion: str = ""
    """Stands in for the usual headline."""

    @property
    def results(self) -> list[Result]:
        """For the questions that were asked."""
        return [row.result for row in self.rows if row.result and not row.variation]

    @cached_property
    def questions(self) -> list[Question]:
        groups: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            groups.setdefault((row.question, row.variation), []).append(row)
        return [Question(rows) for rows in groups.values()]

    @property
    def conflicts(self) -> list[str]:
        """Results that exclude each other. Any is a fault in loop-verifier."""
        return [sentence for question in self.questions for sentence in question.conflicts]

    @property
    def is_sweep(self) -> bool:
        return all(row.values for row in self.rows)

    @property
    def headline(self) -> str:
        if self.conflicts:
            return "The results contradict each other, so none of them can be trusted."
        asked = [question for question in self.questions if not question.rows[0].variation] or self.questions
        if self.conclusion or len(asked) == 1:
            verdict, reason = asked[0].answer
            state = "undecided" if verdict == "unknown" else f"proved {verdict}"
            return self.conclusion or f"{asked[0].rows[0].scenario} is {state}: {reason[0].lower()}{reason[1:]}"
        counts = Counter(question.answer[0] for question in asked)
        return (
            f"Of {len(asked)} {'settings' if self.is_sweep else 'scenarios'}: {counts['safe']} proved safe, "
            f"{counts['unsafe']} proved unsafe and {counts['unknown']} undecided."
        )

    def to_dict(self) -> dict[str, Any]:
        """What `comparison.json` holds."""
        return {
            "format": FORMAT,
            "headline": self.headline,
            "conclusion": self.conclusion,
            "conflicts": self.conflicts,
            "command": self.command,
            "version": __version__,
            "results": [row.to_dict() for row in self.rows if not row.variation],
            "other_questions": [row.to_dict() for row in self.rows if row.variation],
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the page and the tables, and each run's own folder under `runs`. A user's files stay as they are."""
        from verifier.report import page, tables

        def fill(draft: Path) -> Summary:
            (draft / PAGE).write_text(page.render(self), encoding="utf-8")
            (draft / TABLE).write_text(tables.to_csv(self), encoding="utf-8-sig", newline="")
            (draft / NOTES).write_text(tables.to_markdown(self), encoding="utf-8")
            return self.to_dict()

        for row in self.rows:
            if row.result and not run_folder(Path(folder), row).exists():
                row.result.save(run_folder(Path(folder), row), picture=False)
        write_into(Path(folder), fill, SUMMARY)

    def _repr_html_(self) -> str:
        from verifier.report import page

        return page.render(self, fragment=True)

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.rows)} runs. {self.headline}>"


def load_comparison(*folders: str | os.PathLike[str]) -> Comparison:
    """Put saved results, comparisons and sweeps together. Nothing is solved again."""
    if not folders:
        raise ScenarioError("no folder was given. Name one or more result folders.")
    parts = [_load(Path(folder)) for folder in folders]
    return parts[0] if len(parts) == 1 else Comparison([row for part in parts for row in part.rows])


def _load(folder: Path) -> Comparison:
    if not (folder / SUMMARY).exists():
        result = store.load_result(folder)
        row = Row.plan(f"{result.method.name} ({folder.resolve().name})", result.scenario, result.method, result=result)
        # Two runs of one job may have had different time limits.
        return Comparison([replace(row, key=read_summary(folder / store.SUMMARY)["checksum"][:16])])
    summary, rows = read_summary(folder / SUMMARY, FORMAT), []
    for entry in (*summary["results"], *summary["other_questions"]):
        row = Row(
            **{name: entry[name] for name in ("label", "scenario", "question", "key", "variation", "values", "problem")}
        )
        rows.append(row if row.problem else replace(row, result=store.load_result(run_folder(folder, row))))
    return Comparison(rows, summary["command"], summary["conclusion"])
