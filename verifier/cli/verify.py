"""The commands that take one scenario."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import verifier
from verifier.cli.common import (
    INTERRUPTED,
    VERDICT_STATUS,
    File,
    MethodName,
    Overrides,
    Scheduler,
    exit_statuses,
    load_scenario,
    print_table,
    show_progress,
)


def run(
    file: File,
    method: MethodName = None,
    overrides: Overrides = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop with the best bounds so far.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The result folder. By default, results/<FILE's stem>.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print result.json instead of the table.")] = False,
    exit_zero: Annotated[bool, typer.Option("--exit-zero", help="Exit with 0 on any verdict.")] = False,
    no_picture: Annotated[bool, typer.Option("--no-picture", help="Save a second by leaving it out.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Verify a scenario, and write a result folder.

    Exit status: 0 safe, 1 unsafe, 3 unknown, 2 bad input, 4 internal error, 130 interrupted.
    """
    with exit_statuses():
        from verifier import folders, store
        from verifier.report.text import describe_result

        scenario = load_scenario(file, overrides)
        folder = out or folders.free_folder(Path("results", file.stem), store.SUMMARY)
        folders.check_replaceable(folder, store.SUMMARY)
        try:
            with show_progress() as progress:
                result = verifier.verify(scenario, method, timeout=timeout, progress=progress, scheduler=scheduler)
            status = 0 if exit_zero else VERDICT_STATUS[result.verdict]
        except verifier.Interrupted as interruption:
            result, status = interruption.result, INTERRUPTED
        if not as_json:  # before saving, so that a full disk does not lose the answer
            print_table([*describe_result(result), ("folder", str(folder))])
        result.save(folder, picture=not no_picture)
        if as_json:
            print((folder / store.SUMMARY).read_text(encoding="utf-8"), end="", flush=True)
    raise typer.Exit(status)


def check(file: File, overrides: Overrides = None) -> None:
    """Validate a scenario, and describe its loop."""
    with exit_statuses():
        from verifier.report.text import describe_scenario

        print_table(describe_scenario(load_scenario(file, overrides)))


COMMANDS: list[Callable[..., None]] = [run, check]
