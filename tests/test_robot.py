import numpy as np
import shapely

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
