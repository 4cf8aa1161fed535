"""The `verifier` command. Heavy imports wait until a command needs them."""

import io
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

_VERDICT_STATUS = {"safe": 0, "unsafe": 1, "unknown": 3}
_BAD_INPUT, _INTERNAL_ERROR, _INTERRUPTED = 2, 4, 130

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

File = Annotated[Path, typer.Argument(metavar="FILE", help="A scenario's YAML file.", show_default=False)]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override an entry, as in property.horizon=20. May be repeated."),
]


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.", show_default=False)]
Views = Annotated[
    list[str] | None, typer.Option("--axes", metavar="X,Y", help="Two states, or t and a state. May be repeated.")
]
Picture = Annotated[Path | None, typer.Option(metavar="FILE", help="A new picture file. By default, beside DIR.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"loop-verifier {verifier.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Prove bounds on the risk of a control loop with a neural-network controller."""


@app.command()
def run(
    file: File,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="grid, flowpipe, falsify, polytope, levelset or simulate.")
    ] = None,
    overrides: Overrides = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop with the best bounds so far.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The result folder. By default, results/<FILE's stem>.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print result.json instead of the table.")] = False,
    exit_zero: Annotated[bool, typer.Option("--exit-zero", help="Exit with 0 on any verdict.")] = False,
) -> None:
    """Verify a scenario, and write a result folder.

    Exit status: 0 safe, 1 unsafe, 3 unknown, 2 bad input, 4 internal error, 130 interrupted.
    """
    with _exit_statuses():
        from verifier import store
        from verifier.report.text import describe_result

        scenario = _load(file, overrides)
        folder = out or store.free_folder(Path("results", file.stem))
        store.check_replaceable(folder)
        try:
            with _progress() as progress:
                result = verifier.verify(scenario, method, timeout=timeout, progress=progress)
            status = 0 if exit_zero else _VERDICT_STATUS[result.verdict]
        except verifier.Interrupted as interruption:
            result, status = interruption.result, _INTERRUPTED
        if not as_json:  # before saving, so that a full disk does not lose the answer
            _print_table([*describe_result(result), ("folder", str(folder))])
        result.save(folder)
        if as_json:
            print((folder / store.SUMMARY).read_text(encoding="utf-8"), end="", flush=True)
    raise typer.Exit(status)


@app.command()
def check(file: File, overrides: Overrides = None) -> None:
    """Validate a scenario, and describe its loop."""
    with _exit_statuses():
        from verifier.report.text import describe_scenario

        _print_table(describe_scenario(_load(file, overrides)))


@app.command()
def replay(folder: Folder, views: Views = None, out: Picture = None) -> None:
    """Run a result's witness again, prove that it fails, and draw it."""
    with _exit_statuses():
        from verifier.report.text import describe_witness

        result = verifier.load_result(folder).replay()
        _print_table([*describe_witness(result), ("picture", str(_draw_runs(result, folder, views, out)))])


@app.command()
def plot(folder: Folder, views: Views = None, out: Picture = None) -> None:
    """Draw a result's runs, tube and witness over other axes."""
    with _exit_statuses():
        print(_draw_runs(verifier.load_result(folder), folder, views, out))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="verifier")


@contextmanager
def _exit_statuses() -> Iterator[None]:
    """typer would exit with 1 on any exception, which reads as `unsafe`."""
    try:
        yield
    except ScenarioError as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(_BAD_INPUT) from None
    except KeyboardInterrupt:
        raise typer.Exit(_INTERRUPTED) from None
    except Exception:
        traceback.print_exc()
        print("internal error: this is a fault in loop-verifier, and not a verdict.", file=sys.stderr)
        raise typer.Exit(_INTERNAL_ERROR) from None


def _load(file: Path, overrides: list[str] | None) -> "verifier.Scenario":
    from verifier.read.document import parse_yaml

    entries = {}
    for override in overrides or ():
        key, _, value = override.partition("=")
        if not value.strip():
            raise ScenarioError(f"`--set {override}` has no value. Write KEY=VALUE, or KEY=null to remove an entry.")
        entries[key] = parse_yaml(value, f"--set {key}")
    return verifier.load(file, set=entries)


def _draw_runs(result: "verifier.Result", folder: Path, views: list[str] | None, out: Path | None) -> Path:
    from verifier.store import numbered, write_new

    figure = result.plot_runs(*([name.strip() for name in view.split(",")] for view in views or ()))
    beside = folder.resolve().with_name(f"{folder.resolve().name}-runs.png")
    path, image = out or next(path for path in numbered(beside) if not path.exists()), io.BytesIO()
    if (kind := path.suffix[1:].lower()) not in ("png", "svg", "pdf"):
        raise ScenarioError(f"{path} is not a picture's name. End it with .png, .svg or .pdf.")
    figure.savefig(image, format=kind)
    write_new(path, image.getvalue())
    return path


@contextmanager
def _progress() -> Iterator["Progress"]:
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


def _print_table(rows: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows) + 2
    colours = {"safe": "green", "unsafe": "red", "unknown": "yellow"}
    for label, text in rows:
        typer.echo(label.ljust(width) + (typer.style(text, colours[text], bold=True) if label == "verdict" else text))
