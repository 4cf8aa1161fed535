"""The question's sections: initial, domain and property."""

import math
from dataclasses import replace
from fractions import Fraction

from closedloop.expression import Scope
from closedloop.initial import Initial
from closedloop.scenario import Loop
from closedloop.sets import EVERYWHERE, NOWHERE, Box
from closedloop.specification import Property
from verifier.read.names import Names
from verifier.read.schema import ScenarioFile
from verifier.read.sets import SetReader

MAX_STEPS = 1_000_000
_SAMPLE_STEPS = 100
"""The length of sample runs when the horizon is unbounded."""


def read_question(file: ScenarioFile, names: Names, loop: Loop, scope: Scope) -> tuple[Initial, Box | None, Property]:
    document, section = names.document, file.property
    sets = SetReader(names, loop.states, scope, loop.continuous, _horizon(file, names, loop))
    unbounded = section.horizon == "unbounded"
    if unbounded:
        sets = replace(sets, no_timing="`during` needs a finite `horizon`. Give one, or remove `during`.")
    if file.domain is not None:
        domain = sets.box(document.data["domain"], ("domain",))
        if not file.domain or any(
            low == high or 1e100 < max(-low, high) < math.inf for low, high in zip(domain.low, domain.high, strict=True)
        ):
            raise document.error(("domain",), "`domain` needs intervals with some width, within ±1e100. Change it.")
        sets = replace(sets, domain=domain)

    for name in file.sets:  # a slip in a set counts even where nothing uses it
        sets.named(name)

    untimed = replace(sets, no_timing="`initial` is about time 0. Remove `during`.")
    with document.at(("initial",)):
        initial = Initial.of(untimed.read(file.initial, ("initial",)), loop.states)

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
        _max_risk(file, names, loop),
        unbounded,
    )
    return initial, sets.domain, question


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


def _max_risk(file: ScenarioFile, names: Names, loop: Loop) -> float | None:
    key, limit = ("property", "max_risk"), None
    if file.property.max_risk is not None and not 0 <= (limit := float(names.number(file.property.max_risk, key))) <= 1:
        raise names.document.error(key, "`max_risk` is a probability. Give a number from 0 to 1, such as 0.01 for 1%.")
    return limit if loop.is_random else 0.0
