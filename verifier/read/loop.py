"""The loop's sections: state, controller, plant, noise and disturbance."""

from collections.abc import Mapping
from fractions import Fraction

from closedloop.errors import suggest
from closedloop.expression import Scope
from closedloop.network import Network
from closedloop.operations import Op
from closedloop.scenario import Loop
from verifier.read.names import Names
from verifier.read.noise import noise_names, read_noise
from verifier.read.schema import ScenarioFile
from verifier.read.sets import SET_KEYS, declare_sets


def read_loop(file: ScenarioFile, names: Names, networks: Mapping[str, Network]) -> tuple[Loop, Scope]:
    """The loop, and the scope in which the plant sees the names."""
    document, states = names.document, file.state
    _declare(file, names, networks)
    kind, equations = _equations(file, names)
    period = _period(file, names)
    noise = read_noise(file, names)
    disturbance, control = (_ranges(getattr(file, key), names, key) for key in ("disturbance", "control"))

    # A disturbance that is added to a state is an input too, under a name that no expression can use.
    noise_variables = [name for name in noise if name not in states]
    disturbances = [f"+{name}" if name in states else name for name in file.disturbance]
    variables = [*states, "t", *noise_variables, *disturbances, *file.control]
    scope, sampler = names.scope(variables, len(variables)), None
    held = (
        [name for name, key in names.declared.items() if key[0] == "controller"] if period and file.plant.rate else []
    )
    reward = None
    if file.reward is not None:
        with document.at(("reward",)):
            reward = scope.builder.build([scope.node(scope.compile(names.parse(file.reward, ("reward",))))])
    if held:
        sampling, scope = scope, names.scope([*variables, *held], len(variables) + len(held), held)

    outputs = []
    for state in states:
        key = ("plant", kind, state)
        with document.at(key):
            value = scope.compile(names.parse(equations[state], key))
        if state in file.disturbance:
            value = scope.apply(Op.ADD, value, scope.values[f"+{state}"])
        outputs.append(scope.node(value))
    dynamics = scope.builder.build(outputs)
    used = {index for index in dynamics.used_inputs if index < len(variables)}
    if held:
        sampler = sampling.builder.build([sampling.node(sampling.values[name]) for name in held])
        felt = [name for index, name in enumerate(held, start=len(variables)) if index in dynamics.used_inputs]
        if felt:
            used |= sampling.builder.build([sampling.node(sampling.values[name]) for name in felt]).used_inputs
    for index, name in enumerate(variables):
        if index > len(states) and index not in used:
            message = f"`{name}` is not a state, and nothing in the loop uses it. {suggest(name, states)}"
            raise document.error(names.declared[name], message)

    loop = Loop(tuple(states), dynamics, kind == "rate", period, sampler, noise, disturbance, control, reward)
    return loop, scope


def _declare(file: ScenarioFile, names: Names, networks: Mapping[str, Network]) -> None:
    for name, text in file.constants.items():
        names.define(name, text, ("constants", name))
    names.fix_constants()
    for index, state in enumerate(file.state):
        if state in SET_KEYS:
            raise names.document.error(("state", index), f"`{state}` is a key of sets. Give the state another name.")
        names.declare(state, ("state", index))
    declare_sets(file, names)
    for name, key in [*noise_names(file, names).items(), *((name, ("disturbance", name)) for name in file.disturbance)]:
        if name not in file.state:
            names.declare(name, key)
    for name in file.control:
        names.declare(name, ("control", name))
    for section, part in (("controller", file.controller), ("plant", file.plant)):
        if part and part.network:
            names.define_network(part.network, networks[section], file.state, (section, "network"))
        for name, text in part.define.items() if part else ():
            names.define(name, text, (section, "define", name))
    if file.controller and not file.controller.network and not file.controller.define and not file.noise:
        raise names.document.error(("controller",), "the controller is empty. Give it a `network` or `define`.")


def _ranges(entries: Mapping[str, tuple[str, str]], names: Names, section: str) -> dict[str, tuple[float, float]]:
    exact = {name: names.interval(ends, (section, name)) for name, ends in entries.items()}
    return {name: (float(low), float(high)) for name, (low, high) in exact.items()}


def _equations(file: ScenarioFile, names: Names) -> tuple[str, dict[str, str]]:
    if (file.plant.next is None) == (file.plant.rate is None):
        raise names.document.error(("plant",), "the plant needs either `next` (a map) or `rate` (a derivative).")
    kind = "next" if file.plant.rate is None else "rate"
    equations = file.plant.next or file.plant.rate or {}
    for name in equations:
        if name not in file.state:
            hint = "Quote an expression that has a comma." if ")" in name else suggest(name, file.state)
            raise names.document.error(("plant", kind, name), f"`{name}` is not a state. {hint}")
    if missing := [state for state in file.state if state not in equations]:
        raise names.document.error(("plant", kind), f"`{kind}` has no equation for `{missing[0]}`. Add one.")
    return kind, equations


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
    return period or None
