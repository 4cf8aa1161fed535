"""The grid on loops with discrete and periodic states, decisions, controller states, time and random starts."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from support import runs_from, scenario_of

import verifier
from closedloop.montecarlo import binomial_interval
from closedloop.simulate import scatter
from verifier import Grid, verify


def assert_around(result, truth, gap):
    assert result.claim == "proved"
    assert result.risk.lower <= truth <= result.risk.upper <= result.risk.lower + gap * truth


def assert_meets_runs(scenario, bounds, starts, runs, seed=0):
    """Each pair of bounds meets an interval that holds the risk from its start but for one time in ten million."""
    failed = runs_from(scenario, starts, seed).failed.reshape(-1, runs).sum(axis=1)
    for lower, upper, failures in zip(*bounds, failed, strict=True):
        least, most = binomial_interval(int(failures), runs, 1 - 1e-7)
        assert lower <= most and least <= upper


def assert_meets_simulation(result, runs):
    scenario = result.scenario
    starts = scatter(scenario, np.tile(result.finding.start, (runs, 1)), np.random.default_rng(1))
    assert_meets_runs(scenario, [[result.risk.lower], [result.risk.upper]], starts, runs)


@pytest.mark.parametrize("coin", [{"values": [0, 1], "weights": [0.3, 0.7]}, {"uniform": [0, 1]}])
def test_a_markov_chain_is_exact(coin):
    extra = {"discrete": {"k": [0, 1, 2, 3]}, "noise": {"r": coin}}
    scenario = scenario_of(
        {"k": "clip(k + where(r < 0.3, 1, -1), 0, 3)"}, {"k": [0, 1]}, 9, extra=extra, avoid={"k": 3}
    )
    risks = [Fraction(0)] * 3 + [Fraction(1)]
    for _ in range(9):
        risks[:3] = [Fraction(3, 10) * risks[k + 1] + Fraction(7, 10) * risks[max(k - 1, 0)] for k in range(3)]
    result = verify(scenario, Grid())
    assert_around(result, float(risks[1]), 1e-12)
    for bound in result.risk_at([[0], [1], [2], [3]]):
        assert bound == pytest.approx(list(map(float, risks)), rel=1e-12)
    assert np.array_equal(result.risk_at([[-1], [7]]), [[0, 0], [1, 1]])


def test_a_cell_that_straddles_a_decision_does_not_go_between_its_branches():
    equations, domain = {"x": "select(argmax(x, y), 0.9, -0.9)", "y": "x"}, {"x": [-1, 1], "y": [-1, 1]}
    avoid = {"set": {"x": [-0.5, 0.5]}, "during": [1, 4]}
    scenario = scenario_of(equations, domain, 4, domain=domain, avoid=avoid)
    assert verify(scenario, Grid(cells=8)).verdict == "safe"


@pytest.mark.parametrize("depth", [2.5, 6])
def test_a_delayed_loop_with_lost_packets_is_a_mixture_of_gaussians(depth):
    extra = {
        "state": ["x", "seen"],
        "controller": {"define": {"y": "where(sent == 1, x, seen)"}, "next": {"seen": "y"}},
        "noise": {"x": {"std": 0.1}, "sent": {"values": [0, 1], "weights": [0.25, 0.75]}},
    }
    edge, domain = 0.15 * depth, {"x": [-1.4, 1.4], "seen": [-1.4, 1.4]}
    avoid = {"set": f"x >= {edge}", "during": [4, 4]}
    scenario = scenario_of(
        {"x": "x - 0.6*y"}, {"x": 0.2, "seen": 0}, 4, extra=extra, domain=domain, avoid=avoid, max_risk=1e-9
    )
    truth = 0.0
    for sent in itertools.product([0, 1], repeat=4):
        mean, covariance = np.array([0.2, 0]), np.zeros((2, 2))
        for arrives in sent:
            step = np.array([[0.4, 0], [1, 0]] if arrives else [[1, -0.6], [0, 1]])
            mean, covariance = step @ mean, step @ covariance @ step.T + np.diag([0.01, 0])
        truth += 0.75 ** sum(sent) * 0.25 ** (4 - sum(sent)) * norm.sf(edge, mean[0], covariance[0, 0] ** 0.5)
    coarse, fine = (verify(scenario, Grid(cells=cells)) for cells in (120, 240))
    assert_around(fine, truth, 0.012 * depth**2)
    assert fine.risk.upper - fine.risk.lower < (coarse.risk.upper - coarse.risk.lower) / 3.5


@pytest.mark.parametrize("noise", [{"std": 0.3}, {"std": 5}, {"std": 0.002}, {"uniform": [-0.5, 8]}])
def test_mass_that_crosses_the_seam_comes_in_at_the_other_side(noise):
    extra = {"periodic": {"a": ["-pi", "pi"]}, "noise": {"a": noise}}
    avoid = {"set": {"a": [3.1, 3.404]}, "during": [2, 2]}
    scenario = scenario_of({"a": "where(t == 0, a, 3.4)"}, {"a": 1}, 2, extra=extra, avoid=avoid)
    ends = np.array([[-0.3], [0.004]]) + 2 * np.pi * np.arange(-20, 21)
    chances = norm.cdf(ends, 0, noise["std"]) if "std" in noise else np.clip((ends + 0.5) / 8.5, 0, 1)
    assert_around(verify(scenario, Grid(cells=400)), np.diff(chances, axis=0).sum(), 0.06)


@pytest.mark.parametrize(
    ("start", "truth"),
    [
        ({"mean": 0.1, "std": 0.2}, norm.sf(0.5, 0.1, 0.2) + norm.cdf(-0.5, 0.1, 0.2)),
        ({"mean": 0, "std": 0.09}, 2 * norm.sf(0.5 / 0.09)),
        ({"mean": 0, "std": 30}, 2 * norm.sf(0.5 / 30)),
        ({"uniform": [-0.2, 1]}, 0.5 / 1.2),
        ({"values": [0.4, 0.6, 1.5], "weights": [0.5, 0.2, 0.3]}, 0.5),
    ],
)
def test_a_random_start_of_a_loop_without_noise(start, truth):
    scenario = scenario_of({"x": "2**0.5*x"}, {"x": start}, 2, domain={"x": [-1, 1]}, stay="domain")
    result = verify(scenario, Grid(tolerance=0.02))
    assert_around(result, truth, 0.021)
    assert result.witness is None and np.array_equal(result.risk_at([[0.4], [0.6]]), [[0, 1], [0, 1]])


def test_a_correlated_start_is_averaged_from_the_worst_point_of_the_other_axes():
    covariance, weights = np.array([[0.04, -0.01], [-0.01, 0.02]]), np.array([1, 0.5])
    initial = {"x, y": {"mean": [0.1, 0], "cov": covariance.tolist()}, "c": [-0.1, 0.15]}
    domain = {"x": [-2, 2], "y": [-1.2, 1.2], "c": [-0.2, 0.2]}
    avoid = {"set": {"x": [0.8, 99]}, "during": [1, 1]}
    scenario = scenario_of(
        {"x": "x + y/2 + c", "y": "0", "c": "c"}, initial, 1, std={"x": 0.1}, domain=domain, avoid=avoid
    )
    result = verify(scenario, Grid(cells=(200, 4, 40)))
    assert_around(result, norm.sf(0.8, 0.25, (weights @ covariance @ weights + 0.01) ** 0.5), 0.1)
    assert result.finding.start[2] == 0.15


def test_starts_outside_the_domain_are_undecided():
    scenario = scenario_of(
        {"x": "0.5*x"}, {"x": {"mean": 0, "std": 0.5}}, 3, domain={"x": [-1, 1]}, avoid={"x": [0.9, 1]}
    )
    result, inside = verify(scenario, Grid(tolerance=0.1)), norm.sf(1.8) - norm.sf(2)
    assert result.risk.lower <= inside and inside + 2 * norm.sf(2) <= result.risk.upper
    assert result.risk.upper - result.risk.lower == pytest.approx(2 * norm.sf(2), rel=0.01)
    assert "Enlarge the domain" in result.reason


def test_the_reward_is_averaged_over_a_random_start():
    extra = {"reward": "min(x**2, 4)"}
    scenario = scenario_of(
        {"x": "0.5*x"}, {"x": {"uniform": [0, 1]}}, 2, std={"x": 0.1}, extra=extra, domain={"x": [-2, 2]}, stay="domain"
    )
    lower, upper = verify(scenario, Grid(cells=400)).expected_reward
    assert lower <= 1 / 3 + 1 / 12 + 0.01 <= upper <= lower + 0.002


def test_a_moving_wall_is_second_order():
    scenario = scenario_of(
        {"x": "x"}, {"x": 0}, 2, std={"x": 1}, domain={"x": [-9, 9]}, avoid="abs(x - 5 + sqrt(t)) <= 1"
    )
    first, second = (4 - 1, 6 - 1), (4 - 2**0.5, 6 - 2**0.5)

    def later(x):
        return norm.pdf(x) * np.diff(norm.cdf(second, x))[0]

    truth = np.diff(norm.cdf(first))[0] + quad(later, -9, first[0])[0] + quad(later, first[1], 9)[0]
    assert_around(verify(scenario, Grid(cells=300)), truth, 0.005)


@pytest.mark.parametrize("avoid", [{"set": {"x": [0.85, 9]}, "during": [0.6, 0.7]}, "x - 20*abs(t - 0.7) >= 0.85"])
def test_a_sampled_plant_meets_a_set_that_is_there_only_between_samples(avoid):
    extra = {"controller": {"period": 0.5, "define": {"u": "1 - x"}}}
    scenario = scenario_of(
        {"x": "u"}, {"x": 0}, 2, kind="rate", std={"x": 0.1}, extra=extra, domain={"x": [-1, 2]}, avoid=avoid
    )
    assert_around(verify(scenario, Grid(cells=1000)), norm.sf(0.85, 0.6, 0.08), 0.15)


def test_a_sampled_plant_that_tracks_a_reference_is_second_order():
    extra = {"controller": {"period": 0.1, "define": {"u": "2 + 5*(2*t - x)"}}, "reward": "min(t, 1)"}
    stay = {"set": "x - 2*t <= 0.4", "during": [0.3, 0.35]}
    scenario = scenario_of(
        {"x": "u"}, {"x": 0}, 0.35, kind="rate", std={"x": 0.1}, extra=extra, domain={"x": [-1, 2]}, stay=stay
    )
    result = verify(scenario, Grid(cells=400))
    assert_around(result, norm.sf(0.4, 0, 0.1 * (1 + 0.25 + 0.0625) ** 0.5), 0.1)
    assert result.expected_reward.lower <= 0.6 - 0.3 * result.risk.upper <= result.expected_reward.upper


def random_loop(generator):
    """A state `x` beside one or two of: an angle, a mode and a state of the controller's."""

    def pick(*options):
        return options[generator.integers(len(options))]

    def number(low, high):
        return round(generator.uniform(low, high), 3)

    parts, is_flow = generator.permutation(["a", "mode", "last"])[: pick(1, 2)].tolist(), generator.random() < 0.25
    a, mode, last = (name if name in parts else "0" for name in ("a", "mode", "last"))
    level, seen = number(-0.3, 0.3), pick("x", "x", "(x + e)")
    command = pick(
        f"-tanh(2*{seen})",
        f"where({seen} > {level}, -0.5, 0.4)",
        f"select(argmax({seen}, {level}, sin({a}) - x), -0.6, 0, 0.5)",
        f"select({mode}, -{seen}, 0.2 - x/2, 0.3*cos(t))",
    )
    controller = {"define": {"u": f"where(r < {number(0.1, 0.4)}, {last}, clip({command}, -1, 1))"}, "next": {}}
    moves = {"x": f"0.5*u + 0.2*{last} + 0.1*{mode} + 0.2*cos({a})"}
    noise = {
        "r": pick({"uniform": [0, 1]}, {"values": [0, 1]}),
        "x": pick(*[{"std": number(0.1, 0.3)}] * 4, {"uniform": [-0.3, 0.2]}, {"std": 0}),
    }
    noise |= {"e": {"std": 0.1}} if "(x + e)" in command else {}
    data = {"state": generator.permutation(["x", *parts]).tolist(), "domain": {"x": [-1.5, 1.5]}}
    initial = {"x": pick([0, 0.2], {"mean": 0.2, "std": 0.4}, {"uniform": [-1, 0.5]})}
    avoid = [pick({"x": [0.7, 1]}, "abs(x - 0.9 + 0.1*t) <= 0.1")]
    if "a" in parts:
        low, turn = pick((-np.pi, 2 * np.pi), (0, 2 * np.pi), (1, 2.5))
        data["periodic"], start = {"a": [low, low + turn]}, low + number(-0.5, 0.2)
        moves["a"] = pick("0.8 + u", "0.3*sin(a) - x", "0.5" if is_flow else "0.2*a", "7")
        noise |= pick({}, {"a": {"std": number(0.3, 1)}}, {"a": {"uniform": [-1, 0.5]}})
        initial["a"] = pick([start, start + 0.4], {"mean": start, "std": 0.5})
        avoid.append(pick({"a": [start + turn - 0.5, start + turn + 0.3], "x": [-1, -0.2]}, f"a + x >= {low + turn}"))
        data["domain"] |= pick({}, {}, {"a": [low - 0.6 * turn, low + 0.3 * turn]})
    if "mode" in parts:
        data["discrete"], initial["mode"] = {"mode": [0, 1, 2]}, pick([0, 1], {"values": [0, 2]})
        controller["next"]["mode"] = pick("where(r > 0.7, 2 - mode, mode)", f"argmax(x, {level}, 0.3*mode - x)")
        avoid.append({"mode": 2, "x": [-0.9, -0.5]})
    if "last" in parts:
        controller["next"]["last"] = pick("u", "x/1.5", "clip(last + 0.3*x, -1, 1)")
        data["domain"]["last"], initial["last"] = [-1, 1], pick(0, {"uniform": [-0.5, 1]})
        avoid += pick([], [{"last": [-2, -0.8]}])
    controller = {key: value for key, value in controller.items() if value} | ({"period": 0.5} if is_flow else {})
    plant = {"rate": moves} if is_flow else {"next": {name: f"{name} + {move}" for name, move in moves.items()}}
    question = {"horizon": 1.25 if is_flow else 3, "avoid": avoid, "stay": {"x": [-1.5, 1.5]}}
    question |= pick({}, {}, {"reach": {"x": [-0.3, 0.1]}})
    data |= {"controller": controller, "plant": plant, "noise": noise, "initial": initial, "property": question}
    return verifier.Scenario.from_dict(data)


@pytest.mark.parametrize("seed", range(20))
def test_random_loops_contain_their_simulated_risk(seed):
    generator = np.random.default_rng(seed)
    scenario = random_loop(generator)
    loop, runs = scenario.loop, 300 if scenario.loop.continuous else 3000
    room = (500 if loop.continuous else 5000) / (4 if "e" in loop.noise else 1)
    result = verify(scenario, Grid(cells=min(round(room ** (1 / (len(loop.states) - len(loop.discrete)))), 100)))
    assert_meets_simulation(result, runs)
    points = generator.uniform(scenario.domain.low, scenario.domain.high, (8, len(loop.states)))
    for axis, circle in loop.periodic.items():
        points[:, axis] += circle.period * generator.integers(-3, 4, len(points))
    points[:, list(loop.discrete)] = points[:, list(loop.discrete)].round()
    assert_meets_runs(scenario, result.risk_at(points), points.repeat(runs, axis=0), runs)
