"""Level sets against sets that are known in closed form."""

import numpy as np
import pytest
from level_sets import assert_same_set, estimate, flow, mesh
from support import DEMO, ROOT, scenario_of, write_random_network

import verifier
from closedloop.evaluate import evaluate

TURN = {"x": "-y", "y": "x"}


def test_a_disc_grows_at_the_speed_of_its_disturbance():
    rates = {"x": "speed*cos(angle)", "y": "speed*sin(angle)"}
    scenario = flow(rates, "hypot(x, y) <= 0.4", 1, [-2, 2], {"angle": ["-pi", "pi"], "speed": [0, 1]})
    result = estimate(scenario, 61)
    for time, values in zip(result.times, result.values, strict=True):
        assert_same_set(values, np.hypot(*mesh(result)) - 0.4 - time, 0.01)
    assert "samples" in result.reason and result.finding.details["estimate"] == "holds"


def test_a_box_of_disturbances_rounds_off_a_square():
    scenario = flow({"x": "0", "y": "0"}, "hypot(x, y) <= 0.4", 1, [-2, 2], {"x": [-0.5, 0.5], "y": [0, 1]})
    result = estimate(scenario, 61)
    x, y = mesh(result)
    assert_same_set(
        result.values[-1], np.hypot(np.maximum(abs(x) - 0.5, 0), np.maximum(abs(y - 0.5) - 0.5, 0)) - 0.4, 0.02
    )


@pytest.mark.parametrize(("direction", "turn"), [("forward", 1), ("backward", -1)])
@pytest.mark.parametrize("tube", [False, True])
def test_a_rotation_carries_a_disc(direction, turn, tube):
    disc = "hypot(x - 1, y) <= 0.4"
    result = estimate(flow(TURN, disc, 2, [-2, 2], avoid=disc), 81, direction=direction, tube=tube)
    x, y = mesh(result)
    angles = turn * np.linspace(0 if tube else 2, 2, 200)[:, None, None]
    assert_same_set(result.values[-1], np.hypot(x - np.cos(angles), y - np.sin(angles)).min(axis=0) - 0.4, 0.015)


def least_distance(p, v, horizon):
    """How near the double integrator can get to the origin in that time, by the support function of where it can be."""
    angles = np.linspace(0, 2 * np.pi, 240)[:, None]
    a, b, best = np.cos(angles), np.sin(angles), np.inf
    for time in np.linspace(0, horizon, 80):
        spread = time * np.abs(a * (np.arange(100) + 0.5) * time / 100 + b).mean(axis=1, keepdims=True)
        best = np.minimum(best, (a * (p + v * time).ravel() + b * v.ravel() - spread).max(axis=0))
    return best.reshape(p.shape)


def double_integrator(radius, horizon, player="control"):
    inputs = {player: {"u": [-1, 1]}, "reach" if player == "control" else "avoid": f"hypot(p, v) <= {radius}"}
    return flow({"p": "v", "v": "u"}, {"p": 0.3, "v": 0}, horizon, [-1.5, 1.5], **inputs)


@pytest.mark.parametrize("player", ["control", "disturbance"])
def test_the_double_integrator_reaches_a_disc(player):
    result = estimate(double_integrator(0.2, 1, player), 81, direction="backward")
    assert_same_set(result.values[-1], least_distance(*mesh(result), 1) - 0.2, 0.015)
    assert result.finding.details["estimate"] == ("holds" if player == "control" else "fails")


def test_the_double_integrators_minimum_time_and_switching_curve():
    result = estimate(double_integrator(0.04, 1.4), 241, times=57, precision="float32")
    p, v = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 400))
    side = np.sign(p + v * np.abs(v) / 2)
    exact = side * v + 2 * np.sqrt(side * p + v**2 / 2)
    chosen = (exact < 1.3) & (np.abs(p + v * np.abs(v) / 2) > 0.1)
    points = np.column_stack([p, v])[chosen]
    arrival = result.times[np.argmax([result.value_at(points, time) <= 0 for time in result.times], axis=0)]
    assert len(points) > 60
    assert np.all(arrival <= exact[chosen] + 0.025) and np.all(arrival >= exact[chosen] - 0.15)  # the target has a size
    for point, time, expected in zip(points, arrival, -side[chosen], strict=True):
        assert result.control_at([point], time)[0, 0] == expected


def test_reach_avoid_goes_round_a_wall():
    """With speed 1 on each axis, the time is the longer of the two distances, by way of the wall's corner."""
    sets = {"reach": {"x": [1, 3], "y": [-0.2, 0.2]}, "avoid": {"x": [0, 0.4], "y": [-1, 1]}}
    scenario = flow({"x": "a", "y": "b"}, {"x": -0.2, "y": 0}, 1.8, [-2, 2], None, {"a": [-1, 1], "b": [-1, 1]}, **sets)
    result = estimate(scenario, 101)
    assert (result.value_at([[0.6, 0], [-0.3, 1.2], [-0.1, 0.6], [-0.1, -0.6]]) < 0).all()
    assert (result.value_at([[0.2, 0], [-0.2, 0], [-0.2, 0.2], [-1, 1.2]]) > 0).all()
    assert result.finding.details["estimate"] == "fails" and result.finding.start == (-0.2, 0)


def test_the_control_moves_first_and_may_hedge():
    """The disturbance answers knowing u, so the best speed is that of u = 0, which is at neither end."""
    scenario = flow({"x": "0.3 + u*d"}, {"x": 1}, 1, [-2, 2], {"d": [-1, 1]}, {"u": [-1, 1]}, avoid="x <= 0")
    result = estimate(scenario, 81, tube=False)
    assert result.value_at([[0.5]]) == pytest.approx(0.8)
    assert result.control_at([[0.5]]) == pytest.approx(0)


def test_forward_a_control_is_one_more_way_to_move():
    scenario = flow({"x": "u"}, {"x": [-0.5, 0.5]}, 1, [-3, 3], {"x": [-0.25, 0.25]}, {"u": [0, 1]})
    assert estimate(scenario, 121, direction="forward").value_at([[-0.75], [1.75]]) == pytest.approx([0, 0], abs=1e-3)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_tube_does_not_let_runs_wait_for_the_clock(direction):
    """A run that could pause would skip the way back, and get twice as far."""
    rates, box = {"x": "cos(t)"}, {"x": [-0.5, 0.5]}
    result = estimate(flow(rates, box, "2.5*pi", [-5, 5], avoid=box), 201, direction=direction, tube=True)
    assert result.value_at([[-1.5], [1.5]]) == pytest.approx([0, 0], abs=0.01)
    if direction == "forward":
        assert result.value_at([[-0.5], [1.5]], 2.0) == pytest.approx([0, 0], abs=0.01)


@pytest.mark.parametrize(
    ("sets", "ends"),
    [
        ({"avoid": {"set": {"x": [2, 3]}, "during": [1.1, 1.7]}}, [0.3, 1.9]),
        ({"avoid": {"set": {"x": [2, 3]}, "during": [0.7, 0.7]}}, [1.3, 2.3]),
        ({"reach": {"set": {"x": [2, 3]}, "during": [1.1, 1.7]}}, [0.3, 1.9]),
        ({"avoid": "abs(x - 4 + t) <= 0.5"}, [-0.5, 4.5]),
    ],
)
def test_sets_that_change_with_time(sets, ends):
    result = estimate(flow({"x": "1"}, {"x": [0.9, 1.4]}, 2, [-2, 6], **sets), 201, direction="backward")
    assert_same_set(result.values[-1], np.abs(result.nodes[0] - np.mean(ends)) - np.ptp(ends) / 2, 0.02)


def test_leaving_the_domain_can_be_the_failure():
    result = estimate(flow({"x": "x"}, {"x": [0.1, 0.2]}, 1, [-1, 1], stay="domain"), 101, direction="backward")
    assert_same_set(result.values[-1], np.exp(-1) - np.abs(result.nodes[0]), 0.01)
    assert result.finding.details["estimate"] == "holds" and "edge" not in result.reason


def test_a_set_crosses_a_periodic_seam():
    scenario = flow({"a": "2", "x": "0"}, "hypot(a - 2, x) <= 0.7", 1, ["-pi", "pi"], periodic="a")
    result = estimate(scenario, 80)
    points = [[4 - 2 * np.pi - 0.7, 0], [4.7, 0], [4 + 2 * np.pi, 0.7]]
    assert result.value_at(points) == pytest.approx([0, 0, 0], abs=0.01)
    assert result.finding.details["estimate"] == "holds"


def test_on_a_periodic_axis_an_interval_is_an_arc():
    sets = {"avoid": {"a": [-0.5, 0.5]}, "stay": "domain"}
    result = estimate(flow({"a": "1"}, {"a": [2, 3]}, 1, [0, 6], periodic="a", **sets), 120, direction="backward")
    assert_same_set(result.values[-1], np.abs((result.nodes[0] + 3.5) % 6 - 3) - 1, 0.02)
    assert result.finding.details["estimate"] == "holds"


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_stable_loop_settles_on_its_invariant_set(precision):
    """All the flow comes in over the edges, for 200 time constants."""
    scenario = flow({"x": "-5*x", "y": "-5*y"}, "x*x + y*y <= 1", 40, [-2, 2], {"x": [-4, 4], "y": [-4, 4]})
    result = estimate(scenario, 61, precision=precision)
    assert result.times[-1] == 40
    assert_same_set(result.values[-1], np.abs(mesh(result)).max(axis=0) - 0.8, 0.2)


def test_six_states():
    names = "abcdef"
    ball = f"{' + '.join(f'{name}**2' for name in names)} <= 1"
    result = estimate(flow({name: f"0.5*{name}" for name in names}, ball, 0.1, [-2, 2]), 9, times=1)
    assert result.value_at([[0.5] * 6]) == pytest.approx(1.5 * np.exp(-0.1) - 1, abs=2e-3)


def test_a_map_moves_by_next_minus_state():
    scenario = scenario_of({"x": "x + 0.1 + 0.1*t"}, {"x": [0, 1]}, 4, domain={"x": [-1, 4]}, avoid="x >= 3")
    result = estimate(scenario, 201)
    assert result.times.tolist() == [0, 1, 2, 3, 4] and "next − state" in result.reason
    assert result.value_at([[1.0], [2.0]]) == pytest.approx([0, 0], abs=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_networks_with_a_sensor_error_agree_with_runs(seed, tmp_path):
    """Runs under the worst disturbance get just as near to the obstacle as the backward value says."""
    generator = np.random.default_rng(seed)
    for name, sizes in (("policy", [2, 8, 1]), ("model", [3, 8, 2])):
        write_random_network(tmp_path / f"{name}.onnx", sizes, ["Tanh"], generator)
    policy = {"file": str(tmp_path / "policy.onnx"), "inputs": ["x + error", "y"], "outputs": ["u"]}
    model = {"file": str(tmp_path / "model.onnx"), "inputs": ["x", "y", "u"], "outputs": ["a", "b"]}
    extra = {
        "controller": {"network": policy, "period": 0},
        "plant": {"network": model, "rate": {"x": "a", "y": "b"}},
        "disturbance": {"error": [-0.5, 0.5], "y": [-0.2, 0.2]},
    }
    domain = {"x": [-3, 3], "y": [-3, 3]}
    scenario = scenario_of({"x": "", "y": ""}, {"x": 0, "y": 0}, 1, domain=domain, extra=extra, avoid="x + y >= 2")
    result = estimate(scenario, 61, direction="backward", samples=5, times=51)
    states = starts = generator.uniform(-1, 1, (50, 2))
    clearance = 2 - states.sum(axis=1)
    for left in result.times[:0:-1]:
        inputs = np.column_stack([states, np.zeros(50), result.disturbance_at(states, left)])
        states = states + 0.02 * evaluate(scenario.loop.dynamics, inputs)
        clearance = np.minimum(clearance, 2 - states.sum(axis=1))
    assert result.value_at(starts) == pytest.approx(clearance, abs=0.02)


def test_the_best_control_saves_the_evader_in_air3d():
    scenario = verifier.load(ROOT / "scenarios" / "air3d.yaml")
    result = estimate(scenario, 41, precision="float32")
    states = np.random.default_rng(0).uniform([-3, -9, 0], [17, 9, 2 * np.pi], (2000, 3))
    values = result.value_at(states)
    states, values = states[np.abs(values) < 2], values[np.abs(values) < 2]
    nearest = np.hypot(*states.T[:2])
    for _ in range(140):
        seen = np.clip(states, [-6, -12, -np.inf], [20, 12, np.inf])
        inputs = np.column_stack([states, np.zeros(len(states)), result.disturbance_at(seen), result.control_at(seen)])
        states = states + 0.02 * evaluate(scenario.loop.dynamics, inputs)
        nearest = np.minimum(nearest, np.hypot(*states.T[:2]))
    assert (values > 0.3).sum() > 100 and (values < -0.3).sum() > 100
    assert (nearest[values > 0.3] > 5).all() and (nearest[values < -0.3] < 5).all()


def test_the_demo_network_under_a_disturbance():
    changes = {"noise": None, "disturbance": {"x": [-0.01, 0.01]}, "property.max_risk": None}
    result = estimate(verifier.load(DEMO, set=changes), 81, direction="backward")
    assert result.finding.details["estimate"] == "holds"
    assert (result.value_at([[-1.5, -1.5], [1, 0]]) > 0).tolist() == [True, False]
