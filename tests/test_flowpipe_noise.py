"""Bounds on the risk from both sides, in many states and from a random start."""

from fractions import Fraction

import numpy as np
import pytest
from onnx import helper
from scipy.linalg import solve_discrete_are
from scipy.stats import multivariate_normal, norm
from support import graph_of, runs_from, scenario_of, simulated_interval, write_model, write_random_network

import verifier
from abstraction.flowpipe.carry import carry
from abstraction.flowpipe.course import Effort
from abstraction.flowpipe.lower import least_risks
from abstraction.flowpipe.unfold import unfolded
from abstraction.flowpipe.union import Events
from closedloop.enclose import count_ranges, enclose_forms
from closedloop.method import Budget
from closedloop.montecarlo import binomial_interval
from closedloop.simulate import scatter
from verifier import Flowpipe, verify

STATES, INPUTS = 50, 4


def big_loop(folder, controller, horizon, **question):
    """An unstable plant under its LQR gain as a ReLU network, or a stable one under a random network."""
    generator, axes = np.random.default_rng(0), np.arange(STATES)
    matrix, inputs = generator.normal(size=(STATES, STATES)), generator.normal(size=(STATES, INPUTS)) / STATES**0.5
    matrix *= (1.02 if controller == "lqr" else 0.8) / np.abs(np.linalg.eigvals(matrix)).max()
    cost = solve_discrete_are(matrix, inputs, np.eye(STATES), np.eye(INPUTS))
    gain = np.linalg.solve(np.eye(INPUTS) + inputs.T @ cost @ inputs, inputs.T @ cost @ matrix)
    if controller == "lqr":
        nodes = [("MatMul", ["input", "w"], ["z"]), ("Relu", ["z"], ["h"]), ("MatMul", ["h", "v"], ["output"])]
        weights = {"w": np.hstack([gain.T, -gain.T]), "v": np.vstack([-np.eye(INPUTS), np.eye(INPUTS)])}
        write_model(folder / "k.onnx", [helper.make_node(*node) for node in nodes], weights, ["batch", STATES])
    else:
        write_random_network(folder / "k.onnx", [STATES, 32, INPUTS], ["Relu"], generator, scale=0.5)
    covariance = 1e-4 * 0.7 ** np.abs(axes - axes[:, None])
    data = {"state": {"x": STATES}, "constants": {"A": matrix, "B": inputs, "S": covariance}}
    data |= {"controller": {"network": {"file": folder / "k.onnx", "outputs": {"u": INPUTS}}}}
    data |= {"plant": {"next": {"x": "A @ x + B @ u"}}, "noise": {"x": {"cov": "S"}}, "initial": {"x": [-0.01, 0.01]}}
    scenario = verifier.Scenario.from_dict({**data, "property": {"horizon": horizon, **question}})
    return scenario, matrix - inputs @ gain, covariance


@pytest.mark.parametrize(("room", "verdict"), [(1.1, "safe"), (0.9, "unsafe")])
def test_fifty_states_under_a_relu_gain_are_decided_within_a_tenth_of_the_exact_risk(room, verdict, tmp_path):
    _, closed, noise = big_loop(tmp_path, "lqr", 1, avoid="x[0] >= 1")
    powers = [np.linalg.matrix_power(closed, step)[0] for step in range(13)]
    risk = norm.sf((0.07 - 0.01 * np.abs(powers[12]).sum()) / np.sqrt(sum(row @ noise @ row for row in powers[:12])))
    avoid = {"set": {"x[0]": [0.07, 1]}, "during": [12, 12]}
    result = verify(big_loop(tmp_path, "lqr", 12, avoid=avoid, max_risk=room * risk)[0])
    assert result.verdict == verdict and result.risk.lower <= risk <= result.risk.upper


@pytest.mark.parametrize(
    ("controller", "edge", "verdict"),
    [("lqr", 0.18, "safe"), ("lqr", 0.09, "unsafe"), ("random", 0.9, "safe"), ("random", 0.07, "unsafe")],
)
def test_fifty_states_stay_in_a_box_or_do_not(controller, edge, verdict, tmp_path):
    scenario = big_loop(tmp_path, controller, 20, stay=f"max(abs(x)) <= {edge}", max_risk=0.01)[0]
    result = verify(scenario)
    least, most = simulated_interval(scenario, result.finding.start or np.zeros(STATES), 1000)
    assert result.verdict == verdict and result.risk.lower <= most and least <= result.risk.upper


def test_gaussian_symbols_count_by_their_norm_where_a_relaxation_needs_a_range():
    graph, generators = graph_of("relu(2*x + y - 1)"), np.full((1, 3, 100), 0.02)
    plain, round_ = (
        enclose_forms(graph, np.zeros((1, 3)), generators, gaussian=slice(0, stop)).upper[0, 0] for stop in (0, 96)
    )
    assert (plain, round_, count_ranges(graph)) == (pytest.approx(5), 0, 2)
    upper = enclose_forms(graph, np.zeros((1, 3)), generators, gaussian=slice(0, 64)).upper[0, 0]
    assert upper == pytest.approx(0.06 * (8 + 36) - 1)


@pytest.mark.parametrize("memory", [0, 0.6, 0.95, -0.9])
def test_the_chance_of_any_event_is_bounded_closely_from_below(memory):
    events, steps = Events(2), np.arange(8)
    for _ in steps:
        events.add(np.array([2.0]), np.array([[1.0, 0]]))
        events.mix(np.array([[memory, np.sqrt(1 - memory**2)]]))
    truth = 1 - multivariate_normal(cov=memory ** np.abs(steps - steps[:, None]), seed=0, abseps=1e-3).cdf(
        np.full(8, 2.0)
    )
    assert 0.45 * truth <= events.chance(1) <= truth


QUESTIONS = [
    {"stay": "abs(x - y) <= 0.52"},
    {"avoid": {"x": [0.48, 0.7], "y": [-0.1, 2]}},
    {"reach": "x <= 0.15", "avoid": "y >= 0.1"},
    {"stay": {"polygon": [[-1, -1], [0.6, -0.3], [0.55, 0.3], [-1, 1]]}, "reach": "x + y <= 0.05"},
]


@pytest.mark.parametrize("seed", range(8))
def test_simulated_risks_lie_between_the_bounds(seed):
    kind, rates = ("next", "rate")[seed // 4], {"x": "y - x + u/4", "y": "0.2*sin(x) - y + v"}
    equations = rates if kind == "rate" else {name: f"{name} + ({rate})/4" for name, rate in rates.items()}
    control = ["tanh(x + e)", "where(x + e > 0.5, 0.5, 0.3)"][seed % 2]
    extra = {"controller": {"define": {"u": control}, **({"period": 0.25} if kind == "rate" else {})}}
    extra["noise"] = {"x": {"std": 0.04}, "y": {"std": 0.03}, "e": {"std": 0.05}, "v": {"values": [-0.02, 0.02]}}
    start, horizon = {"x": {"mean": 0.5, "std": 0.02}, "y": {"uniform": [-0.01, 0]}}, 4 if kind == "next" else 1
    scenario = scenario_of(equations, start, horizon, kind=kind, extra=extra, max_risk=0.02, **QUESTIONS[seed % 4])
    starts = scatter(
        scenario, scenario.initial.sample(1, np.random.default_rng(0)).repeat(3000, 0), np.random.default_rng(1)
    )
    least, most = binomial_interval(int(runs_from(scenario, starts).failed.sum()), 3000, 1 - 1e-6)
    box = np.array([[0.5, -0.01]]), np.array([[0.5, 0]])
    for branches in (4, 1):
        effort = Effort(Fraction(1, 16), 8, branches)
        lower = max(risk for risk, _ in least_risks(scenario, effort, Budget()))
        assert lower <= most and least <= carry(scenario, box, effort, 1, Budget()).risk[0]
    assert lower > 0.1 * least > 0


@pytest.mark.parametrize(("room", "verdict"), [(1.06, "safe"), (0.94, "unsafe")])
@pytest.mark.parametrize(("kind", "gain"), [("next", 1.5**2), ("rate", np.exp(3))])
def test_a_random_start_has_its_exact_risk(kind, gain, room, verdict):
    start, risk = {"x": {"mean": 0, "std": 0.1}, "y": [0, 0.2]}, norm.sf(2.5)
    avoid = {"set": f"x + y >= {0.25 * gain + 0.2}", "during": [2, 2]}
    equations = {"x": "1.5*x", "y": "y" if kind == "next" else "0"}
    result = verify(scenario_of(equations, start, 2, kind=kind, avoid=avoid, max_risk=room * risk), Flowpipe())
    assert result.verdict == verdict and result.risk.lower <= risk <= result.risk.upper
    assert result.risk_at([[0.2, 0.2], [0.3, 0.2]])[1].tolist() == [0, 1]


def test_a_rare_branch_is_charged_its_chance():
    scenario = scenario_of({"x": "where(x > 0.35, 9, 0)"}, {"x": 0}, 3, std={"x": 0.1}, avoid="x >= 1", max_risk=0.01)
    truth = 1 - norm.cdf(3.5) ** 2
    assert truth <= verify(scenario, Flowpipe()).risk.upper <= truth + 2e-4


def test_a_random_mode_counts_as_its_worst():
    start, extra = {"x": 0, "m": {"values": [0, 2]}}, {"discrete": {"m": [0, 2]}}
    ask = {"equations": {"x": "x + m", "m": "m"}, "initial": start, "horizon": 1, "max_risk": 0.1, "extra": extra}
    assert verify(scenario_of(**ask, avoid={"x": [0.5, 1.5]}), Flowpipe()).risk.upper == 0
    assert verify(scenario_of(**ask, avoid={"x": [1.5, 2.5]}), Flowpipe()).risk == (0, 1)


@pytest.mark.parametrize(
    "written",
    ["abs(x) <= 0.5", "max(abs(x), y) >= 0.5", "abs(x - y) + y <= 0.3", "min(x, 2 - y, abs(y)) <= max(x*y, 0.2)"],
)
def test_unfolding_leaves_a_set_as_it_was(written):
    question = scenario_of({"x": "x", "y": "y"}, {"x": 0, "y": 0}, 1, avoid=written).property
    points = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    before, after = (each.judge(points, 0)[0] for each in (question, unfolded(question)))
    assert 0 < before.mean() < 1 and np.array_equal(before, after)
