"""The polytope method as a whole, against closed forms, simulation and Storm."""

import json
import re

import networkx as nx
import numpy as np
import pytest
import shapely
from scipy.special import ndtr
from scipy.stats import multivariate_normal
from support import CASES, DEMO, needs_cases, scenario_of, simulated_interval, write_random_network

import verifier
from closedloop.evaluate import evaluate
from closedloop.montecarlo import binomial_interval
from verifier import Polytope
from verifier.report.export import export

LIDAR = DEMO.with_name("lidar.yaml")
SQUARE = {"x": [-2, 2], "y": [-2, 2]}
NOISE = {"x": {"std": 0.25}, "y": {"std": 0.3}}
DRIFT = {"x": "0.7*x + 0.2*tanh(y) + 0.2", "y": "0.6*y - 0.2*x"}
WEDGE = {"polygon": [[0.9, -0.2], [1.9, -1.1], [1.4, 0.1], [1.8, 1.3]]}


def plane(equations=DRIFT, noise=NOISE, disturbance=None, horizon=3, **question):
    extra = {"noise": noise, "disturbance": disturbance or {}}
    question = {"stay": "domain", "avoid": WEDGE, **question}
    return scenario_of(equations, {"x": [0, 0.1], "y": 0}, horizon, domain=SQUARE, extra=extra, **question)


SENSED = {"x": "0.7*(x + e) + 0.3", "y": "0.6*y"}
VARIED = {
    "polygon": plane(),
    "half-planes and a disc": plane(avoid=["x + 0.3*y >= 1 and y <= 0.3", "(x + 0.2)**2 + (y - 1)**2 <= 0.2"]),
    "reach": plane(reach="x - y >= 0.6"),
    "timed set": plane(avoid={"set": WEDGE, "during": [2, 2]}),
    "moving set and map": plane({**DRIFT, "x": "0.7*x + 0.2*t"}, avoid="x >= 1.3 - 0.2*t"),
    "jump": plane({**DRIFT, "x": "where(x + y >= 0.3 and y < 1, 0.2*x, 0.6)"}),
    "one flat axis": plane({"x": "0.7*x + 0.6*y + 0.2", "y": "0.6*y"}, {"y": {"std": 0.3}}),
    "uniform": plane(noise={"x": {"uniform": [-0.3, 0.5]}, "y": {"std": 0.3}}),
    "discrete": plane(noise={"x": {"values": [-0.2, 0.4], "weights": [0.6, 0.4]}, "y": {"std": 0.3}}),
    "correlated": plane(noise={"x, y": {"cov": [[0.08, -0.04], [-0.04, 0.09]]}}),
    "singular": plane(noise={"x, y": {"cov": [[0.09, 0.03], [0.03, 0.01]]}}),
    "sensor": plane(SENSED, {**NOISE, "e": {"std": 0.1}}),
    "only in expressions": plane(SENSED, {"e": {"uniform": [-0.6, 0.6]}}),
    "correlated with a variable": plane(SENSED, {"e, y": {"cov": [[0.1, 0.05], [0.05, 0.1]]}}),
}


@pytest.mark.parametrize("name", VARIED)
def test_bounds_hold_the_simulated_risk_and_close_in(name):
    scenario, starts = VARIED[name], [[0.1, 0.0], [0.6, -0.3], [-1.0, 1.9]]
    searched = Polytope(cells=3, merge=True, solver="milp", precision=0.2, solver_seconds=0.1)
    coarse, fine = (verifier.verify(scenario, method) for method in (Polytope(cells=6), Polytope(max_cells=400)))
    for result in (coarse, fine, verifier.verify(scenario, searched)):
        for start, lower, upper in zip(starts, *result.risk_at(starts), strict=True):
            low, high = simulated_interval(scenario, start)
            assert lower <= high and low <= upper
    assert fine.risk.upper - fine.risk.lower < 0.6 * (coarse.risk.upper - coarse.risk.lower)
    assert fine.finding.details["cells"] <= 400


@pytest.mark.parametrize(
    ("noise", "truth"),
    [
        ({"x": {"std": 0.5}}, ndtr(-1.2)),
        ({"x": {"uniform": [-1, 1]}}, 0.2),
        ({"x": {"values": [0, 0.5, 0.7], "weights": [0.5, 0.2, 0.3]}}, 0.3),
        ({"x, y": {"cov": [[1, 0.6], [0.6, 1]]}}, multivariate_normal(cov=[[1, 0.6], [0.6, 1]]).cdf([-0.6, 0])),
    ],
)
def test_one_step_matches_its_closed_form(noise, truth):
    box, avoid = {"x": [-7, 7], "y": [-7, 7]}, "x >= 0.6 and y >= 0"
    scenario = scenario_of(
        {"x": "0*x", "y": "0*y"}, {"x": 0, "y": 0}, 1, domain=box, avoid=avoid, extra={"noise": noise}
    )
    lower, upper = verifier.verify(scenario, Polytope(tolerance=0.15, max_cells=3000)).risk
    if "x" in noise:  # y lands on the face of the set, which the cells on both sides of it hold
        assert truth <= upper <= truth * 1.001
    else:
        assert 0.8 * truth <= lower <= truth <= upper <= 1.2 * truth


def test_a_disturbance_is_the_worst_one():
    extra = {"disturbance": {"x": [-0.2, 0.3]}}
    scenario = scenario_of(
        {"x": "0*x"}, {"x": 0}, 2, std={"x": 0.5}, domain={"x": [-5, 5]}, avoid="x >= 1", extra=extra
    )
    lower, upper = verifier.verify(scenario, Polytope(tolerance=0.05)).risk
    assert 0.95 * upper <= lower <= 1 - ndtr(1.4) ** 2 <= upper


@pytest.mark.parametrize(("wall", "verdict"), [(0.88, "safe"), (0.87, "unsafe")])
def test_without_noise_the_answer_is_yes_or_no(wall, verdict):
    equations = {"x": "0.5*x + 0.4", "y": "y"}  # in three steps x gets to 0.0125 + 1.75·0.4928 = 0.8749
    scenario = plane(equations, {}, {"x": [-0.1, 0.0928]}, avoid=f"x >= {wall}")
    result = verifier.verify(scenario, Polytope())
    assert result.verdict == verdict and (result.witness is None) == (verdict == "safe")


def test_a_touch_counts_where_no_noise_crosses_the_face():
    noise, still = {"y": {"std": 0.1}}, {"x": "0*x + 1", "y": "0*y"}
    assert verifier.verify(plane(still, noise, avoid="x >= 1"), Polytope(cells=4)).risk.upper == 1
    assert verifier.verify(plane(still, noise, avoid="x <= 1 and x >= 0.5"), Polytope(cells=4)).risk.upper == 1
    on_the_edge = plane({"x": "0*x + 2", "y": "0*y"}, noise, avoid="x <= -1")
    assert verifier.verify(on_the_edge, Polytope(cells=4)).risk.lower < 1e-6


def test_what_leaves_the_domain_or_is_undefined_is_undecided():
    leaky = scenario_of(
        {"x": "x + 1"}, {"x": 0}, 4, std={"x": 0.1}, domain={"x": [-1, 2]}, avoid="x <= -1", max_risk=0.1
    )
    result = verifier.verify(leaky, Polytope())
    assert result.risk == pytest.approx((0, 1), abs=1e-6) and "Enlarge the domain" in result.reason
    assert verifier.verify(plane({"x": "sqrt(x - 1)", "y": "y"}), Polytope(cells=4)).risk == (0, 1)


def test_three_states_with_a_slanted_face():
    box, std = {name: [-3, 3] for name in "xyz"}, dict.fromkeys("xyz", 0.5)
    scenario = scenario_of(
        dict.fromkeys("xyz", "0"), dict.fromkeys("xyz", 0), 1, std=std, domain=box, avoid="x + y + z >= 1"
    )
    lower, upper = verifier.verify(scenario, Polytope(max_cells=1500)).risk
    assert 0.5 * upper <= lower <= ndtr(-1 / np.sqrt(0.75)) <= upper


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
@pytest.mark.parametrize("settings", [{}, {"caps": "faces", "solver": "smt"}, {"caps": "faces", "solver": "milp"}])
def test_no_sampled_frequency_leaves_its_caps(activation, settings, tmp_path):
    generator, runs = np.random.default_rng(3), 3000
    write_random_network(tmp_path / "n.onnx", [2, 4, 2], [activation], generator)
    extra = {"noise": NOISE, "controller": {"network": {"file": str(tmp_path / "n.onnx"), "outputs": ["a", "b"]}}}
    equations = {"x": "0.4*x + 0.5*a", "y": "0.4*y + 0.5*b"}
    scenario = scenario_of(equations, {"x": 0, "y": 0}, 2, domain=SQUARE, avoid=WEDGE, extra=extra)
    graph = verifier.verify(scenario, Polytope(cells=3, precision=0.01, solver_seconds=1, **settings)).graph
    cells = {
        node: shapely.MultiPoint(corners).convex_hull
        for node, corners in graph.nodes(data="vertices")
        if corners is not None
    }
    for source in (node for node, kind in graph.nodes(data="kind") if kind == "free"):
        corners = graph.nodes[source]["vertices"]
        for mean in evaluate(
            scenario.loop.dynamics, np.pad(np.vstack([corners, corners.mean(axis=0)]), ((0, 0), (0, 1)))
        ):
            x, y = generator.normal(mean, [0.25, 0.3], (runs, 2)).T
            for target, shape in cells.items():
                share = shapely.contains_xy(shape, x, y).mean()
                caps = graph.get_edge_data(source, target, {"lower": 0, "upper": 1e-7})
                if not caps["lower"] <= share <= caps["upper"]:
                    low, high = binomial_interval(round(share * runs), runs, 1 - 1e-9)
                    assert caps["lower"] <= high and low <= caps["upper"]


def test_each_switch_of_the_slides_tightens_the_bound():
    ladder = [{"normalize": False}, {}, {"merge": True}, {"merge": True, "caps": "masses"}]
    scenario = plane(horizon=2)
    results = [verifier.verify(scenario, Polytope(**{"cells": 5, "caps": "faces", **rung})) for rung in ladder]
    assert np.all(np.diff([result.mean_risk.upper for result in results]) < 0)


def test_the_lidar_study_is_safe_and_its_cells_hold_the_simulated_risk():
    scenario = verifier.load(LIDAR)
    result = verifier.verify(scenario, Polytope())
    assert result.verdict == "safe"
    free = [node for node in result.graph.nodes.values() if node["kind"] == "free"]
    for node in sorted(free, key=lambda node: -node["lower"])[:60:4]:
        low, high = simulated_interval(scenario, node["vertices"].mean(axis=0))
        assert node["lower"] <= high and low <= node["upper"]


def test_the_demo_is_proved_safe_around_its_reference_risk():
    result = verifier.verify(verifier.load(DEMO), Polytope())
    assert result.verdict == "safe" and result.risk.lower <= 0.00479 <= result.risk.upper
    assert result.finding.details["cells"] < 3000


@needs_cases
@pytest.mark.parametrize(
    ("case", "verdict"),
    [("noisy/ground-robot-buggy", "unsafe"), ("bounded/ground-robot", "safe"), ("bounded/sensor-error", "unsafe")],
)
def test_reference_cases(case, verdict):
    assert verifier.verify(verifier.load(CASES / f"{case}.yaml"), Polytope()).verdict == verdict


def test_a_loaded_result_equals_a_fresh_one(tmp_path):
    fresh = verifier.verify(plane(), Polytope(cells=4, refine=True, max_cells=60, caps="faces", precision=0.01))
    fresh.save(tmp_path / "out")
    loaded, points = verifier.load_result(tmp_path / "out"), [[0, 0], [0.5, 0.5], [3, 3]]
    assert np.array_equal(loaded.risk_at(points), fresh.risk_at(points))
    assert list(loaded.graph.edges(data=True)) == list(fresh.graph.edges(data=True))
    assert loaded.graph.number_of_edges() == fresh.finding.details["edges"]

    loaded.export(tmp_path / "graph.graphml")
    read = nx.read_graphml(tmp_path / "graph.graphml", node_type=int)
    assert dict(read.edges) == dict(fresh.graph.edges)
    assert json.loads(read.nodes[0]["vertices"]) == fresh.graph.nodes[0]["vertices"].tolist()
    for result, name, message in (
        (fresh, "graph.dot", "End its name"),
        (fresh, "graph.graphml/graph.drn", "cannot write"),
        (verifier.verify(plane(), verifier.Simulate(runs=10)), "graph.drn", "no transition graph"),
        (verifier.verify(plane(), Polytope(), timeout=0), "graph.drn", "more time"),
    ):
        with pytest.raises(verifier.ScenarioError, match=message):
            export(result, tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph.graphml", "out"]


@pytest.mark.parametrize(
    "name", ["polygon", "reach", "timed set", "moving set and map", "one flat axis", "discrete", "disturbed", "refined"]
)
def test_storm_gets_the_same_bound(name, tmp_path):
    stormpy = pytest.importorskip("stormpy")
    scenario = VARIED.get(name) or plane(disturbance={"x": [-0.1, 0.1]} if name == "disturbed" else None)
    result = verifier.verify(scenario, Polytope(max_cells=400) if name == "refined" else Polytope(cells=10))
    result.export(path := tmp_path / "model.drn")
    model = stormpy.build_model_from_drn[stormpy.Interval](str(path))
    flip, formula = re.search(r"risk is (1 - )?(.*)", path.read_text()).groups()
    mode = stormpy.UncertaintyResolutionMode.MINIMIZE if flip else stormpy.UncertaintyResolutionMode.MAXIMIZE
    found = stormpy.model_checking(model, stormpy.parse_property(formula), uncertainty_resolution_mode=mode)
    ours = {**dict(result.graph.nodes(data="upper")), next(iter(model.initial_states)): result.risk.upper}
    assert [abs(bool(flip) - found.get_value(state)) for state in ours] == pytest.approx([*ours.values()], abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "gurobi"}, "smt, milp"),
        ({"caps": "face"}, "masses, faces"),
        ({"merge": "yes"}, "true or false"),
        ({"cells": 0}, "whole number"),
        ({"cells": (4, 4, 4)}, "one for each"),
        ({"cells": 10**7}, "of memory"),
        ({"cells": 4000}, "of memory"),
        ({"cells": 4, "tolerance": 0.1}, "needs refinement"),
        ({"precision": 0}, "between 0 and 1"),
        ({"solver_seconds": -1}, "0 or more"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(verifier.ScenarioError, match=message):
        verifier.verify(plane(), Polytope(**settings))


def test_scenarios_that_do_not_fit_are_refused():
    for scenario, method, message in (
        (scenario_of({"x": "x"}, {"x": 0}, 1, avoid="x >= 1"), Polytope(), "needs a `domain`"),
        (scenario_of({"x": "x"}, {"x": 0}, 1, kind="rate", avoid="x >= 1"), Polytope(), "`next` plant"),
        (VARIED["uniform"], Polytope(caps="faces"), "needs Gaussian noise"),
    ):
        with pytest.raises(verifier.ScenarioError, match=message):
            verifier.verify(scenario, method)


@pytest.mark.parametrize("horizon", [0, 1])
@pytest.mark.parametrize("states", ["x", "xyz"])
def test_short_horizons_and_pictures_in_any_dimension(states, horizon, tmp_path):
    box, std = {name: [-2, 2] for name in states}, dict.fromkeys(states, 0.5)
    avoid = " + ".join(states) + " >= 1.1"
    scenario = scenario_of(
        dict.fromkeys(states, "0"), dict.fromkeys(states, 0), horizon, std=std, domain=box, avoid=avoid
    )
    result = verifier.verify(scenario, Polytope(cells=3))
    assert result.risk.lower <= horizon * ndtr(-2.2 / np.sqrt(len(states))) <= result.risk.upper <= horizon
    assert result.figure().axes[0].has_data()
    result.export(tmp_path / "model.drn")


def random_room(generator):
    angles = np.linspace(0, 2 * np.pi, 7, endpoint=False) + generator.uniform(0, 0.6, 7)
    return (generator.uniform(0.9, 2, (7, 1)) * np.c_[np.cos(angles), np.sin(angles)]).round(1).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_agrees_in_random_rooms(seed):
    generator = np.random.default_rng(seed)
    first, second = generator.choice(["0", "pi/4", "pi/2", "2", "pi", "-1"], 2)
    equations = {"x": f"0.5*x + 0.3*min(ray(room, x, y, {first}), 1.5)", "y": f"0.6*y - 0.2*ray(room, x, y, {second})"}
    extra = {"noise": NOISE, "sets": {"room": {"polygon": random_room(generator)}}}
    scenario = scenario_of(equations, {"x": 0, "y": 0}, 3, domain=SQUARE, stay="room", extra=extra)
    method = Polytope(focus="domain", max_cells=400, tolerance=0.01, merge=bool(seed % 2))
    ours, grid = (verifier.verify(scenario, chosen) for chosen in (method, verifier.Grid(cells=300)))
    points = np.vstack([generator.uniform(-1, 1, (100, 2)), generator.integers(-10, 10, (100, 2)) / 10])
    (lower, upper), (least, most) = ours.risk_at(points), grid.risk_at(points)
    assert np.all((lower <= most) & (least <= upper)) and np.median(upper - lower) < 0.3
    model = ours.model
    lower, upper = model.arrays["risks"][:, model.cells]
    least, most = grid.risk_at([model.vertices(cell).mean(axis=0) for cell in model.cells])
    assert np.all((lower <= most) & (least <= upper))


def test_discrete_noise_that_cannot_fail_has_no_risk_at_all():
    extra = {"noise": {"x": {"values": [-0.1, 0.1]}}}
    scenario = scenario_of({"x": "x/2"}, {"x": 0}, 5, domain={"x": [-1, 1]}, stay="domain", max_risk=0, extra=extra)
    assert verifier.verify(scenario, verifier.Polytope(cells=16)).risk == (0, 0)
