"""`repair`: retrain the controller and verify it, until it is proved safe."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.method import Budget, Claim, OutOfTime, Progress, whole_setting
from closedloop.simulate import sample_starts, simulate, switching_disturbances
from verifier import __version__
from verifier.folders import Summary, write_files, write_folder
from verifier.learn.common import check_output, require_torch
from verifier.learn.data import Data
from verifier.methods import preferred_method
from verifier.result import Result
from verifier.scenario import Scenario, load
from verifier.solve import check_timeout, verify
from verifier.verdict import Verdict, decide

SUMMARY = "repair.json"
_HEADROOM, _SPARE_ROUNDS = 10, 2
"""With noise, a few more rounds try for a risk this many times below the limit."""


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    before: Result
    after: Result
    """Of the best attempt, verified from the very bytes that are saved."""
    fit_before: float
    fit_after: float
    """RMS distances from the data's outputs, or from the old network's."""
    rounds: Sequence[Mapping[str, Any]]
    stopped: str | None
    """`timeout` or `interrupt`, if the rounds were cut short."""

    @property
    def scenario(self) -> Scenario:
        return self.after.scenario

    @property
    def success(self) -> bool:
        """Whether `scenario` is proved safe."""
        return self.after.verdict == Verdict.SAFE

    def to_dict(self) -> Summary:
        """The summary that `repair.json` holds."""
        sides = (("before", self.before, self.fit_before), ("after", self.after, self.fit_after))
        return {
            "scenario": self.scenario.name,
            "success": self.success,
            **{name: {**result.to_dict(), "fit": fit} for name, result, fit in sides},
            "rounds": list(self.rounds),
            "stopped": self.stopped,
            "version": __version__,
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the folder whole or not at all. It replaces only an empty one, or an untouched one from `repair`."""
        from verifier.report.learning import draw_repair  # matplotlib is slow to import

        def fill(draft: Path) -> Summary:
            write_files(draft, self.scenario.files)
            draw_repair(self.before, self.after).savefig(draft / "picture.png")
            return self.to_dict()

        check_output(folder, SUMMARY, self.before.scenario)
        write_folder(Path(folder), fill, SUMMARY)

    def __repr__(self) -> str:
        return f"<Repair from {self.before.verdict.value} to {self.after.verdict.value} in {len(self.rounds)} rounds>"


def repair(
    scenario: Scenario | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    data: Data | None = None,
    rounds: int = 8,
    steps: int = 300,
    seed: int = 0,
    timeout: float | None = 540.0,
    progress: Progress | None = None,
) -> Repair:
    """Retrain the controller's network for up to `rounds` of `steps`, and verify it after each.

    It stays close to `data`, or else to its old outputs. After `timeout` seconds the best attempt so far is the
    answer. Ctrl-C saves that attempt to `out` before it is passed on.
    """
    require_torch("repair")
    from verifier.learn.retrain import Retrainer, Stage

    scenario = _checked(scenario)
    rounds, steps, seed = (
        whole_setting(*given) for given in (("rounds", rounds, 1), ("steps", steps, 1), ("seed", seed, 0))
    )
    check_timeout(timeout)
    check_output(out, SUMMARY, scenario)
    judge, budget = _Judge(timeout, progress), Budget(timeout, progress)
    retrainer = Retrainer(scenario, data, np.random.default_rng(seed))
    before = best = judge.verdict(scenario)
    latest, best_rank, history, stopped, spare = before, _rank(before, _failing(scenario)), [], None, _SPARE_ROUNDS
    try:
        for round_ in range(rounds if before.verdict != Verdict.SAFE else 0):
            if latest.witness:
                retrainer.add_witness(latest.witness)
            attempt = retrainer.round(Stage.of(round_), steps, f"round {round_ + 1}: retraining", budget)
            failing, limit = _failing(attempt), attempt.property.max_risk or 0.0
            latest = judge.verdict(attempt, min(0.15 * 1.6**round_, 1.0) if round_ < rounds - 1 else 1.0)
            fit = retrainer.anchors.rms(attempt.networks["controller"])
            history.append(
                {"verdict": latest.verdict.value, "risk": latest.risk._asdict(), "failing": failing, "fit": fit}
            )
            if (rank := _rank(latest, failing)) < best_rank:
                best, best_rank = latest, rank
            if best.verdict == Verdict.SAFE and (best.risk.upper <= limit / _HEADROOM or (spare := spare - 1) < 0):
                break
    except OutOfTime:
        stopped = "timeout"
    except KeyboardInterrupt:
        stopped = "interrupt"
    fits = (retrainer.anchors.rms(result.scenario.networks["controller"]) for result in (before, best))
    outcome = Repair(before, best, next(fits), next(fits), history, stopped)
    if out is not None:
        outcome.save(out)
    if stopped == "interrupt":
        raise KeyboardInterrupt
    return outcome


def _checked(source: object) -> Scenario:
    scenario = load(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(scenario, Scenario):
        raise ScenarioError("`repair` takes a scenario or the path of its file.")
    place = scenario.places[""]
    if "controller-1" in scenario.networks:
        raise UnsupportedError(
            "repair changes one network, and the controller has a list. Beside a `next` plant, keep that one there "
            "and move the others to the plant's `network`.",
            place,
        )
    if "controller" not in scenario.networks or scenario.loop.control:
        raise UnsupportedError("repair needs a controller's `network`, and no free `control`. Use `train`.", place)
    if scenario.property.max_risk is None:
        raise ScenarioError("without `max_risk`, no controller can be called safe. Add it to `property`.", place)
    return scenario


class _Judge:
    """Verifies attempts. No single one may take more than a sixth of the time."""

    def __init__(self, timeout: float | None, progress: Progress | None) -> None:
        self._share = 90.0 if timeout is None else timeout / 6
        self._deadline = time.monotonic() + (np.inf if timeout is None else timeout)
        self._progress = progress

    def _verify(self, scenario: Scenario, seconds: float) -> Result:
        seconds = max(min(seconds, self._deadline - time.monotonic()), 0.0)
        wants_set = scenario.property.unbounded and not scenario.is_random
        whole: dict[str, Any] = {"focus": "domain"}  # so that the sets before and after can be compared
        method = replace(preferred_method(scenario, "invariant"), **whole) if wants_set else None
        return verify(scenario, method, timeout=seconds, progress=self._progress)

    def verdict(self, scenario: Scenario, patience: float = 1.0) -> Result:
        """Early rounds have little `patience`, as another round is often quicker than a hard proof."""
        result, question = self._verify(scenario, patience * self._share), scenario.property
        if not scenario.is_random or result.verdict == Verdict.UNKNOWN or not question.max_risk:
            return result
        if result.verdict == Verdict.UNSAFE and patience < 1:
            return result
        # Verifying stops as soon as the limit is settled. The bounds say more if they are asked a harder question.
        limit = question.max_risk / _HEADROOM if result.verdict == Verdict.SAFE else None
        with suppress(UnsupportedError):
            tight = self._verify(replace(scenario, property=replace(question, max_risk=limit)), self._share / 4)
            if tight.claim == Claim.PROVED:
                lower, upper = max(result.risk.lower, tight.risk.lower), min(result.risk.upper, tight.risk.upper)
                finding = replace(tight.finding, lower=lower, upper=upper)
                verdict, reason = decide(question, finding, [])
                return replace(tight, scenario=scenario, verdict=verdict, reason=reason, finding=finding, stopped=None)
        return result


def _failing(scenario: Scenario) -> float:
    """The share of simulated runs that fail. It tells apart attempts that the proofs do not."""
    generator = np.random.default_rng(0)
    starts = sample_starts(scenario, 200 if scenario.loop.continuous else 4000, generator)
    signals = switching_disturbances(scenario, len(starts), generator)
    return float(simulate(scenario, starts, generator, signals, Budget()).failed.mean())


def _rank(result: Result, failing: float) -> tuple[bool, float, bool, float]:
    """Lower is better."""
    is_safe = result.verdict == Verdict.SAFE
    return not is_safe, result.risk.upper if is_safe else failing, result.verdict == Verdict.UNSAFE, result.risk.upper
