"""One line of a comparison: a job, and what came of it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from closedloop.method import Method
from verifier import __version__
from verifier.result import FORMAT, Result
from verifier.scenario import RESOLVED_NAME, Scenario
from verifier.variants import entries_of


@dataclass(frozen=True, eq=False)
class Row:
    label: str
    scenario: str
    question: str
    """The same for all rows that bound the same risk."""
    key: str
    """The hash of the run's inputs, which names its folder."""
    variation: str = ""
    """How the question differs from the user's, if it does."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """A sweep's settings."""
    result: Result | None = None
    problem: str = ""
    """Why there is no result."""

    @staticmethod
    def plan(label: str, scenario: Scenario, method: Method | None, **notes: Any) -> Row:
        data = entries_of(scenario)
        weights = {
            name: hashlib.sha256(content).hexdigest()
            for name, content in scenario.files.items()
            if name != RESOLVED_NAME
        }
        question = _digest([{key: value for key, value in data.items() if key not in ("name", "methods")}, weights])
        settings = [method.name, asdict(method)] if method else data.get("methods")
        return Row(label, scenario.name, question, _digest([question, scenario.name, settings, __version__]), **notes)

    def to_dict(self) -> dict[str, Any]:
        """Like a `result.json`, with the row's own entries."""
        blank = {"format": FORMAT, "scenario": self.scenario, "method": self.label, "verdict": "unknown", "claim": None}
        blank |= {"reason": self.problem, "risk": {"lower": 0.0, "upper": 1.0}, "seconds": 0.0}
        own = {name: getattr(self, name) for name in ("label", "question", "key", "variation", "problem")}
        return {**(self.result.to_dict() if self.result else blank), **own, "values": dict(self.values)}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]
