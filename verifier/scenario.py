"""Scenarios from files and dicts."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from closedloop import scenario
from closedloop.errors import ScenarioError, suggest
from closedloop.method import Method
from closedloop.network import Network
from verifier.methods import make_method
from verifier.read.attachments import Attachments, file_entries
from verifier.read.document import MAX_BYTES, Document, dotted
from verifier.read.files import read_file
from verifier.read.loop import read_constants, read_loop
from verifier.read.names import Names
from verifier.read.question import read_question
from verifier.read.schema import ScenarioFile, validate
from verifier.read.states import States
from verifier.read.yaml import TOO_MUCH, dump_yaml, parse_yaml

RESOLVED_NAME = "scenario.yaml"


@dataclass(frozen=True, eq=False, repr=False)
class Scenario(scenario.Scenario):
    """A checked, immutable question. Make one with `verifier.load` or `Scenario.from_dict`."""

    networks: Mapping[str, Network]
    """By section: `controller` and `plant` or, for a list, `controller-1`, `controller-2` and so on."""
    methods: Mapping[str, Method]
    """The settings that the file prefers."""
    hashes: Mapping[str, str]
    """SHA-256 of each input file."""
    files: Mapping[str, bytes]
    """Files that state the same question on their own: the YAML with its overrides, the weights and the arrays."""
    places: Mapping[str, str]
    """The file and line of the whole (under ""), and of each method's settings."""

    @staticmethod
    def from_dict(data: Mapping[str, object], *, set: Mapping[str, object] | None = None) -> Scenario:
        """From the keys of a scenario file. Paths are relative to the working directory."""
        return _build(Document.of(data, "scenario", Path()), "scenario", set, {})

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r} of {', '.join(self.loop.states)}>"


def load(path: str | os.PathLike[str], *, set: Mapping[str, object] | None = None) -> Scenario:
    """Read and check a scenario file. `set` overrides entries by dotted path, and None removes one."""
    file = Path(path)
    content = read_file(file, MAX_BYTES)
    document = Document.of(parse_yaml(content, str(file)), str(file), file.parent)
    return _build(document, file.stem, set, {file.name: hashlib.sha256(content).hexdigest()})


def _build(document: Document, name: str, overrides: Mapping[str, object] | None, hashes: dict[str, str]) -> Scenario:
    for path, value in (overrides or {}).items():
        document.override(path, value)
    file = validate(document, ScenarioFile)
    attachments, names = Attachments.of(document, sum(size for _, size in file.state)), Names(document)
    read_constants(file, names, attachments)
    states = States(file, names)
    loop, scope = read_loop(file, names, states, attachments)
    initial, domain, question = read_question(file, names, states, loop, scope)
    _check_new_names(names)
    methods = {}
    for method, settings in file.methods.items():
        with document.at(("methods", method)):
            methods[method] = make_method(method, settings)

    name, networks = file.name or name, {}
    for key, entry, stored_name in file_entries(document.data):
        entry["file"] = stored_name
        if key in attachments.networks:
            networks[Path(stored_name).stem] = attachments.networks[key]
    files = {**attachments.contents, RESOLVED_NAME: dump_yaml({"name": name, **document.data})}
    if len(files[RESOLVED_NAME]) > MAX_BYTES:  # a result folder could not be read back
        raise document.error((), TOO_MUCH)
    places = {"": document.origin, **{method: document.place(("methods", method)) for method in methods}}
    return Scenario(
        name, loop, initial, domain, question, networks, methods, hashes | attachments.hashes, files, places
    )


def _check_new_names(names: Names) -> None:
    """An override of a misspelt constant would otherwise leave the question as it was."""
    document = names.document
    for name, key in names.declared.items():
        if key in document.added and key[-2] in ("constants", "define", "sets") and name not in names.mentioned:
            others = [other for other in names.declared if other != name]
            raise ScenarioError(f"nothing uses `{dotted(key)}`. {suggest(name, others)}", document.place(key))
