"""Scenarios made from other scenarios."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from closedloop.errors import ScenarioError, shorten
from verifier.read.document import parse_yaml
from verifier.scenario import RESOLVED_NAME, Scenario, load


def data_of(scenario: Scenario) -> dict[str, Any]:
    """The entries of the scenario's file, with its overrides."""
    data = parse_yaml(scenario.files[RESOLVED_NAME], RESOLVED_NAME)
    assert isinstance(data, dict)
    return data


def changed(scenario: Scenario, overrides: Mapping[str, object]) -> Scenario:
    """Read again from its own files, so that the originals need not exist."""
    origin = scenario.places[""]
    with TemporaryDirectory() as folder:
        for name, content in scenario.files.items():
            Path(folder, name).write_bytes(content)
        try:
            variant = load(Path(folder, RESOLVED_NAME), set=overrides)
        except ScenarioError as error:
            settings = ", ".join(f"{key}={value}" for key, value in overrides.items())
            raise ScenarioError(error.problem, f"{origin} with {shorten(settings)}") from None
    new_files = {name: digest for name, digest in variant.hashes.items() if name not in scenario.files}
    return replace(variant, hashes={**scenario.hashes, **new_files}, places=dict.fromkeys(variant.places, origin))
