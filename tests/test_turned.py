"""Periodic states in the invariant, polytope and level-set methods: turning a scenario changes nothing."""

import math

import numpy as np
import pytest
from scipy.special import ndtr
from support import runs_from, scenario_of, simulated_interval

import verifier

CIRCLE = {"periodic": {"a": ["-pi", "pi"]}}
TURNS = (0, 3.0, -math.pi, 9.5)


def heading(turn, horizon, wall, *, kind="next", arc=None, extra=None, **question):
    """An angle is pulled to `turn`, and must keep within `wall` of it."""
    pull = f"-0.5*sin(a - {turn})"
    domain = {"a": [turn - arc, turn + arc]} if arc else {"a": ["-pi", "pi"]}
    return scenario_of(
        {"a": pull if kind == "rate" else f"a + {pull}"},
        {"a": [turn - 0.3, turn + 0.2]},
        horizon,
        kind=kind,
        domain=domain,
        avoid={"a": [turn + wall, turn + math.tau - wall]},
        extra=CIRCLE | (extra or {}),
        **question,
    )


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize(("kind", "arc"), [("next", None), ("next", 1.5), ("rate", None)])
def test_an_invariant_set_turns_with_its_scenario(turn, kind, arc):
    # A push of 0.2 settles at asin(0.4) = 0.41 from the target.
    pushed = {"disturbance": {"a": [-0.2, 0.2]}}
    method = verifier.Invariant(cells=4096)
    result = verifier.verify(heading(turn, "unbounded", 0.5, kind=kind, arc=arc, extra=pushed), method)
    assert result.verdict == "safe"
    points = turn + np.array([-0.48, 0, 0.48, math.tau, 0.3 - 2 * math.tau, 0.51, -0.51, 3])
    assert result.contains(points[:, None]).tolist() == [True] * 5 + [False] * 3
    narrow = verifier.verify(heading(turn, "unbounded", 0.4, kind=kind, arc=arc, extra=pushed), method)
    assert narrow.verdict == "unsafe" and narrow.share == 0


def test_an_invariant_set_may_wind_round_and_be_read_with_a_jump():
    equations = {"a": "a + 0.7", "x": "0.5*x + 0.1*a"}
    scenario = scenario_of(equations, {"x": 0}, "unbounded", domain={"x": [-1, 1]}, stay="domain", extra=CIRCLE)
    result = verifier.verify(scenario, verifier.Invariant(cells=64))
    assert result.verdict == "safe"
    points = np.random.default_rng(0).uniform([-9, -1], [9, 1], (200, 2))
    assert not runs_from(scenario, points[result.contains(points)]).failed.any()


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("arc", [None, 1.5])
def test_a_level_set_turns_with_its_scenario(direction, arc):
    offsets, pushed = np.linspace(-0.7, 0.7, 15)[:, None], {"disturbance": {"a": [-0.2, 0.2]}}
    method, values = verifier.LevelSet(cells=200, direction=direction, prove=False), []
    for turn in TURNS:
        result = verifier.verify(heading(turn, 2, 0.5, kind="rate", arc=arc, extra=pushed), method)
        assert result.finding.details["estimate"] == "holds"
        values.append(result.value_at(turn - math.tau + offsets))
    assert np.ptp(values, axis=0).max() < 0.02 and np.min(values) < 0 < np.max(values)


def test_the_provers_follow_a_periodic_level_set():
    method = verifier.LevelSet(cells=100)
    assert verifier.verify(heading(3.0, 2, 0.5, kind="rate"), method, timeout=60).verdict == "safe"
    assert verifier.verify(heading(3.0, 2, 0.25, kind="rate"), method, timeout=60).witness


def test_a_level_set_follows_a_map_on_an_arc_that_is_named_a_period_away():
    scenario = scenario_of(
        {"a": "0.9*a"}, {"a": [0.5, 0.7]}, 5, domain={"a": [5, 8]}, avoid={"a": [1, 1.2]}, extra=CIRCLE
    )
    result = verifier.verify(scenario, verifier.LevelSet(cells=301, prove=False))
    assert result.value_at(np.exp(-0.5) * np.array([[0.5], [0.7]])) == pytest.approx([0, 0], abs=0.01)


@pytest.mark.parametrize("noise", [{"std": 0.2}, {"uniform": [-0.4, 0.3]}, {"values": [-0.3, 0.25]}])
def test_polytope_bounds_turn_with_their_scenario(noise):
    risks = []
    for turn in TURNS:
        scenario = heading(turn, 6, 0.52, extra={"noise": {"a": noise}})
        result = verifier.verify(scenario, verifier.Polytope(cells=400 if "std" in noise else 1500))
        least, most = simulated_interval(scenario, result.finding.start)
        assert result.risk.lower <= most and least <= result.risk.upper < 1.3 * result.risk.lower
        risks.append(result.risk)
    assert np.max(risks, axis=0)[0] <= np.min(risks, axis=0)[1]


@pytest.mark.parametrize("std", [0.3, 2, 7])
@pytest.mark.parametrize("settings", [{}, {"merge": True}, {"caps": "faces"}], ids=str)
def test_polytope_noise_wraps(std, settings):
    scenario = scenario_of({"a": "a + 20"}, {"a": 2}, 1, std={"a": std}, avoid={"a": [3, 3.6]}, extra=CIRCLE)
    turns = math.tau * np.arange(-30, 30)
    truth = (ndtr((3.6 + turns - 22) / std) - ndtr((3 + turns - 22) / std)).sum()
    result = verifier.verify(scenario, verifier.Polytope(cells=16, **settings))
    assert result.risk.lower <= truth <= result.risk.upper
    assert "caps" in settings or result.risk.upper - result.risk.lower < 1e-5
    caps = [list(edges.values()) for edges in result.graph.adj.values() if edges]
    assert all(sum(cap["lower"] for cap in row) <= 1 <= sum(cap["upper"] for cap in row) for row in caps)


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize(("wall", "verdict"), [(0.5, "safe"), (0.38, "unsafe")])
def test_a_polytope_verdict_turns_with_its_scenario(turn, wall, verdict):
    scenario = heading(turn, 12, wall, extra={"disturbance": {"a": [-0.2, 0.2]}})
    assert verifier.verify(scenario, verifier.Polytope(), timeout=60).verdict == verdict


@pytest.mark.parametrize("noise", [{"a, x": {"cov": [[0.09, 0.03], [0.03, 0.04]]}}, {"x": {"std": 0.2}}], ids=str)
def test_polytope_cuts_along_a_polygon_across_the_seam(noise):
    scenario = scenario_of(
        {"a": "a + 0.4 + 0.1*x", "x": "0.5*x + 0.1*a"},
        {"a": 2.2, "x": 0},
        4,
        domain={"x": [-1.5, 1.5]},
        avoid={"polygon": [[2.8, 0], [3.9, -0.3], [3.4, 1]]},
        extra=CIRCLE | {"noise": noise},
    )
    result = verifier.verify(scenario, verifier.Polytope(cells=[48, 24]))
    points = np.array([[2.2, 0], [-3.1, 0.6], [8.8, -0.5], [math.pi, -0.7]])
    for point, lower, upper in zip(points, *result.risk_at(points), strict=True):
        least, most = simulated_interval(scenario, point)
        assert lower <= most and least <= upper < lower + 0.6
