"""The question's sections: initial, domain and property."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from closedloop.errors import ScenarioError
from closedloop.expression import Scope
from closedloop.initial import Initial
from closedloop.scenario import Loop
from closedloop.sets import EVERYWHERE, NOWHERE, Box
from closedloop.specification import Property
from verifier.read.names import Names
from verifier.read.schema import ScenarioFile
from verifier.read.sets import SetReader
from verifier.read.start import read_initial
from verifier.read.states import States

MAX_STEPS = 1_000_000
_SAMPLE_STEPS = 100
"""The length of sample runs when the horizon is unbounded."""


def read_question(
    file: ScenarioFile, names: Names, states: States, loop: Loop, scope: Scope
) -> tuple[Initial, Box | None, Property]:
    document, section = names.document, file.property
    sets = SetReader(names, states, scope, loop.continuous, _horizon(file, names, loop))
    unbounded = section.horizon == "unbounded"
    if unbounded:
        sets = replace(sets, no_timing="`during` needs a finite `horizon`. Give one, or remove `during`.")
    domain = None
    with document.at(("domain",)):
        if file.domain is not None:
            sets = replace(sets, domain=sets.box(file.domain, ("domain",)))
        if file.domain is not None or len(states.periodic) + len(states.discrete) == len(states.names):
            domain = _domain(file.domain, states)

    for name in file.sets:  # a slip in a set counts even where nothing uses it
        sets.named(name)

    with document.at(("initial",)):
        untimed = replace(sets, no_timing="`initial` is about time 0. Remove `during`.")
        initial = read_initial(file.initial, untimed, loop)

    if section.avoid is None and section.stay is None and section.reach is None:
        raise document.error(("property",), "the property has no set. Add `avoid`, `stay` or `reach`.")
    staying = replace(sets, outside_window=EVERYWHERE)
    if section.reach is not None:
        reason = "a timed `stay` cannot stand beside `reach`, which may end the run before it counts. Check them apart."
        staying = replace(staying, no_timing=reason)
    question = Property(
        sets.horizon,
        NOWHERE if section.avoid is None else sets.read(section.avoid, ("property", "avoid")),
        EVERYWHERE if section.stay is None else staying.read(section.stay, ("property", "stay")),
        None if section.reach is None else sets.read(section.reach, ("property", "reach")),
        _max_risk(file, names, loop.is_random or bool(initial.noise)),
        unbounded,
    )
    return initial, domain, question


def _domain(entry: Mapping[str, Any] | None, states: States) -> Box:
    """Where the methods compute. Periodic and discrete states need no entry."""
    sides = states.sides(entry or {}, ("domain",))
    for axis, circle in states.periodic.items():
        if axis not in sides or states.is_whole_circle(axis, sides[axis]):
            sides[axis] = circle.low, circle.high
    sides.update((axis, (values[0], values[-1])) for axis, values in states.discrete.items())
    if entry == {} or not all(high - low > 1e-100 and max(-low, high) <= 1e100 for low, high in sides.values()):
        raise ScenarioError("`domain` needs intervals with some width, within ±1e100. Change it.")
    return Box.on(len(states.names), sides)


def _horizon(file: ScenarioFile, names: Names, loop: Loop) -> Fraction:
    key = ("property", "horizon")
    if file.property.horizon == "unbounded":
        return _SAMPLE_STEPS * (loop.period or Fraction(1, 10))
    horizon = names.number(file.property.horizon, key)
    if horizon < 0:
        raise names.document.error(key, "`horizon` cannot be negative. Give the length of a run.")
    if not loop.continuous and horizon.denominator != 1:
        raise names.document.error(key, "`horizon` counts steps for a `next` plant. Give a whole number.")
    if loop.period and horizon > MAX_STEPS * loop.period:
        raise names.document.error(key, f"`horizon` is more than the limit of {MAX_STEPS:,} steps. Shorten it.")
    return horizon


def _max_risk(file: ScenarioFile, names: Names, is_random: bool) -> float | None:
    key, limit = ("property", "max_risk"), None
    if file.property.max_risk is not None and not 0 <= (limit := float(names.number(file.property.max_risk, key))) <= 1:
        raise names.document.error(key, "`max_risk` is a probability. Give a number from 0 to 1, such as 0.01 for 1%.")
    return limit if is_random else 0.0
