"""Scenarios and results as short tables of (label, text) rows."""

from collections.abc import Iterable
from itertools import groupby

from closedloop.initial import InitialPart
from closedloop.noise import support
from closedloop.periodic import one_copy
from closedloop.sets import EVERYWHERE, NOWHERE, Timed, Union
from verifier.result import Result
from verifier.scenario import Scenario
from verifier.verdict import round_outward

type Rows = list[tuple[str, str]]

_MOST = 16


def describe_result(result: Result) -> Rows:
    lower, upper = round_outward(*result.risk, result.scenario.property.max_risk)
    confidence = f", at {100 * result.confidence:g}% confidence" if result.confidence else ""
    details = [f"{name} {_detail(value)}" for name, value in result.finding.details.items()]
    rows = [
        ("scenario", result.scenario.name),
        ("verdict", result.verdict.value),
        ("risk", f"{lower} to {upper} ({result.claim.value}{confidence})"),
        ("reason", result.reason),
        ("method", ", ".join([result.method.name, *details, f"{result.seconds:.2f} s"])),
    ]
    if len(result.methods) > 1:
        for row in result.methods:
            lower, upper = round_outward(row["risk"]["lower"], row["risk"]["upper"], result.scenario.property.max_risk)
            rows.append((f"  {row['method']}", f"{lower} to {upper} ({row['claim']}), {row['seconds']:.2f} s"))
    if start := result.worst_start:
        averaged = " (the risk is an average over the other states)" * bool(result.scenario.initial.noise)
        rows.insert(3, ("worst start", _box(start, start.values(), start.values()) + averaged))
    return rows


def describe_witness(result: Result) -> Rows:
    witness, states = result.witness, result.scenario.loop.states
    assert witness
    first, last = witness.states[[0, -1]]
    return [
        ("scenario", result.scenario.name),
        ("start", _box(states, first, first)),
        ("end", _box(states, last, last)),
        ("proved", f"the run fails by time {witness.times[-1]:.6g}"),
    ]


def describe_scenario(scenario: Scenario) -> Rows:
    loop, question, domain = scenario.loop, scenario.property, scenario.domain
    plant = "a map (next)"
    if loop.continuous:
        plant = "a differential equation (rate)" + (f", period {float(loop.period):g}" if loop.period else "")
    demands = []
    for verb, region in (("avoid", question.avoid), ("stay in", question.stay), ("reach", question.reach)):
        if region and region is not NOWHERE and region is not EVERYWHERE:
            count = len(region.members) if isinstance(region, Union) else 1
            sets = "the domain" if one_copy(region) == domain else "1 set" if count == 1 else f"{count} sets"
            demands.append(f"{verb} {sets}" + " (timed)" * any(isinstance(part, Timed) for part in region.walk()))
    horizon = f"up to time {float(question.horizon):g}" if loop.continuous else f"over {question.horizon} steps"
    horizon = "for all time" if question.unbounded else horizon
    kinds = {axis: f"(periodic on [{circle.low:.5g}, {circle.high:.5g}])" for axis, circle in loop.periodic.items()}
    kinds |= {axis: f"(one of {_some(f'{x:g}' for x in values)})" for axis, values in loop.discrete.items()}
    rows = [
        ("scenario", scenario.name),
        ("state", _alike((name, f" {kinds[axis]}" if axis in kinds else "") for axis, name in enumerate(loop.states))),
        ("plant", plant),
        *((f"{section} network", str(network)) for section, network in scenario.networks.items()),
        ("noise", _alike(((name, f": {noise}") for name, noise in loop.noise.items()), "; ")),
        ("disturbance", _box(loop.disturbance, *loop.disturbance_box)),
        ("control", _alike((name, _side(*ends)) for name, ends in loop.control.items())),
        ("initial", _some((_start(scenario, part) for part in scenario.initial.parts), "; or ")),
        ("domain", _box(loop.states, domain.low, domain.high) if domain else ""),
        ("property", f"{', '.join(demands)}, {horizon}"),
        ("max risk", "not set, so there is no verdict" if question.max_risk is None else f"{question.max_risk:g}"),
    ]
    return [row for row in rows if row[1]]


def _start(scenario: Scenario, part: InitialPart) -> str:
    sides, noise = [], scenario.initial.noise
    for name, low, high in zip(scenario.loop.states, part.low, part.high, strict=True):
        mean = "" if name not in noise or support(noise[name]) else f", mean {low:.5g}"
        sides.append((name, f" random ({noise[name]}{mean})" if name in noise else _side(low, high)))
    return "within " * part.is_shaped + _alike(sides)


def _box(names: Iterable[str], low: Iterable[float], high: Iterable[float]) -> str:
    return _alike(zip(names, map(_side, low, high, strict=True), strict=True))


def _side(low: float, high: float) -> str:
    return f" = {low:.5g}" if low == high else f" in [{low:.5g}, {high:.5g}]"


def _alike(entries: Iterable[tuple[str, str]], separator: str = ", ") -> str:
    """Each name with its text. Neighbours in a vector share an entry, such as `x[0:3]`, if their texts are equal."""
    texts = []
    for (vector, text), group in groupby(entries, lambda entry: (entry[0].partition("[")[0], entry[1])):
        indices = [int(name[len(vector) + 1 : -1]) for name, _ in group if name != vector]
        if len(indices) > 1 and indices == list(range(indices[0], indices[-1] + 1)):
            texts.append(f"{vector}[{indices[0]}:{indices[-1] + 1}]{text}")
        else:
            texts += [f"{vector}[{index}]{text}" for index in indices] or [vector + text]
    return _some(texts, separator)


def _some(texts: Iterable[str], separator: str = ", ") -> str:
    texts = list(texts)
    return separator.join(texts[:_MOST]) + f", and {len(texts) - _MOST:,} more" * (len(texts) > _MOST)


def _detail(value: object) -> str:
    if isinstance(value, dict) and value.keys() == {"lower", "upper"}:
        return " to ".join(round_outward(value["lower"], value["upper"]))
    return " x ".join(map(str, value)) if isinstance(value, list) else str(value)
