"""One scenario over many values."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from closedloop.errors import ScenarioError
from closedloop.method import Method, Progress
from verifier.cluster import Scheduler
from verifier.methods import preferred_method
from verifier.scenario import Scenario
from verifier.study.comparison import Comparison
from verifier.study.jobs import Job, Runner, Source, scenario_of
from verifier.study.row import Row
from verifier.variants import changed

MAX_POINTS = 10_000


def sweep(
    scenario: Source,
    values: Mapping[str, Iterable[Any]] | None = None,
    *,
    checkpoints: str | os.PathLike[str] | None = None,
    method: Method | str | None = None,
    timeout: float | None = 60,
    out: str | os.PathLike[str] | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
    command: str = "",
) -> Comparison:
    """Verify every combination of `values`, by dotted path. Paths joined by commas take the same value.

    `checkpoints` is a folder whose ONNX files each stand in for the controller's network.
    """
    runner, base = Runner(timeout, out, scheduler, progress), scenario_of(scenario)
    axes = {key: [_plain(value) for value in choices] for key, choices in (values or {}).items()}
    if checkpoints is not None:
        if "controller" not in base.networks:
            raise ScenarioError(
                "checkpoints stand in for a controller's one network. For one of a list, vary "
                "`controller.network.0.file`."
            )
        axes = {"controller.network.file": _checkpoints(Path(checkpoints)), **axes}
    if not axes or not 0 < math.prod(map(len, axes.values())) <= MAX_POINTS:
        raise ScenarioError(f"a sweep has from 1 to {MAX_POINTS:,} points. Give values to vary, or checkpoints.")
    jobs = []
    for point in itertools.product(*axes.values()):
        chosen = dict(zip(axes, point, strict=True))
        variant = changed(base, {key.strip(): value for keys, value in chosen.items() for key in keys.split(",")})
        shown = {key: Path(value).name if key.endswith(".file") else value for key, value in chosen.items()}
        jobs.append(point_job(variant, method, shown))
    comparison = Comparison(runner.run(jobs), command)
    if out is not None:
        comparison.save(out)
    return comparison


def point_job(scenario: Scenario, method: Method | str | None, values: Mapping[str, Any]) -> Job:
    chosen = preferred_method(scenario, method) if isinstance(method, str) else method
    label = ", ".join(
        f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )
    return Job(Row.plan(label, scenario, chosen, values=values), scenario, chosen)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _checkpoints(folder: Path) -> list[str]:
    """In the order of their numbers, so that epoch 10 follows epoch 9."""
    if not (files := [str(path) for path in folder.glob("*") if path.suffix.lower() == ".onnx"]):
        raise ScenarioError(f"{folder} holds no .onnx file. Name the folder of the exported checkpoints.")
    return sorted(
        files, key=lambda name: [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
    )
