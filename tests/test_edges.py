"""Cases that are decided at the very edge of an enclosure, where a dropped term shows."""

from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
import shapely
from scipy.stats import norm
from support import graph_of, scenario_of

from closedloop.boxes import Boxes
from closedloop.decisions import Decisions
from closedloop.method import Budget
from closedloop.substep import substep
from verifier import Flowpipe, Grid, Polytope, verify


def test_a_box_may_meet_a_copy_of_a_polygon_that_is_not_the_nearest():
    corners = [[0, 0], [9, 0], [0, 1]]
    extra = {"periodic": {"a": [0, 10]}}
    region = scenario_of({"a": "a", "y": "y"}, {"y": 0}, 0, avoid={"polygon": corners}, extra=extra).property.avoid
    copies = shapely.union_all([shapely.Polygon(np.add(corners, [10 * turn, 0])) for turn in range(-3, 5)])
    generator = np.random.default_rng(0)
    low = generator.uniform([-10, -0.5], [20, 1.5], (2000, 2))
    high = low + generator.uniform(0, [6, 0.3], (2000, 2))
    inside, outside = region.classify(Boxes.between(low, high), Fraction(0))
    boxes = shapely.box(*low.T, *high.T)
    assert np.array_equal(outside, ~copies.intersects(boxes))
    assert inside.any() and copies.covers(boxes[inside]).all()


@pytest.mark.parametrize("sign", ["<", "<="])
@pytest.mark.parametrize("guard", [(0, 1), (-1, 0)])
@pytest.mark.parametrize("holds", [False, True])
def test_a_tie_belongs_to_one_branch(sign, guard, holds):
    decisions = Decisions.of(graph_of(f"where(x {sign} 0, 1, 2)"))
    lower, upper = (np.full((1, decisions.graph.outputs), float(end)) for end in guard)
    truth = any((x < 0 or (x == 0 and sign == "<=")) == holds for x in guard)
    assert decisions.is_possible(np.full((1, 2), float(holds)), lower, upper)[0] == truth


@pytest.mark.parametrize("method", [Flowpipe(), Grid(cells=64)])
@pytest.mark.parametrize("distance", [5, 7, 12])
def test_a_risk_that_lies_wholly_in_the_tails_is_counted(method, distance):
    question = {"avoid": f"y >= {distance}", "max_risk": 0.01, "domain": {"x": [-20, 20], "y": [-1, 20]}}
    scenario = scenario_of({"x": "0", "y": "abs(x)"}, {"x": 0, "y": 0}, 2, std={"x": 1}, **question)
    assert 2 * norm.sf(distance) <= verify(scenario, method).risk.upper


@pytest.mark.parametrize("length", [0.1, 0.5, 1.0])
def test_a_substeps_tube_holds_the_arc_between_its_ends(length):
    loop = scenario_of({"x": "-y", "y": "x"}, {"x": 1, "y": 0}, 1, kind="rate", avoid="x >= 2").loop
    start = np.array([[np.cos(length / 2), -np.sin(length / 2), 0]])  # x peaks at 1 halfway
    box = np.array([[-3.0, -3, -1]]), np.array([[3.0, 3, 2]])
    step = substep(loop, start[..., None], (start, start), box, length, None)
    assert step.valid[0] and 1 <= step.tube_high[0, 0] <= 1 + length**2 / 4


@pytest.mark.parametrize("method", [Flowpipe(), Grid(cells=8), Polytope(cells=8)])
@pytest.mark.parametrize(("start", "horizon"), [(0, 1), (1, 1), (1, 0)])
def test_failure_counts_where_it_overlaps_the_goal(method, start, horizon):
    question = {"reach": "x >= 0.4", "avoid": "x**2 >= 1.21", "domain": {"x": [-1, 3]}}
    scenario = scenario_of({"x": "x + 1"}, {"x": [start + 0.05, start + 0.15]}, horizon, **question)
    assert verify(scenario, method).risk.upper == 1


COIN = {"b": {"values": [0, 1]}}


@pytest.mark.parametrize(
    ("control", "noise", "initial", "avoid", "risk"),
    [
        ("where(x >= 1, 2, 1)", {}, [{"x": -10}, {"x": [0.4, 0.6]}], "x >= 2", 1),
        ("where(x >= 1, 0.9, 1)*b", COIN, {"x": [0.45, 0.55]}, "x >= 1.3", 0.25),
        (
            "where(x + w >= 1, 0.9, 1)*b",
            COIN | {"w": {"uniform": [-0.1, 0.1]}},
            {"x": 0.5},
            {"set": {"x": [0.4, 0.6]}, "during": [1, 1]},
            0.25,
        ),
    ],
)
def test_a_set_that_is_cut_at_a_later_sample_goes_on_beside_one_that_is_not(control, noise, initial, avoid, risk):
    extra = {"controller": {"period": 0.5, "define": {"u": control}}, "noise": noise}
    scenario = scenario_of({"x": "u"}, initial, 1, kind="rate", avoid=avoid, max_risk=0.1, extra=extra)
    for finding in islice(Flowpipe().solve(scenario, Budget()), 2):
        assert finding.lower <= risk <= finding.upper


@pytest.mark.parametrize("method", [Flowpipe(), Grid(cells=8), Polytope(cells=8)])
def test_a_chance_that_underflows_is_not_zero(method):
    rare = {"values": [0, 1], "weights": [1, 1e-200]}
    question = {"avoid": "x >= 0.5", "max_risk": 0, "domain": {"x": [-1, 2]}}
    scenario = scenario_of({"x": "a*b"}, {"x": 0}, 1, extra={"noise": {"a": rare, "b": rare}}, **question)
    assert verify(scenario, method).risk.upper > 0


@pytest.mark.parametrize("ends", [(0.1, 1.1), (-3.14, 3.14), (-0.1, 0.7), (-180, 180), (0.3, 6.5), (-7.7, -0.9)])
@pytest.mark.parametrize("end", [0, 1])
def test_both_ends_of_a_circle_read_as_the_low_one(ends, end):
    extra = {"periodic": {"a": ends}}
    scenario = scenario_of({"a": "a"}, {"a": ends[end]}, 0, avoid=f"a <= {ends[0]} + 0.01", extra=extra)
    assert verify(scenario).verdict == "unsafe"


def test_the_reward_counts_noise_that_is_correlated_with_going_on():
    """A run goes on where w > 0, and then earns the noise on x."""
    noise = {"x, w": {"cov": [[1, 0.001], [0.001, 1]]}}
    extra = {"controller": {"period": 1}, "noise": noise, "reward": "t*clip(x, -9, 9)"}
    question = {"avoid": {"set": "y <= -1.0001", "during": [0, 0.5]}, "domain": {"x": [-9, 9], "y": [-81, 79]}}
    scenario = scenario_of({"x": "0", "y": "w"}, {"x": 0, "y": -1}, 2, kind="rate", extra=extra, **question)
    lower, upper = verify(scenario, Grid(cells=(1500, 8))).expected_reward
    assert lower <= 0.001 * norm.pdf(0) <= upper
