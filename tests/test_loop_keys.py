"""Periodic and discrete states, the controller's own states, lists of networks and random starts, as they are read."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy.special import ndtr
from support import graph_of, runs_from, scenario_of, write_random_network

import verifier
from closedloop.boxes import Boxes
from closedloop.decisions import enclose_apart, enclose_joined
from closedloop.enclose import enclose
from closedloop.evaluate import evaluate

CIRCLE = {"periodic": {"a": ["-pi", "pi"]}}


def step(scenario, *points):
    return evaluate(scenario.loop.dynamics, np.column_stack([points, np.zeros(len(points))]))


def classify(region, low, high):
    boxes = Boxes.between(np.array(low, float), np.array(high, float))
    return [np.broadcast_to(side, boxes.shape) for side in region.classify(boxes, Fraction(0))]


def test_expressions_see_the_wrapped_value():
    scenario = scenario_of({"a": "a + 1", "x": "a"}, {"a": 3, "x": 0}, 3, avoid="x >= 9", extra=CIRCLE)
    runs = runs_from(scenario, [[3, 0]], record=True).states[:, 0]
    angles = np.array([3, 4 - math.tau, 5 - math.tau, 6 - math.tau])
    assert runs[:, 0] == pytest.approx(angles) and runs[1:, 1] == pytest.approx(angles[:-1])
    assert step(scenario, [math.pi, 0])[0, 1] == -math.pi


@pytest.mark.parametrize("ends", [["-pi", "pi"], [0, 360], [-0.1, 0.3], [5, 5.7]])
def test_wrapping_is_enclosed_exactly(ends):
    extra = {"periodic": {"a": ends}}
    scenario = scenario_of(
        {"a": "a", "x": "a", "y": "sin(2*a - 1)"}, {"x": 0, "y": 0}, 1, avoid="x >= 999", extra=extra
    )
    circle, generator = scenario.loop.periodic[0], np.random.default_rng(0)
    seams = circle.low + circle.period * np.arange(-4, 5)
    values = np.r_[seams, np.nextafter(seams, 9e9), np.nextafter(seams, -9e9), generator.normal(0, 999, 50)]
    points = np.column_stack([values, np.zeros((len(values), 3))])
    lower, upper = enclose(scenario.loop.dynamics, points, points)
    low, period = Fraction(circle.low), Fraction(circle.high) - Fraction(circle.low)
    assert period == circle.period
    with mpmath.workdps(60):
        for value, least, most in zip(values, lower, upper, strict=True):
            wrapped = low + (Fraction(value) - low) % period
            assert least[1] <= wrapped <= most[1]
            assert least[2] <= mpmath.sin(2 * mpmath.mpf(wrapped.numerator) / wrapped.denominator - 1) <= most[2]


def test_an_angle_and_its_sine_have_no_jump_at_the_seam():
    scenario = scenario_of({"a": "a + 0.1*sin(a)"}, {"a": 0}, 1, avoid={"a": [1, 2]}, extra=CIRCLE)
    owners, lower, upper = enclose_apart(scenario.loop.dynamics, np.array([[3.1, 0]]), np.array([[3.2, 0]]))
    assert len(owners) == 1 and 3.1 < lower[0, 0] < upper[0, 0] < 3.2


@pytest.mark.parametrize(
    "written",
    [{"a": [3, 3.3]}, {"a": [-3.3, -2], "x": [0, 1]}, "abs(a) >= 3", "a <= 1", {"polygon": [[2, 0], [4, 0], [3, 1]]}],
)
def test_periodic_sets_classify_as_their_points_lie(written):
    region = scenario_of({"a": "a", "x": "x"}, {"a": 0, "x": 9}, 1, avoid=written, extra=CIRCLE).property.avoid
    generator = np.random.default_rng(1)
    low = generator.uniform([-20, -0.5], [20, 1], (3000, 2))
    high = low + 10 ** generator.uniform(-3, [1.2, 0], low.shape)
    inside, outside = classify(region, low, high)
    for share in generator.random((30, 2)):
        points = low + share * (high - low)
        within = region.margin(points, Fraction(0), np.nan) <= 0
        turned = region.margin(points + np.array([3 * math.tau, 0]), Fraction(0), np.nan) <= 0
        assert within[inside].all() and not within[outside].any() and (within == turned).all()
    assert inside.sum() > 20 and (inside | outside)[(high - low).max(axis=1) < 0.02].mean() > 0.95


def test_an_arc_crosses_the_seam_with_exact_ends():
    arc = scenario_of({"a": "a"}, {"a": 0}, 1, avoid={"a": [3, 3.3]}, extra=CIRCLE).property.avoid
    end = 3.3 - math.tau
    points = [[3], [math.pi], [-math.pi], [end], [math.nextafter(end, 0)], [math.nextafter(3, 0)]]
    inside, outside = classify(arc, points, points)
    assert inside.tolist() == [True] * 4 + [False] * 2 and (inside != outside).all()


def test_a_whole_circle_cannot_be_left():
    scenario = scenario_of({"a": "a + 2"}, {"a": [0, 1]}, 9, stay="domain", domain={"a": [0, "2*pi"]}, extra=CIRCLE)
    assert scenario.domain.low == (-math.pi,) and verifier.verify(scenario, timeout=30).verdict == "safe"


def test_branches_hold_every_value_and_nothing_between():
    graph = graph_of("select(argmax(x, y, z), -1, 5, 2*x) + where(x*y > 0.1 or z < 0, y, 10)", "x")
    generator = np.random.default_rng(2)
    low = generator.uniform(-1, 1, (400, 3))
    high = low + 10 ** generator.uniform(-2, 0, low.shape)
    owners, lower, upper = enclose_apart(graph, low, high)
    for share in generator.random((40, 3)):
        values = evaluate(graph, low + share * (high - low))[owners]
        assert np.bincount(owners, ((lower <= values) & (values <= upper)).all(axis=1)).min() >= 1
    assert (upper - lower).max() < 3.1 and np.subtract(*enclose_joined(graph, low, high)).min() < -9


def test_a_decision_in_a_branch_that_is_not_taken_is_not_followed():
    graph = graph_of("where(x > 0, where(y > 0, 1, 2), where(z > 0, 3, 4))")
    _, lower, upper = enclose_apart(graph, np.array([[1.0, -1, -1]]), np.array([[2.0, 1, 1]]))
    assert sorted(lower[:, 0]) == sorted(upper[:, 0]) == [1, 2]


def test_a_discrete_state_takes_exactly_its_values_or_is_undefined():
    extra = {"discrete": {"m": [0, 0.1, 0.2, 0.3]}}
    scenario = scenario_of({"m": "m + 0.1"}, {"m": [0.05, 0.2]}, 1, avoid={"m": 0.3}, extra=extra)
    assert step(scenario, [0], [0.2])[:, 0].tolist() == [0.1, 0.3] and np.isnan(step(scenario, [0.3]))
    assert [part.low[0] for part in scenario.initial.parts] == [0.1, 0.2]
    assert classify(scenario.initial.region, [[0.1], [0.15]], [[0.1], [0.15]])[0].tolist() == [True, False]


def test_each_network_of_a_list_may_read_the_others(tmp_path):
    generator = np.random.default_rng(3)
    for name, sizes in (("see", [2, 5, 3]), ("act", [4, 5, 2])):
        write_random_network(tmp_path / f"{name}.onnx", sizes, ["Tanh"], generator)
    networks = [
        {"file": tmp_path / "act.onnx", "inputs": ["features", "x"], "outputs": "u"},
        {"file": tmp_path / "see.onnx", "outputs": {"features": 3}},
    ]
    extra = {"controller": {"network": networks}}
    scenario = scenario_of({"x": "u[0]", "y": "u[1]"}, {"x": 0, "y": 0}, 1, avoid="x >= 99", extra=extra)
    see, act = (verifier.load_network(tmp_path / f"{name}.onnx") for name in ("see", "act"))
    expected = act(np.c_[see([0.3, -1]), 0.3])
    verifier.verify(scenario, verifier.Simulate(runs=1)).save(tmp_path / "out", picture=False)
    for loaded in (scenario, verifier.load_result(tmp_path / "out").scenario):
        assert step(loaded, [0.3, -1]) == pytest.approx(expected)


def delayed(horizon, **question):
    """x' = −x one period ago: 1, 1, 0.5, 0, −0.25 at the samples."""
    controller = {"period": 0.5, "define": {"u": "-x"}, "next": {"late": "u"}}
    data = {"state": ["x", "late"], "controller": controller, "plant": {"rate": {"x": "late"}}}
    question = {"horizon": horizon, **question}
    return verifier.Scenario.from_dict({**data, "initial": {"x": 1, "late": 0}, "property": question})


def test_the_controllers_state_lands_at_the_periods_end():
    runs = runs_from(delayed(2, avoid="x >= 9"), [[1, 0]], record=True)
    assert np.interp([0.25, 0.5, 1, 1.5, 2], runs.times, runs.states[:, 0, 0]) == pytest.approx([1, 1, 0.5, 0, -0.25])


@pytest.mark.parametrize(
    ("horizon", "avoid", "verdict"),
    [
        (2, "x <= -0.26", "safe"),
        (2, "x <= -0.24", "unsafe"),
        (0.49, "late <= -0.9", "safe"),
        (0.5, "late <= -0.9", "unsafe"),
    ],
)
def test_the_controllers_state_is_proved_beside_a_rate(horizon, avoid, verdict):
    assert verifier.verify(delayed(horizon, avoid=avoid), timeout=60).verdict == verdict


def test_simulation_averages_over_a_random_start():
    initial = {"x": {"mean": 0.5, "std": 0.5}, "y": [0, 0.5]}
    scenario = scenario_of({"x": "x + y", "y": "y"}, initial, 1, avoid="x >= 1.5")
    result = verifier.verify(scenario, verifier.Simulate(runs=40_000, confidence=0.999999))
    assert scenario.property.max_risk is None and result.risk.lower < ndtr(-1) < result.risk.upper < 0.18


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"periodic": {"z": [0, 1]}}, "`z` is not a state"),
        ({"periodic": {"x": [1, 1]}}, "needs some width"),
        ({"periodic": {"m": [0, 1]}}, "also periodic"),
        ({"periodic": {"x": [0, 1]}, "property.avoid": {"polygon": [[0, 0], [3, 0], [0, 1]]}}, "more than one period"),
        ({"discrete.m": [0, 0, 1]}, "different values"),
        ({"plant.next.m": "where(x > 0, 2, m)"}, "can give 2, but the state takes only 0, 1"),
        ({"plant": {"rate": {"x": 0, "m": 1}}}, "has the rate 0"),
        ({"noise": {"m": {"std": 1}}}, "nothing can be added to `m`"),
        ({"initial.m": 0.5}, "none of the values of `m`"),
        ({"property.avoid": "m >= 0.2 and m <= 0.4"}, "none of the values of `m`"),
        ({"property.avoid": {"m": 2}}, "none of the values of `m`"),
        ({"controller": {"next": {"x": 0}}}, "`x` has two entries"),
        ({"controller": {"next": {"u": 0}}}, "`u` is not a state"),
        ({"controller": {"period": 0, "next": {"m": 0}}, "plant": {"rate": {"x": 0}}}, "cannot be 0"),
        ({"initial.x": {"mean": 0, "sdt": 1}}, "Did you mean `std`"),
        ({"initial.x": {"mean": 0}}, "`mean` goes with"),
        ({"initial.m": {"std": 1}}, "`m` is discrete"),
        ({"initial": [{"x": {"std": 1}, "m": 0}]}, "is one box"),
        ({"controller.network": [{"file": "a.onnx", "outputz": ["u"]}]}, "Did you mean `outputs`"),
    ],
)
def test_a_slip_is_refused(changes, message):
    data = {"state": ["x", "m"], "discrete": {"m": [0, 1]}, "plant": {"next": {"x": "x", "m": "1 - m"}}}
    data |= {"initial": {"x": 0, "m": 0}, "property": {"horizon": 1, "avoid": "x >= 1"}}
    with pytest.raises(verifier.ScenarioError, match=message):
        verifier.Scenario.from_dict(data, set=changes)
