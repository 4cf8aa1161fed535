"""The scenarios that `train` makes: its policy on the true plant, and on the model."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np

from closedloop.errors import UnsupportedError
from closedloop.zonotope import Corners
from verifier.learn.common import CONTROLLER, MODEL, mentioned, short_interval
from verifier.learn.task import Task
from verifier.read.schema import PlantSection
from verifier.scenario import Scenario
from verifier.variants import assemble, by_vector, entries_of, range_entries


def on_plant(task: Task, policy: bytes) -> Scenario:
    return assemble(_closed(task), {**task.scenario.files, CONTROLLER: policy})


def on_model(task: Task, policy: bytes, model: bytes, error: Corners | None) -> Scenario:
    """With `error` added to the disturbance, and with `stay` narrowed to where that error is known.

    Until it leaves that set, each run of the plant is then a run of this scenario under some disturbance.
    """
    entries, loop = _closed(task), task.scenario.loop
    plant, question, taken = entries["plant"], entries["property"], repr(entries)
    prefix = next(prefix for length in count(1) if (prefix := "model" + "_" * length) not in taken)
    learned = by_vector(task.learned)
    kept = {label: text for label, text in plant[task.kind].items() if by_vector([label]).keys().isdisjoint(learned)}
    gone = _absorbed(task, plant)
    for name in sorted(gone & mentioned([kept, entries["reward"]])):
        raise UnsupportedError(
            f"`{name}` becomes a part of the model, so `reward` and states that are not learned cannot use it."
        )
    definitions = {name: text for name, text in plant.get("define", {}).items() if name not in gone}
    equations = {name: prefix + name if loop.continuous else f"{name} + {prefix}{name}" for name in learned}
    entries["plant"] = {
        **({"define": definitions} if definitions else {}),
        "network": {"file": MODEL, "inputs": task.inputs, "outputs": _sized(prefix + name for name in task.learned)},
        task.kind: equations | kept,
    }

    noise = {name: entry for name, entry in entries.pop("noise", {}).items() if name not in gone}
    pushes = {name: ends for name, ends in loop.disturbance.items() if gone.isdisjoint(by_vector([name]))}
    for name, *ends in zip(task.learned, *error, strict=True) if error else ():
        pushes[name] = short_interval(*np.add(pushes.get(name, (0.0, 0.0)), ends))
    entries.pop("disturbance", None)
    sections = {"noise": noise, "disturbance": range_entries(pushes, loop.states)}
    entries |= {key: section for key, section in sections.items() if section}
    walled = (name for axis, name in enumerate(loop.states) if axis not in {*loop.periodic, *loop.discrete})
    known = {name: list(task.ranges[name]) for name in walled if name in task.inputs}
    if known and question.get("stay") != "domain":
        question["stay"] = {"all": [question["stay"], known]} if "stay" in question else known
    return assemble(entries, {**task.scenario.files, CONTROLLER: policy, MODEL: model})


def _absorbed(task: Task, plant: dict[str, Any]) -> set[str]:
    """The names that the model and its error stand for: old networks, variables, and definitions that use those."""
    loop = task.scenario.loop
    exact = [state for state in loop.states if state not in task.learned]
    needed = task.read_by(exact) if exact else set()
    # A disturbance is chosen before the noise, so it cannot stand for an error that depends on noise that is kept.
    for name in sorted(needed & task.read_by(task.learned) & {*loop.noise_variables}):
        raise UnsupportedError(
            f"the noise `{name}` acts on a learned state and on one that is not. Let it act through a state."
        )
    gone = by_vector({*loop.noise_variables, *loop.disturbance} - {*loop.states}).keys() - by_vector(needed).keys()
    for network in PlantSection.model_validate(plant).network:
        gone |= {network.outputs} if isinstance(network.outputs, str) else {name for name, _ in network.outputs}
    definitions = plant.get("define", {})
    while stale := {name for name in definitions.keys() - gone if mentioned(definitions[name]) & gone}:
        gone |= stale
    return gone


def _closed(task: Task) -> dict[str, Any]:
    entries, loop = entries_of(task.scenario), task.scenario.loop
    entries.pop("controller", None)
    del entries["control"]
    controller = {"network": {"file": CONTROLLER, "outputs": _sized(loop.control)}}
    sampling = {"period": task.period} if loop.continuous else {}
    keys = "name", "state", "periodic", "discrete", "constants"
    head: dict[str, Any] = {key: entries.pop(key) for key in keys if key in entries}
    return {**head, "controller": controller | sampling, **entries}


def _sized(elements: Iterable[str]) -> list[object]:
    """A network's `outputs`."""
    return [{vector: len(names)} if len(names) > 1 else vector for vector, names in by_vector(elements).items()]
