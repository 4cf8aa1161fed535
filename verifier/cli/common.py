"""What the commands share: options, exit statuses, progress and tables."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import verifier
from closedloop.errors import ScenarioError

if TYPE_CHECKING:
    from closedloop.method import Progress

VERDICT_STATUS = {"safe": 0, "unsafe": 1, "unknown": 3}
BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 4, 130

File = Annotated[Path, typer.Argument(metavar="FILE", help="A scenario's YAML file.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override an entry, as in property.horizon=20. May be repeated."),
]


MethodName = Annotated[
    str | None, typer.Option(metavar="NAME", help="grid, flowpipe, falsify, polytope, levelset, invariant or simulate.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to share the work.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.", show_default=False)]


@contextmanager
def exit_statuses() -> Iterator[None]:
    """typer would exit with 1 on any exception, which reads as `unsafe`."""
    try:
        yield
    except ScenarioError as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except Exception:
        traceback.print_exc()
        print("internal error: this is a fault in loop-verifier, and not a verdict.", file=sys.stderr)
        raise typer.Exit(INTERNAL_ERROR) from None


def load_scenario(file: Path, overrides: list[str] | None) -> verifier.Scenario:
    return verifier.load(file, set=parse_overrides(overrides))


def parse_overrides(overrides: list[str] | None) -> dict[str, object]:
    from verifier.read.yaml import parse_yaml

    entries = {}
    for override in overrides or ():
        key, _, value = override.partition("=")
        if not value.strip():
            raise ScenarioError(f"`--set {override}` has no value. Write KEY=VALUE, or KEY=null to remove an entry.")
        entries[key] = parse_yaml(value, f"--set {key}")
    return entries


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A bar on a terminal, and a line for each task in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console, shown = Console(stderr=True), set()
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        bar = display.add_task("starting", total=1)

        def report(task: str, done: float) -> None:
            display.update(bar, description=task, completed=0.999 * done)  # a finished bar would stop its clock
            if not console.is_terminal and task not in shown:
                shown.add(task)
                print(task, file=sys.stderr, flush=True)

        yield report


def print_table(rows: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows) + 2
    colours = {"safe": "green", "unsafe": "red", "unknown": "yellow"}
    for label, text in rows:
        typer.echo(label.ljust(width) + (typer.style(text, colours[text], bold=True) if label == "verdict" else text))
