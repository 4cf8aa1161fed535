"""Proved bounds on the risk of control loops with neural-network controllers.

>>> scenario = verifier.load("navigation.yaml")
>>> result = verifier.verify(scenario, timeout=60)
>>> result.verdict, result.risk.lower, result.risk.upper
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from abstraction.flowpipe import Flowpipe
    from abstraction.grid import Grid
    from abstraction.invariant import Invariant
    from abstraction.polytope import Polytope
    from closedloop.errors import ScenarioError, UnsupportedError
    from closedloop.falsify import Falsify
    from closedloop.method import Claim, Witness
    from closedloop.montecarlo import Simulate
    from closedloop.network import Network
    from hj import LevelSet
    from verifier.invariant import free_space
    from verifier.learn import repair, train
    from verifier.read.network import load_network
    from verifier.region import SafeRegion
    from verifier.result import Result, Risk
    from verifier.scenario import Scenario, load
    from verifier.solve import Interrupted, verify
    from verifier.store import load_result
    from verifier.study import Comparison, compare, load_comparison, margin, sweep
    from verifier.verdict import Verdict

__version__ = "0.1.0"

__all__ = [
    "Claim",
    "Comparison",
    "Falsify",
    "Flowpipe",
    "Grid",
    "Interrupted",
    "Invariant",
    "LevelSet",
    "Network",
    "Polytope",
    "Result",
    "Risk",
    "SafeRegion",
    "Scenario",
    "ScenarioError",
    "Simulate",
    "UnsupportedError",
    "Verdict",
    "Witness",
    "compare",
    "free_space",
    "load",
    "load_comparison",
    "load_network",
    "load_result",
    "margin",
    "repair",
    "sweep",
    "train",
    "verify",
]

# Names load on first use, so that `verifier --help` does not wait for numba.
_HOMES = {
    "abstraction.flowpipe": ["Flowpipe"],
    "abstraction.grid": ["Grid"],
    "abstraction.polytope": ["Polytope"],
    "abstraction.invariant": ["Invariant"],
    "verifier.invariant": ["free_space"],
    "verifier.learn": ["train", "repair"],
    "hj": ["LevelSet"],
    "closedloop.errors": ["ScenarioError", "UnsupportedError"],
    "closedloop.falsify": ["Falsify"],
    "closedloop.method": ["Claim", "Witness"],
    "closedloop.montecarlo": ["Simulate"],
    "closedloop.network": ["Network"],
    "verifier.read.network": ["load_network"],
    "verifier.region": ["SafeRegion"],
    "verifier.result": ["Result", "Risk"],
    "verifier.scenario": ["Scenario", "load"],
    "verifier.solve": ["Interrupted", "verify"],
    "verifier.store": ["load_result"],
    "verifier.study": ["Comparison", "compare", "load_comparison", "margin", "sweep"],
    "verifier.verdict": ["Verdict"],
}

for _package in ("abstraction", "closedloop", "hj"):
    if (_found := find_spec(_package)) and _found.submodule_search_locations is None:
        raise ImportError(f"{_found.origin} hides loop-verifier's package `{_package}`. Rename that file.")


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'verifier' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
