"""Vectors, circles, modes and random starts in pictures, tables and studies."""

import json

import numpy as np
import pytest
from support import scenario_of, write_random_network

import verifier
from verifier.report.paths import lines
from verifier.report.starts import typical_start
from verifier.report.text import describe_result, describe_scenario
from verifier.study.methods import _cut_noise

SCATTERED = {
    "state": ["a", "m"],
    "periodic": {"a": ["-pi", "pi"]},
    "discrete": {"m": [2, 3, 7]},
    "controller": {"next": {"m": "where(m == 7, 2, 7)"}},
    "plant": {"next": {"a": "a + 0.05*m"}},
    "noise": {"a": {"std": 0.05}},
    "initial": {"a": {"uniform": [2.8, 3.4]}, "m": {"values": [3, 7], "weights": [0.2, 0.8]}},
    "property": {"horizon": 2, "avoid": {"a": [3.7, 4.5]}, "max_risk": 0.5},
}


def test_a_comparison_with_a_random_start_is_consistent_and_survives_its_folder(tmp_path):
    methods = [verifier.Polytope(cells=200), verifier.Simulate(runs=4000)]
    comparison = verifier.compare(verifier.Scenario.from_dict(SCATTERED), methods, out=tmp_path)
    proof = verifier.load_comparison(tmp_path).results[0]
    assert not comparison.conflicts and proof.risk == comparison.results[0].risk and proof.verdict == "safe"
    assert (tmp_path / "report.html").read_text().count("<img") >= 2
    assert json.loads((tmp_path / "comparison.json").read_text())["results"][0]["worst_start"] is None
    assert typical_start(proof).tolist() == pytest.approx([3.1, 7])

    # Both ends of the circle show a part of the starts, and a stripe for each mode has bounds of its own.
    panel = proof.figure().axes[0]
    assert sorted(round(patch.get_x(), 2) for patch in panel.patches) == [-3.48, 2.8]
    assert panel.get_yticks().tolist() == [2, 3, 7]


def test_the_worst_start_leaves_out_what_is_random():
    scenario = verifier.Scenario.from_dict(SCATTERED, set={"initial.a": [2.8, 3.2]})
    result = verifier.verify(scenario, verifier.Polytope(cells=200))
    assert list(result.worst_start) == ["a"] and "average" in dict(describe_result(result))["worst start"]
    assert "m random (one of 2 values)" in dict(describe_scenario(scenario))["initial"]


def test_a_line_breaks_at_the_edge_of_the_view_alone():
    scenario, path = verifier.Scenario.from_dict(SCATTERED), np.array([[3.0, 2], [3.1, 2], [-3.1, 2]])
    assert np.isnan(lines(scenario, path, [0, 1], [(-np.pi, np.pi), (0, 9)])[0]).tolist() == [0, 0, 0, 1, 0]
    assert lines(scenario, path, [0, 1], [(2, 4), (0, 9)])[0][::2] == pytest.approx([3, 3.1, 2 * np.pi - 3.1])


def test_fifty_states_are_described_briefly_and_drawn_where_the_sets_are():
    start = {"x": [0, 1], "x[30]": 2}
    scenario = scenario_of({"x": "0.5*x"}, start, 3, avoid="x[40] + x[7] >= 3", extra={"state": {"x": 50}})
    assert dict(describe_scenario(scenario))["initial"] == "x[0:30] in [0, 1], x[30] = 2, x[31:50] in [0, 1]"
    panel = verifier.verify(scenario, "flowpipe").figure().axes[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("x[7]", "x[40]")


def test_vector_noise_is_cut_element_by_element():
    noise = {"w": {"cov": [[4, 1], [1, 9]]}, "x": {"uniform": [-1, 2]}}
    extra = {"state": {"x": 2}, "noise": noise, "disturbance": {"x[1]": [0, 1]}}
    cut = _cut_noise(scenario_of({"x": "x + w"}, {"x": 0}, 1, avoid="x[0] >= 1", extra=extra), 2)
    assert cut.loop.disturbance == {"x[0]": (-1, 2), "x[1]": (-1, 3), "w[0]": (-4, 4), "w[1]": pytest.approx((-6, 6))}


def test_a_margin_leaves_a_flag_as_it_is():
    noise = {"lost": {"values": [0, 1]}, "x": {"values": [-0.5, 0.5]}}
    question = {"avoid": "x >= 2", "max_risk": 0.2, "domain": {"x": [-9, 9]}, "extra": {"noise": noise}}
    scenario = scenario_of({"x": "where(lost == 1, 1, 0)"}, {"x": 0}, 1, **question)
    margin = verifier.margin(scenario, method=verifier.Polytope(cells=360), tolerance=0.2)
    assert 1.6 < margin.largest_safe <= 2 <= margin.smallest_unsafe < 2.5


def test_a_sweep_takes_arrays_and_one_network_of_a_list(tmp_path):
    files = [tmp_path / f"{gain}.npy" for gain in (0.5, 3)]
    for file in files:
        np.save(file, float(file.stem) * np.eye(2))
    write_random_network(tmp_path / "net.onnx", [2, 2], [], np.random.default_rng(0))
    networks = [{"file": tmp_path / "net.onnx", "outputs": name} for name in "uv"]
    extra = {"state": {"x": 2}, "constants": {"A": {"file": files[0]}}, "controller": {"network": networks}}
    scenario = scenario_of({"x": "A @ x + 0.01*(u + v)"}, {"x": 1}, 1, avoid="x[0] >= 2", extra=extra)
    values = {"constants.A.file": files, "controller.network.1.file": [tmp_path / "net.onnx"]}
    assert [result.verdict for result in verifier.sweep(scenario, values).results] == ["safe", "unsafe"]
    with pytest.raises(verifier.ScenarioError, match="one of a list"):
        verifier.sweep(scenario, checkpoints=tmp_path)
