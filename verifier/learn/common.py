"""What training and repair share."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from closedloop.errors import ScenarioError
from closedloop.parse import parse
from verifier.folders import check_replaceable
from verifier.scenario import Scenario
from verifier.verdict import round_outward

CONTROLLER, MODEL = "controller.onnx", "plant.onnx"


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


def mentioned(entry: object) -> set[str]:
    """The names in an expression, or in lists and mappings of them."""
    if isinstance(entry, list | dict):
        return set().union(*map(mentioned, entry.values() if isinstance(entry, dict) else entry))
    return set(parse(str(entry)).names)


def short_interval(low: float, high: float) -> tuple[float, float]:
    """Short decimals around an interval whose ends were rounded."""
    lower, upper = round_outward(float(np.nextafter(low, -np.inf)), float(np.nextafter(high, np.inf)))
    return float(lower), float(upper)
