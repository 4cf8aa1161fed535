import numpy as np
import pytest
from support import ROOT, runs_from, scenario_of

import verifier
from abstraction.invariant import method, moves
from abstraction.invariant.cells import Cells
from abstraction.invariant.moves import Moves
from closedloop.method import Budget

SQUARE = {"x": [-2, 2], "y": [-2, 2]}
SPIRAL = {"x": "0.8*x - 0.4*y + 0.2*x*y", "y": "0.4*x + 0.8*y - 0.1*x**2"}


def line(equation, initial=(-0.1, 0.1), horizon="unbounded", **options):
    return scenario_of({"x": equation}, {"x": list(initial)}, horizon, domain={"x": [-2, 2]}, **options)


def hull(result):
    low, high = result.boxes
    return low.min(), high.max()


def test_the_set_approaches_the_true_one_from_inside():
    # x² + w stays bounded up to the larger root of x² − x + 0.09, which is 0.9.
    scenario = line("x**2", stay="domain", extra={"disturbance": {"x": [-0.09, 0.09]}})
    result = verifier.verify(scenario, verifier.Invariant(cells=4096))
    assert result.verdict == "safe" and result.claim == "proved"
    assert -0.9 <= hull(result)[0] < -0.895 and 0.895 < hull(result)[1] <= 0.9
    assert 0.447 < result.share <= 0.45
    assert np.array_equal(result.risk_at([[0.5], [0.95], [3.0]]), [[0, 0, 1], [0, 1, 1]])


@pytest.mark.parametrize("noise", [{"uniform": [-0.09, 0.09]}, {"values": [-0.09, 0, 0.09]}])
@pytest.mark.parametrize(("name", "equation"), [("x", "x**2"), ("w", "x**2 + w")])
def test_bounded_noise_counts_at_its_worst(noise, name, equation):
    scenario = line(equation, stay="domain", max_risk=0, extra={"noise": {name: noise}})
    result = verifier.verify(scenario, verifier.Invariant(cells=4096))
    assert result.verdict == "safe" and 0.895 < hull(result)[1] <= 0.9


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_fixed_points_are_those_of_the_obvious_loops(size):
    generator, shape = np.random.default_rng(size), (round(600 ** (1 / size)),) * size
    sources = np.flatnonzero(generator.random(shape) < 0.93)
    first = np.clip(
        np.transpose(np.unravel_index(sources, shape)) * 0.7 + generator.normal(1, 1, (len(sources), size)),
        0,
        shape[0] - 1,
    ).astype(np.int32)
    stop = np.minimum(first + 1 + (generator.random(first.shape) < 0.2), shape[0]).astype(np.int32)
    goal = generator.random(shape) < 0.3

    def step(members):
        moved = np.zeros(shape, bool)
        moved.flat[sources] = [
            members[tuple(map(slice, *ends, strict=True))].all() for ends in zip(first, stop, strict=True)
        ]
        return moved

    kept, won = np.ones(shape, bool), goal
    for _ in range(60):
        kept, won = step(kept), goal | step(won)
    moves = Moves(sources, first, stop)
    assert kept.any() and np.array_equal(moves.largest_invariant(shape, Budget()), kept)
    assert np.array_equal(moves.attracted(goal, np.inf, Budget()), won)
    assert np.array_equal(moves.attracted(goal, 1, Budget()), goal | step(goal))


def test_faces_belong_to_the_cells_on_both_sides():
    scenario = scenario_of(SPIRAL, {"x": 0, "y": 0}, 1, domain={"x": [0, 3], "y": [0, 3]}, stay="domain")
    cells, members = Cells.of(scenario, (3, 3)), np.diag([False, True, True])
    points = np.array([[1, 1], [1, 2], [3, 3], [0.5, 1], [3.01, 3], [2, 0.99]])
    assert cells.contains(members, points).tolist() == [True, True, True, False, False, False]


@pytest.mark.parametrize("kind", ["next", "rate"])
def test_no_run_leaves_the_set_or_fails(kind, tmp_path):
    equations = SPIRAL if kind == "next" else {"x": "u", "y": "x - y + 0.2*x*y"}
    extra = {"disturbance": {"y": [-0.03, 0.03]}}
    if kind == "rate":
        extra["controller"] = {"define": {"u": "-x - y"}, "period": 0.5}
    question = {"domain": SQUARE, "stay": "domain", "avoid": "(x - 1)**2 + y**2 <= 0.01"}
    scenario = scenario_of(equations, {"x": [-0.1, 0.1], "y": 0}, "unbounded", kind=kind, extra=extra, **question)
    result = verifier.verify(scenario, verifier.Invariant(cells=64))
    assert result.verdict == "safe" and 0.1 < result.share < 0.99
    low, high = result.boxes
    runs = runs_from(scenario, np.vstack([low, high]), record=kind == "next")
    assert not runs.failed.any()
    if kind == "next":
        assert result.contains(runs.states[:20].reshape(-1, 2)).all()
    result.save(tmp_path / "out")
    loaded = verifier.load_result(tmp_path / "out")
    assert loaded.method == result.method and np.array_equal(loaded.boxes, result.boxes)


def test_a_thin_wall_between_samples_counts():
    scenario = line("-5*x", (1, 1.1), kind="rate", avoid={"x": [0.5, 0.5001]})
    result = verifier.verify(scenario, verifier.Invariant(cells=256), timeout=20)
    assert result.verdict != "safe" and 0.4 < hull(result)[1] <= 0.5


def test_a_slow_drift_is_not_safe():
    result = verifier.verify(line("x + 1e-9", stay="domain"), verifier.Invariant(cells=64))
    assert result.verdict == "unknown" and result.share == 0


def test_a_failing_start_gets_a_witness():
    result = verifier.verify(line("x**2", (0.5, 1.1), stay="domain"), "invariant")
    assert result.verdict == "unsafe" and result.witness.states[0, 0] > 1


def test_standing_still_does_not_reach_the_goal():
    goal = {"x": [-0.1, 0.1]}
    verdicts = [
        verifier.verify(line(equation, (1, 1.5), horizon, reach=goal), verifier.Invariant(cells=4096)).verdict
        for equation, horizon in [("x", "unbounded"), ("0.99*x", "unbounded"), ("0.5*x", 4), ("0.5*x", 3)]
    ]
    assert verdicts == ["unknown", "safe", "safe", "unsafe"]


def test_a_start_beyond_the_domain_is_not_held():
    result = verifier.verify(line("0.5*x", (0, 2.5), avoid="x >= 3"), "invariant")
    assert result.verdict == "unknown" and "Widen the domain" in result.reason


@pytest.mark.parametrize(
    ("scenario", "cells", "words"),
    [
        (lambda: line("0.5*x", stay="domain", std={"x": 0.1}), None, "unbounded"),
        (lambda: line("0.5*x + 0.001*t", stay="domain"), None, "change with time"),
        (lambda: scenario_of({"x": "x"}, {"x": 0}, 5, avoid="x >= 1"), None, "domain"),
        (lambda: line("x", stay="domain"), 10**13, "Lower `cells`"),
        (lambda: line("x", stay="domain"), [4, 4], "2 numbers"),
    ],
)
def test_refusals(scenario, cells, words):
    with pytest.raises(verifier.ScenarioError, match=words):
        verifier.verify(scenario(), verifier.Invariant(cells=cells))


def test_free_space_lies_inside_and_its_coverage_is_a_lower_bound():
    scenario = scenario_of(SPIRAL, {"x": 0, "y": 0}, 1, domain=SQUARE, stay="x**2 + y**2 <= 3")
    low, high, coverage = verifier.free_space(scenario, 0.99)
    assert (np.maximum(low**2, high**2).sum(axis=1) <= 3).all()
    assert 0.99 <= coverage <= (high - low).prod(axis=1).sum() / (3 * np.pi) < 1


def test_the_study_of_the_discs():
    assert verifier.verify(verifier.load(ROOT / "scenarios" / "discs-thesis.yaml")).witness
    assert verifier.verify(verifier.load(ROOT / "scenarios" / "discs-safe.yaml"), "invariant").verdict == "safe"


@pytest.mark.parametrize(("layers", "goal"), [(1000, {}), (1000, {"reach": {"x": [-0.05, 0.05]}}), (2, {})])
def test_following_the_initial_set_decides_as_the_whole_domain_does(layers, goal, monkeypatch):
    monkeypatch.setattr(method, "_FIRST_CELLS", 16)
    monkeypatch.setattr(method, "_FEW_CELLS", 16)
    monkeypatch.setattr(moves, "_MOST_LAYERS", layers)
    question = {"domain": SQUARE, "avoid": "(x - 0.3)**2 + (y - 1)**2 <= 0.01", **goal}
    scenario = scenario_of(SPIRAL, {"x": [0.7, 0.8], "y": [0.3, 0.4]}, "unbounded", **question)
    near, whole = (verifier.verify(scenario, verifier.Invariant(focus=focus)) for focus in ("initial", "domain"))
    assert near.verdict == whole.verdict == "safe" and near.finding.details["cells"] == whole.finding.details["cells"]
    assert near.finding.details["cells"][0] > 16 and (near.share < whole.share or layers == 2)
    corners = np.vstack(near.boxes)
    assert whole.contains(corners).all() and not runs_from(scenario, corners).failed.any()
