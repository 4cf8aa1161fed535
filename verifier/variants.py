"""Scenarios made from other scenarios. Each is read afresh, so what is proved of it holds for its very files."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from closedloop.errors import ScenarioError, shorten
from verifier.folders import write_files
from verifier.read.attachments import file_entries
from verifier.read.document import Document
from verifier.read.yaml import parse_yaml
from verifier.scenario import RESOLVED_NAME, Scenario, load


def entries_of(scenario: Scenario) -> dict[str, Any]:
    """The keys of the scenario's file, with its overrides."""
    return Document.of(parse_yaml(scenario.files[RESOLVED_NAME], RESOLVED_NAME), RESOLVED_NAME, Path()).data


def by_vector(names: Iterable[str]) -> dict[str, list[str]]:
    """Names such as `x[0]` and `y`, under those that the file declares."""
    vectors: dict[str, list[str]] = {}
    for name in names:
        vectors.setdefault(name.partition("[")[0].strip(), []).append(name)
    return vectors


def range_entries(ranges: Mapping[str, Sequence[float]], states: Collection[str] = ()) -> dict[str, Any]:
    """A `disturbance` or `control` section, from each element's interval. A variable is declared whole."""
    entries: dict[str, Any] = {name: list(ends) for name, ends in ranges.items() if name in states}
    for vector, names in by_vector(name for name in ranges if name not in states).items():
        entries[vector] = [list(ranges[name]) for name in names] if len(names) > 1 else list(ranges[vector])
    return entries


def changed(scenario: Scenario, overrides: Mapping[str, object]) -> Scenario:
    """With entries overridden by dotted path. It keeps the hashes of the files that the scenario came from."""
    try:
        variant = _read_again(scenario, {}, overrides)
    except ScenarioError as error:
        settings = ", ".join(f"{key}={value}" for key, value in overrides.items())
        raise ScenarioError(error.problem, f"{scenario.places['']} with {shorten(settings)}") from None
    new_files = {name: digest for name, digest in variant.hashes.items() if name not in scenario.files}
    return replace(variant, hashes={**scenario.hashes, **new_files})


def with_files(scenario: Scenario, files: Mapping[str, bytes]) -> Scenario:
    """With some of its files replaced."""
    return _read_again(scenario, files, {})


def assemble(entries: Mapping[str, Any], files: Mapping[str, bytes]) -> Scenario:
    """The scenario with these keys, whose networks are among `files`."""
    with _folder_of(files) as folder:
        entries = copy.deepcopy(entries)
        for _, entry, _ in file_entries(entries):
            entry["file"] = str(folder / entry["file"])
        return with_files(Scenario.from_dict(entries), {})


def _read_again(scenario: Scenario, files: Mapping[str, bytes], overrides: Mapping[str, object]) -> Scenario:
    with _folder_of({**scenario.files, **files}) as folder:
        loaded = load(folder / RESOLVED_NAME, set=overrides)
    return replace(loaded, places=dict.fromkeys(loaded.places, scenario.places[""]))


@contextmanager
def _folder_of(files: Mapping[str, bytes]) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        yield Path(folder)
