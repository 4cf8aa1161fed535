"""All time, the expected reward and the p-safe region, against closed forms."""

import numpy as np
import pytest
from scipy.stats import norm
from support import DEMO, runs_from, scenario_of
from test_grid import assert_around

import verifier
from verifier import Grid, verify
from verifier.region import SafeRegion

LINE = {"x": [-4, 4]}


@pytest.mark.parametrize("goal", [0.5, 2.5])
def test_for_all_time_the_risk_is_the_odds_of_the_two_endings(goal):
    """With the far goal a step changes the bounds by under 1%, long before they have met."""
    scenario = scenario_of(
        {"x": 0}, {"x": 0}, "unbounded", std={"x": 1}, domain={"x": [-3, 3]}, reach=f"x >= {goal}", avoid="x <= -3"
    )
    result = verify(scenario, Grid(cells=60))
    assert_around(result, norm.sf(3) / (norm.sf(3) + norm.sf(goal)), 1e-3)
    assert np.all(np.diff(result.finding.arrays["curve"][:-1, 1:], axis=0) * [1, -1] >= 0)


def test_the_gamblers_ruin():
    noise = {"x": {"values": [-1, 1], "weights": [0.4, 0.6]}}
    scenario = scenario_of(
        {"x": "x"},
        {"x": 2},
        "unbounded",
        domain={"x": [0, 5]},
        avoid="x <= 0.5",
        reach="x >= 4.5",
        extra={"noise": noise},
    )
    odds = 0.4 / 0.6
    assert_around(verify(scenario, Grid(tolerance=0.01)), (odds**2 - odds**5) / (1 - odds**5), 0.005)


def test_bounds_that_barely_move_are_no_proof():
    """Every run fails in the end, though only one in 1e12 does so in a step."""
    scenario = scenario_of(
        {"x": 0}, {"x": 0}, "unbounded", std={"x": 0.14}, domain={"x": [-1, 1]}, stay="domain", max_risk=0.5
    )
    result = verify(scenario, Grid())
    assert result.risk.upper == 1 and result.verdict == "unknown" and "finite `horizon`" in result.reason


@pytest.mark.parametrize("uncertain", [{"noise": {"x": {"uniform": [-0.5, 0.5]}}}, {"disturbance": {"x": [-0.5, 0.5]}}])
@pytest.mark.parametrize(("question", "risk"), [({"stay": "domain"}, 0), ({"reach": "x >= 3"}, 1)])
def test_a_set_that_no_run_leaves_decides_for_all_time(uncertain, question, risk):
    scenario = scenario_of({"x": "0.5*x"}, {"x": [0, 1]}, "unbounded", domain=LINE, extra=uncertain, **question)
    assert_around(verify(scenario, Grid(cells=64)), risk, 1e-12)


def test_all_time_takes_no_window_and_no_other_method():
    with pytest.raises(verifier.ScenarioError, match="finite `horizon`"):
        scenario_of({"x": 0}, {"x": 0}, "unbounded", avoid={"set": "x >= 1", "during": [0, 1]})
    with pytest.raises(verifier.UnsupportedError, match="finite `horizon`"):
        verify(scenario_of({"x": 0}, {"x": 0}, "unbounded", avoid="x >= 1"), verifier.Simulate())


def regulator(reward, **extra):
    extra = {"controller": {"define": {"u": "-0.5*x"}}, "reward": reward, **extra}
    return scenario_of({"x": "x + u"}, {"x": [0, 1]}, 4, std={"x": 0.3}, domain=LINE, stay="domain", extra=extra)


def test_the_cost_of_a_linear_regulator(tmp_path):
    def truth(x):
        return -2 * sum(0.25**step * x**2 + 0.12 * (1 - 0.25**step) for step in range(4))

    verify(regulator("-(x**2 + 4*u**2)"), Grid(tolerance=0.01)).save(tmp_path, picture=False)
    result, starts = verifier.load_result(tmp_path), np.linspace(-2, 2, 9)
    lower, upper = result.reward_at(starts[:, None])
    assert np.all(lower <= truth(starts)) and np.all(truth(starts) <= upper) and np.all(upper - lower < 0.2)
    assert truth(1) - 0.04 < result.expected_reward.lower <= truth(1)
    assert truth(0) <= result.expected_reward.upper < truth(0) + 0.04


@pytest.mark.parametrize("kind", ["next", "rate"])
def test_a_run_earns_nothing_once_it_has_ended(kind):
    extra = {"reward": "1 + t", "controller": {"period": 1}} if kind == "rate" else {"reward": "1 + t"}
    scenario = scenario_of(
        {"x": 0}, {"x": 0}, 2, kind=kind, std={"x": 1}, domain=LINE, reach="x >= 1", avoid="x <= -2", extra=extra
    )
    result, truth = verify(scenario, Grid(cells=400)), 1 + 2 * (norm.cdf(1) - norm.cdf(-2))
    assert truth - 0.03 < result.expected_reward.lower <= truth <= result.expected_reward.upper < truth + 0.03
    np.testing.assert_allclose(result.reward_at([[1.5], [-3]]), 0, atol=1e-12)


def test_the_rewards_bounds_hold_for_every_disturbance():
    lower, upper = verify(regulator("x", disturbance={"x": [-0.1, 0.2]}), Grid(cells=4000)).reward_at([[0]])
    assert -0.45 < lower[0] <= -0.425 and 0.85 <= upper[0] < 0.875


def test_the_reward_map_contains_simulated_means():
    scenario = verifier.load(DEMO, set={"reward": "-hypot(x - 1.25, y - 1.25) - 0.1*u**2", "property.horizon": 3})
    starts = np.random.default_rng(0).uniform(-2, 2, (6, 2))
    result = verify(scenario, Grid(cells=200))
    for start, lower, upper in zip(starts, *result.reward_at(starts), strict=True):
        states = runs_from(scenario, [start] * 20_000, record=True).states[:3]
        points = states.reshape(-1, 2)
        pushes = np.clip(scenario.networks["controller"](np.nan_to_num(points))[:, 0], -1, 1)
        earned = np.where(scenario.property.judge(points, 0)[0], 0, -np.hypot(*(points - 1.25).T) - 0.1 * pushes**2)
        sums = earned.reshape(len(states), -1).sum(axis=0)
        error = 5 * sums.std() / np.sqrt(len(sums))
        assert lower - error <= sums.mean() <= upper + error and upper - lower < 0.1
    assert len(result.plot_reward().axes) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "no `reward`"),
        ({"reward": "x", "property.stay": None}, "not bounded"),
        ({"reward": "1/x"}, "not bounded"),
        ({"reward": 1, "property.horizon": "unbounded", "property.reach": "x >= -1.5"}, "finite `horizon`"),
    ],
)
def test_a_reward_without_bounds_says_why(changes, message):
    result = verify(verifier.load(DEMO, set=changes), Grid(cells=8))
    with pytest.raises(verifier.UnsupportedError, match=message):
        _ = result.expected_reward


def test_the_safe_region_of_one_step():
    domain = {"x": [-2, 2], "y": [0, 3]}
    scenario = scenario_of(
        {"x": "x", "y": 1.5}, {"x": 0, "y": 1}, 1, std={"x": 0.2, "y": 0.1}, domain=domain, stay="domain", max_risk=0.01
    )
    result, border = verify(scenario, Grid(cells=128)), 2 - 0.2 * norm.isf(0.01)
    region = result.safe_region()
    assert region.claim == "proved" and 0.98 * 6 * border < region.volume <= 6 * border
    assert 1 - region.unsafe.mean() >= border / 2 and not (region.safe & region.unsafe).any()
    assert region.contains([[border - 0.01, 1], [border + 1e-9, 1], [0, 4]]).tolist() == [True, False, False]
    assert result.safe_region(0.2).volume > region.volume > SafeRegion.of(result, 1e-6, cells=64).volume
    assert "0.01" in region.figure().axes[0].get_title()
    for p in (2, "x", np.nan):
        with pytest.raises(verifier.ScenarioError, match="probability"):
            result.safe_region(p)
