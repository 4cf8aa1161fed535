"""The commands that take one result folder."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import verifier
from closedloop.errors import ScenarioError
from verifier.cli.common import Folder, exit_statuses, print_table

Views = Annotated[
    list[str] | None, typer.Option("--axes", metavar="X,Y", help="Two states, or t and a state. May be repeated.")
]
Picture = Annotated[Path | None, typer.Option(metavar="FILE", help="A new picture file. By default, beside DIR.")]


def replay(folder: Folder, views: Views = None, out: Picture = None) -> None:
    """Run a result's witness again, prove that it fails, and draw it."""
    with exit_statuses():
        from verifier.report.text import describe_witness

        result = verifier.load_result(folder).replay()
        print_table([*describe_witness(result), ("picture", str(_draw_runs(result, folder, views, out)))])


def plot(folder: Folder, views: Views = None, out: Picture = None) -> None:
    """Draw a result's runs, tube and witness over other axes."""
    with exit_statuses():
        print(_draw_runs(verifier.load_result(folder), folder, views, out))


def export(
    folder: Folder, file: Annotated[Path, typer.Argument(metavar="FILE", help="A new .graphml or .drn file.")]
) -> None:
    """Write a polytope result's graph as GraphML, or its interval model for Storm."""
    with exit_statuses():
        from verifier.polytope import PolytopeResult

        if file.exists():
            raise ScenarioError(f"{file} exists, and is left as it is. Choose another name.")
        if not isinstance(result := verifier.load_result(folder), PolytopeResult):
            raise ScenarioError(f"{folder} has no transition graph. Run the scenario with `--method polytope`.")
        result.export(file)


def _draw_runs(result: verifier.Result, folder: Path, views: list[str] | None, out: Path | None) -> Path:
    from verifier.folders import numbered, write_new

    figure = result.plot_runs(*([name.strip() for name in view.split(",")] for view in views or ()))
    beside = folder.resolve().with_name(f"{folder.resolve().name}-runs.png")
    path, image = out or next(path for path in numbered(beside) if not path.exists()), io.BytesIO()
    if (kind := path.suffix[1:].lower()) not in ("png", "svg", "pdf"):
        raise ScenarioError(f"{path} is not a picture's name. End it with .png, .svg or .pdf.")
    figure.savefig(image, format=kind)
    write_new(path, image.getvalue())
    return path


COMMANDS: list[Callable[..., None]] = [plot, replay, export]
