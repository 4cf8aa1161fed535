"""`verifier init`, and the manual's way from an export to a proof."""

import re
import shutil
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from support import DEMO, ROOT, runs_from, write_random_network
from test_cli import in_empty_folder, invoke  # noqa: F401
from test_network_formats import EXPORTS

import verifier

PENDULUM = DEMO.with_stem("pendulum")


@pytest.mark.parametrize("sizes", [(1, 1), (3, 2), (12, 7)])
def test_the_scenario_fits_the_network_and_proves_nothing(sizes):
    write_random_network("net.onnx", [sizes[0], 4, sizes[1]], ["Relu"], np.random.default_rng(0))
    assert invoke("init", "net.onnx").exit_code == 0
    assert len(verifier.load("net.yaml").loop.states) == sizes[0]
    result = verifier.verify(verifier.load("net.yaml"), "flowpipe", timeout=0.5)
    assert result.verdict == "unknown" and tuple(result.risk) == (0, 1) and result.scenario.name == "no plant yet"

    # With a plant, and with every suggestion taken that suits it.
    text = re.sub(r"# (define:|  force:|constants:|noise:|disturbance:|domain:|  x|max_risk:)", r"\1", read("net.yaml"))
    Path("net.yaml").write_text(re.sub(r"(x\d?) \+ todo", r"0.1*\1 + 0.01*force", text))
    assert verifier.verify(verifier.load("net.yaml"), "flowpipe").verdict == "safe"


def read(path):
    return Path(path).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name", ["my policy #1: [best].onnx", "ü🙂 'a' \"b\" \\ {c}.onnx", "1e3", "two\nlines.onnx", "null"]
)
def test_odd_names_and_other_folders(name, tmp_path):
    shutil.copy(DEMO.with_suffix(".onnx"), name)
    (tmp_path / "deep" / "down").mkdir(parents=True)
    (tmp_path / "link").symlink_to("deep/down")
    assert invoke("init", name).exit_code == invoke("init", name, "--out", "link/new/loop.yaml").exit_code == 0
    for path in (f"{Path(name).stem}.yaml", "link/new/loop.yaml"):
        assert verifier.load(path).files["controller.onnx"] == Path(name).read_bytes()


def test_nothing_is_overwritten():
    Path("navigation.yaml").write_text("mine")
    done = invoke("init", DEMO.with_suffix(".onnx"))
    assert done.exit_code == 2 and "--out" in done.stderr and read("navigation.yaml") == "mine"
    assert invoke("init", "missing.onnx").exit_code == 2 and not Path("missing.yaml").exists()


def test_the_comments_fit_the_kind_of_export():
    assert invoke("init", EXPORTS / "sac-traced.onnx").exit_code == 0 and "[-1, 1]. Scale" in read("sac-traced.yaml")
    assert invoke("init", EXPORTS / "dqn-dynamo.onnx").exit_code == 0 and "index" in read("dqn-dynamo.yaml")
    (scores,) = re.findall(r'# tensor: "(.*)" +# the scores', read("dqn-dynamo.yaml"))
    assert invoke("init", EXPORTS / "dqn-dynamo.onnx", "--tensor", scores, "--out", "scores.yaml").exit_code == 0
    assert verifier.load("scores.yaml").networks["controller"].outputs == 3


def test_the_manuals_pendulum_is_the_bundled_one_and_gets_the_verdicts_stated():
    whole, gusts = re.findall(r"```yaml\n(.*?)```", read(ROOT / "docs" / "networks.md"), re.DOTALL)
    assert whole == read(PENDULUM).partition("\n")[2]
    assert verifier.verify(verifier.load(PENDULUM)).verdict == "safe"
    assert verifier.verify(verifier.load(PENDULUM, set={"initial.angle": ["-pi", "pi"]})).verdict == "unsafe"
    shutil.copy(PENDULUM.with_suffix(".onnx"), ".")
    Path("gusts.yaml").write_text(whole.partition("initial:")[0] + gusts)
    assert verifier.verify(verifier.load("gusts.yaml")).verdict == "safe"


def test_the_pendulum_steps_as_gymnasium_does():
    scenario = verifier.load(PENDULUM, set={"property.stay": {"speed": [-9, 9]}})
    policy = onnxruntime.InferenceSession(PENDULUM.with_suffix(".onnx"))
    environment = gymnasium.make("Pendulum-v1").unwrapped
    starts = np.random.default_rng(0).uniform([-np.pi, -8], [np.pi, 8], (20, 2))
    runs = runs_from(scenario, starts, record=True)
    assert runs.states.shape == (101, 20, 2) and np.any(np.abs(runs.states[1:, :, 1]) == 8)
    for run in runs.states.swapaxes(0, 1):
        for (angle, speed), after in pairwise(run):  # a step at a time, since float32's errors grow along a run
            environment.state = np.array([angle, speed])
            observation = np.float32([[np.cos(angle), np.sin(angle), speed]])
            (action,) = policy.run(None, {policy.get_inputs()[0].name: observation})[0]
            seen, *_ = environment.step(2 * action)
            np.testing.assert_allclose([np.cos(after[0]), np.sin(after[0]), after[1]], seen, atol=1e-5)
