import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm
from support import DEMO, scenario_of, write_random_network
from typer.testing import CliRunner

import verifier
from closedloop.method import Finding
from verifier import Grid, Simulate
from verifier.cli import app

LANE = DEMO.with_name("lane.yaml")
NAMES = ["<script>alert(1)</script>", "=1+1", "a|b", "$x_$"]


def one_step(name="one step", **extra):
    """Its risk is Φ(−1/std)."""
    domain = {"x": [-9, 9], "y": [-1, 1]}
    return scenario_of(
        {"x": 0, "y": 0},
        {"x": 0, "y": 0},
        1,
        std={"x": 0.25},
        avoid="x >= 1",
        max_risk=0.01,
        domain=domain,
        extra={"name": name, **extra},
    )


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    verifier.compare([*map(one_step, NAMES[:1]), LANE], timeout=3, out=out, command="verifier compare '<b>'")
    return out


def test_every_method_gets_a_row_that_agrees_with_the_truth_or_says_why_not(folder):
    rows = json.loads((folder / "comparison.json").read_text())["results"]
    asked = {row["label"]: row for row in rows if row["scenario"] == NAMES[0] and not row["variation"]}
    assert [asked[name]["verdict"] for name in ("grid", "flowpipe", "polytope", "simulate")] == ["safe"] * 3 + [
        "unknown"
    ]
    assert all(row["risk"]["lower"] <= norm.sf(4) <= row["risk"]["upper"] for row in asked.values())
    assert asked["falsify"]["claim"] is None and "without noise" in asked["falsify"]["reason"]
    assert asked["grid"]["megabytes"] >= 0


def test_noise_cut_at_some_sigmas_is_a_different_question():
    for sigmas, verdict in ((3.9, "safe"), (4.1, "unsafe")):
        comparison = verifier.compare(one_step(), timeout=2, sigmas=sigmas)
        assert [question.answer[0] for question in comparison.questions] == ["safe", verdict]
        assert all(result.risk.lower <= norm.sf(4) <= result.risk.upper for result in comparison.results)
        assert f"{sigmas}σ" in comparison.rows[-1].variation
        assert comparison.headline.startswith("one step is proved safe") and not comparison.conflicts


def test_a_method_that_fails_or_runs_out_of_time_does_not_stop_the_others(monkeypatch):
    monkeypatch.setattr(verifier.Flowpipe, "solve", lambda *arguments: 1 / 0)
    rows = verifier.compare(verifier.load(DEMO), ["flowpipe", Grid(tolerance=1e-12), Simulate(runs=10)], timeout=1).rows
    assert "ZeroDivisionError" in rows[0].problem and rows[1].result.stopped == "timeout" and rows[2].result


@pytest.mark.parametrize(("bounds", "other"), [((0.5, 0.6), "grid"), ((0.0, 1e-9), "simulate")])
def test_contradictions_are_flagged_first_and_exit_with_4(bounds, other, monkeypatch, tmp_path):
    monkeypatch.setattr(verifier.Flowpipe, "solve", lambda *arguments: iter([Finding(*bounds, verifier.Claim.PROVED)]))
    done = invoke("compare", DEMO, "--method", f"flowpipe,{other}", "--out", tmp_path)
    assert done.exit_code == 4 and done.stdout.startswith("The results contradict")
    page = (tmp_path / "report.html").read_text()
    assert page.index("Contradiction") < page.index("<table")
    assert invoke("report", tmp_path).exit_code == 4


def test_a_simulation_below_the_proved_bound_at_its_own_start_is_flagged():
    comparison = verifier.compare(verifier.load(DEMO), [Grid(cells=256), Simulate(runs=1000)])
    row = comparison.rows[1]
    finding = replace(row.result.finding, details={"runs": 10**6, "failures": 0})
    wrong = verifier.Comparison([comparison.rows[0], replace(row, result=replace(row.result, finding=finding))])
    assert not comparison.conflicts and wrong.conflicts


def test_a_report_is_built_from_saved_results_alone(folder, tmp_path, monkeypatch):
    for cells in (16, 32):
        verifier.verify(one_step(), Grid(cells=cells)).save(tmp_path / f"grid{cells}", picture=False)
    monkeypatch.setattr(verifier.Grid, "solve", None)
    done = invoke("report", tmp_path / "grid16", tmp_path / "grid32", "--out", tmp_path / "both")
    assert done.exit_code == 0 and "one step is proved safe" in done.stdout
    shutil.rmtree(tmp_path / "grid16")
    assert [result.method for result in verifier.load_comparison(tmp_path / "both").results] == [
        Grid(cells=16),
        Grid(cells=32),
    ]
    stored = json.loads((folder / "comparison.json").read_text())
    assert json.loads(json.dumps(verifier.load_comparison(folder).to_dict()["results"])) == stored["results"]


def test_a_users_files_stay_as_they_are(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        verifier.compare(one_step(), "flowpipe", out=tmp_path)
    (tmp_path / "comparison.md").write_text("my edit")
    with pytest.raises(verifier.ScenarioError, match=r"comparison\.md"):
        verifier.compare(one_step(), "flowpipe", out=tmp_path)
    assert [(tmp_path / name).read_text() for name in ("notes.txt", "comparison.md")] == ["mine", "my edit"]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(name, tmp_path):
    comparison = verifier.sweep(one_step(name), {"name": [name, name + "$"]}, method=Grid(cells=16), out=tmp_path)
    table = list(csv.DictReader((tmp_path / "comparison.csv").open(encoding="utf-8-sig")))
    assert table[0]["scenario"] == table[0]["name"] == ("'" + name if name[0] == "=" else name)
    assert float(table[0]["upper"]) == comparison.results[0].risk.upper
    markdown = (tmp_path / "comparison.md").read_text()
    assert {line.replace(r"\|", "").count("|") for line in markdown.splitlines() if line.startswith("|")} == {8}
    assert "$x_$" not in markdown
    for text in (
        markdown,
        (tmp_path / "report.html").read_text(),
        comparison._repr_html_(),
        comparison.results[0]._repr_html_(),
    ):
        assert "<script" not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser(folder):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width in (1280, 375):
            page, requests, trouble = browser.new_page(viewport={"width": width, "height": 800}), [], []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            for event in ("pageerror", "console", "dialog"):
                page.on(event, lambda what, seen=trouble: seen.append(what))
            page.goto((folder / "report.html").as_uri())
            widths = page.evaluate("[...document.images].map(image => image.complete && image.naturalWidth)")
            assert len(widths) >= 5 and min(widths) > 300 and not trouble
            assert [url for url in requests if not url.startswith("data:")] == [page.url]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert NAMES[0] in page.inner_text("main")


def test_a_sweep_follows_the_closed_form_and_resumes(tmp_path, monkeypatch):
    stds, tasks = np.linspace(0.2, 0.6, 5), []

    def press_ctrl_c(task, share):
        if task.startswith("run 4"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verifier.sweep(one_step(), {"noise.x.std": stds}, out=tmp_path, progress=press_ctrl_c)
    sweep = verifier.sweep(
        one_step(), {"noise.x.std": stds}, out=tmp_path, progress=lambda task, share: tasks.append(task)
    )
    assert len(tasks) == 2
    assert all(
        result.risk.lower <= norm.sf(1 / std) <= result.risk.upper
        for result, std in zip(sweep.results, stds, strict=True)
    )
    assert sweep.headline == "Of 5 settings: 3 proved safe, 2 proved unsafe and 0 undecided."


def test_sweeps_from_the_command_line(tmp_path):
    options = ["--vary", "noise.x.std,noise.y.std=0.1:0.2:2", "--vary", "initial.x=[-1.6, -1.5],-1.5"]
    done = invoke("sweep", DEMO, *options, "--method", "grid", "--set", "methods.grid.cells=16", "--out", tmp_path)
    results = verifier.load_comparison(tmp_path).results
    assert done.exit_code == 0
    assert [(result.scenario.loop.noise["y"].std, result.scenario.initial.parts[0].low[0]) for result in results] == [
        (0.1, -1.6),
        (0.1, -1.5),
        (0.2, -1.6),
        (0.2, -1.5),
    ]
    for option, message in (
        ("noise.x.sdt=1,2", "Did you mean `std`"),
        ("noise.x.std=1:2:x", "not a range"),
        ("noise.x.std", "no values"),
    ):
        done = invoke("sweep", DEMO, "--vary", option, "--out", tmp_path)
        assert done.exit_code == 2 and message in done.stderr and "navigation" not in done.stdout


def test_checkpoints_come_in_the_order_of_their_numbers(tmp_path):
    for epoch in (10, 9):
        write_random_network(tmp_path / f"epoch{epoch}.onnx", [2, epoch, 2], ["Relu"], np.random.default_rng(0))
    sweep = verifier.sweep(DEMO, checkpoints=tmp_path, method=Simulate(runs=10), out=tmp_path / "out")
    assert [str(result.scenario.networks["controller"])[:5] for result in sweep.results] == ["2-9-2", "2-10-"]


def test_margins_bracket_the_closed_form(tmp_path):
    found = verifier.margin(one_step(), tolerance=0.02, out=tmp_path)
    assert found.largest_safe <= 4 / norm.isf(0.01) <= found.smallest_unsafe <= 1.021 * found.largest_safe
    assert json.loads((tmp_path / "comparison.json").read_text())["largest_safe"] == found.largest_safe
    pushed = scenario_of({"x": "x"}, {"x": 0}, 10, avoid="x >= 1", extra={"disturbance": {"x": [-1, "1/3"]}})
    found = verifier.margin(pushed)
    assert found.largest_safe <= 0.3 <= found.smallest_unsafe <= 1.051 * found.largest_safe
    with pytest.raises(verifier.ScenarioError, match="no noise"):
        verifier.margin(pushed, "noise")


def test_a_loop_that_is_never_unsafe_has_one_margin():
    found = verifier.margin(
        scenario_of({"x": "tanh(w)"}, {"x": 0}, 2, avoid="x >= 2", extra={"disturbance": {"w": [-1, 1]}})
    )
    assert found.largest_safe > 1e4 and found.smallest_unsafe is None and "at no scale" in found.headline


def test_results_draw_on_the_axes_given(folder):
    for result in verifier.load_comparison(folder).results:
        figure = Figure()
        left, right = figure.subplots(1, 2)
        assert result.plot(right) is right and right.has_data() and not left.has_data()
