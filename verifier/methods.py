"""The methods, by the names that files and the command line use. Each loads when it is first needed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from closedloop.errors import ScenarioError, suggest
from closedloop.method import Method

if TYPE_CHECKING:
    from verifier.result import Result
    from verifier.scenario import Scenario

_METHODS = {
    "grid": ("abstraction.grid:Grid", "verifier.grid:GridResult"),
    "polytope": ("abstraction.polytope:Polytope", "verifier.polytope:PolytopeResult"),
    "flowpipe": ("abstraction.flowpipe:Flowpipe", "verifier.flowpipe:FlowpipeResult"),
    "falsify": ("closedloop.falsify:Falsify", "verifier.flowpipe:FlowpipeResult"),
    "invariant": ("abstraction.invariant:Invariant", "verifier.invariant:InvariantResult"),
    "levelset": ("hj:LevelSet", "verifier.levelset:LevelSetResult"),
    "simulate": ("closedloop.montecarlo:Simulate", "verifier.result:Result"),
}
"""Each method's class, and that of its results."""


NAMES = tuple(_METHODS)


def preferred_method(scenario: Scenario, name: str) -> Method:
    """With the settings that the scenario's file gives it."""
    return scenario.methods.get(name) or make_method(name, {})


def make_method(name: str, settings: Mapping[str, Any]) -> Method:
    if name not in _METHODS:
        raise ScenarioError(f"there is no method `{name}`. {suggest(name, _METHODS)}")
    kind = resolve_name(_METHODS[name][0])
    known = [field.name for field in fields(kind)]
    for setting in settings:
        if setting not in known:
            raise ScenarioError(f"the {name} method has no setting `{setting}`. {suggest(setting, known)}")
    return kind(**settings)


def result_type(method: Method) -> type[Result]:
    return resolve_name(_METHODS[method.name][1])
