"""What a scenario file asks `train` to learn, and the scenarios that it makes of the answer."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from closedloop.arrays import Floats
from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.evaluate import evaluate
from closedloop.graph import Builder, Graph
from closedloop.noise import support
from closedloop.operations import Op
from closedloop.parse import parse
from closedloop.zonotope import Corners
from verifier.learn.anchors import domain_points, sensors_of
from verifier.learn.common import CONTROLLER
from verifier.read.document import MAX_BYTES, Document, parse_yaml
from verifier.read.files import read_file
from verifier.scenario import Scenario, load
from verifier.variants import assemble, entries_of
from verifier.verdict import round_outward

MODEL = "plant.onnx"
_PERIODS, _RUN_STEPS = 50, 5


def read_task(source: Scenario | str | os.PathLike[str], overrides: Mapping[str, object] | None, data: bool) -> "Task":
    """With `data`, a file may leave out `plant`."""
    if isinstance(source, Scenario):
        if overrides:
            raise ScenarioError("`set` is for a file. Give it to `verifier.load` instead.")
        return Task.of(source, True)
    if not isinstance(source, str | os.PathLike):
        raise ScenarioError("`train` takes a scenario or the path of its file.")
    entries = Document.of(parse_yaml(read_file(Path(source), MAX_BYTES), str(source)), str(source), Path()).data
    if not data or "plant" in entries:
        return Task.of(load(source, set=overrides), True)
    states, controls = entries.get("state"), entries.get("control")
    if not isinstance(states, list) or not isinstance(controls, dict) or not controls:
        raise ScenarioError("a file without a `plant` needs `state` and `control`. Add them.", str(source))
    stand_in = {"next": {state: " + ".join([str(state), *controls]) for state in states}}  # uses every name
    return Task.of(load(source, set={"plant": stand_in, **(overrides or {})}), False)


@dataclass(frozen=True, eq=False)
class Task:
    scenario: Scenario
    """The plant with free controls."""
    is_known: bool
    """Whether the plant is the user's, rather than a stand-in for one that only data describes."""
    period: object
    """The controller's, as the file gives it, or None."""

    @staticmethod
    def of(scenario: Scenario, is_known: bool) -> "Task":
        entries, place = entries_of(scenario), scenario.places[""]
        controller = entries.pop("controller", {})
        if not scenario.loop.reward:
            raise ScenarioError("training needs a `reward`. Add one, such as `reward: -(x**2 + y**2)`.", place)
        if not scenario.domain:
            raise ScenarioError("training needs a `domain`, on which the model is learned. Add one.", place)
        if "network" in controller:
            if scenario.loop.control:
                raise UnsupportedError(
                    "a scenario to train has `control` or a controller's network. Remove one.", place
                )
            entries["control"] = _old_ranges(scenario, controller["network"]["outputs"])
        elif not scenario.loop.control:
            raise ScenarioError("there is nothing to train. Add `control: {u: [low, high]}` for each action.", place)
        read = {name for text in controller.get("define", {}).values() for name in parse(str(text)).names}
        if scenario.loop.sampler and read - {
            *entries["control"],
            *entries.get("constants", ()),
            *controller.get("define", ()),
            "pi",
        }:
            raise UnsupportedError(
                "a learned rate cannot include held definitions of anything but the controls.", place
            )
        if definitions := {**controller.get("define", {}), **entries["plant"].get("define", {})}:
            entries["plant"]["define"] = definitions
        period = controller.get("period")
        if scenario.loop.continuous and scenario.loop.noise:
            entries["controller"] = {"period": period}
        return Task(assemble(entries, scenario.files), is_known, period)

    def sampled(self, period: float | None) -> "Task":
        """With a period for the policy, if the plant needs one that the file does not give."""
        if self.period is not None or not self.scenario.loop.continuous:
            if period is not None:
                raise ScenarioError("`period` is for a `rate` plant whose file gives none. Leave it out.")
            return self
        return replace(self, period=float(self.scenario.property.horizon / _PERIODS) if period is None else period)

    @property
    def kind(self) -> str:
        return "rate" if self.scenario.loop.continuous else "next"

    @cached_property
    def learned(self) -> list[str]:
        """The states to model. One whose equation is just a name, such as a remembered control, is kept as it is."""
        loop, equations = self.scenario.loop, entries_of(self.scenario)["plant"][self.kind]
        learned = [state for state in loop.states if equations[state] not in (*loop.states, *loop.control)]
        return learned or list(loop.states)

    @cached_property
    def _names(self) -> list[str]:
        """The inputs of the plant's graph."""
        loop = self.scenario.loop
        added = (f"+{name}" if name in loop.states else name for name in loop.disturbance)
        return [*loop.states, "t", *loop.noise_variables, *added, *loop.control]

    @cached_property
    def _truth(self) -> Graph:
        """What the model should give: each learned state's increment or rate."""
        loop, builder = self.scenario.loop, Builder(len(self._names))
        builder.call(loop.dynamics, Builder.INPUT)
        results = dict(zip(loop.states, builder.nodes[-1].arguments, strict=True))
        if not loop.continuous:
            for axis, state in enumerate(loop.states):
                results[state] = builder.apply(Op.SUBTRACT, results[state], builder.pick(Builder.INPUT, axis))
        return builder.build([results[state] for state in self.learned])

    @cached_property
    def inputs(self) -> list[str]:
        """Of the model: the states and the time, where the learned equations use them, and the controls."""
        loop = self.scenario.loop
        used = [name for index, name in enumerate([*loop.states, "t"]) if index in self._truth.used_inputs]
        return [*used, *loop.control]

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of each of the plant's inputs. What is added to a state stays in the scenario, so it is 0 here."""
        scenario, loop = self.scenario, self.scenario.loop
        assert scenario.domain
        if not scenario.domain.is_bounded:
            raise ScenarioError("training needs a `domain` that bounds every state. Add the rest.", scenario.places[""])
        ranges = {**dict.fromkeys(self._names, (0.0, 0.0)), **loop.disturbance, **loop.control}
        ranges |= zip(loop.states, zip(scenario.domain.low, scenario.domain.high, strict=True), strict=True)
        ranges["t"] = 0.0, float(np.nextafter(float(scenario.property.horizon), np.inf))
        if "t" in self.inputs and scenario.property.unbounded:
            raise UnsupportedError("a model of a plant that changes with time needs a finite `horizon`. Give one.")
        for name in loop.noise_variables:
            if not (ends := support(loop.noise[name])):
                raise UnsupportedError(f"`{name}` is unbounded, so a model's error is too. Add it to a state instead.")
            ranges[name] = ends
        return ranges

    def box(self, names: list[str]) -> Corners:
        low, high = np.array([self.ranges[name] for name in names]).T
        return low, high

    def random_runs(self, count: int, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """The model's inputs and targets, from short runs under random controls that start all over the domain.

        Draws lean towards the ends of each range, where a fit errs most.
        """
        loop, (low, high) = self.scenario.loop, self.box(self._names)
        size, points = len(loop.states), low + (high - low) * generator.beta(0.5, 0.5, (count, len(low)))
        runs = -(-count // _RUN_STEPS)
        for start in range(runs, count if not loop.continuous else 0, runs):
            states = points[start : start + runs, :size]
            moved = evaluate(loop.dynamics, points[start - runs : start])[: len(states)]
            np.copyto(states, moved, where=((moved >= low[:size]) & (moved <= high[:size])).all(axis=1, keepdims=True))
        targets = evaluate(self._truth, points)
        if not np.isfinite(targets).all():
            raise ScenarioError("the plant is undefined in a part of `domain` and `control`. Narrow them.")
        return points[:, [self._names.index(name) for name in self.inputs]], targets

    def error_of(self, model: Graph, controls: Corners) -> tuple[Graph, Corners]:
        """The plant less the model, and the box on which that matters when the controls lie within `controls`."""
        builder, (low, high) = Builder(len(self._names)), self.box(self._names)
        vector = builder.stack([builder.pick(Builder.INPUT, self._names.index(name)) for name in self.inputs])
        error = builder.apply(Op.SUBTRACT, builder.call(self._truth, Builder.INPUT), builder.call(model, vector))
        low[-len(controls[0]) :], high[-len(controls[0]) :] = controls
        return builder.build([error]), (low, high)

    def on_plant(self, policy: bytes) -> Scenario:
        return assemble(self._closed(), {**self.scenario.files, CONTROLLER: policy})

    def on_model(self, policy: bytes, model: bytes, error: Corners | None) -> Scenario:
        """With `error` added to the disturbance, and with `stay` narrowed to where that error is known."""
        entries, loop = self._closed(), self.scenario.loop
        plant, question = entries["plant"], entries["property"]
        taken = repr(entries)
        prefix = next(prefix for count in range(len(taken)) if (prefix := "model" + "_" * (count + 1)) not in taken)
        gone = {*plant.get("network", {}).get("outputs", ()), *loop.noise_variables, *loop.disturbance} - {*loop.states}
        definitions = plant.pop("define", {})
        while stale := [name for name, text in definitions.items() if parse(str(text)).names & gone]:
            gone.update(stale)
            definitions = {name: text for name, text in definitions.items() if name not in gone}
        if definitions:
            plant["define"] = definitions
        plant["network"] = {"file": MODEL, "inputs": self.inputs, "outputs": [prefix + name for name in self.learned]}
        for name in self.learned:
            plant[self.kind][name] = prefix + name if loop.continuous else f"{name} + {prefix}{name}"

        noise = {name: entry for name, entry in entries.pop("noise", {}).items() if name not in gone}
        pushes = {name: list(ends) for name, ends in loop.disturbance.items() if name not in gone}
        for name, *ends in zip(self.learned, *error, strict=True) if error else ():
            pushes[name] = _outward(*np.add(pushes.get(name, [0.0, 0.0]), ends))
        entries.pop("disturbance", None)
        entries |= {key: value for key, value in (("noise", noise), ("disturbance", pushes)) if value}
        known = {name: entries["domain"][name] for name in self.inputs if name in loop.states}
        if known and question.get("stay") != "domain":
            question["stay"] = {"all": [question["stay"], known]} if "stay" in question else known
        return assemble(entries, {CONTROLLER: policy, MODEL: model})

    def _closed(self) -> dict[str, Any]:
        entries = entries_of(self.scenario)
        entries.pop("controller", None)
        controller = {"network": {"file": CONTROLLER, "outputs": list(entries.pop("control"))}}
        sampling = {"period": self.period} if self.scenario.loop.continuous else {}
        head: dict[str, Any] = {key: entries.pop(key) for key in ("name", "state", "constants") if key in entries}
        return {**head, "controller": controller | sampling, **entries}


def _outward(low: float, high: float) -> list[float]:
    """Short decimals around an interval whose ends were rounded."""
    return [float(end) for end in round_outward(float(np.nextafter(low, -np.inf)), float(np.nextafter(high, np.inf)))]


def _old_ranges(scenario: Scenario, outputs: list[str]) -> dict[str, list[float]]:
    """A new policy takes the place of the old network, and gets the range that it spans on the domain."""
    values = scenario.networks["controller"](evaluate(sensors_of(scenario), domain_points(scenario, 4096)))
    return {name: _outward(column.min(), column.max()) for name, column in zip(outputs, values.T, strict=True)}
