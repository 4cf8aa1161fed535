import numpy as np
import pytest
import shapely
from support import scenario_of

from closedloop.boxes import Boxes
from closedloop.initial import START
from closedloop.polygon import Polygon

STILL = {"x": "x", "y": "y"}
ELL = [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]


def region_of(entry):
    return scenario_of(STILL, {"x": 0, "y": 0}, 1, avoid=entry).property.avoid


@pytest.mark.parametrize(
    ("entry", "truth"),
    [
        ({"x": [0, 1]}, lambda x, y: (x >= 0) & (x <= 1)),
        ({"x": 0.5, "y": [0, "pi"]}, lambda x, y: (x == 0.5) & (y >= 0)),
        ("x*x + y*y <= 1 or -1 <= x <= -0.5", lambda x, y: (x * x + y * y <= 1) | ((x >= -1) & (x <= -0.5))),
        ({"all": ["x + y >= 0", {"y": [-1, 1]}]}, lambda x, y: (x + y >= 0) & (abs(y) <= 1)),
        (["x == y", {"x": [2, 3]}], lambda x, y: (x == y) | (x >= 2)),
        ({"polygon": ELL}, lambda x, y: shapely.intersects_xy(shapely.Polygon(ELL), x, y)),
        (
            {"polygon": [[0, 0], [2, 0], [0, 1]], "axes": ["y", "x"]},
            lambda x, y: (x >= 0) & (y >= 0) & (y + 2 * x <= 2),
        ),
    ],
)
def test_points_and_cells_agree_with_the_definition(entry, truth):
    region, edges = region_of(entry), [np.linspace(-3, 3, 49)] * 2
    points = Boxes.vertices(edges).corners()[0]
    np.testing.assert_array_equal(region.margin(points, START, np.inf) <= 0, truth(*points.T))
    cells = Boxes.grid(edges)
    inside, outside = (np.broadcast_to(answer, cells.shape).ravel() for answer in region.classify(cells, START))
    low, high = cells.corners()
    for share in ([0, 0], [0, 1], [1, 0], [1, 1], [0.5, 0.25]):
        member = truth(*(low + np.array(share) * (high - low)).T)
        assert member[inside].all() and not member[outside].any()
    assert np.mean(inside | outside) > 0.85


@pytest.mark.parametrize("entry", [{"x": [0, 1], "y": [0, 2]}, "x >= 0 and x <= 1 and 0 <= y <= 2", {"polygon": ELL}])
def test_a_cell_that_touches_is_free_only_if_it_is_open_across_that_face(entry):
    edges = [np.array([-1.0, 0.0]), np.array([0.25, 0.5])]
    for is_open, free in (([True, False], True), ([False, True], False)):
        cell = Boxes.grid(edges, [np.array([flag]) for flag in is_open])
        assert region_of(entry).classify(cell, START)[1].item() == free


@pytest.mark.parametrize("seed", range(10))
def test_random_polygons_agree_with_shapely(seed):
    generator = np.random.default_rng(seed)
    angles = (np.arange(9) + generator.random(9)) * 2 * np.pi / 9
    corners = generator.uniform(0.2, 2, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    low = generator.uniform(-2, 2, (2000, 2))
    high = low + generator.uniform(0.001, 0.5, low.shape)
    inside, outside = Polygon(tuple(map(tuple, corners)), (0, 1)).classify(Boxes.between(low, high), START)
    boxes, shape = shapely.box(*low.T, *high.T), shapely.Polygon(corners)
    np.testing.assert_array_equal(inside, shapely.covers(shape, boxes))
    np.testing.assert_array_equal(outside, shapely.disjoint(shape, boxes))


@pytest.mark.parametrize(
    ("entry", "low", "high"),
    [
        ("(x - 300)**2 + y**2 <= 0.25", [299.5, -0.5], [300.5, 0.5]),
        ("abs(x + y) <= 1 and abs(x - y) <= 1", [-1, -1], [1, 1]),
        ("x >= 0 and y >= 0 and x + y <= 1", [0, 0], [1, 1]),
        ("x == 2 and y*y <= 4", [2, -2], [2, 2]),
        ({"all": [{"x": [0, 1], "y": [0, 1]}, "x + 3*y == 1"]}, [0, 0], [1, 1 / 3]),
        ({"polygon": ELL}, [0, 0], [2, 2]),
    ],
)
def test_an_initial_set_is_bounded_and_sampled(entry, low, high):
    initial = scenario_of(STILL, entry, 1, avoid="x <= -9").initial
    (part,) = initial.parts
    assert np.all(part.low <= low) and np.all(part.high >= high)
    np.testing.assert_allclose([part.low, part.high], [low, high], atol=0.1)
    points = initial.sample(400, np.random.default_rng(0))
    assert initial.region.margin(points, START, np.inf).max() < 1e-12
    np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], [low, high], atol=0.2)
