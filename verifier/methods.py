"""The methods, by the names that files and the command line use."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from abstraction.grid import Grid
from closedloop.errors import ScenarioError, suggest
from closedloop.method import Method
from closedloop.montecarlo import Simulate

METHODS: dict[str, type[Method]] = {method.name: method for method in (Grid, Simulate)}
"""In the order in which the automatic choice tries them."""


def make_method(name: str, settings: Mapping[str, Any]) -> Method:
    if name not in METHODS:
        raise ScenarioError(f"there is no method `{name}`. {suggest(name, METHODS)}")
    known = [field.name for field in fields(METHODS[name])]
    for setting in settings:
        if setting not in known:
            raise ScenarioError(f"the {name} method has no setting `{setting}`. {suggest(setting, known)}")
    return METHODS[name](**settings)
