"""Vectors and matrices in scenarios."""

import numpy as np
import pytest
from support import runs_from, write_random_network

import verifier
from closedloop.evaluate import evaluate
from closedloop.operations import Op

A = np.array([[0.9, 0.2, 0], [-0.1, 0.8, 0.3], [0.5, 0, -0.4]])
B = np.array([[1.0], [0], [-2]])
X = np.array([0.3, -1.2, 2.0])


def vector_scenario(**changes):
    data = {"state": {"x": 3}, "constants": {"A": A, "B": B, "c": [1, 2, 3]}, "plant": {"next": {"x": "A @ x"}}}
    data |= {"initial": {"x": [-1, 1]}, "property": {"horizon": 1, "avoid": "x[0] >= 5"}}
    return verifier.Scenario.from_dict(data, set={key.replace("__", "."): value for key, value in changes.items()})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x + 0.1*(A @ x + B @ x[1])", X + 0.1 * (A @ X + B[:, 0] * X[1])),
        ("(A @ A.T - 2*A) @ x + B*x[-1]", (A @ A.T - 2 * A) @ X + B[:, 0] * X[2]),
        ("x @ A / c", X @ A / [1, 2, 3]),
        ("[x @ A @ x, x @ x, c @ x]", [X @ A @ X, X @ X, X @ [1, 2, 3]]),
        ("[sum(x), max(abs(x)), hypot(x[:2])]", [X.sum(), 2, np.hypot(*X[:2])]),
        ("[argmax(x), select(argmax(-x), c), A[1, 2] + A[0][1]]", [2, 2, 0.5]),
        ("clip(x, -1, c/2)**2", np.clip(X, -1, [0.5, 1, 1.5]) ** 2),
        ("where(x > 0, x, c)", [0.3, 2, 2]),
        ("where(x[0] > 0, A, -A) @ tanh(x)", A @ np.tanh(X)),
        ("select(1, c, x[::-1])", X[::-1]),
        ("[[1, 0, 0], [0, x[0], 0], A[2]] @ x", [X[0], X[0] * X[1], A[2] @ X]),
        (["x[1]", 0, "B.T @ x"], [X[1], 0, B[:, 0] @ X]),
        (0, [0, 0, 0]),
    ],
)
def test_vector_expressions_mean_what_they_do_in_numpy(text, expected):
    graph = vector_scenario(plant__next__x=text).loop.dynamics
    assert evaluate(graph, np.r_[X, 0][None])[0] == pytest.approx(expected)


def test_a_product_is_one_operation():
    nodes = vector_scenario(plant__next__x="(A + 0.1*A @ A) @ x").loop.dynamics.nodes
    assert [node.op for node in nodes if node.op not in (Op.INPUT, Op.PICK, Op.STACK)] == [Op.DENSE]


@pytest.mark.parametrize(
    ("box", "low", "high"),
    [
        ({"x": 2}, [2, 2, 2], [2, 2, 2]),
        ({"x": [1, 2, 4]}, [1, 2, 4], [1, 2, 4]),
        ({"x": ["-c", "c + 1"]}, [-1, -2, -3], [2, 3, 4]),
        ({"x": [[0, 1], 5, [2, 3]]}, [0, 5, 2], [1, 5, 3]),
        ({"x[1]": [3, 4], "x": 0}, [0, 3, 0], [0, 4, 0]),
        ({"x[:2]": [3, 4], "x[2]": "c[1]"}, [3, 3, 2], [4, 4, 2]),
        ("-c <= x <= 1", [-1, -2, -3], [1, 1, 1]),
    ],
)
def test_a_vector_stands_for_its_elements_in_a_box(box, low, high):
    (part,) = vector_scenario(initial=box).initial.parts
    assert (part.low.tolist(), part.high.tolist()) == (low, high)


def test_vectors_of_noise_and_disturbance():
    noise = {"x[:2]": {"std": [1, 2]}, "w": {"cov": "A @ A.T"}}
    scenario = vector_scenario(noise=noise, plant__next__x="w", property__avoid="x[0] >= 99")
    ends = runs_from(scenario, np.zeros((40_000, 3)), record=True).states[-1]
    assert np.cov(ends.T) == pytest.approx(A @ A.T + np.diag([1, 4, 0]), abs=0.1)
    loop = vector_scenario(disturbance={"x[1:]": [0, 1], "d": ["-c", "c"]}, plant__next__x="d").loop
    assert loop.disturbance == {"x[1]": (0, 1), "x[2]": (0, 1), "d[0]": (-1, 1), "d[1]": (-2, 2), "d[2]": (-3, 3)}


@pytest.mark.parametrize(("size", "rank"), [(5, 2), (60, 60), (300, 7)])
def test_a_covariance_computed_in_floating_point_is_taken(tmp_path, size, rank):
    root = np.random.default_rng(0).normal(size=(size, rank)) * np.logspace(-4, 2, size)[:, None]
    np.save(tmp_path / "S.npy", covariance := root @ np.diag(np.linspace(1, 2, rank)) @ root.T)
    changes = {"constants": {"S": {"file": tmp_path / "S.npy"}}, "noise": {"x": {"cov": "S"}}}
    factor = vector_scenario(state__x=size, plant__next__x="x", **changes).loop.noise["x[0]"].factor
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert factor.shape == (size, rank) and np.abs((factor @ factor.T - covariance) / scale).max() < 1e-12


def test_an_array_file_is_hashed_and_stored_with_the_result(tmp_path):
    np.save(tmp_path / "plant Ä.npy", np.asfortranarray(A.astype(">f4")))
    text = "state: {x: 3}\nconstants: {A: {file: plant Ä.npy}}\nplant: {next: {x: A @ x}}\ninitial: {x: [0, 1]}\n"
    (tmp_path / "s.yaml").write_text(text + "property:\n  horizon: 3\n  avoid: x[0] >= 5\n", encoding="utf-8")
    result = verifier.verify(verifier.load(tmp_path / "s.yaml"), timeout=60)
    result.save(tmp_path / "out", picture=False)
    (tmp_path / "plant Ä.npy").unlink()
    graph = verifier.load_result(tmp_path / "out").scenario.loop.dynamics
    assert result.verdict == "safe" and "plant Ä.npy" in result.hashes
    assert (A.astype(np.float32) == evaluate(graph, np.eye(4)[:3]).T).all()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}]), "not a .npy file"),
        (np.array([1j]), "real numbers"),
        (np.array([np.nan]), "NaN"),
        (A[None], "shape"),
    ],
)
def test_an_array_file_must_hold_numbers(tmp_path, array, message):
    np.save(tmp_path / "A.npy", array)
    with pytest.raises(verifier.ScenarioError, match=message):
        vector_scenario(constants__A={"file": tmp_path / "A.npy"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"plant__next__x": "B @ x"}, r"shape \(3, 1\) by a vector of shape \(3,\)"),
        ({"plant__next__x": "A * x"}, r"shape \(3,\) and a matrix of shape \(3, 3\).*Write `@`"),
        ({"plant__next__x": "x + c[:2]"}, r"\(3,\) and a vector of shape \(2,\)"),
        ({"plant__next__x": "x[:2]"}, r"shape \(3,\), but its equation gives a vector of shape \(2,\)"),
        ({"plant__next__x": "c @ x"}, r"shape \(3,\), but its equation gives a number"),
        ({"plant__next__x": "x + x[3]"}, "Count from 0"),
        ({"plant__next__x": "x[0:4]"}, "past the end"),
        ({"plant__next__x": "x[x[0]]"}, "select"),
        ({"plant__next": {"x[:2]": 0}}, r"no equation for `x\[2\]`"),
        ({"plant__next": {"x": "x", "x[0]": 0}}, "two entries"),
        ({"constants__A": [[1, 2], [3]]}, "Make its rows alike"),
        ({"initial__x": [[0, 1], [0, 1]]}, r"shape \(3,\), but its entry has \(2,\)"),
        ({"initial__x": ["c", 2]}, "reversed"),
        ({"noise": {"x": {"cov": [[1, 0], [0, 1]]}}}, r"\(3, 3\), but has \(2, 2\)"),
        ({"noise": {"x": {"std": 1}, "x[0]": {"std": 1}}}, "noise twice"),
        ({"noise": {"w": {"std": "c"}}}, "nothing in the loop uses it"),
        ({"reward": "x"}, "one number is needed"),
        ({"state__x": 0}, "at least 1"),
        ({"state__x": 10**9}, "limit"),
    ],
)
def test_shape_errors_name_the_shapes(changes, message):
    with pytest.raises(verifier.ScenarioError, match=message):
        vector_scenario(**changes)


@pytest.mark.parametrize("kind", ["next", "rate"])
@pytest.mark.parametrize("method", [verifier.Grid(cells=24), verifier.Flowpipe()])
def test_matrices_give_the_bounds_of_their_written_out_twin(tmp_path, kind, method):
    write_random_network(tmp_path / "k.onnx", [2, 6, 1], ["Relu"], np.random.default_rng(0), scale=0.3)
    (a, b), (c, d) = matrix = (np.array([[0.8, 0.2], [-0.3, 0.7]]) - (kind == "rate") * np.eye(2)).round(9).tolist()
    controller = {
        "network": {"file": tmp_path / "k.onnx", "outputs": ["u"]},
        **({"period": 1} if kind == "rate" else {}),
    }
    covariance = [[0.01, 0.004], [0.004, 0.02]]
    shared = {"controller": controller, "property": {"horizon": 3, "stay": "domain", "max_risk": 0.9}}
    compact = {"state": {"x": 2}, "constants": {"A": matrix, "B": [[0], [0.1]], "S": covariance}}
    compact |= {"plant": {kind: {"x": "A @ x + B @ u"}}, "noise": {"x": {"cov": "S"}}}
    compact |= {"initial": {"x": [0.2, 0.3]}, "domain": {"x": [-0.6, 0.6]}}
    written = {"state": ["p", "q"], "plant": {kind: {"p": f"{a}*p + {b}*q", "q": f"{c}*p + {d}*q + 0.1*u"}}}
    written |= {"noise": {"p, q": {"cov": covariance}}, "initial": {"p": [0.2, 0.3], "q": [0.2, 0.3]}}
    written |= {"domain": {"p": [-0.6, 0.6], "q": [-0.6, 0.6]}}
    first, second = (verifier.verify(verifier.Scenario.from_dict(data | shared), method) for data in (compact, written))
    assert first.risk == pytest.approx(second.risk, rel=1e-6) and 0.01 < first.risk.upper < 0.9
