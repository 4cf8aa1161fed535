"""Sets that straddle a decision: narrowing, following branches and merging them."""

from fractions import Fraction

import numpy as np
import pytest
from support import graph_of, scenario_of

from closedloop.branches import follow
from closedloop.decisions import Decisions
from closedloop.evaluate import evaluate
from closedloop.method import Budget
from closedloop.narrow import narrow
from closedloop.step import step_boxes
from closedloop.zonotope import radius


def random_zonotopes(generator, count, axes, symbols):
    return generator.normal(size=(count, axes, 1 + symbols)) * 10 ** generator.uniform(-2, 0, (count, 1, 1 + symbols))


def random_symbols(generator, *shape):
    return np.clip(generator.uniform(-1.5, 1.5, shape), -1, 1)


def may_hold(zonotopes, slack, points, directions):
    """Whether each point is within its set's support in every direction."""
    reach = radius(directions @ zonotopes[..., 1:]) + slack @ np.abs(directions).T
    return np.all(np.abs((points - zonotopes[..., 0]) @ directions.T) <= reach + 1e-12, axis=1)


def test_narrowing_keeps_every_point_that_meets_the_condition_and_the_fixed_symbols():
    generator = np.random.default_rng(0)
    zonotopes, slopes = random_zonotopes(generator, 500, 3, 6), random_zonotopes(generator, 500, 1, 5)[:, 0]
    most = generator.uniform(-1.2, 1, 500) * radius(slopes)
    with np.errstate(all="ignore"):
        found = narrow(zonotopes, slopes, np.full(500, -np.inf), most, slice(1, 3))
    directions = generator.normal(size=(60, 3))
    for symbols in random_symbols(generator, 100, 500, 6):
        meets = (slopes * symbols).sum(axis=1) <= most
        points = zonotopes[..., 0] + np.einsum("nij,nj->ni", zonotopes[..., 1:], symbols)
        rest = points - np.einsum("nij,nj->ni", found.zonotopes[..., 2:4], symbols[:, 1:3])
        holds = may_hold(np.delete(found.zonotopes, [2, 3], axis=2), found.error, rest, directions)
        assert (holds & ~found.empty & np.all((found.low <= points) & (points <= found.high), axis=1))[meets].all()
    assert np.array_equal(found.empty, most < -radius(slopes))


def test_each_input_lies_with_its_outputs_in_a_branch():
    graph = graph_of("select(argmax(x, y, sin(z)), -1, 5, 2*x) + where(x*y > 0.1 or z < 0, y, 10)", "x - y*z")
    generator = np.random.default_rng(1)
    zonotopes = random_zonotopes(generator, 300, 3, 4)
    reach = radius(zonotopes[..., 1:]) + 1e-9
    with np.errstate(all="ignore"):
        box = zonotopes[..., 0] - reach, zonotopes[..., 0] + reach
        found = follow(Decisions.of(graph), zonotopes, box, np.zeros((300, 0, 5)), slice(0, 0), None)
    directions = generator.normal(size=(60, 5))
    for symbols in random_symbols(generator, 60, 300, 4):
        points = zonotopes[..., 0] + np.einsum("nij,nj->ni", zonotopes[..., 1:], symbols)
        points = np.hstack([points, evaluate(graph, points)])[found.parents]
        holds = np.all((found.low - 1e-12 <= points) & (points <= found.high + 1e-12), axis=1)
        holds &= may_hold(found.zonotopes, found.slack, points, directions)
        assert np.bincount(found.parents, holds, 300).min() >= 1
    assert np.median(found.high[:, 3] - found.low[:, 3]) < 1


def test_a_sample_is_followed_apart_and_leaves_the_disturbance_free():
    extra = {"controller": {"period": 1, "define": {"u": "where(x + w > 0, -1, 1)"}}, "disturbance": {"w": [-0.1, 0.1]}}
    scenario = scenario_of({"x": "u + w"}, {"x": 0}, 1, kind="rate", avoid="x >= 0.8", extra=extra)
    low, high = np.array([[-0.2], [0.3], [0.0]]), np.array([[0.2], [0.4], [0.0]])
    owners, lower, upper, fates, _, tube = step_boxes(scenario, low, high, Fraction(0), Fraction(1), Budget())
    assert owners.tolist() == [0, 0, 1, 2, 2]
    ends = [[0.7, 1.2], [-1.2, -0.7], [-0.8, -0.5], [0.9, 1.1], [-1.1, -0.9]]
    assert np.hstack([lower, upper]) == pytest.approx(np.array(ends))
    assert fates.may_fail.tolist() == [True, False, False, True, False] and fates.must_fail.sum() == 1
    assert np.hstack(tube)[2] == pytest.approx([-0.8, 0.4])
