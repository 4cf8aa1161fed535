"""Input past a limit gets a quick refusal, and a damaged file a result or a clear error."""

import contextlib
import copy
import json
import random
import subprocess
import sys

import jsonschema
import pytest
from support import DEMO

import verifier
from verifier.read.json_schema import json_schema
from verifier.variants import entries_of

BASE = "state: [x]\nplant: {next: {x: x}}\ninitial: {x: 0}\nproperty: {horizon: 1, avoid: x >= 1}\n"
WIDE = BASE.replace("[x]", "{x: 2000}").replace("x >= 1", "sum(x) >= 1")
BUNDLED = sorted(DEMO.parent.glob("*.yaml"))


def defining(*lines, base=BASE):
    return base + "controller:\n  define:\n" + "".join(f"    {line}\n" for line in lines)


EXCESSES = {
    "limit of 4 MB": BASE + "#" * (4 << 20),
    "100,000 entries": BASE + "constants: {A: [" + "1," * 1_500_000 + "]}",
    "entries or": BASE + "sets:\n  a:\n" + "  - x\n" * 500_000,
    "40 levels": "a: " + "[" * 500_000,
    "levels": "a: " + "{a: " * 500_000,
    "counting aliases": "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 39)),
    "Simplify it": "- " * 500_000 + "a",
    "100,000 characters": defining("u: " + "x + " * 30_000 + "x"),
    "too many terms": defining("u: " + "x^" * 40_000 + "x"),
    "brackets": defining("u: " + "(" * 40_000 + "x" + ")" * 40_000),
    "too large": defining("u: 9**9**9**9"),
    "undefined or too large": defining("a0: 1.5", *(f"a{i}: a{i - 1}**64" for i in range(1, 60))),
    "1,000,000 steps": BASE.replace("horizon: 1", "horizon: 1e12"),
    "2,000 elements": BASE.replace("[x]", "{x: 1000000000}"),
    "1,000,000 elements": defining("A: '[" + "x, " * 2000 + "x]'", base=WIDE),
    "200,000 operations": defining("a0: x", *(f"a{i}: sin(a{i - 1})" for i in range(1, 2000)), base=WIDE),
    "too much work": defining("A: '[" + "x, " * 400 + "x]'", "B: A @ A.T", base=WIDE),
    "too many members": BASE
    + "sets:\n  a0: {x: 1}\n"
    + "".join(f"  a{i}: [a{i - 1}, a{i - 1}]\n" for i in range(1, 39)),
    "choices of the discrete": "state: {x: 40}\ndiscrete: {x: [0, 1]}\nplant: {next: {x: x}}\ninitial: {x: [0, 1]}\n"
    "property: {horizon: 1, avoid: sum(x) >= 1}\n",
}

UNDER_CAPS = """
import json, resource, sys, psutil, verifier
verifier.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
answers = []
for path in sys.argv[2:]:
    try:
        verifier.load(path)
    except verifier.ScenarioError as error:
        answers.append(str(error))
    else:
        answers.append("it loaded")
print(json.dumps(answers))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps on memory differ between systems")
def test_input_past_a_limit_is_refused_under_caps_on_memory_and_time(tmp_path):
    paths = [tmp_path / f"{index}.yaml" for index in range(len(EXCESSES))]
    for path, text in zip(paths, EXCESSES.values(), strict=True):
        path.write_text(text)
    run = subprocess.run([sys.executable, "-c", UNDER_CAPS, DEMO, *paths], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    answers = dict(zip(EXCESSES, json.loads(run.stdout), strict=True))
    assert not {cause: message for cause, message in answers.items() if cause not in message or len(message) > 500}


ODD_VALUES = [
    *(0, 1, -1, 2.5, 1e-320, 1e308, -1e308, 10**400, True, None, "", " ", "t", "pi", "1/0", "domain", "unbounded"),
    *([], {}, [[]], [0], [0, 0], [1, 0], [-1e300, 1e300], [0, 1e-310], [[1, 2], [3, 4]], [{}], [None], {"file": 1}),
    *({"std": 1}, {"std": 1e-200}, {"values": []}, {"cov": 1}, {"uniform": [0, 0]}, {"all": []}, {"mean": 1, "std": 9}),
    *("sqrt(-1 - t)", "1/t", "[t, t]", "t[0]", "t @ t", "argmax(t, 1)", "exp(1e3*t)", "t <= 1", "ray(domain, 0, 0, t)"),
]


def places(entry):
    for key in list(entry) if isinstance(entry, dict) else range(len(entry)):
        yield entry, key
        if isinstance(entry[key], dict | list):
            yield from places(entry[key])


def mutate(entries, donors, generator):
    parent, key = generator.choice(list(places(entries)))
    other, other_key = generator.choice(list(places(generator.choice([entries, *donors]))))
    kind = generator.randrange(6)
    if kind == 0:
        del parent[key]
    elif kind == 1 and isinstance(parent, dict):
        parent[str(other_key)] = parent.pop(key)
    elif kind == 2:
        parent[key] = copy.deepcopy(other[other_key])
    elif kind == 3:
        state = (
            generator.choice(entries["state"]) if isinstance(entries.get("state"), list) and entries["state"] else "p"
        )
        section = generator.choice(["periodic", "discrete", "noise", "disturbance", "initial", "domain"])
        if isinstance(entries.setdefault(section, {}), dict):
            value = generator.choice([[-1, 1], [0, 1], {"std": 0.1}, *generator.sample(ODD_VALUES, 2)])
            entries[section][str(state)] = copy.deepcopy(value)
    else:
        parent[key] = copy.deepcopy(generator.choice(ODD_VALUES))


def try_mutant(originals, seed, folder):
    """Whether it loaded. Anything but a result or a ScenarioError is a fault."""
    generator = random.Random(seed)
    scenario, entries = generator.choice(originals)
    entries = copy.deepcopy(entries)
    for _ in range(generator.choice([1, 1, 2])):
        mutate(entries, [generator.choice(originals)[1]], generator)
    for name, content in {**scenario.files, "mutant.yaml": json.dumps(entries).encode()}.items():
        (folder / name).write_bytes(content)
    try:
        mutant = verifier.load(folder / "mutant.yaml")
    except verifier.ScenarioError as error:
        assert "mutant.yaml" in str(error)
        return False
    method = generator.choice([None, "grid", "flowpipe", "polytope", "invariant", "levelset", "simulate"])
    with contextlib.suppress(verifier.ScenarioError):
        result = verifier.verify(mutant, method, timeout=0.15)
        assert 0 <= result.risk.lower <= result.risk.upper <= 1 and json.dumps(result.to_dict(), allow_nan=False)
    return True


@pytest.fixture(scope="module")
def originals():
    return [(scenario, entries_of(scenario)) for scenario in map(verifier.load, BUNDLED)]


def test_a_mutated_scenario_gives_a_result_or_a_clear_error(originals, tmp_path):
    assert 10 < sum(try_mutant(originals, seed, tmp_path) for seed in range(250)) < 200


def test_a_mutated_result_folder_opens_unchanged_or_is_refused(tmp_path):
    result = verifier.verify(verifier.load(DEMO), verifier.Grid(cells=8))
    result.save(tmp_path / "out", picture=False)
    generator, refused = random.Random(0), 0
    for _ in range(150):
        path = generator.choice(sorted((tmp_path / "out").iterdir()))
        content = path.read_bytes()
        if path.suffix == ".json" and generator.random() < 0.7:
            mutate(summary := json.loads(content), [], generator)
            path.write_text(json.dumps(summary))
        else:
            start = generator.randrange(len(content))
            path.write_bytes(
                content[:start] + generator.randbytes(2) + content[start + generator.choice([0, 2, 9999]) :]
            )
        try:
            assert verifier.load_result(tmp_path / "out").to_dict() == result.to_dict()
        except verifier.ScenarioError:
            refused += 1
        path.write_bytes(content)
    assert refused > 120


def test_the_schema_takes_every_bundled_scenario_and_catches_slips(originals):
    jsonschema.Draft202012Validator.check_schema(schema := json.loads(json.dumps(json_schema())))
    validator = jsonschema.Draft202012Validator(schema)
    for _, entries in originals:
        validator.validate(entries)
    good = entries_of(verifier.load(DEMO))
    slips = [
        {"noize": {}},
        {"plant": {"nxt": {}}},
        {"initial": []},
        {"methods": {"grid": {"cell": 3}}},
        {"domain": None},
    ]
    assert not any(validator.is_valid(good | slip) for slip in slips)
