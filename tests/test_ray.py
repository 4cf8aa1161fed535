import math

import numpy as np
import pytest
import shapely
from support import scenario_of, simulated_interval

import verifier
from closedloop.enclose import enclose
from closedloop.evaluate import evaluate

ROOM = [[0, 0], [4, 0], [4, 1.3], [2.1, 1.6], [2.4, 1.9], [4, 3], [2, 4], [0, 3]]
CRATES = [{"x": [1, 1.5], "y": [1, 2]}, {"polygon": [[1.2, 1.5], [1.9, 2.5], [1.2, 2.8]]}]
SETS = {"room": {"polygon": ROOM}, "crates": CRATES}
SHAPES = {"room": shapely.Polygon(ROOM), "crates": shapely.box(1, 1, 1.5, 2) | shapely.Polygon(CRATES[1]["polygon"])}


def sensor(reading, sets=SETS, **question):
    equations, initial = {"x": reading, "y": "y"}, {"x": 0.5, "y": 0.5}
    return scenario_of(equations, initial, 1, extra={"sets": sets}, **(question or {"stay": "room"}))


def cast(name, x, y, angle):
    line = shapely.LineString([(x, y), (x + 20 * math.cos(angle), y + 20 * math.sin(angle))])
    met = line & SHAPES[name].boundary
    return math.inf if met.is_empty else shapely.Point(x, y).distance(met)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("angle", ["0", "pi/4", "pi/2", "pi", "-3*pi/4", "1.1", "t"])
def test_readings_match_shapely_and_lie_in_their_enclosures(name, angle):
    generator, graph = np.random.default_rng(1), sensor(f"ray({name}, x, y, {angle})").loop.dynamics
    points = generator.uniform([-0.5, -0.5, -4], [4.5, 4.5, 4], (300, 3))
    angles = points[:, 2] if angle == "t" else np.full(300, eval(angle, {"pi": math.pi}))
    readings = evaluate(graph, points)[:, 0]
    assert readings == pytest.approx([cast(name, x, y, a) for (x, y, _), a in zip(points, angles, strict=True)])
    for width in (1e-4, 0.05, 0.5):
        low = points - width * generator.random(points.shape)
        lower, upper = (bound[:, 0] for bound in enclose(graph, low, low + width))
        assert np.all((lower <= readings + 1e-12) & (readings <= upper + 1e-12))
        if width < 0.01:
            seen = np.isfinite(readings)
            assert np.quantile(upper[seen] - lower[seen], 0.9) < 0.01


def test_a_ray_on_a_wall_looks_from_inside():
    points = np.array([[0.0, 0.5, 0.0], [4.0, 0.5, 0.0]])
    assert evaluate(sensor("ray(room, x, y, 0)").loop.dynamics, points)[:, 0].tolist() == [4, 0]


def test_the_grid_and_simulation_agree_on_a_lidar_loop():
    east, west = (f"min(ray(room, x, y, {angle}), ray(crates, x, y, {angle}))" for angle in ("0", "pi"))
    scenario = scenario_of(
        {"x": f"x + 0.2*clip({east} - {west}, -1, 1)", "y": "y + 0.1"},
        {"x": 0.5, "y": 0.8},
        4,
        std={"x": 0.2, "y": 0.1},
        domain={"x": [0, 4], "y": [0, 4]},
        extra={"sets": SETS},
        stay="room",
        avoid="crates",
    )
    coarse, risk = (verifier.verify(scenario, verifier.Grid(cells=cells)).risk for cells in (120, 480))
    low, high = simulated_interval(scenario, [0.5, 0.8])
    assert risk.lower <= high and low <= risk.upper
    assert risk.upper - risk.lower < 0.4 * (coarse.upper - coarse.lower)


def test_a_name_stands_for_its_set():
    sets = {**SETS, "both": ["crates", "late"], "late": {"set": "room and x >= 3", "during": [1, 1]}}
    question = sensor("x", sets, avoid="both").property
    points = np.array([[1.2, 1.2], [3.5, 0.5], [3.5, 1.8], [0.5, 0.5]])
    assert question.judge(points, 0)[0].tolist() == [True, False, False, False]
    assert question.judge(points, 1)[0].tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("reading", "sets", "message"),
    [
        ("ray(rom, x, y, 0)", {}, "Did you mean `room`"),
        ("ray(room, x, y)", {}, "takes the name of a set"),
        ("room + 1", {}, "is a set, not a number"),
        ("ray(disc, x, y, 0)", {"disc": "x**2 + y**2 <= 1"}, "not inequalities"),
        ("ray(strip, x, y, 0)", {"strip": {"x": [0, 1]}}, "a box on two states"),
        ("ray(map, x, y, 0)", {"map": ["room", "crates"]}, "lies inside the others"),
        ("x", {"a": "b", "b": ["a"]}, "cycle: a -> b -> a"),
        ("x", {"a": "crate"}, "Did you mean `crates`"),
        ("x", {"y": "room"}, "defined twice"),
        ("x", {"domain": "room"}, "is a set already"),
        ("x", {f"s{i}": f"s{i + 1}" for i in range(60)} | {"s60": "room"}, "too many members or levels"),
    ],
)
def test_slips_are_refused(reading, sets, message):
    with pytest.raises(verifier.ScenarioError, match=message):
        sensor(reading, {**SETS, **sets})


@pytest.mark.parametrize(
    ("reading", "room", "message"),
    [
        ("ray(room, y, x, 0)", {"x": [0, 2], "y": [0, 8]}, "other order"),
        ("ray(room, x, y, 0)", {"polygon": ROOM, "axes": ["y", "x"]}, "other order"),
        ("ray(room, x, y, 0)", [{"x": [0, 8], "y": [0, 8]}, {"x": [2, 3], "y": [0, 2]}], "inside the others"),
    ],
)
def test_a_map_that_would_be_misread_is_refused(reading, room, message):
    with pytest.raises(verifier.ScenarioError, match=message):
        sensor(reading, {"room": room})


def test_a_far_vertex_does_not_erase_a_near_wall():
    scenario = sensor("ray(room, x, y, 0)", {"room": {"x": [-1e12, 2], "y": [0, 1]}})
    assert evaluate(scenario.loop.dynamics, np.array([[1, 0.5, 0]]))[0, 0] == 1
