"""Scenarios and results as short tables of (label, text) rows."""

from collections.abc import Iterable

from closedloop.sets import EVERYWHERE, NOWHERE, Timed, Union
from verifier.result import Result
from verifier.scenario import Scenario
from verifier.verdict import round_outward

Rows = list[tuple[str, str]]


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
    if start := result.finding.start:
        rows.insert(3, ("worst start", _box(result.scenario.loop.states, start, start)))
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
            sets = "the domain" if region is domain else "1 set" if count == 1 else f"{count} sets"
            demands.append(f"{verb} {sets}" + " (timed)" * any(isinstance(part, Timed) for part in region.walk()))
    horizon = f"up to time {float(question.horizon):g}" if loop.continuous else f"over {question.horizon} steps"
    horizon = "for all time" if question.unbounded else horizon
    starts = ["within " * part.is_shaped + _box(loop.states, part.low, part.high) for part in scenario.initial.parts]
    rows = [
        ("scenario", scenario.name),
        ("state", ", ".join(loop.states)),
        ("plant", plant),
        *((f"{section} network", str(network)) for section, network in scenario.networks.items()),
        ("noise", "; ".join(f"{name}: {noise}" for name, noise in loop.noise.items())),
        ("disturbance", ", ".join(_box([name], [low], [high]) for name, (low, high) in loop.disturbance.items())),
        ("initial", "; or ".join(starts)),
        ("domain", _box(loop.states, domain.low, domain.high) if domain else ""),
        ("property", f"{', '.join(demands)}, {horizon}"),
        ("max risk", "not set, so there is no verdict" if question.max_risk is None else f"{question.max_risk:g}"),
    ]
    return [row for row in rows if row[1]]


def _box(names: Iterable[str], low: Iterable[float], high: Iterable[float]) -> str:
    sides = zip(names, low, high, strict=True)
    return ", ".join(f"{name} = {a:.5g}" if a == b else f"{name} in [{a:.5g}, {b:.5g}]" for name, a, b in sides)


def _detail(value: object) -> str:
    if isinstance(value, dict) and value.keys() == {"lower", "upper"}:
        return " to ".join(round_outward(value["lower"], value["upper"]))
    return " x ".join(map(str, value)) if isinstance(value, list) else str(value)
