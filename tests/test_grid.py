import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from support import CASES, DEMO, needs_cases, scenario_of, simulated_interval, write_random_network

import verifier
from verifier import Grid, verify

SQUARE = {"x": [-2, 2], "y": [-2, 2]}


def assert_around(result, truth, gap):
    assert result.claim == "proved"
    assert result.risk.lower <= truth <= result.risk.upper
    assert result.risk.upper - result.risk.lower <= gap


@pytest.mark.parametrize("std", [1e-7, 1e-3, 0.05, 0.5, 100])
@pytest.mark.parametrize("width", [1e-6, 0.013, 0.7])
def test_one_step_into_an_obstacle_off_the_grid_lines(std, width):
    face = 0.3217
    scenario = scenario_of(
        {"x": f"x + {face + 1 - std}", "y": "y"},
        {"x": -1, "y": 0},
        1,
        std={"x": std},
        domain={"x": [-2 - 9 * std, 2 + 9 * std], "y": [-1, 1]},
        avoid={"x": [face, face + width]},
    )
    truth = norm.sf(1) - norm.sf(1 + width / std)
    result = verify(scenario, Grid(cells=64))
    assert result.risk.lower <= truth * (1 + 1e-7) and truth * (1 - 1e-7) <= result.risk.upper
    assert result.risk.upper - result.risk.lower <= 1e-3 * truth + 1e-9


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_independent_steps_in_any_number_of_states(size):
    names = "xyzw"[:size]
    scenario = scenario_of(
        dict.fromkeys(names, 0.1),
        dict.fromkeys(names, 0),
        5,
        std=dict.fromkeys(names, 0.4),
        domain={name: [-1, 1] for name in names},
        stay="domain",
    )
    truth = 1 - (norm.cdf(0.9 / 0.4) - norm.cdf(-1.1 / 0.4)) ** (5 * size)
    assert_around(verify(scenario, Grid(cells=6)), truth, 1e-4)


@pytest.mark.parametrize("depth", [2, 6, 11])
def test_a_linear_loop_has_its_gaussian_tail_however_rare(depth):
    spread = 0.1 * np.sqrt(sum(0.64**step for step in range(4)))
    limit = 0.8**4 * 0.5 + depth * spread
    scenario = scenario_of(
        {"x": "0.8*x"},
        {"x": [0, 0.5]},
        4,
        std={"x": 0.1},
        domain={"x": [-3, 3]},
        avoid={"set": f"x >= {limit}", "during": [4, 4]},
        max_risk=1.5 * norm.sf(depth),
    )
    result = verify(scenario, Grid())
    assert_around(result, norm.sf(depth), 1.5 * norm.sf(depth))
    assert result.verdict == "safe"
    assert result.finding.start[0] == pytest.approx(0.5, abs=0.01)


def test_failure_is_within_the_horizon_not_at_it():
    scenario = scenario_of(
        {"x": "x + 1"}, {"x": 0}, 2, std={"x": 0.1}, domain={"x": [-1, 4]}, avoid={"x": [0.5, 1.5]}, max_risk=0.5
    )
    result = verify(scenario, Grid())
    assert result.verdict == "unsafe" and result.risk.lower > 0.99999


def test_a_state_without_noise():
    scenario = scenario_of(
        {"x": "x + y", "y": "y"},
        {"x": 0, "y": 0},
        3,
        std={"y": 0.2},
        domain={"x": [-3, 3], "y": [-2, 2]},
        avoid={"set": "x >= 0.5", "during": [3, 3]},
    )
    assert_around(verify(scenario, Grid(cells=512)), norm.sf(0.5 / (0.2 * np.sqrt(5))), 0.04)


def test_an_uncertain_constant_does_not_spread():
    scenario = scenario_of(
        {"x": "y", "y": "y"},
        {"x": 0, "y": [0, 0.5]},
        30,
        std={"x": 0.5},
        domain={"x": [-2, 2], "y": [0, 0.5]},
        stay="domain",
    )
    assert_around(verify(scenario, Grid(cells=(8, 64))), 1 - (norm.cdf(3) - norm.cdf(-5)) ** 30, 0.003)


def test_reach_ends_the_run_and_an_overlapping_failure_counts():
    scenario = scenario_of(
        {"x": 0}, {"x": 0}, 3, std={"x": 1}, domain={"x": [-9, 9]}, reach={"x": [0.5, 2]}, avoid={"x": [1.5, 9]}
    )
    arrives, goes_on = norm.cdf(1.5) - norm.cdf(0.5), norm.cdf(0.5)
    assert_around(verify(scenario, Grid(cells=50)), 1 - arrives * (1 + goes_on + goes_on**2), 1e-6)


def test_time_in_sets_and_dynamics():
    scenario = scenario_of(
        {"x": "x + t"}, {"x": 0}, 3, std={"x": 0.5}, domain={"x": [-5, 9]}, stay="x <= t*(t - 1)/2 + 1"
    )
    # Given the walk's second point, its first is a bridge and its third one more step.
    kept = quad(lambda x: norm.pdf(x, 0, 0.5**0.5) * norm.cdf(1, x / 2, 0.125**0.5) * norm.cdf(1, x, 0.5), -9, 1)[0]
    assert_around(verify(scenario, Grid(cells=4000)), 1 - kept, 1e-4)


@pytest.mark.parametrize(
    ("initial", "horizon", "risk"),
    [({"x": [0, 1], "y": 0}, 3, 1), ({"x": 0, "y": 0}, 0, 0), ([{"x": 0, "y": 0}, {"x": 1.23, "y": 0.77}], 0, 1)],
)
def test_time_zero_counts_and_sets_are_closed(initial, horizon, risk):
    scenario = scenario_of(
        {"x": -1, "y": 0}, initial, horizon, std={"x": 0.01, "y": 0.01}, domain=SQUARE, avoid={"x": [1, 1.5]}
    )
    result = verify(scenario, Grid(cells=16))
    assert result.risk == (risk, risk)
    np.testing.assert_array_equal(result.risk_at([[1, 0], [1.5, 5], [3, 0]]), [[1, 1, 0], [1, 1, 1]])


def test_touching_counts_on_an_axis_without_noise():
    scenario = scenario_of(
        {"x": "min(x + 1, 1)", "y": 0}, {"x": 0.5, "y": 0}, 1, std={"y": 0.1}, domain=SQUARE, avoid={"x": [1, 2]}
    )
    assert verify(scenario, Grid(cells=8)).risk.upper == 1


def test_a_round_initial_set_is_not_its_bounding_box():
    scenario = scenario_of(
        {"x": "x + y", "y": 0},
        "x*x + y*y <= 0.25",
        1,
        std={"x": 0.2},
        domain={"x": [-3, 3], "y": [-1, 1]},
        avoid="x >= 1",
    )
    assert_around(verify(scenario, Grid(cells=256)), norm.sf((1 - np.sqrt(0.5)) / 0.2), 0.03)


def test_an_undefined_loop_is_never_safe():
    scenario = scenario_of(
        {"x": "clip(sqrt(x), 0, 0.1)"},
        {"x": 0.1},
        3,
        std={"x": 0.2},
        domain={"x": [-3, 3]},
        stay="domain",
        max_risk=0.1,
    )
    result = verify(scenario, Grid(cells=200))
    assert result.verdict == "unknown" and result.risk.upper > simulated_interval(scenario, [0.1])[0]


def test_leaving_the_domain_is_undecided_and_the_reason_says_so():
    scenario = scenario_of(
        {"x": "x + 1"}, {"x": 0}, 5, std={"x": 0.1}, domain={"x": [-1, 2]}, avoid={"x": [50, 51]}, max_risk=0.1
    )
    result = verify(scenario, Grid())
    assert (result.verdict, result.risk, result.stopped) == ("unknown", (0, 1), None)
    assert "Enlarge the domain" in result.reason
    assert "Enlarge" not in verify(verifier.load(DEMO), Grid(cells=16)).reason


def random_set(generator):
    x, y = generator.uniform(-1.5, 1.5, 2).tolist()
    a, b = generator.choice([1e-3, 0.3, 0.9], 2).tolist()
    forms = [
        {"x": [x, x + a], "y": [y, y + b]},
        f"hypot(x - {x}, y - {y}) <= {a}",
        {"polygon": [[x, y], [x + a, y + 0.2], [x, y + 0.2 + b]]},
    ]
    return forms[generator.integers(3)]


@pytest.mark.parametrize("seed", range(40))
def test_random_loops_contain_their_simulated_risk(seed, tmp_path):
    generator = np.random.default_rng(seed)
    write_random_network(tmp_path / "net.onnx", [2, 8, 2], [["Relu", "Tanh", "Sigmoid"][seed % 3]], generator)
    horizon = int(generator.integers(1, 7))
    question = {"avoid": [random_set(generator), {"set": random_set(generator), "during": [1, (horizon + 1) // 2]}]}
    question |= [{}, {"stay": "domain"}, {"stay": "x + y <= 1.7"}, {"reach": "y >= 0.4 - 0.1*t", "stay": "domain"}][
        seed % 4
    ]
    scenario = scenario_of(
        {"x": "0.8*x + 0.3*sin(y) + 0.3*clip(a, -1, 1)", "y": "where(x > 0.3, 0.7, 0.9)*y + 0.3*b"},
        {"x": [-0.3, -0.1], "y": [0, 0.2]},
        horizon,
        std={"x": generator.choice([0, 1e-4, 0.03, 0.3]), "y": generator.choice([1e-3, 0.1, 0.5])},
        domain=SQUARE,
        extra={"controller": {"network": {"file": tmp_path / "net.onnx", "outputs": ["a", "b"]}}},
        **question,
    )
    result = verify(scenario, Grid(cells=generator.choice([7, 40, 150], 2)))
    starts = np.vstack([result.finding.start, [-0.1, 0.2], generator.uniform(-2, 2, (8, 2))])
    least, most = np.array([simulated_interval(scenario, start) for start in starts]).T
    lower, upper = result.risk_at(starts)
    assert np.all(lower <= most) and np.all(least <= upper)
    assert result.risk.lower <= most[0] and least[:2].max() <= result.risk.upper


def test_the_gap_halves_with_the_cells_and_beats_the_interval_model():
    scenario, points = verifier.load(DEMO), np.random.default_rng(0).uniform(-2, 2, (4000, 2))
    gaps = [np.diff(verify(scenario, Grid(cells=count)).risk_at(points), axis=0).mean() for count in (32, 64, 128, 256)]
    assert gaps[0] < 0.157 and gaps[1] < 0.062  # Storm's, from benchmarks/storm.py
    assert np.all(np.divide(gaps[1:], gaps[:-1]) < 0.55)


def test_the_curve_holds_the_risk_of_each_shorter_horizon():
    scenario = scenario_of({"x": 0}, {"x": 0}, 6, std={"x": 0.5}, domain={"x": [-1, 1]}, stay="domain")
    steps, lower, upper = verify(scenario, Grid(cells=10)).finding.arrays["curve"].T
    assert steps.tolist() == list(range(7))
    np.testing.assert_allclose([lower, upper], [1 - (1 - 2 * norm.sf(2)) ** steps] * 2, atol=1e-6)


def test_refinement_goes_on_to_a_tolerance():
    result = verify(verifier.load(DEMO), Grid(tolerance=0.05))
    assert 0.95 * result.risk.upper <= result.risk.lower <= 0.00479 <= result.risk.upper


def test_refinement_spends_its_cells_where_the_runs_go():
    scenario = scenario_of(
        {"x": "0.5*x", "y": "0.5*y"},
        {"x": 0, "y": 0},
        4,
        std={"x": 0.1, "y": 0.1},
        domain={"x": [-40, 40], "y": [-40, 40]},
        avoid={"set": "x >= 0.3", "during": [4, 4]},
    )
    result = verify(scenario, Grid(tolerance=0.02))
    truth = norm.sf(3 / np.sqrt(sum(0.25**step for step in range(4))))
    assert_around(result, truth, 0.021 * truth)
    across, along = (result.finding.arrays[f"edges_{axis}"] for axis in range(2))
    assert np.mean(np.abs(across) < 2) > 0.5 and len(across) > len(along)


@pytest.mark.parametrize(("name", "cells"), [("car", (30, 30, 24)), ("cart-pole", 10)])
def test_our_scenarios_have_three_times_their_risk_as_the_limit(name, cells):
    scenario = verifier.load(DEMO.with_name(f"{name}.yaml"))
    simulated, proved = verify(scenario, verifier.Simulate(runs=30_000)).risk, verify(scenario, Grid(cells=cells)).risk
    assert simulated.lower <= scenario.property.max_risk / 3 <= simulated.upper
    assert 0 < proved.lower <= simulated.upper and simulated.lower <= proved.upper


def test_six_states_share_their_sweeps():
    names = [f"x{index}" for index in range(6)]
    box = {name: [-1, 1] for name in names}
    equations = {name: f"0.7*{name} - 0.1*{names[index - 5]}" for index, name in enumerate(names)}
    scenario = scenario_of(equations, box, 3, std=dict.fromkeys(names, 0.15), domain=box, stay="domain")
    starts = np.random.default_rng(0).uniform(-1, 1, (12, 6))
    lower, upper = verify(scenario, Grid(cells=6)).risk_at(starts)
    least, most = np.array([simulated_interval(scenario, start) for start in starts]).T
    assert np.all(lower <= most) and np.all(least <= upper) and np.mean(upper - lower) < 0.15


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"domain.y": None}, "bounds every state"),
        ({"noise": {name: {"values": list(range(70))} for name in "xy"}}, "combinations"),
        ({"property.horizon": "unbounded", "plant.next.x": "x + dt*u*cos(t)"}, "uses `t`"),
    ],
)
def test_the_grid_says_why_it_does_not_fit(changes, message):
    with pytest.raises(verifier.UnsupportedError, match=message):
        verify(verifier.load(DEMO, set=changes), Grid())


@pytest.mark.parametrize("cells", [10**6, (10**12, 1), 10**400])
def test_a_grid_too_large_for_memory_is_refused(cells):
    with pytest.raises(verifier.ScenarioError, match="GB of memory"):
        verify(verifier.load(DEMO), Grid(cells=cells))


@needs_cases
@pytest.mark.parametrize(
    ("name", "risk", "verdict"),
    [
        ("navigation", 0.00479, "safe"),
        ("navigation-rare", 5.9e-10, "safe"),
        ("navigation-reach", 0.0150, "safe"),
        ("pendulum", 0.000614, "safe"),
        ("ground-robot", 0.000453, "safe"),
        ("ground-robot-buggy", 0.673, "unsafe"),
        ("double-integrator", 0.159, "unsafe"),
    ],
)
def test_reference_risks(name, risk, verdict):
    scenario = verifier.load(CASES / "noisy" / f"{name}.yaml")
    assert_around(verify(scenario, Grid(cells=512)), risk, 7 * risk)
    assert verify(scenario, Grid()).verdict == verdict


@pytest.mark.parametrize("std", [1e-100, 1e-20, 0.01])
def test_a_risk_too_small_to_resolve_ends_the_refinement(std):
    scenario = scenario_of({"x": "x"}, {"x": 0}, 2, std={"x": std}, domain={"x": [-4, 4]}, stay="domain", max_risk=0)
    result = verify(scenario, Grid())
    assert result.risk.upper < 1e-12 and "too small to resolve" in result.reason
