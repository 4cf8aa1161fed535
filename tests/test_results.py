import json
import math
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import DEMO, ROOT, scenario_of

import verifier
from closedloop.method import Finding
from verifier.report.picture import draw
from verifier.verdict import decide, round_outward

POINTS = np.random.default_rng(0).uniform(-2.2, 2.2, (200, 2))


@pytest.fixture(scope="module")
def result():
    return verifier.verify(verifier.load(DEMO, set={"property.horizon": 4}), verifier.Grid(cells=(48, 64)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("lower", "upper", "claim", "limit", "verdict"),
    [
        (0, 0.01, "proved", 0.01, "safe"),
        (0.01, 0.02, "proved", 0.01, "unknown"),
        (0.0101, 0.02, "proved", 0.01, "unsafe"),
        (0, 0, "proved", None, "unknown"),
        (0, 0, "statistical", 0.01, "unknown"),
        (0, 0, "estimate", 0.01, "unknown"),
        (1, 1, "statistical", 0.01, "unknown"),
    ],
)
def test_only_a_proof_decides(result, lower, upper, claim, limit, verdict):
    question = replace(result.scenario.property, max_risk=limit)
    assert decide(question, Finding(lower, upper, verifier.Claim(claim)), [])[0] == verdict


@pytest.mark.parametrize("bounds", [(0.5, 0.001), (0.0, np.nan)])
def test_bounds_that_contradict_are_an_internal_error(result, bounds):
    with pytest.raises(RuntimeError):
        decide(result.scenario.property, Finding(*bounds, verifier.Claim.PROVED), [])


def test_a_verdict_is_not_a_boolean(result):
    with pytest.raises(TypeError):
        bool(result.verdict)


def test_printed_bounds_are_still_true():
    assert round_outward(0.0012399, 0.0012301) == ("0.00123", "0.00124")
    assert round_outward(0.0100004, 1.0, limit=0.01) == ("0.0100004", "1")


def test_a_loaded_result_equals_the_fresh_one(result, tmp_path):
    result.save(tmp_path / "a" / "first", picture=False)
    shutil.move(tmp_path / "a" / "first", tmp_path / "moved")
    loaded = verifier.load_result(tmp_path / "moved")
    assert loaded.to_dict() == result.to_dict() and loaded.scenario.property.horizon == 4
    np.testing.assert_array_equal(loaded.risk_at(POINTS), result.risk_at(POINTS))
    assert verifier.verify(verifier.load(tmp_path / "moved" / "scenario.yaml"), result.method).risk == result.risk


def test_a_folder_of_format_1_opens():
    stored = verifier.load_result(ROOT / "tests" / "formats" / "1")
    assert stored.verdict == "safe" and stored.method == verifier.Grid(cells=16)
    lower, upper = stored.risk_at([[0.0, 0.0]])
    assert lower <= 1 - (1 - math.erfc(3 / math.sqrt(2))) ** 2 <= upper < 0.0055


def test_a_result_replaces_an_untouched_result(result, tmp_path):
    result.save(tmp_path / "out")
    verifier.verify(result.scenario, verifier.Simulate(runs=10)).save(tmp_path / "out", picture=False)
    assert verifier.load_result(tmp_path / "out").claim == "statistical"
    assert [path.name for path in tmp_path.iterdir()] == ["out"] and not (tmp_path / "out" / "picture.png").exists()


@pytest.mark.parametrize("name", ["notes.txt", "scenario.yaml", "result.json", "picture.png"])
@pytest.mark.parametrize("saved", [True, False])
def test_a_users_file_is_never_overwritten(result, name, saved, tmp_path):
    if saved:
        result.save(tmp_path, picture=False)
    (tmp_path / name).write_text('{"format": 1, "files": {}}')
    before = contents(tmp_path)
    for target in (tmp_path, tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(verifier.ScenarioError, match="Choose"):
            result.save(target)
    assert contents(tmp_path) == before


def test_a_failed_save_leaves_the_old_result(result, tmp_path, monkeypatch):
    result.save(tmp_path / "out", picture=False)
    before = contents(tmp_path)

    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(verifier.ScenarioError, match="No space"):
        result.save(tmp_path / "out")
    assert contents(tmp_path) == before


def test_a_changed_or_newer_folder_is_refused(result, tmp_path):
    result.save(tmp_path, picture=False)
    summary = json.loads((tmp_path / "result.json").read_text())
    for change, message in (({"verdict": "unsafe"}, "was changed"), ({"format": 99}, "Upgrade")):
        (tmp_path / "result.json").write_text(json.dumps(summary | change))
        with pytest.raises(verifier.ScenarioError, match=message):
            verifier.load_result(tmp_path)
    (tmp_path / "result.json").write_text(json.dumps(summary))
    (tmp_path / "arrays.npz").write_bytes(b"")
    with pytest.raises(verifier.ScenarioError, match=r"arrays\.npz"):
        verifier.load_result(tmp_path)


def test_a_timeout_before_any_bound_gives_the_widest(result, tmp_path):
    late = verifier.verify(result.scenario, timeout=0)
    assert (late.verdict, late.risk, late.stopped) == ("unknown", (0, 1), "timeout")
    np.testing.assert_array_equal(late.risk_at([[0, 0]]), [[0], [1]])
    late.save(tmp_path)


def test_an_interrupt_carries_the_bounds_so_far():
    tasks = set()

    def press_ctrl_c(task, share):
        tasks.add(task)
        if len(tasks) == 3:
            raise KeyboardInterrupt

    with pytest.raises(verifier.Interrupted) as interruption:
        verifier.verify(verifier.load(DEMO), verifier.Grid(tolerance=1e-6), progress=press_ctrl_c)
    risk = interruption.value.result.risk
    assert 0 < risk.lower < 0.00479 < risk.upper < 0.1


def solve_demo(_):
    return verifier.verify(verifier.load(DEMO), verifier.Grid(cells=128)).risk


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_processes_get_the_same_bounds():
    expected = [solve_demo(0)] * 3
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(solve_demo, range(3))) == expected
    with multiprocessing.get_context("fork").Pool(1) as processes:
        assert processes.map_async(solve_demo, range(3)).get(60) == expected


@pytest.mark.parametrize("names", ["x", "xy", "xyz"])
@pytest.mark.parametrize("method", [verifier.Grid(cells=12), verifier.Simulate(runs=50)])
def test_pictures_show_the_result_and_keep_names_as_text(names, method, tmp_path):
    scenario = scenario_of(
        {name: f"0.5*{name}" for name in names},
        " + ".join(f"{name}**2" for name in names) + " <= 0.1",
        3,
        std=dict.fromkeys(names, 0.3),
        domain={name: [-2, 2] for name in names},
        extra={"name": r"$x_$ \bad <b>"},
        avoid={"set": {"x": [1, 1.2]}, "during": [1, 2]},
        reach="x <= -0.5",
    )
    figure = draw(verifier.verify(scenario, method))
    figure.savefig(tmp_path / "picture.png")
    assert figure.get_suptitle().startswith(r"$x_$ \bad <b>: unknown")
    assert all(axes.lines for axes in figure.axes[:2])
