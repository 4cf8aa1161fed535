import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from support import CASES, ROOT, graph_of, needs_cases, runs_from, scenario_of, write_model, write_random_network
from typer.testing import CliRunner

import verifier
from closedloop.enclose import enclose
from closedloop.evaluate import evaluate
from closedloop.graph import Builder
from closedloop.method import Budget
from closedloop.operations import ELEMENTWISE, Op
from verifier.cli import app
from verifier.learn.extremes import bound_extremes

torch = pytest.importorskip("torch")

from verifier.learn.interpreter import TorchGraph  # noqa: E402
from verifier.learn.rollout import TorchLoop  # noqa: E402
from verifier.learn.weights import Weights  # noqa: E402

TASK = """
state: [x]
control: {u: [-1, 1]}
initial: {x: [0.8, 1]}
domain: {x: [-2, 2]}
property: {horizon: 8, reach: {x: [-0.2, 0.2]}}
reward: -x**2
"""
PLANT = "plant: {next: {x: x + 0.3*u + 0.1*sin(x)}}\n"
QUICK = {"hidden": 5, "samples": 400, "steps": 60}


def cli(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def write(path, text):
    path.write_text(text)
    return path


def graph_for(op, exponent=3.0):
    builder = Builder(3)
    x, y, z = (builder.pick(Builder.INPUT, index) for index in range(3))
    if op in (Op.POWER, Op.ELU):
        node = builder.apply(op, x, builder.constant(exponent))
    elif op in ELEMENTWISE:
        function = ELEMENTWISE[op]
        node = builder.apply(op, *(x, y, z)[: getattr(function, "nin", None) or function.__code__.co_argcount])
    else:
        node = builder.dense(builder.stack([z, builder.constant([1, 2]), x]), np.arange(8).reshape(2, 4), [1, -1])
    graph = builder.build([node])
    assert op in {node.op for node in graph.nodes}
    return graph


@pytest.mark.parametrize(("op", "exponent"), [*((op, 3.0) for op in Op), (Op.POWER, -1.0), (Op.POWER, 0.5)])
def test_torch_agrees_with_the_other_interpreters(op, exponent):
    graph, generator = graph_for(op, exponent), np.random.default_rng(0)
    plain = np.column_stack([generator.normal(0, 2, (300, 2)), generator.integers(2, size=300)])
    special = generator.choice([0.0, -0.0, 1.0, -1.0, 0.5, 800.0, -800.0, np.inf, -np.inf, np.nan], (3000, 3))
    points = np.vstack([plain, special])
    values = TorchGraph(graph)(torch.tensor(points)).numpy()
    np.testing.assert_allclose(values, evaluate(graph, points), rtol=1e-13, atol=1e-300)

    lower, upper = enclose(graph, plain - [1e-9, 1e-9, 0], plain + np.array([1e-9, 1e-9, 0]))
    assert not ((values[:300] < lower) | (values[:300] > upper)).any()
    inputs = torch.tensor(plain, requires_grad=True)
    (TorchGraph(graph)(inputs).sum() + 0 * inputs.sum()).backward()
    for axis, nudge in enumerate(1e-7 * np.eye(2, 3)):
        slope = (evaluate(graph, plain + nudge) - evaluate(graph, plain - nudge)).sum(axis=1) / 2e-7
        np.testing.assert_allclose(inputs.grad[~np.isnan(slope), axis], slope[~np.isnan(slope)], 1e-4, 1e-6)


def test_an_undefined_branch_does_not_spoil_the_gradient():
    inputs = torch.tensor([[-1.0, 0.0, 0.0]], dtype=torch.float64, requires_grad=True)
    TorchGraph(graph_of("where(x > 0, sqrt(x), 2*x) + hypot(y, z)"))(inputs).sum().backward()
    assert inputs.grad.tolist() == [[2, 0, 0]]


@pytest.mark.parametrize("kind", ["next", "rate"])
def test_rollouts_agree_with_simulation(kind):
    controller = {"define": {"u": "-tanh(x + v) + 0.1*t"}, "next": {"last": "u"}}
    controller |= {"period": 0.3} if kind == "rate" else {}
    extra = {"state": ["x", "v", "last"], "controller": controller, "disturbance": {"x": [0.1, 0.1]}}
    equations, start = {"x": "0.5*v", "v": "u + 0.5*last - sin(x)"}, {"x": 1, "v": 0, "last": 0}
    scenario = scenario_of(equations, start, 4, kind=kind, avoid="x >= 9", extra=extra)
    loop, starts = TorchLoop(scenario), np.random.default_rng(0).normal(size=(5, 3))
    ends = loop.run(loop.trials(starts, np.random.default_rng(0))).states[-1]
    np.testing.assert_allclose(ends, runs_from(scenario, starts, record=True).states[-1], atol=1e-5)


def test_changed_weights_go_back_into_the_same_file(tmp_path):
    generator = np.random.default_rng(0)
    arrays = {"mean": np.ones(3), "shared": generator.normal(size=(3, 3)), "bias": np.zeros(3), "side": np.eye(3)}
    nodes = [
        helper.make_node("Sub", ["input", "mean"], ["centred"]),
        helper.make_node("MatMul", ["centred", "shared"], ["product"]),
        helper.make_node("Tanh", ["product"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "shared", "bias"], ["output"], transB=1),
        helper.make_node("MatMul", ["input", "side"], ["value"]),
    ]
    path = write_model(tmp_path / "old.onnx", nodes, arrays, ["batch", 3], ("value", "output"), np.float32)
    graph, points = verifier.load_network(path, "output").graph, generator.normal(size=(20, 3))
    weights = Weights(path.read_bytes(), graph, "output")
    weights.change.data += torch.tensor(generator.normal(size=len(weights.change)))
    (tmp_path / "new.onnx").write_bytes(weights.to_onnx())
    expected = TorchGraph(graph)(torch.tensor(points), weights.bindings()).detach().numpy()
    np.testing.assert_allclose(verifier.load_network(tmp_path / "new.onnx", "output")(points), expected, atol=1e-5)
    old, new = (onnx.load(tmp_path / name).graph for name in ("old.onnx", "new.onnx"))
    assert (old.input, old.output, old.node) == (new.input, new.output, new.node)
    assert [a == b for a, b in zip(old.initializer, new.initializer, strict=True)] == [True, False, False, True]


def test_extremes_hold_a_spike_that_samples_miss():
    graph = graph_of("0.1*sin(3*x)*y + relu(1 - 1e5*abs(x - 0.3))", names="xy")
    (lower,), (upper,) = bound_extremes(graph, (-np.ones((1, 2)), np.ones((1, 2))), Budget())
    assert -0.17 < lower <= -0.1 and 1 + 0.1 * np.sin(0.9) <= upper < 1.2


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    file = write(folder / "task.yaml", TASK + PLANT + "disturbance: {x: [-0.01, 0.02]}")
    return file, verifier.train(file, folder / "out", **QUICK)


def test_training_gives_a_scenario_that_is_proved_safe_as_it_is(trained, tmp_path):
    file, training = trained
    assert training.held_out_rms < 1e-3 and training.reward_curve[-1] > training.reward_curve[0] + 1
    for name in ("scenario.yaml", "true-plant.yaml"):
        assert cli("run", file.parent / "out" / name, "--out", tmp_path / name).exit_code == 0
    assert {"curves.png", "model.csv", "reward.csv", "training.json"} < {
        p.name for p in (file.parent / "out").iterdir()
    }


def test_the_disturbance_covers_the_error_wherever_runs_may_go(trained):
    training, (x, u) = trained[1], np.reshape(np.meshgrid(np.linspace(-2, 2, 301), np.linspace(-1, 1, 301)), (2, -1))
    error = 0.3 * u + 0.1 * np.sin(x) - training.scenario.networks["plant"](np.column_stack([x, u]))[:, 0]
    (low, high), (least, most) = training.model_error["x"], training.scenario.loop.disturbance["x"]
    assert training.error_claim == "proved" and low <= error.min() and error.max() <= high
    assert high - low < 1.2 * np.ptp(error) and least <= low - 0.01 and most >= high + 0.02
    assert training.scenario.property.judge(np.array([[2.0], [2.01]]), 0)[0].tolist() == [False, True]


def test_a_seed_fixes_the_networks(trained):
    again, other = (verifier.train(trained[0], seed=seed, **QUICK).scenario.files for seed in (0, 1))
    assert again == trained[1].scenario.files != other


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_data_alone_gives_an_assumption(suffix, tmp_path):
    x, u = np.random.default_rng(0).uniform([[-1], [-1]], [[2], [1]], (2, 300))
    moved, data = x + 0.3 * u, tmp_path / f"data.{suffix}"
    if suffix == "csv":
        np.savetxt(data, np.column_stack([u, x, moved]), delimiter=",", header="u, x, x_next", comments="")
    else:
        np.savez(data, states=x[:, None], controls=u, next=moved)
    ran = cli(
        "train",
        write(tmp_path / "task.yaml", TASK),
        "--data",
        data,
        "--out",
        tmp_path / "out",
        "--steps",
        60,
        "--hidden",
        3,
    )
    assert ran.exit_code == 0 and "assumption" in ran.stdout and "only a part of the range of x" in ran.stdout
    assert "assumption" in (tmp_path / "out" / "scenario.yaml").read_text()
    assert not (tmp_path / "out" / "true-plant.yaml").exists()
    assert verifier.verify(verifier.load(tmp_path / "out" / "scenario.yaml")).verdict == "safe"


def test_a_rate_and_its_wind_are_learned(tmp_path):
    file = write(tmp_path / "task.yaml", TASK + "plant: {rate: {x: u + wind}}\ndisturbance: {wind: [-0.05, 0.05]}")
    training = verifier.train(file, set={"property.horizon": 2}, hidden=3, samples=300, steps=60, period=0.1)
    low, high = training.scenario.loop.disturbance["x"]
    assert -0.1 < low <= -0.05 and 0.05 <= high < 0.1 and training.scenario.loop.continuous
    assert verifier.verify(training.scenario).verdict == "safe"


def test_a_controller_is_trained_afresh():
    reward = {"reward": "-hypot(x - 1.5, y - 1.5)"}
    training = verifier.train(ROOT / "scenarios" / "navigation.yaml", set=reward, **QUICK)
    assert training.reward_curve[-1] > training.reward_curve[0] + 5 and training.scenario.loop.noise.keys() == {
        "x",
        "y",
    }


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"reward": None}, "needs a `reward`"),
        ({"reward": "t"}, "does not change with the control"),
        ({"domain": None}, "needs a `domain`"),
        ({"control": None, "plant.next.x": "x/2"}, "nothing to train"),
        ({"plant.next.x": "x + u*w", "noise.w.std": 1}, "unbounded"),
        ({"plant.next.x": "sqrt(x) + u"}, "undefined"),
    ],
)
def test_training_refuses(trained, overrides, words):
    with pytest.raises(verifier.ScenarioError, match=words):
        verifier.train(trained[0], set=overrides, hidden=2, samples=50, steps=2)


@pytest.fixture
def faulty(tmp_path):
    """The controller pushes out of the lane on the whole."""
    write_random_network(tmp_path / "net.onnx", [1, 6, 1], ["Tanh"], np.random.default_rng(0), 0.3, dtype=np.float32)
    text = """
    state: [x]
    controller: {network: {file: net.onnx, outputs: [u]}}
    plant: {next: {x: x + 0.3 + 0.5*u}}
    disturbance: {x: [-0.05, 0.05]}
    initial: {x: [-0.2, 0.2]}
    domain: {x: [-1, 1]}
    property: {horizon: 8, stay: domain}
    """
    return write(tmp_path / "faulty.yaml", text)


@pytest.mark.parametrize("horizon", [8, "unbounded"])
def test_repair_saves_what_it_proved_and_leaves_the_input(faulty, horizon, tmp_path):
    own = {path: path.read_bytes() for path in tmp_path.iterdir()}
    ran = cli("repair", faulty, "--out", tmp_path / "out", "--steps", 60, "--set", f"property.horizon={horizon}")
    summary, saved = (
        json.loads((tmp_path / "out" / "repair.json").read_text()),
        verifier.load(tmp_path / "out/scenario.yaml"),
    )
    assert ran.exit_code == 0 and (summary["before"]["verdict"], summary["after"]["verdict"]) == ("unsafe", "safe")
    assert summary["after"]["hashes"]["controller.onnx"] == saved.hashes["controller.onnx"]
    assert verifier.verify(saved, summary["after"]["method"]).verdict == "safe"
    assert (tmp_path / "out" / "picture.png").exists() and all(path.read_bytes() == old for path, old in own.items())
    again = cli("repair", tmp_path / "out" / "scenario.yaml", "--out", tmp_path / "out")
    assert again.exit_code == 2 and "never changed" in again.stderr
    assert cli("repair", faulty, "--out", tmp_path).exit_code == 2
    assert verifier.repair(saved).scenario.files == saved.files


def test_a_hopeless_repair_fails_with_its_best_attempt(faulty, tmp_path):
    hopeless = "--set", "disturbance.x=[-1.2, 1.2]"
    ran = cli("repair", faulty, "--out", tmp_path / "out", "--steps", 5, "--rounds", 2, *hopeless)
    summary = json.loads((tmp_path / "out" / "repair.json").read_text())
    assert ran.exit_code == 1 and not summary["success"] and len(summary["rounds"]) == 2
    assert verifier.verify(verifier.load(tmp_path / "out" / "scenario.yaml")).verdict == "unsafe"


def test_repair_follows_data(faulty):
    x = np.linspace(-1, 1, 50)
    outcome = verifier.repair(faulty, data={"x": x, "u": -0.6 - 0.5 * x}, steps=150)
    assert outcome.success and outcome.fit_after < 0.5 * outcome.fit_before


def test_ctrl_c_saves_the_best_attempt(faulty, tmp_path):
    def progress(task, done):
        if "retraining" in task:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verifier.repair(faulty, tmp_path / "out", progress=progress)
    summary = json.loads((tmp_path / "out" / "repair.json").read_text())
    assert summary["stopped"] == "interrupt" and not summary["success"]


def test_repair_refuses(faulty):
    with pytest.raises(verifier.ScenarioError, match="max_risk"):
        verifier.repair(verifier.load(faulty, set={"noise.x.std": 0.1}))
    with pytest.raises(verifier.ScenarioError, match="does not use"):
        verifier.repair(verifier.load(faulty, set={"plant.next.x": "2*x"}))
    with pytest.raises(verifier.ScenarioError, match="`network`"):
        verifier.repair(verifier.load(faulty, set={"controller": {"define": {"u": 1}}}))


def test_without_torch_the_commands_say_how_to_install_it(faulty, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    for command in ("train", "repair"):
        ran = cli(command, faulty, "--out", tmp_path / "out")
        assert ran.exit_code == 2 and ".[learn]" in ran.stderr


def test_verifying_does_not_import_torch(faulty):
    code = f"import sys, verifier as v; v.train, v.repair; v.verify(v.load({str(faulty)!r}), 'invariant')"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True, cwd=ROOT)


@needs_cases
def test_the_buggy_robot_is_repaired_and_still_gets_past():
    outcome = verifier.repair(CASES / "bounded" / "ground-robot-buggy.yaml")
    runs = runs_from(outcome.scenario, outcome.scenario.initial.sample(2000, np.random.default_rng(0)), record=True)
    assert outcome.before.verdict == "unsafe" and outcome.success and np.mean(runs.states[-1, :, 0] > 1) >= 0.95


@needs_cases
def test_repair_cuts_the_noisy_robots_proved_risk_a_hundredfold():
    outcome = verifier.repair(CASES / "noisy" / "ground-robot-buggy.yaml")
    assert outcome.success and outcome.after.risk.upper <= outcome.before.risk.lower / 100
