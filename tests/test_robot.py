import numpy as np
import pytest
import shapely
from support import ROOT

import verifier
from closedloop.boxes import Boxes
from closedloop.robot import Robot

BODY = ((-0.2, -0.2), (0.9, -0.2), (0.9, 0.0), (0.0, 0.0), (0.0, 0.6), (-0.2, 0.6))
ROOM = ((0.0, 0.0), (6.0, 0.0), (6.0, 5.0), (3.0, 3.5), (0.0, 5.0))
SPECK = ((4.5, 2.5), (4.55, 2.5), (4.5, 2.55))  # fits inside the body
SLIVER = ((1.0, 1.0), (1.02, 1.0), (1.0, 3.5))  # crosses it with no vertex inside
BLOCK = ((2.0, 0.4), (4.2, 0.4), (4.2, 2.2), (2.0, 2.2))  # can hold it
ROBOT = Robot(BODY, (0, 1, 2), ROOM, (SPECK, SLIVER, BLOCK))


def shapes(robot, poses):
    points = np.dot(robot.body, [1, 1j]) * np.exp(1j * poses[:, 2:]) + poses[:, :1] + 1j * poses[:, 1:2]
    floor = shapely.Polygon(robot.room).difference(shapely.union_all([*map(shapely.Polygon, robot.obstacles)]))
    return shapely.polygons(np.dstack([points.real, points.imag])), floor


def is_free(robot, poses):
    bodies, floor = shapes(robot, poses)
    return shapely.covers(floor, bodies)


def random_poses(count, seed=0):
    return np.random.default_rng(seed).uniform([-1, -1, -7], [7, 6, 7], (count, 3))


def test_margin_is_minus_the_clearance_and_positive_in_a_collision():
    poses = random_poses(20_000)
    margin, free, (bodies, floor) = ROBOT.margin(poses, 0, np.inf), is_free(ROBOT, poses), shapes(ROBOT, poses)
    assert np.array_equal(margin <= 0, free) and 0.03 < free.mean() < 0.5
    assert np.allclose(-margin[free], shapely.distance(bodies[free], floor.boundary), atol=1e-12)


def test_decided_boxes_hold_no_pose_of_the_other_kind():
    generator, centres = np.random.default_rng(1), random_poses(8000)
    half = 10 ** generator.uniform(-2.5, 0, (len(centres), 3))
    inside, outside = ROBOT.classify(Boxes.between(centres - half, centres + half), 0)
    assert inside.sum() > 100 and outside.sum() > 2000
    for _ in range(8):
        free = is_free(ROBOT, centres + half * np.clip(generator.normal(0, 2, half.shape), -1, 1))
        assert free[inside].all() and not free[outside].any()


def test_sides_in_line_with_a_wall_do_not_count_as_crossing_it():
    generator = np.random.default_rng(2)
    for angle in generator.uniform(0, 6, 200):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        wall = tuple(map(tuple, np.array([[1.2, -0.2], [2, -0.2], [1.5, 1]]) @ turn))
        margin = Robot(BODY, (0, 1, 2), (), (wall,)).margin(np.array([[0, 0, angle]]), 0, np.inf)
        assert margin[0] < -0.2


def test_unbounded_and_undefined_boxes():
    robot = Robot(BODY, (0, 1, 2), (), (SPECK,))
    low = np.array([[0, 0, -np.inf], [-np.inf, 0, 0], [np.nan, 0, 0], [0, 0, np.nan], [4.5, 2.2, -np.inf]])
    high = np.array([[0, 0, np.inf], [np.inf, 0, 0], [np.nan, 0, 0], [0, 0, np.nan], [4.5, 2.2, np.inf]])
    inside, outside = robot.classify(Boxes.between(low, high), 0)
    assert inside.tolist() == [True, False, False, False, False] and not outside.any()
    assert robot.margin(low[2:3], 0, 7.0) == 7.0


def robot_scenario(state=("x", "y", "heading"), extra=None, **entries):
    robot = {"robot": [*map(list, BODY)], "room": {"x": [0, 6], "y": [0, 5]}, "obstacles": "block", **entries}
    data = {
        "state": list(state),
        "sets": {"block": [{"polygon": [[y, x] for x, y in SLIVER], "axes": ["y", "x"]}, {"x": [5, 6], "y": [0, 1]}]},
        "plant": {"next": {"x": "0.5*x + 1.5", "y": "0.5*y + 1.25", "heading": "0.5*heading"}},
        "initial": {"x": [2.9, 3.1], "y": 2.5, "heading": [-1, 1]},
        "domain": {"x": [0, 6], "y": [0, 5], "heading": [-3.2, 3.2]},
        "property": {"horizon": 3, "stay": {key: value for key, value in robot.items() if value is not None}},
    }
    return verifier.Scenario.from_dict(data, set=extra)


def test_the_file_form_follows_its_axes():
    scenario = robot_scenario(("heading", "y", "x"), axes=["x", "y", "heading"])
    obstacles = (SLIVER, ((5, 0), (6, 0), (6, 1), (5, 1)))
    assert scenario.property.stay == Robot(BODY, (2, 1, 0), ((0, 0), (6, 0), (6, 5), (0, 5)), obstacles)


@pytest.mark.parametrize("method", ["flowpipe", verifier.Invariant(cells=32), verifier.Grid(cells=24)])
def test_methods_prove_a_robot_clear_only_if_it_is(method):
    assert verifier.verify(robot_scenario(), method).verdict == "safe"
    assert verifier.verify(robot_scenario(extra={"plant.next.x": "0.5*x + 0.2"}), method).verdict == "unsafe"


def test_a_flowpipe_with_noise_takes_a_robot():
    noisy = {"noise.x.std": 0.01, "property.max_risk": 0.01}
    assert verifier.verify(robot_scenario(extra=noisy), "flowpipe").verdict == "safe"


def test_the_inner_approximation_is_tight_and_free_of_collisions():
    scenario, generator = verifier.load(ROOT / "scenarios" / "robot.yaml"), np.random.default_rng(0)
    low, high, coverage = verifier.free_space(scenario)
    rows, robot = generator.integers(len(low), size=20_000), scenario.property.stay
    assert is_free(robot, np.where(generator.random((len(rows), 3)) < 0.5, low[rows], high[rows])).all()
    free = is_free(robot, generator.uniform(scenario.domain.low, scenario.domain.high, (40_000, 3))).mean()
    assert coverage >= 0.95 and 0.95 < (high - low).prod(axis=1).sum() / (free * 8 * 6 * 2 * np.pi) < 1.01


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"obstacle": "block"}, "Did you mean `obstacles`"),
        ({"room": None, "obstacles": None}, "needs a `room`"),
        ({"axes": ["x", "y", "y"]}, "three different states"),
        ({"robot": [[0, 0], [1, 1], [1, 0], [0, 1]]}, "not simple"),
        ({"robot": 3}, "list of vertices"),
        ({"obstacles": "x**2 + y**2 <= 1"}, "polygons, or boxes"),
        ({"obstacles": {"x": [0, 1], "y": [0, 1], "heading": [0, 1]}}, "polygons, or boxes"),
        ({"room": "block"}, "one polygon or box"),
    ],
)
def test_bad_robots(entries, words):
    with pytest.raises(verifier.ScenarioError, match=words):
        robot_scenario(**entries)
