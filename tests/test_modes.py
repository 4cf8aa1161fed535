"""Decisions, discrete states, the controller's own states and random starts, in the invariant and polytope methods."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr
from support import runs_from, scenario_of, simulated_interval

import verifier
from verifier import Invariant, Polytope

SWITCH = "where(x <= 19, 1, where(x >= 21, 0, on))"


def thermostat(horizon, band, initial=None, *, kind="next", extra=None, **question):
    """The room gains or loses about 0.5 a step, and the heater acts a step late. So it spans 18.1 to 21.9."""
    data = {"state": ["x", "on"], "discrete": {"on": [0, 1]}, "controller": {"next": {"on": SWITCH}}}
    if kind == "rate":
        data["controller"]["period"] = 1
    data |= {"plant": {kind: {"x": "x + " * (kind == "next") + "0.05*(10 + 20*on - x)"}}, "domain": {"x": [15, 25]}}
    question = {"horizon": horizon, "stay": {"x": [20 - band, 20 + band]}, **question}
    return verifier.Scenario.from_dict(
        {**data, "initial": initial or {"x": [19.5, 20.5]}, "property": question, **(extra or {})}
    )


@pytest.mark.parametrize("kind", ["next", "rate"])
def test_a_thermostat_is_safe_for_all_time(kind):
    scenario = thermostat("unbounded", 2, kind=kind)
    result = verifier.verify(scenario, Invariant(cells=512))
    assert result.verdict == "safe" and result.finding.details["cells"] == [512, 2]
    assert result.contains([[20, 0], [20, 1], [20, 0.5], [21.9, 1]]).tolist() == [True, True, False, False]
    assert not runs_from(scenario, np.vstack(result.boxes)).failed.any()
    assert verifier.verify(thermostat("unbounded", 1.7, kind=kind), Invariant(cells=512)).share == 0


def test_branches_that_land_apart_are_kept_apart():
    """The hull of the two pushes always covers the hole between them."""
    equations = {"x": "0.3*x + select(argmax(y, -y), 1, -1)", "y": "-0.9*y + 0.1*x"}
    domain = {"x": [-2, 2], "y": [-2, 2]}
    start, hole = {"x": [0.8, 1.2], "y": [-0.1, 0.1]}, {"x": [-0.3, 0.3]}
    scenario = scenario_of(equations, start, "unbounded", domain=domain, avoid=hole)
    assert verifier.verify(scenario, Invariant(cells=64)).verdict == "safe"
    finite = scenario_of(equations, start, 8, domain=domain, avoid=hole)
    assert verifier.verify(finite, Polytope(cells=16)).verdict == "safe"
    noisy = scenario_of(equations, start, 8, domain=domain, avoid=hole, std={"x": 0.1, "y": 0.1})
    result = verifier.verify(noisy, Polytope(cells=24))
    least, most = simulated_interval(noisy, result.finding.start)
    assert result.risk.lower <= most and least <= result.risk.upper < 0.1


def test_a_loop_of_modes_alone_needs_no_domain():
    extra = {"discrete": {"m": [0, 1, 2, 3]}}
    for method, horizon in ((Invariant(), "unbounded"), (Polytope(), 9)):
        for start, verdict in ((0, "safe"), (1, "unsafe")):
            scenario = scenario_of({"m": "select(m, 2, 3, 0, 1)"}, {"m": start}, horizon, avoid={"m": 3}, extra=extra)
            assert (verifier.verify(scenario, method).risk.upper == 0) == (verdict == "safe")


def test_a_step_that_leaves_the_listed_values_is_not_safe():
    extra = {"discrete": {"m": [0, 1, 2]}}
    for method, horizon in ((Invariant(cells=8), "unbounded"), (Polytope(cells=8), 5)):
        equations, start = {"m": "m + 1", "x": "0.5*x"}, {"m": 0, "x": 0}
        scenario = scenario_of(equations, start, horizon, domain={"x": [-1, 1]}, stay="domain", extra=extra)
        assert verifier.verify(scenario, method).risk.upper == 1


def test_an_invariant_set_holds_a_bounded_random_start_whole():
    def upper(law):
        start = {"x": law, "on": {"values": [0, 1]}}
        return verifier.verify(thermostat("unbounded", 2, start, max_risk=0), Invariant(cells=512)).risk.upper

    assert upper({"uniform": [19, 21]}) == 0 and upper({"uniform": [19, 21.9]}) == 1
    with pytest.raises(verifier.ScenarioError, match="unbounded"):
        upper({"mean": 20, "std": 0.1})


def test_polytope_bounds_a_chain_of_modes_exactly():
    extra = {"discrete": {"m": [0, 1, 5]}, "noise": {"lost": {"values": [0, 1], "weights": [0.75, 0.25]}}}
    equations = {"m": "where(lost == 1, where(m == 0, 1, 5), 0)"}
    result = verifier.verify(scenario_of(equations, {"m": 0}, 6, avoid={"m": 5}, extra=extra), Polytope())
    histories = ("".join(history) for history in product("01", repeat=6))
    truth = sum(Fraction(3 ** history.count("0"), 4**6) for history in histories if "11" in history)
    assert result.risk.lower <= truth <= result.risk.upper < result.risk.lower + 1e-5


@pytest.mark.parametrize("sets", [{}, {"avoid": [{"on": 1, "x": [21.7, 30]}, "x + on <= 18.4"]}], ids=["box", "mixed"])
def test_polytope_refines_within_each_mode(sets):
    scenario = thermostat(8, 2, {"x": 20, "on": 1}, extra={"noise": {"x": {"std": 0.15}}}, **sets)
    result = verifier.verify(scenario, Polytope(tolerance=0.2, max_cells=3000))
    least, most = simulated_interval(scenario, [20, 1], 20_000)
    assert result.risk.lower <= most and least <= result.risk.upper <= 1.25 * result.risk.lower
    assert np.array_equal(result.risk_at([[20, 0.5]]), [[0], [1]])


@pytest.mark.parametrize("std", [0, 0.3])
def test_polytope_averages_over_a_random_start(std):
    start, domain = {"x": {"mean": 0.5, "std": 0.5}, "y": [0, 0.5]}, {"x": [-4, 5], "y": [-1, 1]}
    scenario = scenario_of({"x": "x + y", "y": "y"}, start, 1, std={"x": std}, domain=domain, avoid={"x": [2, 9]})
    result = verifier.verify(scenario, Polytope(cells=[180 if std else 900, 4]))
    # A start in the obstacle has failed, even if the noise would take it out again.
    starts = np.linspace(-3, 2, 50_001)
    later = ndtr((starts - 1.5) / (std or 1e-9)) * np.exp(-2 * (starts - 0.5) ** 2) / np.sqrt(np.pi / 2)
    truth = ndtr(-3) + np.trapezoid(later, starts)
    assert result.risk.lower <= truth + 1e-5 and truth - 1e-5 <= result.risk.upper < 1.3 * result.risk.lower


def test_max_cells_limits_the_first_cuts():
    star = [[(1 + index % 2) * np.cos(index / 10), (1 + index % 2) * np.sin(index / 10)] for index in range(62)]
    domain = {"x": [-4, 4], "y": [-4, 4]}
    scenario = scenario_of(
        {"x": "0.9*x", "y": "y"}, {"x": 3, "y": 0}, 4, std={"x": 0.2, "y": 0.2}, domain=domain, avoid={"polygon": star}
    )
    least, most = simulated_interval(scenario, [3, 0])
    for method in (Polytope(cells=4, max_cells=40), Polytope(max_cells=40)):
        result = verifier.verify(scenario, method)
        assert result.finding.details["cells"] == 40 and "`max_cells`" in result.reason
        assert result.risk.lower <= most and least <= result.risk.upper
    with pytest.raises(verifier.ScenarioError, match="more than `max_cells`"):
        verifier.verify(scenario, Polytope(cells=8, max_cells=40))


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (lambda: thermostat(3, 2, kind="rate"), "`on` jumps"),
        (lambda: scenario_of({"x": "x"}, {"x": {"std": 1}}, 1, domain={"x": [-1, 1]}, stay="domain"), "random start"),
    ],
)
def test_a_level_set_says_what_it_cannot_take(scenario, words):
    with pytest.raises(verifier.ScenarioError, match=words):
        verifier.verify(scenario(), verifier.LevelSet())


@pytest.mark.parametrize("seed", range(8))
def test_no_run_from_an_invariant_set_of_a_random_hybrid_loop_fails(seed):
    generator, kind = np.random.default_rng(seed), ("next", "rate")[seed % 4 == 3]
    pull, turn, kick, wall = generator.uniform([0.2, -3, 0.05, 1.1], [0.6, 3, 0.3, 1.6]).round(2)
    changes = {"a": f"0.2*x - {pull}*sin(a - {turn})", "x": f"-0.6*x + select(m, {kick}, -{kick}) + gust"}
    extra = {
        "state": ["a", "x", "m"],
        "periodic": {"a": ["-pi", "pi"]},
        "discrete": {"m": [0, 1]},
        "controller": {"next": {"m": "argmax(sin(a + x), 0.1*m)"}} | ({"period": 0.5} if kind == "rate" else {}),
        "noise": {"gust": {"values": [-0.05, 0.1]}, "a": {"uniform": [-0.05, 0.02]}},
        "disturbance": {"x": [-0.02, 0.04]},
    }
    question = {"avoid": [{"a": [turn + wall, turn + wall + 0.3]}, {"m": 1, "x": [1.2, 1.3]}], "stay": "domain"}
    question |= {"reach": {"a": [turn - 0.6, turn + 0.6], "x": [-0.8, 0.8]}} if seed % 2 else {}
    equations = {name: f"{name} + " * (kind == "next") + change for name, change in changes.items()}
    scenario = scenario_of(equations, {"a": turn, "x": 0}, 6, kind=kind, domain={"x": [-2, 2]}, extra=extra, **question)
    result = verifier.verify(scenario, Invariant(cells=40 if kind == "rate" else 96))
    low, high = result.boxes
    corners = np.where(generator.random((4, *low.shape)) < 0.5, low, high).reshape(-1, 3)
    assert result.share > 0.05 and not runs_from(scenario, corners, seed).failed.any()
    everywhere = generator.uniform([-4, -2, 0], [4, 2, 1], (300, 3))
    everywhere[:, 2] = everywhere[:, 2].round()
    failed = runs_from(scenario, everywhere, seed).failed
    assert failed.any() and not result.contains(everywhere[failed]).any()
