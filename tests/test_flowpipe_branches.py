"""Flowpipes and witnesses of loops with decisions, modes, delay and angles."""

from fractions import Fraction
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import binom, norm
from support import ROOT, runs_from, scenario_of, write_random_network

import verifier
from abstraction.flowpipe.course import Course, Effort
from abstraction.flowpipe.hull import spans, wrap
from abstraction.flowpipe.slabs import extents
from closedloop.flow import Flow
from closedloop.method import Budget
from verifier import Flowpipe, verify

CIRCLE = {"periodic": {"a": ["-pi", "pi"]}}


def random_slabs(generator, count, many, size):
    normals, ends = generator.normal(size=(count, many, size)), np.sort(generator.normal(size=(count, many, 2)))
    return np.concatenate([normals, np.add(ends, [-0.5, 0.5])], axis=2)


def test_extents_are_those_of_a_linear_program():
    generator, empty = np.random.default_rng(0), 0
    slabs, directions = random_slabs(generator, 60, 7, 3), generator.normal(size=(60, 1, 3))
    for rows, direction, low, high in zip(slabs, directions, *extents(slabs, directions), strict=True):
        sides, ends = np.vstack([rows[:, :3], -rows[:, :3]]), np.r_[rows[:, 4], -rows[:, 3]]
        best = linprog(-direction[0], sides, ends, bounds=(-1, 1))
        assert 0 <= high[0] + best.fun + 1e-9 < 1e-6 if best.success else low[0] > high[0]
        empty += not best.success
    assert 5 < empty < 55


@pytest.mark.parametrize("thinnest", [1, 1e-4, 0])
def test_a_merged_set_holds_both_of_its_members(thinnest):
    generator, count, names = np.random.default_rng(1), 200, "xyz"
    scenario = scenario_of(dict(zip(names, names, strict=True)), dict.fromkeys(names, 0), 1, avoid="x >= 1")
    flow = Flow(scenario, np.zeros((2, count, 3)), Budget(), order=4)
    sets = generator.normal(size=(count, 3, 7)) * [0.5, 1, 0.3, thinnest, *[0.1 * thinnest] * 3] * [[1e3], [1], [1e-3]]
    slabs = random_slabs(generator, count, 3, 3)
    flow.reshape(np.arange(count), sets, slabs)
    flow.low[:, :3], flow.high[:, :3] = -1e9, 1e9
    wrap(flow, np.arange(0, count, 2), np.arange(1, count, 2))
    directions = np.tile(generator.normal(size=(80, 3)) * [1e-3, 1, 1e3], (count, 1, 1))
    low, high = spans(sets, slabs, directions)
    least, most = (end[::2].repeat(2, axis=0) for end in spans(flow.zonotopes[:, :3], flow.slabs, directions))
    assert np.all((least <= low + 1e-9) & (high <= most + 1e-9) | np.any(low > high, axis=1)[:, None])
    hull = np.maximum(high[::2], high[1::2]) - np.minimum(low[::2], low[1::2])
    assert np.median((most - least)[::2] / hull) < 1.2


def switching_loop(seed, folder):
    generator, kind = np.random.default_rng(seed), ("next", "rate")[seed % 2]
    write_random_network(folder / "q.onnx", [2, 6, 3], [generator.choice(["Relu", "Tanh"])], generator)
    a, b = generator.uniform(-1, 1, 2).round(2)
    rates = {"x": f"y - x/2 + {a}*u/4", "y": f"{b}*sin(x) - y + select(mode, u, last) + w"}
    equations = rates if kind == "rate" else {name: f"{name} + ({rate})/4" for name, rate in rates.items()}
    controller = {
        "network": {"file": folder / "q.onnx", "inputs": ["x + w", "y"], "outputs": {"q": 3}},
        "define": {"u": "select(argmax(q[0] + 2*y, q[1], q[2] - 2*y), -1, 0.1*t, 1)"},
        "next": {"last": "u", "mode": "where(x*y > 0.02 or x < -0.2, 1 - mode, mode)"},
    }
    extra = {"state": ["x", "y", "last", "mode"], "discrete": {"mode": [0, 1]}}
    extra |= {"controller": controller | ({"period": 0.25} if kind == "rate" else {})}
    extra["disturbance"] = {"w": [0, 0.05 * (seed % 3)]}
    box = {"x": [-0.4, 0.4], "y": [-0.3, 0.3], "last": 0}
    return scenario_of(equations, box, 2 if kind == "rate" else 8, kind=kind, extra=extra, avoid="x >= 99")


class Escort(Course):
    """Checks that each simulated run lies in some set at each step."""

    def landed(self, mixing):
        pass

    def visit(self, cover, step):
        if not step:
            points = self.runs.states[np.flatnonzero(np.isclose(self.runs.times, float(cover.start)))[-1]]
            directions = np.vstack([np.eye(4), np.random.default_rng(0).normal(size=(40, 4))])
            low, high = spans(cover.zonotopes, self.flow.slabs, np.tile(directions, (len(self.flow.pieces), 1, 1)))
            low[:, :4], high[:, :4] = (
                np.maximum(low[:, :4], cover.corners()[0]),
                np.minimum(high[:, :4], cover.corners()[1]),
            )
            values = (points @ directions.T)[:, None]
            assert np.all((low - 1e-6 <= values) & (values <= high + 1e-6), axis=2).any(axis=1).all()
        return cover.lost


@pytest.mark.parametrize("seed", range(6))
def test_each_run_stays_in_a_set_however_few_are_kept(seed, tmp_path):
    scenario = switching_loop(seed, tmp_path)
    part = scenario.initial.parts[seed // 2 % 2]
    escort = Escort(scenario, (part.low[None], part.high[None]), Effort(Fraction(1, 8), 8, 3 + seed), Budget())
    escort.runs = runs_from(scenario, part.sample(500, np.random.default_rng(0)), record=True)
    escort.run(scenario.loop.disturbance_box)
    assert escort.crowded[0] and len(escort.flow.pieces) <= 2 * (3 + seed)


@pytest.mark.parametrize(("name", "environment"), [("balance", "CartPole-v1"), ("mountain-car", "MountainCar-v0")])
def test_a_discrete_policy_steps_as_in_gymnasium_and_is_proved_from_all_of_its_starts(name, environment):
    scenario, world = verifier.load(ROOT / "scenarios" / f"{name}.yaml"), gymnasium.make(environment).unwrapped
    policy, (part,) = verifier.load_network(ROOT / "scenarios" / f"{name}.onnx"), scenario.initial.parts
    result, starts = verify(scenario), []
    assert (result.verdict, result.method.name) == ("safe", "flowpipe")
    for seed in range(20):
        world.reset(seed=seed)
        starts.append(np.array(world.state, float))
    assert np.all((part.low <= starts) & (starts <= part.high))
    if name == "mountain-car":
        starts.append([-1.1, -0.06])  # into the wall
    runs = runs_from(scenario, starts, record=True)
    for index, path in enumerate(runs.states.swapaxes(0, 1)):
        path, has_ended = path[np.isfinite(path[:, 0])], False
        for time, (state, following) in enumerate(pairwise(path)):
            assert not has_ended
            assert index == 20 or np.all((result.tube.low[time] <= state) & (state <= result.tube.high[time]))
            world.state = state.copy()
            has_ended = world.step(int(policy(state[None]).argmax()))[2]
            assert world.state == pytest.approx(following, abs=1e-12)
        assert has_ended == (name == "mountain-car")


def test_a_policy_that_drops_the_pole_gets_a_witness():
    changed = {"controller.network.inputs": ["x", "speed", "angle", "0*spin"], "property.horizon": 200}
    result = verify(verifier.load(ROOT / "scenarios" / "balance.yaml", set=changed))
    assert result.verdict == "unsafe" and abs(result.witness.states[-1, 2]) > np.pi / 15


def test_one_period_of_delay_makes_a_sampled_loop_unsafe():
    path = ROOT / "scenarios" / "delay.yaml"
    late = verify(verifier.load(path, set={"constants.delay": 1}))
    assert (verify(verifier.load(path), Flowpipe()).verdict, late.verdict) == ("safe", "unsafe")
    assert not -0.25 <= late.replay().witness.states[-1, 0] <= 0.5


@pytest.mark.parametrize(("force", "verdict"), [("u", "safe"), ("last", "unsafe")])
def test_one_step_of_delay_makes_a_map_unsafe(force, verdict):
    extra = {"state": ["x", "last"], "controller": {"define": {"u": "-1.2*x"}, "next": {"last": "u"}}}
    result = verify(scenario_of({"x": f"x + {force}"}, {"x": [0.9, 1], "last": 0}, 30, stay="abs(x) <= 2", extra=extra))
    assert result.verdict == verdict
    if result.witness:
        x = result.witness.states[:, 0]
        assert x[2:] == pytest.approx(x[1:-1] - 1.2 * x[:-2]) and abs(x[-1]) > 2


@pytest.mark.parametrize("turn", [0, 3, np.pi])
@pytest.mark.parametrize("kind", ["next", "rate"])
@pytest.mark.parametrize(("room", "verdict"), [(1.02, "safe"), (0.98, "unsafe")])
def test_a_heading_is_as_tight_across_the_seam(turn, kind, room, verdict):
    error = f"where(a - {turn} < -pi, a - {turn} + 2*pi, a - {turn})"
    controller = {"define": {"u": f"-0.3*{error}"}} | ({"period": 1} if kind == "rate" else {})
    edge = room * 0.4 * 0.7**6
    stay = {"set": {"a": [turn - edge, turn + edge]}, "during": [6, 6]}
    equations, extra = {"a": "u" if kind == "rate" else "a + u"}, CIRCLE | {"controller": controller}
    scenario = scenario_of(equations, {"a": [turn - 0.4, turn + 0.3]}, 6, kind=kind, stay=stay, extra=extra)
    result = verify(scenario)
    assert result.verdict == verdict and result.finding.details.get("pieces", 1) == 1


@pytest.mark.parametrize("stay", [{"a": [2.8, 3.5]}, "a >= 2.8 or a <= 3.5 - 2*pi", "abs(a) >= 2.8"], ids=str)
def test_a_gaussian_has_its_exact_mass_across_the_seam(stay):
    timed, far = {"set": stay, "during": [2, 2]}, 2 * np.pi - 2.8 if stay == "abs(a) >= 2.8" else 3.5
    scenario = scenario_of({"a": "a + 1"}, {"a": 1.15}, 2, std={"a": 0.1}, stay=timed, max_risk=0.02, extra=CIRCLE)
    truth = norm.sf(np.array([0.35, far - 3.15]) / np.sqrt(0.02)).sum()
    result = verify(scenario, Flowpipe())
    assert truth <= result.risk.upper <= truth + 2e-4


@pytest.mark.parametrize("question", [{"avoid": "-1 <= a <= 1"}, {"stay": "a >= 2 or a <= -2"}], ids=str)
def test_inequalities_hold_across_the_seam(question):
    result = verify(scenario_of({"a": "a + 0.1"}, {"a": [2.5, 3]}, 9, extra=CIRCLE, **question), Flowpipe())
    assert result.verdict == "safe" and result.finding.details["pieces"] == 1


def test_runs_arrive_one_after_another_in_an_arc_on_a_later_turn():
    reach = {"set": {"a": [3, 3.3]}, "during": [60, 100]}
    extra = CIRCLE | {"disturbance": {"a": [-0.005, 0.005]}}
    assert verify(scenario_of({"a": "a + 0.1"}, {"a": [0, 0.5]}, 100, reach=reach, extra=extra)).verdict == "safe"


def test_a_witness_may_lie_on_the_edge_of_a_decision():
    extra = {"controller": {"period": 0.1, "define": {"u": "where(t >= 0.1, 10, -10)"}}}
    result = verify(scenario_of({"x": "u"}, {"x": 0}, 1, kind="rate", avoid={"x": [2.5, 2.6]}, extra=extra))
    assert result.verdict == "unsafe"


def test_a_witness_is_found_in_the_one_mode_that_fails():
    extra = {"discrete": {"m": list(range(40))}}
    equations = {"x": "x + where(m == 27 and t >= 3 and abs(x - 0.4) < 0.01, 5, 0)", "m": "m"}
    result = verify(scenario_of(equations, {"x": [0, 1]}, 5, avoid="x >= 2", extra=extra))
    assert result.verdict == "unsafe" and result.witness.states[0, 1] == 27


@pytest.mark.parametrize(("limit", "verdict"), [(0.04, "safe"), (0.03, "unsafe")])
def test_discrete_noise_has_its_exact_risk(limit, verdict):
    extra = {"noise": {"lost": {"values": [0, 1], "weights": [0.9, 0.1]}}}
    scenario = scenario_of({"x": "x + lost"}, {"x": [0, 0.2]}, 8, avoid="x >= 2.5", max_risk=limit, extra=extra)
    result, truth = verify(scenario, Flowpipe()), binom.sf(2, 8, 0.1)
    assert result.verdict == verdict and result.risk.lower <= truth <= result.risk.upper
