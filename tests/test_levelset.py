"""What LevelSet claims, refuses, keeps and draws."""

import tracemalloc

import numpy as np
import pytest
from level_sets import estimate, flow
from support import CASES, DEMO, ROOT, needs_cases, scenario_of

import verifier
from closedloop.method import Budget

DISC = "hypot(x - 1, y) <= 0.4"
TURN = {"x": "-y", "y": "x"}


def thin_tube():
    domain = {"x": [-0.5, 2.5], "y": [-1.025, 0.975]}
    return flow({"x": "1", "y": "-2*y"}, "x**2 + y**2 <= 0.2**2", 2, domain, avoid="(x - 1.8)**2 + y**2 <= 0.25**2")


@pytest.mark.parametrize("cells", [3, 8, 21, (61, 41), 101, None])
@pytest.mark.parametrize("settings", [{}, {"tube": True}, {"direction": "backward"}, {"scheme": "upwind"}], ids=str)
def test_the_thin_tube_is_never_called_safe(cells, settings):
    result = estimate(thin_tube(), cells, precision="float32", **settings)
    assert (result.verdict, result.claim, result.risk) == ("unknown", "estimate", (0, 1))
    assert result.finding.details["estimate"] == "fails"
    assert (np.hypot(*result.finding.suspects.T) <= 0.2 + 1e-9).all()


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_by_default_a_witness_or_a_proof_follows(direction):
    method = verifier.LevelSet(cells=(61, 41), direction=direction)
    crash = verifier.verify(thin_tube(), method)
    assert (crash.verdict, crash.claim) == ("unsafe", "proved") and crash.witness and crash.finding.details["doubts"]
    assert crash.figure().axes[0].get_lines()[-1].get_label() == "witness"
    clear = verifier.verify(flow(TURN, DISC, 1, [-2, 2], avoid="y <= -1"), method)
    assert (clear.verdict, clear.claim) == ("safe", "proved") and clear.values.shape == (6, 61, 41)


def test_it_says_when_runs_leave_the_set():
    reason = estimate(thin_tube(), (61, 41)).reason
    assert "Simulated runs leave the computed set" in reason and "thinner than a cell" in reason


@needs_cases
@pytest.mark.parametrize("name", ["ground-robot", "ground-robot-buggy", "sensor-error", "spiral-3d", "thin-tube"])
def test_the_backward_tube_estimates_the_bounded_cases(name):
    result = estimate(verifier.load(CASES / "bounded" / f"{name}.yaml"), 41, direction="backward")
    assert result.finding.details["estimate"] == ("holds" if name in ("ground-robot", "spiral-3d") else "fails")
    assert result.verdict == "unknown"


def test_an_estimate_alone_is_never_safe():
    result = estimate(flow(TURN, DISC, 1, [-2, 2], avoid="y <= -1"), 41)
    assert (result.verdict, result.risk, result.finding.suspects) == ("unknown", (0, 1), None)
    assert result.finding.details["estimate"] == "holds" and "not a proof" in result.reason
    assert verifier.LevelSet().seeks_proof and not result.method.seeks_proof


@pytest.mark.parametrize(
    ("scenario", "settings", "words"),
    [
        (flow({"x": "1"}, {"x": [0, 0.5]}, 1, [-1, 1]), {}, "touches the edge of the `domain` at time 0.5"),
        (flow({"x": "1"}, {"x": [0, 0.5]}, 1, [-1, 1]), {"direction": "backward"}, "runs leave the `domain`"),
        (flow({"x": "1"}, {"x": [-3, 0]}, 0.1, [-1, 1]), {}, "initial set lies outside"),
        (flow({"x": "1"}, {"x": 0.01}, 0.1, [-1, 1]), {}, "holds no node at time 0"),
        (flow({"x": "1"}, {"x": -0.5}, 0.1, [-1, 1], avoid={"x": 0.01}), {"direction": "backward"}, "holds no node"),
        (flow({"x": "1"}, {"x": [0, 0.2]}, 0.1, [-1, 1], reach="x >= 0.2"), {"direction": "forward"}, "never wholly"),
        (flow({"x": "1"}, {"x": 0}, 0.1, [-1, 1], avoid="x >= 0.5"), {"direction": "backward", "tube": False}, "alone"),
    ],
)
def test_doubts_are_told(scenario, settings, words):
    result = estimate(scenario, 41, **settings)
    assert words in result.reason and result.finding.details["estimate"] != "holds"


def test_a_sampled_controller_is_named_as_an_approximation():
    """Continuous feedback settles at 0, and the sampled loop overshoots by more each period."""
    extra = {"controller": {"define": {"u": "-3*x"}, "period": 1}}
    scenario = scenario_of(
        {"x": "u"}, {"x": [-1, 1]}, 2, kind="rate", domain={"x": [-5, 5]}, extra=extra, avoid="x >= 3"
    )
    result = estimate(scenario, 101)
    assert "without its `period`" in result.reason and "Simulated runs leave the computed set" in result.reason
    assert result.finding.details["estimate"] == "fails"


def test_undefined_dynamics_are_told():
    result = estimate(flow({"x": "x/hypot(x, y)", "y": "y/hypot(x, y)"}, "hypot(x, y) <= 0.5", 0.5, [-2, 2]), 41)
    assert "undefined" in result.reason and result.value_at([[1, 0]]) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (flow({"x": "1/(1 - t)"}, {"x": [0, 1]}, 2, [-2, 2]), "stops at time 1: the loop is so fast"),
        (flow({"x": "1e45"}, {"x": [0, 1e19]}, 1e-26, [-1e20, 1e20]), "overflowed"),
    ],
)
def test_a_breakdown_keeps_the_times_before_it(scenario, words):
    result = estimate(scenario, 21, precision="float32")
    assert words in result.reason and "estimate" not in result.finding.details and np.isfinite(result.values).all()


def test_a_time_that_was_not_kept_is_solved_for():
    for direction in ("forward", "backward"):
        scenario = flow(TURN, DISC, 2, [-2, 2], reach=DISC)
        few, many = (estimate(scenario, 61, times=times, direction=direction, tube=False) for times in (1, [0.3, 0.7]))
        assert (few.times.tolist(), many.times.tolist()) == ([2], [0.3, 0.7, 2])
        assert np.array_equal(few.values[-1], many.values[-1])
        for time in (0, 0.1, 0.7, 1.3):
            angle = time if direction == "forward" else -time
            rim = np.outer([0.6, 1.4], [np.cos(angle), np.sin(angle)])
            assert few.value_at(rim, time) == pytest.approx([0, 0], abs=5e-3)
            assert many.value_at(rim, time) == pytest.approx(few.value_at(rim, time), abs=1e-4)


def test_memory_does_not_grow_with_the_horizon():
    peaks = []
    for horizon in (0.1, 0.1, 2):
        scenario = flow({"x": "-y + u", "y": "x"}, DISC, horizon, [-2, 2], None, {"u": [0, 0.1]}, avoid=DISC)
        tracemalloc.start()
        estimate(scenario, 151)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_without_cells_the_grid_is_refined():
    scenario = flow(TURN, DISC, 1, [-2, 2])
    findings = list(verifier.LevelSet().solve(scenario, Budget()))
    assert findings[-1].details["cells"][0] > findings[0].details["cells"][0]
    assert np.mean(findings[-1].arrays["values"][-1] <= 0) == pytest.approx(np.pi * 0.16 / 16, rel=0.03)


def test_an_interrupted_run_keeps_the_times_so_far(tmp_path):
    def interrupt(task, share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(verifier.Interrupted) as caught:
        verifier.verify(flow(TURN, DISC, 1, [-2, 2]), verifier.LevelSet(cells=41), progress=interrupt)
    result = caught.value.result
    assert result.times.tolist() == [0, 0.2, 0.4] and result.verdict == "unknown"
    with pytest.raises(verifier.ScenarioError, match=r"stops at time 0\.4"):
        result.value_at([[0, 0]])
    stopped = verifier.verify(result.scenario, result.method, timeout=0)
    with pytest.raises(verifier.ScenarioError, match="longer time-out"):
        stopped.value_at([[0, 0]])
    stopped.save(tmp_path)


def test_a_loaded_result_equals_a_fresh_one(tmp_path):
    scenario = verifier.load(ROOT / "scenarios" / "air3d.yaml", set={"methods.levelset.cells": [21, 19, 16]})
    fresh = verifier.verify(scenario, "levelset")
    fresh.save(tmp_path)
    loaded, points = verifier.load_result(tmp_path), [[8, 1, 3], [0, -7, 0.1]]
    assert loaded.method == fresh.method and loaded.verdict == "unknown" and (tmp_path / "picture.png").is_file()
    for query in ("value_at", "control_at", "disturbance_at"):
        assert np.array_equal(getattr(loaded, query)(points, 1.0), getattr(fresh, query)(points, 1.0))


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_pictures_show_the_set(size, direction):
    names = "xyzw"[:size]
    scenario = flow(dict.fromkeys(names, "0.5"), {name: [-1, 0] for name in names}, 1, [-2, 2], avoid="x >= 1")
    figure = estimate(scenario, 13, direction=direction).figure()
    assert direction in figure.axes[0].get_title() and figure.axes[0].collections


def test_a_picture_can_be_cut_anywhere():
    result = estimate(verifier.load(ROOT / "scenarios" / "air3d.yaml"), 15)
    left = result.figure(("psi", "x"), {"y": 2}).axes[0]
    assert (left.get_xlabel(), left.get_ylabel()) == ("psi", "x") and "y = 2" in left.get_title()
    for arguments, words in (
        ((("x", "x"),), "two different"),
        ((("x", "q"),), "not a state"),
        ((None, {"y": 99}), "within"),
    ):
        with pytest.raises(verifier.ScenarioError, match=words):
            result.figure(*arguments)


@pytest.mark.parametrize(
    "settings",
    [
        *({"cells": value} for value in (2, 10.5, [], [9, True], "many")),
        *({"times": value} for value in (0, [-1], [np.nan], [], 1e9)),
        *({"cfl": value} for value in (0, 1.5, "fast")),
        {"direction": "back"},
        {"tube": "yes"},
        {"prove": 1},
        {"precision": "float16"},
        {"scheme": ["weno5"]},
        {"time_order": 4},
        {"samples": 1},
        {"band": 2},
    ],
    ids=str,
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(verifier.ScenarioError, match=f"`{next(iter(settings))}`"):
        verifier.LevelSet(**settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cells": (9, 9, 9)}, "3 numbers for 2 states"),
        ({"cells": 1_000_000}, "GB of memory"),
        ({"cells": 1e300}, "any memory"),
        ({"times": [5]}, "the horizon"),
    ],
)
def test_settings_that_do_not_suit_the_scenario_are_refused(settings, words):
    with pytest.raises(verifier.ScenarioError, match=words):
        verifier.verify(flow(TURN, DISC, 1, [-2, 2]), verifier.LevelSet(**settings))


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (verifier.load(DEMO), "random noise"),
        (scenario_of({"x": "x"}, {"x": 0}, 1, avoid="x >= 1"), "needs a `domain`"),
        (flow(TURN, DISC, 1, {"x": [-2, 2]}), "bounds every state"),
        (flow(dict.fromkeys("abcdefg", "1"), dict.fromkeys("abcdefg", 0), 1, [-1, 1]), "up to 6 states"),
        (flow({"x": "exp(40*x)"}, {"x": -0.9}, 1, [-1, 1]), "so fast"),
        (
            flow({"x": "sin(a*b*c*d*e*f*g*h*i)"}, {"x": 0}, 1, [-1, 1], dict.fromkeys("abcdefghi", (0, 1))),
            "combinations",
        ),
    ],
)
def test_scenarios_that_do_not_fit_are_refused(scenario, words):
    with pytest.raises(verifier.UnsupportedError, match=words):
        next(verifier.LevelSet().solve(scenario, Budget()))


def test_bad_queries_are_refused():
    result = estimate(flow(TURN, DISC, 1, [-2, 2]), 11)
    assert result.value_at(np.empty((0, 2))).shape == (0,)
    for points, time, words in (
        ([[2.1, 0]], 1, "outside the `domain`"),
        ([[np.inf, 0]], 1, "outside the `domain`"),
        ([[0, 0, 0]], 1, "shape"),
        ([[0, 0]], -0.1, "from 0 to the horizon"),
        ([[0, 0]], np.nan, "from 0 to the horizon"),
        ([[0, 0]], "end", "one number"),
    ):
        with pytest.raises(verifier.ScenarioError, match=words):
            result.value_at(points, time)
    with pytest.raises(verifier.UnsupportedError, match="no `control`"):
        result.control_at([[0, 0]])
    with pytest.raises(verifier.UnsupportedError, match="backward"):
        result.disturbance_at([[0, 0]])


def test_a_horizon_of_zero_and_a_loop_at_rest():
    for rate, horizon in (("1", 0), ("0", 3)):
        result = estimate(flow({"x": rate}, {"x": [0, 1]}, horizon, [-2, 2]), 5)
        assert result.values[-1].tolist() == [2, 1, 0, 0, 1]
