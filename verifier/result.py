"""What `verify` answers."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from closedloop.arrays import Floats
from closedloop.boxes import Boxes
from closedloop.errors import ScenarioError
from closedloop.initial import START
from closedloop.method import Claim, Finding, Method, Witness
from closedloop.network import as_batch
from closedloop.witness import replay
from verifier.scenario import Scenario
from verifier.verdict import Verdict, round_outward

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMAT = 1


class Risk(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    scenario: Scenario
    method: Method
    verdict: Verdict
    reason: str
    finding: Finding
    seconds: float
    stopped: str | None
    """`timeout` or `interrupt`, if the method did not finish."""
    version: str
    hashes: Mapping[str, str]
    """SHA-256 of the files that the scenario was first read from."""
    methods: Sequence[Mapping[str, Any]] = ()
    """Each method that ran, with its own `claim`, `risk` and `seconds`."""
    megabytes: float | None = None
    """The most memory that the run added, where a comparison measured it."""

    @property
    def claim(self) -> Claim:
        return self.finding.claim

    @property
    def confidence(self) -> float | None:
        return self.finding.confidence

    @property
    def risk(self) -> Risk:
        """Bounds on the probability of failure from the worst start."""
        return Risk(self.finding.lower, self.finding.upper)

    @property
    def witness(self) -> Witness | None:
        """A run of a loop without noise that is proved to fail."""
        return self.finding.witness

    @property
    def worst_start(self) -> dict[str, float] | None:
        """The worst start that was found, without the random states, over which the risk is an average."""
        start = zip(self.scenario.loop.states, self.finding.start or (), strict=False)
        return {name: value for name, value in start if name not in self.scenario.initial.noise} or None

    def risk_at(self, points: ArrayLike) -> tuple[Floats, Floats]:
        """Proved lower and upper bounds on the risk from each of the (n, states) starts."""
        starts = as_starts(self, points)
        if not len(starts):
            return np.empty(0), np.empty(0)
        lower, upper = self.method.risk_at(self.scenario, self.finding, starts)
        is_initial = self.scenario.initial.region.classify(Boxes.between(starts, starts), START)[0]
        is_initial = is_initial & (not self.scenario.initial.noise)  # an average caps no single start
        return lower, np.where(is_initial, np.minimum(upper, self.risk.upper), upper)

    def replay(self) -> Result:
        """This result, with its witness run and proved afresh from the start and the disturbances."""
        if not self.witness:
            raise ScenarioError("the result has no witness. Only an unsafe loop without noise has one.")
        return replace(self, finding=replace(self.finding, witness=replay(self.scenario, self.witness)))

    def to_dict(self) -> dict[str, Any]:
        """The summary that `result.json` holds."""
        return {
            "format": FORMAT,
            "scenario": self.scenario.name,
            "method": self.method.name,
            "verdict": self.verdict.value,
            "claim": self.claim.value,
            "confidence": self.confidence,
            "reason": self.reason,
            "risk": self.risk._asdict(),
            "max_risk": self.scenario.property.max_risk,
            "worst_start": self.worst_start,
            "seconds": self.seconds,
            "megabytes": self.megabytes,
            "stopped": self.stopped,
            "methods": list(self.methods),
            "witness": self.witness and {"fails_by": float(self.witness.times[-1])},
            "settings": asdict(self.method),
            "details": dict(self.finding.details),
            "version": self.version,
            "hashes": dict(self.hashes),
        }

    def figure(self) -> Figure:
        """The picture that a result folder holds."""
        from verifier.report.picture import draw  # matplotlib is slow to import

        return draw(self)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the picture's main panel on matplotlib axes, by default pyplot's current ones."""
        from matplotlib import pyplot

        axes = axes or pyplot.gca()
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            self._draw_on(axes)
        return axes

    def _draw_on(self, axes: Axes) -> None:
        from verifier.report.frame import sample_runs
        from verifier.report.picture import draw_map

        draw_map(axes, self, sample_runs(self))

    def plot_runs(self, *views: Sequence[str]) -> Figure:
        """Sample runs, the sets, and any tube or witness. A view is two states, such as ("x", "y"), or ("t", "x")."""
        from verifier.report.runs import draw_runs

        return draw_runs(self, views)

    def save(self, folder: str | os.PathLike[str], *, picture: bool = True) -> None:
        """Write a result folder, whole or not at all. It replaces only an empty folder or an untouched result."""
        from verifier.store import save_result

        save_result(self, Path(folder), picture)

    def _repr_html_(self) -> str:
        from verifier.report.page import render_result

        return render_result(self)

    def __repr__(self) -> str:
        lower, upper = round_outward(*self.risk, self.scenario.property.max_risk)
        return f"<Result {self.verdict.value}: risk in [{lower}, {upper}], {self.claim.value}, by {self.method.name}>"


def as_starts(result: Result, points: ArrayLike) -> Floats:
    starts = as_batch(points, len(result.scenario.loop.states), "points")
    if not np.isfinite(starts).all():
        raise ScenarioError("`points` holds an infinity. Give finite starts.")
    return starts
