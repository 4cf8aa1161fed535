import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CASES, DEMO, needs_cases, runs_from

import verifier
from closedloop.evaluate import evaluate

TEXT = """\
state: [x, y]
constants: {dt: 0.25, gain: 2*dt}
controller:
  define:
    u: -gain*error
    error: x - 1e-1
plant:
  next:
    x: x + dt*u
    y: y
noise:
  x: {std: 0.1}
initial: {x: [0, 1], y: 0}
domain: {x: [-2, 2], y: [-2, 2]}
property:
  horizon: 10
  avoid: x >= 1.5
  max_risk: 1e-2
"""
NET = DEMO.with_suffix(".onnx")
RATE = TEXT.replace("next:", "rate:")


def load(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "my loop.yaml").write_bytes(text.encode(encoding))
    return verifier.load(tmp_path / "my loop.yaml", **options)


def edit(old, new, text=TEXT):
    assert old in text
    return text.replace(old, new)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT, "utf-8"),
        (TEXT, "utf-8-sig"),
        (TEXT, "utf-16"),
        (TEXT.replace("\n", "\r\n"), "utf-8"),
        ("---\n# é\n" + edit("x + dt*u", "x +\n      dt*u"), "utf-8"),
        (edit("x >= 1.5", "x\n    - y >= 1 and y\n    - x <= 3"), "utf-8"),
        (TEXT.replace("gain", "λ").replace("error", "lambda"), "utf-8"),
        (edit("{x: [-2, 2], y: [-2, 2]}", "{x: &side [-2, 2], y: *side}"), "utf-8"),
        (edit("x - 1e-1", "x \u2013 1e-1·y²/y^2", edit("x >= 1.5", "x ≥ 1.5")), "utf-8"),
    ],
    ids=range(9),
)
def test_files_as_people_save_them(text, encoding, tmp_path):
    scenario = load(tmp_path, text, encoding)
    assert (scenario.name, scenario.property.max_risk, scenario.domain.low) == ("my loop", 0.01, (-2, -2))
    np.testing.assert_allclose(evaluate(scenario.loop.dynamics, np.array([[1.1, 3, 0]])), [[0.975, 3]])


ERRORS = [
    (edit("  avoid:", "  avoids:"), 17, "Did you mean `avoid`"),
    (edit("noise:", "noize:"), 11, "Did you mean `noise`"),
    (edit("std: 0.1", "sdt: 0.1"), 12, "Did you mean `std`"),
    (edit("std: 0.1", "std: 0,1"), 12, "with a point"),
    (edit("std: 0.1", "std: -1"), 12, "negative"),
    (edit("std: 0.1", "std: true"), 12, "a number"),
    (edit("std: 0.1", "std: .nan"), 12, "finite"),
    (edit("std: 0.1", "std: x"), 12, "must be constant"),
    (edit("std: 0.1", "std: 1, uniform: [0, 1]"), 12, "one of"),
    (edit("std: 0.1", "values: [0, 1], weights: [0.5, 0.4]"), 12, "add up to 1"),
    (edit("  x: {std", "  xx: {std"), 12, "nothing in the loop uses it. Did you mean `x`"),
    (edit("    u:", "    spare: w\n    u:") + "disturbance: {w: [0, 1]}", 20, "nothing in the loop uses it"),
    (TEXT + "  avoid: x <= -1\n", 19, "`avoid` is a duplicate"),
    (edit("    error:", "    dt: 1\n    error:"), 6, "defined twice"),
    (edit("[x, y]", "[x, y, x]"), 1, "defined twice"),
    (edit("[x, y]", "[x, t]"), 1, "the time"),
    (edit("x - 1e-1", "u"), 5, "cycle: u -> error -> u"),
    (edit("dt: 0.25", "dt: gain"), 2, "cycle"),
    (edit("x + dt*u", "x + dt*v"), 9, "`v` is not defined"),
    (edit("    y: y\n", ""), 8, "no equation for `y`"),
    (edit("    y: y\n", "    y: y\n    z: y\n"), 11, "`z` is not a state"),
    (edit("x: [0, 1], y: 0", "x: [0, 1]"), 13, "`y` unbounded"),
    (edit("x: [0, 1], y: 0", "x: [1, 0], y: 0"), 13, "reversed"),
    (edit("{x: [0, 1], y: 0}", "x >= 1 and x <= 0 and y == 0"), 13, "empty"),
    (edit("{x: [0, 1], y: 0}", "x*x + y*y <= -1"), 13, "empty"),
    (edit("{x: [0, 1], y: 0}", "x*x <= y"), 13, "unbounded"),
    (edit("  avoid: x >= 1.5\n", ""), 15, "no set"),
    (edit("avoid: x >= 1.5", "avoid:\n  stay: domain"), 17, "no value"),
    (edit(" x >= 1.5", "\n    - x >= 1.5\n      - y >= 1"), 19, "continues the line above"),
    (edit("x >= 1.5", "x >= 1.5\n    - y >= 1"), 18, "continues the line above"),
    (edit("x >= 1.5", "2 <= x <= 1"), 17, "empty"),
    (edit("x >= 1.5", "{all: [{set: x >= 1, during: [1, 2]}, {set: x >= 1, during: [3, 4]}]}"), 17, "empty"),
    (edit("{x: [0, 1], y: 0}", "[{x: 0, y: 0}, x*x + y*y <= -1]"), 13, "empty"),
    (edit("x: [-2, 2]", "x: [-1e308, 1e308]"), 14, "1e100"),
    (edit("x >= 1.5", "[]"), 17, "one or more"),
    (edit("x >= 1.5", "{}"), 17, "not a set"),
    (edit("x >= 1.5", "x > 1.5"), 17, "closed"),
    (edit("x >= 1.5", "{z: [0, 1]}"), 17, "not a state"),
    (edit("x >= 1.5", "{x: [0, 1], during: [0, 1]}"), 17, "does not belong"),
    (edit("x >= 1.5", "{polygon: [[0, 0], [1, 1], [1, 0], [0, 1]]}"), 17, "not simple"),
    (edit("x >= 1.5", "{set: x >= 1, during: [0, 11]}"), 17, "within [0, 10]"),
    (edit("x >= 1.5", "{set: x >= 1, during: [0, 1.5]}"), 17, "whole"),
    (edit("avoid: x >= 1.5", "stay: [{set: x >= 1, during: [0, 1]}, y >= 0]"), 17, "all"),
    (edit("avoid: x >= 1.5", "stay: {set: x >= 1, during: [0, 1]}\n  reach: y >= 0"), 17, "beside `reach`"),
    (edit("x >= 1.5", "w >= 1", edit("y: y\n", "y: w\n")) + "disturbance: {w: [0, 1]}", 17, "cannot depend"),
    (edit("domain: {x: [-2, 2], y: [-2, 2]}", "", edit("x >= 1.5", "domain")), 17, "no `domain`"),
    (edit("horizon: 10", "horizon: 2.5"), 16, "whole"),
    (edit("horizon: 10", "horizon: 1e9"), 16, "limit"),
    (edit("1e-2", "5"), 18, "probability"),
    (edit("controller:", "controller:\n  period: 1"), 4, "`period` is for a `rate`"),
    (RATE, 3, "needs a `period`"),
    (edit("controller:", "controller:\n  period: 0", RATE), 4, "takes no noise"),
    (TEXT + "methods: {grid: {cell: 3}}", 19, "Did you mean `cells`"),
    (TEXT + "methods: {grid: {cells: 0}}", 19, "at least 1"),
    (TEXT + "methods: {gird: {}}", 19, "Did you mean `grid`"),
    (edit("  define:", "  network: {file: none.onnx, outputs: [a]}\n  define:"), 4, "cannot read"),
    (edit("  define:", f"  network:\n    file: {NET}\n    outputs: [a]\n  define:"), 6, "2 outputs"),
    (
        edit("  define:", f"  network:\n    file: {NET}\n    inputs: [max(x, 0), y]\n    outputs: [a, b]\n  define:"),
        6,
        "quote",
    ),
    (edit("    y: y", "\ty: y"), 10, "not tabs"),
    ("```yaml\n" + TEXT + "```", 1, "Markdown"),
    (edit("state: ", "state:\u00a0"), 2, "non-breaking"),
    (edit("x >= 1.5", "[x[0] >= 1.5]"), 17, 'as in ["x[0]", y]'),
    (edit("x >= 1.5", "\u201cx >= 1.5\u201d"), 17, "curly"),
    (edit("1e-2", "1%"), 18, "0.01 for 1%"),
    ("# nothing yet\n[]", 2, "a scenario is a mapping"),
    ("%YAML 1.1\n---\n" + TEXT, 1, "Remove the `%YAML`"),
]


@pytest.mark.parametrize(("text", "line", "message"), ERRORS, ids=[case[2] for case in ERRORS])
def test_errors_name_the_line_and_the_remedy(text, line, message, tmp_path):
    with pytest.raises(verifier.ScenarioError) as error:
        load(tmp_path, text)
    assert f"my loop.yaml:{line}: " in str(error.value) and message in str(error.value)


@settings(max_examples=300)
@given(st.integers(0, len(TEXT)), st.integers(0, 12), st.text("xy019.,:-[]{}*&!|>'\"%# \n", max_size=4))
def test_a_damaged_file_loads_or_gets_a_clear_error(tmp_path_factory, start, length, insertion):
    try:
        scenario = load(tmp_path_factory.getbasetemp(), TEXT[:start] + insertion + TEXT[start + length :])
    except verifier.ScenarioError as error:
        assert "my loop.yaml" in str(error)
    else:
        assert scenario.loop.dynamics.outputs == len(scenario.loop.states)


def test_overrides(tmp_path, monkeypatch):
    changes = {"constants.dt": 1, "initial.x.1": 0.5, "property.max_risk": None, "methods.grid.cells": [4, 8]}
    scenario = load(tmp_path, TEXT, set=changes)
    assert evaluate(scenario.loop.dynamics, np.array([[1.1, 3, 0]]))[0, 0] == pytest.approx(-0.9)
    assert (scenario.initial.parts[0].high[0], scenario.property.max_risk) == (0.5, None)
    assert verifier.verify(scenario).finding.details["cells"] == [4, 8]

    (tmp_path / "other.onnx").write_bytes(NET.read_bytes())
    monkeypatch.chdir(tmp_path)
    assert "other.onnx" in verifier.load(DEMO, set={"controller.network.file": "other.onnx"}).hashes


@pytest.mark.parametrize(
    ("key", "message"),
    [("constants.gian", "Did you mean `gain`"), ("property.horizn", "horizon"), ("state.7", "no entry")],
)
def test_a_misspelt_override_is_an_error(key, message, tmp_path):
    with pytest.raises(verifier.ScenarioError, match=message):
        load(tmp_path, TEXT, set={key: 1})


def test_without_noise_the_limit_is_zero(tmp_path):
    assert load(tmp_path, TEXT, set={"noise.x.std": 0}).property.max_risk == 0


def test_a_scenario_can_go_to_another_process():
    scenario = verifier.load(DEMO)
    copy = pickle.loads(pickle.dumps(scenario))
    assert (
        verifier.verify(copy, verifier.Grid(cells=40)).risk == verifier.verify(scenario, verifier.Grid(cells=40)).risk
    )


@needs_cases
@pytest.mark.parametrize("path", sorted(CASES.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_reference_cases_load_and_simulate_to_their_verdicts(path):
    scenario = verifier.load(path)
    share = runs_from(scenario, scenario.initial.sample(200, np.random.default_rng(0))).failed.mean()
    failing = {
        "airplane",
        "double-pendulum-more",
        "ground-robot-buggy",
        "sensor-error",
        "thin-tube",
        "double-integrator",
    }
    if path.stem in failing:
        assert share > 0.01
    else:
        assert share <= 2 * scenario.property.max_risk
