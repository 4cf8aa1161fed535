"""What training and repair share: the check for torch, and that of the output folder."""

import os
from importlib.util import find_spec
from pathlib import Path

from closedloop.errors import ScenarioError
from verifier.folders import check_replaceable
from verifier.scenario import Scenario

CONTROLLER = "controller.onnx"


def require_torch(command: str) -> None:
    if not find_spec("torch"):
        raise ScenarioError(f"`{command}` needs torch. Install it with: pip install '.[learn]', in a clone.")


def check_output(out: str | os.PathLike[str] | None, summary_name: str, source: object) -> None:
    """Raise before any work is done unless the folder can be written without touching the input."""
    if out is None:
        return
    check_replaceable(Path(out), summary_name)
    file = Path(source.places[""] if isinstance(source, Scenario) else str(source))
    inputs = [file, *(file.parent / name for name in getattr(source, "hashes", ()))]
    if any(path.exists() and path.resolve().parent == Path(out).resolve() for path in inputs):
        raise ScenarioError(f"{out} holds the scenario's own files, which are never changed. Choose another folder.")
