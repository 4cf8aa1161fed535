"""What training and repair share: the check for torch, and scenarios put together from parts."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from closedloop.errors import ScenarioError
from verifier.folders import check_replaceable
from verifier.read.document import Document, parse_yaml
from verifier.scenario import RESOLVED_NAME, Scenario, load

CONTROLLER = "controller.onnx"


def require_torch(command: str) -> None:
    if not find_spec("torch"):
        raise ScenarioError(f"`{command}` needs torch. Install it with: pip install 'loop-verifier[learn]'")


def entries_of(scenario: Scenario) -> dict[str, Any]:
    """The keys of the scenario's file, with its overrides."""
    return Document.of(parse_yaml(scenario.files[RESOLVED_NAME], RESOLVED_NAME), RESOLVED_NAME, Path()).data


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)


def assemble(entries: Mapping[str, Any], files: Mapping[str, bytes]) -> Scenario:
    """The scenario with these keys, whose networks are among `files`."""
    with TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        entries = copy.deepcopy(entries)
        for section in ("controller", "plant"):
            if network := entries.get(section, {}).get("network"):
                network["file"] = str(Path(folder, network["file"]))
        return with_files(Scenario.from_dict(entries), {})


def with_files(scenario: Scenario, files: Mapping[str, bytes]) -> Scenario:
    """The scenario, read afresh with some files replaced. What is proved of it holds for those very bytes."""
    with TemporaryDirectory() as folder:
        write_files(Path(folder), {**scenario.files, **files})
        loaded = load(Path(folder, RESOLVED_NAME))
    return replace(loaded, places=dict.fromkeys(loaded.places, scenario.places[""]))


def check_output(out: str | os.PathLike[str] | None, summary_name: str, source: object) -> None:
    """Raise before any work is done unless the folder can be written without touching the input."""
    if out is None:
        return
    check_replaceable(Path(out), summary_name)
    file = Path(source.places[""] if isinstance(source, Scenario) else str(source))
    inputs = [file, *(file.parent / name for name in getattr(source, "hashes", ()))]
    if any(path.exists() and path.resolve().parent == Path(out).resolve() for path in inputs):
        raise ScenarioError(f"{out} holds the scenario's own files, which are never changed. Choose another folder.")
