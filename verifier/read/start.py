"""The `initial` section: a set, or a box with some random axes."""

from typing import Any

from closedloop.errors import ScenarioError
from closedloop.initial import Initial
from closedloop.noise import Discrete, Gaussian, Noise
from closedloop.scenario import Loop
from verifier.read.noise import distributions
from verifier.read.schema import StartSection, validate
from verifier.read.sets import SetReader
from verifier.read.states import SET_KEYS, spread


def read_initial(entry: Any, sets: SetReader, loop: Loop) -> Initial:
    names, states = sets.names, sets.states
    is_box = isinstance(entry, dict) and SET_KEYS.isdisjoint(entry)
    random = [label for label, value in entry.items() if isinstance(value, dict)] if is_box else []
    if not random:
        return Initial.of(sets.read(entry, ("initial",)), loop, {})

    sides = states.sides({label: ends for label, ends in entry.items() if label not in random}, ("initial",))
    noise: dict[str, Noise] = {}
    taken: set[int] = set()
    for label in random:
        key = ("initial", label)
        section = validate(names.document, StartSection, key)
        with names.document.at(key):
            parts = [part.strip() for part in label.split(",")]
            axes = [axis for part in parts for axis in next(states.keyed({part: None}, key[:1], taken))[2]]
            if section.mean is not None and section.std is None and section.cov is None:
                raise ScenarioError("`mean` goes with `std` or `cov`. Add one, or remove it.")
            means = spread(names.numbers(section.mean or "0", (*key, "mean")), label, len(axes))
            sources = distributions(section, names, key, lambda _: [states.names[axis] for axis in axes])  # noqa: B023
            for axis, mean, (name, source) in zip(axes, means, sources, strict=True):
                if axis in sides and len(axes) > 1:  # one element may replace its vector's interval
                    raise ScenarioError(f"`{name}` has two entries. Keep one.")
                listed = states.discrete.get(axis)
                if listed and not (isinstance(source, Discrete) and set(source.values) <= set(listed)):
                    raise ScenarioError(
                        f"`{name}` is discrete. Draw it from its own values, with `values` and `weights`."
                    )
                sides[axis] = float(mean), float(mean)
                if source != Gaussian(0.0):
                    noise[name] = source
    return Initial.of(sets.box_of(sides, taken), loop, noise)
