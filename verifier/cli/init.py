"""The command that starts a scenario from a network."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from closedloop.errors import ScenarioError
from verifier.cli.common import exit_statuses


def init(
    network: Annotated[
        Path, typer.Argument(metavar="NETWORK", help="An .onnx, .nnet, .h5, .keras or .mat file.", show_default=False)
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The scenario to write. By default, <NETWORK's stem>.yaml.")
    ] = None,
    tensor: Annotated[str | None, typer.Option(metavar="NAME", help="Use this tensor, not the first output.")] = None,
) -> None:
    """Write a commented scenario that fits a network, for you to fill in."""
    with exit_statuses():
        from verifier.folders import write_new
        from verifier.read.network import read_network
        from verifier.template import scenario_template

        read, path = read_network(network, tensor), out or Path(f"{network.stem}.yaml")
        if os.path.lexists(path):
            raise ScenarioError(f"{path} exists, and is left as it is. Choose another name with --out.")
        # Folders are resolved, since `..` leads elsewhere from a link.
        file = Path(os.path.relpath(network.parent.resolve() / network.name, path.parent.resolve()))
        write_new(path, scenario_template(read, file, tensor).encode())
        print(f"Wrote {path} for a {read.network}. Fill in each TODO, and then give it to `verifier run`.")


COMMANDS: list[Callable[..., None]] = [init]
