"""What a scenario file asks `train` to learn."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from closedloop.arrays import Floats
from closedloop.discrete import nearest_listed
from closedloop.errors import ScenarioError, UnsupportedError
from closedloop.evaluate import evaluate
from closedloop.graph import Builder, Graph
from closedloop.method import bounded_domain
from closedloop.noise import support
from closedloop.operations import Op
from closedloop.zonotope import Corners
from verifier.learn.anchors import domain_points, output_names, sensors_of
from verifier.learn.common import mentioned, short_interval
from verifier.read.document import MAX_BYTES, Document
from verifier.read.files import read_file
from verifier.read.yaml import parse_yaml
from verifier.scenario import Scenario, load
from verifier.variants import assemble, by_vector, entries_of, range_entries

_PERIODS, _RUN_STEPS, _MOST_MODES = 50, 5, 1024


def read_task(source: Scenario | str | os.PathLike[str], overrides: Mapping[str, object] | None, data: bool) -> Task:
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
    states, controls, controller = (entries.get(key) for key in ("state", "control", "controller"))
    if not isinstance(states, list | dict) or not isinstance(controls, dict) or not controls:
        raise ScenarioError("a file without a `plant` needs `state` and `control`. Add them.", str(source))
    if "discrete" in entries:
        raise UnsupportedError("a `discrete` state is not learned. Give its equation in a `plant`.", str(source))
    updates = controller.get("next") if isinstance(controller, dict) else None
    own = by_vector(updates if isinstance(updates, dict) else ())
    names = [str(name) for item in states for name in (item if isinstance(item, dict) else [item])]
    everything = " + ".join(f"{name}[0]" for name in controls)  # a control that nothing uses is an error
    stand_in = {"next": {name: f"{name} + {everything}" for name in names if name not in own}}
    return Task.of(load(source, set={"plant": stand_in, **(overrides or {})}), False)


@dataclass(frozen=True, eq=False)
class Task:
    scenario: Scenario
    """The plant with free controls. The controller's definitions and own states have become the plant's."""
    is_known: bool
    """Whether the plant is the user's, rather than a stand-in for one that only data describes."""
    period: object
    """The controller's, as the file gives it, or None."""
    learned: list[str]
    """The states to model."""

    @staticmethod
    def of(scenario: Scenario, is_known: bool) -> Task:
        entries, loop, place = entries_of(scenario), scenario.loop, scenario.places[""]
        controller, plant = entries.pop("controller", {}), entries["plant"]
        if not loop.reward:
            raise ScenarioError("training needs a `reward`. Add one, such as `reward: -(x**2 + y**2)`.", place)
        bounded_domain(scenario, "training")
        if "network" in controller:
            if loop.control or "controller" not in scenario.networks:
                raise UnsupportedError("a scenario to train has `control`, or else one controller's network.", place)
            entries["control"] = _old_ranges(scenario)
        elif not loop.control:
            raise ScenarioError("there is nothing to train. Add `control: {u: [low, high]}` for each action.", place)
        definitions = controller.get("define", {})
        fixed = {*entries["control"], *entries.get("constants", ()), *definitions, "pi"}
        if loop.memory or (loop.sampler and mentioned(definitions) - fixed):
            raise UnsupportedError(
                "a learned `rate` cannot include values that are held, other than functions of the controls. "
                "Write the plant with `next`.",
                place,
            )
        learned = _learned(scenario, plant["rate" if loop.continuous else "next"])
        if definitions := definitions | plant.get("define", {}):
            plant["define"] = definitions
        if "next" in controller:
            plant["next"] |= controller["next"]
        period = controller.get("period")
        if loop.continuous and loop.noise:
            entries["controller"] = {"period": period}
        return Task(assemble(entries, scenario.files), is_known, period, learned)

    def sampled(self, period: float | None) -> Task:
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
    def _names(self) -> list[str]:
        """The inputs of the plant's graph."""
        loop = self.scenario.loop
        added = (f"+{name}" if name in loop.states else name for name in loop.disturbance)
        return [*loop.states, "t", *loop.noise_variables, *added, *loop.control]

    def _change_of(self, states: Iterable[str]) -> Graph:
        """Each state's increment or rate."""
        loop, builder = self.scenario.loop, Builder(len(self._names))
        results, changes = builder.nodes[builder.call(loop.dynamics, Builder.INPUT)].arguments, []
        for axis in map(loop.states.index, states):
            own = builder.pick(Builder.INPUT, axis)
            changes.append(results[axis] if loop.continuous else builder.apply(Op.SUBTRACT, results[axis], own))
        return builder.build(changes)

    def read_by(self, states: Iterable[str]) -> set[str]:
        """The states and variables that the equations of these states use."""
        return {self._names[index] for index in self._change_of(states).used_inputs}

    @cached_property
    def inputs(self) -> list[str]:
        """Of the model: the states and the time, where the learned equations use them, and the controls."""
        loop = self.scenario.loop
        used = self.read_by(self.learned) if self.is_known else loop.states
        return [*(name for name in (*loop.states, "t") if name in used), *loop.control]

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of each of the plant's inputs. What is added to a state stays in the scenario, so it is 0 here."""
        scenario, loop = self.scenario, self.scenario.loop
        domain = bounded_domain(scenario, "training")
        ranges = {**dict.fromkeys(self._names, (0.0, 0.0)), **loop.disturbance, **loop.control}
        ranges |= zip(loop.states, zip(domain.low, domain.high, strict=True), strict=True)
        # The model sees the wrapped value, which an arc across the seam would not hold.
        ranges |= {loop.states[axis]: (circle.low, circle.high) for axis, circle in loop.periodic.items()}
        ranges["t"] = 0.0, float(np.nextafter(float(scenario.property.horizon), np.inf))
        if "t" in self.inputs and scenario.property.unbounded:
            raise UnsupportedError("a model of a plant that changes with time needs a finite `horizon`. Give one.")
        for name in self.read_by(self.learned).intersection(loop.noise_variables):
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
        for axis, values in loop.discrete.items():
            points[:, axis] = nearest_listed(values, points[:, axis])
        runs = -(-count // _RUN_STEPS)
        for start in range(runs, count if not loop.continuous else 0, runs):
            states = points[start : start + runs, :size]
            moved = evaluate(loop.dynamics, points[start - runs : start])[: len(states)]
            np.copyto(states, moved, where=((moved >= low[:size]) & (moved <= high[:size])).all(axis=1, keepdims=True))
        targets = evaluate(self._change_of(self.learned), points)
        if not np.isfinite(targets).all():
            raise ScenarioError("the plant is undefined in a part of `domain` and `control`. Narrow them.")
        return points[:, [self._names.index(name) for name in self.inputs]], targets

    def error_of(self, model: Graph, controls: Corners) -> tuple[Graph, Corners]:
        """The plant less the model, and the boxes on which that matters when the controls lie within `controls`."""
        loop, builder, (low, high) = self.scenario.loop, Builder(len(self._names)), self.box(self._names)
        vector = builder.stack([builder.pick(Builder.INPUT, self._names.index(name)) for name in self.inputs])
        truth = builder.call(self._change_of(self.learned), Builder.INPUT)
        error = builder.apply(Op.SUBTRACT, truth, builder.call(model, vector))
        low[-len(controls[0]) :], high[-len(controls[0]) :] = controls
        axes = [axis for axis in loop.discrete if loop.states[axis] in self.inputs]
        if np.prod([float(len(loop.discrete[axis])) for axis in axes]) > _MOST_MODES:
            raise UnsupportedError(f"the plant has more than {_MOST_MODES:,} modes to learn. Use fewer.")
        modes = list(product(*(loop.discrete[axis] for axis in axes)))
        low, high = np.tile(low, (len(modes), 1)), np.tile(high, (len(modes), 1))
        low[:, axes] = high[:, axes] = modes
        return builder.build([error]), (low, high)


def _learned(scenario: Scenario, equations: Mapping[str, Any]) -> list[str]:
    """Whole vectors of the plant's own, unless they are discrete or all are just names, as a remembered control is."""
    loop = scenario.loop
    vectors, discrete = by_vector(loop.states), {loop.states[axis] for axis in loop.discrete}
    names = [*loop.states, *loop.control, *by_vector([*loop.states, *loop.control])]
    flowing = {vector: labels for vector, labels in by_vector(equations).items() if not {*vectors[vector]} <= discrete}
    chosen = [vector for vector, labels in flowing.items() if any(equations[label] not in names for label in labels)]
    learned = [state for vector in vectors if vector in (chosen or flowing) for state in vectors[vector]]
    if not learned or discrete.intersection(learned):
        raise UnsupportedError(
            "a `discrete` state is not learned, so there must be others, in vectors of their own.", scenario.places[""]
        )
    return learned


def _old_ranges(scenario: Scenario) -> dict[str, Any]:
    """A new policy takes the place of the old network, and gets the range that it spans on the domain."""
    values = scenario.networks["controller"](evaluate(sensors_of(scenario), domain_points(scenario, 4096)))
    if not np.isfinite(values).all():
        raise ScenarioError("the network's inputs are undefined in a part of `domain`. Narrow it.")
    ranges = map(short_interval, values.min(axis=0), values.max(axis=0), strict=True)
    return range_entries(dict(zip(output_names(scenario), ranges, strict=True)))
