import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support import DEMO
from typer.testing import CliRunner

import verifier
from verifier.cli import app

COMMAND = [sys.executable, "-m", "verifier"]
ENDLESS = ["--set", "methods.grid.tolerance=1e-9"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_demo_is_proved_safe(tmp_path):
    done = subprocess.run([*COMMAND, "run", DEMO], capture_output=True, text=True, check=True)
    assert re.search(r"verdict +safe", done.stdout) and "grid of" in done.stderr
    folder = tmp_path / "results" / "navigation"
    assert (folder / "picture.png").read_bytes().startswith(b"\x89PNG")
    risk = verifier.load_result(folder).risk
    assert risk.lower <= 0.00479 <= risk.upper <= 0.01


@pytest.mark.parametrize(
    ("options", "verdict", "status"),
    [
        (["--set", "property.max_risk=1e-5"], "unsafe", 1),
        (["--set", "property.max_risk=1e-5", "--exit-zero"], "unsafe", 0),
        (["--set", "methods.grid.cells=8"], "unknown", 3),
        (["--method", "simulate", "--set", "methods.simulate.runs=1e3"], "unknown", 3),
    ],
)
def test_json_and_exit_statuses(options, verdict, status, tmp_path):
    done = invoke("run", DEMO, "--json", "--out", "out", "--no-picture", *options)
    assert not (tmp_path / "out" / "picture.png").exists()
    assert (json.loads(done.stdout)["verdict"], done.exit_code) == (verdict, status)
    assert done.stdout == (tmp_path / "out" / "result.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "none.yaml"], "cannot read none.yaml"),
        (["check", DEMO, "--set", "property.horizon"], "KEY=VALUE"),
        (["check", DEMO, "--set", "initial.x=[1"], "not valid YAML"),
        (["run", DEMO, "--method", "grids"], "Did you mean `grid`"),
        (["run", DEMO, "--timeout", "nan"], "timeout"),
        (["run", DEMO, "--set", "methods.grid.cells=1000000"], "memory"),
        (["run", DEMO, "--set", "methods.grid.cells=[1, 2, 3]"], "2 states"),
        (["run", DEMO, "--out", DEMO.parent], "not part of an untouched result"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(arguments, message, tmp_path):
    done = invoke(*arguments)
    assert done.exit_code == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not done.stdout and not list(tmp_path.iterdir())


def test_a_fault_of_ours_does_not_read_as_a_verdict(monkeypatch):
    monkeypatch.setattr(verifier.Grid, "solve", lambda *arguments: 1 / 0)
    assert invoke("run", DEMO, "--exit-zero").exit_code == 4


def test_the_default_folder_steps_round_a_users_files(tmp_path):
    (tmp_path / "results" / "navigation").mkdir(parents=True)
    (tmp_path / "results" / "navigation" / "notes.txt").write_text("mine")
    assert invoke("run", DEMO).exit_code == 0
    assert (tmp_path / "results" / "navigation-2" / "result.json").exists()


def test_check_describes_the_loop():
    done = invoke("check", DEMO)
    assert done.exit_code == 0 and "2-32-32-2 relu network" in done.stdout and "avoid 2 sets" in done.stdout


def test_a_timeout_gives_the_best_bounds_so_far():
    invoke("run", DEMO)  # compiles the kernels
    summary = json.loads(invoke("run", DEMO, "--json", "--timeout", 2, *ENDLESS).stdout)
    assert summary["stopped"] == "timeout" and summary["risk"]["lower"] <= 0.00479 <= summary["risk"]["upper"] < 1


def test_ctrl_c_saves_the_bounds_so_far(tmp_path):
    command = [*COMMAND, "run", DEMO, "--out", "out", *ENDLESS]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background job ignores it)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        for _ in range(4):
            process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    result = verifier.load_result(tmp_path / "out")
    assert result.stopped == "interrupt" and result.risk.lower <= 0.00479 <= result.risk.upper < 0.1


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "verifier", "--help"], capture_output=True, text=True
    )
    assert "check" in done.stdout and not re.search(r"numpy|numba|onnx|matplotlib|pydantic", done.stderr)


def test_a_file_that_hides_our_package_is_named(tmp_path):
    (tmp_path / "closedloop.py").touch()
    done = subprocess.run([sys.executable, "-c", "import verifier"], capture_output=True, text=True)
    assert f"{tmp_path / 'closedloop.py'} hides" in done.stderr


UNCOMPILED = """
import sys, verifier
simple = {"controller": {"define": {"u": "sin(y)", "v": "relu(x)"}}, "initial": {"x": -1.5, "y": -1.5}}
for stds in (0.1, 0.001), (2, 2), (2, 0):
    noise = {name: {"std": std} for name, std in zip("xy", stds) if std}
    result = verifier.verify(verifier.load(sys.argv[1], set={**simple, "property.horizon": 2, "noise": noise}),
                             verifier.Grid(cells=5))
    print(result.finding.details["order"], result.risk.upper)
verifier.load_network(sys.argv[2]).bounds([0, 0], [1, 1])
"""


def test_kernels_index_within_bounds():
    """With compilation off, an index out of range raises."""
    command = [sys.executable, "-c", UNCOMPILED, DEMO, DEMO.with_suffix(".onnx")]
    compiled, plain = (
        list(map(float, subprocess.check_output(command, env=os.environ | {"NUMBA_DISABLE_JIT": flag}).split()))
        for flag in "01"
    )
    assert compiled == pytest.approx(plain) and plain[::2] == [1, 2, 2]


@pytest.mark.parametrize("name", sorted(path.stem for path in DEMO.parent.glob("*.yaml")))
def test_each_example_is_listed_copied_whole_and_runs(name, tmp_path):
    assert name in invoke("examples").stdout
    assert invoke("examples", name, "--out", "copy").exit_code == 0
    assert verifier.load(f"copy/{name}.yaml").hashes == verifier.load(DEMO.with_stem(name)).hashes
    done = invoke("run", f"copy/{name}.yaml", "--timeout", 0.3, "--exit-zero")
    assert done.exit_code == 0, done.stderr
    (tmp_path / "copy" / f"{name}.yaml").write_text("mine")
    assert invoke("examples", name, "--out", "copy").exit_code == 2
