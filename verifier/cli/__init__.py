"""The `verifier` command. Heavy imports wait until a command needs them."""

import atexit
import gc
import sys
from typing import Annotated

import typer

import verifier
from verifier.cli import examples, init, learn, results, study, verify

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"loop-verifier {verifier.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Prove bounds on the risk of a control loop with a neural-network controller."""


for _command in [
    *verify.COMMANDS,
    *init.COMMANDS,
    *examples.COMMANDS,
    *results.COMMANDS,
    *study.COMMANDS,
    *learn.COMMANDS,
]:
    app.command()(_command)


def main() -> None:
    # Imports make many lasting objects. Searching them for cycles, also at exit, took a fifth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="verifier")
