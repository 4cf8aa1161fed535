from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support import CASES, DEMO, needs_cases, scenario_of
from typer.testing import CliRunner

import verifier
from closedloop.evaluate import evaluate
from closedloop.method import Budget, Finding
from closedloop.witness import Trials, confirm, with_period
from verifier import verify
from verifier.cli import app


def assert_replays_to_a_failure(result):
    """With scipy's integrator, from the start and the disturbances alone."""
    scenario, witness = result.scenario, result.witness
    loop, state, held, sampled = scenario.loop, witness.states[0], [], -1
    assert (result.verdict, result.claim, result.risk) == ("unsafe", "proved", (1, 1))
    assert scenario.initial.region.margin(state[None], 0, np.inf) <= 0
    low, high = np.reshape(list(loop.disturbance.values()), (-1, 2)).T
    assert np.all((low <= witness.disturbances) & (witness.disturbances <= high))
    for (start, end), push in zip(pairwise(witness.times), witness.disturbances, strict=True):
        if loop.sampler and (period := int(start / loop.period + 1e-9)) > sampled:
            held, sampled = evaluate(loop.sampler, np.r_[state, start, push][None])[0], period

        def dynamics(time, state, push=push, held=held):
            return evaluate(loop.dynamics, np.r_[state, time, push, held][None])[0]

        if loop.continuous:
            state = solve_ivp(dynamics, (start, end), state, method="DOP853", rtol=1e-11, atol=1e-12).y[:, -1]
        else:
            state = dynamics(start, state)
    np.testing.assert_allclose(witness.states[-1], state, atol=1e-6)
    fails, _, to_goal = scenario.property.judge(state[None], witness.times[-1])
    assert fails or (scenario.property.reach and to_goal > 0 and end == scenario.property.horizon)


@pytest.mark.parametrize("width", [0.05, 1e-5])
def test_a_collision_between_two_samples_is_found(width):
    extra = {"controller": {"period": 1, "define": {"u": "1 - x/4"}}}
    scenario = scenario_of(
        {"x": "u"}, {"x": [0, 0.01]}, 2, kind="rate", avoid={"x": [0.4321, 0.4321 + width]}, extra=extra
    )
    result = verify(scenario)
    assert_replays_to_a_failure(result)
    assert 0.4 < result.witness.times[-1] < 0.5


def test_the_search_finds_a_disturbance_that_must_switch_at_the_right_steps():
    """Only pushing in step with the swing gets this far."""
    turn = np.array([[np.cos(0.9), -np.sin(0.9)], [np.sin(0.9), np.cos(0.9)]])
    farthest = sum(abs(np.linalg.matrix_power(turn, step)[0, 0]) for step in range(40))
    equations = {"x": "cos(0.9)*x - sin(0.9)*y", "y": "sin(0.9)*x + cos(0.9)*y"}

    def ask(share):
        extra = {"disturbance": {"x": [-1, 1]}}
        return verify(scenario_of(equations, {"x": 0, "y": 0}, 40, avoid=f"x >= {share * farthest}", extra=extra))

    assert_replays_to_a_failure(ask(0.995))
    assert ask(1.005).verdict == "safe"


def test_a_needle_inside_the_initial_set_is_found_through_the_flowpipes_suspects():
    equations = {"x": "exp(-1e8*((x - 0.3137)**2 + (y - 0.777)**2))", "y": "y"}
    scenario = scenario_of(equations, {"x": [0, 1], "y": [0, 1]}, 1, avoid={"set": "x >= 0.5", "during": [1, 1]})
    assert_replays_to_a_failure(verify(scenario))
    assert_replays_to_a_failure(verify(scenario, verifier.Flowpipe()))


@pytest.mark.parametrize("question", [{"avoid": "x >= 4"}, {"avoid": {"x": 0}}, {"reach": "x >= 5"}])
def test_touching_time_zero_and_arriving_late_have_witnesses(question):
    assert_replays_to_a_failure(verify(scenario_of({"x": "x + 1"}, {"x": 0}, 4, **question)))


def test_a_failure_that_rounding_made_is_no_witness():
    scenario = scenario_of({"x": "(x + 1e16) - 1e16"}, {"x": 0.9}, 1, avoid="x <= 0.5")
    assert verify(scenario, verifier.Simulate(runs=5)).risk.upper == 1
    result = verify(scenario)
    assert result.verdict != "unsafe" and result.witness is None


def test_a_run_that_starts_elsewhere_or_arrives_first_is_no_witness():
    scenario = with_period(
        scenario_of({"x": 1}, {"x": [0, 1]}, 3, kind="rate", avoid="x >= 2", reach={"x": [0.5, 0.5001]})
    )
    found = [
        confirm(scenario, Trials(np.array([[start]]), np.empty((1, 1, 0))), Budget(), effort=1)
        for start in (0.2, 1.5, 0.8)
    ]
    assert [witness is not None for witness in found] == [False, False, True]


def test_proofs_that_contradict_each_other_are_an_internal_error(monkeypatch):
    def wrong(method, scenario, budget):
        yield Finding(0.0, 0.3, verifier.Claim.PROVED)

    def also_wrong(method, scenario, budget):
        yield Finding(0.4, 1.0, verifier.Claim.PROVED)

    monkeypatch.setattr(verifier.Grid, "solve", wrong)
    monkeypatch.setattr(verifier.Flowpipe, "solve", also_wrong)
    with pytest.raises(RuntimeError, match="contradict"):
        verify(verifier.load(DEMO))


def test_the_result_says_which_method_proved_what():
    result = verify(scenario_of({"x": "x/2"}, {"x": [0, 1]}, 3, avoid="x >= 2"))
    assert result.method == verifier.Flowpipe()
    assert {row["method"]: row["risk"]["upper"] for row in result.methods} == {"falsify": 1, "flowpipe": 0}


@pytest.mark.parametrize("kind", ["next", "rate"])
def test_a_saved_witness_replays_and_is_drawn(kind, tmp_path):
    scenario = scenario_of(
        {"x": "x + y", "y": "y/2"},
        {"x": [0, 1], "y": 0},
        3,
        kind=kind,
        avoid="y >= 1.4",
        extra={"disturbance": {"y": [-1, 1]}},
    )
    result = verify(scenario)
    result.save(tmp_path / "out")
    loaded = verifier.load_result(tmp_path / "out")
    np.testing.assert_array_equal(loaded.witness.disturbances, result.witness.disturbances)
    assert_replays_to_a_failure(loaded.replay())

    def invoke(*arguments):
        return CliRunner().invoke(app, [arguments[0], str(tmp_path / "out"), *map(str, arguments[1:])])

    assert "fails by time" in invoke("replay").stdout
    assert invoke("plot", "--axes", "t,x", "--axes", "y,x").exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "out-runs-2.png", "out-runs.png"]
    assert "File exists" in invoke("plot", "--out", tmp_path / "out-runs.png").stderr
    assert "not a state" in invoke("plot", "--axes", "x,z").stderr


def test_a_safe_result_has_no_witness_to_replay(tmp_path):
    verify(scenario_of({"x": "-x"}, {"x": [0, 1]}, 1, kind="rate", avoid="x >= 2")).save(tmp_path)
    done = CliRunner().invoke(app, ["replay", str(tmp_path)])
    assert done.exit_code == 2 and "no witness" in done.stderr


@needs_cases
@pytest.mark.parametrize(
    "name",
    [
        "arch/airplane",
        "arch/double-pendulum-more",
        "bounded/ground-robot-buggy",
        "bounded/sensor-error",
        "bounded/thin-tube",
    ],
)
def test_reference_witnesses_replay(name):
    assert_replays_to_a_failure(verify(verifier.load(CASES / f"{name}.yaml")))
