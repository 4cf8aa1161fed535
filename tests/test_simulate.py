import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.stats import binomtest, norm
from support import runs_from, scenario_of

import verifier
from closedloop.montecarlo import binomial_interval


def sampled(period, **define):
    return {"controller": {"period": period, "define": define} if define else {"period": period}}


@pytest.mark.parametrize(("failures", "runs"), [(0, 10), (3, 50), (50, 50), (17, 100_000)])
def test_the_interval_is_clopper_and_pearsons(failures, runs):
    expected = binomtest(failures, runs).proportion_ci(0.99, method="exact")
    assert binomial_interval(failures, runs, 0.99) == pytest.approx(tuple(expected), rel=1e-6)


@pytest.mark.parametrize(
    ("question", "fails"),
    [
        ({"avoid": {"x": 0}}, True),
        ({"avoid": "x >= 4"}, True),
        ({"avoid": "x >= 5"}, False),
        ({"stay": "x <= 4"}, False),
        ({"reach": {"x": 4}}, False),
        ({"reach": {"x": 5}}, True),
        ({"reach": {"x": 2}, "avoid": {"x": 3}}, False),
        ({"reach": {"x": 2}, "avoid": {"x": 2}}, True),
        ({"avoid": {"set": "x >= 3", "during": [0, 2]}}, False),
        ({"avoid": {"set": "x <= 2", "during": [2, 3]}}, True),
        ({"stay": {"all": [{"set": "x >= 3", "during": [3, 4]}, {"set": "x <= 1", "during": [0, 1]}]}}, False),
        ({"reach": {"set": {"x": 1}, "during": [2, 4]}}, True),
        ({"stay": "x == t"}, False),
        ({"avoid": "sqrt(2 - x) >= 9"}, True),
    ],
)
def test_the_meaning_of_a_property(question, fails):
    assert runs_from(scenario_of({"x": "x + 1"}, {"x": 0}, 4, **question), [[0]]).failed.item() == fails


@pytest.mark.parametrize(
    ("noise", "equation", "risk"),
    [
        ({"x": {"std": 0.5}}, "x", norm.sf(2)),
        ({"x": {"uniform": [-1, 1.5]}}, "x", 0.2),
        ({"x": {"values": [0, 1, 2], "weights": [0.7, 0.2, 0.1]}}, "x", 0.3),
        ({"w": {"std": 1}}, "x + w*w", 2 * norm.sf(1)),
    ],
)
def test_each_kind_of_noise_gives_its_risk(noise, equation, risk):
    scenario = scenario_of({"x": equation}, {"x": 0}, 1, avoid="x >= 1", max_risk=0.9, extra={"noise": noise})
    result = verifier.verify(scenario, verifier.Simulate(runs=100_000))
    assert result.risk.lower <= risk <= result.risk.upper < result.risk.lower + 0.01
    assert (result.verdict, result.claim, result.confidence) == ("unknown", "statistical", 0.99)


def test_the_search_finds_an_inner_worst_start_and_the_worst_disturbance():
    scenario = scenario_of(
        {"x": "1 - (x - 0.3)**2"},
        {"x": [-1, 1]},
        1,
        std={"x": 0.1},
        avoid={"set": "x >= 1.3", "during": [1, 1]},
        extra={"disturbance": {"x": [-0.1, 0.1]}},
    )
    result = verifier.verify(scenario, verifier.Simulate(runs=20_000))
    assert result.finding.start[0] == pytest.approx(0.3, abs=0.05)
    assert result.risk.lower <= norm.sf(2) <= result.risk.upper


def test_runs_are_seeded():
    scenario = scenario_of({"x": "x"}, {"x": [0, 0.1]}, 3, std={"x": 0.5}, avoid="x >= 1")
    first, again, other = (verifier.verify(scenario, verifier.Simulate(seed=seed)).risk for seed in (1, 1, 2))
    assert first == again != other


def test_without_noise_one_failure_means_a_risk_of_one():
    scenario = scenario_of({"x": "x"}, {"x": 0}, 5, avoid="x >= 4.9", extra={"disturbance": {"x": [-1, 1]}})
    risk = verifier.verify(scenario, verifier.Simulate(runs=500)).risk
    assert 0 < risk.lower < risk.upper == 1


def test_a_sampled_controller_is_held_for_a_period():
    equations = {"x": "v", "v": "u - sin(x) + cos(t)"}
    scenario = scenario_of(
        equations, {"x": 1, "v": 0}, 2.05, kind="rate", avoid="x >= 9", extra=sampled(0.1, u="-2*x - v")
    )
    runs, state = runs_from(scenario, [[1, 0]], record=True), np.array([1.0, 0.0])
    for step in range(21):
        span, held = (step / 10, min(step / 10 + 0.1, 2.05)), -2 * state[0] - state[1]
        rate = lambda t, s, u=held: [s[1], u - np.sin(s[0]) + np.cos(t)]  # noqa: E731
        state = solve_ivp(rate, span, state, rtol=1e-11, atol=1e-12).y[:, -1]
    assert runs.times[-1] == 2.05
    np.testing.assert_allclose(runs.states[-1, 0], state, atol=1e-8)


@pytest.mark.parametrize(("rate", "end"), [("u", np.exp(-1)), ("-3000*(x - 2)", 2), ("where(x > 0.5, -1, 1)", 0.5)])
def test_continuous_stiff_and_switching_rates(rate, end):
    scenario = scenario_of({"x": rate}, {"x": 1}, 1, kind="rate", avoid="x >= 9", extra=sampled(0, u="-x"))
    assert runs_from(scenario, [[1]], record=True).states[-1].item() == pytest.approx(end, abs=3e-4)


def test_a_run_that_blows_up_fails_and_spares_the_others():
    runs = runs_from(
        scenario_of({"x": "x*x"}, {"x": [0, 3]}, 1, kind="rate", avoid="x <= -1"), [[3], [0.5]], record=True
    )
    assert runs.failed.tolist() == [True, False]
    assert runs.states[-1, 1, 0] == pytest.approx(1)


@pytest.mark.parametrize("avoid", [{"x": [0.4, 0.45]}, {"set": {"x": [0.3, 0.4]}, "during": [0.3217, 0.3217]}])
def test_instants_between_samples_count(avoid):
    scenario = scenario_of({"x": "u"}, {"x": 0}, 2, kind="rate", avoid=avoid, extra=sampled(1, u="1"))
    assert runs_from(scenario, [[0]]).failed.item()


def test_noise_lands_at_the_end_of_each_whole_period():
    extra = {**sampled(0.1), "noise": {"x": {"values": [1]}}}
    for horizon, landings in ((0.3, 3), (0.35, 3), (5, 50)):
        scenario = scenario_of({"x": 0}, {"x": 0}, horizon, kind="rate", avoid="x >= 99", extra=extra)
        assert runs_from(scenario, [[0]], record=True).states[-1].item() == landings


@pytest.mark.parametrize("covariance", [[[0.04, -0.03], [-0.03, 0.09]], [[0.01, 0.03], [0.03, 0.09]], [[0, 0], [0, 1]]])
def test_correlated_noise_has_its_covariance(covariance):
    extra = {"noise": {"x, gust": {"cov": covariance}}}
    scenario = scenario_of({"x": 0, "y": "gust"}, {"x": 0, "y": 0}, 1, avoid="x >= 99", extra=extra)
    ends = runs_from(scenario, np.zeros((100_000, 2)), record=True).states[-1]
    np.testing.assert_allclose(np.cov(ends.T), covariance, rtol=0.03)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ({"x, y": {"cov": [[1, 2], [2, 1]]}}, "semidefinite"),
        ({"x, y": {"cov": [[0, 1], [1, 1]]}}, "semidefinite"),
        ({"x, y": {"cov": [[1, 0.1], [0.2, 1]]}}, "symmetric"),
        ({"x": {"cov": [[1, 0], [0, 1]]}}, "1 rows"),
        ({"x, y": {"std": 1}}, "needs `cov`"),
        ({"x, y": {"cov": [[1, 0], [0, 1]]}, "y": {"std": 1}}, "twice"),
        ({"x, yy": {"cov": [[1, 0], [0, 1]]}}, "nothing in the loop uses it"),
    ],
)
def test_a_slip_in_correlated_noise_is_refused(noise, message):
    with pytest.raises(verifier.ScenarioError, match=message):
        scenario_of({"x": 0, "y": 0}, {"x": 0, "y": 0}, 1, avoid="x >= 9", extra={"noise": noise})
