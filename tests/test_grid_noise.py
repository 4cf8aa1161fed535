"""Each kind of noise, disturbances and `rate` plants on the grid, against closed forms."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import irwinhall, multivariate_normal, norm
from support import runs_from, scenario_of, simulated_interval
from test_grid import assert_around, random_set

import verifier
from verifier import Grid, verify

LINE, SQUARE = {"x": [-4, 4]}, {"x": [-4, 4], "y": [-4, 4]}


def tail_question(equations, noise, limit, steps=3, initial=0, **extra):
    """The risk that `limit` holds at the last step."""
    return scenario_of(
        equations,
        dict.fromkeys(equations, initial),
        steps,
        domain={name: [-4, 4] for name in equations},
        avoid={"set": limit, "during": [steps, steps]},
        extra={"noise": noise, **extra} if noise else extra,
    )


def assert_within(scenario, truth, tolerance):
    assert_around(verify(scenario, Grid(tolerance=tolerance)), truth, 1.1 * tolerance * truth)


@pytest.mark.parametrize("low", [-0.5, 0.25])
@pytest.mark.parametrize("inside", [False, True])
def test_uniform_noise(low, inside):
    noise = {"w" if inside else "x": {"uniform": [low, low + 1]}}
    scenario = tail_question({"x": "x + w" if inside else "x"}, noise, f"x >= {3 * low + 2.2}")
    assert_within(scenario, irwinhall(3).sf(2.2), 0.02)


def test_bounded_noise_can_have_no_risk_at_all():
    noise = {name: {"uniform": [-0.3, 0.3]} for name in "xy"}
    scenario = scenario_of(
        {"x": "0.5*y", "y": "-0.5*x"},
        {"x": 0, "y": 0},
        9,
        domain=SQUARE,
        stay="x*x + y*y <= 2",
        max_risk=0,
        extra={"noise": noise},
    )
    assert verify(scenario, Grid()).risk == (0, 0)


def test_discrete_noise_in_exact_fractions():
    moves = {-0.5: Fraction(1, 5), 0.1: Fraction(1, 2), 0.7: Fraction(3, 10)}
    noise = {"x": {"values": list(moves), "weights": list(map(float, moves.values()))}}
    scenario = scenario_of({"x": "x"}, {"x": 0}, 5, domain=LINE, avoid="x >= 1.15", extra={"noise": noise})
    runs = (run for run in product(moves, repeat=5) if np.cumsum(run).max() >= 1.15)
    assert_around(verify(scenario, Grid(cells=2000)), float(sum(np.prod([*map(moves.get, run)]) for run in runs)), 1e-9)


def test_a_stochastic_policy():
    noise = {"coin": {"uniform": [0, 1]}, "sent": {"values": [0, 1], "weights": [0.1, 0.9]}, "x": {"std": 0.3}}
    scenario = tail_question({"x": "x + sent*where(coin < 0.3, 0.5, 0)"}, noise, "x >= 1.5", steps=2)
    truth = sum(
        mass * norm.sf((1.5 - 0.5 * k) / np.sqrt(0.18)) for k, mass in enumerate([0.73**2, 0.54 * 0.73, 0.27**2])
    )
    assert_within(scenario, truth, 0.05)


@pytest.mark.parametrize(("std", "depth"), [(0.2, 2), (0.2, 5.5), (0, 2)])
def test_sensor_error(std, depth):
    spread = np.sqrt((std**2 + 0.15**2) * (1 + 0.25 + 0.0625))
    noise = {"error": {"std": 0.3}, "x": {"std": std}}
    assert_within(tail_question({"x": "x - 0.5*(x + error)"}, noise, f"x >= {depth * spread}"), norm.sf(depth), 0.05)


def test_noise_that_depends_on_the_state():
    scenario = tail_question({"x": "x + (0.2 + 0.1*x)*w"}, {"w": {"std": 1}}, "x >= 0.7", steps=2)
    truth = quad(lambda x: norm.pdf(x, 0, 0.2) * norm.sf((0.7 - x) / (0.2 + 0.1 * x)), -1.9, 3)[0]
    assert_within(scenario, truth, 0.05)


@pytest.mark.parametrize("correlation", [-0.4, 0, 0.6, 1])
def test_correlated_noise(correlation):
    covariance = [[0.25, round(0.2 * correlation, 9)], [round(0.2 * correlation, 9), 0.16]]
    scenario = tail_question({"x": "0.5*x", "y": "0.5*y"}, {"x, y": {"cov": covariance}}, "x >= 0.3 and y >= 0.2", 2)
    joint = multivariate_normal(cov=1.25 * np.array(covariance), allow_singular=True, seed=0)
    assert_within(scenario, norm.sf(0.3 / np.sqrt(0.3125)) if correlation == 1 else joint.cdf([-0.3, -0.2]), 0.1)


def test_a_sensor_error_that_is_correlated_with_the_states_noise():
    scenario = tail_question({"x": "0.5*x + e"}, {"e, x": {"cov": [[0.04, -0.02], [-0.02, 0.09]]}}, "x >= 0.8", 2)
    assert_within(scenario, norm.sf(0.8 / np.sqrt(1.25 * 0.09)), 0.03)


@pytest.mark.parametrize(("push", "name"), [("", "x"), (" + 0.2*cos(d)", "d")])
def test_the_worst_disturbance_beside_noise(push, name):
    disturbance = {name: [-0.1, 0.2] if name == "x" else [-1, 2]}
    scenario = tail_question({"x": f"x{push}"}, {"x": {"std": 0.3}}, "x >= 1.5", disturbance=disturbance)
    assert_within(scenario, norm.sf(0.9 / np.sqrt(0.27)), 0.05)


def test_the_disturbance_is_chosen_before_the_noise():
    noise = {"coin": {"values": [-1, 1]}}
    scenario = tail_question({"x": "coin*d"}, noise, "x >= 0.5", steps=1, disturbance={"d": [-1, 1]})
    assert_around(verify(scenario, Grid(cells=64)), 0.5, 1e-9)


@pytest.mark.parametrize(("kind", "equation", "horizon", "border"), [("next", "2*x", 3, 0.3), ("rate", "x", 1, 1.0801)])
def test_without_noise_starts_are_safe_unsafe_or_undecided(kind, equation, horizon, border):
    """x' = 2x + d gets to 8x + 1.4, and dx/dt = x + d to e·x + 0.2(e − 1)."""
    limit = 8 * border + 1.4 if kind == "next" else np.e * border + 0.2 * (np.e - 1)
    data = {"kind": kind, "domain": LINE, "stay": {"x": [-4, limit]}, "extra": {"disturbance": {"x": [-0.1, 0.2]}}}
    result = verify(scenario_of({"x": equation}, {"x": [0, 1.5]}, horizon, **data), Grid(cells=2000))
    starts = np.linspace(0, 1.5, 301)
    lower, upper = result.risk_at(starts[:, None])
    assert set(lower) | set(upper) == {0, 1} and result.verdict == "unsafe" and result.risk == (1, 1)
    assert np.all(lower <= (starts > border)) and np.all((starts > border) <= upper) and np.mean(upper - lower) < 0.04
    assert result.finding.suspects[0, 0] > border
    assert verify(scenario_of({"x": equation}, {"x": [0, border - 0.02]}, horizon, **data), Grid()).risk == (0, 0)


def test_a_flow_with_no_time_is_judged_at_its_start():
    extra = {"disturbance": {"x": [-1, 1]}}
    scenario = scenario_of({"x": "-x"}, {"x": 0}, 0, kind="rate", domain=LINE, stay="domain", extra=extra)
    assert verify(scenario, Grid()).risk == (0, 0)


def test_a_run_that_grazes_an_obstacle_ends_the_refinement():
    result = verify(scenario_of({"x": "x + 1/3"}, {"x": 0}, 3, domain=LINE, avoid="x*x >= 1"), Grid())
    assert result.risk == (0, 1) and "Refinement stopped" in result.reason


def test_a_collision_between_two_samples():
    sampled = {"controller": {"period": 1, "define": {"u": 2}}, "noise": {"y": {"std": 0.1}}}
    scenario = scenario_of(
        {"x": "u", "y": 0},
        {"x": -3, "y": 0},
        2,
        kind="rate",
        domain={"x": [-4, 4], "y": [-1, 1]},
        avoid={"x": [-0.3, 0.3], "y": [0.1, 9]},
        extra=sampled,
    )
    assert_around(verify(scenario, Grid(cells=(64, 100))), norm.sf(1), 0.06)


@pytest.mark.parametrize(("horizon", "draws"), [(1, 2), (1.2, 2), (0.4, 0)])
def test_noise_lands_at_the_end_of_each_whole_period(horizon, draws):
    scenario = scenario_of(
        {"x": "u"},
        {"x": 0},
        horizon,
        kind="rate",
        std={"x": 0.3},
        domain=LINE,
        avoid={"set": "x >= 1.5", "during": [horizon, horizon]},
        extra={"controller": {"period": 0.5, "define": {"u": 1}}},
    )
    truth = norm.sf((1.5 - horizon) / 0.3 / np.sqrt(2)) if draws else 0
    if horizon == 1:  # the state before the noise counts too
        truth = 1 - multivariate_normal(cov=[[0.09, 0.09], [0.09, 0.18]], seed=0).cdf([0.5, 0.5])
    assert_around(verify(scenario, Grid(cells=2000)), truth, 0.02)


@pytest.mark.parametrize("seed", range(16))
def test_random_noise_and_plants_contain_their_simulated_risk(seed):
    generator = np.random.default_rng(seed)
    kinds = [{"std": 0.3}, {"uniform": [-0.2, 0.5]}, {"values": [-0.3, 0, 0.4]}, {"std": 0.02}]
    x, y, w = (kinds[index] for index in generator.integers(4, size=3))
    noise = [
        {"x": x, "y": y},
        {"x": kinds[0], "y": kinds[0]},
        {"x, y": {"cov": [[0.09, 0.04], [0.04, 0.08]]}},
        {"y": y},
    ]
    extra = {"noise": {**noise[seed % 4], "w": w}, "controller": {"define": {"u": "clip(-x - w, -0.5, 0.5)"}}}
    if is_flow := seed % 5 == 0:
        extra["controller"]["period"] = 1
    if seed % 3 == 0:
        extra["disturbance"] = {"y": [-0.05, 0.1]}
    scenario = scenario_of(
        {"x": f"{0.9 - is_flow}*x + 0.3*sin(y) + u", "y": f"{0.7 - is_flow}*y + 0.3*x*w"},
        {"x": [-0.3, -0.1], "y": [0, 0.2]},
        3,
        kind="rate" if is_flow else "next",
        domain={"x": [-2, 2], "y": [-2, 2]},
        avoid=[random_set(generator), "x + y >= 0.9"],
        stay="domain",
        extra=extra,
    )
    result = verify(scenario, Grid(cells=12 if is_flow else 40))
    starts = np.vstack([result.finding.start, generator.uniform(-1.5, 1.5, (3 if is_flow else 8, 2))])
    least, most = np.array([simulated_interval(scenario, start, 500 if is_flow else 4000) for start in starts]).T
    lower, upper = result.risk_at(starts)
    assert np.all(least <= upper) and least[0] <= result.risk.upper
    assert "disturbance" in extra or np.all(lower <= most)  # simulation does not find the worst disturbance


@pytest.mark.parametrize("kind", ["next", "rate"])
def test_the_map_of_a_loop_without_noise_agrees_with_its_runs(kind):
    own = 0.9 - (kind == "rate")
    scenario = scenario_of(
        {"x": f"{own}*x + 0.4*y", "y": f"{own}*y - 0.5*sin(x)"},
        {"x": 0, "y": 0},
        4,
        kind=kind,
        domain=SQUARE,
        avoid="hypot(x - 2, y) <= 0.7",
        stay="domain",
        reach="y <= -1",
    )
    starts = np.random.default_rng(0).uniform(-4, 4, (2000, 2))
    lower, upper = verify(scenario, Grid(cells=100)).risk_at(starts)
    failed = runs_from(scenario, starts).failed
    assert np.all(lower <= failed) and np.all(failed <= upper) and np.mean(upper - lower) < 0.2


@pytest.mark.parametrize(("edge", "horizon"), [(0.99, 200), (-0.2, 2000)])
def test_a_risk_that_underflows_is_not_taken_for_zero_or_for_more(edge, horizon):
    extra = {"noise": {"x": {"uniform": [-1, 1]}}}
    scenario = scenario_of(
        {"x": 0}, {"x": 1}, horizon, domain={"x": [-2, 2]}, reach={"x": [-2, edge]}, max_risk=0, extra=extra
    )
    result = verifier.verify(scenario, verifier.Grid())
    assert result.risk.lower == 0 < result.risk.upper < 1e-100
