"""Every method on the same scenarios."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from closedloop.errors import ScenarioError, suggest
from closedloop.method import Method, Progress
from closedloop.noise import usual_range
from verifier.cluster import Scheduler
from verifier.methods import NAMES, make_method
from verifier.scenario import Scenario
from verifier.study.comparison import Comparison
from verifier.study.jobs import Job, Runner, Source, scenario_of
from verifier.study.row import Row
from verifier.variants import changed, range_entries

_SLIDES = {"caps": "faces", "refine": False, "tolerance": None, "max_cells": 1024}
_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "levelset": ("levelset", {"prove": False}),
    "polytope-plain": ("polytope", {**_SLIDES, "normalize": False, "merge": False}),
    "polytope-normalized": ("polytope", {**_SLIDES, "normalize": True, "merge": False}),
    "polytope-merged": ("polytope", {**_SLIDES, "normalize": True, "merge": True}),
    "polytope-refined": ("polytope", {**_SLIDES, "normalize": True, "merge": True, "refine": True}),
}
"""Rows that are a method with some settings fixed. The polytope's are the slides', each adding to the one before."""
_EVERY = ("simulate", "grid", "flowpipe", "falsify", "polytope", *_VARIANTS)
_WORST_CASE = ("flowpipe", "falsify", "levelset")


def compare(
    scenarios: Source | Iterable[Source],
    methods: Sequence[Method | str] | None = None,
    *,
    timeout: float | None = 20,
    sigmas: float | None = 3,
    out: str | os.PathLike[str] | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
    command: str = "",
) -> Comparison:
    """Run every method, or those given, on scenarios or their files, each for at most `timeout` seconds.

    With no methods given, a noisy scenario also goes to the worst-case methods with its noise cut at `sigmas`
    standard deviations. With `out`, runs are kept there as they finish, and the report is written at the end.
    """
    runner = Runner(timeout, out, scheduler, progress)
    if sigmas is not None and not 0 <= sigmas < math.inf:
        raise ScenarioError(f"`sigmas` must be 0 or more, but is {sigmas}.")
    jobs: list[Job] = []
    for scenario in map(scenario_of, [scenarios] if isinstance(scenarios, Scenario | str | os.PathLike) else scenarios):
        jobs += _jobs(scenario, [methods] if isinstance(methods, Method | str) else methods or _EVERY, "")
        if not methods and sigmas and scenario.loop.is_random and not scenario.initial.noise:
            variation = f"noise cut at {sigmas:g}σ and chosen by an adversary"
            with suppress(ScenarioError):  # some states take noise but no disturbance
                jobs += _jobs(_cut_noise(scenario, sigmas), _WORST_CASE, variation)
    if not jobs:
        raise ScenarioError("there is nothing to compare. Give one or more scenarios.")
    comparison = Comparison(runner.run(jobs), command)
    if out is not None:
        comparison.save(out)
    return comparison


def _jobs(scenario: Scenario, methods: Iterable[Method | str], variation: str) -> Iterator[Job]:
    for entry in methods:
        if isinstance(entry, Method):
            defaults = asdict(type(entry)())
            differing = [f"{name}={value}" for name, value in asdict(entry).items() if value != defaults[name]]
            label, method = " ".join([entry.name, *differing]), entry
        elif entry in NAMES or entry in _VARIANTS:
            name, fixed = _VARIANTS.get(entry, (entry, {}))
            preferred = asdict(scenario.methods[name]) if name in scenario.methods else {}
            label, method = entry, make_method(name, preferred | fixed)
        else:
            raise ScenarioError(
                f"there is no method `{entry}`. {suggest(str(entry), dict.fromkeys([*NAMES, *_VARIANTS]))}"
            )
        yield Job(Row.plan(label, scenario, method, variation=variation), scenario, method)


def _cut_noise(scenario: Scenario, sigmas: float) -> Scenario:
    """The noise as a disturbance. On a `rate` plant, a period's jump is spread over the period."""
    loop = scenario.loop
    ranges = dict(loop.disturbance)
    for name, noise in loop.noise.items():
        scale = float(loop.period or 1) if name in loop.states else 1.0
        (low, high), (least, most) = ranges.get(name, (0, 0)), usual_range(name, noise, sigmas)
        ranges[name] = low + least / scale, high + most / scale
    name = f"{scenario.name} with its noise cut at {sigmas:g}σ"
    return changed(scenario, {"name": name, "noise": None, "disturbance": range_entries(ranges, loop.states)})
