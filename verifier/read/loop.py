"""The loop's sections: controller, plant, noise and disturbance."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from closedloop import vectors
from closedloop.discrete import keep_listed
from closedloop.errors import ScenarioError, suggest
from closedloop.expression import Scope
from closedloop.graph import Builder, Graph
from closedloop.operations import Op
from closedloop.scenario import Loop
from closedloop.vectors import Quantity, Value
from verifier.read.attachments import Attachments
from verifier.read.document import Key
from verifier.read.names import Names
from verifier.read.noise import read_noise
from verifier.read.schema import ScenarioFile
from verifier.read.sets import declare_sets
from verifier.read.states import States, ranges, spread


def read_constants(file: ScenarioFile, names: Names, attachments: Attachments) -> None:
    for name, texts in file.constants.items():
        if (key := ("constants", name)) in attachments.arrays:
            names.define_array(name, attachments.arrays[key], key)
        else:
            names.define(name, texts, key)
    names.fix_constants()


def read_loop(file: ScenarioFile, names: Names, states: States, attachments: Attachments) -> tuple[Loop, Scope]:
    """The loop, and the scope in which the plant sees the names."""
    if (file.plant.next is None) == (file.plant.rate is None):
        raise names.document.error(("plant",), "the plant needs either `next` (a map) or `rate` (a derivative).")
    declare_sets(file, names, states)
    noise = read_noise(file, names, states)
    disturbance, control = (_ranges(getattr(file, key), names, states, key) for key in ("disturbance", "control"))
    _define(file, names, attachments)
    period, continuous = _period(file, names), file.plant.rate is not None

    # A disturbance that is added to a state is an input too, under a name that no expression can use.
    disturbances = [f"+{name}" if name in states.names else name for name in disturbance]
    variables = [*states.names, "t", *(name for name in noise if name not in states.names), *disturbances, *control]
    scope = sampling = names.scope(variables)
    reward = None
    if file.reward is not None:
        with names.document.at(("reward",)):
            reward = _graph(scope, [scope.compile(names.parse(file.reward, ("reward",)))])

    taken: set[int] = set()
    updates = _equations(
        file.controller.next if file.controller else {}, ("controller", "next"), scope, names, states, taken
    )
    held: list[Value] = []
    memory: dict[int, int] = {}
    if continuous and period:
        sampled = _sampled(names, sampling)
        scope = names.scope(variables, sampled, len(updates))
        held = [value for quantity in sampled.values() for value in vectors.elements(quantity)]
        memory = {axis: place for place, axis in enumerate(updates, start=len(variables) + len(held))}
        held, updates = [*held, *updates.values()], dict.fromkeys(updates, Fraction(0))
    kind = "rate" if continuous else "next"
    values = updates | _equations(getattr(file.plant, kind), ("plant", kind), scope, names, states, taken)
    for axis, name in enumerate(states.names):
        if axis not in values:
            raise names.document.error(("plant", kind), f"`{kind}` has no equation for `{name}`. Add one.")
        for section, entries in (("noise", noise), ("disturbance", disturbance)):
            if name in entries and (axis in states.discrete or (axis in memory and entries is disturbance)):
                message = f"nothing can be added to `{name}`. Give the entry a new name, and use that in its equation."
                raise names.document.error((section,), message)
        if name in disturbance:
            added = scope.builder.pick(Builder.INPUT, variables.index(f"+{name}"))
            values[axis] = scope.apply(Op.ADD, values[axis], added)
    dynamics = _graph(scope, [values[axis] for axis in range(len(values))])

    used = {*dynamics.used_inputs, *memory.values()}
    if felt := [value for place, value in enumerate(held, start=len(variables)) if place in used]:
        used |= _graph(sampling, felt).used_inputs
    _check_used(names, states, {name for index, name in enumerate(variables) if index in used})
    sampler = _graph(sampling, held) if held else None
    parts = noise, disturbance, control, reward, states.periodic, states.discrete, memory
    return Loop(states.names, dynamics, continuous, period, sampler, *parts), scope


def _graph(scope: Scope, values: list[Value]) -> Graph:
    return scope.builder.build(list(map(scope.node, values)))


def _define(file: ScenarioFile, names: Names, attachments: Attachments) -> None:
    for section, part in (("controller", file.controller), ("plant", file.plant)):
        if part:
            keys = (key for key in attachments.networks if key[0] == section)
            for key, entry in zip(keys, part.network, strict=True):
                names.define_network(entry, attachments.networks[key], [name for name, _ in file.state], key)
            for name, texts in part.define.items():
                names.define(name, texts, (section, "define", name))
    if (controller := file.controller) and not (
        controller.network or controller.define or controller.next or file.noise
    ):
        raise names.document.error(("controller",), "the controller is empty. Give it a `network` or `define`.")


def _sampled(names: Names, scope: Scope) -> dict[str, Quantity]:
    """The controller's values, which a `rate` plant sees held."""
    values = {name: scope.values[name] for name, key in names.declared.items() if key[0] == "controller"}
    return {
        name: value for name, value in values.items() if isinstance(value, Fraction) or not vectors.is_constant(value)
    }


def _equations(
    entries: Mapping[str, Any], section: Key, scope: Scope, names: Names, states: States, taken: set[int]
) -> dict[int, Value]:
    """By axis."""
    equations: dict[int, Value] = {}
    for label, key, axes in states.keyed(entries, section, taken):
        quantity = names.compile(scope, entries[label], key)
        with names.document.at(key):
            values = vectors.flat(quantity)
            if len(values) != len(axes) and not isinstance(quantity, Fraction):
                shape = f"the shape ({len(axes)},)" if len(axes) > 1 else "one element"
                raise ScenarioError(f"`{label}` has {shape}, but its equation gives {vectors.describe(quantity)}.")
            for axis, value in zip(axes, spread(values, label, len(axes)), strict=True):
                if section[-1] == "next":
                    value = _as_state(value, axis, scope, states)
                elif axis in states.discrete and not (isinstance(value, Fraction) and value == 0):
                    raise ScenarioError("a discrete state has the rate 0. To switch it, use the controller's `next`.")
                equations[axis] = value
    return equations


def _as_state(value: Value, axis: int, scope: Scope, states: States) -> Value:
    try:
        if circle := states.periodic.get(axis):
            return circle.unwrap_node(scope.builder, scope.node(value))
        if listed := states.discrete.get(axis):
            alike = (other for other, values in states.discrete.items() if set(values) <= set(listed))
            known = {scope.builder.pick(Builder.INPUT, other) for other in alike}
            return keep_listed(scope.builder, scope.node(value), listed, known)
    except RecursionError:
        raise ScenarioError("the equation has too many terms or choices. Simplify it.") from None
    return value


def _ranges(entries: Mapping[str, Any], names: Names, states: States, section: str) -> dict[str, tuple[float, float]]:
    found: dict[str, tuple[float, float]] = {}
    for label, entry in entries.items():
        with names.document.at(key := (section, label)):
            ends = ranges(names, entry, key, None)
            if section == "disturbance" and states.is_named_by(label):
                members = [states.names[axis] for axis in states.axes(label, key)]
            else:
                members = names.declare_input(label, len(ends), key)
            for name in found.keys() & members:
                raise ScenarioError(f"`{name}` has two entries. Keep one.")
            found.update(zip(members, spread(ends, label, len(members)), strict=True))
    return found


def _check_used(names: Names, states: States, used: set[str]) -> None:
    for name, elements in names.elements.items():
        if not states.is_named_by(name) and used.isdisjoint(elements):
            known = filter(states.is_named_by, names.elements)
            message = f"`{name}` is not a state, and nothing in the loop uses it. {suggest(name, known)}"
            raise names.document.error(names.declared[name], message)


def _period(file: ScenarioFile, names: Names) -> Fraction | None:
    key, error = ("controller", "period"), names.document.error
    text = file.controller.period if file.controller else None
    if file.plant.rate is None:
        if text is not None:
            raise error(key, "`period` is for a `rate` plant; a `next` plant takes one step at a time. Remove it.")
        return Fraction(1)
    if text is None:
        if file.controller:
            raise error(key, "a controller of a `rate` plant needs a `period`. Add one, or 0 for continuous feedback.")
        if file.noise:
            raise error(("noise",), "noise on a `rate` plant is drawn once a period. Add `controller: {period: ...}`.")
        return None
    period = names.number(text, key)
    if period < 0:
        raise error(key, "`period` cannot be negative. Give the time between samples.")
    if not period and file.noise:
        raise error(key, "`period: 0` is continuous feedback, and takes no noise. Give a period, or use `disturbance`.")
    if not period and file.controller and file.controller.next:
        raise error(key, "the controller's `next` is taken once a period, so `period` cannot be 0. Give one.")
    return period or None
