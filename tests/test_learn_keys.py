"""Training and repair with vectors, circles, modes, the controller's own states and random starts."""

import numpy as np
import pytest
from support import write_random_network

import verifier
from closedloop.evaluate import evaluate
from closedloop.noise import draw
from closedloop.operations import Op
from closedloop.seams import wrap_near
from closedloop.simulate import draw_disturbances
from verifier.learn import extremes

pytest.importorskip("torch")

LINE = {
    "state": ["x"],
    "control": {"u": [-1, 1]},
    "plant": {"next": {"x": "x + 0.3*u"}},
    "initial": {"x": [0.8, 1]},
    "domain": {"x": [-2, 2]},
    "property": {"horizon": 4, "avoid": "x >= 1.9"},
    "reward": "-x**2",
}
MODES = {"state": ["x", "m"], "discrete": {"m": [0, 1, 4]}}
TASKS = {
    "vectors": {
        "state": [{"p": 2}, "x"],
        "constants": {"A": np.array([[0.9, 0.2], [-0.2, 0.9]]), "large": np.ones(300)},
        "control": {"u": [[-1, 1], [0, 0.3]]},
        "plant": {"next": {"p": "A @ p + 0.2*u + w + 0*large[0]", "x": "p[0]"}},
        "disturbance": {"w": [[-0.1, 0], [0, 0.05]], "p": [-0.01, 0.02]},
        "initial": {"p": [0, 1], "x": 0},
        "domain": {"p": [-2, 2], "x": [-2, 2]},
        "reward": "-(p @ p)",
    },
    "an arc across the seam": {
        "periodic": {"x": ["-pi", "pi"]},
        "plant": {"next": {"x": "x + 0.3*u + 0.2*sin(x)"}},
        "initial": {"x": 3},
        "domain": {"x": [2, 4.5]},
        "reward": "-cos(x)",
    },
    "modes": {
        **MODES,
        "plant": {"next": {"x": "x + where(m == 4, -0.3, 0.2)*u + gust", "m": "where(flip == 1, 4, m)"}},
        "noise": {"flip": {"values": [0, 1]}, "gust": {"uniform": [0, 0.1]}},
    },
    "delay and a random start": {
        "state": ["x", "last"],
        "controller": {"define": {"push": "0.3*u"}, "next": {"last": "push"}},
        "plant": {"next": {"x": "x + last"}},
        "initial": {"x": {"mean": 1, "std": 0.1}, "last": 0},
        "domain": {"x": [-2, 2], "last": [-1, 1]},
    },
    "a rate that changes with time": {
        "plant": {"rate": {"x": "u*(1 + 0.1*t) + wind"}},
        "disturbance": {"wind": [0, 0.1]},
    },
}


@pytest.fixture(autouse=True)
def loose_errors(monkeypatch):
    monkeypatch.setattr(extremes, "_MOST_ENCLOSURES", 20_000)


def step(scenario, states, time, variables):
    """The next states or the rates, where `variables` has each of the noise variables and disturbances."""
    loop = scenario.loop
    columns = [variables[name] for name in (*loop.noise_variables, *loop.disturbance)]
    inputs = np.column_stack([states, time, *columns])
    return evaluate(loop.dynamics, np.hstack([inputs, evaluate(loop.sampler, inputs)]) if loop.sampler else inputs)


@pytest.mark.parametrize("task", TASKS)
def test_every_step_of_the_plant_is_a_step_of_the_model(task, tmp_path):
    verifier.train(verifier.Scenario.from_dict(LINE | TASKS[task]), tmp_path / "out", hidden=3, samples=200, steps=12)
    plant, model = (verifier.load(tmp_path / "out" / name) for name in ("true-plant.yaml", "scenario.yaml"))
    loop, generator, count = plant.loop, np.random.default_rng(0), 20_000
    states = generator.uniform(
        np.array(plant.domain.low) - 1, np.array(plant.domain.high) + 1, (count, len(loop.states))
    )
    for axis, values in loop.discrete.items():
        states[:, axis] = generator.choice(values, count)
    time, variables = generator.uniform(0, 4, count), draw(loop.noise, count, generator)
    variables |= zip(loop.disturbance, draw_disturbances(plant, count, generator).T, strict=True)
    true = step(plant, states, time, variables)
    least, most = (
        step(
            model,
            states,
            time,
            variables | {name: np.full(count, ends[side]) for name, ends in model.loop.disturbance.items()},
        )
        for side in (0, 1)
    )
    true, is_claimed = wrap_near(loop.periodic, true, least), ~model.property.judge(states, 0)[0]
    assert is_claimed.sum() > 1000 and (most - least).max() < 1.5
    assert ((least <= true + 1e-12) & (true <= most + 1e-12))[is_claimed].all()
    assert model.initial.noise == plant.initial.noise


def test_training_cannot_move_a_policy_out_of_the_range_on_which_the_error_is_proved():
    greedy = verifier.Scenario.from_dict(LINE | {"reward": "u", "control": {"u": [0.5, 2]}})
    policy = verifier.train(greedy, hidden=2, samples=50, steps=60).scenario.networks["controller"]
    assert 1.8 < policy(np.linspace(-50, 50, 101)[:, None]).max() <= 2
    assert [node.op for node in policy.graph.nodes].count(Op.DENSE) == 2  # the scalings are not trained


def test_data_may_wrap_round_and_name_a_vectors_elements(tmp_path):
    text = "state: {x: 2}\nperiodic: {x: [0, 1]}\ncontrol: {u: [-1, 1]}\ninitial: {x: 0.5}\nreward: -x[0]\n"
    (file := tmp_path / "my task.yaml").write_text(text + "property: {horizon: 2, avoid: {x: [0.9, 1]}}")
    x, u = np.random.default_rng(0).uniform(-2, 2, (200, 2)), np.linspace(-1, 1, 200)
    moved = (x + 0.2 * u[:, None]) % 1
    data = {"x[0]": x[:, 0], "x[1]": x[:, 1], "u": u, "x[0]_next": moved[:, 0], "x[1]_next": moved[:, 1]}
    assert verifier.train(file, data=data, hidden=3, steps=2).held_out_rms < 1e-3


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {**MODES, "plant": {"next": {"x": "x + u*w", "m": "w"}}, "noise": {"w": {"values": [0, 1]}}},
            "acts on a learned state and on one that is not",
        ),
        ({"plant": {"next": {"x": "x + u*w"}}, "disturbance": {"w": [0, 1]}, "reward": "w*x"}, "`reward`"),
        (
            {
                **TASKS["delay and a random start"],
                "plant": {"rate": {"x": "last"}},
                "controller": {"period": 1, "next": {"last": "u"}},
            },
            "held",
        ),
    ],
)
def test_training_refuses_what_an_error_bound_cannot_stand_for(changes, words):
    with pytest.raises(verifier.ScenarioError, match=words):
        verifier.train(verifier.Scenario.from_dict(LINE | changes), hidden=2, samples=50, steps=2)


def test_a_loop_with_modes_on_a_circle_is_repaired(tmp_path):
    write_random_network(tmp_path / "net.onnx", [2, 6, 2], ["Tanh"], np.random.default_rng(0), 0.3, dtype=np.float32)
    network = {"file": str(tmp_path / "net.onnx"), "inputs": ["x", "m"], "outputs": "u"}
    keys = {
        **MODES,
        "periodic": {"x": [-2, 2]},
        "controller": {"network": network, "next": {"m": "where(m == 1, 4, 1)"}},
        "plant": {"next": {"x": "x + 0.3 + 0.5*where(m == 1, u[0], u[1])"}},
        "initial": {"x": [-0.2, 0.2], "m": [1, 4]},
        "property": {"horizon": 6, "stay": {"x": [-0.8, 0.8]}},
    }
    x = np.linspace(-1, 1, 40)
    data = {"x": x, "m": np.resize([1, 4], 40), "u[0]": -0.6 - x, "u[1]": -0.6 - x}
    outcome = verifier.repair(verifier.Scenario.from_dict(keys), tmp_path / "out", data=data, steps=60)
    assert outcome.before.verdict == "unsafe" and outcome.success
    keys["controller"]["network"] = [network]
    with pytest.raises(verifier.ScenarioError, match="has a list"):
        verifier.repair(verifier.Scenario.from_dict(keys))
