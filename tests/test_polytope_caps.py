"""The polytope method's parts: exact cells, masses, the recursion's theorems and the two solvers."""

import time
from fractions import Fraction
from itertools import product

import mpmath
import numpy as np
import pytest
import shapely
from scipy.optimize import linprog
from scipy.spatial import ConvexHull
from scipy.special import ndtr
from support import DEMO, scenario_of, write_random_network

import verifier
from abstraction.polytope import milp, smt
from abstraction.polytope.bellman import NO_MERGING, most_expected, pair_cap
from abstraction.polytope.convex import Convex, whole
from abstraction.polytope.depth import Pairs
from abstraction.polytope.encoding import Encoding, System
from abstraction.polytope.images import Sources
from abstraction.polytope.linear import Linear
from abstraction.polytope.masses import GAUSSIAN, Density, box_faces_cap, box_mass, gaussian_mass, uniform_mass
from abstraction.polytope.problem import Problem
from abstraction.polytope.rows import Rows
from abstraction.polytope.solvers import Query
from closedloop.evaluate import evaluate
from closedloop.method import Budget

SOLVERS = ["smt", "milp"]
LIDAR = DEMO.with_name("lidar.yaml")


def gaussian(std, size=1):
    return Density(np.full(size, GAUSSIAN), np.full((size, 2), std), np.empty((0, 0)))


def arrays(*values):
    return [np.array(value, float, ndmin=1) for value in values]


def expected(upper, values, lower=None, normalize=True, boxes=NO_MERGING):
    """Of one row, whose targets are nodes 1, 2, ... A value for node 0, the lost moves, comes first."""
    caps = (np.array(side, np.float32) for side in (np.zeros(len(upper)) if lower is None else lower, upper))
    targets = np.arange(len(values) - len(upper), len(values), dtype=np.int32)
    rows = Rows(np.array([0, len(upper)]), targets, *caps, np.array([0, 1]))
    return most_expected(rows, np.array(values, float), normalize, boxes, Budget())[0]


def apart_for(p):
    """Nodes 1 and 2 are as far apart as gives the chance p, and node 3 overlaps both."""
    distance = -2 * float(mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1))
    return np.array([[-9, 9], [-1, 0], [distance, distance + 1], [-9, 9]], float)[..., None]


def pair_of(scenario, source, target, std):
    size, graph = len(source[0]), Problem(scenario).graph
    low, high = (np.pad(np.array([corner], float), ((0, 0), (0, graph.inputs - size))) for corner in source)
    faces = np.column_stack([np.vstack([np.eye(size), -np.eye(size)]), np.r_[target[1], np.negative(target[0])]])
    return Pairs(
        Sources(graph, low, high, np.empty((1, 0, size + 1))),
        np.pad(faces, ((0, 0), (0, 1)), constant_values=std)[None],
        True,
    )


def solved(pair, solver, precision=1e-3, seconds=60):
    encoding = Encoding(pair.sources, Budget())
    return Query(pair, encoding, 0.0, 1.0, precision, time.monotonic() + seconds, Budget()).solve(solver)


def line(equation):
    return scenario_of({"x": equation}, {"x": 0}, 1, domain={"x": [-4, 4]}, stay="domain")


def test_the_augmented_set_of_an_interval():
    for mean in (1.177573, 3.822427):
        assert box_faces_cap(gaussian(0.5), *arrays(2, 3, mean, mean)) == pytest.approx(0.05, abs=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_cap_through_a_relu(solver):
    pair = pair_of(line("x + relu(x - 0.5)"), ([0], [1]), ([2], [3]), 0.5)
    assert ndtr(-1) <= solved(pair, solver, 1e-6) == pytest.approx(0.158655, abs=2e-6)
    assert box_mass(gaussian(0.5), *arrays(2, 3, 0, 1.5))[1] == pytest.approx(0.157305, abs=1e-6)


def test_the_mass_of_a_square_is_far_below_its_cap():
    corners = arrays([1, 1], [2, 2], [0, 0], [0, 0])
    assert box_faces_cap(gaussian(1.0, 2), *corners) == pytest.approx(0.158655, abs=1e-6)
    assert box_mass(gaussian(1.0, 2), *corners) == pytest.approx((0.018470, 0.018470), abs=1e-6)


def test_the_three_theorems_on_the_slides_example():
    caps, values, boxes = [0.6, 0.7, 0.7], [1, 0.7, 0.6, 0.3], apart_for(0.05)
    assert expected(caps, values, normalize=False) == pytest.approx(1.05)
    assert expected(caps, values) == pytest.approx(0.66)
    assert expected([pair_cap(0.6, 0.7, boxes, 1, 2), 0.7], [1, 0.7, 0.3]) == pytest.approx(0.60)
    assert expected(caps, values, boxes=boxes) == pytest.approx(0.585)  # as a constraint


def test_merging_hurts_unless_it_is_a_constraint():
    caps, values, boxes = [0.1, 0.6, 0.9], [1, 1, 0.2, 0], apart_for(0.05)
    assert expected(caps, values) == pytest.approx(0.22)
    assert expected([pair_cap(0.1, 0.6, boxes, 1, 2), 0.9], [1, 1, 0]) == pytest.approx(0.65)
    assert expected(caps, values, boxes=boxes) == pytest.approx(0.21)


def test_pruned_mass_counts_and_missing_mass_is_a_bug():
    assert expected([0.001, 0.6, 0.6], [1, 0, 0]) == pytest.approx(0.001)
    with pytest.raises(RuntimeError, match="less than 1"):
        expected([0.4, 0.5], [1, 0.5, 0])


def test_targets_that_touch_are_not_merged():
    each = ndtr(0) - ndtr(-1)
    assert each + 0.05 == pytest.approx(0.391, abs=1e-3)
    assert pair_cap(each, each, np.array([[-1.0, 0], [0, 1]])[..., None], 0, 1) == pytest.approx(0.683, abs=1e-3)


def test_failure_counts_within_the_horizon():
    scenario = scenario_of({"x": "x + 1"}, {"x": 0}, 2, std={"x": 0.1}, domain={"x": [-1, 4]}, avoid={"x": [0.5, 1.5]})
    assert verifier.verify(scenario, verifier.Polytope(cells=10)).risk == pytest.approx((0.999999, 0.999999), abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_normalization_solves_the_linear_program(seed):
    generator, count = np.random.default_rng(seed), 3 + 40 * seed**2
    chances, values = generator.dirichlet(np.full(count, 0.3)), generator.random(count).round(1 + seed % 3)
    lower, upper = (np.float32(chances * generator.uniform(*span, count)) for span in ((0, 0.99), (1.01, 3)))
    for sign in (1, -1):
        limits = np.column_stack([lower, upper]).astype(float)
        best = -linprog(-sign * values, A_eq=np.ones((1, count)), b_eq=[1], bounds=limits).fun
        assert expected(upper, sign * values, lower) == pytest.approx(best, abs=1e-6)


def test_masses_hold_for_every_mean_in_high_precision():
    generator = np.random.default_rng(0)
    with mpmath.workdps(150):
        for _ in range(150):
            (start, end), (low, high) = np.sort(generator.normal(0, 3, (2, 2)))
            means = [
                mpmath.mpf(mean) for mean in np.clip([low, high, (start + end) / 2, start + 1, end - 2], low, high)
            ]
            normal = [mpmath.ncdf((end - mean) / 0.7) - mpmath.ncdf((start - mean) / 0.7) for mean in means]
            even = [max(min(mean + 2, mpmath.mpf(end)) - max(mean - 1, mpmath.mpf(start)), 0) / 3 for mean in means]
            for (lower, upper), truth in (
                (gaussian_mass(start, end, low, high, 0.7), normal),
                (uniform_mass(start, end, low, high, -1.0, 2.0), even),
            ):
                assert lower <= min(truth) <= lower * (1 + 1e-9) + 1e-150
                assert upper * (1 - 1e-9) - 1e-150 <= max(truth) <= upper


@pytest.mark.parametrize("size", [2, 3, 4])
def test_cuts_keep_the_volume_and_find_just_the_vertices(size):
    generator, cells = np.random.default_rng(size), [Convex.box(np.zeros(size), np.ones(size))]
    while len(cells) < 12:  # small whole numbers make planes pass through vertices and edges
        plane = whole([*generator.integers(-2, 3, size).tolist(), Fraction(int(generator.integers(-2, 3)), 2)])
        cells = [part for c in cells for part in (c.cut(plane) if np.prod(np.sign(c.extent(plane))) < 0 else [c])]
    hulls = [ConvexHull(cell.points) for cell in cells]
    assert sum(hull.volume for hull in hulls) == pytest.approx(1)
    assert all(len(hull.vertices) == len(cell.vertices) for hull, cell in zip(hulls, cells, strict=True))


def test_lidar_cells_tile_the_room_and_read_affinely():
    room = shapely.Polygon([[0, 0], [1.5, 0], [2.5, 1.5], [3.5, 0], [5, 0], [5, 3], [4, 4], [1, 4], [0, 3]])
    probe = {"plant.next": {"x": "ray(room, x, y, -pi/4) + 0*u", "y": "ray(room, x, y, pi) + 0*v"}}
    scenario = verifier.load(LIDAR, set=probe)
    graph, generator = verifier.verify(scenario, verifier.Polytope(cells=3)).graph, np.random.default_rng(0)
    free = [node["vertices"] for node in graph.nodes.values() if node["kind"] == "free"]
    shapes = [shapely.MultiPoint(vertices).convex_hull for vertices in free]
    assert sum(shape.area for shape in shapes) == pytest.approx(room.area)
    assert all(room.buffer(1e-12).contains(shapes))
    for vertices in free:
        points = generator.dirichlet(np.ones(len(vertices)), 20) @ vertices
        readings, basis = evaluate(scenario.loop.dynamics, np.pad(points, ((0, 0), (0, 1)))), np.c_[points, [1] * 20]
        assert basis @ np.linalg.lstsq(basis, readings)[0] == pytest.approx(readings, abs=1e-8)


@pytest.mark.parametrize(("activation", "seed"), list(product(["Relu", "Tanh", "Sigmoid"], range(2))))
def test_the_solvers_agree_with_each_other_and_with_a_fine_scan(activation, seed, tmp_path):
    generator, precision = np.random.default_rng(seed), 0.005
    sizes = [2, 5, 4, 2] if activation == "Relu" else [2, 3, 2]
    write_random_network(tmp_path / "n.onnx", sizes, [activation] * (len(sizes) - 2), generator, scale=1.5)
    controller = {"controller": {"network": {"file": str(tmp_path / "n.onnx"), "outputs": ["a", "b"]}}}
    equations, box = {"x": "0.3*x + clip(a, -1, 1)", "y": "0.3*y + b"}, {"x": [-4, 4], "y": [-4, 4]}
    scenario = scenario_of(equations, {"x": 0, "y": 0}, 1, domain=box, stay="domain", extra=controller)
    points = np.array(list(product(np.linspace(-0.6, 0.6, 241), np.linspace(-0.6, 0.6, 241), [0])))
    means = evaluate(scenario.loop.dynamics, points)
    corner = means.max(axis=0) - 0.05
    truth = ndtr(np.minimum(means - corner, corner + 2 - means).min(axis=1).max() / 0.4)
    pair = pair_of(scenario, ([-0.6, -0.6], [0.6, 0.6]), (corner, corner + 2), 0.4)
    caps = [solved(pair, solver, precision) for solver in SOLVERS]
    assert abs(caps[0] - caps[1]) <= precision
    assert truth <= min(caps) and max(caps) <= truth + precision + 0.003  # the scan falls a little short


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "equation", ["where(x > 0.3, 0.5 - x, 3*x)", "abs(x - 0.4) - max(x, 0.7)", "x*sin(3*x)", "hypot(x, 1) / (1 + x)"]
)
def test_every_kind_of_operation_is_encoded(equation, solver):
    scenario = line(equation)
    truth = ndtr(evaluate(scenario.loop.dynamics, np.c_[np.linspace(0, 1, 10001), np.zeros(10001)]).max() - 1)
    assert truth <= solved(pair_of(scenario, ([0], [1]), ([1], [9]), 1.0), solver, 0.005) <= truth + 0.0051


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solver_that_is_misled_or_late_leaves_a_true_cap(solver):
    tiny = pair_of(line("1e10*relu(1e-10*x)"), ([-1], [1]), ([1], [9]), 1.0)  # HiGHS drops tiny coefficients
    assert solved(tiny, solver) >= 0.5
    assert solved(tiny, solver, seconds=0) == 1
    assert solved(pair_of(line("sqrt(x)"), ([-1], [1]), ([3], [9]), 1.0), solver) == 1


def test_a_wrong_milp_answer_is_not_believed(monkeypatch):
    monkeypatch.setattr(milp, "maximise", lambda system, seconds: [low for low, _ in system.bounds])
    assert solved(pair_of(line("relu(x)"), ([-1], [1]), ([1], [9]), 1.0), "milp") >= 0.5


def test_z3_gets_floats_exactly():
    system = System()
    system.always.append(Linear.sum([(1, system.variable(0.1, 0.1))], Fraction(-1, 10)))  # the float is above 1/10
    assert smt.satisfy(system, 10) is None
