from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm
from scipy.stats import norm
from support import CASES, needs_cases, runs_from, scenario_of, simulated_interval, write_random_network

import verifier
from closedloop.evaluate import evaluate
from closedloop.zonotope import reduce_order
from verifier import Flowpipe, verify

BOX = {"x": [0.4, 0.6], "y": [-0.2, 0.1]}


def assert_in_tube(tube, times, states):
    frames = np.clip(np.searchsorted(tube.times, times, "right") - 1, 0, len(tube.low) - 1)
    assert np.all(tube.low[frames] - 1e-9 <= states) and np.all(states <= tube.high[frames] + 1e-9)


def random_loop(seed, folder, kind, **question):
    generator = np.random.default_rng(seed)
    write_random_network(
        folder / "net.onnx", [2, 12, 8, 1], generator.choice(["Relu", "Tanh", "Sigmoid"], 2), generator
    )
    a, b, c = generator.uniform(-1, 1, 3).round(2)
    rates = {"x": f"y + {a}*sin(x*y) + w", "y": f"-x + {b}*abs(y)/2 + clip(u, -0.5, 0.5)*(1 + w) + {c}*cos(3*t)"}
    controller = {"network": {"file": folder / "net.onnx", "inputs": ["x + w", "y"], "outputs": ["u"]}}
    if kind == "rate":
        controller["period"] = [0, 0.25, 0.4][seed % 3]
    equations = rates if kind == "rate" else {name: f"{name} + ({rate})/4" for name, rate in rates.items()}
    extra = {"controller": controller, "disturbance": {"w": [-0.02, 0.04], "y": [-0.05, 0.02]}}
    return scenario_of(equations, BOX, 1.5 if kind == "rate" else 8, kind=kind, extra=extra, **question)


@pytest.mark.parametrize("seed", range(9))
def test_runs_with_switching_disturbances_stay_in_the_tube_at_all_times(seed, tmp_path):
    scenario = random_loop(seed, tmp_path, "rate", avoid="x >= 9")
    loop, tube, generator = scenario.loop, verify(scenario, Flowpipe()).tube, np.random.default_rng(seed)
    states = scenario.initial.sample(24, generator)
    samples = np.arange(0, 1.5, float(loop.period or 2))
    instants, held = np.unique(np.r_[samples, generator.uniform(0, 1.5, 40), 1.5]), np.empty((24, 0))
    push = np.zeros((24, 2))
    for start, end in pairwise(instants):
        corner = np.where(generator.random((24, 2)) < 0.5, [-0.02, -0.05], [0.04, 0.02])
        push = np.where((generator.random((24, 1)) < np.linspace(0, 1, 24)[:, None]) | (start == 0), corner, push)
        if loop.sampler and start in samples:
            held = evaluate(loop.sampler, np.c_[states, np.full(24, start), push])

        def rate(time, flat, push=push, held=held):
            return evaluate(loop.dynamics, np.c_[flat.reshape(24, 2), np.full(24, time), push, held]).ravel()

        times = np.linspace(start, end, 5)
        path = solve_ivp(rate, (start, end), states.ravel(), t_eval=times, rtol=1e-10, atol=1e-12).y.T.reshape(5, 24, 2)
        for run in range(24):
            assert_in_tube(tube, times, path[:, run])
        states = path[-1]
    assert np.all((tube.high - tube.low)[-1] < 4 * np.ptp(states, axis=0))


@pytest.mark.parametrize("seed", range(9))
def test_runs_of_a_map_stay_in_the_tube(seed, tmp_path):
    scenario = random_loop(seed, tmp_path, "next", avoid="x >= 99")
    runs = runs_from(scenario, scenario.initial.sample(300, np.random.default_rng(0)), record=True)
    tube = verify(scenario, Flowpipe()).tube
    for run in range(300):
        assert_in_tube(tube, runs.times, runs.states[:, run])


@pytest.mark.parametrize("seed", range(6))
def test_a_linear_system_is_decided_within_one_percent_of_its_exact_reach(seed):
    generator = np.random.default_rng(seed)
    matrix, column = generator.normal(size=(3, 3)).round(2), generator.normal(size=3).round(2)
    names, horizon, push = "xyz", 2, 0.2 * (seed % 2)
    rates = {
        name: " + ".join(f"{a}*{b}" for a, b in zip([*row, gain], "xyzw", strict=True))
        for name, row, gain in zip(names, matrix, column, strict=True)
    }
    exact = 0.1 * np.abs(expm(horizon * matrix)[0]).sum()
    exact += push * quad(lambda time: abs(expm(time * matrix)[0] @ column), 0, horizon, limit=200)[0]
    middle = expm(horizon * matrix)[0].sum()

    def ask(share):
        avoid = {"set": f"x >= {middle + share * exact}", "during": [horizon, horizon]}
        box = {name: [0.9, 1.1] for name in names}
        return verify(
            scenario_of(rates, box, horizon, kind="rate", avoid=avoid, extra={"disturbance": {"w": [-push, push]}})
        )

    assert (ask(1.01).verdict, ask(0.99).verdict) == ("safe", "unsafe")


def test_the_tube_of_a_rotation_is_within_one_percent():
    box = {"x": [0.5, 1.5], "y": [-0.5, 0.5]}
    tube = verify(scenario_of({"x": "-y", "y": "x"}, box, 0.5, kind="rate", avoid="x >= 9"), Flowpipe()).tube
    exact = np.cos(tube.times[1:]) + np.sin(tube.times[1:])
    assert np.all(np.abs((tube.high - tube.low) / exact[:, None] - 1) < 0.02)
    assert np.abs((tube.high - tube.low)[-1] / exact[-1] - 1).max() < 0.01


@pytest.mark.parametrize(
    ("rates", "initial", "question", "verdict"),
    [
        ({"x": "-3000*(x - 2)"}, {"x": [0, 1]}, {"stay": "x <= 2.01"}, "safe"),
        ({"x": "x*x"}, {"x": [0, 0.45]}, {"stay": "x <= 4.6"}, "safe"),
        ({"x": "x*x"}, {"x": [0, 0.45]}, {"stay": "x <= 4.4"}, "unsafe"),
        ({"x": "x*x"}, {"x": [0, 3]}, {"avoid": "x <= -1"}, "unknown"),
        ({"x": "1", "y": "0"}, {"x": [0, 1], "y": [0, 1]}, {"stay": {"x": [0, 9], "y": [0, 1]}}, "safe"),
        ({"x": "1"}, {"x": [0, 1]}, {"reach": {"x": [1.5, 1.7]}, "avoid": "x >= 1.8"}, "safe"),
        ({"x": "1"}, {"x": [0, 1]}, {"reach": "x >= 2.001"}, "unsafe"),
        ({"x": "1"}, {"x": [0, 0.1]}, {"avoid": "abs(x - t - 0.2) <= 0.05"}, "safe"),
        ({"x": "1"}, {"x": [0, 0.1]}, {"avoid": {"set": "x >= 1", "during": [0.3, 0.89]}}, "safe"),
        ({"x": "1"}, {"x": [0, 0.1]}, {"avoid": {"set": "x >= 1", "during": [0.91, 0.91]}}, "unsafe"),
        ({"x": "-y", "y": "x"}, "x*x + y*y <= 1", {"stay": "x*x + y*y <= 1.1"}, "safe"),
        (
            {"x": "-y", "y": "x"},
            "x*x + y*y <= 1",
            {"stay": {"polygon": [[1.3, 0], [0, 1.5], [-1.5, 0], [0, -1.5]]}},
            "unsafe",
        ),
        (
            {"x": "-y", "y": "x"},
            "x*x + y*y <= 1",
            {"stay": {"polygon": [[1.4, 0], [0, 1.5], [-1.5, 0], [0, -1.5]]}},
            "safe",
        ),
        ({"x": "1", "y": "1"}, {"x": [0, 0.01], "y": 0}, {"avoid": {"x": [1, 2], "y": [0, 0.989]}}, "safe"),
        ({"x": "sqrt(x - 0.5)"}, {"x": [0, 1]}, {"stay": "x <= 99"}, "unknown"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_verdicts_with_known_answers(rates, initial, question, verdict):
    result = verify(scenario_of(rates, initial, 2, kind="rate", **question), timeout=2 if verdict == "unknown" else 60)
    assert result.verdict == verdict
    assert (result.witness is not None) == (verdict == "unsafe")


def test_a_flowpipe_that_cannot_succeed_stops_and_says_why():
    wide = scenario_of({"x": "sin(9*w)*cos(9*w)"}, {"x": 0}, 4, stay="x <= 0.6", extra={"disturbance": {"w": [0, 2]}})
    result = verify(wide, Flowpipe())
    assert result.verdict == "unknown" and "splitting cannot help" in result.reason


def test_order_reduction_gives_supersets():
    generator = np.random.default_rng(0)
    zonotopes = generator.normal(size=(20, 3, 60)) * 10 ** generator.uniform(-4, 0, (20, 1, 60))
    reduced, directions = reduce_order(zonotopes, 4, 9), generator.normal(size=(200, 3))
    np.testing.assert_array_equal(reduced[..., :4], zonotopes[..., :4])
    before, after = (np.abs(directions @ array[..., 1:]).sum(axis=2) for array in (zonotopes, reduced))
    assert reduced.shape[2] == 16 and np.all(before <= after) and after.mean() < 1.2 * before.mean()


@pytest.mark.parametrize("depth", [1.5, 4, 7])
@pytest.mark.parametrize("shape", ["box", "inequality", "polygon", "stay"])
def test_a_gaussian_flowpipe_has_the_exact_tail_of_a_linear_loop(depth, shape):
    matrix, covariance = np.array([[0.8, 0.3], [-0.2, 0.7]]), np.zeros((2, 2))
    for _ in range(6):
        covariance = matrix @ covariance @ matrix.T + np.diag([0.01, 0.04 + 0.09])
    edge = 0.1 * np.abs(np.linalg.matrix_power(matrix, 6)[0]).sum() + depth * np.sqrt(covariance[0, 0])
    sets = {"box": f"x >= {edge}", "inequality": f"2*x >= {2 * edge}", "stay": f"x <= {edge}"}
    region = {"set": sets.get(shape, {"polygon": [[edge, -99], [99, 0], [edge, 99]]}), "during": [6, 6]}
    scenario = scenario_of(
        {"x": "0.8*x + 0.3*y", "y": "-0.2*x + 0.7*y + w"},
        {"x": [-0.1, 0.1], "y": [-0.1, 0.1]},
        6,
        std={"x": 0.1, "y": 0.2, "w": 0.3},
        max_risk=1.1 * norm.sf(depth),
        **{"stay" if shape == "stay" else "avoid": region},
    )
    result = verify(scenario, Flowpipe())
    assert result.verdict == "safe" and result.risk.upper >= norm.sf(depth)


@pytest.mark.parametrize("seed", range(8))
def test_gaussian_flowpipes_lie_above_simulated_risks(seed):
    kind, generator = ("next", "rate")[seed % 2], np.random.default_rng(seed)
    rates = {"x": "y - x + u/4", "y": f"-y + {generator.uniform(-1, 1)}*sin(x) + v"}
    equations = rates if kind == "rate" else {name: f"{name} + ({rate})/4" for name, rate in rates.items()}
    extra = {"controller": {"define": {"u": "tanh(x + e)"}, **({"period": 0.25} if kind == "rate" else {})}}
    extra["noise"] = {"x": {"std": 0.03}, "e": {"std": 0.05}, "v": {"uniform": [-0.02, 0.02]}}
    question = [{"avoid": "x + y >= 0.75"}, {"reach": "x <= 0.55", "stay": "x <= 0.72"}][seed // 2 % 2]
    scenario = scenario_of(equations, BOX, 4 if kind == "next" else 1, kind=kind, extra=extra, max_risk=0.5, **question)
    starts = np.array([[0.6, 0.1], [0.55, 0.05], [0.6, -0.2]])
    result, least = verify(scenario, Flowpipe()), [simulated_interval(scenario, start, 1500)[0] for start in starts]
    assert np.all(result.risk_at(starts)[1] >= least) and result.risk.upper >= max(least)


def test_without_a_limit_the_bound_comes_near_the_worst_single_start():
    scenario = scenario_of({"x": "0.8*x"}, {"x": [-1, 1]}, 1, std={"x": 0.1}, stay={"x": [-1, 1]})
    assert norm.sf(2) <= verify(scenario).risk.upper <= 1.25 * norm.sf(2)


UNSAFE = {"airplane", "double-pendulum-more", "ground-robot-buggy", "sensor-error", "thin-tube"}
QUICK = [path for path in sorted([*CASES.glob("arch/*"), *CASES.glob("bounded/*")]) if path.stem != "docking"]


@needs_cases
@pytest.mark.parametrize(
    "path",
    [*QUICK, *(CASES / "noisy" / f"{name}.yaml" for name in ("acc", "linear-6d", "nav-robust"))],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_reference_verdicts(path):
    scenario = verifier.load(path)
    result = verify(scenario, timeout=200)
    assert result.verdict == ("unsafe" if path.stem in UNSAFE else "safe")
    if tube := not scenario.loop.noise and result.tube:
        runs = runs_from(scenario, scenario.initial.sample(40, np.random.default_rng(0)), record=True)
        for run in range(runs.states.shape[1]):
            assert_in_tube(tube, runs.times, runs.states[:, run])


@pytest.mark.parametrize(("equation", "initial"), [("max(x - 0.4, 0)", [0.9, 1]), ("x + 1", 0)])
def test_a_state_without_noise_on_a_face_has_all_of_its_mass_there(equation, initial):
    scenario = scenario_of(
        {"x": equation, "y": "y"}, {"x": initial, "y": 0}, 3, std={"y": 0.1}, avoid="x <= 0", max_risk=0.6
    )
    assert verify(scenario, Flowpipe()).risk.upper == 1


@pytest.mark.parametrize(("push", "verdict"), [(0.03, "safe"), (0.09, "unsafe")])
@pytest.mark.parametrize(("kind", "equation"), [("next", "x + 0.1"), ("rate", "0.1")])
def test_runs_may_arrive_at_different_times(kind, equation, push, verdict):
    extra = {"disturbance": {"x": [-push, push]}}
    scenario = scenario_of(
        {"x": equation}, {"x": [0, 0.5]}, 30, kind=kind, reach={"x": [1, 1.2]}, avoid="x >= 1.3", extra=extra
    )
    assert verify(scenario).verdict == verdict


def test_correlated_noise_keeps_its_direction():
    extra = {"noise": {"x, y": {"cov": [[0.04, 0.035], [0.035, 0.04]]}}}
    stay = {"set": "x - y <= 0.5", "during": [2, 2]}
    scenario = scenario_of({"x": "x", "y": "y"}, {"x": 0, "y": 0}, 2, stay=stay, max_risk=1e-3, extra=extra)
    truth = norm.sf(0.5 / np.sqrt(0.02))
    assert truth <= verify(scenario, Flowpipe()).risk.upper <= truth + 1e-4


def test_a_limit_of_one_still_gives_the_whole_tube():
    tube = verify(scenario_of({"x": "x"}, {"x": 0}, 60, std={"x": 0.1}, avoid="x >= 0.3", max_risk=1), Flowpipe()).tube
    assert np.all(tube.low <= tube.high)


@pytest.mark.parametrize(("question", "verdict"), [({"reach": "x >= 5"}, "safe"), ({"avoid": "x >= 5"}, "unsafe")])
def test_for_all_time(question, verdict):
    assert verify(scenario_of({"x": "x + 1"}, {"x": [0, 1]}, "unbounded", **question)).verdict == verdict
