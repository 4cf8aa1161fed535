"""The commands that make many runs, or put them side by side."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import verifier
from closedloop.errors import ScenarioError
from verifier.cli.common import (
    INTERNAL_ERROR,
    File,
    MethodName,
    Overrides,
    Scheduler,
    exit_statuses,
    load_scenario,
    print_table,
    show_progress,
)

if TYPE_CHECKING:
    from verifier.study import Comparison

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The report's folder. Runs that it holds are not done again.")
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="The time limit of each run.")]


def compare(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Scenario files.", show_default=False)],
    out: Out = None,
    methods: Annotated[
        list[str] | None, typer.Option("--method", metavar="NAME", help="Only these methods. May be repeated.")
    ] = None,
    overrides: Overrides = None,
    timeout: Timeout = 20,
    sigmas: Annotated[float, typer.Option(help="Where to cut the noise for the worst-case methods; 0 skips them.")] = 3,
    scheduler: Scheduler = None,
) -> None:
    """Run every method, and write a report. Exits with 4 if results contradict each other."""
    with exit_statuses():
        scenarios = [load_scenario(file, overrides) for file in files]
        names = methods and [name.strip() for entry in methods for name in entry.split(",")]
    _run(partial(verifier.compare, scenarios, names, sigmas=sigmas), files[0], "comparison", out, timeout, scheduler)


def sweep(
    file: File,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES", help="As in noise.x.std,noise.y.std=0.1,0.2 or =FIRST:LAST:COUNT. May be repeated."
        ),
    ] = None,
    checkpoints: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder of ONNX controllers.")] = None,
    out: Out = None,
    method: MethodName = None,
    overrides: Overrides = None,
    timeout: Timeout = 60,
    scheduler: Scheduler = None,
) -> None:
    """Verify a scenario for each of many values, and write a report."""
    with exit_statuses():
        values = dict(map(_values, vary or ()))
        if len(values) != len(vary or ()):
            raise ScenarioError("`--vary` names a key twice. List all its values at once.")
        scenario = load_scenario(file, overrides)
    study = partial(verifier.sweep, scenario, values, checkpoints=checkpoints, method=method)
    _run(study, file, "sweep", out, timeout, scheduler)


def margin(
    file: File,
    of: Annotated[str | None, typer.Option(metavar="WHAT", help="noise or disturbance. By default, both.")] = None,
    tolerance: Annotated[float, typer.Option(help="The relative width at which the search stops.")] = 0.05,
    out: Out = None,
    method: MethodName = None,
    overrides: Overrides = None,
    timeout: Timeout = 20,
    scheduler: Scheduler = None,
) -> None:
    """Find the largest scale of noise or disturbance that is proved safe, and the smallest proved unsafe."""
    with exit_statuses():
        study = partial(verifier.margin, load_scenario(file, overrides), of, tolerance=tolerance, method=method)
    _run(study, file, "margin", out, timeout, scheduler)


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Saved results, comparisons or sweeps.", show_default=False)
    ],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The report's folder.")] = None,
) -> None:
    """Write a report from saved results alone. Exits with 4 if they contradict each other."""
    with exit_statuses():
        comparison = verifier.load_comparison(*folders)
        in_place = len(folders) == 1 and (folders[0] / "comparison.json").exists()
        folder = out or (folders[0] if in_place else Path("results", "report"))
        comparison.save(folder)
    _show(comparison, folder)


def _run(
    study: Callable[..., Comparison], file: Path, kind: str, out: Path | None, timeout: float, scheduler: str | None
) -> None:
    """With the options that every study takes."""
    folder, command = out or Path("results", f"{file.stem}-{kind}"), shlex.join(["verifier", *sys.argv[1:]])
    with exit_statuses(), show_progress() as progress:
        comparison = study(timeout=timeout, out=folder, scheduler=scheduler, progress=progress, command=command)
    _show(comparison, folder)


def _values(option: str) -> tuple[str, list[Any]]:
    import numpy as np

    from verifier.read.document import Document
    from verifier.read.yaml import parse_yaml
    from verifier.study.sweeps import MAX_POINTS

    key, _, text = option.partition("=")
    if text.count(":") == 2 and not set(text) & set("[{,"):
        try:
            first, last, count = text.split(":")
            points = np.linspace(float(first), float(last), min(int(count), MAX_POINTS + 1))
        except ValueError:
            raise ScenarioError(f"`{text}` is not a range. Write FIRST:LAST:COUNT, as in 0.1:0.2:5.") from None
        return key, [float(f"{point:.12g}") for point in points]
    if not (values := parse_yaml(f"[{text}]", f"--vary {key}")):
        raise ScenarioError(f"`--vary {option}` has no values. Write KEY=A,B,C or KEY=FIRST:LAST:COUNT.")
    return key, Document.of({"values": values}, f"--vary {key}", Path()).data["values"]


def _show(comparison: Comparison, folder: Path) -> None:
    from verifier.report import tables
    from verifier.study.comparison import PAGE

    print(comparison.headline, *comparison.conflicts, sep="\n")
    for title, _, rows in tables.sections(comparison):
        print(f"\n{title}")
        lines = [tables.cells(row) for row in rows]
        print_table(
            [
                (label, f"{verdict:9} {f'{risk}, {claim}, {seconds} s' if risk else why}")
                for label, verdict, claim, risk, seconds, _, why in lines
            ]
        )
    print(f"\n{folder / PAGE}")
    raise typer.Exit(INTERNAL_ERROR if comparison.conflicts else 0)


COMMANDS: list[Callable[..., None]] = [compare, sweep, margin, report]
